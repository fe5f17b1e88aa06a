"""What a mirror needs of PostgreSQL's values, and Debezium's encodings would lose.

Only the native engine sends these, and only to a mirror. Steps see the usual true values.
"""

from binascii import b2a_base64
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from rowtailor.events import temporal
from rowtailor.events.conversion import Conversion
from rowtailor.events.scalars import BYTES
from rowtailor.events.temporal_codecs import TIME_CONVERSIONS
from rowtailor.events.types import FieldType

BIT_TEXT = "rowtailor.BitText"
TIMETZ_TEXT = "rowtailor.TimetzText"
SQL_TYPE = "rowtailor.sql.type"
"""A parameter: the values are PostgreSQL's own text for this type."""
WAS_TRIMMED = "rowtailor.was.trimmed"
"""A parameter: 0.1.0 sent this decimal without the zeros that end its fraction."""


class BoundedList(list[Any]):
    """An array whose indices do not start at 1."""

    bounds = ""
    """As PostgreSQL writes them, such as `[0:2]`."""


def to_bits(text: str) -> str:
    number = int(text or "0", 2)
    data = number.to_bytes((number.bit_length() + 7) // 8, "little")
    return b2a_base64(data, newline=False).decode()


def to_bit_text(length: int, value: bytes) -> str:
    return f"{int.from_bytes(value, 'little'):0{length}b}" if value or length else ""


def to_zoned_time(text: str) -> str:
    """Convert a time of day to UTC. 24:00:00 in UTC stays as it is."""
    nanos, zone = temporal.parse_time(f"{text}:00" if text[-3] in "+-" else text)
    offset = temporal.clock_nanos((zone and zone.utcoffset(None)) or timedelta())
    utc = (nanos - offset) % temporal.DAY if offset else nanos
    return f"{temporal.to_time_text(temporal.to_timedelta(utc))}Z"


def _bit_text(type_: FieldType) -> Conversion:
    length = int(type_.parameters.get("length", 0))
    return Conversion(
        "bytes", lambda text: BYTES.read(to_bits(text)), lambda value: to_bit_text(length, value)
    )


_ZONED = TIME_CONVERSIONS["io.debezium.time.ZonedTime"]
CONVERSIONS: Mapping[str, Conversion | Callable[[FieldType], Conversion]] = {
    BIT_TEXT: _bit_text,
    TIMETZ_TEXT: Conversion(
        "time",
        lambda text: _ZONED.read(to_zoned_time(text)),
        lambda value: _ZONED.write(value).replace("Z", "+00"),
    ),
}
TO_DEBEZIUM: Mapping[str | None, Callable[[str], str]] = {
    BIT_TEXT: to_bits,
    TIMETZ_TEXT: to_zoned_time,
}
