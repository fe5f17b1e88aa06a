"""Writes record batches and snapshots to one table of the mirror."""

import math
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, groupby
from operator import itemgetter
from typing import Literal
from uuid import uuid4

from rowtailor.connectors.mirror.commits import commits_of
from rowtailor.connectors.mirror.documents import without_lost_documents
from rowtailor.connectors.mirror.history import History, truncate_history
from rowtailor.connectors.mirror.key_changes import KeyChanges
from rowtailor.connectors.mirror.keyless import KeylessChanges
from rowtailor.connectors.mirror.merge import Merge, SoftMerge, with_own_values
from rowtailor.connectors.mirror.metadata import to_mark
from rowtailor.connectors.mirror.parts import Parts, part_name_of
from rowtailor.connectors.mirror.progress import forget_rows, noting_rows
from rowtailor.connectors.mirror.recent_rows import RecentRows
from rowtailor.connectors.mirror.removal import remove_rows
from rowtailor.connectors.mirror.row_ids import ids_of
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.scope import to_condition
from rowtailor.connectors.mirror.scrubbing import Scrubber
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.sweep import Sweep
from rowtailor.connectors.mirror.types import Table
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.connectors.sink import RequestRows
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import INSERT, SNAPSHOT, TRUNCATE, UPDATE, Row
from rowtailor.events.table import Scope, TableSchema

Work = Callable[[], None]

_MOST_LACKING = 100_000


class TableWriter:
    def __init__(
        self,
        structure: Structure,
        warn: Callable[[str], None],
        being_read: Container[str],
        request_rows: RequestRows,
    ) -> None:
        """`being_read` has the source's tables whose snapshots are unfinished, begun or not."""
        self._being_read, self._request_rows = being_read, request_rows
        self.structure, self.scrubber = structure, Scrubber(structure)
        self._database, self._metadata, self._warn = structure.database, structure.metadata, warn
        self._expected: tuple[RecordBatch, Table, Work | None] | None = None
        self._lacking: dict[SqlRow, tuple[TableSchema, Row]] = {}
        """The rows that lack a large value, which the current snapshot may still bring. Each has
        the schema and key of its event."""
        self.sweep, self.recent = Sweep(structure), RecentRows(structure)
        self.parts = Parts(structure, self.sweep)
        if structure.state.snapshot and not structure.state.sweep:
            with structure.changing():
                self.sweep.upgrade()

    def prepare(self, records: RecordBatch, *, may_insert: bool) -> Work | None:
        """Fit the table to changes, or to truncates. Gives the work of writing them, if any.

        With `may_insert`, that work fails if a row that seems new is in the table already.
        """
        work = self._to_work(records, may_insert)
        if work and self._metadata.notes_rows and self.structure.exists:
            if self._notes_recent_rows:
                self.recent.load()
            return noting_rows(self.structure, records.ops)(work)
        return work

    @property
    def _notes_recent_rows(self) -> bool:
        """Another worker would not know which digests its writes undo."""
        metadata = self._metadata
        return (
            metadata.notes_rows
            and metadata.ends_with_row is None
            and bool(self.structure.state.key)
        )

    def _to_work(self, records: RecordBatch, may_insert: bool) -> Work | None:
        if records.ops[0] == TRUNCATE:
            return partial(self._truncate, records)
        if records.table.connector == "mongodb":
            records = without_lost_documents(records)
        if not records:
            return None
        rows = Rows(records.table, records)
        if not rows.key_fields:
            return self._prepare_keyless(records)
        wanted = self.fit(rows)
        return partial(self._merge, records, rows, wanted, may_insert) if wanted else None

    def _prepare_keyless(self, records: RecordBatch) -> Work | None:
        changes = KeylessChanges(records)
        if changes.lacks_old_rows:
            self._warn_of_unfound_rows()
        if not changes.records or not (wanted := self.fit(changes.rows)):
            return None
        changes.index(self.structure, wanted)

        def write() -> None:
            is_found = changes.write(self.structure, wanted, self._mark_as_applied(changes.records))
            if not (is_found or records.table.name in self._being_read):
                self._warn_of_unfound_rows()

        return write

    def _warn_of_unfound_rows(self) -> None:
        self._warn(
            f"{self.structure.subject} has no key, and an update or a delete did not lead to an"
            " equal row in its mirror, which may now have a stale one. Give it a key under `keys`,"
            " or REPLICA IDENTITY FULL and then `rowtailor resnapshot`."
        )

    def expect(self, records: RecordBatch) -> None:
        """Encode new rows while the database is busy with the last batch."""
        with suppress(RowtailorError, UnicodeError):  # Writing them raises it again.
            if records.table.key and self._seem_new(records):
                rows = Rows(records.table, records)
                if self.structure.holds(wanted := rows.to_table(self.structure.name)):
                    table = self.structure.table_for(rows, wanted)
                    self._expected = records, table, self._loader(rows, table)

    def _seem_new(self, records: RecordBatch) -> bool:
        structure = self.structure  # In a history, a key that is there makes no insert fail.
        has_old_rows = structure.has_seen_table or self._lacking or structure.mode.is_history
        return not has_old_rows and set(records.ops) <= {INSERT, SNAPSHOT}

    def _loader(self, rows: Rows, table: Table) -> Work | None:
        whole_rows = rows.sql_whole_rows(self._database, table)
        if not whole_rows:
            return None
        return self._database.loader(*with_own_values(self.structure, table, whole_rows))

    def fit(self, rows: Rows) -> Table | None:
        """Gives the table that the rows need, or None if there is none to write them to."""
        structure = self.structure
        wanted = rows.to_table(structure.name)
        self.scrubber.scrub(rows.schema)
        is_new_part = rows.schema.is_shared and not self.parts.has(rows.schema)
        if structure.holds(wanted) and not is_new_part:
            return wanted
        with structure.changing():
            if not (structure.exists or self._may_create(rows, wanted)):
                return None
            if not structure.exists and structure.state.is_outgrown:
                self._forget_rows()  # The user was told to drop the table.
            if is_new_part:
                self.parts.add(rows.schema)
            error = structure.fit(rows, wanted)
        if error:
            raise error
        return wanted

    def _forget_rows(self) -> None:
        """That the table is empty from now on is no loss."""
        if self._metadata.notes_rows:
            forget_rows(self._database, [self.structure.fold(self.structure.name)])

    def _may_create(self, rows: Rows, wanted: Table) -> bool:
        if rows.only_removes or not wanted.columns:
            return False
        if any(wanted.columns[name].kind == "unknown" for name in wanted.key):
            rows.sql_keys(self._database, wanted)  # A null key is refused.
            return False
        if rows.ops and rows.ops[0] != SNAPSHOT and self.structure.predates_rebuild(wanted):
            self._warn(
                f"Skipping changes to {self.structure.subject} from before its mirror was set"
                " aside. To fill the new one, run `rowtailor resnapshot` for that table."
            )
            return False
        return True

    def _merge(self, records: RecordBatch, rows: Rows, wanted: Table, may_insert: bool) -> None:
        database, structure = self._database, self.structure
        table = structure.table_for(rows, wanted)
        expected, self._expected = self._expected, None
        if may_insert and self._seem_new(records):
            load = expected[2] if expected and expected[:2] == (records, table) else None
            if load := load or self._loader(rows, table):
                load()
                if self._notes_recent_rows:
                    self.recent.note_inserts(records, table)
                return
        keys = rows.sql_keys(database, table)
        if self._notes_recent_rows:
            self.recent.note(rows, table)
        images, is_whole = rows.sql_rows(database, table)
        key_changes = KeyChanges(database, self._metadata, table, structure.state.epoch)
        key_changes.load(records, rows, keys, images)
        if structure.has_seen_table:
            key_changes.find_stale(self.sweep.unseen)
        merge = self._merge_for(table, records, is_whole=is_whole, may_insert=may_insert)
        merge.fold(keys, images, key_changes)
        # The snapshot will bring a row whole that the table would refuse without its large values.
        is_being_read = rows.schema.name in self._being_read
        may_wait = is_being_read and not is_whole
        merge.write(structure.refusing_null(table.other_columns) if may_wait else ())
        if structure.has_seen_table:
            self.sweep.note(table, [keys[index] for index in rows.written])
            if structure.mode.keeps_rows and SNAPSHOT in rows.ops:
                self.sweep.read_at = commits_of(records)[-1].time
        for key in compress(keys, (op != UPDATE for op in rows.ops)) if self._lacking else ():
            self._lacking.pop(key, None)
        if merge.lacking and len(self._lacking) < _MOST_LACKING:
            pairs = zip(keys, to_values(records.keys), strict=True)
            self._lacking |= {
                key: (rows.schema, sent) for key, sent in pairs if key in merge.lacking
            }
        if not (structure.state.snapshot or is_being_read):
            self.request_lacking_rows()

    def _merge_for(
        self, table: Table, records: RecordBatch, *, is_whole: bool, may_insert: bool
    ) -> Merge | History:
        structure = self.structure
        if structure.mode.is_history:
            may_append = may_insert and not structure.has_seen_table
            return History(structure, table, records, is_whole=is_whole, may_append=may_append)
        kind = SoftMerge if structure.mode.keeps_rows else Merge
        return kind(structure, table, records, is_whole=is_whole)

    def request_lacking_rows(self) -> None:
        """It comes before the commit, since the same events would then find their rows."""
        lacking, self._lacking = self._lacking.values(), {}
        for schema, group in groupby(lacking, itemgetter(0)):
            if self._request_rows(_without_tag(schema), [key for _, key in group]):
                continue
            self._warn(
                f"A row of {self.structure.subject} came without its unchanged large values, and"
                " the mirror does not have them, so they are null, or the row is left out if"
                " they may not be. To get them, give the table REPLICA IDENTITY FULL, and run"
                " `rowtailor resnapshot` for it."
            )

    def _truncate(self, records: RecordBatch) -> None:
        structure = self.structure
        structure.load()  # Another worker may have made the table.
        condition = self.parts.rows_of(records.table)
        if condition and structure.mode.is_history:
            truncate_history(structure, records, condition, self._mark_as_applied(records))
        elif not structure.exists:
            return
        # A table without a key is truncated only once, since its later rows are appended only once.
        elif (structure.state.key or any(self._mark_as_applied(records))) and condition:
            remove_rows(structure, condition, commits_of(records)[0].time)
        self._metadata.forget_recent_rows(structure.fold(structure.name))
        others = (pair for pair in self._lacking.items() if pair[1][0].name != records.table.name)
        self._lacking = dict(others) if records.table.is_shared else {}

    def _mark_as_applied(self, records: RecordBatch) -> list[bool]:
        """Gives whether each record is new, which it is if it had no mark yet."""
        marks = [to_mark(self.structure.state.epoch, id_) for id_ in ids_of(records)]
        known = self._metadata.read_marks(marks)
        self._metadata.save_marks({mark: {} for mark in marks if mark not in known})
        return [mark not in known for mark in marks]

    # Snapshots. These run inside a transaction that may change tables, after `structure.load`.

    def announce_snapshot(self, schema: TableSchema) -> None:
        """The source says that one begins. It makes the table, since no row may follow."""
        structure, rows = self.structure, Rows(schema)
        wanted, self.sweep.read_at = rows.to_table(structure.name), None
        structure.state.is_told_of_snapshots, structure.state.has_only_first_row = True, False
        if not schema.snapshot_scope:
            structure.state.needs_snapshot = False
        if schema.is_shared:
            if not structure.exists and self._may_create(rows, wanted):
                self._forget_rows()
                structure.fit(rows, wanted)
            self.parts.begin_snapshot(schema)
        elif not structure.exists and self._may_create(rows, wanted):
            # A new table has no rows to replace, so making it also begins the snapshot.
            structure.state.snapshot, structure.state.epoch = "whole", uuid4().hex
            self._forget_rows()
            structure.fit(rows, wanted)
        elif schema.snapshot_scope:
            self._begin_snapshot_of_partitions(schema.snapshot_scope)
        else:
            self.begin_snapshot(schema, "whole")

    def _begin_snapshot_of_partitions(self, scope: Scope) -> None:
        structure = self.structure
        self.sweep.step(until_s=math.inf)  # That of the last snapshot covers other rows.
        if condition := to_condition(scope, structure):
            self.sweep.begin()
            if sweep := structure.state.sweep:
                sweep.condition = condition
        structure.state.snapshot = "whole"
        structure.save()

    def begin_snapshot(self, schema: TableSchema, kind: Literal["whole", "partial"]) -> None:
        structure, database = self.structure, self._database
        table, self.sweep.read_at = structure.keys_only, None
        if kind == "whole":
            self._forget_rows()
        # After a crash, the end of a snapshot can come again while its sweep is under way.
        is_repeat = kind == "partial" and self.sweep.is_due
        if schema.key:
            if not (is_repeat or schema.keeps_removed_rows):
                self.sweep.begin()
        elif structure.exists and kind == "partial" and database.has_rows(table.name):
            self._warn(f"A snapshot of {structure.subject}, which has no key, may double its rows.")
        elif structure.exists and not structure.state.key:
            database.empty(table)
        if not structure.exists or (structure.state.is_told_of_snapshots and not schema.key):
            structure.state.epoch = uuid4().hex
        structure.state.snapshot, lineage = kind, structure.state.lineage
        if not is_repeat:
            lineage.is_refilling = lineage.awaits_snapshot and kind == "whole"
        structure.save()

    def has_nothing_to_sweep(self) -> bool:
        """If so, `end_snapshot` only saves the state, and the table need not be loaded for it."""
        return not self.structure.state.sweep and self.structure.is_state_current()

    def abandon_snapshot(self) -> None:
        state = self.structure.state
        state.snapshot, state.lineage.is_refilling = None, False
        self.structure.drop_key_lists()
        self.structure.save()

    def end_announced_snapshot(self, schema: TableSchema) -> None:
        if schema.is_shared:
            self.parts.end_snapshot(part_name_of(schema), is_whole=True)
            self.request_lacking_rows()
        else:
            self.end_snapshot()

    def end_snapshot(self, *, is_quiet: bool = False) -> None:
        """A small table is swept at once. A large one leaves `sweep` due."""
        state = self.structure.state
        is_whole, state.snapshot = state.snapshot == "whole", None
        if state.sweep and not state.sweep.is_due and (is_whole or not is_quiet):
            state.sweep.is_due, state.sweep.removes = True, is_whole
        if self.sweep.is_due:
            self.sweep.step()
        else:
            self.sweep.finish(is_whole=is_whole)
        self.request_lacking_rows()


def _without_tag(schema: TableSchema) -> TableSchema:
    """The schema with the key by which the source knows a row."""
    if not (schema.key and schema.routing and (tag := schema.routing.tag)):
        return schema
    fields = {name: each for name, each in schema.key.fields.items() if name != tag.field}
    return replace(schema, key=schema.key.with_fields(fields))
