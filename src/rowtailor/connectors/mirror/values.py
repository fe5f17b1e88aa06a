"""True values as cells: the text, number or bytes that a database reads without rounding."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from rowtailor.connectors.mirror.types import ColumnType, Kind
from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.postgres_texts import WAS_TRIMMED, BoundedList
from rowtailor.events.scalars import to_json
from rowtailor.events.temporal import DistantTime, to_time_text
from rowtailor.events.types import FieldType

SqlValue = Any
SqlRow = tuple[SqlValue, ...]
Write = Callable[[Any], SqlValue]


def reader(field: FieldType, type_: ColumnType) -> Write:
    """From a value as an event has it to the one that the writer for this column takes."""
    decode, scalar = codec_for(field).decode, type_.items or type_
    # An array's items stay JSON texts, since parsing would turn 1.10 into 1.1, and null into NULL.
    is_json_text = scalar.kind == "json" and (field.items or field).wire == "string"
    if scalar.kind == "native" or (is_json_text and type_.is_exact):
        return as_is
    if WAS_TRIMMED in (field.items or field).parameters and not scalar.is_exact:
        return lambda value: _trimmed(decode(value))
    if type_.items and type_.is_exact:
        return lambda value: _with_bounds_of(value, decode(value))
    return decode


def _trimmed(value: Any) -> Any:
    if type(value) is not Decimal:
        return value and list(map(_trimmed, value))
    return Decimal(text.rstrip("0")) if "." in (text := f"{value:f}") else value


def _with_bounds_of(encoded: Any, items: list[Any]) -> list[Any]:
    if isinstance(encoded, BoundedList):
        items = BoundedList(items)
        items.bounds = encoded.bounds
    return items


def write_array(items: list[Any]) -> str:
    return write_json({items.bounds: items} if isinstance(items, BoundedList) else items)


def write_clocks(items: list[Any]) -> str:
    """In JSON, 24:00:00 would be spelled as a duration."""

    def spell(item: Any) -> Any:
        return list(map(spell, item)) if isinstance(item, list) else item and write_clock(item)

    return write_array(_with_bounds_of(items, spell(items)))


def write_json(value: Any) -> str:
    return ENCODER.encode(to_json(value)).decode()


def write_text(value: Any) -> str:
    plain = to_json(value)
    return plain if isinstance(plain, str) else write_json(plain)


def write_float(value: float) -> float | str:
    return float(value) if math.isfinite(value) else write_text(value)


def write_decimal(value: Decimal | float) -> str:
    text = format(value if type(value) is Decimal else Decimal(repr(value)), "f")
    # A column with a negative scale arrives with some 2000 zeros after the point.
    return text if len(text) < 2000 or "." not in text else text.rstrip("0").removesuffix(".")


def write_date(value: date | DistantTime) -> str:
    return str(value)


def write_clock(value: time | timedelta) -> str:
    _require_microseconds(value)
    return to_time_text(value)


def write_timetz(value: time | timedelta) -> str:
    # 24:00:00 is no `time`, and so has lost its zone, which was UTC.
    text = write_clock(value)
    return f"{text}+00:00" if isinstance(value, timedelta) else text.replace("Z", "+00:00")


def write_timestamptz(value: datetime | DistantTime) -> str:
    """With `+00:00`, unlike `Z`, the texts sort by time."""
    if isinstance(value, DistantTime):
        return value.replace("T", " ").replace("Z", "+00:00")
    _require_microseconds(value)
    return (value.astimezone(UTC) if value.utcoffset() else value).isoformat(" ")


def write_timestamp(value: datetime | DistantTime) -> str:
    return write_timestamptz(value).removesuffix("+00:00")


def _require_microseconds(value: object) -> None:
    if getattr(value, "nanosecond", 0):
        raise EventError(
            "it has nanoseconds, which the mirror's column would round.",
            "Make the field text with a CastFields step.",
        )


def as_is(value: Any) -> Any:
    return value


WRITERS: Mapping[Kind, Write] = {
    "boolean": as_is,
    "integer": as_is,
    "float": write_float,
    "decimal": write_decimal,
    "text": write_text,
    "bytes": as_is,
    "bits": as_is,
    "uuid": write_text,
    "json": write_json,
    "array": write_array,
    "date": write_date,
    "time": write_clock,
    "timetz": write_timetz,
    "timestamp": write_timestamp,
    "timestamptz": write_timestamptz,
    "span": write_clock,
    "duration": write_clock,
    "interval": write_text,
    "unknown": write_text,
    "native": as_is,
}
