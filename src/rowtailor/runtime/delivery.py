"""Writes each shaped batch to the sink, flushes it, and then acknowledges it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Self

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal
from rowtailor.runtime.dead_letters.handler import DeadLetterHandler
from rowtailor.runtime.feed import Feed
from rowtailor.runtime.retry import RetryingSink


class Deliverer:
    """While the source has more at hand, the sink works on one batch as the next is decoded."""

    def __init__(
        self,
        feed: Feed,
        sink: RetryingSink,
        dead_letters: DeadLetterHandler,
        listeners: Sequence[Callable[[Batch], None]],
    ) -> None:
        """The listeners receive each batch once it is durable and acknowledged."""
        self._feed, self._sink, self._dead_letters = feed, sink, dead_letters
        self._listeners = listeners
        self._unflushed: Batch | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, at: TracebackType | None) -> None:
        if error is None or isinstance(error, RowtailorError):
            self._finish()

    def deliver(self, batch: Batch) -> None:
        if self._unflushed:
            self._sink.sink.expect(batch)
        self._finish()
        if batch.is_rewound:
            self._sink.sink.rewind()
        if batch.snapshots_begun:
            self._dead_letters.begin_snapshot(batch.snapshots_begun)
            self._sink.begin_snapshot(batch.snapshots_begun)
        self._dead_letters.supersede(batch)
        self._sink.write(batch)
        self._unflushed = batch
        if not batch.has_more:
            self._finish()

    def _finish(self) -> None:
        batch, self._unflushed = self._unflushed, None
        if batch is None:
            return
        try:
            self._sink.flush()
        except Refusal as refusal:
            batch = self._dead_letters.write_around(batch, refusal, self._sink)
        self._dead_letters.forget_superseded()
        if batch.snapshots_ended:
            self._sink.end_snapshot(batch.snapshots_ended)
        if not self._feed.acknowledge(batch):
            batch = Batch([])
        elif replayed := self._dead_letters.replay_queued(self._sink):
            batch = replace(batch, records=[*batch.records, *replayed])
        for tell in self._listeners:
            tell(batch)
