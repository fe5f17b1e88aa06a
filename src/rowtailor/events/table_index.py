"""Finding the few patterns that may mean a table, in a spec that has thousands."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from rowtailor.events.table import TableSchema, has_wildcard

T = TypeVar("T")


class TableIndex(Generic[T]):
    """An index of items by table pattern. The caller must still match what it finds."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._entries: dict[str | None, list[tuple[int, T]]] = defaultdict(list)
        for place, (pattern, item) in enumerate(entries):
            is_loose = has_wildcard(pattern.rpartition(".")[2])
            self._entries[None if is_loose else _ending(pattern)].append((place, item))

    def near(self, table: TableSchema | str) -> list[T]:
        """The items whose pattern is a glob, or ends like the table's name in any letter case."""
        names = [table] if isinstance(table, str) else [table.name or table.destination]
        if not isinstance(table, str) and table.later_name:
            names.append(table.later_name)
        found = (self._entries.get(key, ()) for key in {None, *map(_ending, names)})
        by_place = {place: item for entries in found for place, item in entries}
        return [by_place[place] for place in sorted(by_place)]


def _ending(name: str) -> str:
    """The last part of a name, as a destination would spell it."""
    return re.sub(r"[^\w-]", "_", name.rpartition(".")[2], flags=re.ASCII).lower()
