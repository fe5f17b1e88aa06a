"""Conversions for numbers, text and bytes, and the JSON form of a value without a type."""

import json
import math
import operator
from binascii import a2b_base64, b2a_base64, unhexlify
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Integral
from typing import Any
from uuid import UUID

import msgspec

from rowtailor.diagnostics import EventError
from rowtailor.events import temporal
from rowtailor.events.conversion import Conversion, expect
from rowtailor.events.jsontext import ENCODER, parse_number
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import MARKER, UNAVAILABLE

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_parse_uuid = msgspec.json.Decoder(UUID).decode
_UNSIGNED_BIGINTS = ("BIGINT UNSIGNED", "SERIAL")


def is_unsigned_bigint(type_: FieldType) -> bool:
    """Its large values arrive negative. Only `column.propagate.source.type` shows the type."""
    column_type = type_.parameters.get("__debezium.source.column.type", "").upper()
    return type_.wire == "int64" and column_type.startswith(_UNSIGNED_BIGINTS)


def integer_range(wire: str) -> range:
    limit = 1 << int(wire.removeprefix("int")) - 1
    return range(-limit, limit)


def integer(type_: FieldType) -> Conversion:
    signed = integer_range(type_.wire)
    low, high = signed.start, signed.stop

    def check(number: int) -> int:
        if type(number) is not int or not low <= number < high:
            raise ValueError
        return number

    if not is_unsigned_bigint(type_):
        return Conversion("integer", check, lambda value: check(operator.index(value)))
    return Conversion(
        "integer",
        lambda number: int.from_bytes(expect(int, number).to_bytes(8, signed=number < 0)),
        lambda value: int.from_bytes(operator.index(value).to_bytes(8), signed=True),
    )


def _read_float(encoded: Any) -> float:
    if type(encoded) not in (float, int, Decimal) and encoded not in _NON_FINITE:
        raise TypeError
    return float(encoded)


def _write_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(Decimal(value)).replace("-NaN", "NaN")


def _write_text(value: str) -> str:
    return str.__str__(value)


def _write_bytes(value: bytes) -> str:
    return b2a_base64(value, newline=False).decode()


def enum(type_: FieldType) -> Conversion:
    # MySQL's connector escapes a member's commas in `allowed`, and in the stream's values too.
    if "\\," not in type_.parameters.get("allowed", ""):
        return TEXT
    return Conversion("text", lambda text: text.replace("\\,", ","), _write_text)


def to_json(value: Any) -> Any:
    """A plain, exact JSON form of any true value, for where no type is known."""
    if value is None or type(value) in (str, int, bool):
        return value
    match value:
        case Mapping():
            return {_to_json_key(key): to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json(item) for item in value]
        case Set():
            return [to_json(item) for item in sorted(value)]
        case float():
            return _write_float(value)
        case Decimal():
            return value if value.is_finite() else str(value)
        case Integral():
            return int(value)
    return _to_json_text(value)


def _to_json_key(key: Any) -> str:
    plain = to_json(key)
    return plain if isinstance(plain, str) else ENCODER.encode(plain).decode()


def _to_json_text(value: object) -> str:
    match value:
        case datetime():
            return temporal.to_timestamp_text(value)
        case time():
            return temporal.to_time_text(value)
        case timedelta():
            return temporal.to_duration_text(value)
        case str() | date() | UUID():
            return str(value)
        case bytes() | bytearray():
            return _write_bytes(bytes(value))
    if value is UNAVAILABLE:
        return MARKER
    raise EventError(f"JSON cannot hold a {type(value).__name__}.", "Convert it to text first.")


BOOLEAN = Conversion("boolean", partial(expect, bool), partial(expect, bool))
FLOAT = Conversion("float", _read_float, _write_float)
TEXT = Conversion("text", partial(expect, str), _write_text)
BYTES = Conversion("bytes", partial(a2b_base64, strict_mode=True), _write_bytes)
HEX = Conversion("bytes", unhexlify, bytes.hex)
UUID_TEXT = Conversion(
    "uuid", lambda text: _parse_uuid('"' + text + '"'), lambda value: str(expect(UUID, value))
)
ENUM_SET = Conversion(
    "set",
    lambda text: set(text.split(",")) if expect(str, text) else set(),
    lambda members: ",".join(sorted(members)),
)
# The standard parser, because MongoDB's documents hold bare NaN and Infinity.
JSON_TEXT = Conversion(
    "json",
    json.JSONDecoder(parse_float=parse_number).decode,
    lambda value: ENCODER.encode(to_json(value)).decode(),
)
AS_IS = Conversion("any", lambda encoded: encoded, to_json)
