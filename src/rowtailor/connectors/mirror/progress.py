"""Marks that are written with the rows, and show that a mirror was restored or emptied.

Writing them reads nothing back, so they cost a batch no round trip. They have no `made_at`, and are
never pruned.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rowtailor.capture.state import new_progress
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import MARKS, Metadata, TableState, to_mark
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.sink import Delivery, Loss, SinkContext
from rowtailor.events.table import to_destination

_FILLED, _EMPTIED = "filled", "emptied"
_TABLES_PER_GROUP = 100
T = TypeVar("T")


class Progress:
    """Counts a pipeline's transactions, in the mirror and in memory, and compares the two."""

    def __init__(self, database: Database, metadata: Metadata, context: SinkContext) -> None:
        self._database, self._metadata, self._pipeline = database, metadata, context.pipeline
        self._owner = context.pipeline, context.environment
        self._mark = to_mark("progress", *self._owner)
        self.number: int | None = None
        """What the mirror should hold at least. If None, the next transaction starts a count."""
        self._next: int | None = None
        self._turn = 0
        self._emptied: list[str] = []
        """The folded names of the tables of the last loss."""

    def resume(self, number: int | None) -> None:
        self.number, self._metadata.notes_rows = number, True

    def advance(self) -> None:
        """Call it in each transaction that writes rows, and `count` once that has committed."""
        if not (self._metadata.notes_rows and self._metadata.is_prepared):
            return
        self._next = new_progress() if self.number is None else self.number + 1
        if self.number is None:
            self._database.upsert(MARKS, ["mark", "cells"], [(self._mark, str(self._next))])
        else:  # A mirror that holds an older number keeps it, and so still shows as behind.
            self._database.send(_to_update(self._mark, str(self.number), str(self._next)))

    def count(self) -> None:
        self.number, self._next = self._next or self.number, None

    def note_tables(self, found: Iterable[Structure]) -> None:
        """The sink may have renamed or emptied these tables, or never have marked them."""
        database = self._database
        if not (self._metadata.notes_rows and database.exists):
            return
        if self.number is None:  # The pipeline starts afresh, so no earlier loss counts.
            with database.transaction():
                states = self._metadata.states().items()
                forget_rows(database, [name for name, state in states if self._is_ours(state)])
                self.advance()
            self.count()
        for group in _in_groups([each for each in found if each.exists]):
            with database.transaction():
                for structure in group:
                    note_removal(structure)
                    note_rows(structure)

    def is_behind(self) -> bool:
        if self.number is None or not self._database.exists:
            return self.number is not None
        with self._database.transaction():
            stored = int(_read(self._database, [self._mark]).get(self._mark, 0))
        # It is ahead after a crash before the position was stored.
        self.number = max(self.number, stored)
        return stored < self.number

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        database = self._database
        if self.number is None or not deliveries or not (database.refresh() or is_thorough):
            return None
        if self.is_behind():
            return Loss(deliveries, is_behind=True)
        with database.transaction():
            tables = self._tables_of(deliveries)
            marks = _read(database, list(map(_mark_of, tables)))
        emptied = [name for name in tables if marks.get(_mark_of(name)) == _EMPTIED]
        groups = _in_groups([name for name in tables if marks.get(_mark_of(name)) == _FILLED])
        self._turn += 1
        for group in groups if is_thorough or not groups else [groups[self._turn % len(groups)]]:
            with database.transaction():
                emptied += (name for name in group if not self._has_rows(tables[name][0]))
        self._emptied = emptied
        return Loss([tables[name][1] for name in emptied], is_behind=False) if emptied else None

    def forget_loss(self, loss: Loss) -> None:
        if loss.is_behind:
            self._metadata.forget()
            self._metadata.prepare()
            self.number = None
            self.note_tables(())
        else:
            with self._database.transaction():
                forget_rows(self._database, self._emptied)

    def _tables_of(self, deliveries: Sequence[Delivery]) -> dict[str, tuple[str, Delivery]]:
        """By folded name: each table's name in the mirror, and the delivery that it is for."""
        by_destination = {
            to_destination(self._pipeline, name): each
            for each in deliveries
            for name in each.table.former_names
        } | {each.table.destination: each for each in deliveries}
        return {
            folded: (state.name or folded, by_destination[state.destination])
            for folded, state in self._metadata.states().items()
            if state.destination in by_destination and not state.is_outgrown
        }

    def _is_ours(self, state: TableState) -> bool:
        owner = state.owner
        return owner is not None and (owner.pipeline, owner.environment) == self._owner

    def _has_rows(self, name: str) -> bool:
        return self._database.has_table(name) and self._database.has_rows(name)


def _in_groups(tables: list[T]) -> list[list[T]]:
    """PostgreSQL has room for only so many locks in one transaction."""
    return [tables[n : n + _TABLES_PER_GROUP] for n in range(0, len(tables), _TABLES_PER_GROUP)]


@contextmanager
def noting_rows(structure: Structure, *, may_remove: bool) -> Iterator[None]:
    """Wrap a write. It is checked first, since its rows would hide that the table was empty."""
    update = _to_update(_mark_of(structure.fold(structure.name)), _FILLED, _EMPTIED)
    structure.database.send(f"{update} AND NOT EXISTS ({_first_row(structure)})")
    yield
    note_rows(structure)
    if may_remove:
        note_removal(structure)


def note_rows(structure: Structure) -> None:
    mark = _mark_of(structure.fold(structure.name))
    structure.database.send(
        f"INSERT INTO {MARKS.name} (mark, cells) SELECT '{mark}', '{_FILLED}'"
        f" FROM ({_first_row(structure)}) AS first_row"
        f" WHERE NOT EXISTS (SELECT 1 FROM {MARKS.name} WHERE mark = '{mark}')"
    )


def note_removal(structure: Structure) -> None:
    """The sink itself may have removed the table's last row."""
    structure.database.send(
        f"DELETE FROM {MARKS.name} WHERE mark = '{_mark_of(structure.fold(structure.name))}'"
        f" AND cells = '{_FILLED}' AND NOT EXISTS ({_first_row(structure)})"
    )


def forget_rows(database: Database, folded_names: Collection[str]) -> None:
    if folded_names:
        database.send(f"DELETE FROM {MARKS.name} WHERE {_is_among(map(_mark_of, folded_names))}")


def _read(database: Database, marks: Collection[str]) -> dict[str, str]:
    if not (marks and database.has_table(MARKS.name)):
        return {}
    return dict(database.run(f"SELECT mark, cells FROM {MARKS.name} WHERE {_is_among(marks)}"))


def _mark_of(folded_name: str) -> str:
    return to_mark("rows", folded_name)


def _is_among(marks: Iterable[str]) -> str:
    return "mark IN ('" + "', '".join(marks) + "')"


def _to_update(mark: str, old: str, new: str) -> str:
    return f"UPDATE {MARKS.name} SET cells = '{new}' WHERE mark = '{mark}' AND cells = '{old}'"


def _first_row(structure: Structure) -> str:
    return f"SELECT 1 AS one FROM {structure.database.quote(structure.name)} LIMIT 1"
