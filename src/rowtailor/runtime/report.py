"""What a run tells whoever supervises it, in one small file that it keeps replacing."""

import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from rowtailor.diagnostics import ConversionError, Outage
from rowtailor.events.batch import Batch
from rowtailor.events.jsontext import ENCODER, json_decoder
from rowtailor.runtime.watcher import Watcher

log = logging.getLogger(__name__)

SAMPLE_SIZE = 50
LONGEST_TEXT = 1000
_LONGEST_LIST = 20
_MOST_FIELDS = 2000
_INTERVAL_S = 1


@dataclass(frozen=True, slots=True)
class SampledEvent:
    """A delivered event. It is sampled after shaping, so masks and exclusions apply."""

    at: datetime
    table: str
    op: str
    destination: str
    key: Any
    value: Any


class Report(msgspec.Struct):
    pid: int = 0
    delivered: int = 0
    """The events delivered by this run, and by earlier runs that reported to the same file."""
    sample: list[SampledEvent] = []
    is_reading: bool = False
    has_advanced: bool = False
    """Whether this run has delivered events and stored a position after them."""
    is_finished: bool = False
    """Whether the source had no more to give."""
    error: str | None = None
    outage: str | None = None
    """Why the source or the sink is away, while it is."""
    dead_letters: int = 0
    """How many events this run has set aside."""
    passed_over: dict[str, int] = {}
    """What this run has read and left out, such as heartbeats, by kind."""


_parse_report = json_decoder(Report).decode


def read_report(file: Path) -> Report:
    """Read a report. The file is not synced, so a power cut may leave it empty."""
    try:
        report: Report = _parse_report(file.read_bytes())
    except (OSError, msgspec.DecodeError):
        return Report()
    return report


class Reporter(Watcher):
    """Writes the report once a second. Each batch costs only a count and a few references."""

    def __init__(self, file: Path) -> None:
        self._file = file
        earlier = read_report(file)
        self._report = Report(os.getpid(), earlier.delivered, earlier.sample)
        self._delivered_before = earlier.delivered
        self._recent: deque[Batch] = deque(maxlen=SAMPLE_SIZE)
        self._has_unwritten_counts = False
        self._due_at_s = 0.0

    def on_delivered(self, batch: Batch) -> None:
        report = self._report
        report.delivered += batch.size
        for kind, count in batch.passed_over.items():
            report.passed_over[kind] = report.passed_over.get(kind, 0) + count
            self._has_unwritten_counts = True
        if batch.size >= SAMPLE_SIZE:
            self._recent.clear()
        if batch.records:
            self._recent.append(batch)
        has_advanced = batch.position is not None and report.delivered > self._delivered_before
        is_reading = report.is_reading or report.outage is None
        is_news = is_reading > report.is_reading or has_advanced > report.has_advanced
        report.is_reading, report.has_advanced = is_reading, report.has_advanced or has_advanced
        has_changed = self._recent or self._has_unwritten_counts
        if is_news or (has_changed and time.monotonic() >= self._due_at_s):
            self._write()

    def on_outage(self, side: str, outage: Outage | None) -> None:
        self._report.outage = outage.message if outage else None
        self._write()

    def on_dead_letters(self, letters: Sequence[object]) -> None:
        self._report.dead_letters += len(letters)
        self._write()

    def end(self, *, is_finished: bool = False, error: str | None = None) -> None:
        self._report.is_finished, self._report.error = is_finished, error
        self._write()

    def _write(self) -> None:
        at = datetime.now(UTC)
        sampled: list[SampledEvent] = []
        for batch in self._recent:
            # A PostgreSQL mirror takes values that no event can hold, such as a decimal NaN.
            with suppress(ConversionError):
                sampled += (
                    SampledEvent(at, e.table.name, e.op, e.destination, _cut(e.key), _cut(e.value))
                    for e in batch.slice(-SAMPLE_SIZE).events
                )
        self._recent.clear()
        self._has_unwritten_counts = False
        self._report.sample = [*self._report.sample, *sampled][-SAMPLE_SIZE:]
        draft = self._file.with_suffix(".new")
        try:
            draft.write_bytes(ENCODER.encode(self._report))
            draft.replace(self._file)
        except OSError as error:
            # A report that cannot be written must not stop the run.
            log.warning("Cannot write the report %s: %s.", self._file, error.strerror)
        self._due_at_s = time.monotonic() + _INTERVAL_S


def _cut(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _cut(part) for name, part in islice(cell.items(), _MOST_FIELDS)}
    if isinstance(cell, list):
        return [_cut(part) for part in cell[:_LONGEST_LIST]]
    if isinstance(cell, str) and len(cell) > LONGEST_TEXT:
        return cell[:LONGEST_TEXT] + "…"
    return cell
