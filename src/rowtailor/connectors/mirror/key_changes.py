"""Carries a row's unavailable values from its old key to its new one.

A key change is a delete and an insert, which the end of a batch or a crash may separate. So the
delete saves the row's values under a mark, and the insert takes them from there. Each also leaves
a mark of its own: when it is delivered again, the old key may belong to another row.
"""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from rowtailor.connectors.mirror.database import MOST_BYTES_READ, Database
from rowtailor.connectors.mirror.metadata import MARKS, Metadata, Values, positions_of, to_mark
from rowtailor.connectors.mirror.rows import REMOVALS, Rows
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import NEW_KEY_HEADER, OLD_KEY_HEADER, TOMBSTONE, Json
from rowtailor.events.unavailable import UNAVAILABLE

_SEND_EVERY_VALUE = ("mysql", "mongodb", "vitess", "cockroachdb", "spanner")


class TooLarge(Exception):
    """A batch's key changes move more bytes than may be in memory at once."""


class _Half(NamedTuple):
    """The delete or the insert of a key change."""

    op: str
    old_key: Json
    shared_mark: str
    """The delete saves the values under this mark."""
    own_mark: str | None
    """None if the event has no position, and so cannot be told from others like it."""


class KeyChanges:
    def __init__(self, database: Database, metadata: Metadata, table: Table, epoch: str) -> None:
        self.deletes: dict[int, _Half] = {}
        """By their indices in the record batch: those whose row's values may be needed."""
        self.inserts: dict[int, _Half] = {}
        self.stored: dict[SqlRow, SqlRow] = {}
        """The rows that the mirror has under their old and new keys."""
        self.maybe_stale: set[SqlRow] = set()
        """The new keys under which the mirror may have a row from before the current snapshot."""
        self._database, self._metadata, self._table, self._epoch = database, metadata, table, epoch
        self._others = table.other_columns
        self._known: dict[str, Values] = {}
        self._new: dict[str, Values] = {}

    def load(
        self, records: RecordBatch, rows: Rows, keys: list[SqlRow], images: list[SqlRow]
    ) -> None:
        """Find the key changes in a record batch, and read the values that they need."""
        database, table = self._database, self._table
        if records.headers and self._others and rows.schema.connector not in _SEND_EVERY_VALUE:
            self._find(records, images)
        if not (halves := self.deletes | self.inserts):
            return
        old_keys = rows.sql_keys(database, table, [half.old_key for half in self.inserts.values()])
        self._keys, self._old_keys = keys, dict(zip(self.inserts, old_keys, strict=True))
        involved = list({*(keys[index] for index in halves), *old_keys})
        marks = {mark for h in halves.values() for mark in (h.shared_mark, h.own_mark) if mark}
        if len(halves) > 2:
            largest = max(
                database.largest_row(table, self._others, involved),
                database.largest_row(MARKS, ["cells"], [(mark,) for mark in marks]),
                *(len(value) for value in chain(*images) if isinstance(value, str | bytes)),
            )
            if largest * len(halves) > MOST_BYTES_READ:
                raise TooLarge
        self.stored = database.fetch(table, self._others, involved)
        self._known = self._metadata.read_marks(marks)

    def find_stale(self, unseen: Callable[[Table, list[SqlRow]], set[SqlRow]]) -> None:
        """Such a row may be gone from the source, so a moved row takes no value from it."""
        new_keys = [self._keys[index] for index in self.inserts]
        self.maybe_stale = unseen(self._table, new_keys)

    def _find(self, records: RecordBatch, images: list[SqlRow]) -> None:
        next_image = iter(images).__next__
        unpaired: dict[str, int] = {}
        columns = records.ops, to_values(records.keys), records.headers or (), positions_of(records)
        for index, (op, key, headers, position) in enumerate(zip(*columns, strict=True)):
            image = () if op in REMOVALS else next_image()
            other_key = (headers or {}).get(NEW_KEY_HEADER if op in REMOVALS else OLD_KEY_HEADER)
            if not (other_key and isinstance(other_key, dict)):
                continue
            old_key, new_key = (key, other_key) if op in REMOVALS else (other_key, key)
            shared = to_mark(self._epoch, old_key, new_key)
            half = _Half(op, old_key, shared, position and to_mark(shared, op, position))
            if op not in REMOVALS:
                delete = unpaired.pop(shared, None)
                if UNAVAILABLE in image:
                    self.inserts[index] = half
                elif delete is not None:
                    del self.deletes[delete]
            elif op != TOMBSTONE or shared not in unpaired:
                unpaired[shared], self.deletes[index] = index, half

    def save_old_row(self, index: int, row: SqlRow | None) -> None:
        half = self.deletes[index]
        if half.own_mark in self._known or (row is None and half.op == TOMBSTONE):
            return
        self._note(half.shared_mark, self._named(row))
        self._note(half.own_mark, {})

    def complete_new_row(
        self, index: int, image: SqlRow, current: Callable[[SqlRow], SqlRow | None]
    ) -> SqlRow:
        half, key = self.inserts[index], self._keys[index]
        if half.own_mark is not None and half.own_mark in self._known:
            values = self._known[half.own_mark]
        elif key not in self.maybe_stale and (row := current(key)) is not None:
            values = self._named(row)  # A snapshot has already brought the row under its new key.
        elif half.shared_mark in self._known:
            values = self._known[half.shared_mark]
        else:  # The insert came through another partition, and has overtaken its delete.
            values = self._named(current(self._old_keys[index]))
        sent = self._named(image)
        taken = {name: values[name] for name in self._others if name in values and name not in sent}
        self._note(half.own_mark, taken)
        if half.own_mark is not None:  # That mark has the values now, and one copy is enough.
            self._new.pop(half.shared_mark, None)
        return tuple(map(taken.get, self._others, image))

    def save(self) -> None:
        self._metadata.save_marks(self._new, self._table.name)

    def _note(self, mark: str | None, values: Values) -> None:
        if mark is not None:
            self._known[mark] = self._new[mark] = values

    def _named(self, row: SqlRow | None) -> Values:
        values = zip(self._others, row or (), strict=False)
        return {name: value for name, value in values if value is not UNAVAILABLE}


def filled(image: SqlRow, earlier: SqlRow | None) -> SqlRow:
    """An image, with the row's earlier values in place of the unavailable ones."""
    if earlier is None or UNAVAILABLE not in image:
        return image
    return tuple(
        old if new is UNAVAILABLE else new for new, old in zip(image, earlier, strict=True)
    )
