"""What capture does differently for MySQL."""

import json
import secrets
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace as changed

from rowtailor.capture.keys import check_chosen_key, chosen_key
from rowtailor.capture.source import Pipeline, with_text_decimals
from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.capture import (
    Capture,
    CaptureState,
    Offset,
    revealed,
    to_exact_regex,
    to_include_list,
)
from rowtailor.connectors.debezium.engine import BEGIN, HEARTBEAT, HISTORY, Item, Schemas
from rowtailor.connectors.debezium.tls import key_stores
from rowtailor.connectors.mysql import binlog, catalog, checks
from rowtailor.connectors.mysql.connection import LIMITS_OFF, Connection, connect
from rowtailor.connectors.mysql.history import History, HistoryFiles, Record, Rename
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.codecs import codec_for
from rowtailor.events.table import TableSchema, is_glob_match

_DAY_S = "86400"
_WITHOUT_LOCK = {"snapshot.locking.mode": "none"}
_PROPERTIES = {
    "connector.class": "rowtailor.ExactMySqlConnector",
    "schema.history.internal": "rowtailor.GivenHistory",
    # Of every table there, since tools that alter a large one rename another into its place.
    "schema.history.internal.store.only.captured.databases.ddl": "true",
    "gtid.ignore.on.recovery": "true",
    # It would reconnect in the middle of a transaction. Its interval sets the server's heartbeats.
    "connect.keep.alive": "false",
    "connect.keep.alive.interval.ms": "50",
    # Rows are then read as they come, and not from a copy of the table that the server makes.
    "snapshot.fetch.size": "",
    "min.row.count.to.stream.results": "0",
    # A slow sink holds the server back, which must not hang up for that.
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


class MySqlCapture(Capture):
    options: MySqlOptions
    _connection: Connection
    _history: History
    """At the latest position that the engine has reached."""

    def __init__(self, options: MySqlOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self._files = HistoryFiles(pipeline.state.path)
        self._changes_ahead: deque[Record] = deque()
        self._last_heartbeat: Offset | None = None
        self._discovered: dict[str, TableSchema] = {}
        self._describe = lru_cache(maxsize=4096)(self._to_table_schema)

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as self._connection:
            yield

    def read_table_ids(self) -> dict[str, str]:
        # MySQL shows no id. The log tells when a table is made anew.
        return dict.fromkeys(catalog.read_table_names(self._connection), "")

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        tables = catalog.read_schemas(self._connection, self.pipeline.name, names)
        self._discovered = {table.name: table for table in tables}
        # With a stored position, the stream will show each rename that has happened since.
        return [replace(t, logged_renames=() if self.state.offset else None) for t in tables]

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        return checks.check_server(self._connection, self.options, self.state, names)

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        for table in (each for each in tables if chosen_key(self.pipeline, each.name)):
            keys = catalog.read_unique_keys(self._connection, [table.name.partition(".")[0]])
            required = {name for name, type_ in table.row.fields.items() if not type_.optional}
            unique = filter(required.issuperset, keys[table.name].values())
            has_repeats = partial(catalog.has_repeats, self._connection, table)
            yield from check_chosen_key(self.pipeline, table.name, unique, has_repeats)

    def read_standing(self) -> dict[str, object]:
        offset = self.state.offset
        return {
            "position": offset and binlog.to_text(offset),
            "lag_bytes": offset and binlog.read_lag_bytes(self._connection, offset),
        }

    def read_end(self) -> binlog.Place:
        return binlog.to_place(binlog.read_status(self._connection))

    def has_reached(self, offset: Offset, end: binlog.Place) -> bool:
        return binlog.to_place(offset) >= end

    def prepare(self) -> None:
        self._history = self._files.load(self.state.history)
        known = len(self._history.statements)
        # The stream passes over the DDL of a database that has left the spec.
        patterns = self.options.database_patterns
        self._history.keep_databases(lambda name: any(is_glob_match(name, p) for p in patterns))
        if len(self._history.statements) < known:
            self.store(self._with_history(self.state))

    def unknown_tables(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._history.tables]

    @contextmanager
    def snapshot_properties(self, names: Sequence[str]) -> Iterator[dict[str, str]]:
        with self._properties(()) as properties:
            yield properties | {
                "snapshot.mode": "initial_only" if names else "no_data",
                "snapshot.include.collection.list": ",".join(map(to_exact_regex, names)),
                **({} if checks.takes_lock(self.options, self.state) else _WITHOUT_LOCK),
            }

    @contextmanager
    def stream_properties(self, without: Collection[str]) -> Iterator[dict[str, str]]:
        self._changes_ahead.clear()
        self._last_heartbeat = None
        ((mode,),) = self._connection.query("SELECT @@global.sql_mode")
        with self._properties(without) as properties:
            yield properties | {
                "snapshot.mode": "no_data",
                "schema.history.internal.given": self._history.to_given(self.pipeline.name, mode),
                "rowtailor.notes": "marks",
                "heartbeat.interval.ms": "20",
            }

    @contextmanager
    def _properties(self, without: Collection[str]) -> Iterator[dict[str, str]]:
        options = self.options
        with key_stores(options.tls, options.key_stores) as files:
            yield {
                # The server ends the older of two replicas that have one id.
                "database.server.id": str(2**30 + secrets.randbelow(2**30)),
                **options.advanced,
                **_PROPERTIES,
                **revealed(options),
                **files,
                options.tables_property: to_include_list(self.followed_patterns, without),
            }

    def describe(self, schemas: Schemas) -> TableSchema:
        renames = self._history.renames_in(schemas.table, self._changes_ahead)
        return self._describe(schemas, renames)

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

    def anchored(self, notes: Sequence[Item], unknown: Collection[str]) -> CaptureState:
        records = [json.loads(text) for kind, _, text, _ in notes if kind == HISTORY]
        now = History()
        for record in records:
            now.apply(record)
        self._history.complete_from(now, unknown)
        state = self._with_history(self.state)
        if state.offset is not None:
            return state
        ((server,),) = self._connection.query("SELECT @@server_uuid")
        return changed(state, server=server, offset=_to_offset(records[-1]["position"]))

    def follow(self, state: CaptureState, kind: int, note: Any) -> CaptureState | None:
        if kind == HISTORY:
            self._changes_ahead.append(json.loads(note))
        if kind not in (BEGIN, HEARTBEAT):
            return None
        # Inside a transaction, an offset is that of its start. So it is safe, except in an XA
        # transaction, whose start Debezium misses. But only an idle log has the same one twice.
        offset = _to_offset(note)
        if kind == HEARTBEAT and offset != self._last_heartbeat:
            self._last_heartbeat = offset
            return None
        if offset == state.offset:
            return None
        if self._changes_ahead:
            state = self._after_changes(state, binlog.to_place(offset))
        return changed(state, offset=offset)

    def _after_changes(self, state: CaptureState, place: binlog.Place) -> CaptureState:
        ahead, replaced = self._changes_ahead, set()
        if binlog.to_place(ahead[0]["position"]) > place:
            return state
        while ahead and binlog.to_place(ahead[0]["position"]) <= place:
            replaced |= self._history.apply(ahead.popleft())
        kept = {name: id_ for name, id_ in state.snapshotted.items() if name not in replaced}
        return self._with_history(changed(state, snapshotted=kept))

    def _with_history(self, state: CaptureState) -> CaptureState:
        self._files.save(state.history + 1, self._history)
        return changed(state, history=state.history + 1)

    def store(self, state: CaptureState) -> None:
        has_new_history = state.history != self.state.history
        super().store(state)
        if has_new_history:
            self._files.forget_before(state.history)


def _to_offset(full: Offset) -> Offset:
    """Without the events and rows to skip, the engine starts the transaction over."""
    return {"file": full["file"], "pos": full["pos"]}
