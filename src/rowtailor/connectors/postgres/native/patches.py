"""Brings a chunk's rows up to date with the delivered changes that its query did not see.

Dropping such a row would lose the large values that its updates left out. Rows are matched by the
text of their key, which is the same in a COPY and in the stream.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.native.changes import Tuple
from rowtailor.connectors.postgres.native.pgoutput import NULL, UNCHANGED, Column, WithUnchanged
from rowtailor.connectors.postgres.native.recent import Run
from rowtailor.events.event import DELETE, INSERT, TOMBSTONE, TRUNCATE

Cells = dict[str, str | None]
Match = tuple[Any, ...]
"""A row's texts in the columns that identify it. Without a key, several rows can share them."""


class CannotPatch(Exception):
    """The changes do not tell which rows they are of."""


@dataclass(slots=True)
class _Row:
    was: Match | None
    """As the chunk has it, or None if it is newer than the chunk."""
    old_key: Match | None = None
    now: Match | None = None
    """None if it is deleted."""
    cells: Cells = field(default_factory=dict)
    is_applied: bool = False


class Patches:
    def __init__(
        self, names: Sequence[str], identity: Sequence[str], key: Sequence[str], runs: Iterable[Run]
    ) -> None:
        """`names` are the chunk's columns. Of those, `identity` tell a row, and `key` its place."""
        self._places = {name: place for place, name in enumerate(names)}
        self._identity, self._key = identity, key
        self._unapplied: dict[Match, list[_Row]] = defaultdict(list)
        self._live: dict[Match, list[_Row]] = defaultdict(list)
        for decoder, changes in runs:
            sent, known = decoder.mapping.cells, decoder.table.identity
            knows_old = bool(identity) and (known is None or known >= set(identity))
            for *_, op, new, old in changes:
                if op == TOMBSTONE or (op == DELETE and old and old.other_key):
                    continue  # The insert of a key change has the old row too.
                was = (old.before or old.other_key) if old else None if op == INSERT else new
                if op == TRUNCATE or (was and not knows_old):
                    raise CannotPatch
                self._change(self._to_cells(sent, was), self._to_cells(sent, new))

    def _to_cells(self, sent: Sequence[str], row: Tuple | None) -> Cells | None:
        if row is None:
            return None
        cells = zip(sent, pgoutput.read_row(row), strict=True)
        return {
            name: None if cell == NULL else str(cell)
            for name, cell in cells
            if cell != UNCHANGED and name in self._places
        }

    def _change(self, old: Cells | None, new: Cells | None) -> None:
        if old is None:
            row = _Row(None)
        elif same := self._live.get(was := self._to_match(old)):
            row = same.pop()
        else:
            self._unapplied[was].append(row := _Row(was, self._to_key(old)))
        row.cells |= new or {}
        row.now = None if new is None else self._to_match(row.cells)
        if row.now is not None:
            self._live[row.now].append(row)

    def _to_match(self, cells: Cells) -> Match:
        return tuple(map(cells.get, self._identity))

    def _to_key(self, cells: Cells) -> Match:
        return tuple(map(cells.get, self._key))

    def apply(self, columns: list[Any], count: int) -> int:
        """Change the columns in place. Gives how many rows are left."""
        if not self._unapplied:
            return count
        matches = zip(*(columns[self._places[name]] for name in self._identity), strict=True)
        deleted = set()
        for index, match in [each for each in enumerate(matches) if each[1] in self._unapplied]:
            if rows := self._unapplied[match]:
                row = rows.pop()
                row.is_applied = True
                if row.now is None:
                    deleted.add(index)
                for name, cell in row.cells.items():
                    columns[self._places[name]][index] = cell
        if deleted:
            columns[:] = ([c for n, c in enumerate(each) if n not in deleted] for each in columns)
        return count - len(deleted)

    def new_keys(self, *, is_applied: bool) -> list[Match]:
        """The keys of the rows that were inserted or got another key, in the chunk or not."""
        live = ((self._to_key(row.cells), row) for rows in self._live.values() for row in rows)
        return [key for key, row in live if row.old_key != key and row.is_applied == is_applied]

    def inserted(self) -> tuple[list[Column], int]:
        """The rows that are newer than the chunk, and their count."""
        rows = [row.cells for rows in self._live.values() for row in rows if row.was is None]
        names = self._places
        return [WithUnchanged(row.get(n, UNCHANGED) for row in rows) for n in names], len(rows)
