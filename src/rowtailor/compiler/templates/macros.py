"""The functions that templates may call, under Airbyte's names."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import quote_plus
from uuid import uuid4
from zoneinfo import ZoneInfo

import isodate

from rowtailor.diagnostics import EventError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_UNITS = {
    "%s": timedelta(seconds=1),
    "%ms": timedelta(milliseconds=1),
    "%epoch_microseconds": timedelta(microseconds=1),
}
_FRACTIONAL_SECONDS = "%s_as_float"
_MILLISECONDS = "%_ms"


def now_utc() -> datetime:
    return datetime.now(UTC)


def today_utc() -> date:
    return now_utc().date()


def today_with_timezone(timezone: str) -> date:
    return datetime.now(ZoneInfo(timezone)).date()


def day_delta(num_days: int, format: str = "%Y-%m-%dT%H:%M:%S.%f%z") -> str:
    return _format(now_utc() + timedelta(days=num_days), format)


def timestamp(dt: str | date | float) -> float:
    return int(dt) if isinstance(dt, int | float | Decimal) else str_to_datetime(dt).timestamp()


def str_to_datetime(s: str | date) -> datetime:
    return _to_moment(s).astimezone(UTC)


def duration(datestring: str) -> Any:
    return isodate.parse_duration(datestring)


def format_datetime(dt: str | date | int, format: str, input_format: str | None = None) -> str:
    if isinstance(dt, date):
        return _format(_to_moment(dt), format)
    if isinstance(dt, int):
        return _format(_parse(str(dt), input_format or "%s"), format)
    return _format(_parse(str(dt), input_format) if input_format else str_to_datetime(dt), format)


def sanitize_url(value: str) -> str:
    return quote_plus(value)


def camel_case_to_snake_case(value: str) -> str:
    return re.sub(r"(?s)(?<=.)([A-Z])", r"_\1", value).lower()


def generate_uuid() -> str:
    return str(uuid4())


def _to_moment(value: str | date) -> datetime:
    """A time without a zone is taken as UTC, whatever the process's own zone."""
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, date):
        return datetime.combine(value, time(), UTC)
    try:
        # ISO 8601 lets a date end after its year or month, which Python's parser does not.
        is_partial = re.fullmatch(r"\d{4}(-\d\d)?", value)
        return _to_moment(datetime.fromisoformat(f"{value}-01-01"[:10] if is_partial else value))
    except (TypeError, ValueError):
        raise EventError(
            "a date was wanted, and the value is null or not in ISO 8601.",
            "Guard it with `... if record.x else none`, or give format_datetime an input format.",
        ) from None


def _parse(text: str, format: str) -> datetime:
    try:
        if format == _FRACTIONAL_SECONDS:
            return datetime.fromtimestamp(float(text), UTC)
        if format in _EPOCH_UNITS:
            return _EPOCH + int(text) * _EPOCH_UNITS[format]
        return _to_moment(datetime.strptime(text, format.replace(_MILLISECONDS, "%f")))
    except ValueError:
        raise EventError(
            "the date is null or does not fit the input format.",
            "Correct format_datetime's third argument, or guard the call with `if`.",
        ) from None


def _format(moment: datetime, format: str) -> str:
    if format == _FRACTIONAL_SECONDS:
        return str(moment.timestamp())
    if format in _EPOCH_UNITS:
        return str((moment - _EPOCH) // _EPOCH_UNITS[format])
    return moment.strftime(format.replace(_MILLISECONDS, f"{moment.microsecond // 1000:03}"))


_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(now_utc, today_utc, today_with_timezone, day_delta, timestamp, str_to_datetime, duration),
    *(format_datetime, sanitize_url, camel_case_to_snake_case, generate_uuid, max, min),
)
MACROS = {function.__name__: function for function in _FUNCTIONS}

TIME_MACROS = frozenset(
    {"now_utc", "today_utc", "today_with_timezone", "str_to_datetime", "duration"}
)
"""The macros that return a date or a duration."""
