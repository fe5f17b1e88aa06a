"""Batches as JSON: one line for each event, or Kafka's keys, values and headers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
from msgspec import Raw

from rowtailor.events.arrays import Array, Fields, StructArray, to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import to_schema_block
from rowtailor.formats.columns import object_type
from rowtailor.formats.connect_json import NULL
from rowtailor.formats.lines import Line

KafkaHeaders = list[tuple[str, str | bytes | None]]
KafkaRecord = tuple[str, bytes | None, bytes | None, KafkaHeaders | None]
"""Topic, key, value and headers."""

_FEWEST_STRUCTS = 8
"""Fewer objects are written as dicts, because a struct's class is slow to define."""
_ESCAPE_OR_ASTRAL = re.compile(r"\\u[0-9a-f]{4}|\\.|[\U00010000-\U0010ffff]")
_has_escape_or_astral = re.compile(rb"[\\\xf0-\xf4]").search


class _Wrapped(msgspec.Struct, gc=False):
    schema: Raw
    payload: Json


def to_lines(batch: Batch, *, with_schemas: bool = False) -> bytes:
    return ENCODER.encode_lines(to_line_objects(batch, with_schemas=with_schemas))


def to_line_objects(batch: Batch, *, with_schemas: bool) -> list[Line]:
    """The events in commit order. Each of their members is ready for the JSON encoder."""
    return batch.in_commit_order([_lines_of(records, with_schemas) for records in batch.records])


def _lines_of(records: RecordBatch, with_schemas: bool) -> Iterator[Line]:
    keys, values = _keys_and_values(records, with_schemas)
    return map(Line, repeat(records.destination), keys, values, records.headers or repeat(None))


def to_kafka_records(
    records: RecordBatch, topic: str, *, with_schemas: bool
) -> Iterator[KafkaRecord]:
    """The same bytes as Kafka Connect's JsonConverter writes."""
    keys, values = map(ENCODER.encode_each, _keys_and_values(records, with_schemas))
    if _has_escape_or_astral(b"".join(filter(None, keys))):
        keys = [key and _escape_like_jackson(key) for key in keys]
    headers = map(_to_kafka_headers, records.headers) if records.headers else repeat(None)
    return zip(repeat(topic), keys, values, headers, strict=False)


def _keys_and_values(records: RecordBatch, with_schemas: bool) -> Iterable[Sequence[Json]]:
    columns = to_encodable(records.keys), to_encodable(records.values)
    return map(_with_schema, columns, _schema_blocks(records.table)) if with_schemas else columns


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
