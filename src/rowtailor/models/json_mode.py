"""Keys and values as JSON text, with or without a schema block."""

from decimal import Decimal
from typing import Any, Protocol

import msgspec

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json, Row
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.formats.connect_json import READ_ERRORS, ConnectJsonParser
from rowtailor.models.schemas import AS_CONVERTED, NO_SCHEMA, ParsedSchema, parse_schema


class JsonRecord(Protocol):
    """Such as a ChangeEvent from Debezium's engine. Keys and values may be text, bytes or dicts."""

    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def destination(self) -> Any: ...
    def partition(self) -> Any: ...


_values = ConnectJsonParser(parse_json)
# A key's fractions are Decimals, so that `1.50` can be spelled as it was.
_keys = ConnectJsonParser(msgspec.json.Decoder(float_hook=Decimal).decode)


def to_text(given: Any) -> str | None:
    if given is None or type(given) is str:
        return given
    if isinstance(given, dict):
        given = ENCODER.encode(given)
    # Text that is not UTF-8 gets through here, to be reported as malformed JSON.
    return given.decode(errors="surrogateescape") if isinstance(given, bytes) else str(given)


def parse_value(
    destination: str, text: str | None, name: str = "value"
) -> tuple[ParsedSchema, Json]:
    """Split a value or a key into its schema and its payload, which is None for a null."""
    if text is None:
        return NO_SCHEMA, None
    try:
        block, payload = (_values if name == "value" else _keys).parse(text, destination)
    except READ_ERRORS:
        raise EventError(f'field "{name}" is not valid JSON.', AS_CONVERTED) from None
    if block is not None:
        return parse_schema(block), payload
    return (
        _unwrap(payload) if type(payload) is dict and "payload" in payload else (NO_SCHEMA, payload)
    )


def parse_key(destination: str, text: str | None) -> tuple[ParsedSchema, Json]:
    return parse_value(destination, text, "key")


def _unwrap(members: Row) -> tuple[ParsedSchema, Json]:
    """The models also take a payload with no schema beside it, or with further members."""
    if isinstance(members.get("schema"), dict):
        return parse_schema(ENCODER.encode(members["schema"])), members["payload"]
    # Without schemas, a key may have a column named `payload`.
    is_wrapper = len(members) == 1 and isinstance(members["payload"], dict | None)
    return NO_SCHEMA, members["payload"] if is_wrapper else members
