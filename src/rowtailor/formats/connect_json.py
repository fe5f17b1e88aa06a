"""One key or value as Kafka holds it: JSON, with or without its schema block."""

import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json
from rowtailor.events.jsontext import json_decoder, parse_json

MAX_EVENT_DEPTH = 200

Part = tuple[Raw | None, Json]
"""A schema block, left unparsed, and the payload."""

NULL = Raw(b"null")
READ_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

_match_block = re.compile(rb'\{"schema": ?').match
_CUT = Raw(b"-0")
_SHORTEST_KNOWN_BLOCK = 512
_MOST_KNOWN_BLOCKS = 16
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
        "Print it as JSON, with kafka-avro-console-consumer or `kcat -s avro`.",
    ),
)


class NotJson(EventError):
    """The text is not one JSON value."""


class Wrapped(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: Raw
    payload: Json


class _KnownBlocks:
    """A block is most of an event's text, and comparing it is far cheaper than scanning it."""

    def __init__(self) -> None:
        self._blocks: tuple[tuple[bytes, Raw], ...] = ()

    def cut(self, text: bytes, start: int) -> tuple[bytes, Raw | None]:
        """The text with a mark in place of a known block at `start`, and that block."""
        for content, block in self._blocks:
            if text.startswith(content, start):
                return b"-0".join((text[:start], text[start + len(content) :])), block
        return text, None

    def restore(self, wrapped: Wrapped, known: Raw | None) -> Part | None:
        """None if what was cut was not this value's block after all."""
        if known is not None:
            return (known, wrapped.payload) if wrapped.schema == _CUT else None
        if len(wrapped.schema) < _SHORTEST_KNOWN_BLOCK or not _is_object(wrapped.schema):
            return to_part(wrapped)
        content = bytes(wrapped.schema)
        block = Raw(content)
        self._blocks = ((content, block), *self._blocks[: _MOST_KNOWN_BLOCKS - 1])
        return block, wrapped.payload


known_blocks = _KnownBlocks()
_parse_wrapped = json_decoder(Wrapped).decode


def parse_part(text: bytes | None) -> Part:
    """No text at all is a null."""
    if not text:
        return None, None
    block = _match_block(text)
    short, known = known_blocks.cut(text, block.end()) if block else (text, None)
    try:
        try:
            part = known_blocks.restore(_parse_wrapped(short), known)
        except msgspec.ValidationError:
            part = None
        part = part or (None, parse_json(text))
    except READ_ERRORS as error:
        raise foreign_format(text) or unreadable(error) from None
    require_shallow(short, part[1])
    return part


def to_part(wrapped: Wrapped | None) -> Part:
    if wrapped is None:
        return None, None
    if wrapped.schema == NULL:
        return None, wrapped.payload
    if _is_object(wrapped.schema):
        return wrapped.schema, wrapped.payload
    # A table may have just these two columns.
    return None, {"schema": parse_json(wrapped.schema), "payload": wrapped.payload}


def _is_object(member: Raw) -> bool:
    return memoryview(member)[0] == ord("{")


def may_be_too_deep(text: bytes) -> bool:
    # For a single byte, `replace` is several times as fast as `count`.
    return len(text) - len(text.replace(b"{", b"").replace(b"[", b"")) > MAX_EVENT_DEPTH


def require_shallow(text: bytes, *values: Json) -> None:
    """`text` is what the values were read from. Few events have enough brackets to need a look."""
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
