"""The operators of templates: limits on what they build, and decimals that meet floats."""

import operator
from collections.abc import Callable, Mapping
from decimal import Context, Decimal, DivisionByZero, Inexact, InvalidOperation, Overflow
from typing import Any

from rowtailor.diagnostics import EventError

Operator = Callable[[Any, Any], Any]

MAX_ITEMS = 1_000_000
MAX_BITS = 10_000

_SEQUENCES = (str, bytes, list, tuple)
_WIDE = Context(prec=MAX_BITS, traps=[Inexact, InvalidOperation, DivisionByZero, Overflow])


def multiply(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _limit_bits(left.bit_length() + right.bit_length(), "*")
    elif isinstance(left, _SEQUENCES) and isinstance(right, int):
        _limit_items(left, right)
    elif isinstance(left, int) and isinstance(right, _SEQUENCES):
        _limit_items(right, left)
    return left * right


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _limit_bits((abs(base) - 1).bit_length() * exponent, "**")
    result = base**exponent
    if isinstance(result, Decimal):
        _limit_bits(abs(result.adjusted()) * 3, "**")
    return result


def _limit_bits(bits: int, symbol: str) -> None:
    if bits > MAX_BITS:
        message = f"`{symbol}` would build a number of more than {MAX_BITS:,} bits."
        raise EventError(message, "Use smaller numbers.")


def _limit_items(sequence: Any, times: int) -> None:
    if (_size(sequence) - 1) * times > MAX_ITEMS:
        message = f"`*` would build more than {MAX_ITEMS:,} characters or items."
        raise EventError(message, "To multiply a number that is text, add `| int` or `| float`.")


def _size(value: Any) -> int:
    """Count nested items too, or repeating a repeated list would get round the limit."""
    match value:
        case str() | bytes():
            return 1 + len(value)
        case list() | tuple():
            return 1 + sum(map(_size, value))
        case Mapping():
            return _size(list(value.items()))
    return 1


def _mixing(operate: Operator, on_decimals: Operator | None = None) -> Operator:
    """Allow arithmetic on a decimal and a float. The float counts as the digits that it prints."""
    on_decimals = on_decimals or operate

    def mixed(left: Any, right: Any) -> Any:
        if type(left) is Decimal:
            return on_decimals(left, Decimal(repr(right)) if type(right) is float else right)
        if type(right) is Decimal:
            return on_decimals(Decimal(repr(left)) if type(left) is float else left, right)
        return operate(left, right)

    return mixed


def _is_in(item: Any, container: Any) -> bool:
    if type(item) in (Decimal, float) and type(container) in (list, tuple):
        return any(MIXED_COMPARISONS["eq"](item, member) for member in container)
    return item in container


LIMITED_OPERATORS: dict[str, Operator] = {"*": multiply, "**": power}

MIXED_OPERATORS: dict[str, Operator] = {
    # Python's default context would round these three to 28 digits.
    "+": _mixing(operator.add, _WIDE.add),
    "-": _mixing(operator.sub, _WIDE.subtract),
    "*": _mixing(multiply, _WIDE.multiply),
    "/": _mixing(operator.truediv),
    "//": _mixing(operator.floordiv, _WIDE.divide_int),
    "%": _mixing(operator.mod),
    "**": _mixing(power),
}

MIXED_COMPARISONS: dict[str, Operator] = {
    "eq": _mixing(operator.eq),
    "ne": _mixing(operator.ne),
    "lt": _mixing(operator.lt),
    "lteq": _mixing(operator.le),
    "gt": _mixing(operator.gt),
    "gteq": _mixing(operator.ge),
    "in": _is_in,
    "notin": lambda item, container: not _is_in(item, container),
}
