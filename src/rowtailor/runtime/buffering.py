"""Exactly-once delivery to a sink that gathers many batches, by a two-phase commit.

The sink stages its changes out of sight. Its progress is then stored with the source's position,
in one write. Only after that does it publish them. After a crash it publishes what the stored
progress covers, and drops the rest, which the source sends again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.sink import BufferingSink
from rowtailor.runtime.retry import RetryingSink


class TwoPhaseCommit:
    def __init__(
        self,
        retrying: RetryingSink,
        sink: BufferingSink,
        state: PipelineState,
        progress: int | None,
    ) -> None:
        self.sink, self._retrying, self._state = sink, retrying, state
        retrying.retry(partial(sink.recover, progress))
        state.sink_progress = lambda: sink.progress
        retrying.flushes = False

    def stage(self) -> None:
        self._retrying.retry(self.sink.stage)

    def publish(self) -> None:
        self._retrying.retry(self.sink.publish)

    def rewind(self) -> None:
        """An acknowledgement that failed may have stored its position all the same."""
        if not self.sink.is_empty:
            self._retrying.retry(partial(self.sink.recover, self._state.stored_sink_progress()))

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """For dead letters, which no position brings again. The sink must hold nothing else."""
        self._retrying.flushes = True
        try:
            yield
        finally:
            self._retrying.flushes = False
