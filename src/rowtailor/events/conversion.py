"""What every codec is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

Kind = Literal[
    "boolean", "integer", "float", "decimal", "text", "bytes", "uuid", "date", "time", "timestamp",
    "duration", "json", "set", "geometry", "list", "object", "any",
]  # fmt: skip

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Conversion:
    """Reads and writes one type. It may raise any exception, which `Codec` turns into a message."""

    kind: Kind
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


def expect(type_: type[T], value: object) -> T:
    """Take a value of exactly this type, so that `true` is no integer."""
    if type(value) is not type_:
        raise TypeError
    return value
