"""Whether one rule lets through only what another does, so that `review` can compare them."""

from dataclasses import dataclass

from rowtailor.compiler.event_filter import Condition
from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for
from rowtailor.events.types import FieldType
from rowtailor.steps.keep.operands import Mismatch, read_value
from rowtailor.steps.keep.rules import TEXT_TESTS, Rule

_SAME_WAY = ({"greater_than", "at_least"}, {"less_than", "at_most"})
_STRICT = ("greater_than", "less_than")


@dataclass(frozen=True, slots=True)
class TypedRule:
    rule: Rule
    type: FieldType

    def __str__(self) -> str:
        return str(self.rule)

    def implies(self, other: Condition) -> bool:
        if not isinstance(other, TypedRule) or other.rule.column != self.rule.column:
            return False
        ours, theirs = self.rule.operator, other.rule.operator
        if (ours, self.rule.operand) == (theirs, other.rule.operand):
            return True
        try:
            if ours == "is" or (ours == theirs and ours in TEXT_TESTS):
                return other._holds_for(self)
            if theirs == "is_not":
                return not self._holds_for(other)
            if any({ours, theirs} <= same_way for same_way in _SAME_WAY):
                return other._holds_for(self) or (ours in _STRICT and other._has_value_of(self))
        except (Mismatch, EventError):
            pass
        return False

    def _has_value_of(self, other: "TypedRule") -> bool:
        kind = codec_for(self.type).kind
        return bool(read_value(self.rule.operand, kind) == read_value(other.rule.operand, kind))

    def _holds_for(self, other: "TypedRule") -> bool:
        """Whether the other's own value passes this rule."""
        operand = other.rule.operand
        kind = "text" if self.rule.operator in TEXT_TESTS else codec_for(self.type).kind
        test, _ = self.rule.test_for(self.type)
        return bool(test(None if operand is None else read_value(operand, kind)))


def to_clauses(rule: Rule, type_: FieldType, may_split: bool) -> list[tuple[Condition, ...]]:
    """A rule as clauses of single values, so that a list and its items can be compared."""

    def each(operator: str) -> list[Condition]:
        singles = ({"column": rule.column, operator: value} for value in rule.operand)
        return [TypedRule(Rule.model_validate(single), type_) for single in singles]

    if rule.operator == "is_one_of":
        return [tuple(each("is"))]
    if rule.operator == "is_not_one_of" and may_split:
        return [(condition,) for condition in each("is_not")]
    return [(TypedRule(rule, type_),)]
