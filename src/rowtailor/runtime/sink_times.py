"""Finds the slowest of several sinks, which sets the pace of all."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import RowtailorError

_FILE, _VERSION = "slowest-sink.json", 1
_INTERVAL_S = 1
_HALF_LIFE_S = 10

OnSinkTimes = Callable[[Mapping[str, float], str], None]
"""Receives the seconds spent on each sink since the last call, and the name of the slowest."""


class _Stored(msgspec.Struct):
    version: int
    name: str


def read_slowest(state: PipelineState) -> str | None:
    """For another process. It is the last that a run has found."""
    with suppress(RowtailorError):
        stored = state.read_file(_FILE, _Stored, _VERSION)
        return stored.name if stored else None
    return None


class SinkTimes:
    def __init__(self, state: PipelineState | None, listeners: Sequence[OnSinkTimes]) -> None:
        self._state, self._listeners = state, listeners
        self._untold, self._recent = defaultdict[str, float](float), defaultdict[str, float](float)
        self._current: str | None = None
        self._since = self._told_at = time.monotonic()
        self._slowest: str | None = None

    @contextmanager
    def waiting_for(self, name: str | None) -> Iterator[None]:
        self._current, self._since = name, time.monotonic()
        yield
        self.count()
        self._current = None

    def count(self) -> None:
        """Call it during a long wait too, so that a sink which is away is named meanwhile."""
        if (name := self._current) is None:
            return
        now = time.monotonic()
        for seconds in (self._untold, self._recent):
            seconds[name] += now - self._since
        self._since = now
        if now - self._told_at >= _INTERVAL_S:
            self.tell()

    def tell(self) -> None:
        if not self._recent:
            return
        slowest = max(self._recent, key=self._recent.__getitem__)
        if self._state and slowest != self._slowest:
            with suppress(RowtailorError):  # Only what `status` shows depends on it.
                self._state.write_file(_FILE, msgspec.json.encode(_Stored(_VERSION, slowest)))
        self._slowest, now = slowest, time.monotonic()
        for listener in self._listeners:
            listener(self._untold, slowest)
        self._untold = defaultdict(float, dict.fromkeys(self._untold, 0.0))
        weight, self._told_at = 0.5 ** ((now - self._told_at) / _HALF_LIFE_S), now
        for name in self._recent:
            self._recent[name] *= weight
