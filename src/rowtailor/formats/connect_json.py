"""One key or value as Kafka holds it: JSON, with or without its schema block."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json
from rowtailor.events.jsontext import parse_json
from rowtailor.events.types import FieldType, parse_type

MAX_EVENT_DEPTH = 200

SchemaAndValue = tuple[bytes | None, Json]
"""The text of a schema block, and the parsed payload."""

NULL = Raw(b"null")
READ_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

_BEFORE_SCHEMA = re.compile(rb'\s*\{\s*"schema"\s*:\s*')
_BEFORE_PAYLOAD = re.compile(rb'\s*,\s*"payload"\s*:')
_CLOSING_BRACE = ("}", ord("}"))
_PREFIXES_KEPT = 16
_DESTINATIONS_KEPT = 4096
_AS_JSON = (
    "Have the connector write JSON: value.converter=org.apache.kafka.connect.json.JsonConverter."
)
_FOREIGN = (
    (
        re.compile(rb"\s*Struct\{"),
        "Java's text form of a Struct, as FileStreamSink and StringConverter write it",
        _AS_JSON,
    ),
    (
        re.compile(rb"\0"),
        "binary Avro or Protobuf, as a schema registry's serializers write it",
        "Read its topic with a kafka source and `format: avro`, or print it as JSON with"
        " kafka-avro-console-consumer or `kcat -s avro`.",
    ),
)


class NotJson(EventError):
    """The text is not one JSON value."""


class _Wrapped(msgspec.Struct, forbid_unknown_fields=True):
    schema: Raw
    payload: Raw


_parse_wrapped = msgspec.json.Decoder(_Wrapped).decode


class ConnectJsonParser:
    """Splits keys or values into schema and payload. Give one parser only str, or only bytes.

    A schema block is most of the text and seldom changes. So the parser remembers the text that
    came before recent payloads, and where that comes again it parses only the rest.
    """

    def __init__(self, parse_payload: Callable[[Any], Json]) -> None:
        self._parse_payload = parse_payload
        self._prefixes: dict[str | None, list[tuple[Any, bytes]]] = {}

    def parse(self, text: str | bytes, destination: str | None = None) -> SchemaAndValue:
        """Raises one of `READ_ERRORS`."""
        text = text.rstrip()
        for prefix, block in self._prefixes.get(destination, ()):
            if text.startswith(prefix) and text[-1] in _CLOSING_BRACE:
                try:
                    return block, self._parse_payload(text[len(prefix) : -1])
                except msgspec.DecodeError:
                    break  # There may be more members after the payload.
        try:
            wrapped = _parse_wrapped(text)
        except msgspec.ValidationError:
            return None, self._parse_payload(text)
        block = bytes(wrapped.schema)
        if block.startswith(b"{"):
            self._remember(text, block, destination)
        elif block != b"null":  # A table may have just these two columns.
            return None, self._parse_payload(text)
        return None if block == b"null" else block, self._parse_payload(bytes(wrapped.payload))

    def _remember(self, text: str | bytes, block: bytes, destination: str | None) -> None:
        encoded = text.encode() if isinstance(text, str) else text
        start = _BEFORE_SCHEMA.match(encoded)
        if not start or not encoded.startswith(block, start.end()):
            return
        if end := _BEFORE_PAYLOAD.match(encoded, start.end() + len(block)):
            if len(self._prefixes) >= _DESTINATIONS_KEPT:
                self._prefixes.clear()
            prefix = encoded[: end.end()]
            others = self._prefixes.get(destination, [])[: _PREFIXES_KEPT - 1]
            latest = prefix.decode() if isinstance(text, str) else prefix, block
            self._prefixes[destination] = [latest, *others]


def _parse_shallow(text: bytes) -> Json:
    value = parse_json(text)
    require_shallow(text, value)
    return value


_parser = ConnectJsonParser(_parse_shallow)


def parse_connect_json(text: bytes | None, destination: str | None = None) -> SchemaAndValue:
    """No text at all is a null."""
    try:
        return _parser.parse(text, destination) if text else (None, None)
    except READ_ERRORS as error:
        raise foreign_format(text or b"") or unreadable(error) from None


@lru_cache(maxsize=4096)
def parse_schema_block(text: bytes) -> FieldType:
    try:
        return _checked(parse_type(parse_json(text)))
    except (*READ_ERRORS, AttributeError, KeyError, TypeError):
        raise EventError(
            "Its schema block is not one that Kafka Connect's JsonConverter writes.",
            "Save the events again, unedited.",
        ) from None


def _checked(type_: FieldType) -> FieldType:
    if not (isinstance(type_.wire, str) and isinstance(type_.name, str | None)):
        raise TypeError
    for member in filter(None, (*type_.fields.values(), type_.items, type_.keys)):
        _checked(member)
    return type_


def may_be_too_deep(text: bytes) -> bool:
    # For a single byte, `replace` is several times as fast as `count`.
    return len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) > MAX_EVENT_DEPTH


def require_shallow(text: bytes, *values: Json) -> None:
    """`text` is what the values were read from. With few brackets in it, they cannot be deep."""
    if not may_be_too_deep(text):
        return
    level: Iterable[Json] = values
    for _ in range(MAX_EVENT_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = (
            item for each in containers for item in (each.values() if type(each) is dict else each)
        )
    raise unreadable(RecursionError())


def foreign_format(text: bytes) -> EventError | None:
    for pattern, name, fix in _FOREIGN:
        if pattern.match(text):
            return EventError(f"This is {name}, which Rowtailor does not read.", fix)
    return None


def unreadable(error: Exception) -> EventError:
    if isinstance(error, RecursionError):
        return EventError(
            f"This event nests more than {MAX_EVENT_DEPTH} levels deep.",
            "Have the connector send that column as text, or leave it out.",
        )
    cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
    return NotJson(
        f"This is not an event in JSON: {cause}.", "Give whole JSON objects, saved as UTF-8."
    )
