"""Many rows' values, a column at a time, so that the loops over them run in C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rowtailor.events.event import Json

ROWS_AT_ONCE = 256
"""Few enough for their values to stay in the processor's cache."""


class WithNulls(list[str | None]):
    """A column that is not all text."""


Column = Sequence[str] | WithNulls
Converter = Callable[[str], Json]


@dataclass(frozen=True, slots=True)
class Conversion:
    one: Converter
    many: Callable[[Sequence[str]], Sequence[Json]] | None = None
    """A quicker way to the same values. It raises ValueError to leave a column to `one`."""

    def of_column(self, column: Column) -> Sequence[Json]:
        one = self.one
        if isinstance(column, WithNulls):
            return [None if text is None else one(text) for text in column]
        try:
            return self.many(column) if self.many else list(map(one, column))
        except ValueError:
            return list(map(one, column))
