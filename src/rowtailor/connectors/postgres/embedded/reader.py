"""Snapshots and the stream, as runs of Debezium's engine."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from rowtailor.capture.loop import Batches
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.engine import COMMIT, Engine, Schemas
from rowtailor.connectors.debezium.properties import bridge_properties
from rowtailor.connectors.postgres import catalog, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.embedded import describe, snapshot_point
from rowtailor.connectors.postgres.embedded.properties import (
    connector_properties,
    omitted_columns,
    sends_decimals_as_text,
)
from rowtailor.connectors.postgres.embedded.renames import RenameGuard
from rowtailor.connectors.postgres.native.session import open_session
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.published import UNRESTRICTED, read_restrictions
from rowtailor.connectors.postgres.reader import Reader
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema
from rowtailor.steps.java import is_reshaped

log = logging.getLogger(__name__)


class EmbeddedReader(Reader):
    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._tables = {table.name: table for table in context.tables}
        self._bridge_properties = bridge_properties(
            context.pipeline, context.schemas, context.metadata
        )
        self._restrictions = read_restrictions(context.connection, context.state.publication)
        self._omitted = {
            t.name: omitted_columns(context, t, self._restrictions.get(t.oid, UNRESTRICTED))
            for t in context.tables
        }
        self._caveats = {schema.name: schema.caveats for schema in context.schemas}
        self._guard = RenameGuard(context)
        self._latest: dict[str, tuple[object, TableSchema]] = {}
        self._running: tuple[Engine, Batcher] | None = None
        """The engine that reads the slot."""

    def begin_snapshot(self) -> Generator[Batch, None, int]:
        context = self.context
        session = context.resources.enter_context(open_session(context.options, to_replicate=False))
        lsn = yield from snapshot_point.begin(session, context.options)
        self._snapshot_point = lsn, session
        # The stream notices that it has passed the point only when a later transaction arrives.
        replication.emit_marker(context.connection)
        return lsn

    def snapshot(self, tables: Sequence[Table]) -> Batches:
        context = self.context
        if context.options.snapshot == "only":
            with self._engine(tables, "initial_only") as run:
                yield from self._snapshot(tables, *run)
        elif context.state.lsn is None:
            log.info("Creating the slot %s. This waits for open transactions.", context.state.slot)
            # The connector goes on to stream by itself, so it is left running for `stream`.
            self._running = context.resources.enter_context(self._engine(tables, "initial"))
            yield from self._snapshot(tables, *self._running)
        else:
            with context.resources:  # Ends the transaction that `begin_snapshot` opened.
                yield from self._snapshot_at(*self._snapshot_point, tables)

    def _snapshot_at(
        self, lsn: int, connection: Connection, tables: Sequence[Table]
    ) -> Iterator[Batch]:
        self._start_at(lsn)
        exported = fetch_value(connection, "SELECT pg_export_snapshot()")
        with self._engine(tables, "initial_only", exported) as run:
            for batch in self._snapshot(tables, *run):
                if batch.position is not None:
                    snapshot_point.require_unchanged(connection, tables)
                yield batch

    def stream(self, until_lsn: int | None) -> Batches:
        context = self.context
        if self._running is not None:
            with context.resources:
                yield from self._read_changes(*self._running)
            return
        self._start_at(context.state.lsn)
        yield from self._guard.check_backlog()
        last: int | None = None
        if until_lsn is not None:
            # Debezium reports a commit's LSN only after its events, so we look ahead in the slot.
            last = yield from snapshot_point.last_commit_before(
                context.options, context.state, until_lsn
            )
            if last is None:
                return
        replication.read_released_slot(context.connection, context.state.slot)
        with self._engine(context.tables, "no_data") as (engine, batcher):
            batcher.is_last = lambda position: last is not None and position.lsn >= last
            yield from self._read_changes(engine, batcher)

    def confirm(self, lsn: int) -> None:
        if self._running is not None:
            self._running[0].acknowledge("lsn_commit", lsn)

    def describe_again(self) -> None:
        if self._running is not None:
            self._running[1].describe_again()

    def _read_changes(self, engine: Engine, batcher: Batcher) -> Iterator[Batch]:
        self._running = engine, batcher
        with self._confirming_on_close():
            yield Batch([])
            while not batcher.has_ended:
                batch = batcher.to_batch(engine.take())
                if batch.records:
                    self._guard.require_no_change()
                yield batch

    def _snapshot(
        self, tables: Sequence[Table], engine: Engine, batcher: Batcher
    ) -> Iterator[Batch]:
        context, names = self.context, {table.name for table in tables}
        read = [schema for schema in context.schemas if schema.name in names]
        schemas = context.options.as_sent(read, context.pipeline.values)
        yield Batch([], snapshots_begun=schemas)
        while (batch := batcher.to_batch(engine.take())).position is None:
            yield batch
        yield replace(batch, snapshots_ended=schemas)

    @contextmanager
    def _engine(
        self, tables: Sequence[Table], mode: str, exported_snapshot: str = ""
    ) -> Iterator[tuple[Engine, Batcher]]:
        context, oids = self.context, {table.name: table.oid for table in tables}

        def to_position(kind: int, note: Any) -> Position:
            """After a commit, or at the end of the snapshot."""
            lsn, snapshotted, _ = self.pending.position
            if kind == COMMIT:
                return Position(note["lsn_commit"], snapshotted)
            if mode == "initial":
                slot = replication.read_slot(context.connection, context.state.slot)
                lsn = slot.confirmed_lsn if slot else None
            return Position(lsn, snapshotted | oids)

        batcher = Batcher(
            self._describe, to_position, self.pending, wants_messages=context.options.messages
        )
        # With `lsn` alone, Debezium skips nothing itself: PostgreSQL starts at the next commit.
        offset = {"lsn": context.state.lsn} if mode == "no_data" and context.state.lsn else None
        bridging = self._bridge_properties | {
            "snapshot.mode": mode,
            "rowtailor.snapshot": exported_snapshot,
        }
        with (
            connector_properties(context, tables, self._restrictions) as properties,
            closing(Engine(properties | bridging, offset)) as engine,
        ):
            try:
                yield engine, batcher
            except RowtailorError:
                # If the server is gone, this query raises an Outage in place of the error.
                context.connection.execute("")
                raise
            finally:
                self._running = None

    def _describe(self, schemas: Schemas) -> TableSchema:
        if schemas.table not in self._tables:
            return describe.to_message_schema(schemas)
        context, at_start = self.context, self._tables[schemas.table]
        # A table that has been dropped since still has events on their way.
        (table,) = catalog.read_tables(context.connection, [at_start.oid]) or [at_start]
        is_identity_known = context.identities.is_known_at(table, self.pending.position.lsn)
        if schemas.is_transformed and table.columns != at_start.columns:
            # A new column may be hidden, and only a new engine can keep it from the Java steps.
            raise Outage(f"The columns of {table.name} have changed, so capture starts anew.")
        omitted = self._omitted[at_start.name]
        has_text = sends_decimals_as_text(context.pipeline)
        is_full = table.identity is None or context.options.snapshot == "only"
        schema = describe.to_table_schema(
            schemas,
            None if is_full else tuple(table.identity or ()),
            is_identity_known=is_identity_known,
            omitted=tuple(name for name in omitted if name in table.columns),
            text_decimals=tuple(table.decimal_columns if has_text else ()),
        )
        if schema.is_partial or is_reshaped(
            (e.step for e in context.pipeline.engine_steps), schema
        ):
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
