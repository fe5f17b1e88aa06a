"""True values as cells: the text, number or bytes that a database reads without rounding."""

import math
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from rowtailor.connectors.mirror.types import Kind
from rowtailor.diagnostics import EventError
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import to_json
from rowtailor.events.temporal import DistantTime, to_time_text

SqlValue = Any
SqlRow = tuple[SqlValue, ...]
Write = Callable[[Any], SqlValue]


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
    "array": write_json,
    "date": write_date,
    "time": write_clock,
    "timetz": write_timetz,
    "timestamp": write_timestamp,
    "timestamptz": write_timestamptz,
    "span": write_clock,
    "duration": write_clock,
    "interval": write_text,
    "unknown": write_text,
}
