"""Snapshots by COPY, and the stream from pgoutput."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres import moment, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.native import snapshot, walsender
from rowtailor.connectors.postgres.native.layouts import Layouts
from rowtailor.connectors.postgres.native.session import MOST_BYTES, open_session
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.reader import Assignment, Reader
from rowtailor.diagnostics import EventError
from rowtailor.events.event import Batch


class NativeReader(Reader):
    def __init__(self, job: Assignment) -> None:
        super().__init__(job)
        self._layouts = Layouts(
            job.connection,
            job.options,
            job.pipeline,
            job.history,
            self._identity_at,
            job.identities.last_key,
        )
        self._walsender: walsender.Walsender | None = None
        self._decoding: Stream | None = None

    def snapshot_only(self, tables: Sequence[Table]) -> Iterator[Batch]:
        with open_session(self.job.options, to_replicate=False) as connection:
            connection.execute(moment.BEGIN)
            yield from self._copy(connection, tables, replication.replayed_lsn(connection), None)

    def confirm(self, lsn: int) -> None:
        if self._walsender is not None:
            self._walsender.confirm(lsn)

    def describe_again(self) -> None:
        if self._decoding is not None:
            self._decoding.describe_again()

    def _start_slot(self) -> Iterator[Batch]:
        job = self.job
        with open_session(job.options, to_replicate=False) as connection:
            lsn = yield from moment.begin_at_new_slot(connection, job.options, job.state.slot)
            yield from self._snapshot_at(lsn, connection, job.tables)
        yield from self._stream()

    def _stream(self) -> Iterator[Batch]:
        self._announce_stream()
        yield from self._stream_until(None)

    def _snapshot_at(
        self, lsn: int, connection: Connection, tables: Sequence[Table]
    ) -> Iterator[Batch]:
        return self._copy(connection, tables, lsn, lsn)

    def _copy(
        self, connection: Connection, tables: Sequence[Table], lsn: int, resume_at: int | None
    ) -> Iterator[Batch]:
        start = Position(resume_at, self.pending.position.snapshotted)
        rows = snapshot.Snapshot(connection, self._layouts, self.job.metadata, lsn)
        for batch in rows.batches(tables, start):
            if isinstance(batch.position, Position):
                self.pending = Pending(batch.position)
            yield batch

    def _stream_until(self, lsn: int | None) -> Iterator[Batch]:
        job, pending = self.job, self.pending
        with (
            open_session(job.options, to_replicate=True) as connection,
            closing(walsender.Walsender(connection)) as sender,
        ):
            yield from sender.start(
                job.state.slot, job.state.publication, pending.position.lsn or 0
            )
            stream = Stream(pending, self._layouts, job.metadata, sender.answer, lsn)
            self._walsender, self._decoding = sender, stream
            with self._confirming():
                held_bytes = 0
                while not stream.has_ended:
                    messages, size = sender.read()
                    try:
                        stream.feed(messages)
                    except EventError:
                        self.is_streaming = False
                        yield pending.take(may_hold=True)  # The transactions before it are sound.
                        raise
                    held_bytes += size
                    may_hold = bool(messages) and held_bytes < MOST_BYTES and not stream.has_ended
                    batch = pending.take(may_hold=may_hold)
                    held_bytes = 0 if batch.events else held_bytes
                    yield batch
        self._walsender = self._decoding = None

    def _identity_at(self, table: Table, lsn: int) -> frozenset[str] | None:
        if not self.job.identities.is_known_at(table, lsn):
            return None
        return frozenset(table.columns if table.identity is None else table.identity)
