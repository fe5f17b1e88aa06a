"""Events as JSON objects: our own line, the records that other tools print, and bare values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Raw

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER, json_decoder
from rowtailor.formats.classify import is_envelope
from rowtailor.formats.connect_json import (
    NULL,
    READ_ERRORS,
    SchemaAndValue,
    parse_connect_json,
    require_shallow,
    unreadable,
)

Record = tuple[str | None, bytes | None, Json, bytes | None, Json, Row | None]
"""Destination, key block, key, value block, value and headers."""
Members = dict[str, Raw]

_OWN_KEYS = frozenset({"destination", "key", "value"})
_POSITION_KEYS = frozenset({"topic", "partition", "offset"})
# All that kcat, rpk and Aiven's S3 sink put around a value.
_RECORD_KEYS = (
    _OWN_KEYS
    | _POSITION_KEYS
    | {
        *("headers", "payload", "timestamp", "ts", "tstype", "broker"),
        *("key_schema_id", "value_schema_id", "key_error", "payload_error", "value_size"),
    }
)
_find_value_block = re.compile(rb'"value": ?(\{)"schema":').search
# These name the connector's process, and say nothing of the change.
_CONTEXT_HEADERS = "__debezium.context."


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    destination: str
    key: Json
    value: Json
    headers: Row | None = None


class _Header(msgspec.Struct):
    key: str
    value: Raw = NULL


_parse_own_line = json_decoder(Line).decode
_parse_members = json_decoder(Members | None).decode
_parse_row = json_decoder(Row | None).decode
_parse_text = json_decoder(str | None).decode
_parse_headers = json_decoder(Members | list[_Header | str | None] | None).decode


def parse_line(line: bytes, holds: Literal["values", "records"] | None = None) -> Record:
    """Read one JSON object, which is a record or a bare value. Schema blocks are left unparsed."""
    try:
        if holds == "values" or line.startswith(b'{"schema":'):
            return (None, None, None, *parse_connect_json(line), None)
        if line.startswith(b'{"destination":'):
            block = _find_value_block(line)
            if own := _parse_typed(line, block.start(1)) if block else _parse_untyped(line):
                return own
        members = _parse_members(line) or {}
        if members and (holds == "records" or _is_record(members)):
            return _to_record(members)
        return (None, None, None, *parse_connect_json(line), None)
    except READ_ERRORS as error:
        raise unreadable(error) from None


def _parse_typed(line: bytes, value_start: int) -> Record | None:
    """Our own line with schemas. Its value is cut off first, so that the block is not scanned."""
    with suppress(msgspec.DecodeError, EventError):
        members = _parse_members(line[:value_start] + b"null}")
        if members.keys() == _OWN_KEYS:
            members["value"] = Raw(line[value_start:].rstrip().removesuffix(b"}"))
            return _to_record(members)
    return None


def _parse_untyped(line: bytes) -> Record | None:
    """Our own line without schemas, in one pass."""
    try:
        own: Line = _parse_own_line(line)
    except msgspec.ValidationError:
        return None
    if _is_wrapped(own.key) or _is_wrapped(own.value):
        return None
    require_shallow(line, own.key, own.value, own.headers)
    return own.destination, None, own.key, None, own.value, _to_own_headers(own.headers)


def _is_wrapped(value: Json) -> bool:
    if not (type(value) is dict and len(value) == 2 and "schema" in value and "payload" in value):
        return False
    return isinstance(value["schema"], dict | None)


def _is_record(members: Members) -> bool:
    """Tells a record around a value from a row whose columns are named like a record's members."""
    names = members.keys()
    has_other_members = not names <= _RECORD_KEYS
    if not has_other_members and (names >= _OWN_KEYS or names > _POSITION_KEYS):
        return True
    held = members.get("value") or members.get("payload")
    if held is None or names == {"schema", "payload"}:
        return False
    value = _peek(held)
    is_event = isinstance(value, dict) and is_envelope(value)
    if has_other_members and names >= _OWN_KEYS and "__deleted" not in names:
        if is_event:
            return True
        is_ambiguous = held == NULL or _is_object(held, value)
    elif has_other_members:
        is_ambiguous = is_event and "__deleted" not in names
    elif is_event or bytes(held).startswith(b"{"):
        return is_event or ("value" in names and _is_object(held, value))
    else:
        key = _peek(members.get("key", NULL))
        if "value" in names and held == NULL and (key is None or isinstance(key, dict)):
            return True
        is_ambiguous = "value" in names and (held == NULL or isinstance(value, dict))
    if is_ambiguous:
        raise EventError(
            "This may be a record around a value, or a row with a column of that name.",
            "Say which with `--format records` or `--format values` (`format` on a file source).",
        )
    return False


def _is_object(member: Raw, value: Json) -> bool:
    """Whether it is a JSON object, other than the decimal or the geometry of a single column."""
    is_column = type(value) is dict and (value.keys() == {"scale", "value"} or "wkb" in value)
    return bytes(member).startswith(b"{") and not is_column


def _peek(member: Raw) -> Json:
    try:
        return _parse_held(member)[1]
    except EventError:
        return ""


def _to_record(members: Members) -> Record:
    if "destination" in members:
        destination = _parse_text(members["destination"])
        return (
            destination,
            *parse_connect_json(bytes(members.get("key", NULL)), destination),
            *parse_connect_json(bytes(members.get("value", NULL)), destination),
            _to_own_headers(_parse_row(members["headers"])) if "headers" in members else None,
        )
    if "payload_error" in members or "key_error" in members:
        raise EventError("kcat could not decode this record.", "Mend its -s and -r options.")
    names = members.keys()
    if "value_size" in names or not (names & {"value", "payload"} or names >= _POSITION_KEYS):
        raise EventError("This record has no `value`.", "Save the events with their values.")
    key = members.get("key", NULL)
    return (
        _parse_text(members.get("topic", NULL)),
        *(parse_key(text.encode()) if (text := _text_in(key)) is not None else _parse_held(key)),
        *_parse_held(members.get("value") or members.get("payload") or NULL),
        parse_headers(members.get("headers", NULL)),
    )


def _text_in(member: Raw) -> str | None:
    return _parse_text(member) if memoryview(member)[0] == ord('"') else None


def _parse_held(member: Raw) -> SchemaAndValue:
    """Tools that do not decode a record print its JSON as a string."""
    text = _text_in(member)
    return parse_connect_json(bytes(member) if text is None else text.encode())


def parse_key(text: bytes) -> SchemaAndValue:
    """A key as Kafka holds it: JSON, or else plain text."""
    if text.lstrip().startswith((b"{", b'"', b"Struct{", b"\0")):
        return parse_connect_json(text)
    try:
        return parse_connect_json(text)
    except EventError:
        return None, text.decode()


def parse_headers(text: Raw | bytes) -> Row | None:
    """An object, kcat's flat list of names and values, or a list of `{key, value}`."""
    listed = _parse_headers(text) or {}
    if isinstance(listed, dict):
        pairs = list(listed.items())
    elif all(isinstance(each, _Header) for each in listed):
        pairs = [(each.key, each.value) for each in listed]
    elif len(listed) % 2 or not all(isinstance(name, str) for name in listed[::2]):
        raise EventError("Its headers are not names and values.", "Save the events again.")
    else:
        texts = (Raw(ENCODER.encode(each)) for each in listed[1::2])
        pairs = list(zip(listed[::2], texts, strict=True))
    return to_headers((name, parse_connect_json(bytes(value))[1]) for name, value in pairs)


def to_headers(pairs: Iterable[tuple[str, Json]]) -> Row | None:
    """Headers as other tools print them. The text of an object, such as a new key, is read."""
    return {
        name: _parse_header_text(value) if isinstance(value, str) else value
        for name, value in pairs
        if not name.startswith(_CONTEXT_HEADERS)
    } or None


def _parse_header_text(text: str) -> Json:
    try:
        return parse_connect_json(text.encode())[1] if text.startswith("{") else text
    except EventError:
        return text


def _to_own_headers(headers: Row | None) -> Row | None:
    return {
        name: value["payload"] if _is_wrapped(value) else value
        for name, value in (headers or {}).items()
        if not name.startswith(_CONTEXT_HEADERS)
    } or None
