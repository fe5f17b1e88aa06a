"""The types of computed values, and code for the values that are known when a plan is made."""

from collections.abc import Callable
from copy import deepcopy
from decimal import Decimal
from typing import Any

from rowtailor.compiler.writer import Writer
from rowtailor.events.event import DELETE
from rowtailor.events.types import ANY, DECIMAL_NUMBER, DECIMAL_TEXT, TEXT, FieldType
from rowtailor.events.unavailable import PLACEHOLDER

BOOLEAN = FieldType("boolean")
INTEGER = FieldType("int64")
DOUBLE = FieldType("double")
NUMBER = FieldType("double", DECIMAL_NUMBER)
DATE = FieldType("int32", "io.debezium.time.Date", version=1)
TIMESTAMP = FieldType("string", "io.debezium.time.ZonedTimestamp", version=1)
_DECIMAL = FieldType("struct", "io.debezium.data.VariableScaleDecimal")

VALUE_TYPES = {"string": TEXT, "integer": INTEGER, "number": NUMBER, "boolean": BOOLEAN}


def unavailable_cell(code: Writer) -> str:
    """An expression for what is computed from a value that the database did not send."""
    return f"(None if op == {DELETE!r} else {code.bind(PLACEHOLDER, 'PLACEHOLDER')})"


def named_type(name: str, formatted: Callable[[FieldType], FieldType]) -> FieldType:
    """The type of a computed value, in the spec's value format."""
    if name != "decimal":
        return {**VALUE_TYPES, "date": formatted(DATE), "timestamp": TIMESTAMP, "any": ANY}[name]
    # As bytes, a decimal needs a scale in the schema, and a computed one has none.
    chosen = formatted(_DECIMAL)
    return FieldType("string", DECIMAL_TEXT) if chosen == _DECIMAL else chosen


def type_of_constant(value: Any, value_type: str | None = None) -> FieldType:
    if value_type:
        return VALUE_TYPES[value_type]
    if type(value) is int:
        return INTEGER if value.bit_length() < 64 else ANY
    return {str: TEXT, bool: BOOLEAN, float: DOUBLE, Decimal: NUMBER}.get(type(value), ANY)


def fresh_copy(code: Writer, value: Any) -> str:
    """An expression for a copy of a constant, which a later step may change. It may be a secret."""
    name = code.bind(value, "constant")
    return f"{code.bind(deepcopy)}({name})" if isinstance(value, list | dict) else name
