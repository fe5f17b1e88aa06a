"""The tables that one pipeline mirrors into. Each is named and claimed before it is written."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.hiding import HidingRules
from rowtailor.connectors.mirror.identity import TableIdentity
from rowtailor.connectors.mirror.lineage import ColumnLineage, add_origins, follow_renames
from rowtailor.connectors.mirror.metadata import MARKS, Metadata, TableState, source_field
from rowtailor.connectors.mirror.migration import Migration, identity_of
from rowtailor.connectors.mirror.naming import MirrorError, Naming, name_clash, subject_of
from rowtailor.connectors.mirror.older_events import (
    Translation,
    fits_as_it_is,
    in_commit_order,
    translate,
)
from rowtailor.connectors.mirror.own_columns import require_mode
from rowtailor.connectors.mirror.ownership import Ownership
from rowtailor.connectors.mirror.renames import TableRenames
from rowtailor.connectors.mirror.structure import Structure
from rowtailor.connectors.mirror.writer import TableWriter
from rowtailor.connectors.sink import Delivery, RequestRows, SinkContext
from rowtailor.diagnostics import Diagnostic, SpecError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema, to_destination

log = logging.getLogger(__name__)

_RECENT_S = 1


class TableRegistry:
    def __init__(
        self, database: Database, naming: Naming, context: SinkContext, adopts: bool
    ) -> None:
        self.metadata = metadata = Metadata(database)
        self._database, self._naming = database, naming
        self.naming = naming
        self._pipeline = context.pipeline
        self._ownership = Ownership(database, metadata, naming, context, adopts)
        self._hiding = HidingRules(context, ignores_case=naming.fold("A") == "a")
        self._by_destination: dict[str, TableWriter] = {}
        self._destinations: dict[str, str] = {}
        """Those of `_by_destination`, by the folded names of their tables."""
        self._left_over: list[TableWriter] = []
        self._renames = TableRenames(database, metadata, naming, self._ownership)
        self._today: dict[str | None, tuple[Delivery, TableIdentity]] = {}
        """The source's tables as of its last catalog, by id."""
        self._is_prepared = False
        self.has_migrated = False
        """Whether the last `prepare` followed a change of the source's tables or of the spec."""
        self._translations: dict[TableSchema, Translation | None] = {}
        self._forgotten_at = self._opening_s = 0.0
        self._warned: set[str] = set()
        self.request_rows: RequestRows = lambda table, keys: False
        self.being_read: set[str] = set()
        """The source's tables whose snapshots are unfinished, as far as the source says."""

    @property
    def in_use(self) -> Iterable[TableWriter]:
        return self._by_destination.values()

    def forget(self) -> None:
        self._by_destination.clear()
        self._destinations.clear()
        self._left_over.clear()
        self._translations.clear()
        self._forgotten_at, self._opening_s = time.monotonic(), 0.0

    def forget_unless_recent(self) -> bool:
        """Reading a table's definition again after each of many refused rows would be slow.

        However many tables there are, that takes no more than about a tenth of the time.
        """
        if is_old := time.monotonic() - self._forgotten_at > max(_RECENT_S, 10 * self._opening_s):
            self.forget()
        return is_old

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def in_use_for(self, destination: str) -> TableWriter | None:
        return self._by_destination.get(destination)

    def as_today(self, schema: TableSchema) -> TableSchema:
        today = self._today.get(schema.table_id)
        is_same = today and today[0].table.destination == schema.destination
        if not (today and is_same) or schema.is_transformed:
            return schema
        table, scope = today[0].table, schema.snapshot_scope
        return table if table.snapshot_scope == scope else replace(table, snapshot_scope=scope)

    def translated(self, batches: Sequence[RecordBatch]) -> Iterator[RecordBatch]:
        """Give older events the names that the mirror has now. Call it outside a transaction."""
        for records in in_commit_order(batches) if self._is_prepared else batches:
            if records.table.table_id and self._is_prepared:
                if records.table not in self._translations:
                    self._translations[records.table] = self._translation_of(records.table)
                if translation := self._translations[records.table]:
                    records = translation.apply(records)
            if records:
                yield records

    def _translation_of(self, schema: TableSchema) -> Translation | None:
        if today := self._today.get(schema.table_id):
            delivery, identity = today
            table = delivery.table if schema.name != delivery.table.name else schema
            return translate(schema, delivery, identity, self.writer_for(table).structure)
        # The table was dropped or set aside. If it comes back, it is read again.
        left_out = Translation(schema, {}, {}, only_ops=frozenset())
        names = (self._naming.table_name(each.table) for each, _ in self._today.values())
        if self._naming.fold(self._naming.table_name(schema)) in map(self._naming.fold, names):
            return left_out
        structure = self.writer_for(schema).structure
        return None if fits_as_it_is(schema, structure) else left_out

    def writer_for(self, schema: TableSchema, records: RecordBatch | None = None) -> TableWriter:
        """The writer for a shaped schema. Call it outside a transaction."""
        writer = self._by_destination.get(schema.destination)
        if not writer or not (schema.is_partial or writer.structure.subject == subject_of(schema)):
            with self._database.transaction():
                name = self._name_of(schema, records)
                other = self._destinations.get(self._naming.fold(name), schema.destination)
                if other != schema.destination:
                    raise name_clash(name, other, schema.destination)
                if not self.metadata.is_prepared:
                    self._ownership.claim(name, schema, schema.destination)
            writer = self._open(name, schema, schema.destination, subject_of(schema))
            self._use(schema.destination, writer)
        self.metadata.prepare()
        return writer

    def find(self, schema: TableSchema) -> Structure:
        """A shaped schema's table, to be read only. Call it inside a transaction."""
        name = self._name_of(schema)
        state = self._ownership.claim(name, schema, schema.destination)
        parts = self._database, self.metadata, self._naming, self._ownership, self._hiding
        structure = Structure(*parts, state, subject_of(schema))
        structure.load()
        return structure

    def _use(self, destination: str, writer: TableWriter) -> None:
        if replaced := self._by_destination.get(destination):
            self._destinations.pop(self._naming.fold(replaced.structure.name), None)
        self._by_destination[destination] = writer
        self._destinations[self._naming.fold(writer.structure.name)] = destination

    def check(self, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        """Why the pipeline may not write these tables. Nothing is changed."""
        if not self._database.exists:
            return []
        found, taken = [], dict[str, TableSchema]()
        with self._database.transaction():
            has_ids = any(each.table.table_id for each in deliveries)
            recorded = self.metadata.states() if has_ids else {}
            recorded |= {
                self._naming.fold(s.moving_to): s for s in recorded.values() if s.moving_to
            }
            for table in (each.table for each in _of_tables(deliveries)):
                try:
                    name = self._name_of(table)
                    first = taken.setdefault(self._naming.fold(name), table)
                    if first.destination != table.destination:
                        raise name_clash(name, subject_of(first), subject_of(table))
                    state = recorded.get(self._naming.fold(name))
                    if state and self._renames.will_change(state, table):
                        self._ownership.require_not_captured(name, state)
                    else:
                        state = self._ownership.claim(name, table, table.destination)
                        require_mode(self._naming, state, self._database.find(name))
                except MirrorError as error:
                    found.append(_to_diagnostic(error))
            # Once the sink's own tables exist, the user may work with fewer privileges.
            if not found and not self._database.find(MARKS.name):
                try:
                    self._database.require_privileges()
                except MirrorError as error:
                    found.append(_to_diagnostic(error))
        return found

    def prepare(self, deliveries: Sequence[Delivery]) -> list[str]:
        """Check the tables, and apply new hiding rules. Gives those that need a snapshot then."""
        self.forget()
        self._ownership.identify_source()
        if refusals := self.check(deliveries):
            raise SpecError(refusals)
        self._today = {
            each.table.table_id: (each, identity_of(each))
            for each in _of_tables(deliveries)
            if each.table.table_id
        }
        self._is_prepared, self.has_migrated = True, False
        if not self._database.exists:
            return []
        with self._database.transaction():
            recorded = self.metadata.states()
            names = [(self._name_of(each.table), each) for each in _of_tables(deliveries)]
        identities = _identities_in(recorded)
        self._renames.follow({name: each.table for name, each in names}, recorded)
        with self._database.transaction():
            existing = [(name, each) for name, each in names if self._database.has_table(name)]
        successors = defaultdict(list)
        for table in (each.table for each in deliveries):
            for former in table.former_names:
                successors[former].append(table.name)
        to_snapshot = [
            each.table.name
            for name, each in existing
            if self._resume(name, each, successors[each.table.name])
        ]
        with self._database.transaction():
            recorded = self.metadata.states()
        self.has_migrated = not identities.items() <= _identities_in(recorded).items()
        for name, each in names:
            state = recorded.get(self._naming.fold(name))
            is_asked = each.can_snapshot and not each.table.is_due_for_snapshot
            if state and state.needs_snapshot and is_asked and each.table.name not in to_snapshot:
                to_snapshot.append(each.table.name)
        in_use = {self._naming.fold(name) for name, _ in names}
        for name, state in recorded.items():
            if name not in in_use:
                self._scrub_left_over(state.name or name, state, deliveries)
        self.compact()
        return to_snapshot

    def missing(self, deliveries: Sequence[Delivery], delivered: Collection[str]) -> list[str]:
        """The tables whose earlier rows went to another place, or to a table that is gone."""
        tables = [
            each.table
            for each in _of_tables(deliveries)
            if (each.table.source_destination in delivered or each.table.former_names)
            and not each.table.is_shared
            and not each.table.is_due_for_snapshot
            and each.can_snapshot
            and "snapshot" in each.event_filter.kinds
        ]
        if tables and self._database.exists:
            with self._database.transaction():
                tables = [table for table in tables if self._is_missing(self._name_of(table))]
        return [table.name for table in tables]

    def _is_missing(self, name: str) -> bool:
        if self._database.find(name):
            return False
        state = self.metadata.state(self._naming.fold(name))
        # A state without columns is that of an empty table of documents. After a stop at a schema
        # change, the old events must be skipped before a snapshot makes the new table.
        return state is None or (bool(state.columns) and not state.is_outgrown)

    def compact(self) -> None:
        """Remove hidden values from the database's free pages, for all tables at once."""
        if not self.metadata.may_need_compacting:
            return
        structures = [
            writer.structure
            for writer in (*self.in_use, *self._left_over)
            if writer.structure.exists and writer.structure.state.lineage.needs_compacting
        ]
        if not structures:
            self.metadata.may_need_compacting = False
            return
        self._database.compact([*(each.name for each in structures), MARKS.name])
        with self._database.transaction(changes_tables=True):
            for structure in structures:
                structure.load()
                structure.state.lineage.needs_compacting = False
                structure.save()

    def _resume(self, name: str, delivery: Delivery, successors: list[str]) -> bool:
        """Gives whether the table needs a new snapshot."""
        table, kinds = delivery.table, delivery.event_filter.kinds
        writer = self._open(name, table, table.destination, subject_of(table), delivery)
        migration = None
        if today := self._today.get(table.table_id):
            migration = Migration(writer.structure, *today)
            migration.rename_columns()
            if migration.needs_new_table:
                self._renames.replace(writer.structure.state)
                return False
        if new := set(successors).difference(writer.structure.state.lineage.successors):
            with writer.structure.changing():
                writer.structure.state.lineage.successors += sorted(new)
                writer.structure.save()
        may_snapshot = delivery.can_snapshot and not delivery.event_filter.drops_deletes
        # It also replaces the history in a table without a key, and undoes `snapshot: never`.
        is_harmless = bool(writer.structure.state.key) and "snapshot" in kinds
        writer.scrubber.scrub(table, can_refill=may_snapshot and is_harmless)
        if migration and migration.would_lose_rows:
            self._renames.replace(writer.structure.state)
            return False
        if migration:
            migration.alter_columns()
        self._use(table.destination, writer)
        lineage = writer.structure.state.lineage
        # Asking again would make a snapshot that is under way start over.
        is_due = lineage.awaits_snapshot and not lineage.is_refilling
        return may_snapshot and is_due and (is_harmless or lineage.has_lost_values)

    def _scrub_left_over(
        self, name: str, state: TableState, deliveries: Sequence[Delivery]
    ) -> None:
        """A table that the pipeline wrote once, before a rename or another list of tables."""
        successor = former_name = None
        for delivery in deliveries:
            for former in delivery.table.former_names:
                is_named = to_destination(self._pipeline, former) == state.destination
                if is_named or former in state.lineage.tables:
                    successor, former_name = delivery, former
            if state.owner and delivery.table.destination == state.destination:
                successor, former_name = delivery, delivery.table.name
        if not (self._ownership.is_ours(state) or (successor and state.owner is None)):
            return
        if not (state.lineage.tables or former_name):
            return  # Its source table is not known until an event of that table comes.
        writer = None
        with suppress(MirrorError):  # It is no longer the pipeline's to write.
            writer = self._open(name, None, state.destination, name, successor)
        if writer is None or not writer.structure.exists:
            return
        structure = writer.structure
        with structure.changing():
            lineage = structure.state.lineage
            lineage.tables = lineage.tables or [former_name or ""]
            for column in structure.state.columns:
                lineage.columns.setdefault(column, ColumnLineage({column: [column]}, is_copy=True))
            for each in lineage.columns.values():
                each.is_left_over |= successor is not None
            if successor:
                follow_renames(lineage, successor.table)
            structure.save()
        writer.scrubber.scrub(None)
        self._left_over.append(writer)

    def _open(
        self,
        name: str,
        schema: TableSchema | None,
        destination: str,
        subject: str,
        delivery: Delivery | None = None,
    ) -> TableWriter:
        """Record the claim on a table. Check it first, since this makes the sink's own tables."""
        database, metadata, started_at = self._database, self.metadata, time.monotonic()
        metadata.prepare()
        with database.transaction(changes_tables=True):
            state = self._ownership.claim(name, schema, destination)
            if delivery and not state.lineage.columns:
                _trace_unrecorded(state, delivery)
            structure = Structure(
                database, metadata, self._naming, self._ownership, self._hiding, state, subject
            )
            if schema and (today := self._today.get(schema.table_id)):
                structure.identity = today[1]
            if state.owner:  # Otherwise there is no table yet, and nothing to load.
                if state != metadata.state(self._naming.fold(name)):
                    structure.save()
                structure.load()
                if schema:
                    structure.follow_mode()
        self._opening_s += time.monotonic() - started_at
        return TableWriter(structure, self.warn, self.being_read, self.request_rows)

    def _name_of(self, schema: TableSchema, records: RecordBatch | None = None) -> str:
        naming = self._naming
        if schema.is_partial and naming.entry_for(schema) is None:
            # A tombstone says only its destination, in which the name may have lost letters.
            for name, state in self.metadata.states().items():
                is_ours = state.owner is None or self._ownership.is_ours(state)
                if is_ours and state.destination == schema.destination:
                    return state.name or name
        return naming.table_name(schema, self._bare_name_of(schema, records))

    def _bare_name_of(self, schema: TableSchema, records: RecordBatch | None) -> str | None:
        """In `a.b.c`, either the schema or the table has a dot in its name."""
        if schema.name.count(".") < 2 or schema.routing:
            return None
        for start in (index + 1 for index, char in enumerate(schema.name) if char == "."):
            state = self.metadata.state(self._naming.fold(schema.name[start:]))
            if state and state.destination == schema.destination:
                return schema.name[start:]  # A table that exists keeps its name.
        table = source_field(records, "table")[0] if records else None
        if isinstance(table, str) and schema.name.endswith(f".{table}"):
            return table
        source = self._ownership.source
        return source.bare_names.get(schema.name) if source else None


def _identities_in(states: Mapping[str, TableState]) -> dict[str, TableIdentity]:
    return {name: state.identity for name, state in states.items() if state.identity}


def _to_diagnostic(error: MirrorError) -> Diagnostic:
    return Diagnostic(error.code, ("sink",), error.message, error.fix)


def _of_tables(deliveries: Sequence[Delivery]) -> Iterable[Delivery]:
    return (
        each
        for each in deliveries
        if each.table.shape != "message" and not (each.table.is_partial or each.table.is_pattern)
    )


def _trace_unrecorded(state: TableState, delivery: Delivery) -> None:
    """In a table of format 1 or an adopted one, find the origins of fields that are now gone."""
    stored = {*state.columns, *state.lineage.adopted}
    for field, origins in delivery.trace_unhidden().items() if stored else ():
        if field in stored and field not in delivery.table.origins and field not in state.key:
            column = state.lineage.columns[field] = ColumnLineage(is_copy=origins == {field})
            add_origins(column, sorted(origins))
