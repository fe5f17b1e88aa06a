"""The stream from Debezium's engine, and the chunks that go between its batches."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from rowtailor.capture.loop import Batches
from rowtailor.connectors import watchdog
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.engine import COMMIT, Engine, Item, Schemas
from rowtailor.connectors.debezium.properties import bridge_properties
from rowtailor.connectors.postgres import catalog, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.embedded import describe
from rowtailor.connectors.postgres.embedded.chunks import EmbeddedChunks
from rowtailor.connectors.postgres.embedded.properties import connector_properties, omitted_columns
from rowtailor.connectors.postgres.embedded.renames import RenameGuard
from rowtailor.connectors.postgres.embedded.snapshot_properties import with_override
from rowtailor.connectors.postgres.embedded.tap import TappedChanges
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.reader import Reader
from rowtailor.connectors.postgres.watched import is_any_working
from rowtailor.diagnostics import Outage
from rowtailor.events.table import TableSchema

# Once it streams, Debezium keeps its other connection busy with pings, which show nothing.
_SESSIONS = """
    pid = (SELECT active_pid FROM pg_replication_slots WHERE slot_name = %(slot)s)
    OR (application_name = 'Debezium General' AND datname = current_database()
        AND (wait_event_type = 'Lock' OR %(is_starting)s))
"""


class EmbeddedReader(Reader):
    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        mappings = self._mappings
        for table in context.tables:
            restriction = mappings.restriction_of(table)
            mappings.restrict(table, with_override(restriction, table, context.options.advanced))
        self._tables = {table.name: table for table in context.tables}
        self._bridge_properties = bridge_properties(
            context.pipeline, context.schemas, context.metadata
        )
        self._omitted = {
            t.name: omitted_columns(context, t, mappings.restriction_of(t)) for t in context.tables
        }
        self._caveats = {schema.name: schema.caveats for schema in context.schemas}
        self._guard = RenameGuard(context)
        self._latest: dict[str, tuple[object, TableSchema]] = {}
        self._recent = self._tapped = TappedChanges(context.state.recent_xids, context.watch)
        self._chunks = EmbeddedChunks(context, mappings, self._tapped, self._configured)
        self._running: tuple[Engine, Batcher] | None = None

    def stream(self) -> Batches:
        context = self.context
        self._start_at(context.state.lsn)
        yield from self._guard.check_backlog()
        replication.read_released_slot(context.connection, context.state.slot)
        with self._engine() as (engine, batcher), self._confirming_on_close():
            for items in self._watched(engine):
                self._tapped.catch_up()
                if self._tapped.is_crowded:
                    self._chunks.forget_seen()
                batch = batcher.to_batch(items)
                if batch.records:
                    self._guard.require_no_change()
                yield batch

    def _watched(self, engine: Engine) -> Iterator[list[Item]]:
        """The engine hides the server's keepalives, so it is silent if a marker does not come."""
        connection, slot = self.context.connection, self.context.state.slot
        starting_until_s = time.monotonic() + 3 * watchdog.ASK_AFTER_S
        guard = watchdog.Watchdog(
            f"the slot {slot} at {self.context.options.host}:{self.context.options.port}",
            lambda may_end: is_any_working(
                connection, _SESSIONS, slot=slot, is_starting=time.monotonic() < starting_until_s
            ),
            sees_bytes=False,
        )
        heard_at_s = time.monotonic()
        while True:
            if items := engine.take(self._chunks.stream_wait_s()):
                heard_at_s = starting_until_s = time.monotonic()
            self.needs_marker = time.monotonic() - heard_at_s > watchdog.ASK_AFTER_S
            if items or self.lsn >= self.last_marker:
                guard.reset()
            elif guard.is_silent():
                raise Outage(f"Lost the stream from the slot {slot}: {watchdog.SILENT}.")
            yield items

    def confirm(self, lsn: int) -> None:
        if self._running is not None:
            self._running[0].acknowledge("lsn_commit", lsn)

    def describe_again(self) -> None:
        if self._running is not None:
            self._running[1].describe_again()

    @contextmanager
    def _configured(self) -> Iterator[dict[str, str]]:
        with connector_properties(self.context, self._mappings.restriction_of) as properties:
            yield properties | self._bridge_properties

    @contextmanager
    def _engine(self) -> Iterator[tuple[Engine, Batcher]]:
        context, lsn = self.context, self.context.state.lsn
        wants_messages = context.options.messages
        batcher = Batcher(
            self._describe, self._to_position, self.pending, wants_messages=wants_messages
        )
        with (
            context.requiring_server(),
            self._configured() as properties,
            self._tapped.tapping(self._mappings, lsn) as tap,
            # With `lsn` alone, Debezium skips nothing itself: PostgreSQL starts at the next commit.
            closing(Engine(properties | tap, {"lsn": lsn})) as engine,
        ):
            self._running = engine, batcher
            try:
                yield self._running
            finally:
                self._running = None

    def _to_position(self, kind: int, note: Any) -> Position | None:
        snapshotted = self.pending.position.snapshotted
        return Position(note["lsn_commit"], snapshotted) if kind == COMMIT else None

    def _describe(self, schemas: Schemas) -> TableSchema:
        if schemas.table not in self._tables:
            return describe.to_message_schema(schemas)
        context, at_start = self.context, self._tables[schemas.table]
        # A table that has been dropped since still has events on their way.
        (table,) = catalog.read_tables(context.connection, [at_start.oid]) or [at_start]
        is_identity_known = context.watch.is_identity_known_at(table, self.pending.position.lsn)
        if schemas.is_transformed and table.columns != at_start.columns:
            # A new column may be hidden, and only a new engine can keep it from the Java steps.
            raise Outage(f"The columns of {table.name} have changed, so capture starts anew.")
        omitted = self._omitted[at_start.name]
        schema = describe.to_table_schema(
            context, schemas, table, omitted, is_identity_known=is_identity_known
        )
        if not describe.has_columns(context, schema):
            return schema
        # Reuse the schema object while nothing changes, because plans are cached by it.
        facts = schema, self._identify(at_start, schema)
        if schema.destination not in self._latest or self._latest[schema.destination][0] != facts:
            self._latest[schema.destination] = facts, replace(schema, **facts[1])
        return self._latest[schema.destination][1]

    def _identify(self, table: Table, schema: TableSchema) -> dict[str, Any]:
        """The column ids. Debezium gives no OID, so this may be any table that had the name."""
        history, lsn = self.context.history, self.lsn
        names = list(schema.row.fields)
        unsent = [*self._omitted[table.name], *self._caveats[table.name]]
        ids = history.of_events(table.oid, table.name, names, lsn, unsent=unsent)
        for oid in set(history.earlier_holders(table.name, lsn) if ids else ()) - {table.oid}:
            others = history.of_events(oid, table.name, names, lsn, unsent=unsent)["column_ids"]
            ids["column_ids"] = {name: (*ids["column_ids"][name], *others[name]) for name in names}
        return ids
