"""What Keep's generated code calls for an event that leaves the filter, or cannot be judged."""

import logging
from bisect import bisect_left
from collections.abc import Iterable
from itertools import repeat

from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import Change, RecordBatch
from rowtailor.events.event import DELETE, TOMBSTONE, Json, Row
from rowtailor.steps.keep.checks import UnknownReason
from rowtailor.steps.keep.images import KeyOnly

log = logging.getLogger(__name__)

_WAYS_OUT = (
    "To get past such events, write `on_unknown: drop` or `on_unknown: keep` in this step,"
    " or set them aside with `on_error: dead_letter`."
)
_NO_KEY_FIX = "Save the events with their keys, or name the key's columns under `keys`."
KEYLESS_DELETE = UnknownReason(
    "this delete may be of a row outside the filter, and has no key to stand for it.",
    f"{_NO_KEY_FIX} If every table has REPLICA IDENTITY FULL, say `replica_identity: full`.",
)
NO_DOCUMENT = UnknownReason(
    "this update comes without its document.",
    "Give the connector a `capture.mode` that sends whole documents. If it has one, the document"
    " was deleted before it was looked up, and its delete follows.",
)
_DELETE_MARKS = {"__deleted": "true", "__op": DELETE}
_UPDATE_DETAILS = ("updateDescription", "patch", "filter")


class Outcomes:
    """What becomes of the records of one batch that do not simply pass, by their indices."""

    def __init__(self, key_only: KeyOnly) -> None:
        self._key_only = key_only
        self.dropped: dict[int, str] = {}
        """The records to drop, each with the reason."""
        self.blanked: set[int] = set()
        """The deletes that may be of a row outside the filter, and so show only its key."""
        self.leaving: dict[int, bool] = {}
        """The updates that become deletes, and whether their before image is known to match."""

    def apply_to(self, batch: RecordBatch) -> RecordBatch:
        changed = sorted(self.blanked.union(self.leaving).difference(self.dropped))
        # Map each changed record's index after the drops to its index before them.
        gone = sorted(self.dropped)
        indices = {index - bisect_left(gone, index): index for index in changed}
        kept = batch.without(self.dropped)
        return kept.rewrite(list(indices), lambda n, change: self._rewrite(indices[n], change))

    def _rewrite(self, index: int, change: Change) -> list[Change]:
        op, key, envelope, headers = change
        assert envelope is not None
        if index in self.leaving:
            return _to_delete(key, envelope, headers, self._key_only, self.leaving[index])
        return [(op, key, envelope | {"before": self._key_only.of(envelope["before"])}, headers)]


def keys_of_deletes(batch: RecordBatch) -> Iterable[Json]:
    """Only deletes and tombstones are judged by their keys, and most batches have none."""
    return to_values(batch.keys) if {DELETE, TOMBSTONE} & {*batch.ops} else repeat(None)


class UnknownHandler:
    """Fails each event that the rules cannot judge, unless a later change supersedes it."""

    def __init__(self, subject: str, fix: str) -> None:
        self._subject, self._fix = subject, fix
        self._count = 0

    def fail_or_skip(self, batch: RecordBatch, index: int, unknown: UnknownReason) -> None:
        if batch.numbers[index] not in batch.superseded:
            raise EventError(unknown.cause, f"{unknown.fix} {_WAYS_OUT}")
        batch.skipped += 1
        self._count += 1
        if str(self._count).rstrip("0") == "1":  # The first, the tenth, the hundredth.
            log.warning(
                "Keep left out an update of %s (%s so far) that it could not judge: a large value"
                " was not sent, and has been changed or deleted since. That later change is judged"
                " in its place. %s Updates then carry the value.",
                *(self._subject, f"{self._count:,}", self._fix),
            )


def _to_delete(
    key: Json, update: Row, headers: Row | None, key_only: KeyOnly, was_inside: bool
) -> list[Change]:
    """Make the delete and tombstone for a row that left the filter, without its new values."""
    if was_inside:
        before = update["before"]
    elif key_only.has_key:
        image = update.get("before") or update.get("after")
        before = image and key_only.of(image)
    else:
        raise EventError(
            "this row has left the filter, and has no key for its delete.", _NO_KEY_FIX
        )
    if before:  # An unwrapped row has fields that name its operation.
        before = before | {name: mark for name, mark in _DELETE_MARKS.items() if name in before}
    delete = update | {"before": before, "after": None, "op": DELETE}
    # MongoDB's account of the update, and MySQL's statement, hold the new values too.
    delete |= {name: None for name in _UPDATE_DETAILS if name in update}
    if (update.get("source") or {}).get("query"):
        delete["source"] = update["source"] | {"query": None}
    return [(DELETE, key, delete, headers), (TOMBSTONE, key, None, headers)]
