"""Finds the values in Debezium's JSON that stand for "unavailable".

JSON does not set them apart from the same text typed by a user. But Debezium sends every value of
a snapshot and of a true insert, so there the text is the user's own.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, count

from rowtailor.events.arrays import Array, Fields, take, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, INSERT, OLD_KEY_HEADER, SNAPSHOT, Json
from rowtailor.events.types import ANY
from rowtailor.events.unavailable import Placeholder, can_be_unavailable, spellings_for

_OTHER_TEXT_TYPES = ("io.debezium.data.Enum", "io.debezium.data.EnumSet", "io.debezium.data.Ltree")

Cells = Collection[tuple[int, str]]
"""The number of a record and the name of a column, for each."""


class PlaceholderReader:
    """Is given the record batches of one stream, in order."""

    def __init__(self, *, has_headers: bool = True) -> None:
        """Without headers, an insert may be half of a key change whose delete went elsewhere."""
        self._has_headers = has_headers
        self._last_deletes: dict[str, Json] = {}
        """The source block of each destination's last delete."""
        self._deletes: list[int] = []
        """The rows that are deletes, in the record batch that is being read."""

    def read(self, batches: Sequence[RecordBatch], literals: Cells = ()) -> list[RecordBatch]:
        """`literals` are the cells that are known to hold a user's own text."""
        return [self._read(each, literals) for each in batches]

    def _read(self, records: RecordBatch, literals: Cells) -> RecordBatch:
        if records.table.connector == "mongodb" or set(records.ops) == {SNAPSHOT}:
            return records
        self._deletes = list(compress(count(), map(DELETE.__eq__, records.ops)))
        mark = partial(self._mark, records, literals)
        marked = replace(records)
        for part in ("before", "after") if records.rows is None else ("rows",):
            setattr(marked, part, to_struct(getattr(records, part)).map_groups(mark))
        if self._deletes:
            self._last_deletes[records.destination] = self._delete_before(records, len(records))
        return marked

    def _mark(
        self, records: RecordBatch, literals: Cells, rows: Sequence[int], fields: Fields
    ) -> Fields:
        marked: dict[str, Array] = {}
        for name, array in fields.items():
            cells = to_values(array)
            types, type_ = set(map(type, cells)), records.table.row.fields.get(name, ANY)
            spellings = spellings_for(type_)
            if any(type(each) in types and each in cells for each in spellings):
                # Rowtailor's own inserts have a placeholder for a column that is not streamed.
                may_be_literal = can_be_unavailable(type_) or type_.name in _OTHER_TEXT_TYPES
                marked[name] = [
                    Placeholder(cell)
                    if cell in spellings
                    and (not may_be_literal or self._may_lack(records, row))
                    and (records.numbers[row], name) not in literals
                    else cell
                    for row, cell in zip(rows, cells, strict=True)
                ]
        return fields | marked

    def _may_lack(self, records: RecordBatch, row: int) -> bool:
        op = records.ops[row]
        # A row without an envelope may not say what happened to it.
        if op != INSERT or records.rows is not None or not self._has_headers:
            return op != SNAPSHOT
        if records.headers and OLD_KEY_HEADER in (records.headers[row] or ()):
            return True
        position = _position_of(records, row)
        return position is not None and position == self._delete_before(records, row)

    def _delete_before(self, records: RecordBatch, row: int) -> Json:
        """The two halves of a key change have one position, which shows it if headers are lost."""
        if not (earlier := bisect_left(self._deletes, row)):
            return self._last_deletes.get(records.destination)
        return _position_of(records, self._deletes[earlier - 1])


def _position_of(records: RecordBatch, row: int) -> Json:
    return to_values(take(records.metadata.field("source"), [row]))[0]
