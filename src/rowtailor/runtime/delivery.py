"""Writes each shaped batch to its sink, flushes all sinks, and then acknowledges."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Self

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal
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

    def write(self, batch: Batch) -> None:
        if batch.is_rewound:
            self.sink.sink.rewind()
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
        elif replayed := self.dead_letters.replay_queued(self.sink):
            batch = replace(batch, records=[*batch.records, *replayed])
        for tell in self.listeners:
            tell(batch)
        return batch


class Deliverer:
    """While the source has more at hand, the sinks work on one batch as the next is decoded."""

    def __init__(
        self,
        feed: Feed,
        sinks: Sequence[OpenSink],
        times: SinkTimes,
        listeners: Sequence[Listener],
    ) -> None:
        """These listeners receive the records of all sinks as one batch."""
        self._feed, self._sinks, self._times, self._listeners = feed, sinks, times, listeners
        self._unflushed: Shaped | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, at: TracebackType | None) -> None:
        if error is None or isinstance(error, RowtailorError):
            self._finish()
        self._times.tell()

    def deliver(self, shaped: Shaped) -> None:
        pairs = list(zip(self._sinks, shaped.batches, strict=True))
        for each, batch in pairs if self._unflushed else ():
            each.sink.sink.expect(batch)
        self._finish()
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
        is_acknowledged = self._feed.acknowledge(shaped)
        for index, each in enumerate(self._sinks):
            with self._waiting_for(each):
                taken[index] = each.follow_up(taken[index], is_acknowledged=is_acknowledged)
        delivered = _joined(taken, shaped.position if is_acknowledged else None)
        for tell in self._listeners:
            tell(delivered)

    @contextmanager
    def _waiting_for(self, sink: OpenSink) -> Iterator[None]:
        with sink.output.named(), self._times.waiting_for(sink.output.spec.sink_name):
            yield


def _joined(batches: Sequence[Batch], position: object | None) -> Batch:
    """Each sink's batch says the same of the source, so the first stands for all."""
    if not batches[1:]:
        return batches[0]
    records = [each for batch in batches for each in batch.records]
    return replace(batches[0], records=records, position=position)
