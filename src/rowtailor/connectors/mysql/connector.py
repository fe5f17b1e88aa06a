"""MySQL for the capture loop."""

import json
import re
import secrets
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace as changed

from rowtailor.capture.checks import check_chosen_key, chosen_key
from rowtailor.capture.loop import Batches
from rowtailor.capture.source import Pipeline, with_text_decimals
from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.database import CaptureState, CatalogConnector
from rowtailor.connectors.debezium.engine import BEGIN, HEARTBEAT, HISTORY, Item, Schemas
from rowtailor.connectors.mysql import binlog, catalog, checks
from rowtailor.connectors.mysql.connection import LIMITS_OFF, Connection, connect
from rowtailor.connectors.mysql.history import History, HistoryFiles, Record, Rename
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.codecs import codec_for
from rowtailor.events.source_identity import DatabaseId, SourceIdentity
from rowtailor.events.table import TableSchema, is_glob_match, is_table_match

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DAY_S = "86400"
_PROPERTIES = {
    "connector.class": "rowtailor.ExactMySqlConnector",
    "schema.history.internal": "rowtailor.BridgeSchemaHistory",
    # Record every table of a captured database, because online schema change tools build a copy
    # under another name and then rename it.
    "schema.history.internal.store.only.captured.databases.ddl": "true",
    "gtid.ignore.on.recovery": "true",
    # Keep-alive would reconnect inside a transaction. Its interval sets the server's heartbeat.
    "connect.keep.alive": "false",
    "connect.keep.alive.interval.ms": "50",
    # Stream a snapshot's rows, so that the server does not first make a copy of the table.
    "snapshot.fetch.size": "",
    "min.row.count.to.stream.results": "0",
    # A slow sink makes the server wait, and the server must not disconnect because of that.
    "binlog.net.write.timeout": _DAY_S,
    "driver.netTimeoutForStreamingResults": _DAY_S,
    # Some modes pad a CHAR, or leave a table's character set out of its definition.
    "driver.sessionVariables": f"{LIMITS_OFF},wait_timeout={_DAY_S},sql_mode=''",
    "driver.connectionTimeZone": "+00:00",
    "driver.forceConnectionTimeZoneToSession": "true",
    "driver.yearIsDateType": "false",
    # The first login of an account after a restart of the server needs it, or TLS.
    "driver.allowPublicKeyRetrieval": "true",
}


class MySqlConnector(CatalogConnector[MySqlOptions]):
    _connection: Connection
    _history: History
    """The tables' definitions at the latest offset that the engine has reached."""

    def __init__(self, options: MySqlOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._files = HistoryFiles(pipeline.state.path)
        self._changes_ahead: deque[Record] = deque()
        self._last_heartbeat: Offset | None = None
        self._is_streaming = False
        self._discovered: dict[str, TableSchema] = {}
        self._describe = lru_cache(maxsize=4096)(self._to_table_schema)

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as self._connection:
            yield

    def identify(self) -> SourceIdentity:
        with connect(self.options, may_be_away=True) as connection:
            ((server, version),) = connection.query("SELECT @@server_uuid, @@version")
            is_renamed = [int(part) for part in re.findall(r"\d+", version)[:3]] >= [8, 0, 22]
            status = connection.query(f"SHOW {'REPLICA' if is_renamed else 'SLAVE'} STATUS")
        # A replica also shows what is written to the servers that it follows.
        cells = (cell for row in status for cell in row)
        upstream = [cell for cell in cells if isinstance(cell, str) and _UUID.fullmatch(cell)]
        databases = [DatabaseId(each) for each in (server, *upstream)]
        return SourceIdentity(f"mysql {server}", databases, self.options.full_patterns)

    def read_table_ids(self) -> dict[str, str]:
        # MySQL has no table ids. The log shows when a table is recreated.
        return dict.fromkeys(catalog.read_table_names(self._connection), "")

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        tables = catalog.read_schemas(self._connection, self.pipeline.name, names)
        self._discovered = {table.name: table for table in tables}
        # With a stored position, the stream will show each rename that has happened since.
        patterns = self.state.patterns if self.state.offset else ()
        followed = {name for name in names for each in patterns if is_table_match(name, each)}
        return [replace(t, logged_renames=() if t.name in followed else None) for t in tables]

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        return checks.check_server(self._connection, self.options, self.state, names)

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        for table in (each for each in tables if chosen_key(self.pipeline, each.name)):
            keys = catalog.read_unique_keys(self._connection, [table.name.partition(".")[0]])
            required = {name for name, type_ in table.row.fields.items() if not type_.optional}
            unique = filter(required.issuperset, keys[table.name].values())
            has_repeats = partial(catalog.has_repeats, self._connection, table)
            yield from check_chosen_key(self.pipeline, table.name, unique, has_repeats)

    def position_text(self) -> str | None:
        return binlog.to_text(self.state.offset) if self.state.offset else None

    def read_lag(self) -> dict[str, object]:
        offset = self.state.offset
        return {"lag_bytes": offset and binlog.read_lag_bytes(self._connection, offset)}

    def read_log_end(self) -> binlog.Coordinates:
        return binlog.to_coordinates(binlog.read_status(self._connection))

    def has_reached(self, position: CaptureState | None, point: binlog.Coordinates) -> bool:
        return binlog.to_coordinates((position or self.state).offset or {}) >= point

    def prepare(self, metadata: set[str] | None) -> CaptureState | None:
        super().prepare(metadata)
        self._history = self._files.load(self.state.history)
        known = len(self._history.statements)
        # Forget databases that have left the spec, because the stream will skip their DDL.
        patterns = self.options.database_patterns
        self._history.keep_databases(lambda name: any(is_glob_match(name, p) for p in patterns))
        return self._with_history(self.state) if len(self._history.statements) < known else None

    def undefined_tables(self) -> set[str]:
        return self.table_ids.keys() - self._history.tables.keys()

    def connector_properties(self, *, is_snapshot: bool) -> dict[str, str]:
        self._is_streaming = not is_snapshot
        # The server disconnects the older of two replicas that have the same id.
        random_id = str(2**30 + secrets.randbelow(2**30))
        server_id = self.options.advanced.get("database.server.id", random_id)
        properties = _PROPERTIES | {"database.server.id": server_id}
        if is_snapshot:
            takes_lock = checks.takes_lock(self.options, self.state)
            return properties | ({} if takes_lock else {"snapshot.locking.mode": "none"})
        ((mode,),) = self._connection.query("SELECT @@global.sql_mode")
        return properties | {
            "schema.history.internal.given": self._history.to_given(self.pipeline.name, mode),
            "rowtailor.notes": "marks",
            "heartbeat.interval.ms": "20",
        }

    def stream(self, snapshot_point: Any = None) -> Batches:
        self._changes_ahead.clear()
        self._last_heartbeat = None
        return super().stream(snapshot_point)

    def describe(self, schemas: Schemas) -> TableSchema:
        renames = self._history.renames_in(schemas.table, self._changes_ahead)
        table = self._describe(schemas, renames)
        columns, checked = list(table.row.fields), self._discovered.get(table.name, table)
        if self._is_streaming or columns == list(checked.row.fields):
            return table
        # The table was altered just before its snapshot, and the stream has not shown how.
        return self._describe(schemas, (*renames, (f"snapshot of {columns}", "", "")))

    def _to_table_schema(self, schemas: Schemas, renames: tuple[Rename, ...]) -> TableSchema:
        table = replace(to_table_schema(schemas, "mysql"), logged_renames=renames)
        if (discovered := self._discovered.get(table.name)) is None:
            return table
        # For a Java step the connector may send decimals as text, and its schema does not say so.
        as_text = with_text_decimals(discovered).row.fields
        decimals = {
            name: as_text[name]
            for name, type_ in table.row.fields.items()
            if type_.wire == "string"
            and name in as_text
            and codec_for(as_text[name]).kind == "decimal"
        }
        return table.with_columns({**table.row.fields, **decimals}) if decimals else table

    def state_at_snapshot(self, notes: Sequence[Item], undefined: Collection[str]) -> CaptureState:
        records = [json.loads(text) for kind, _, text in notes if kind == HISTORY]
        now = History()
        for record in records:
            now.apply(record)
        self._history.complete_from(now, undefined)
        state = self._with_history(self.state)
        if state.offset is not None:
            return state
        ((server,),) = self._connection.query("SELECT @@server_uuid")
        return changed(state, server=server, offset=_to_offset(records[-1]["position"]))

    def state_after(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        if kind == HISTORY:
            self._changes_ahead.append(json.loads(note))
        if kind not in (BEGIN, HEARTBEAT):
            return None
        # Inside a transaction, a heartbeat has the offset of the transaction's start, which is safe
        # to resume from. XA transactions are the exception, as Debezium misses their start. So we
        # trust a heartbeat only when its offset repeats, which means that the log is idle.
        offset = _to_offset(note)
        if kind == HEARTBEAT and offset != self._last_heartbeat:
            self._last_heartbeat = offset
            return None
        if offset == state.offset:
            return None
        if self._changes_ahead:
            state = self._after_changes(state, binlog.to_coordinates(offset))
        return changed(state, offset=offset)

    def _after_changes(self, state: CaptureState, coordinates: binlog.Coordinates) -> CaptureState:
        ahead, replaced = self._changes_ahead, set()
        if binlog.to_coordinates(ahead[0]["position"]) > coordinates:
            return state
        while ahead and binlog.to_coordinates(ahead[0]["position"]) <= coordinates:
            replaced |= self._history.apply(ahead.popleft())
        kept = {name: id_ for name, id_ in state.snapshotted.items() if name not in replaced}
        return self._with_history(changed(state, snapshotted=kept))

    def _with_history(self, state: CaptureState) -> CaptureState:
        self._files.save(state.history + 1, self._history)
        return changed(state, history=state.history + 1)

    def store(self, position: CaptureState) -> None:
        has_new_history = position.history != self.state.history
        super().store(position)
        if has_new_history:
            self._files.forget_before(position.history)


def _to_offset(full: Offset) -> Offset:
    """Drop Debezium's counts of events to skip, so that it repeats the whole transaction."""
    return {"file": full["file"], "pos": full["pos"]}
