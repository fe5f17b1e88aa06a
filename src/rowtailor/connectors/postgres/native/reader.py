"""The stream from pgoutput, and the chunks that go between its batches."""

import logging
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.loop import Batches
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.native import walsender
from rowtailor.connectors.postgres.native.chunks import PostgresChunks
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.connectors.postgres.native.session import (
    IDLE_S,
    MOST_BYTES,
    is_full,
    open_session,
    run_command,
)
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.reader import Reader
from rowtailor.events.batch import Batch

log = logging.getLogger(__name__)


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
        self._recent = RecentChanges(context.state.recent_xids)
        self._chunks = PostgresChunks(context, self._mappings, self._recent)
        self._walsender: walsender.Walsender | None = None
        self._stream: Stream | None = None

    @property
    def recent_xids(self) -> tuple[int, ...]:
        return tuple(self._recent.xids)

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        context = self.context
        if context.state.lsn is None and context.options.snapshot != "only":
            log.info("Creating the slot %s. This waits for open transactions.", context.state.slot)
            query = replication.slot_sql(context.state.slot)
            result = yield from run_command(context.connection, query)
            lsn = int(result.get_value(0, 0) or b"")
            yield Batch([], Position(lsn, context.state.snapshotted, context.state.snapshots))
        return self._chunks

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
            parts = self._mappings, context.metadata, sender.answer, self._recent, context.watch
            stream = Stream(pending, *parts)
            self._walsender, self._stream = sender, stream
            with self._confirming_on_close():
                held_bytes = 0
                while True:
                    wait_s = IDLE_S if stream.is_in_transaction else self._chunks.stream_wait_s()
                    messages, size = sender.read(wait_s)
                    stream.feed(messages)
                    if self._recent.is_crowded:
                        self._chunks.forget_seen()
                    held_bytes += size
                    may_hold = bool(messages) and held_bytes < MOST_BYTES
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
