"""Where each field of a shaped row comes from."""

from dataclasses import dataclass, replace
from typing import Any

from rowtailor.events.types import FieldType

Derivation = tuple[tuple[Any, ...], ...]
ORIGIN = "column"
"""In a derivation, `(ORIGIN, name)` is a column of the table."""
PUT = "put"
"""In a derivation, `(PUT, path, ...)` says that a value was put at that path in the field."""


@dataclass(frozen=True, slots=True)
class Column:
    """A field of the row, and its lineage."""

    type: FieldType
    origins: frozenset[str] = frozenset()
    """The table's columns that the value comes from."""
    is_masked: bool = False
    derivation: Derivation = ()
    """How the value is made. Fields with equal derivations hold equal values."""
    is_blanked: bool = False
    """Whether it is optional only because the row before a change may lack it."""

    def derived_by(self, *treatment: object) -> "Column":
        return replace(self, derivation=(*self.derivation, treatment))

    def member(self, name: str) -> "Column":
        """One field of this struct. Its derivation leaves out what was put in the other fields."""
        derivation = tuple(
            (PUT, part[1][1:], *part[2:]) if part[0] == PUT else part
            for part in self.derivation
            if part[0] != PUT or part[1][:1] in ((), (name,))
        )
        return replace(
            self,
            type=self.type.fields[name],
            derivation=(*derivation, ("member", name)),
            is_blanked=False,
        )
