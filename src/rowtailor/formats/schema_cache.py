"""A short cut for the events that follow one with the same schemas, which is nearly all of them.

A mould only accepts. Whatever does not fit exactly is read the long way, which names any fault.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypedDict

from msgspec import Raw

from rowtailor.events.event import DELETE, INSERT, SNAPSHOT, UPDATE, Event, Json, Row
from rowtailor.events.jsontext import ENCODER, json_decoder, parse_json
from rowtailor.events.table import TableSchema
from rowtailor.formats.connect_json import READ_ERRORS, may_be_too_deep

_NAMES_OF_TABLE = ("connector", "db", "schema", "table")
_WITH_AFTER = (INSERT, UPDATE, SNAPSHOT)
_DESTINATION_AT = len('{"destination":"')
_HEAD = b'{"schema":%b,"payload":'


def destination_in(line: bytes) -> str:
    """Right if this is our own line, as its mould then sees."""
    return line[_DESTINATION_AT : line.find(b'"', _DESTINATION_AT)].decode("latin-1")


class Mould:
    def __init__(
        self,
        table: TableSchema,
        key_block: Raw | None,
        value_block: Raw,
        source: Row,
        metadata: frozenset[str] | None,
        takes_deletes: bool,
    ) -> None:
        """Of an envelope's metadata, it reads only what is named. None stands for all."""
        self._table = table
        self._takes_deletes = takes_deletes
        self._parse_envelope = _parser_for(metadata)
        self._names_in = itemgetter(*filter(source.__contains__, _NAMES_OF_TABLE))
        self._names = self._names_in(source)
        self._key_head = b"" if key_block is None else _HEAD % key_block
        self._value_head = _HEAD % value_block
        destination = ENCODER.encode(table.destination)
        self._opening = b'{"destination":%b,"key":%b' % (destination, self._key_head)
        self._middle = b'%b,"value":%b' % (b"}" if self._key_head else b"", self._value_head)
        self._middle_start = self._middle[: len(b'},"value":')]

    def read_line(self, line: bytes) -> Event | None:
        """Our own line, with schemas."""
        key_start = len(self._opening)
        key_end = line.find(self._middle_start, key_start)
        if not (line.startswith(self._middle, key_end) and line.startswith(self._opening)):
            return None
        if not line.endswith((b"}}\n", b"}}\r\n")):
            return None
        envelope = line[key_end + len(self._middle) : line.rindex(b"}}")]
        return self._to_event(line[key_start:key_end], envelope)

    def read_record(self, key: bytes | None, value: bytes) -> Event | None:
        """A key and a value as Kafka holds them."""
        if not (value.startswith(self._value_head) and value.endswith(b"}")):
            return None
        if key is None or not self._key_head:
            key = b"null" if key is None and not self._key_head else b""
        elif key.startswith(self._key_head) and key.endswith(b"}"):
            key = key[len(self._key_head) : -1]
        else:
            return None
        return self._to_event(key, value[len(self._value_head) : -1])

    def _to_event(self, key_text: bytes, envelope_text: bytes) -> Event | None:
        try:
            key, value = parse_json(key_text), self._parse_envelope(envelope_text)
            op, before, after = value["op"], value["before"], value["after"]
            is_of_table = self._names_in(value["source"]) == self._names
        except (*READ_ERRORS, KeyError, TypeError):
            return None
        if type(after) is dict:
            is_sound = op in _WITH_AFTER and (before is None or type(before) is dict)
        else:
            is_delete = op == DELETE and after is None and type(before) is dict
            is_sound = is_delete and self._takes_deletes
        has_its_key = (key is None) == (self._table.key is None)
        if not (is_sound and is_of_table and has_its_key):
            return None
        if may_be_too_deep(key_text + envelope_text):
            return None
        return Event(self._table.destination, key, value, None, op, self._table)


@lru_cache(maxsize=64)
def _parser_for(metadata: frozenset[str] | None) -> Callable[[bytes], Json]:
    if metadata is None or "source" in metadata:
        return parse_json
    paths = [name.partition(".") for name in metadata]
    in_source = {field for block, _, field in paths if block == "source"}
    envelope = dict.fromkeys({"before", "after", "op", *(block for block, _, _ in paths)}, Any)
    source = _only(dict.fromkeys({*_NAMES_OF_TABLE, *in_source}, Any))
    return json_decoder(_only({**envelope, "source": source})).decode


def _only(members: dict[str, Any]) -> Any:
    """The type of an object whose other members are skipped."""
    return TypedDict("Members", members, total=False)  # type: ignore[operator]
