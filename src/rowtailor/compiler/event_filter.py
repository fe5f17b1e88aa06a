"""Which events a step lets through, in a form that two specs can be compared by."""

from dataclasses import dataclass, field
from typing import Protocol

from rowtailor.events.event import OPERATIONS

TOMBSTONES = "tombstone"
LEAVING = "leave"
"""The kind of the delete that is sent when a row stops matching a filter."""
ALL_KINDS = frozenset({*OPERATIONS, TOMBSTONES, LEAVING})
DELETES = frozenset({"delete", TOMBSTONES})
_DIFFER_IN_SNAPSHOTS = ("op", "before", "source.snapshot")


class Condition(Protocol):
    def implies(self, other: "Condition") -> bool:
        """Whether `other` holds whenever this condition does. False if that is not known."""


@dataclass(frozen=True, slots=True)
class EventFilter:
    kinds: frozenset[str] = ALL_KINDS
    clauses: tuple[tuple[Condition, ...], ...] = ()
    """A row passes if, in each clause, one condition holds."""

    @property
    def inputs(self) -> set[str]:
        """What its templates read beside columns."""
        conditions = (each for clause in self.clauses for each in clause)
        return set().union(*(c.inputs for c in conditions if isinstance(c, TemplateCondition)))

    @property
    def drops_deletes(self) -> bool:
        """If so, a mirror is meant to keep deleted rows, which a snapshot would remove."""
        return "insert" in self.kinds and self.kinds.isdisjoint(DELETES)

    @property
    def passes_snapshots(self) -> bool:
        """Whether a row that passes as a change also passes as a snapshot row."""
        return "snapshot" in self.kinds and self.inputs.isdisjoint(_DIFFER_IN_SNAPSHOTS)

    @property
    def follows_rows(self) -> bool:
        """Whether a row's update and its delete pass alike, by the row's values alone."""
        inputs = {each.partition(".")[0] for each in self.inputs}
        return {"update", "delete"} <= self.kinds and inputs.isdisjoint(("op", "before"))

    def then(self, later: "EventFilter") -> "EventFilter":
        return EventFilter(self.kinds & later.kinds, self.clauses + later.clauses)

    def unproven(self, other: "EventFilter") -> list[str]:
        """The other's clauses that a row could fail although it passes here."""
        return [
            " or ".join(map(str, theirs))
            for theirs in other.clauses
            if not any(
                all(any(map(condition.implies, theirs)) for condition in ours)
                for ours in self.clauses
            )
        ]


@dataclass(frozen=True, slots=True)
class TemplateCondition:
    normal_form: object
    source: str = field(compare=False)
    inputs: frozenset[str] = field(compare=False)

    def implies(self, other: Condition) -> bool:
        return self == other

    def __str__(self) -> str:
        return self.source
