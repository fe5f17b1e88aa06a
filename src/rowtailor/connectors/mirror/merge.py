"""Applies a record batch to a table with a key. Only the last state of each row is written."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import add

from rowtailor.connectors.mirror.commits import commits_of, now, time_writer
from rowtailor.connectors.mirror.key_changes import KeyChanges, filled
from rowtailor.connectors.mirror.modes import DELETED_AT, SYNCED_AT
from rowtailor.connectors.mirror.rows import REMOVALS
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.batch import RecordBatch
from rowtailor.events.unavailable import UNAVAILABLE


def with_own_values(
    structure: Structure, table: Table, rows: Sequence[SqlRow]
) -> tuple[Table, Sequence[SqlRow]]:
    """The table and its rows with the mode's columns, for rows that are current."""
    if not (own := structure.mode.columns):
        return table, rows
    synced_at = time_writer(structure.database)(now())
    values = tuple(synced_at if name == SYNCED_AT else None for name in own)
    return structure.mode.all_rows(table), [row + values for row in rows]


class Merge:
    def __init__(
        self, structure: Structure, table: Table, records: RecordBatch, *, is_whole: bool
    ) -> None:
        """`is_whole` says that no image has an unavailable value."""
        self.lacking: set[SqlRow] = set()
        """The keys of the rows that came with unavailable values which the mirror did not have."""
        self._structure, self._database, self._table = structure, structure.database, table
        self._records, self._is_whole = records, is_whole
        self._rows: dict[SqlRow, SqlRow] = {}
        self._removed: set[SqlRow] = set()

    def fold(self, keys: list[SqlRow], images: list[SqlRow], changes: KeyChanges) -> None:
        """Work out each row's last state. There is an image for each record that is no removal."""
        ops = self._records.ops
        if self._is_whole and len(images) == len(ops) and not changes.inserts:
            self._rows = dict(zip(keys, images, strict=True))
            return
        rows, removed, next_image = self._rows, self._removed, iter(images).__next__

        def current(key: SqlRow) -> SqlRow | None:
            stored = None if key in removed else changes.stored.get(key)
            return filled(rows[key], stored) if key in rows else stored

        for index, (op, key) in enumerate(zip(ops, keys, strict=True)):
            if op in REMOVALS:
                if index in changes.deletes:
                    changes.save_old_row(index, current(key))
                self._remove(index, key)
            elif index in changes.inserts:
                rows[key] = changes.complete_new_row(index, next_image(), current)
            elif key in rows:
                rows[key] = filled(next_image(), rows[key])
            else:
                rows[key] = next_image()
            if changes.maybe_stale:
                changes.maybe_stale.discard(key)
        changes.save()

    def _remove(self, index: int, key: SqlRow) -> None:
        self._rows.pop(key, None)
        self._removed.add(key)

    def write(self, required: Collection[str] = ()) -> None:
        """A new row that lacks the value of a `required` column is left out."""
        self._database.delete(self._table, list(self._removed))
        self._write_rows(required)

    def _write_rows(self, required: Collection[str]) -> None:
        if not self._is_whole:
            self._update_partial_rows(required)
        if whole := list(map(add, self._rows, self._rows.values())):
            table, rows = with_own_values(self._structure, self._table, whole)
            self._database.upsert(table, list(table.columns), rows)

    def _update_partial_rows(self, required: Collection[str]) -> None:
        """Large values that did not change stay where they are, and are not read."""
        database, table, rows = self._database, replace(self._table, end=""), self._rows
        partial = [key for key, row in rows.items() if UNAVAILABLE in row]
        stored, others = database.fetch(table, (), partial), table.other_columns
        groups: dict[tuple[str, ...], list[SqlRow]] = defaultdict(list)
        for key in partial:
            values = zip(others, row := rows.pop(key), strict=True)
            sent = {name: value for name, value in values if value is not UNAVAILABLE}
            if key in stored:
                groups[tuple(sent)].append((*key, *sent.values()))
                continue
            self.lacking.add(key)
            if all(name in sent for name in required):
                rows[key] = filled(row, (None,) * len(others))
        for names, group in groups.items():
            stored_table, whole = with_own_values(self._structure, table, group)
            if columns := (*names, *self._structure.mode.columns):
                database.update(stored_table, (*table.key, *columns), whole)


class SoftMerge(Merge):
    """For `soft_delete`: a row's last values are written, and then the time of its delete."""

    def fold(self, keys: list[SqlRow], images: list[SqlRow], changes: KeyChanges) -> None:
        self._last_rows: dict[SqlRow, SqlRow] = {}
        self._deletes: dict[SqlRow, int] = {}
        """The index of the record that removed each row."""
        super().fold(keys, images, changes)

    def _remove(self, index: int, key: SqlRow) -> None:
        if key in self._rows:
            self._last_rows[key] = filled(self._rows[key], self._last_rows.get(key))
        if key in self._rows or key not in self._deletes:
            self._deletes[key] = index
        super()._remove(index, key)

    def write(self, required: Collection[str] = ()) -> None:
        """A row that comes back without its large values keeps the old ones, until they are read.

        In a replay, an update meets its row deleted already, and those are the right values.
        """
        database, table, rows = self._database, self._table, self._rows
        partial = [] if self._is_whole else [key for key in rows if UNAVAILABLE in rows[key]]
        current = database.fetch(table, (), partial).keys() - self._removed
        gone = {key: index for key, index in self._deletes.items() if key not in rows}
        for key, last in self._last_rows.items():
            rows[key] = filled(rows.get(key, last), last)
        self._write_rows(required)
        self.lacking = set(partial) - current
        if gone:
            commits, write = commits_of(self._records), time_writer(database)
            own = self._structure.mode.columns
            synced = [write(now())] if SYNCED_AT in own else []
            ends = [(*key, write(commits[index].time), *synced) for key, index in gone.items()]
            stored = replace(self._structure.mode.all_rows(table), end=DELETED_AT)
            database.update(stored, [*table.key, *own], ends)
