"""Digests of the last rows that changed in a table, which show that it was restored alone.

Any backup lacks a table's latest changes, while the sink's own tables still count them. The digests
are taken every few seconds and at a run's end, so a batch reads nothing back for them. One is given
up when its row is written again, and all are when the table's state is saved.
"""

import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import MARKS, TableState, recent_mark_of, to_mark
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import SNAPSHOT

_VERSION = 1
_MOST_NEW, _MOST_KEPT = 8, 16
_LARGEST_ROW = 100_000
"""Of a row with more bytes, only its presence is noted."""
_ABSENT, _PRESENT = "", "present"


class _Digests(msgspec.Struct, array_like=True):
    version: int = _VERSION
    columns: str = ""
    """A digest of the columns that were read."""
    rows: list[tuple[tuple[Any, ...], str]] = []
    """Each row's key and digest, the oldest first."""

    def to_text(self) -> str:
        return b64encode(msgspec.msgpack.encode(self)).decode()


class RecentRows:
    def __init__(self, structure: Structure) -> None:
        self._structure, self._database = structure, structure.database
        self._mark = recent_mark_of(structure.fold(structure.name))
        self._stored: _Digests | None = None
        self._written: set[SqlRow] = set()
        """The stored rows that were written since, perhaps in a transaction that failed."""
        self._new: list[SqlRow] = []
        self.stored_at = 0.0

    @property
    def is_due(self) -> bool:
        state = self._structure.state
        return bool(self._new) and not (state.snapshot or state.sweep)

    def load(self) -> None:
        """Call it before each write, outside its transaction."""
        if self._stored is None and not self._structure.state.snapshot:
            with self._database.transaction():
                self._stored = _read(self._database, self._mark)

    def note(self, rows: Rows, table: Table) -> None:
        """Call it in the transaction that writes them. A snapshot's rows may be as in a backup."""
        are_changes = rows.ops[-1] != SNAPSHOT
        stored = {key for key, _ in self._stored.rows} if self._stored else set()
        if not (stored or are_changes):
            return
        try:
            keys = rows.converted_keys(self._database, table)
        except RowtailorError:  # PostgreSQL takes some keys only in its own text.
            self._give_up(stored)
            return
        self._give_up(stored.intersection(keys))
        if are_changes:
            self._new = [*self._new, *keys[-_MOST_NEW:]][-_MOST_NEW:]

    def note_inserts(self, records: RecordBatch, table: Table) -> None:
        """As `note`, for rows that were not there. It is spared converting all of their keys."""
        if self._stored:
            self._give_up({key for key, digest in self._stored.rows if digest == _ABSENT})
        if records.ops[-1] != SNAPSHOT:
            self.note(Rows(records.table, records.take([len(records) - 1])), table)

    def _give_up(self, keys: set[SqlRow]) -> None:
        if keys and self._stored:
            self._written |= keys
            rows = [each for each in self._stored.rows if each[0] not in self._written]
            text = _Digests(_VERSION, self._stored.columns, rows).to_text()
            self._database.send(
                f"UPDATE {MARKS.name} SET cells = '{text}' WHERE mark = '{self._mark}'"
            )

    def store(self) -> None:
        database, keys, self._new = self._database, list(filter(_is_storable, self._new)), []
        self._stored, self._written, self.stored_at = None, set(), time.monotonic()
        with database.transaction():
            if not (keys and (table := _readable_part(database, self._structure.state))):
                return
            old, columns = _read(database, self._mark), to_mark(*table.columns)
            rows = dict(old.rows if old.columns == columns else ())
            rows |= {k: d for k, d in _digests_of(database, table, keys).items() if k not in rows}
            new = _Digests(_VERSION, columns, list(rows.items())[-_MOST_KEPT:])
            database.upsert(MARKS, ["mark", "cells"], [(self._mark, new.to_text())])
        self._stored = new


def has_other_rows(database: Database, state: TableState, text: str) -> bool:
    """Whether a table's rows differ from the digests in its mark. Call it in a transaction."""
    stored, table = _parse(text), _readable_part(database, state)
    if not (table and stored.rows and stored.columns == to_mark(*table.columns)):
        return False
    now = _digests_of(database, table, [key for key, _ in stored.rows])
    differs = any(
        bool(now[key]) != bool(was) if _PRESENT in (now[key], was) else now[key] != was
        for key, was in stored.rows
    )
    # A restore keeps the tag. Another table in its place is refused, or adopted.
    return differs and (not state.tag or database.has_tag(state.name, state.tag))


def _is_storable(key: SqlRow) -> bool:
    """A stored key has to equal the one that a later write has."""
    try:
        return bool(msgspec.msgpack.decode(msgspec.msgpack.encode(key)) == list(key))
    except (TypeError, OverflowError, UnicodeError):
        return False


def _readable_part(database: Database, state: TableState) -> Table | None:
    """The table, without the columns that the user has dropped or given another type."""
    found, whole = database.find(state.name), state.to_table()
    present = {name.lower(): type_ for name, type_ in found.sql_types.items()} if found else {}
    columns = {
        name: type_
        for name, type_ in state.columns.items()
        if present.get(name.lower()) == database.sql_type(whole, name)
    }
    has_key = state.key and columns.keys() >= set(state.key)
    has_end = not whole.end or whole.end in present
    return replace(whole, columns=columns) if has_key and has_end else None


def _digests_of(database: Database, table: Table, keys: Sequence[SqlRow]) -> dict[SqlRow, str]:
    columns = table.other_columns
    if columns and database.largest_row(table, columns, keys) > _LARGEST_ROW:
        columns = []
    rows = database.fetch(table, columns, keys)
    digests = {key: to_mark(repr(row))[:16] if row else _PRESENT for key, row in rows.items()}
    return {key: digests.get(key, _ABSENT) for key in keys}


def _read(database: Database, mark: str) -> _Digests:
    found = database.run(f"SELECT cells FROM {MARKS.name} WHERE mark = '{mark}'")
    return _parse(found[0][0]) if found else _Digests()


def _parse(text: str) -> _Digests:
    stored = msgspec.msgpack.decode(b64decode(text), type=_Digests)
    return stored if stored.version == _VERSION else _Digests()
