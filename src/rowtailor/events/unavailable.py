"""Values that the database did not send. They are neither null nor absent."""

import base64
from enum import Enum
from typing import Any, Final, Literal

from rowtailor.events.types import HEX_BYTES, FieldType


class Unavailable(Enum):
    UNAVAILABLE = "__debezium_unavailable_value"

    def __repr__(self) -> str:
        return "UNAVAILABLE"

    __str__ = __repr__

    def __bool__(self) -> Literal[False]:
        return False


UNAVAILABLE: Final = Unavailable.UNAVAILABLE
"""The Python value that rules, templates and the user's code see."""


class Placeholder:
    """An unavailable value in a batch. No text that a user types can be taken for one."""

    __slots__ = ("spelling",)

    def __init__(self, spelling: Any) -> None:
        self.spelling = spelling
        """The value that is written to JSON for it."""


# How Debezium spells an unchanged TOAST value in each type (UnchangedToastedPlaceholder).
MARKER: Final[str] = UNAVAILABLE.value
PLACEHOLDER: Final = Placeholder(MARKER)
_BYTES = base64.b64encode(MARKER.encode()).decode()
_UUID = "b68a35a7-17ad-35b3-af2a-ae46edb4545a"
HSTORE_MARKER = f'{{"{MARKER}":"{MARKER}"}}'
_TEXTS = (MARKER, _BYTES, HSTORE_MARKER)
_CONTAINERS = (
    [MARKER],
    [_BYTES],
    list(MARKER.encode()),
    [_UUID],
    {MARKER: MARKER},
)


def spellings_for(type_: FieldType) -> tuple[Any, ...]:
    """Every JSON value that can mean "unavailable" in this type.

    The plain text marker is among them for every type: computed fields use it.
    """
    match type_.wire:
        case "any":
            return _TEXTS + _CONTAINERS
        case "array" | "map":
            return (MARKER, *_CONTAINERS)
        case "bytes":
            return (MARKER, _BYTES)
        case "string" if type_.name == "io.debezium.data.Json":
            return (MARKER, HSTORE_MARKER)
    return (MARKER,)


def can_be_unavailable(type_: FieldType) -> bool:
    """Whether values of this type can be large enough for PostgreSQL to store out of line."""
    unbounded = (None, "io.debezium.data.Json", "io.debezium.data.Xml", HEX_BYTES)
    return type_.wire in ("string", "bytes", "array", "map", "any") and type_.name in unbounded


def placeholder_for(type_: FieldType) -> Placeholder:
    """Make the placeholder that Debezium would send for this type."""
    return Placeholder(_spelling_for(type_))


def _spelling_for(type_: FieldType) -> Any:
    items = type_.items
    match type_.wire:
        case "bytes" if type_.name is None:
            return _BYTES
        case "map":
            return {MARKER: MARKER}
        case "array" if items and items.name == "io.debezium.data.Uuid":
            return [_UUID]
        case "array" if items and items.wire.startswith("int"):
            return list(MARKER.encode())
        case "array":
            return [_BYTES if items and items.wire == "bytes" else MARKER]
    return MARKER
