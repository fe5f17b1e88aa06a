"""Converting a column of PostgreSQL's texts at once, so that the loops over it run in C."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rowtailor.events.event import Json

Converter = Callable[[str], Json]


@dataclass(frozen=True, slots=True)
class Conversion:
    one: Converter
    many: Callable[[Sequence[str]], Sequence[Json]] | None = None
    """Converts a whole column faster. If it raises ValueError, `one` is used instead."""
    is_eager: bool = False
    """Whether to convert at once, because a value can show that the schema is out of date."""

    def of_column(self, texts: Sequence[Any]) -> Sequence[Json]:
        if not all(texts) and None in texts:
            values = iter(self.of_column([text for text in texts if text is not None]))
            return [None if text is None else next(values) for text in texts]
        if self.many and texts:
            with suppress(ValueError):
                return self.many(texts)
        return list(map(self.one, texts))
