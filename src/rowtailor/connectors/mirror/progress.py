"""Marks that are written with the rows, and show that a mirror was restored or emptied.

With one writer they cost a batch no round trip. They have no `made_at`, and are never pruned.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rowtailor.capture.state import new_progress
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import (
    MARKS,
    Metadata,
    TableState,
    recent_mark_of,
    to_mark,
)
from rowtailor.connectors.mirror.recent_rows import has_other_rows
from rowtailor.connectors.mirror.rows import REMOVALS
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.sink import Delivery, Loss, SinkContext
from rowtailor.events.event import TRUNCATE
from rowtailor.events.table import to_destination

_FILLED, _EMPTIED = "filled", "emptied"
_REMOVING = frozenset({TRUNCATE, *REMOVALS})
_WITH_CONCURRENT_WRITERS = ("postgresql", "mysql")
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
        self._starts_afresh = True
        self.lost: set[str] = set()
        """The destinations of the tables of the last loss, until it is forgotten."""

    def resume(self, number: int | None) -> None:
        self.number, self._metadata.notes_rows = number, True
        self._starts_afresh = number is None

    def share(self, *, starts_afresh: bool) -> None:
        """In place of `resume`, for one of several workers. They store offsets, and no count."""
        self._metadata.notes_rows, self._metadata.ends_with_row = True, {}
        self._starts_afresh = starts_afresh

    def advance(self) -> None:
        """Call it in each transaction that writes rows, and `count` once that has committed."""
        if not (self._metadata.notes_rows and self._metadata.is_prepared):
            return
        self._starts_afresh = False
        if (ends_with_row := self._metadata.ends_with_row) is not None:
            self._note_own_rows(ends_with_row)
            return
        self._next = new_progress() if self.number is None else self.number + 1
        if self.number is None:
            self._database.upsert(MARKS, ["mark", "cells"], [(self._mark, str(self._next))])
        else:  # A mirror that holds an older number keeps it, and so still shows as behind.
            self._database.send(_to_update(self._mark, str(self.number), str(self._next)))

    def advance_alone(self) -> None:
        """A migration writes no row, and a backup from before it is behind all the same."""
        if self.number is not None and self._database.exists:
            with self._database.transaction():
                self.advance()
            self.count()

    def _note_own_rows(self, ends_with_row: dict[str, tuple[str, bool]]) -> None:
        """A worker can vouch only for the last row that it wrote. Others may be deleting the rest.

        The marks are locked only when they change, and in one order, so workers rarely wait.
        """
        database, tables = self._database, sorted(ends_with_row.items())
        ends_with_row.clear()
        for folded, (name, has_row) in tables:
            mark = _mark_of(folded)
            stored = database.run(f"SELECT cells FROM {MARKS.name} WHERE mark = '{mark}'")
            if has_row and not stored and database.has_rows(name):
                database.upsert(MARKS, ["mark", "cells"], [(mark, _FILLED)])
            elif stored and not has_row:
                database.send(_to_delete(mark))

    def count(self) -> None:
        self.number, self._next = self._next or self.number, None

    def note_tables(self, found: Iterable[Structure]) -> None:
        """The sink may have renamed or emptied these tables, or never have marked them."""
        database = self._database
        if not (self._metadata.notes_rows and database.exists):
            return
        if self._starts_afresh:  # No earlier loss counts.
            with database.transaction():
                states = self._metadata.states().items()
                forget_rows(database, [name for name, state in states if self._is_ours(state)])
                self.advance()
            self.count()
        # A lost table keeps its mark until its snapshot has been asked for.
        kept = [each for each in found if each.exists and each.state.destination not in self.lost]
        for group in _in_groups(kept):
            with database.transaction():
                for structure in group:
                    note_removal(structure)
                    note_rows(structure)

    def is_behind(self) -> bool:
        if self.number is None or not self._database.exists:
            return self.number is not None
        with self._database.transaction():
            stored = int(read_marks(self._database, [self._mark]).get(self._mark, 0))
        # It is ahead after a crash before the position was stored.
        self.number = max(self.number, stored)
        return stored < self.number

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        database = self._database
        if self._starts_afresh or not deliveries or not (database.refresh() or is_thorough):
            return None
        if self.is_behind():
            return Loss(deliveries, is_behind=True, has_rows=True)
        if not database.exists:
            return None
        with database.transaction():
            tables = self._tables_of(deliveries)
            marks = read_marks(database, [*map(_mark_of, tables), *map(recent_mark_of, tables)])
        emptied = [name for name in tables if marks.get(_mark_of(name)) == _EMPTIED]
        groups = _in_groups([name for name in tables if name not in emptied])
        self._turn += 1
        restored = []
        for group in groups if is_thorough or not groups else [groups[self._turn % len(groups)]]:
            with database.transaction():
                for name in group:
                    state, recent = tables[name][0], marks.get(recent_mark_of(name))
                    if _mark_of(name) in marks and not self._has_rows(state, name):
                        emptied.append(name)
                    elif (
                        state.has_lost_column
                        or (is_thorough and self._lacks_column(state))
                        or (recent and has_other_rows(database, state, recent))
                    ):
                        restored.append(name)
        names = [*emptied, *restored]
        lost = {each.table.name: each for name in names for each in tables[name][1]}
        self.lost = {tables[name][0].destination for name in names}
        self.lost |= {each.table.destination for each in lost.values()}  # As after a rename.
        return Loss(list(lost.values()), is_behind=False, has_rows=bool(restored)) if lost else None

    def forget_loss(self, loss: Loss) -> None:
        if loss.is_behind:
            self._metadata.forget()
            self._metadata.prepare()
            self.number, self._starts_afresh = None, True
            self.note_tables(())
        else:
            with self._database.transaction():
                tables = self._tables_of(loss.deliveries).items()
                lost = {
                    name: state for name, (state, _) in tables if state.destination in self.lost
                }
                forget_rows(self._database, lost)
                for name, state in lost.items():
                    if state.has_lost_column:
                        state.has_lost_column = False
                        self._metadata.save(name, state)
        self.lost = set()

    def _tables_of(
        self, deliveries: Sequence[Delivery]
    ) -> dict[str, tuple[TableState, list[Delivery]]]:
        """By folded name: each table's state, and the deliveries that it is for."""
        by_destination = {
            to_destination(self._pipeline, name): each
            for each in deliveries
            for name in each.table.former_names
        } | {each.table.destination: each for each in deliveries}
        by_name = {each.table.name: each for each in deliveries if each.table.is_shared}

        def deliveries_for(state: TableState) -> list[Delivery]:
            own = [by_destination.get(state.destination)]
            is_shared = state.parts and self._is_ours(state)
            return list(filter(None, map(by_name.get, state.parts) if is_shared else own))

        return {
            folded: (state, found)
            for folded, state in self._metadata.states().items()
            if (found := deliveries_for(state)) and not state.is_outgrown
        }

    def _is_ours(self, state: TableState) -> bool:
        owner = state.owner
        return owner is not None and (owner.pipeline, owner.environment) == self._owner

    def _lacks_column(self, state: TableState) -> bool:
        """Whether someone has dropped or renamed a column that holds the source's values."""
        found = self._database.find(state.name) if state.identity and not state.renaming else None
        present = {name.lower() for name in found.sql_types} if found else None
        filled = (name.lower() for name in state.columns if state.is_filling(name))
        return present is not None and not present.issuperset(filled)

    def _has_rows(self, state: TableState, folded_name: str) -> bool:
        """A crash may have cut the table's rename short."""
        names = filter(None, (state.name or folded_name, state.moving_to))
        name = next(filter(self._database.has_table, names), None)
        return name is not None and self._database.has_rows(name)


def _in_groups(tables: list[T]) -> list[list[T]]:
    """PostgreSQL has room for only so many locks in one transaction."""
    return [tables[n : n + _TABLES_PER_GROUP] for n in range(0, len(tables), _TABLES_PER_GROUP)]


@contextmanager
def noting_rows(structure: Structure, ops: Sequence[str]) -> Iterator[None]:
    """Wrap a write. It is checked first, since its rows would hide that the table was empty."""
    database, mark = structure.database, _mark_of(structure.fold(structure.name))
    is_empty, ends_with_row = (
        f"NOT EXISTS ({_first_row(structure)})",
        structure.metadata.ends_with_row,
    )
    # In MySQL the update locks the mark in any case, so other workers would have to take turns.
    query = f"SELECT 1 FROM {MARKS.name} WHERE mark = '{mark}' AND {is_empty}"
    if ends_with_row is None or database.run(query):
        database.send(f"{_to_update(mark, _FILLED, _EMPTIED)} AND {is_empty}")
    yield
    if ends_with_row is not None and database.dialect in _WITH_CONCURRENT_WRITERS:
        ends_with_row[structure.fold(structure.name)] = structure.name, ops[-1] not in _REMOVING
        return
    note_rows(structure)
    if not _REMOVING.isdisjoint(ops):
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
    delete = _to_delete(_mark_of(structure.fold(structure.name)))
    structure.database.send(f"{delete} AND NOT EXISTS ({_first_row(structure)})")


def forget_rows(database: Database, folded_names: Collection[str]) -> None:
    if folded_names:
        marks = *map(_mark_of, folded_names), *map(recent_mark_of, folded_names)
        database.send(f"DELETE FROM {MARKS.name} WHERE {_is_among(marks)}")


def move_mark(database: Database, old: str, new: str) -> None:
    """A table is renamed. These are its folded names."""
    if old == new:
        return
    forget_rows(database, [new])
    database.send(
        f"UPDATE {MARKS.name} SET mark = '{_mark_of(new)}' WHERE mark = '{_mark_of(old)}'"
    )


def read_marks(database: Database, marks: Collection[str]) -> dict[str, str]:
    if not (marks and database.has_table(MARKS.name)):
        return {}
    return dict(database.run(f"SELECT mark, cells FROM {MARKS.name} WHERE {_is_among(marks)}"))


def _mark_of(folded_name: str) -> str:
    return to_mark("rows", folded_name)


def _is_among(marks: Iterable[str]) -> str:
    return "mark IN ('" + "', '".join(marks) + "')"


def _to_update(mark: str, old: str, new: str) -> str:
    return f"UPDATE {MARKS.name} SET cells = '{new}' WHERE mark = '{mark}' AND cells = '{old}'"


def _to_delete(mark: str) -> str:
    return f"DELETE FROM {MARKS.name} WHERE mark = '{mark}' AND cells = '{_FILLED}'"


def _first_row(structure: Structure) -> str:
    return f"SELECT 1 AS one FROM {structure.database.quote(structure.name)} LIMIT 1"
