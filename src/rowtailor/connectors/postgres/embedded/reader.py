"""Snapshots and the stream, as runs of Debezium's engine."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from rowtailor.capture.pending import Pending
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.capture import bridge_properties
from rowtailor.connectors.debezium.engine import COMMIT, Engine, Schemas
from rowtailor.connectors.postgres import catalog, moment, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.embedded import connector, describe
from rowtailor.connectors.postgres.embedded.renames import RenameGuard
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.published import UNRESTRICTED, read_restrictions
from rowtailor.connectors.postgres.reader import Assignment, Reader
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema
from rowtailor.steps.java import is_reshaped

log = logging.getLogger(__name__)


class EmbeddedReader(Reader):
    def __init__(self, job: Assignment) -> None:
        super().__init__(job)
        self._tables = {table.name: table for table in job.tables}
        self._bridge_properties = bridge_properties(job.pipeline, job.schemas, job.metadata)
        self._restrictions = read_restrictions(job.connection, job.state.publication)
        self._omitted = {
            t.name: connector.omitted_columns(job, t, self._restrictions.get(t.oid, UNRESTRICTED))
            for t in job.tables
        }
        self._caveats = {schema.name: schema.caveats for schema in job.schemas}
        self._guard = RenameGuard(job)
        self._latest: dict[str, tuple[object, TableSchema]] = {}
        self._streaming: tuple[Engine, Batcher] | None = None

    def snapshot_only(self, tables: Sequence[Table]) -> Iterator[Batch]:
        with self._engine(tables, "initial_only") as (engine, batcher):
            yield from self._snapshot(tables, engine, batcher)

    def confirm(self, lsn: int) -> None:
        if self._streaming is not None:
            self._streaming[0].acknowledge("lsn_commit", lsn)

    def describe_again(self) -> None:
        if self._streaming is not None:
            self._streaming[1].describe_again()

    def read(self, tables: Sequence[Table]) -> Generator[Batch, None, None]:
        if self.pending.position.lsn is not None:
            yield from self._guard.check_backlog()
        yield from super().read(tables)

    def _start_slot(self) -> Iterator[Batch]:
        log.info("Creating the slot %s. This waits for open transactions.", self.job.state.slot)
        with self._engine(self.job.tables, "initial") as (engine, batcher):
            yield from self._snapshot(self.job.tables, engine, batcher)
            self._announce_stream()
            yield from self._follow(engine, batcher)

    def _stream(self) -> Iterator[Batch]:
        with self._engine(self.job.tables, "no_data") as (engine, batcher):
            self._announce_stream()
            yield from self._follow(engine, batcher)

    def _stream_until(self, lsn: int) -> Iterator[Batch]:
        # The engine tells where a transaction committed only after its events.
        job = self.job
        if last := (yield from moment.last_commit_before(job.options, job.state, lsn)):
            replication.read_released_slot(job.connection, job.state.slot)
            with self._engine(job.tables, "no_data") as (engine, batcher):
                batcher.is_last = lambda position: position.lsn >= last
                yield from self._follow(engine, batcher)

    def _snapshot_at(
        self, lsn: int, connection: Connection, tables: Sequence[Table]
    ) -> Iterator[Batch]:
        self.pending = Pending(Position(lsn, self.pending.position.snapshotted))
        exported = fetch_value(connection, "SELECT pg_export_snapshot()")
        with self._engine(tables, "initial_only", exported) as (engine, batcher):
            for batch in self._snapshot(tables, engine, batcher):
                if batch.position is not None:
                    moment.require_unchanged(connection, tables)
                yield batch

    def _follow(self, engine: Engine, batcher: Batcher) -> Iterator[Batch]:
        self._streaming = engine, batcher
        with self._confirming():
            yield Batch([])
            while not batcher.has_ended:
                batch = batcher.to_batch(engine.take())
                if batch.events:
                    self._guard.require_no_change()
                yield batch
        self._streaming = None

    def _snapshot(
        self, tables: Sequence[Table], engine: Engine, batcher: Batcher
    ) -> Iterator[Batch]:
        job, names = self.job, {table.name for table in tables}
        read = [schema for schema in job.schemas if schema.name in names]
        schemas = job.options.as_sent(read, job.pipeline.values)
        yield Batch([], snapshots_begun=schemas)
        while (batch := batcher.to_batch(engine.take())).position is None:
            yield batch
        yield replace(batch, snapshots_ended=schemas)

    @contextmanager
    def _engine(
        self, tables: Sequence[Table], mode: str, exported_snapshot: str = ""
    ) -> Iterator[tuple[Engine, Batcher]]:
        job, oids = self.job, {table.name: table.oid for table in tables}

        def to_position(kind: int, note: Any) -> Position:
            """After a commit, or at the end of the snapshot."""
            lsn, snapshotted = self.pending.position
            if kind == COMMIT:
                return Position(note["lsn_commit"], snapshotted)
            if mode == "initial":
                slot = replication.read_slot(job.connection, job.state.slot)
                lsn = slot.confirmed_lsn if slot else None
            return Position(lsn, snapshotted | oids)

        batcher = Batcher(
            self._describe, to_position, self.pending, wants_messages=job.options.messages
        )
        # With `lsn` alone, Debezium skips nothing itself: PostgreSQL starts at the next commit.
        offset = {"lsn": job.state.lsn} if mode == "no_data" and job.state.lsn else None
        bridging = self._bridge_properties | {
            "snapshot.mode": mode,
            "rowtailor.snapshot": exported_snapshot,
        }
        with (
            connector.connector_properties(job, tables, self._restrictions) as properties,
            closing(Engine(properties | bridging, offset)) as engine,
        ):
            try:
                yield engine, batcher
            except RowtailorError:
                # If the server is gone, that is the cause, and this ends in an Outage.
                job.connection.execute("")
                raise

    def _describe(self, schemas: Schemas) -> TableSchema:
        if schemas.table not in self._tables:
            return describe.to_message_schema(schemas)
        job, at_start = self.job, self._tables[schemas.table]
        # A table that has been dropped since still has events on their way.
        (table,) = catalog.read_tables(job.connection, [at_start.oid]) or [at_start]
        is_identity_known = job.identities.is_known_at(table, self.pending.position.lsn)
        if schemas.is_transformed and table.columns != at_start.columns:
            # Only a new start keeps a new column that `columns` hides from the Java steps.
            raise Outage(f"The columns of {table.name} have changed, so capture starts anew.")
        omitted = self._omitted[at_start.name]
        has_text = connector.sends_decimals_as_text(job.pipeline)
        is_full = table.identity is None or job.options.snapshot == "only"
        schema = describe.to_table_schema(
            schemas,
            None if is_full else tuple(table.identity or ()),
            is_identity_known=is_identity_known,
            omitted=tuple(name for name in omitted if name in table.columns),
            text_decimals=tuple(table.decimal_columns if has_text else ()),
        )
        if schema.is_partial or is_reshaped((e.step for e in job.pipeline.engine_steps), schema):
            return schema
        # The same object for as long as nothing changes, since plans are cached on it.
        facts = schema, self._identify(at_start, schema)
        if schema.destination not in self._latest or self._latest[schema.destination][0] != facts:
            self._latest[schema.destination] = facts, replace(schema, **facts[1])
        return self._latest[schema.destination][1]

    def _identify(self, table: Table, schema: TableSchema) -> dict[str, Any]:
        """The engine tells a table's name and not its OID, so it may be any that had the name."""
        history, lsn = self.job.history, self.pending.position.lsn or 0
        names, unsent = (
            list(schema.row.fields),
            [*self._omitted[table.name], *self._caveats[table.name]],
        )
        ids = history.of_events(table.oid, table.name, names, lsn, unsent=unsent)
        for oid in set(history.earlier_holders(table.name, lsn) if ids else ()) - {table.oid}:
            others = history.of_events(oid, table.name, names, lsn, unsent=unsent)["column_ids"]
            ids["column_ids"] = {name: (*ids["column_ids"][name], *others[name]) for name in names}
        return ids
