"""How far a pipeline's snapshots have come, how fast they go, and how long they will take."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import RowtailorError, to_count
from rowtailor.events.batch import Batch, SnapshotProgress

_FILE = "progress.json"
_VERSION = 1
_INTERVAL_S = 0.5
_SAVING_INTERVAL_S = 2
_RATE_WINDOW_S = 60


class _Saved(msgspec.Struct):
    """What the source's own state does not have. Losing it changes only what is shown."""

    version: int = _VERSION
    finished_rows: int = 0
    rows_per_second: float | None = None


@dataclass(frozen=True, slots=True)
class SnapshotSummary:
    """All snapshots since the last moment at which none was under way."""

    tables: Sequence[SnapshotProgress]
    """The unfinished ones."""
    rows: int
    estimated_rows: int | None
    rows_per_second: float | None

    @property
    def seconds_left(self) -> int | None:
        if not self.rows_per_second or self.estimated_rows in (None, self.rows):
            return None
        return round(((self.estimated_rows or 0) - self.rows) / self.rows_per_second)

    def __str__(self) -> str:
        parts = [describe_rows(self.rows, self.estimated_rows)]
        if self.rows_per_second is not None:
            parts.append(f"{self.rows_per_second:,.0f} a second")
        if self.seconds_left is not None:
            parts.append(f"{_to_duration(self.seconds_left)} left")
        return ", ".join(parts)


OnSnapshot = Callable[[SnapshotSummary | None], None]
"""Is called while snapshots are under way, and with None once they are done."""


def describe_rows(rows: int, estimated_rows: int | None) -> str:
    if estimated_rows is None or estimated_rows <= rows:
        return to_count(rows, "row")
    return f"{rows:,} of about {estimated_rows:,} rows ({100 * rows // estimated_rows}%)"


def read_summary(
    state: PipelineState, unfinished: Sequence[SnapshotProgress]
) -> SnapshotSummary | None:
    """For another process. The rate is the last that a run has measured."""
    return _summarise(unfinished, _load(state)) if unfinished else None


class SnapshotTracker:
    """Follows the progress on delivered batches. Make it once the state directory is locked."""

    def __init__(
        self,
        state: PipelineState,
        unfinished: Sequence[SnapshotProgress],
        listeners: Sequence[OnSnapshot],
    ) -> None:
        self._state, self._listeners = state, listeners
        self._unfinished = {each.table: each for each in unfinished}
        self._saved = _load(state) if unfinished else _Saved()
        self._rows_sent = 0
        self._samples: deque[tuple[float, int]] = deque()
        """`_rows_sent` at some recent moments."""
        self._save_at_s = 0.0

    def on_delivered(self, batch: Batch) -> None:
        for progress in batch.snapshot_progress:
            self._note(progress)
        now = time.monotonic()
        if not self._unfinished:
            if batch.snapshot_progress:
                self._finish()
        elif not self._samples or now - self._samples[-1][0] >= _INTERVAL_S:
            self._measure(now)
            self._tell(_summarise(self._unfinished.values(), self._saved))

    def _note(self, progress: SnapshotProgress) -> None:
        earlier = self._unfinished.get(progress.table, progress)
        self._rows_sent += max(0, progress.rows - earlier.rows)  # A table may start over.
        self._unfinished[progress.table] = progress
        if progress.is_done:
            del self._unfinished[progress.table]
            self._saved.finished_rows += progress.rows

    def _measure(self, now: float) -> None:
        samples = self._samples
        if samples:
            while len(samples) > 1 and now - samples[1][0] >= _RATE_WINDOW_S:
                samples.popleft()
            since, rows = samples[0]
            self._saved.rows_per_second = round((self._rows_sent - rows) / (now - since), 1)
        samples.append((now, self._rows_sent))
        if now >= self._save_at_s:
            self._save_at_s = now + _SAVING_INTERVAL_S
            self._state.write_file(_FILE, msgspec.json.encode(self._saved))

    def _finish(self) -> None:
        self._saved, self._save_at_s = _Saved(), 0.0
        self._samples.clear()
        with suppress(RowtailorError):
            self._state.store.remove([_FILE])
        self._tell(None)

    def _tell(self, summary: SnapshotSummary | None) -> None:
        for listener in self._listeners:
            listener(summary)


def _load(state: PipelineState) -> _Saved:
    with suppress(RowtailorError):
        return state.read_file(_FILE, _Saved, _VERSION) or _Saved()
    return _Saved()


def _summarise(tables: Collection[SnapshotProgress], saved: _Saved) -> SnapshotSummary:
    rows = saved.finished_rows + sum(each.rows for each in tables)
    # The estimate is the planner's, and a table may have more rows.
    estimates = [max(e.rows, e.estimated_rows) for e in tables if e.estimated_rows is not None]
    # An empty table has no statistics, so one without them counts as empty until a row comes.
    is_known = bool(estimates) and not any(e.rows for e in tables if e.estimated_rows is None)
    total = saved.finished_rows + sum(estimates) if is_known else None
    return SnapshotSummary(list(tables), rows, total, saved.rows_per_second)


def _to_duration(seconds: int) -> str:
    minutes, hours = seconds // 60, seconds // 3600
    if hours:
        return f"{hours:,} h {minutes % 60} min"
    return f"{minutes} min {seconds % 60} s" if minutes else f"{seconds} s"
