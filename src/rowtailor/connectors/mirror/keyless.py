"""Applies a record batch to a table without a key, where a delete removes one equal row.

An update comes as a delete of its old row and then itself: see `Entry`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from rowtailor.connectors.mirror.key_changes import filled
from rowtailor.connectors.mirror.merge import with_own_values
from rowtailor.connectors.mirror.metadata import to_mark
from rowtailor.connectors.mirror.naming import ROW_INDEX_PREFIX
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.events.arrays import combine, null_rows, take, to_struct
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, INSERT, TOMBSTONE, UPDATE
from rowtailor.events.unavailable import UNAVAILABLE


class KeylessChanges:
    def __init__(self, records: RecordBatch) -> None:
        """Old and new rows are converted together, so that equal ones are spelled alike."""
        if DELETE in records.ops and records.rows is None:
            old = [n for n, op in enumerate(records.ops) if op == DELETE]
            new = [n for n, op in enumerate(records.ops) if op != DELETE]
            parts = (old, take(records.before, old)), (new, take(records.after, new))
            images = combine(
                len(records), [(rows, to_struct(part)) for rows, part in parts if rows]
            )
            records = replace(records, after=images)
        rowless = set(null_rows(records.after if records.rows is None else records.rows))
        self.lacks_old_rows = any(records.ops[n] != TOMBSTONE for n in rowless) or (
            UPDATE in records.ops
            and any(records.ops[n] == UPDATE for n in null_rows(records.before))
        )
        self.records = records = records.without(rowless)
        self.rows = Rows(records.table, replace(records, ops=[INSERT] * len(records)))

    def index(self, structure: Structure, wanted: Table) -> None:
        """At the first delete, make the index that finds rows. Call it outside a transaction."""
        database, table = structure.database, self._compared(structure.table_for(self.rows, wanted))
        if DELETE not in self.records.ops or not (columns := database.indexable(table)):
            return
        name = ROW_INDEX_PREFIX + to_mark(table.name, structure.state.tag, columns)[:16]
        with database.transaction():
            is_there = name in database.row_indexes(table.name)
        if not is_there:
            with structure.changing():
                database.drop_row_indexes(table.name)
                database.create_row_index(table, name, columns)

    def write(self, structure: Structure, wanted: Table, are_new: Sequence[bool]) -> bool:
        """Gives whether each delete found its row."""
        database, table = structure.database, structure.table_for(self.rows, wanted)
        images, is_whole = self.rows.sql_rows(database, table)
        changes = list(compress(zip(self.records.ops, images, strict=True), are_new))
        added, is_found = [row for _, row in changes], True
        if DELETE in self.records.ops:
            columns = zip(table.columns, zip(*images, strict=True), strict=True)
            unsent = [] if is_whole else [name for name, cells in columns if UNAVAILABLE in cells]
            compared = self._compared(table, unsent)
            added, removed = _net(changes, [name in compared.columns for name in table.columns])
            count = sum(row[-1] for row in removed)
            is_found = not removed or database.delete_equal(compared, removed) == count
        if added:
            nulls = (None,) * len(table.columns)
            rows = added if is_whole else [filled(row, nulls) for row in added]
            database.loader(*with_own_values(structure, table, rows))()
        return is_found

    def _compared(self, table: Table, unsent: Sequence[str] = ()) -> Table:
        left_out = {*self.records.table.varying, *unsent}
        return replace(table, columns={n: t for n, t in table.columns.items() if n not in left_out})


def _net(
    changes: Sequence[tuple[str, SqlRow]], are_compared: Sequence[bool]
) -> tuple[list[SqlRow], list[SqlRow]]:
    """The rows to add, and the compared values of those to remove first, each with its count."""
    added: dict[str, list[SqlRow]] = {}
    removed: dict[str, SqlRow] = {}
    counts = Counter[str]()
    for op, row in changes:
        values = tuple(compress(row, are_compared))
        text = repr(values)  # As numbers, 0.0 would equal -0.0.
        if op != DELETE:
            added.setdefault(text, []).append(row)
        elif added.get(text):
            added[text].pop()
        else:
            removed[text] = values
            counts[text] += 1
    return (
        [row for rows in added.values() for row in rows],
        [(*values, counts[text]) for text, values in removed.items()],
    )
