"""The stream from pgoutput, and the chunks that go between its batches."""

from contextlib import closing
from dataclasses import replace

from rowtailor.capture.loop import Batches
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.native import walsender
from rowtailor.connectors.postgres.native.chunks import PostgresChunks
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.connectors.postgres.native.session import (
    IDLE_S,
    MOST_BYTES,
    is_full,
    open_session,
)
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.reader import Reader


class NativeReader(Reader):
    def __init__(self, context: ReaderContext) -> None:
        super().__init__(context)
        self._recent = RecentChanges(context.state.recent_xids)
        self._chunks = PostgresChunks(context, self._mappings, self._recent)
        self._walsender: walsender.Walsender | None = None
        self._stream: Stream | None = None

    def stream(self) -> Batches:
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
