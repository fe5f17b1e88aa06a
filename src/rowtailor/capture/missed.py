"""What is done about a table whose rows have changed without events."""

import logging
from collections.abc import Collection
from shlex import quote
from typing import Literal, NamedTuple
from uuid import uuid4

from rowtailor.capture.checks import source_problem
from rowtailor.capture.chunks import TableSnapshot
from rowtailor.capture.source import Pipeline
from rowtailor.compiler.event_filter import DELETES
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

_OURS = "missed-"


class Cause(NamedTuple):
    text: str
    """It follows the table's name."""
    concerns: Literal["mirrors", "copies", "all"]
    """A log that never had the table's older rows is no copy, and has lost nothing by a change
    of those."""
    recurs: bool = False
    """If so, a snapshot that is under way ends before the next begins, or none might ever end."""


class Remedies:
    """It is made at a check. Each missed change leads to a snapshot, a warning or a stop."""

    def __init__(
        self, pipeline: Pipeline, snapshot: str, on_rewrite: str, unfinished: Collection[str]
    ) -> None:
        """`unfinished` has the tables whose snapshots are under way."""
        self._pipeline, self._snapshot, self._on_rewrite = pipeline, snapshot, on_rewrite
        self._unfinished = unfinished
        self.snapshots: list[TableSnapshot] = []
        self.stops: list[Diagnostic] = []
        self._notes: list[tuple[int, str]] = []

    def choose(self, table: TableSchema, cause: Cause, *, can_snapshot: bool = True) -> None:
        name, mirrors = table.name, self._pipeline.mirror_filters_of(table)
        takers = ["snapshot" in each.kinds for each in self._pipeline.event_filters_of(table)]
        is_never = self._snapshot == "never"
        is_harmless = is_never and cause.concerns != "all" and not self._pipeline.is_for_mirror
        # Without deletes, a mirror is meant to keep the rows that the source has lost.
        keeps_rows = any(each.kinds.isdisjoint(DELETES) for each in mirrors)
        is_chosen = self._on_rewrite == "stop" or is_never or (keeps_rows and not table.key)
        is_let_be = self._on_rewrite == "warn" or is_harmless
        if is_let_be or not all(takers):
            note = f"{name} {cause.text}. Its rows may differ from those delivered."
            self._notes.append((logging.WARNING, note))
        if is_let_be or not any(takers):
            return
        if is_chosen and not (can_snapshot and name in self._unfinished):
            run = "Run" if can_snapshot else "Give it a primary key, which a snapshot needs. Run"
            self.stops.append(
                source_problem(
                    Code.ROWS_CHANGED,
                    f"{name} {cause.text}, so its rows may have changed without events.",
                    f"{run} `rowtailor resnapshot SPEC {quote(name)}`, and then the pipeline. To go"
                    " on without those changes, write `on_rewrite: warn` under `source`.",
                    "snapshot" if is_never else "on_rewrite",
                )
            )
        else:
            self._notes.append((logging.INFO, f"{name} {cause.text}. It is read again."))
            without_sweep = TableSnapshot(name, _OURS + uuid4().hex, "true")
            is_kept = keeps_rows and table.key
            self.snapshots.append(without_sweep if is_kept else TableSnapshot(name))

    def log_notes(self) -> None:
        for level, note in self._notes:
            log.log(level, "%s", note)


def is_of_all_rows(snapshot: TableSnapshot) -> bool:
    return snapshot.request is None or snapshot.request.startswith(_OURS)
