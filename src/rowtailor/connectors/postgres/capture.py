"""Capture from PostgreSQL, on either engine: snapshot what needs it, then stream."""

import logging
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

from rowtailor.capture.source import Pipeline, Preflight
from rowtailor.connectors.postgres import catalog, discovery, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.checks import survey
from rowtailor.connectors.postgres.connection import Connection, connect
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.identity_watch import IdentityWatch
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.provision import load_state, provision
from rowtailor.connectors.postgres.reader import Assignment, Reader
from rowtailor.connectors.postgres.state import REQUESTED, KeptState
from rowtailor.diagnostics import to_count
from rowtailor.events.event import Batch

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL_S = 5


class PostgresSource:
    def __init__(
        self,
        options: PostgresOptions,
        pipeline: Pipeline,
        preflight: Preflight,
        until_caught_up: bool,
    ) -> None:
        self._options = options
        self._pipeline = pipeline
        self._preflight = preflight
        self._until_caught_up = until_caught_up
        self._kept = KeptState(pipeline.state, load_state(options, pipeline))
        self._reader: Reader | None = None
        self._has_connected = False
        self._partitions: set[int] = set()

    def batches(self) -> Generator[Batch, None, None]:
        with connect(self._options, may_be_away=self._has_connected) as connection:
            self._has_connected = True
            is_done = False
            while not is_done:
                self._reader = reader = self._prepare(connection)
                try:
                    is_done = yield from self._capture(reader)
                finally:
                    self._reader = None

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, Position)
        # Our copy first: a slot that is ahead of it is then proof that someone else moved it.
        self._kept.change(lsn=position.lsn, snapshotted=position.snapshotted)
        if self._reader is not None and position.lsn is not None:
            self._reader.confirm(position.lsn)

    def _prepare(self, connection: Connection) -> Reader:
        options, pipeline, kept = self._options, self._pipeline, self._kept
        if requests := pipeline.state.snapshot_requests():
            requested = {request.table: REQUESTED for request in requests}
            kept.change(snapshotted=kept.state.snapshotted | requested)
            pipeline.state.forget_requests(requests)
        found = survey(connection, options, pipeline, kept.state)
        self._partitions = _partitions_of(found.tables, catalog.read_table_names(connection))
        history = History(connection, pipeline.state)
        schemas = discovery.read_schemas(connection, options, pipeline, found.tables, history)
        metadata = self._preflight(options.as_sent(schemas, pipeline.values), found.diagnostics)
        engine = _load_engine(options, pipeline)  # First, so that a missing JDK leaves no trace.
        if options.snapshot != "only":
            kept.state = provision(connection, options, pipeline, kept.state, found)
        history.save()
        identities = IdentityWatch(connection, kept)
        identities.note(found.tables)
        tables = found.tables
        return engine(
            Assignment(
                connection, options, pipeline, kept, identities, history, tables, schemas, metadata
            )
        )

    def _capture(self, reader: Reader) -> Generator[Batch, None, bool]:
        """Gives False when other tables have come to need a snapshot."""
        job = reader.job
        unread = [t for t in job.tables if job.state.snapshotted.get(t.name) != t.oid]
        if unread:
            log.info("Taking a snapshot of %s.", to_count(len(unread), "table"))
        if self._options.snapshot == "only":
            yield from reader.snapshot_only(unread) if unread else ()
            log.info("The snapshot is delivered. `rowtailor reset` makes way for another.")
            return True

        start, next_upkeep = None, 0.0
        with closing(reader.read(unread)) as batches:
            for batch in batches:
                yield batch
                if not reader.is_streaming:
                    continue
                if start is None:
                    start = replication.emit_marker(job.connection)
                    next_upkeep = time.monotonic() + _UPKEEP_INTERVAL_S
                lsn = reader.pending.position.lsn or 0
                if job.identities.settle(lsn):
                    reader.describe_again()
                if self._until_caught_up and lsn >= start:
                    break
                if time.monotonic() >= next_upkeep:
                    # Starting anew in mid-transaction would repeat the part that is delivered.
                    if reader.pending.is_between_transactions and self._needs_snapshot(job):
                        return False
                    # An idle slot stands still, and holds all the WAL that other tables write.
                    if replication.current_lsn(job.connection) > lsn:
                        replication.emit_marker(job.connection)
                    next_upkeep = time.monotonic() + _UPKEEP_INTERVAL_S
        return True

    def _needs_snapshot(self, job: Assignment) -> bool:
        known = catalog.read_table_names(job.connection)
        current = {table.name: table.oid for table in job.tables}
        has_others = catalog.select_tables(known, self._options.tables) != current
        # A new partition must be known before it is detached, so that its columns stay hidden.
        has_others |= not _partitions_of(job.tables, known) <= self._partitions
        # PostgreSQL leaves out, with no error, the changes of a table that is no longer published.
        publication = replication.read_publication(job.connection, job.state.publication)
        is_published = publication is not None and current.keys() <= set(publication.tables)
        return has_others or not is_published or bool(self._pipeline.state.snapshot_requests())


def _partitions_of(
    tables: Sequence[Table], known: Iterable[tuple[int, str, list[int]]]
) -> set[int]:
    captured = {table.oid for table in tables}
    return {oid for oid, _, ancestors in known if captured.intersection(ancestors)}


def _load_engine(options: PostgresOptions, pipeline: Pipeline) -> type[Reader]:
    if options.runs_debezium(pipeline):
        from rowtailor.connectors.debezium.jvm import start_jvm
        from rowtailor.connectors.postgres.embedded.reader import EmbeddedReader

        start_jvm()
        return EmbeddedReader
    from rowtailor.connectors.postgres.native.reader import NativeReader

    return NativeReader
