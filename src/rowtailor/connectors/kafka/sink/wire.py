"""Events as the bytes that Kafka Connect's converters write."""

import re
from collections.abc import Sequence

from rowtailor.connectors.kafka.writer import Headers, Record
from rowtailor.events.event import Event, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType, to_schema_block

_ESCAPE_OR_ASTRAL = re.compile(r"\\u[0-9a-f]{4}|\\.|[\U00010000-\U0010ffff]")
_MAY_DIFFER = re.compile(rb"[\\\xf0-\xf4]").search


class TableWire:
    def __init__(self, table: TableSchema, *, with_schemas: bool) -> None:
        self._heads = (
            [_to_head(type_ if table.is_typed else None) for type_ in (table.key, table.value)]
            if with_schemas
            else None
        )

    def to_records(self, topic: str, events: Sequence[Event]) -> list[Record]:
        encode = ENCODER.encode
        keys = [None if event.key is None else encode(event.key) for event in events]
        values = [None if event.value is None else encode(event.value) for event in events]
        if self._heads:
            keys, values = _wrapped(self._heads[0], keys), _wrapped(self._heads[1], values)
        return [
            (
                topic,
                _as_jackson_writes(key) if key and _MAY_DIFFER(key) else key,
                value,
                _to_headers(event.headers) if event.headers else None,
            )
            for event, key, value in zip(events, keys, values, strict=True)
        ]


def size_of(record: Record) -> int:
    _, key, value, headers = record
    size = len(key or b"") + len(value or b"")
    if headers:
        size += sum(len(name.encode()) + len(text or b"") + 10 for name, text in headers)
    return size


def _to_head(type_: FieldType | None) -> bytes:
    return b'{"schema":%b,"payload":' % ENCODER.encode(type_ and to_schema_block(type_))


def _wrapped(head: bytes, payloads: list[bytes | None]) -> list[bytes | None]:
    return [payload and b"%b%b}" % (head, payload) for payload in payloads]


def _as_jackson_writes(key: bytes) -> bytes:
    """A key's bytes choose its partition, and compaction compares them."""

    def respell(found: re.Match[str]) -> str:
        text = found[0]
        if text.startswith("\\"):
            return text[:2] + text[2:].upper()
        return "\\u" + text.encode("utf-16-be").hex(" ", 2).upper().replace(" ", "\\u")

    return _ESCAPE_OR_ASTRAL.sub(respell, key.decode()).encode()


def _to_headers(headers: Row) -> Headers:
    return [(name, _to_header_text(cell)) for name, cell in headers.items()]


def _to_header_text(cell: Json) -> bytes | None:
    """As Connect's default header converter: text as it is, and a struct as JSON."""
    if cell is None:
        return None
    return cell.encode() if isinstance(cell, str) else ENCODER.encode(cell)
