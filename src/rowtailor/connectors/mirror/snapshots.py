"""Snapshots in files and Kafka, which show only in the `source.snapshot` of their rows.

Stale rows are removed only if the snapshot was seen from its first row, and in order. Its first
and last rows leave marks, since a last row that came again would look like a snapshot of one row.
Rows marked `incremental` are only some of a table's, and begin and end nothing.
"""

from collections.abc import Iterable

from rowtailor.connectors.mirror.metadata import Metadata, positions_of, source_field, to_mark
from rowtailor.connectors.mirror.writer import TableWriter
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import SNAPSHOT

FIRSTS = ("first", "first_in_data_collection")
LASTS = ("last", "last_in_data_collection")
STAGES = (*FIRSTS, *LASTS, "true")


def stages_of(records: RecordBatch) -> list[str | None]:
    pairs = zip(records.ops, source_field(records, "snapshot"), strict=True)
    return [stage if op == SNAPSHOT and stage in STAGES else None for op, stage in pairs]


class InferredSnapshots:
    """Each method takes one record, and runs inside a transaction that may change tables."""

    def __init__(self, metadata: Metadata, *, is_in_order: bool) -> None:
        self._metadata, self._is_in_order = metadata, is_in_order

    def begin(self, writer: TableWriter, record: RecordBatch) -> None:
        """For a table's first row, or the first that this run sees of a snapshot."""
        (stage,) = stages_of(record)
        state = writer.structure.state
        if state.snapshot and stage not in FIRSTS:
            if state.has_only_first_row:
                state.has_only_first_row = False
                writer.structure.save()
        elif self._is_new(writer, record, "begin", "end"):
            state.has_only_first_row = stage == "first"
            # A table's only row is marked as its last. So is what a filter leaves of a last chunk
            # that was read again after a crash, but that row has ended a snapshot before.
            is_repeated = stage in LASTS and self._metadata.read_marks([_key_mark(writer, record)])
            is_whole = self._is_in_order and stage != "true" and not is_repeated
            writer.begin_snapshot(record.table, "whole" if is_whole else "partial")
            self._metadata.save_marks({_mark(writer, record, "begin"): {}})

    def end(self, writer: TableWriter, record: RecordBatch, others: Iterable[TableWriter]) -> None:
        is_new = self._is_new(writer, record, "end")
        if is_new or writer.structure.state.snapshot == "partial":
            marks = _mark(writer, record, "end"), _key_mark(writer, record)
            self._metadata.save_marks({mark: {} for mark in marks})
            writer.end_snapshot(is_quiet=not is_new)
        # If the very first table has one row, that row is marked `first`, and none is its last.
        # Any other open snapshot may still be under way.
        for other in others if is_new and stages_of(record) == ["last"] else ():
            state = other.structure.state
            if state.snapshot == "whole" and state.has_only_first_row:
                other.end_snapshot()

    def note_refusal(self, writer: TableWriter, record: RecordBatch) -> None:
        """So that its dead letter begins and ends no snapshot when it is replayed."""
        self._metadata.save_marks({_mark(writer, record, "refused"): {}})

    def _is_new(self, writer: TableWriter, record: RecordBatch, *roles: str) -> bool:
        if writer.structure.state.is_told_of_snapshots:
            return False
        marks = [_mark(writer, record, role) for role in (*roles, "refused")]
        is_new_table = not writer.structure.exists and "begin" in roles
        return is_new_table or not self._metadata.read_marks(marks)


def _mark(writer: TableWriter, record: RecordBatch, role: str) -> str:
    place = record.places[0] if record.places and role != "refused" else None
    parts = *to_values(record.keys), *stages_of(record), *positions_of(record)
    return to_mark(writer.structure.state.epoch, role, *parts, place)


def _key_mark(writer: TableWriter, record: RecordBatch) -> str:
    return to_mark(writer.structure.state.epoch, "last key", *to_values(record.keys))
