"""Snapshots by COPY, and the stream from pgoutput."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from rowtailor.capture.loop import Batches
from rowtailor.connectors.postgres import replication, snapshot_point
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.native import snapshot, walsender
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.session import MOST_BYTES, is_full, open_session
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.reader import Reader, ReaderContext
from rowtailor.events.batch import Batch


class NativeReader(Reader):
    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._mappings = TableMappings(
            context.connection,
            context.options,
            context.pipeline,
            context.history,
            self._identity_at,
            context.identities.last_key,
        )
        self._walsender: walsender.Walsender | None = None
        self._stream: Stream | None = None

    def snapshot_without_slot(self, tables: Sequence[Table]) -> Iterator[Batch]:
        with open_session(self.context.options, to_replicate=False) as connection:
            connection.execute(snapshot_point.BEGIN)
            yield from self._copy(connection, tables, replication.replayed_lsn(connection), None)

    def snapshot_with_new_slot(self, tables: Sequence[Table]) -> Iterator[Batch]:
        options, slot = self.context.options, self.context.state.slot
        with open_session(options, to_replicate=False) as connection:
            lsn = yield from snapshot_point.begin_at_new_slot(connection, options, slot)
            yield from self.snapshot_at(lsn, connection, tables)

    def snapshot_at(
        self, lsn: int, connection: Connection, tables: Sequence[Table]
    ) -> Iterator[Batch]:
        return self._copy(connection, tables, lsn, lsn)

    def _copy(
        self, connection: Connection, tables: Sequence[Table], lsn: int, resume_at: int | None
    ) -> Iterator[Batch]:
        rows = snapshot.Snapshot(connection, self._mappings, self.context.metadata, lsn)
        return rows.batches(tables, Position(resume_at, self.context.state.snapshotted))

    def stream(self, until_lsn: int | None) -> Batches:
        context, state = self.context, self.context.state
        self._start_at(state.lsn)
        pending = self.pending
        replication.read_released_slot(context.connection, state.slot)
        with (
            open_session(context.options, to_replicate=True) as connection,
            closing(walsender.Walsender(connection)) as sender,
        ):
            yield from sender.start(state.slot, state.publication, self.lsn)
            stream = Stream(pending, self._mappings, context.metadata, sender.answer, until_lsn)
            self._walsender, self._stream = sender, stream
            with self._confirming_on_close():
                held_bytes = 0
                while not stream.has_ended:
                    messages, size = sender.read()
                    stream.feed(messages)
                    held_bytes += size
                    may_hold = bool(messages) and held_bytes < MOST_BYTES and not stream.has_ended
                    batch = pending.take(may_hold=may_hold)
                    held_bytes = 0 if batch.records else held_bytes
                    batch = replace(batch, has_more=bool(batch.records) and is_full(messages, size))
                    messages.clear()  # One of them may hold hundreds of megabytes.
                    yield batch

    def confirm(self, lsn: int) -> None:
        if self._walsender is not None:
            self._walsender.confirm(lsn)

    def describe_again(self) -> None:
        if self._stream is not None:
            self._stream.describe_again()

    def _identity_at(self, table: Table, lsn: int) -> frozenset[str] | None:
        if not self.context.identities.is_known_at(table, lsn):
            return None
        return frozenset(table.columns if table.identity is None else table.identity)
