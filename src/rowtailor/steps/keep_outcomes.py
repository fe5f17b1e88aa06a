"""What Keep's generated code calls for an event that leaves the filter, or cannot be judged."""

import logging
from collections.abc import Collection

from rowtailor.diagnostics import EventError
from rowtailor.events.event import DELETE, TOMBSTONE, Event, Json, Row
from rowtailor.events.invented import invented_values_for
from rowtailor.events.superseded import SupersededEvent
from rowtailor.events.types import ANY
from rowtailor.steps.keep_checks import Doubt

log = logging.getLogger(__name__)

_WAYS_OUT = (
    "To get past such events, write `on_unknown: drop` or `on_unknown: keep` in this step,"
    " or set them aside with `on_error: dead_letter`."
)
_NO_KEY_FIX = "Save the events with their keys, or name the key's columns under `keys`."
KEYLESS_DELETE = Doubt(
    "this delete may be of a row outside the filter, and has no key to stand for it.",
    f"{_NO_KEY_FIX} If the table has REPLICA IDENTITY FULL, say `replica_identity: full`.",
)


class Undecided:
    """Fails each event that the rules cannot judge, unless a later event makes up for it."""

    def __init__(self, subject: str, fix: str) -> None:
        self._subject, self._fix = subject, fix
        self._count = 0

    def fail_or_skip(self, event: Event, doubt: Doubt) -> None:
        if not isinstance(event, SupersededEvent):
            raise EventError(doubt.cause, f"{doubt.fix} {_WAYS_OUT}")
        self._count += 1
        if str(self._count).rstrip("0") == "1":  # The first, the tenth, the hundredth.
            log.warning(
                "Keep left out an update of %s (%s so far) that it could not judge: a large value"
                " was not sent, and has been changed or deleted since. That later change is judged"
                " in its place. %s Updates then carry the value.",
                *(self._subject, f"{self._count:,}", self._fix),
            )


def to_key_only(image: Row, key_columns: Collection[str]) -> Row:
    return {name: cell if name in key_columns else None for name, cell in image.items()}


def has_more_than_a_key(image: Row) -> bool:
    """For a before image whose key is not known, in which Debezium may have invented values."""
    invented = invented_values_for(ANY)
    return sum(cell not in invented for cell in image.values()) > 1


def to_delete(
    key: Json, update: Row, headers: Row | None, key_columns: Collection[str], was_inside: bool
) -> list[tuple[str, Json, Row | None, Row | None]]:
    """The delete and tombstone for a row that left. No value from outside the filter is in them."""
    if was_inside:
        before = update["before"]
    elif key_columns:
        before = to_key_only(update.get("before") or update["after"], key_columns)
    else:
        raise EventError(
            "this row has left the filter, and has no key for its delete.", _NO_KEY_FIX
        )
    delete = update | {"before": before, "after": None, "op": DELETE}
    return [(DELETE, key, delete, headers), (TOMBSTONE, key, None, headers)]
