"""Arrays as values that the JSON encoder writes quickly."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from rowtailor.events.arrays import Array, Fields, StructArray, to_values

_FEWEST_STRUCTS = 8
"""A struct is much quicker to make and to write than a dict, but its class is slow to define."""


def to_encodable(array: Array) -> Sequence[Any]:
    return array.build(_make_objects) if isinstance(array, StructArray) else to_values(array)


def _make_objects(fields: Fields, size: int) -> Iterable[Any]:
    struct = _struct_of(tuple(fields)) if fields and size >= _FEWEST_STRUCTS else None
    if struct is None:
        return to_values(StructArray.of(size, fields))
    return map(struct, *map(to_encodable, fields.values()))


@lru_cache(maxsize=4096)
def _struct_of(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    fields = {f"field_{place}": name for place, name in enumerate(names)}
    try:
        return msgspec.defstruct("Members", list(fields), rename=fields, gc=False)
    except ValueError:  # A struct takes no name that JSON must escape.
        return None
