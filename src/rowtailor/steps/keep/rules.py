"""One rule of a Keep step, and its test of a column's value."""

import operator
from collections.abc import Callable, Sized
from decimal import Decimal
from functools import cache
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE, Unavailable
from rowtailor.options import Name, OneOrMore, Options, picks, to_yaml_value
from rowtailor.steps.keep.operands import READERS, Mismatch, read_value, to_comparable

Test = Callable[[Any], bool]
Verdict = Callable[[Any], bool | Unavailable]
Choices = Annotated[OneOrMore[Any], Field(min_length=1)]

_ORDERINGS = {
    "greater_than": operator.gt,
    "at_least": operator.ge,
    "less_than": operator.lt,
    "at_most": operator.le,
}
TEXT_TESTS = {
    "contains": str.__contains__,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
}
_NEGATIONS = {"is_not": "is", "is_not_one_of": "is_one_of", "is_not_empty": "is_empty"}
# PostgreSQL never stores a value out of line if that would not make its row shorter.
_ALWAYS_INLINE_BYTES = 20


class Rule(Options):
    """A column and one operator. The value is read by the column's type."""

    column: Annotated[Name, picks("field")]
    """The column's name in the source table. In MongoDB's documents, `a.b` is a nested field."""
    is_: Any = Field(default=None, alias="is")
    """Equals this. `null` finds nulls."""
    is_not: Any = None
    """Does not equal this."""
    is_one_of: Choices | None = None
    """Equals one of these."""
    is_not_one_of: Choices | None = None
    """Equals none of these."""
    greater_than: Any = None
    """Is more than this."""
    at_least: Any = None
    """Is this or more."""
    less_than: Any = None
    """Is less than this."""
    at_most: Any = None
    """Is this or less."""
    contains: Any = None
    """Part of a text, or an item of a list."""
    starts_with: Any = None
    """Begins with this text."""
    ends_with: Any = None
    """Ends with this text."""
    is_empty: bool | None = None
    """Null, the empty text, or a list or object with nothing in it."""
    is_not_empty: bool | None = None
    """Is none of those."""

    @model_validator(mode="after")
    def _require_one_operator(self) -> Self:
        if len(self.model_fields_set) != 2:
            raise ValueError(
                "A rule takes a column and exactly one operator.",
                "Write one rule for each, such as {column: total, greater_than: 100}.",
            )
        if self.operand is None and self.operator not in ("is", "is_not"):
            raise ValueError(
                f"`{self.operator}` has no value.",
                "Give it one; for is_empty and is_not_empty, write true.",
            )
        return self

    @property
    def operator(self) -> str:
        (name,) = self.model_fields_set - {"column"}
        return name.rstrip("_")

    @property
    def operand(self) -> Any:
        return getattr(self, "is_" if self.operator == "is" else self.operator)

    def __str__(self) -> str:
        return f"{self.column} {self.operator.replace('_', ' ')} {self.operand}"

    @property
    def operands(self) -> list[Any]:
        return self.operand if self._positive == "is_one_of" else [self.operand]

    def test_for(self, type_: FieldType) -> tuple[Verdict, str | None]:
        """Give the test of a decoded value, and the reason if it can never match.

        The test gives UNAVAILABLE for an unavailable value.
        """
        problem = None
        try:
            matches = self._matcher(type_)
        except Mismatch as mismatch:
            problem = f'The rule "{self}" can never match: {mismatch}.'
            matches = _failing(problem)
        is_wanted = self.wants_a_match

        def holds(value: Any) -> bool | Unavailable:
            return UNAVAILABLE if value is UNAVAILABLE else matches(value) == is_wanted

        return holds, problem

    def verdict_if_large(self, kind: str) -> bool | None:
        """Whether the rule holds for any value large enough to be TOASTed. None if that varies."""

        def is_small(operand: Any) -> bool:
            is_text = kind in ("text", "any") and not isinstance(operand, list | dict)
            is_short = len(str(operand).encode(errors="replace")) <= _ALWAYS_INLINE_BYTES
            return operand is None or (is_text and is_short)

        if self._positive == "is_empty" or (self.is_equality and all(map(is_small, self.operands))):
            return not self.wants_a_match
        return None

    @property
    def wants_a_match(self) -> bool:
        is_negated = self.operator in _NEGATIONS
        return is_negated if self._positive == "is_empty" and not self.operand else not is_negated

    @property
    def _positive(self) -> str:
        return _NEGATIONS.get(self.operator, self.operator)

    @property
    def is_equality(self) -> bool:
        return self._positive in ("is", "is_one_of")

    def _matcher(self, type_: FieldType) -> Test:
        name, kind = self._positive, codec_for(type_).kind
        if name == "is_empty":
            return lambda value: value is None or (isinstance(value, Sized) and not len(value))
        if kind in ("any", "json"):
            return self._untyped_matcher(kind)
        if self.is_equality:
            choices = [None if each is None else read_value(each, kind) for each in self.operands]
            if any(map(_is_nan, choices)):
                return lambda value: _is_nan(value) or value in choices
            return lambda value: to_comparable(value) in choices
        if name in _ORDERINGS:
            if kind not in READERS or (kind == "text" and _is_number(self.operand)):
                raise Mismatch(f"the column holds {kind} values")
            compare, bound = _ORDERINGS[name], read_value(self.operand, kind)
            if _is_nan(bound):
                raise Mismatch("NaN has no place in an order")
            return lambda value: (
                value is not None and not _is_nan(value) and compare(to_comparable(value), bound)
            )
        if name == "contains" and kind in ("list", "set"):
            item = read_value(self.operand, codec_for(type_.items or TEXT).kind)
            return lambda value: value is not None and item in map(to_comparable, value)
        if kind not in ("text", "uuid"):
            raise Mismatch(f"the column holds {kind} values")
        has_part, part = TEXT_TESTS[name], read_value(self.operand, "text")
        return lambda value: value is not None and has_part(str(value), part)

    def _untyped_matcher(self, kind: str) -> Test:
        """Go by each value's JSON type, and never guess what base64 or a count stands for."""
        operands = self.operands
        wants_number = self._positive not in TEXT_TESTS and any(map(_is_number, operands))
        matcher_for: Callable[[type], Test] = cache(lambda each: self._matcher(_UNTYPED[each]))

        def matches(value: Any) -> bool:
            if value is None:
                return self.is_equality and None in operands
            try:
                if wants_number and isinstance(value, str):
                    number = read_value(value, "decimal")
                    value = value if self.is_equality else number
                return matcher_for(type(value))(value)
            except Mismatch:
                if kind == "json":
                    return False
                raise EventError(
                    f'the rule "{self}" cannot read it. Without a schema, a decimal\'s scale'
                    " and a time's unit are unknown.",
                    "Save the events with their schemas. If the column is text, quote the value.",
                ) from None

        return matches


_NUMBER = FieldType("int64")
_UNTYPED = {
    str: TEXT,
    bool: FieldType("boolean"),
    int: _NUMBER,
    Decimal: _NUMBER,
    float: FieldType("double"),
    list: FieldType("array", items=ANY),
    dict: FieldType("struct"),
}


def _failing(problem: str) -> Test:
    def fail(value: Any) -> bool:
        raise EventError(problem, "Mend the rule, or the column's type.")

    return fail


def _is_nan(value: Any) -> bool:
    return value.is_nan() if type(value) is Decimal else bool(value != value)


def _is_number(operand: Any) -> bool:
    return type(to_yaml_value(operand)) in (int, float, Decimal)
