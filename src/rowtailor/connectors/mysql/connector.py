"""MySQL and MariaDB for the capture loop."""

import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial, reduce

from msgspec.structs import replace as changed

from rowtailor.capture.checks import check_chosen_key, chosen_key
from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.loop import Batches
from rowtailor.capture.pending import Pending
from rowtailor.capture.source import Measurement, Pipeline
from rowtailor.capture.watermarks import Position
from rowtailor.connectors.debezium.chunked import ChunkedConnector, Place, unbegun_tables
from rowtailor.connectors.debezium.database import CaptureState, matches_any
from rowtailor.connectors.debezium.properties import bridge_properties
from rowtailor.connectors.mysql import binlog, catalog, checks, queries
from rowtailor.connectors.mysql.cascades import Cascades
from rowtailor.connectors.mysql.causes import CAUSES, combined
from rowtailor.connectors.mysql.chunks import MySqlChunks
from rowtailor.connectors.mysql.connection import Connection, connect
from rowtailor.connectors.mysql.context import Context
from rowtailor.connectors.mysql.definitions import Definitions
from rowtailor.connectors.mysql.history import History, HistoryFiles
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.mysql.properties import connector_properties
from rowtailor.connectors.mysql.stream import Follower, read_log
from rowtailor.diagnostics import Diagnostic, Outage, RowtailorError, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.source_identity import DatabaseId, SourceIdentity
from rowtailor.events.table import TableSchema

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class MySqlConnector(ChunkedConnector[MySqlOptions]):
    causes = CAUSES
    connection: Connection

    def __init__(self, options: MySqlOptions, pipeline: Pipeline) -> None:
        super().__init__(options, pipeline)
        self.files = HistoryFiles(pipeline.state)
        self._route: binlog.Route | None = None
        self.cascades: Cascades | None = None
        """None unless a mirror needs what the log lacks."""

    @contextmanager
    def connected(self, *, may_be_away: bool = False) -> Iterator[None]:
        with connect(self.options, may_be_away=may_be_away) as self.connection:
            yield

    def identify(self) -> SourceIdentity:
        with connect(self.options, may_be_away=True) as connection:
            server, status = connection.server, checks.read_replica_status(connection)
            former = [*binlog.read_writers(connection), *filter(None, [self.state.server])]
        # A replica also shows what is written to the servers that it follows.
        cells = (cell for row in status for cell in row)
        upstream = [cell for cell in cells if isinstance(cell, str) and _UUID.fullmatch(cell)]
        return SourceIdentity(
            f"mysql {server}",
            [DatabaseId(each) for each in (server, *upstream)],
            self.options.full_patterns,
            former_labels=[f"mysql {each}" for each in former],
        )

    def measure(self) -> Measurement:
        with connect(self.options) as connection:
            return Measurement(float(connection.query("SELECT UNIX_TIMESTAMP(NOW(6))")[0][0]))

    def check_where(self, table: str, where: str) -> None:
        with self.connected():
            found = catalog.read_tables(self.connection, [table]).values()
            if not (all(each.key for each in found) or chosen_key(self.pipeline, table)):
                message = f"{table} has no key, so the rows that are sent again would double."
                raise RowtailorError(message, "Leave the condition out, to send all of it.")
            queries.check_where(self.connection, table, where)

    def read_table_ids(self) -> dict[str, str]:
        # MySQL has no table ids. The log shows when a table is recreated.
        self._visible = catalog.read_table_names(self.connection)
        return dict.fromkeys(self._visible, "")

    def read_schemas(self, names: Sequence[str]) -> list[TableSchema]:
        self._tables = catalog.read_tables(self.connection, names)
        if len(self._tables) < len(names):
            raise Outage("A table was dropped or renamed while the catalog was read.")
        to_schema = partial(catalog.to_table_schema, is_mariadb=self.connection.is_mariadb)
        tables = [to_schema(each, self.pipeline.name) for each in self._tables.values()]
        # With a stored position, the stream will show each rename that has happened since.
        return [replace(t, logged_renames=() if self._follows(t.name) else None) for t in tables]

    def _follows(self, name: str) -> bool:
        return self.state.offset is not None and matches_any(name, self.state.patterns)

    def check_server(self, names: Sequence[str]) -> Iterator[Diagnostic]:
        connection, state = self.connection, self.state
        self._route = self.cascades = None
        settings = checks.read_settings(connection)
        if problems := list(checks.check_server(connection, self.options, settings, names)):
            yield from problems
            return
        self._log = binlog.Log(connection, self.options)
        self._checked_at = binlog.to_point(binlog.read_end(connection))
        if self.options.snapshot == "only":
            return
        if not checks.logs_cascades(settings):
            cascades, is_for_mirror = Cascades(connection, names), self.pipeline.is_for_mirror
            self.cascades = cascades if is_for_mirror else None
            yield from checks.check_cascades(cascades, is_for_mirror=is_for_mirror)
        if state.offset is not None:
            route = self._log.route_to(state.offset, state.server)
            if isinstance(route, binlog.Route):
                self._route = route
            elif self.has_connected and state.server != connection.server and self._is_read_only():
                raise Outage("The source's address leads to a replica that is not caught up.")
            else:
                yield route

    def _is_read_only(self) -> bool:
        return self.connection.query("SELECT @@read_only")[0][0] not in (0, "OFF")

    def check_tables(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        for table in tables:
            found = self._tables[table.name]
            yield from checks.check_columns(found)
            required = {name for name, each in found.columns.items() if not each.is_nullable}
            unique = filter(required.issuperset, found.unique_keys.values())
            has_repeats = partial(catalog.has_repeats, self.connection, table)
            yield from check_chosen_key(self.pipeline, table.name, unique, has_repeats)

    def missed_at_check(self) -> Mapping[str, str]:
        """A mirror knows a repeated change to a table without a key by its place in the log."""
        has_moved = self._route and self.state.server != self.connection.server
        if not (has_moved and self.pipeline.is_for_mirror):
            return self.state.missed
        keyless = (name for name, table in self._tables.items() if not table.key)
        keyless = (name for name in keyless if not chosen_key(self.pipeline, name))
        return dict.fromkeys(keyless, "failover") | self.state.missed

    def position_text(self) -> str | None:
        return binlog.to_text(self.state.offset) if self.state.offset else None

    def read_lag(self) -> dict[str, object]:
        offset, is_same = self.state.offset, self.state.server == self.connection.server
        lag = binlog.read_lag_bytes(self.connection, offset) if offset and is_same else None
        return {"gtids": offset and offset.get("gtids"), "lag_bytes": lag}

    def to_context(
        self, history: History, metadata: Collection[str] | None, only: Sequence[str] = ()
    ) -> Context:
        """For the tables of the last check."""
        connection, pipeline, names = self.connection, self.pipeline, only or list(self._tables)
        # A glob would let a table that is created later get past the Java steps.
        has_globs = not (only or pipeline.engine_steps)
        if metadata and "source.gtid" in metadata:  # Without GTIDs, only this names a transaction.
            metadata = {*metadata, "transaction"}
        bridge = bridge_properties(pipeline, self._schemas, metadata)

        def configured(more: Mapping[str, str]) -> AbstractContextManager[Mapping[str, str]]:
            own = connector_properties(connection, self.options, names, has_globs=has_globs)
            return self.configured({**own, **bridge, **more})

        schemas = {each.name: each for each in self._schemas}
        parts = self._tables, schemas, configured, history, self._log.has_gtids, self._route
        return Context(connection, self.options, pipeline, *parts)

    def prepare(self, metadata: set[str] | None) -> None:
        state, has_stream = self.state, self.options.snapshot != "only"
        is_resumed = self._route is not None
        history = self.files.load(state.history) if is_resumed else History()
        self._context = self.to_context(history, metadata)
        is_at_point = self._route is not None and not self._route.is_by_gtids
        state = self.planned(state, binlog.to_point(state.offset or {}) if is_at_point else None)
        if is_resumed:
            self._fit_history(history)
        elif has_stream or state.snapshots or self.pipeline.state.snapshot_requests():
            state = self._define_all(state)
        if has_stream:
            if history != self.files.load(state.history):
                state = changed(state, history=state.history + 1)
                self.files.save(state.history, history)
            state = changed(state, patterns=self.options.full_patterns)
        self.stored.save(state)
        self.files.forget_before(state.history)

    def _in_captured_databases(self) -> list[str]:
        """An online schema change builds a table under another name, and then renames it."""
        return [name for name in self._visible if self.options.captures_in(name.partition(".")[0])]

    def _fit_history(self, history: History) -> None:
        history.keep_databases(self.options.captures_in)
        for name, table in self._tables.items():
            if not self._follows(name):  # Without a definition, its older changes are passed over.
                history.tables.pop(name, None)
            elif name in history.tables and history.columns_of(name) != list(table.columns):
                history.unconfirmed.add(name)
        history.unconfirmed &= history.tables.keys() & self._tables.keys()

    def _define_all(self, state: CaptureState) -> CaptureState:
        context, has_stream = self._context, self.options.snapshot != "only"
        names = self._in_captured_databases() if has_stream else list(self._tables)
        live = Definitions.read(self.connection, names)
        try:
            live.adopt(context)
        except BaseException:
            context.end_snapshots()
            raise
        context.defined_by = {name: sql or "" for name, sql in live.statements.items()}
        # The check has judged the columns that it saw, and no statement in the log will follow.
        if catalog.read_tables(self.connection, list(self._tables)) != self._tables:
            context.end_snapshots()
            raise Outage("A table was altered while capture started.")
        if not has_stream:
            return state
        offset = live.offset | {"created": binlog.read_created(self.options, live.offset["file"])}
        if isinstance(route := self._log.route_to(offset, self.connection.server), Diagnostic):
            raise SpecError([route])
        context.route = route
        return changed(state, offset=offset, server=self.connection.server)

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        context, state = self._context, self.state
        tables = self.options.as_sent(self._schemas, self.pipeline.values)
        self._chunks = MySqlChunks(context, tables, state.snapshots)
        self._follower = Follower(
            context,
            Place(state.offset or {}, state.server, state.history, state.missed),
            self._checked_at,
            set(self._in_captured_databases()) - context.history.tables.keys(),
            lambda number: self.files.save(number, context.history),
            self._to_missed,
            lambda: unbegun_tables(self._chunks.snapshots),
        )
        self.must_start_over, self.is_between_transactions = False, True
        yield from ()
        return self._chunks

    def _to_missed(self, name: str, causes: Sequence[str]) -> dict[str, str]:
        kept = [c for c in causes if self.concerns_us(c) and (c != "foreign_key" or self.cascades)]
        missed = {name: reduce(combined, kept)} if kept and self.options.select([name]) else {}
        if self.cascades and "foreign_key" in kept:
            return dict.fromkeys(self.cascades.below(name), "foreign_key") | missed
        return missed

    def stream(self) -> Batches:
        follower, chunks, pending = self._follower, self._chunks, Pending[object](None)
        yield Batch([])  # A run that is caught up already needs no engine.
        cascades = self.cascades.to_settings() if self.cascades else []
        batches = read_log(self._context, follower.on_mark, pending, cascades, chunks.stream_wait_s)
        follower.read_definitions()
        with closing(batches):
            for batch in batches:
                self.is_between_transactions = pending.is_between_transactions
                chunks.note(batch)
                yield batch
                if follower.is_halted:
                    self.must_start_over = True
                    yield Batch([])
                follower.read_definitions()

    def read_log_end(self) -> int:
        return self.note_log_end(binlog.to_point(binlog.read_end(self.connection)))

    def has_reached(self, position: Position | None, point: int) -> bool:
        follower, route = self._follower, self._context.route
        assert route is not None
        # The engine's first mark brings the offset on a new server, or the GTIDs that it lacks.
        is_known = follower.has_marked or route.start == route.resume or "since" in route.resume
        is_known &= follower.has_marked or not route.is_by_gtids
        offset = position.place.offset if position else self.state.offset or {}
        return is_known and not follower.lacks_definitions and binlog.to_point(offset) >= point

    def is_outdated(self) -> bool:
        has_other_tables = self.options.select(self.read_table_ids()) != list(self._tables)
        missed, snapshots = self._follower.place.missed, self._chunks.snapshots
        return self._follower.is_halted or has_other_tables or self.needs_remedy(missed, snapshots)

    def store(self, position: Position) -> None:
        earlier = self.state.history
        super().store(position)
        if self.state.history != earlier:
            self.files.forget_before(self.state.history)
