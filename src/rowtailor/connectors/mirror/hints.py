"""Snapshots that no source announces, known only by `source.snapshot` in their rows.

Rows are removed only if the snapshot was seen from its first row, in order. Each end of it leaves
a mark, since a last row that came again would look like a snapshot of that row alone.
"""

from collections.abc import Iterable

from rowtailor.connectors.mirror.ledger import Ledger, position_of, source_of, to_mark
from rowtailor.connectors.mirror.mirror import Mirror
from rowtailor.events.event import SNAPSHOT, Event

FIRSTS = ("first", "first_in_data_collection")
LAST = "last"
LASTS = (LAST, "last_in_data_collection")
_STAGES = (*FIRSTS, *LASTS, "true")


def stage_of(event: Event) -> str | None:
    stage = source_of(event).get("snapshot") if event.op == SNAPSHOT else None
    return stage if stage in _STAGES else None


class Hints:
    """Its methods run inside a transaction that may change tables."""

    def __init__(self, ledger: Ledger, *, is_in_order: bool) -> None:
        self._ledger = ledger
        self._is_in_order = is_in_order

    def begin(self, mirror: Mirror, event: Event) -> None:
        """Take note of a table's first row, or of the first that this run sees of a snapshot."""
        mirror.structure.load()
        stage, layout = stage_of(event), mirror.structure.layout
        if layout.snapshot and stage not in FIRSTS:
            return
        if not self._is_new(mirror, event, "begin", "end"):
            return
        # A table's only row is its last.
        is_whole = self._is_in_order and stage != "true"
        mirror.begin_snapshot(event.table, "whole" if is_whole else "partial")
        self._ledger.remember({_mark(mirror, event, "begin"): {}})

    def end(self, mirror: Mirror, event: Event, others: Iterable[Mirror]) -> None:
        mirror.structure.load()
        is_new = self._is_new(mirror, event, "end")
        if is_new or mirror.structure.layout.snapshot == "partial":
            self._ledger.remember({_mark(mirror, event, "end"): {}})
            mirror.end_snapshot(is_quiet=not is_new)
        # The very first table has no last row of its own if it has only one.
        for other in others if is_new and stage_of(event) == LAST else ():
            layout = other.structure.layout
            if layout.snapshot == "whole" and not layout.is_told_of_snapshots:
                other.end_snapshot()

    def set_aside(self, mirror: Mirror, event: Event) -> None:
        """A dead letter that is replayed begins and ends nothing."""
        self._ledger.remember({_mark(mirror, event, "refused"): {}})

    def _is_new(self, mirror: Mirror, event: Event, *roles: str) -> bool:
        layout = mirror.structure.layout
        marks = [_mark(mirror, event, role) for role in (*roles, "refused")]
        is_fresh = not mirror.structure.exists and "begin" in roles
        return not layout.is_told_of_snapshots and (is_fresh or not self._ledger.recall(marks))


def _mark(mirror: Mirror, event: Event, role: str) -> str:
    place = None if role == "refused" else event.place
    return to_mark(
        mirror.structure.layout.epoch, role, event.key, stage_of(event), position_of(event), place
    )
