"""Waiting for a source or a sink that is away."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, TypeVar

from rowtailor.diagnostics import Outage, RowtailorError, Unreachable
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal, Sink
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

T = TypeVar("T")
Side = Literal["source", "sink", "state"]
OnOutage = Callable[[Side, Outage | None], None]
"""Is called after each failed attempt, and with None when that side is back."""

FIRST_RETRY_S: float = 1
LONGEST_RETRY_S: float = 30
_TICK_S = 0.1


class Backoff:
    def __init__(self, side: Side, on_outage: OnOutage, sink: str | None = None) -> None:
        self._side, self._sink = side, sink
        self._on_outage = on_outage
        self._delay_s = FIRST_RETRY_S
        self._is_away = False

    def wait_out(self, outage: Outage) -> Iterator[None]:
        """Log the next attempt. The result yields until it is due, so a caller can stop early."""
        outage.name_sink(self._sink)
        wait_s = max(self._delay_s, outage.retry_after_s)
        self._delay_s = min(self._delay_s * 2, LONGEST_RETRY_S)
        self._is_away = True
        log.warning("%s Retrying in %d s.", outage.message, math.ceil(wait_s))
        self._on_outage(self._side, outage)
        return _ticks_until(time.monotonic() + wait_s)

    def retry(
        self, call: Callable[[], T], should_stop: Callable[[], bool], *, waits_to_reach: bool = True
    ) -> T:
        while True:
            try:
                result = call()
            except Outage as outage:
                if isinstance(outage, Unreachable) and not waits_to_reach:
                    raise
                waits_to_reach = True  # It has answered, so its address is right.
                ticks = self.wait_out(outage)
            else:
                self.end_outage()
                self.reset()
                return result
            if any(should_stop() for _ in ticks):
                raise Stopped

    def end_outage(self) -> None:
        if self._is_away:
            self._is_away = False
            log.info("The %s is back.", f"sink {self._sink}" if self._sink else self._side)
            self._on_outage(self._side, None)

    def reset(self) -> None:
        """Start with short waits again, now that something got through."""
        self._delay_s = FIRST_RETRY_S


def _ticks_until(moment_s: float) -> Iterator[None]:
    while (left_s := moment_s - time.monotonic()) > 0:
        time.sleep(min(left_s, _TICK_S))
        yield


class Stopped(Exception):
    """The run was asked to stop while it waited for its sink, its state or its turn."""


class RetryingSink(Sink):
    """Opens a sink, and retries each call through outages. The source is not read meanwhile."""

    def __init__(
        self,
        open_sink: Callable[[], Sink],
        backoff: Backoff,
        should_stop: Callable[[], bool],
        *,
        waits_at_start: bool = True,
    ) -> None:
        """Unless it `waits_at_start`, it waits only for a sink that has taken events or answers."""
        self._backoff, self._waits_to_reach = backoff, waits_at_start
        self._should_stop = should_stop
        self._batch = Batch([])
        self._failure: Outage | Refusal | None = None
        self.sink = self.retry(open_sink)
        self.flushes = True
        """If not, `flush` only sees the last write through, and leaves it buffered."""

    def write(self, batch: Batch) -> None:
        """Write a batch. An outage or a refusal is kept, and `flush` retries or raises it."""
        self._batch, self._failure = batch, None
        try:
            self.sink.write(batch)
        except (Outage, Refusal) as failure:
            self._failure = failure

    def flush(self) -> None:
        batch, failure, is_written = self._batch, self._failure, True
        self._batch, self._failure = Batch([]), None

        def attempt() -> None:
            nonlocal is_written
            if not is_written:
                self.sink.write(batch)
            elif failure:
                is_written = False
                raise failure
            is_written = False
            if self.flushes:
                self.sink.flush()

        self.retry(attempt)
        self._waits_to_reach |= bool(batch.records)

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        self.retry(partial(self.sink.begin_snapshot, tables))

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        self.retry(partial(self.sink.end_snapshot, tables))

    def close(self) -> None:
        self.sink.close()

    def retry(self, call: Callable[[], T]) -> T:
        try:
            return self._backoff.retry(call, self._should_stop, waits_to_reach=self._waits_to_reach)
        except Unreachable as outage:  # The feed would take an outage for the source's, and wait.
            raise RowtailorError(outage.message, outage.fix) from outage
