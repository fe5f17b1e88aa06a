"""Writes each shaped batch to its sink, flushes all sinks, and then acknowledges."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Self

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal
from rowtailor.runtime.buffering import TwoPhaseCommit
from rowtailor.runtime.dead_letters.handler import DeadLetterHandler
from rowtailor.runtime.feed import Feed, Shaped
from rowtailor.runtime.outputs import Output
from rowtailor.runtime.retry import RetryingSink
from rowtailor.runtime.sink_times import SinkTimes

Listener = Callable[[Batch], None]
"""Receives each batch once it is durable and acknowledged."""


@dataclass(frozen=True, slots=True)
class OpenSink:
    output: Output
    sink: RetryingSink
    dead_letters: DeadLetterHandler
    listeners: Sequence[Listener]
    two_phase: TwoPhaseCommit | None = None

    def write(self, batch: Batch) -> None:
        if batch.is_rewound:
            self.sink.sink.rewind()
            if self.two_phase:
                self.two_phase.rewind()
        if batch.snapshots_begun:
            self.dead_letters.begin_snapshot(batch.snapshots_begun)
            self.sink.begin_snapshot(batch.snapshots_begun)
        self.dead_letters.supersede(batch)
        self.sink.write(batch)

    def flush(self, batch: Batch) -> Batch:
        """Gives what the sink has taken."""
        try:
            self.sink.flush()
        except Refusal as refusal:
            batch = self.dead_letters.write_around(batch, refusal, self.sink)
        self.dead_letters.forget_superseded()
        if batch.snapshots_ended:
            self.sink.end_snapshot(batch.snapshots_ended)
        return batch

    def follow_up(self, batch: Batch, *, is_acknowledged: bool) -> Batch:
        if not is_acknowledged:
            batch = Batch([])
        elif self.two_phase is None or self.two_phase.sink.is_empty:
            with self.flushing():
                if replayed := self.dead_letters.replay_queued(self.sink):
                    batch = replace(batch, records=[*batch.records, *replayed])
        for tell in self.listeners:
            tell(batch)
        return batch

    def flushing(self) -> AbstractContextManager[None]:
        return self.two_phase.flushing() if self.two_phase else nullcontext()


class Deliverer:
    """While the source has more at hand, the sinks work on one batch as the next is decoded."""

    def __init__(
        self,
        feed: Feed,
        sinks: Sequence[OpenSink],
        times: SinkTimes,
        listeners: Sequence[Listener],
        on_acknowledged: Callable[[object], None],
    ) -> None:
        """These listeners receive the records of all sinks as one batch."""
        self._feed, self._sinks, self._times, self._listeners = feed, sinks, times, listeners
        self._on_acknowledged = on_acknowledged
        self._unflushed: Shaped | None = None
        self._buffering = [(each, each.two_phase) for each in sinks if each.two_phase]
        self._unacknowledged: Shaped | None = None
        """The latest that has a position, while a sink gathers more."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, at: TracebackType | None) -> None:
        if error is None or isinstance(error, RowtailorError):
            try:
                self._finish()
            finally:
                self._acknowledge()
        self._times.tell()

    def deliver(self, shaped: Shaped) -> None:
        pairs = list(zip(self._sinks, shaped.batches, strict=True))
        for each, batch in pairs if self._unflushed else ():
            each.sink.sink.expect(batch)
        self._finish()
        if shaped.batches[0].is_rewound:
            self._unacknowledged = None
        for each, batch in pairs:
            with self._waiting_for(each):
                each.write(batch)
        self._unflushed = shaped
        if not any(batch.has_more for batch in shaped.batches):
            self._finish()

    def _finish(self) -> None:
        shaped, self._unflushed = self._unflushed, None
        if shaped is None:
            return
        taken: list[Batch] = []
        for each, batch in zip(self._sinks, shaped.batches, strict=True):
            with self._waiting_for(each):
                taken.append(each.flush(batch))
        if shaped.position is not None:
            self._unacknowledged = shaped
            for _, two_phase in self._buffering:
                two_phase.sink.mark()
        gathering = [each.sink for _, each in self._buffering if each.sink.has_changes]
        is_due = shaped.is_awaited or not gathering or any(each.is_due for each in gathering)
        is_acknowledged = not is_due or self._acknowledge()
        for index, each in enumerate(self._sinks):
            with self._waiting_for(each):
                taken[index] = each.follow_up(taken[index], is_acknowledged=is_acknowledged)
        delivered = _joined(taken, shaped.position if is_due and is_acknowledged else None)
        for tell in self._listeners:
            tell(delivered)

    def _acknowledge(self) -> bool:
        shaped, self._unacknowledged = self._unacknowledged, None
        if shaped is None:
            return True
        for each, two_phase in self._buffering:
            with self._waiting_for(each):
                two_phase.stage()
        is_acknowledged = self._feed.acknowledge(shaped)
        for each, two_phase in self._buffering if is_acknowledged else ():
            with self._waiting_for(each):
                two_phase.publish()
        if is_acknowledged:
            self._on_acknowledged(shaped.position)
        return is_acknowledged

    @contextmanager
    def _waiting_for(self, sink: OpenSink) -> Iterator[None]:
        sink.output.state.store.require_lock()
        with sink.output.named(), self._times.waiting_for(sink.output.spec.sink_name):
            yield


def _joined(batches: Sequence[Batch], position: object | None) -> Batch:
    """Each sink's batch says the same of the source, so the first stands for all."""
    if not batches[1:] and batches[0].position is position:
        return batches[0]
    records = [each for batch in batches for each in batch.records]
    return replace(batches[0], records=records, position=position)
