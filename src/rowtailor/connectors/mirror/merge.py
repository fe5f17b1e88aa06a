"""Applies a record batch to a table with a key. Only the last state of each row is written."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import add

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.key_changes import KeyChanges, filled
from rowtailor.connectors.mirror.rows import REMOVALS
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.unavailable import UNAVAILABLE


class Merge:
    def __init__(self, database: Database, table: Table, *, is_whole: bool) -> None:
        """`is_whole` says that no image has an unavailable value."""
        self.lacking: set[SqlRow] = set()
        """The keys of the rows that came with unavailable values which the mirror did not have."""
        self._database, self._table, self._is_whole = database, table, is_whole
        self._rows: dict[SqlRow, SqlRow] = {}
        self._removed: set[SqlRow] = set()

    def fold(
        self, ops: Sequence[str], keys: list[SqlRow], images: list[SqlRow], changes: KeyChanges
    ) -> None:
        """Work out each row's last state. There is an image for each op that is no removal."""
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
                rows.pop(key, None)
                removed.add(key)
            elif index in changes.inserts:
                rows[key] = changes.complete_new_row(index, next_image(), current)
            elif key in rows:
                rows[key] = filled(next_image(), rows[key])
            else:
                rows[key] = next_image()
            if changes.maybe_stale:
                changes.maybe_stale.discard(key)
        changes.save()

    def write(self, required: Collection[str] = ()) -> None:
        """A new row that lacks the value of a `required` column is left out."""
        self._database.delete(self._table, list(self._removed))
        if not self._is_whole:
            self._update_partial_rows(required)
        if rows := list(map(add, self._rows, self._rows.values())):
            self._database.upsert(self._table, list(self._table.columns), rows)

    def _update_partial_rows(self, required: Collection[str]) -> None:
        """Large values that did not change stay where they are, and are not read."""
        database, table, rows = self._database, self._table, self._rows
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
            if names:
                database.update(table, (*table.key, *names), group)
