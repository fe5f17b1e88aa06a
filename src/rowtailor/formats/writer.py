"""Batches as JSON: one line for each event, or Kafka's keys, values and headers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import Array, Fields, StructArray, to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType, to_schema_block
from rowtailor.events.unavailable import Placeholder
from rowtailor.formats.columns import object_type
from rowtailor.formats.connect_json import NULL
from rowtailor.formats.lines import Line

KafkaHeaders = list[tuple[str, str | bytes | None]]
KafkaRecord = tuple[str, bytes | None, bytes | None, KafkaHeaders | None]
"""Topic, key, value and headers."""

UNPRINTABLE = (
    "The format `string` takes only text, integers, booleans and structs of those.",
    "Choose `json` or `avro`.",
)
_FEWEST_STRUCTS = 8
"""Fewer objects are written as dicts, because a struct's class is slow to define."""
_ESCAPE_OR_ASTRAL = re.compile(r"\\u[0-9a-f]{4}|\\.|[\U00010000-\U0010ffff]")
_has_escape_or_astral = re.compile(rb"[\\\xf0-\xf4]").search


class Misfit(EventError):
    """A key or a value cannot be written in its format."""


class Serializer(Protocol):
    """Gives the bytes of records that go to a topic. It may raise `Misfit`."""

    def keys(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]: ...

    def values(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]: ...


class _Wrapped(msgspec.Struct, gc=False):
    schema: Raw
    payload: Json


def to_lines(batch: Batch, *, with_schemas: bool = False) -> bytes:
    return ENCODER.encode_lines(to_line_objects(batch, with_schemas=with_schemas))


def to_line_objects(batch: Batch, *, with_schemas: bool) -> list[Line]:
    """The events in commit order. Each of their members is ready for the JSON encoder."""
    return batch.in_commit_order([_lines_of(records, with_schemas) for records in batch.records])


def _lines_of(records: RecordBatch, with_schemas: bool) -> Iterator[Line]:
    keys, values = _keys_of(records, with_schemas), _values_of(records, with_schemas)
    return map(Line, repeat(records.destination), keys, values, records.headers or repeat(None))


def to_kafka_records(
    records: RecordBatch, topic: str, for_keys: Serializer, for_values: Serializer
) -> list[KafkaRecord]:
    keys, values = for_keys.keys(records, topic), for_values.values(records, topic)
    headers = map(_to_kafka_headers, records.headers) if records.headers else repeat(None)
    return list(zip(repeat(topic), keys, values, headers, strict=False))


@dataclass(frozen=True, slots=True)
class JsonSerializer:
    """The same bytes as Kafka Connect's JsonConverter writes."""

    with_schemas: bool

    def keys(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        keys = ENCODER.encode_each(_keys_of(records, self.with_schemas))
        if _has_escape_or_astral(b"".join(filter(None, keys))):
            return [key and _escape_like_jackson(key) for key in keys]
        return keys

    def values(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        return ENCODER.encode_each(_values_of(records, self.with_schemas))


class StringSerializer:
    """The same bytes as StringConverter writes: text as it is, and a struct as `Struct{id=7}`."""

    def keys(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        return _to_strings(records.table.key, records.keys)

    def values(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        return _to_strings(records.table.value, records.values)


def _to_strings(type_: FieldType | None, array: Array) -> Sequence[bytes | None]:
    if not is_printable(type_):
        raise Misfit(*UNPRINTABLE)
    texts = (None if cell is None else _to_java_text(cell) for cell in to_values(array))
    return [None if text is None else text.encode(errors="replace") for text in texts]


def is_printable(type_: FieldType | None) -> bool:
    """Java prints bytes as their address, and floats and its own dates in ways of its own."""
    if type_ is None or type_.wire == "struct":
        return type_ is None or all(map(is_printable, type_.fields.values()))
    is_converted = (type_.name or "").startswith("org.apache.kafka.")
    return not is_converted and type_.wire.startswith(("string", "int", "boolean", "any"))


def _to_java_text(value: Json) -> str:
    value = value.spelling if isinstance(value, Placeholder) else value
    if isinstance(value, dict):
        members = (f"{name}={_to_java_text(v)}" for name, v in value.items() if v is not None)
        return f"Struct{{{','.join(members)}}}"
    return value if isinstance(value, str) else ENCODER.encode(value).decode()


def _keys_of(records: RecordBatch, with_schemas: bool) -> Sequence[Json]:
    keys = to_encodable(records.keys)
    return _with_schema(keys, _schema_blocks(records.table)[0]) if with_schemas else keys


def _values_of(records: RecordBatch, with_schemas: bool) -> Sequence[Json]:
    values = to_encodable(records.values)
    return _with_schema(values, _schema_blocks(records.table)[1]) if with_schemas else values


def _with_schema(payloads: Sequence[Json], block: Raw) -> Sequence[Json]:
    return [None if each is None else _Wrapped(block, each) for each in payloads]


@lru_cache(maxsize=4096)
def _schema_blocks(table: TableSchema) -> tuple[Raw, ...]:
    return tuple(
        Raw(ENCODER.encode(to_schema_block(type_))) if type_ and table.is_typed else NULL
        for type_ in (table.key, table.value)
    )


def _escape_like_jackson(key: bytes) -> bytes:
    """A key's bytes choose its partition and compaction compares them, so they match Java's."""

    def escape(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("\\"):
            return text[:2] + text[2:].upper()
        return "\\u" + text.encode("utf-16-be").hex(" ", 2).upper().replace(" ", "\\u")

    return _ESCAPE_OR_ASTRAL.sub(escape, key.decode()).encode()


def _to_kafka_headers(headers: Row | None) -> KafkaHeaders | None:
    """As Connect's default header converter writes them: text as it is, and a struct as JSON."""
    return [(name, _to_header_bytes(cell)) for name, cell in headers.items()] if headers else None


def _to_header_bytes(cell: Json) -> bytes | None:
    if cell is None:
        return None
    return cell.encode() if isinstance(cell, str) else ENCODER.encode(cell)


def to_encodable(array: Array) -> Sequence[Any]:
    return array.build(_make_objects) if isinstance(array, StructArray) else to_values(array)


def _make_objects(fields: Fields, size: int) -> Iterable[Any]:
    if fields and size >= _FEWEST_STRUCTS:
        try:
            make = object_type(tuple(zip(fields, repeat(Any))))
        except ValueError:
            pass
        else:
            return map(make, *map(to_encodable, fields.values()))
    return to_values(StructArray.of(size, fields))
