"""Renames a mirror's tables and columns, with all that the sink has recorded under their names.

MySQL commits each ALTER TABLE. So a rename is recorded first, and can be finished after a crash.
"""

import logging
from collections.abc import Callable, Mapping
from itertools import count
from uuid import uuid4

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import Metadata, TableState, seen_name_of, stale_name_of
from rowtailor.connectors.mirror.naming import Naming
from rowtailor.connectors.mirror.ownership import Ownership
from rowtailor.connectors.mirror.progress import move_mark
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

_OLD = "__old"
_LONGEST_STEM = 50
"""In bytes. PostgreSQL's names have 63."""


def spare_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """The name for a column or table that has to make way for another."""
    stem = name.encode()[:_LONGEST_STEM].decode(errors="ignore")
    names = (f"{stem}{_OLD}{number if number > 1 else ''}" for number in count(1))
    return next(each for each in names if not is_taken(each))


def rename_column(structure: Structure, old: str, new: str) -> None:
    with structure.changing():
        if structure.is_key(old) and structure.state.sweep:
            structure.state.needs_snapshot = True
            structure.drop_key_lists()
        structure.state.renaming = old, new
        structure.save()
        finish_renaming(structure)
    log.info('Renamed "%s" to "%s" in the mirror of %s.', old, new, structure.subject)


def finish_renaming(structure: Structure) -> None:
    state, database = structure.state, structure.database
    if state.renaming is None:
        return
    old, new = state.renaming
    if structure.has_column(old):
        table, names = database.quote(structure.name), map(database.quote, (old, new))
        database.run(f"ALTER TABLE {table} RENAME COLUMN {' TO '.join(names)}")

    def renamed(name: str) -> str:
        return new if structure.fold(name) == structure.fold(old) else name

    state.key = tuple(map(renamed, state.key))
    state.columns = {renamed(name): each for name, each in state.columns.items()}
    state.lineage.columns = {renamed(name): each for name, each in state.lineage.columns.items()}
    state.lineage.adopted = list(map(renamed, state.lineage.adopted))
    if identity := state.identity:
        identity.columns = {renamed(name): each for name, each in identity.columns.items()}
    structure.metadata.rename_values(structure.name, {old: new})
    state.renaming = None
    structure.save()
    structure.load()


class TableRenames:
    """Call its methods outside a transaction, while no table is open."""

    def __init__(
        self, database: Database, metadata: Metadata, naming: Naming, ownership: Ownership
    ) -> None:
        self._database, self._metadata, self._ownership = database, metadata, ownership
        self._fold = naming.fold
        self._states: dict[str, TableState] = {}
        """The pipeline's own, by folded name."""

    def follow(self, wanted: Mapping[str, TableSchema], recorded: Mapping[str, TableState]) -> None:
        """Give each of these names to the mirror's table that holds that table of the source."""
        self._states = {n: s for n, s in recorded.items() if self._ownership.is_ours(s)}
        for unfinished in [each for each in self._states.values() if each.moving_to]:
            self._move(unfinished, unfinished.moving_to)
        names = {table.table_id: name for name, table in wanted.items() if table.table_id}
        holders = {s.identity.id: s for s in self._states.values() if s.identity}
        moving = {}
        for name, table in wanted.items():
            state = holders.get(table.table_id or "")
            if state is None or state is self._states.get(self._fold(name)):
                continue
            if state.destination == table.destination:  # The spec has chosen another name for it.
                self._forget(state)
            elif self._is_intact(state):
                moving[name] = state
        for name, table in wanted.items():
            occupant = self._states.get(self._fold(name))
            if occupant and table.table_id and self._is_in_the_way(occupant, table, name in moving):
                self._make_way(
                    occupant, is_wanted=occupant.identity and occupant.identity.id in names
                )
        for name, state in moving.items():
            self._move(state, name)
        for name, table in wanted.items():
            state = self._states.get(self._fold(name))
            is_same = state and state.identity and state.identity.id == table.table_id
            if state and is_same and state.destination != table.destination:
                with self._database.transaction(changes_tables=True):
                    state.destination = table.destination
                    self._metadata.save(self._fold(name), state)

    def will_change(self, state: TableState, table: TableSchema) -> bool:
        """Whether `follow` gives another table or destination to the name that has this state."""
        if not (table.table_id and self._ownership.is_ours(state)):
            return False
        if state.identity and state.identity.id == table.table_id:
            return state.destination != table.destination or bool(state.moving_to)
        return self._is_in_the_way(state, table, is_claimed=False) or bool(state.moving_to)

    def replace(self, state: TableState) -> None:
        """Move a table aside, and have a snapshot fill a new one of its name."""
        self._make_way(state, is_wanted=False, needs_snapshot=True)

    def _is_in_the_way(self, occupant: TableState, table: TableSchema, is_claimed: bool) -> bool:
        identity = occupant.identity
        if identity is None or not identity.is_comparable(table.table_id or ""):
            return is_claimed
        return identity.id != table.table_id

    def _make_way(self, state: TableState, is_wanted: object, needs_snapshot: bool = False) -> None:
        database, name = self._database, state.name
        if not self._is_intact(state):
            self._forget(state)
            return
        with database.transaction():
            spare = spare_name(
                name, lambda n: self._fold(n) in self._states or database.has_table(n)
            )
        if not is_wanted:
            state.identity, state.needs_snapshot = None, needs_snapshot
            log.warning(
                'The mirror\'s table "%s" is kept as "%s", and a new one is made.', name, spare
            )
        self._move(state, spare)

    def _is_intact(self, state: TableState) -> bool:
        with self._database.transaction():
            found = self._database.find(state.name)
            return found is not None and not self._ownership.is_replaced(state.name, state, found)

    def _forget(self, state: TableState) -> None:
        """If this table is ever written again, it has missed changes."""
        state.identity, state.needs_snapshot = None, True
        with self._database.transaction(changes_tables=True):
            self._metadata.save(self._fold(state.name), state)

    def _move(self, state: TableState, new: str) -> None:
        database, metadata, fold, old = self._database, self._metadata, self._fold, state.name
        metadata.prepare()
        with database.transaction(changes_tables=True):
            for name in (old, new):
                self._ownership.require_not_captured(name, state)
            is_there = database.has_table(old)
            if is_there and database.has_table(new):
                # It is another's. The claim to it fails, or adopts it.
                state.identity, state.moving_to = None, ""
                metadata.save(fold(old), state)
                return
            state.moving_to = new
            state.needs_snapshot |= state.identity is not None and state.sweep is not None
            state.sweep = None
            metadata.save(fold(old), state)
            for key_list in (seen_name_of(fold(old)), stale_name_of(fold(old))):
                database.drop(key_list)
            if is_there:
                database.run(f"ALTER TABLE {database.quote(old)} RENAME TO {database.quote(new)}")
            metadata.rename_values(old, {}, new)
            metadata.delete(fold(old))
            move_mark(database, fold(old), fold(new))
            if state.needs_snapshot and state.identity is None:
                fresh = TableState(state.destination, uuid4().hex, needs_snapshot=True)
                metadata.save(fold(old), fresh)
            if state.identity is None:  # No event may find its way here any more.
                state.destination, state.needs_snapshot = f"{state.destination}{_OLD}", False
            state.name, state.moving_to = new, ""
            metadata.save(fold(new), state)
        self._states.pop(fold(old), None)
        self._states[fold(new)] = state
        if state.identity:
            log.info('Renamed the mirror\'s table "%s" to "%s".', old, new)
