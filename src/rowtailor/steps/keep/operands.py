"""A value that a user typed, read by the kind of column that it is meant for."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter

from rowtailor.options import to_yaml_value


class Mismatch(Exception):
    """A rule's value or operator does not fit a type."""


def to_comparable(value: Any) -> Any:
    """A time of day as a span from midnight UTC, since some columns hold both."""
    if not isinstance(value, time):
        return value
    moment = datetime.combine(date(1970, 1, 1), value, value.tzinfo or UTC)
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) % timedelta(days=1)


def _parse_timestamp(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "integer": Decimal,
    "decimal": Decimal,
    "float": float,
    "boolean": lambda text: TypeAdapter(bool).validate_python(text),
    "uuid": UUID,
    "bytes": lambda text: bytes.fromhex(text.removeprefix("\\x")),
    "date": date.fromisoformat,
    "time": lambda text: to_comparable(time.fromisoformat(text)),
    "timestamp": _parse_timestamp,
    "duration": lambda text: TypeAdapter(timedelta).validate_python(text),
}


def read_value(operand: Any, kind: str) -> Any:
    """Read a rule's value from the text that was typed, so `007` and `1.10` lose nothing."""
    is_scalar = not isinstance(operand, list | dict)
    if kind in ("any", "json") or (kind in ("list", "object", "geometry") and not is_scalar):
        return to_yaml_value(operand)
    if kind == "set":
        return {str(operand)} if is_scalar else set(map(str, operand))
    try:
        if is_scalar and kind in READERS:
            return READERS[kind](str(operand))
    except (ValueError, InvalidOperation):
        pass
    raise Mismatch(f'the column holds {kind} values, and "{operand}" is not one')
