"""The forms of times that Debezium has, and that lose something: Connect's, and microseconds."""

import re
from collections.abc import Callable
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.types import FieldType

_DEBEZIUM, _CONNECT = "io.debezium.time.", "org.apache.kafka.connect.data."
_INTERVAL, _DURATION = _DEBEZIUM + "Interval", _DEBEZIUM + "MicroDuration"
# For each of Debezium's types: Connect's, and how many of the first's units make one of its.
_IN_CONNECT = {
    _DEBEZIUM + "Date": (_CONNECT + "Date", 1),
    **{
        _DEBEZIUM + prefix + kind: (_CONNECT + kind, unit)
        for kind in ("Time", "Timestamp")
        for prefix, unit in (("", 1), ("Micro", 10**3), ("Nano", 10**6))
    },
}
_INTERVAL_TEXT = re.compile(r"P(-?\d+)Y(-?\d+)M(-?\d+)DT(-?\d+)H(-?\d+)M(-?\d+\.?\d*)S")
_DAYS_PER_MONTH = 365.25 / 12


def as_connect_time(type_: FieldType) -> FieldType | None:
    if type_.name not in _IN_CONNECT:
        return None
    name = _IN_CONNECT[type_.name][0]
    wire = "int64" if name.endswith("Timestamp") else "int32"
    return FieldType(wire, name, type_.optional, version=1)


def as_microseconds(type_: FieldType) -> FieldType | None:
    is_interval = type_.name == _INTERVAL
    return FieldType("int64", _DURATION, type_.optional, version=1) if is_interval else None


def coarsener(source: FieldType, target: FieldType) -> Callable[[Any], Any] | None:
    """Converts a value that is present, if the target is one of these forms."""
    if source.items and target.items:
        convert = coarsener(source.items, target.items)
        return convert and _for_each(convert)
    if (source.name, target.name) == (_INTERVAL, _DURATION):
        return _to_microseconds
    name, unit = _IN_CONNECT.get(source.name or "", ("", 1))
    if name != target.name:
        return None
    limit = 2**31 if target.wire == "int32" else 2**63

    def round_down(count: Any) -> int:
        if type(count) is not int or not -limit <= count // unit < limit:
            raise EventError(f"the value does not fit {name}.", "Write `timestamps: epoch`.")
        return count // unit

    return round_down


def _for_each(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def convert_all(cells: Any) -> Any:
        if isinstance(cells, list):
            return list(map(convert_all, cells))
        return None if cells is None else convert(cells)

    return convert_all


def _to_microseconds(text: Any) -> int:
    """In doubles and in Debezium's order, so that it rounds as Debezium does."""
    if not (found := isinstance(text, str) and _INTERVAL_TEXT.fullmatch(text)):
        raise EventError("the interval has no count of microseconds.", "Write `intervals: text`.")
    years, months, days, hours, minutes, seconds = map(float, found.groups())
    days += (years * 12 + months) * _DAYS_PER_MONTH
    count = int((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1e6)
    return max(-(2**63), min(count, 2**63 - 1))
