"""A run's counts of what it has delivered and passed over, on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Self

from rowtailor.cli.output import log
from rowtailor.diagnostics import to_count
from rowtailor.events.batch import Batch
from rowtailor.events.passed_over import describe_counts
from rowtailor.runtime.progress import SnapshotSummary
from rowtailor.runtime.watcher import Watcher

_LIVE_INTERVAL_S = 0.5
_LOG_INTERVAL_S = 10
# An idle connector sends heartbeats without end, and they must not fill the log.
_PASSED_OVER_INTERVAL_S = 600


def log_passed_over(counts: Mapping[str, int]) -> None:
    if counts:
        log.info("Passed over %s.", describe_counts(counts))


class Progress(Watcher):
    """Counts delivered events: on a live line, or in a log line now and then."""

    def __init__(self, *, is_live: bool) -> None:
        self._total = self._total_shown = 0
        self._shown_at = time.monotonic()
        self._passed_over: Counter[str] = Counter()
        self._passed_over_shown = 0
        self._passed_over_due_at = self._shown_at + _LOG_INTERVAL_S
        self._snapshot: SnapshotSummary | None = None
        self._live = None
        if is_live:
            # Rich takes long to import, and only a terminal needs it.
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            self._spinner = Spinner("dots", "Starting")
            self._live = Live(
                self._spinner,
                # Log lines are not wrapped, so that the SQL in them can be copied.
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                # What a Python sink or step prints into a file must reach that file.
                redirect_stdout=sys.stdout.isatty(),
            )

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._live:
            self._live.stop()
        if failure is None:
            log.info("Delivered %s.", to_count(self._total, "event"))
        log_passed_over(self._passed_over)

    def on_delivered(self, batch: Batch) -> None:
        self.count(batch.size)
        self.count_passed_over(batch.passed_over)

    def on_snapshot(self, summary: SnapshotSummary | None) -> None:
        self._snapshot = summary

    def count_passed_over(self, counts: Mapping[str, int]) -> None:
        self._passed_over.update(counts)
        total, now = self._passed_over.total(), time.monotonic()
        if total > self._passed_over_shown and now >= self._passed_over_due_at:
            log.info("Passed over so far: %s.", describe_counts(self._passed_over))
            self._passed_over_shown = total
            self._passed_over_due_at = now + _PASSED_OVER_INTERVAL_S

    def count(self, events: int) -> None:
        self._total += events
        elapsed_s = time.monotonic() - self._shown_at
        if elapsed_s < (_LIVE_INTERVAL_S if self._live else _LOG_INTERVAL_S):
            return
        rate = (self._total - self._total_shown) / elapsed_s
        text = f"Events delivered: {self._total:,} ({rate:,.1f} a second)"
        if snapshot := self._snapshot:
            names = [each.table for each in snapshot.tables]
            subject = to_count(len(names), "table") if names[1:] else names[0]
            text = f"Snapshot of {subject}: {snapshot}. Events delivered: {self._total:,}"
        if self._live:
            from rich.text import Text  # A table's name is no markup.

            self._spinner.update(text=Text(text))
        elif rate or snapshot:
            log.info("%s.", text)
        self._total_shown, self._shown_at = self._total, time.monotonic()
