"""A decoder for the events of one table that have the same schemas, which is nearly all of them.

It compares the schema blocks as bytes, and parses the payloads into structs instead of dicts. It
gives None for anything unusual. `RecordReader.read` then reads that record, and reports any fault.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal

from rowtailor.events.event import DELETE, INSERT, SNAPSHOT, UPDATE, Event, Row
from rowtailor.events.jsontext import ENCODER, json_decoder
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT, FieldType
from rowtailor.formats.columns import object_type
from rowtailor.formats.connect_json import READ_ERRORS, may_be_too_deep

_NAMES_OF_TABLE = ("connector", "db", "schema", "table")
_DESTINATION_AT = len('{"destination":"')
_PREFIX = b'{"schema":%b,"payload":'
_AFTER_KEY = b'},"value":'

Parse = Callable[[bytes], Any]


def destination_in(line: bytes) -> str:
    """Assumes that this is our own line. The destination's decoder checks that."""
    return line[_DESTINATION_AT : line.find(b'"', _DESTINATION_AT)].decode("latin-1")


class SchemaDecoder:
    def __init__(
        self,
        table: TableSchema,
        key_block: bytes | None,
        value_block: bytes,
        source: Row,
        metadata: frozenset[str] | None,
        takes_deletes: bool,
    ) -> None:
        """`source` is that of an earlier event. Only the named metadata is read, or all for None.

        Raises ValueError if the schemas cannot be described as structs.
        """
        self._table = table
        names = tuple((name, source[name]) for name in _NAMES_OF_TABLE if name in source)
        if not all(isinstance(text, str | None) for _, text in names):
            raise ValueError
        self._parse_key, self._parse_envelope = _parsers(table, names, metadata, takes_deletes)
        self._key_prefix = b"" if key_block is None else _PREFIX % key_block
        self._value_prefix = _PREFIX % value_block
        destination = ENCODER.encode(table.destination)
        self._before_key = b'{"destination":%b,"key":%b' % (destination, self._key_prefix)
        self._after_key = _AFTER_KEY if self._key_prefix else _AFTER_KEY[1:]
        self._before_envelope = self._after_key + self._value_prefix

    def read_line(self, line: bytes) -> Event | None:
        """Our own line, with schemas."""
        key_start = len(self._before_key)
        key_end = line.find(self._after_key, key_start)
        if not (
            line.startswith(self._before_envelope, key_end)
            and line.startswith(self._before_key)
            and line.endswith((b"}}\n", b"}}\r\n"))
        ):
            return None
        envelope = line[key_end + len(self._before_envelope) : line.rindex(b"}}")]
        return self._to_event(line[key_start:key_end], envelope)

    def read_record(self, key: bytes | None, value: bytes) -> Event | None:
        """A key and a value as Kafka holds them."""
        if not (value.startswith(self._value_prefix) and value.endswith(b"}")):
            return None
        if key is None and not self._key_prefix:
            key = b"null"
        elif key and self._key_prefix and key.startswith(self._key_prefix) and key.endswith(b"}"):
            key = key[len(self._key_prefix) : -1]
        else:
            return None
        return self._to_event(key, value[len(self._value_prefix) : -1])

    def _to_event(self, key_text: bytes, envelope_text: bytes) -> Event | None:
        try:
            key, value = self._parse_key(key_text), self._parse_envelope(envelope_text)
        except READ_ERRORS:
            return None
        if value.op == DELETE:
            has_its_images = value.after is None and value.before is not None
        else:
            has_its_images = value.after is not None
        if not has_its_images or may_be_too_deep(key_text + envelope_text):
            return None
        return Event(self._table.destination, key, value, None, value.op, self._table)


@lru_cache(maxsize=4096)
def _parsers(
    table: TableSchema,
    names: tuple[tuple[str, str | None], ...],
    metadata: frozenset[str] | None,
    takes_deletes: bool,
) -> tuple[Parse, Parse]:
    """For the key and for the envelope. The types also check the op and the table's name."""

    def type_of(struct: FieldType, path: str, given: Mapping[str, Any]) -> Any:
        is_whole = metadata is None or path.removesuffix(".") in metadata
        inside = (each[len(path) :] for each in metadata or () if each.startswith(path))
        wanted = {each.partition(".")[0] for each in inside}
        members = dict.fromkeys((n for n in struct.fields if is_whole or n in wanted), Any)
        return object_type(tuple({**members, **given}.items()), is_closed=is_whole)

    ops = (INSERT, UPDATE, SNAPSHOT, *([DELETE] if takes_deletes else ()))
    image = _row_type(table.row) | None
    literals = {name: Literal[text] for name, text in names}
    source = type_of(table.value.fields.get("source", OPEN_STRUCT), "source.", literals)
    given = {"before": image, "after": image, "op": Literal[ops], "source": source}
    key = table.key and _row_type(table.key)
    return json_decoder(key).decode, json_decoder(type_of(table.value, "", given)).decode


def _row_type(struct: FieldType) -> Any:
    if struct.wire != "struct" or not struct.fields:
        raise ValueError
    return object_type(tuple((name, Any) for name in struct.fields))
