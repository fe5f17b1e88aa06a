"""Lag: the age of the oldest change that has not been delivered.

That change has either been read and not acknowledged, or it is unread. An unread one is younger
than the last moment up to which the source has been read. So lag grows whenever the run waits.
"""

import time
from collections import deque
from typing import NamedTuple

from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import Batch
from rowtailor.events.event import SNAPSHOT

_QUIET_S = 0.5
"""A source with a backlog gives an empty batch now and then, but not for this long."""


class _Moment(NamedTuple):
    seen_s: float
    """By `time.monotonic`. A change is at least as old as that, whatever the clocks say."""
    changed_s: float | None = None
    """By the source's clock."""


class Lag:
    """One thread tells it what happens. Any thread may ask for `seconds`."""

    def __init__(self) -> None:
        self.clock_ahead_s = 0.0
        """How far the source's clock is ahead of ours."""
        self.restart()

    def restart(self) -> None:
        self._unacknowledged: deque[tuple[object, _Moment | None]] = deque()
        """The position and the oldest change of each batch."""
        self._read_until = _Moment(time.monotonic())
        self._quiet_since_s: float | None = None
        self._behind_at_s: float | None = None

    def on_read(self, batch: Batch) -> None:
        now, oldest = time.monotonic(), None
        if changes := [each for each in batch.records if each.ops[0] != SNAPSHOT]:
            sources = (to_struct(each.metadata.field("source")) for each in changes)
            columns = (to_values(source.field("ts_ms")) for source in sources)
            # A tombstone has no time, so the records beside the first and the last are asked too.
            ends = (ms for column in columns for ms in (*column[:2], *column[-2:]))
            times = [ms / 1000 for ms in ends if isinstance(ms, int)]
            oldest = _Moment(now, min(times, default=None))
            self._read_until, self._quiet_since_s = _Moment(now, max(times, default=None)), None
        elif self._quiet_since_s is None:
            self._quiet_since_s = now
        elif now - self._quiet_since_s >= _QUIET_S:
            reached = _Moment(now if self._behind_at_s is None else self._behind_at_s)
            self._read_until = min(self._read_until, reached, key=self._age_of)
        if oldest or (self._unacknowledged and batch.position is not None):
            self._unacknowledged.append((batch.position, oldest))

    def on_behind(self, read_until_s: float | None) -> None:
        self._behind_at_s = read_until_s

    def on_acknowledged(self, position: object) -> None:
        waiting = self._unacknowledged
        for _ in range(next((n for n, (p, _) in enumerate(waiting, 1) if p is position), 0)):
            waiting.popleft()

    def seconds(self) -> float:
        unacknowledged = (moment for _, moment in self._unacknowledged.copy() if moment)
        return max(map(self._age_of, (self._read_until, *unacknowledged)))

    def _age_of(self, moment: _Moment) -> float:
        age_s = time.monotonic() - moment.seen_s
        if moment.changed_s is None:
            return age_s
        return max(age_s, time.time() + self.clock_ahead_s - moment.changed_s)
