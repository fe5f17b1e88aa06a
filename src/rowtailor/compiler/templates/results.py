"""What becomes of a template's value: its copy, its truth, its `value_type`, its failure."""

import json
import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from copy import deepcopy
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from isodate import Duration
from jinja2 import Undefined, UndefinedError
from jinja2.exceptions import SecurityError

from rowtailor.diagnostics import EventError
from rowtailor.events.jsontext import ENCODER, parse_number
from rowtailor.events.scalars import to_json
from rowtailor.events.unavailable import UNAVAILABLE

SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None), Decimal})

_TIMES = (date, time, timedelta, Duration)
_FALSE_TEXTS = frozenset({"False", "false", "None", "0", "0.0", "[]", "{}", "()"})
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
# Python's messages that name types only. Any other may quote a value or a secret.
_SAFE_MESSAGE = re.compile(
    r"unsupported operand type|'[<>=]+' not supported between|can only concatenate"
    r"|can't (multiply|compare|subtract)|bad operand type|(object|argument) of type '"
    r"|'[\w.]+' object is not (iterable|subscriptable|callable)|conversion from \w+ to Decimal"
)


class NotSent(BaseException):
    """The template read a value that the database did not send, so its result is unavailable.

    It is no `Exception`, because Jinja's tests and filters swallow those.
    """


def to_value(value: Any, undefined: Any = None, times_as_text: bool = False) -> Any:
    """A copy of a result that shares nothing with the record, and holds nothing of Jinja's."""
    if type(value) in SCALARS:
        return value
    match value:
        case Undefined():
            return undefined
        case str():
            return str.__str__(value)
        case Mapping():
            return {key: to_value(item, undefined, times_as_text) for key, item in value.items()}
        case list() | tuple() | Iterator() | KeysView() | ValuesView() | ItemsView():
            items = [to_value(item, undefined, times_as_text) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, _TIMES):
        return str(value) if times_as_text else value
    if value is UNAVAILABLE:
        raise NotSent
    if callable(value):
        raise EventError("its result is a function.", "Call it, by adding ().")
    return deepcopy(value)


def is_true(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and value.strip() not in _FALSE_TEXTS
    return bool(list(value) if isinstance(value, Iterator) else value)


def to_text(value: Any) -> str:
    """A list or object gives JSON, and a decimal never has an exponent."""
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, Mapping | list | tuple | set):
        return to_json_text(value)
    return to_json(value) if isinstance(value, bytes) else str(value)


def to_json_text(value: Any, **options: Any) -> str:
    return json.dumps(to_json(to_value(value)), default=_to_json_number, **options)


def _to_json_number(number: Decimal) -> float | str:
    """Python's encoder cannot write a decimal's own digits, so a long one is quoted."""
    parsed = parse_number(ENCODER.encode(number).decode())
    return parsed if isinstance(parsed, float) else to_text(number)


def _as_string(value: Any) -> str | None:
    return None if value is None else to_text(value)


def _as_number(value: Any, wanted: str = "number") -> Any:
    if value is None:
        return None
    if isinstance(value, str) and _NUMBER.fullmatch(text := value.strip()):
        return int(text) if text.lstrip("+-").isdigit() else parse_number(text)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | Decimal) and Decimal(value).is_finite():
        return value
    raise _not_convertible(value, wanted)


def _as_integer(value: Any) -> int | None:
    if (number := _as_number(value, "integer")) is None:
        return None
    if number != int(number):
        raise EventError(
            "`value_type: integer` would lose the result's fraction.",
            "Round it with `| round | int`, or write `value_type: number`.",
        )
    # A float's binary value may differ from its digits: 1e23 is 99999999999999991611392.
    return int(Decimal(repr(number)) if isinstance(number, float) else number)


def _as_boolean(value: Any) -> bool | None:
    if value is None:
        return None
    if isinstance(value, str) and (word := value.strip().lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    if isinstance(value, int | float | Decimal) and value in (0, 1):
        return bool(value)
    raise _not_convertible(value, "boolean")


def _not_convertible(value: Any, wanted: str) -> EventError:
    return EventError(
        f"`value_type: {wanted}` cannot convert the result, which is a {type(value).__name__}.",
        "Change `value_type`, or give `none` for such values with an inline `if`.",
    )


CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "string": _as_string,
    "integer": _as_integer,
    "number": _as_number,
    "boolean": _as_boolean,
}


def to_failure(error: Exception, source: str) -> EventError:
    """Describe a template's failure without quoting the record or the config."""
    guard = "Guard it, as in `{{ record.a.b if record.a else none }}`, or use `| default(...)`."
    if isinstance(error, EventError):
        cause, fix = error.message, error.fix
    elif isinstance(error, SecurityError):
        cause = "it uses a private attribute, or changes a value that it may only read."
        fix = "Use the value's public attributes, and build a new list or object."
    elif isinstance(error, UndefinedError):
        missing = re.search(r"^'(.+)' has no attribute '(\w+)'$", str(error))
        cause, fix = "it goes through a value that is missing or null.", guard
        if missing and missing[2] in re.findall(r"\w+", source):
            holder = "null" if missing[1] == "None" else f"a {missing[1].removesuffix(' object')}"
            cause = f'it needs "{missing[2]}" of {holder}, which has none.'
    elif isinstance(error, ZeroDivisionError):
        cause, fix = "it divides by zero.", "Guard it, as in `{{ a / b if b else none }}`."
    elif isinstance(error, TypeError) and _SAFE_MESSAGE.match(str(error)):
        cause = f"{error}."
        fix = guard if "NoneType" in cause else "Convert one side, with `| int` or `| string`."
    else:
        cause = f"a value does not fit what is done with it ({type(error).__name__})."
        fix = f"Check the arguments. Is a value null? {guard}"
    return EventError(f"the template {source!r} failed: {cause}", fix)
