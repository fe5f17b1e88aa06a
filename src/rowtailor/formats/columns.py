"""Record batches from what the parsers give: dicts, msgspec structs, or the engine's columns."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from rowtailor.events.arrays import Array, Group, StructArray, combine, take, to_struct, to_values
from rowtailor.events.batch import RecordBatch, split_envelopes, to_records
from rowtailor.events.event import Event, Json, Row
from rowtailor.events.table import TableSchema

_ATTRIBUTES = ("op", "before", "after")


class JsonObject(msgspec.Struct, gc=False):
    """An object with known members. It is much quicker to parse, make and write than a dict."""


@lru_cache(maxsize=16_384)
def object_type(members: tuple[tuple[str, Any], ...], *, is_closed: bool = True) -> Any:
    """The class for these names and types. A name that JSON must escape raises ValueError."""
    fields = [
        (name if name in _ATTRIBUTES else f"member_{index}", type_, msgspec.field(name=name))
        for index, (name, type_) in enumerate(members)
    ]
    return msgspec.defstruct("Object", fields, bases=(JsonObject,), forbid_unknown_fields=is_closed)


def to_record_batch(
    table: TableSchema,
    numbers: Sequence[int],
    ops: Sequence[str],
    keys: Array,
    values: Array,
    headers: Sequence[Row | None] | None,
    places: Sequence[str | None] | None = None,
) -> RecordBatch:
    """The values are envelopes or rows, as the table's shape says."""
    rows, envelopes = (values, StructArray(len(ops))) if table.shape == "row" else (None, values)
    columns = keys, *split_envelopes(envelopes), rows, headers, places
    return RecordBatch(table, table.destination, numbers, ops, *columns)


def parse_column(column: Json, length: int) -> Array:
    """A column from Debezium's engine: a list, or structs as StructWriter.java splits them."""
    if type(column) is list:
        return column
    if not (rows := column.get("rows", range(length))):
        return StructArray(length)
    fields = {name: parse_column(each, len(rows)) for name, each in column["fields"].items()}
    return StructArray(length, [Group(rows, fields)])


def to_record_batches(events: Sequence[Event]) -> list[RecordBatch]:
    """Like `to_records`, for events whose keys and values may be `JsonObject`s."""
    return to_records(events, build=_transpose)


def _transpose(events: Sequence[Event], numbers: Sequence[int]) -> RecordBatch:
    table = events[0].table
    _, keys, values, headers, ops, _, _, places, *_ = zip(*map(astuple, events), strict=True)
    rest = (each if any(each) else None for each in (headers, places))
    return to_record_batch(table, numbers, ops, _to_array(keys), _to_array(values), *rest)


def _to_array(values: Sequence[Any]) -> Array:
    """Values among which there are `JsonObject`s become a `StructArray`."""
    types = set(map(type, values))
    if not any(issubclass(type_, JsonObject) for type_ in types):
        return values
    if len(types) == 1:
        return _from_objects(values)
    by_type: dict[type, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        by_type[type(value)].append(row)
    groups = []
    for type_, rows in by_type.items():
        convert = _from_objects if issubclass(type_, JsonObject) else to_struct
        groups.append((rows, convert(to_values(take(values, rows)))))
    return combine(len(values), groups)


def _from_objects(objects: Sequence[Any]) -> StructArray:
    names, types = objects[0].__struct_encode_fields__, objects[0].__annotations__.values()
    columns = zip(*map(astuple, objects), strict=True)
    fields = {
        name: column if type_ is Any else _to_array(column)
        for name, type_, column in zip(names, types, columns, strict=True)
    }
    return StructArray.of(len(objects), fields)
