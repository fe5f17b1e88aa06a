"""What a pipeline remembers of the columns that it has hidden. It outlasts `rowtailor reset`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from rowtailor.capture.state import PipelineState
from rowtailor.compiler.step import Hiding
from rowtailor.events.table import TableSchema
from rowtailor.spec.model import Spec
from rowtailor.steps.java import is_reshaped

_FILE, _VERSION = "hidden.json", 1
_KEPT_LAYOUTS = 8
_MOST_IN_NOTE = 8
"""Kafka keeps at most 4 kB beside an offset."""

ColumnTypes = dict[str, str]
"""A table's columns in order, each with its kind of value."""


class KnownTable(msgspec.Struct):
    id: str | None = None
    hiding: dict[str, Hiding] = {}
    """Each column that it ever had, and how far that was hidden when it was last seen."""
    layouts: list[ColumnTypes] = []
    """The last few column lists that passed the checks, with the newest last."""
    shown_as: dict[str, list[str]] = {}
    """By a column's id: each name under which it has been shown."""
    last_columns: list[str] = []
    """The columns of the last schemaless event that lacked some, as events do after a drop."""
    suspects: dict[str, tuple[str, str]] = {}
    """For each suspect column, the table and hidden column that it may be. An entry stays until the
    spec hides or confirms the column."""
    proven: set[str] = set()
    """The suspects under whose names hidden values were seen."""
    renames_seen: set[str] = set()
    """The positions in the source's log of the renames that have been followed."""
    asked_for: set[str] = set()
    """The columns of older events that a stop has asked to hide. The table may have lost them."""
    hidden_names: set[str] = set()
    """The columns and the patterns' columns that the spec hid when the table was last seen."""
    formerly_hidden: set[str] = msgspec.field(name="given_up", default_factory=set)
    """The names that the spec stopped hiding when it began to hide others. They are removed from
    older events."""
    fields: set[tuple[str, str]] = set()
    """Of a collection: each path that its documents have had, with the kind of its value."""
    is_read_whole: bool = False
    """Whether `fields` has been kept since a snapshot, so that no document has any other."""
    later_tables: set[str] = set()
    """Of a collection: those that were made after it was known, and so may be copies."""


class HiddenColumn(msgspec.Struct):
    names: list[tuple[str, str]] = []
    """Each table and column name that it has had while it was hidden, the latest last."""
    version: int | None = None
    """The column's version when the spec last hid it. None once the column has stopped a run."""


class _Note(msgspec.Struct, array_like=True):
    version: Literal[1]
    table: str
    suspects: dict[str, tuple[str, str]]
    proven: set[str] = set()


class _Stored(msgspec.Struct):
    version: int = _VERSION
    tables: dict[str, KnownTable] = {}
    hidden: dict[str, HiddenColumn] = {}
    restricted: dict[str, list[str]] = {}
    """By a table's id: the names under which a step or an allow-list has held some of it back."""
    catalog: set[str] = set()


def column_types_of(table: TableSchema) -> ColumnTypes:
    return {name: type_.name or type_.wire for name, type_ in table.row.fields.items()}


def name_of(table: TableSchema) -> str:
    return table.name or table.destination


def hidden_names(spec: Spec, table: TableSchema) -> set[str]:
    named = {rule.column for rule in spec.columns.rules_of(table) if rule.action != "include"}
    return named.union(filter(spec.hiding_in(table), table.row.fields))


def formerly_hidden(spec: Spec, known: KnownTable, table: TableSchema) -> set[str]:
    """The names that the spec stopped hiding when it began to hide others, as after a rename."""
    now = hidden_names(spec, table)
    has_others = now - known.hidden_names and not table.table_id
    return known.hidden_names - now if has_others else set()


class HidingHistory:
    """The names, never the values, of the columns in tables from which the spec hides something."""

    def __init__(self, spec: Spec, state: PipelineState | None) -> None:
        self._spec, self._state = spec, state
        stored = state.read_file(state.sink_file(_FILE), _Stored, _VERSION) if state else None
        self._stored = stored or _Stored()
        self._saved = msgspec.json.encode(stored)
        self._is_touched = stored is None
        self.tables = self._stored.tables
        self.hidden = self._stored.hidden
        """By a column's id."""
        if stored is None and state and (worked := state.read_schemas(spec.name)) is not None:
            # State directories of release 0.1.0 have only the schemas that last worked.
            for table in worked:
                self.accept(table)
            self.note_catalog(worked)

    @property
    def catalog(self) -> set[str]:
        """The names of all tables when the source was last asked."""
        return self._stored.catalog

    def accept(self, table: TableSchema, *, is_settled: bool = True) -> None:
        """Note a schema that has passed every check. It is not settled if the source's log has yet
        to show how the table came by these columns."""
        if table.is_partial or is_reshaped(self._spec.transforms, table):
            return
        self._note_ids(table)
        hiding = self._spec.hiding_in(table)
        later = {n: table.later_column_names.get(n, n) for n in (*table.row.fields, *table.omitted)}
        levels = {n: Hiding.HIDDEN if new is None else hiding(new) for n, new in later.items()}
        is_filtered = any(s.withholds and s.applies_to(table) for s in self._spec.transforms)
        is_covered = is_filtered or self._spec.columns.reads_rows(table)
        if not is_covered and name_of(table) not in self.tables:
            return
        known = self._known(table)
        if table.table_id and (is_filtered or self._spec.columns.rules_of(table).listed):
            names = self._stored.restricted.setdefault(table.table_id, [])
            names += {table.later_name or table.name} - set(names)
        known.hiding |= levels
        known.formerly_hidden |= formerly_hidden(self._spec, known, table)
        known.hidden_names = hidden_names(self._spec, table)
        # Count its patterns as matched, so that the collection may be dropped or renamed.
        if table.is_document:
            known.hiding |= dict.fromkeys(known.hidden_names, Hiding.HIDDEN)
        # The checks have passed, so the spec hides or confirms each suspect that is present.
        present = table.row.fields.keys() - table.later_column_names.keys()
        for name in list(known.suspects):
            if table.is_document or {name, name.partition(".")[0]} & present:
                del known.suspects[name]
                known.proven.discard(name)
        for name, (id_, *_) in table.column_ids.items():
            if not levels.get(name) and name not in known.shown_as.setdefault(id_, []):
                known.shown_as[id_].append(name)
        known.renames_seen.update(position for position, _, _ in table.logged_renames or ())
        if is_settled and not table.omitted:  # The places of omitted columns are not known.
            layout = column_types_of(table)
            others = [each for each in known.layouts if list(each) != list(layout)]
            known.id, known.layouts = table.table_id, [*others, layout][-_KEPT_LAYOUTS:]

    def note_stop(self, table: TableSchema, name: str, column: str) -> None:
        """Record a column name at which a run stopped, so that the spec may list it even after a
        drop."""
        today = table.later_name or name_of(table)
        self.tables.setdefault(today, KnownTable()).hiding[name] = Hiding.HIDDEN
        self._is_touched = True
        ids = table.column_ids.get(column, ())
        for id_ in filter(self.hidden.__contains__, ids if table.as_of_lsn else ids[:1]):
            self._note_name(id_, (today, name), None)

    def note_asked_for(self, table: TableSchema, names: Iterable[str]) -> None:
        self._known(table).asked_for.update(names)

    def note_catalog(self, tables: Iterable[TableSchema]) -> None:
        if self.tables:
            earlier, names = self.catalog, {name_of(table): table for table in tables}
            new = {name for name in names.keys() - earlier if names[name].is_document}
            for name in earlier & self.tables.keys():
                known = self.tables[name]
                known.later_tables |= new
                # A collection that is gone may have been renamed, so the new ones inherit its
                # fields.
                for other in new & self.tables.keys() if name not in names else ():
                    self.note_fields(self.tables[other], known.fields, known.is_read_whole)
            self._stored.catalog, self._is_touched = set(names), True

    def note_suspects(
        self, table: TableSchema, suspects: dict[str, tuple[str, str]], proven: Iterable[str] = ()
    ) -> None:
        self._known(table).suspects |= suspects
        self._known(table).proven.update(proven)

    def note_columns(self, table: TableSchema, columns: Iterable[str]) -> None:
        self._known(table).last_columns = list(columns)

    def note_fields(
        self, known: KnownTable, fields: Iterable[tuple[str, str]], is_read_whole: bool
    ) -> None:
        known.fields.update(fields)
        known.is_read_whole |= is_read_whole
        self._is_touched = True

    def was_hidden(self, table: TableSchema, column: str) -> bool | None:
        """Whether a column was hidden when it was last seen. None if it has never been seen."""
        if ids := table.column_ids.get(column):
            return any(id_ in self.hidden for id_ in ids)
        level = self.tables.get(name_of(table), KnownTable()).hiding.get(column)
        return None if level is None else level > Hiding.NONE

    def was_restricted_as(self, table: TableSchema, name: str) -> bool:
        return name in self._stored.restricted.get(table.table_id or "", ())

    def shown_names(self, table: TableSchema) -> set[str]:
        """Each name under which one of its columns has been delivered."""
        shown_as = self.tables.get(name_of(table), KnownTable()).shown_as
        return set().union(*shown_as.values())

    def was_shown_as(self, table: TableSchema, column: str) -> bool:
        """Whether this very column has been delivered under this name."""
        shown_as = self.tables.get(name_of(table), KnownTable()).shown_as
        return all(column in shown_as.get(id_, ()) for id_ in table.column_ids[column])

    def hidden_before(self) -> set[str]:
        """The names, at any step, of the columns that earlier runs have hidden."""
        return {
            name
            for table, known in self.tables.items()
            for column, level in known.hiding.items()
            for name in (self._spec.names_of(table, column) if level else ())
        }

    def note_on(self, table: TableSchema) -> str:
        """A table's suspected columns, for a source that has no state directory to keep them in."""
        known = self.tables.get(name_of(table), KnownTable())
        suspects = dict([*known.suspects.items()][:_MOST_IN_NOTE])
        note = _Note(1, name_of(table), suspects, known.proven & suspects.keys())
        return msgspec.json.encode(note).decode()

    def read_note(self, text: str) -> None:
        with suppress(msgspec.DecodeError):  # Other programs store their own texts there.
            note = msgspec.json.decode(text, type=_Note)
            known = self.tables.setdefault(note.table, KnownTable())
            known.suspects |= note.suspects
            known.proven |= note.proven

    def save(self) -> None:
        if self._state is not None and self._is_touched:
            content = msgspec.json.encode(self._stored)
            if content != self._saved:
                self._state.write_file(self._state.sink_file(_FILE), content)
            self._saved, self._is_touched = content, False

    def _known(self, table: TableSchema) -> KnownTable:
        self._is_touched = True
        return self.tables.setdefault(name_of(table), KnownTable())

    def _note_ids(self, table: TableSchema) -> None:
        today = table.later_name or table.name
        hiding = self._spec.hiding_in(today)
        for column, ids in table.column_ids.items():
            name = table.later_column_names.get(column) or column
            is_in_doubt = len(ids) > 1 and table.as_of_lsn is None
            for id_ in () if column in table.dropped_columns or is_in_doubt else ids:
                if not hiding(name):
                    # The checks have passed, so the spec no longer hides it under any name.
                    self._is_touched |= self.hidden.pop(id_, None) is not None
                else:
                    self._note_name(id_, (today, name), table.column_versions.get(column))

    def _note_name(self, id_: str, name: tuple[str, str], version: int | None) -> None:
        known = self.hidden.setdefault(id_, HiddenColumn())
        if (known.names[-1:], known.version) != ([name], version):
            known.names = [*(each for each in known.names if each != name), name]
            known.version, self._is_touched = version, True
