"""Judges a catalog, and each new schema in a stream, by what the spec is meant to hide."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.event import INSERT, SNAPSHOT, Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.evidence import Evidence, ReadEvents
from rowtailor.plan.hiding.history import (
    HidingHistory,
    KnownTable,
    column_types_of,
    name_of,
)
from rowtailor.plan.hiding.moves import (
    Move,
    find_moves,
    follow_logged_renames,
    moves_by_place,
    moves_since_last_seen,
    possible_origin,
)
from rowtailor.plan.hiding.older_events import doubtful_columns, without_formerly_hidden
from rowtailor.plan.hiding.other_tables import Originals, moves_to_new_tables
from rowtailor.plan.hiding.patterns import PatternCheck
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.plan.hiding.sources import read_events
from rowtailor.plan.hiding.steps import lacked_by, misspelt_columns
from rowtailor.plan.hiding.values import ValueWatch
from rowtailor.plan.missing_columns import has_catalog, is_catalog
from rowtailor.plan.renames import follow_renames
from rowtailor.spec.model import Spec
from rowtailor.steps.java import is_reshaped

LookAhead = Callable[[], Sequence[TableSchema]]
"""Gives the source's tables as they are now, or as they are further on in saved events."""
EventCheck = Callable[[str, Json, Row], list[Diagnostic]]
"""Takes an event's operation, key and value, and gives its errors. It may change the value."""


class HidingWatch:
    def __init__(
        self,
        spec: Spec,
        state: PipelineState | None,
        look_ahead: LookAhead = lambda: (),
        saved_events: ReadEvents | None = None,
    ) -> None:
        self._read_events = partial(read_events, spec, state)
        self._saved_events = saved_events or self._read_events
        self._evidence = Evidence(spec, self._saved_events)
        self._spec, self._look_ahead = spec, look_ahead
        self._is_shared = spec.source is not None and spec.source.is_shared
        self._is_saved = spec.source is None or not has_catalog(spec)
        self._history = HidingHistory(spec, None if self._is_shared else state)
        self._examine = lru_cache(maxsize=16_384)(self._examined)
        self._patterns = PatternCheck(spec, self._history)
        self._latest: dict[str, TableSchema] = {}
        self._has_catalog = False
        self._has_read_tables = self._has_met_originals = False
        self._has_recalled = self._is_shared or not self._is_saved
        self._seen: Sequence[TableSchema] = ()
        self._recent = RecentRows()
        self._notes_read: set[str] = set()
        is_hiding = spec.columns.table_patterns or any(step.withholds for step in spec.transforms)
        has_documents = isinstance(spec.source, MongoDbOptions)
        self.metadata_read = ["updateDescription"] if is_hiding and has_documents else []
        """What `event_check` needs of the envelope beside its images."""
        self._originals = Originals(spec, self._history, self._evidence)

    def check(self, tables: Sequence[TableSchema], *, is_catalog: bool) -> list[Diagnostic]:
        """The errors in these tables. A catalog has every table that the pipeline captures."""
        errors = self._errors_in(tables, is_catalog=is_catalog)
        if errors and not (is_catalog or self._has_read_tables):
            self._read_tables()  # Other events than these may have the column.
            return self._errors_in(tables, is_catalog=is_catalog)
        return errors

    def _errors_in(self, tables: Sequence[TableSchema], *, is_catalog: bool) -> list[Diagnostic]:
        spec, history = self._spec, self._history
        self._note(tables)
        moves = [move for table in tables for move in self._moves_in(table)]
        moves += moves_to_new_tables(spec, history, tables) if is_catalog and not moves else ()
        misses = [
            miss
            for table in tables
            for miss in self._patterns.in_table(table, may_lack_tables=not is_catalog)
        ]
        if is_catalog:
            misses += self._patterns.without_table(tables)
        elif not has_catalog(spec):
            known = partial(self._known_columns, tables)
            misses += (miss for table in tables for miss in misspelt_columns(spec, table, known))
        return _once_for_each_place([move.diagnostic for move in moves], misses)

    def check_unread_log(self, tables: Sequence[TableSchema]) -> list[Diagnostic]:
        """The renames that a run is likely to find in the log, which `check` does not read."""
        errors = []
        for table in (each for each in tables if each.logged_renames is not None):
            known = self._history.tables.get(name_of(table), KnownTable())
            old, new = known.layouts[-1] if known.layouts else {}, column_types_of(table)
            in_place = {(a, b) for a, b in zip(old, new, strict=False) if old[a] == new[b]}
            for move in moves_since_last_seen(self._spec, self._history, self._evidence, table):
                if move.origin and (move.origin[1], move.name) in in_place and move.name not in old:
                    errors.append(move.diagnostic)
        return errors

    def check_saved(self) -> list[Diagnostic]:
        """The error at which a run would stop, in saved events that it has yet to read."""
        for table in self._seen if self._has_read_tables else self._read_tables():
            followed, errors = self._judge(table)
            if errors:
                return errors
            self._history.accept(followed)
        return []

    def check_at_start(self, tables: Sequence[TableSchema]) -> list[Diagnostic]:
        """Like `check`, at the start of a run. It may read more tables from the source."""
        spec = self._spec
        if self._is_shared and (spec.columns.table_patterns or spec.transforms):
            # The topics may hold events from both before and after a rename.
            self._read_tables()
        if errors := self.check(tables, is_catalog=is_catalog(spec, tables)):
            self._note_stop(tables)
        return errors

    def start_from(self, tables: Sequence[TableSchema]) -> None:
        """Remember tables that have passed every check."""
        self._examine.cache_clear()
        for table in tables:
            is_open = table.logged_renames is not None and moves_since_last_seen(
                self._spec, self._history, self._evidence, replace(table, logged_renames=None)
            )
            self._history.accept(table, is_settled=not is_open)
        if self._is_shared:
            self._recall(tables)
        if is_catalog(self._spec, tables):
            self._has_catalog, self._latest = True, {name_of(each): each for each in tables}
            self._history.note_catalog(tables)
        self._history.save()

    def admit(self, table: TableSchema) -> tuple[TableSchema, list[Diagnostic]]:
        """An event's schema with the later names of its columns, and the errors that it has."""
        if is_reshaped(self._spec.transforms, table):
            return table, []
        followed, errors = self._examine(table)
        if errors:
            self._note_stop([followed])
        else:
            self._history.accept(followed)
        return followed, errors

    def event_check(self, table: TableSchema) -> EventCheck | None:
        """Give a check to run on each event, if the table's schema alone cannot show a moved
        column."""
        if (watch := self._value_watch(table)) is None:
            return None
        if not self._has_recalled:
            self._recall(())
        width = len(table.row.fields) if table.shape == "envelope" and not table.is_document else 0
        unmissed = set(filter(self._spec.hiding_in(table), table.row.fields))

        @lru_cache(maxsize=64)
        def moves_among(columns: tuple[str, ...]) -> list[Move]:
            self._history.note_columns(table, columns)
            self._originals.note(table, columns)
            if unmissed.issubset(columns):
                return []
            # Rows may just leave out their nulls, so read the source once for each hidden column.
            unmissed.intersection_update(columns)
            rest = table.with_columns({n: t for n, t in table.row.fields.items() if n in columns})
            return moves_since_last_seen(self._spec, self._history, self._evidence, rest)

        def check(op: str, key: Json, value: Row) -> list[Diagnostic]:
            suspects, proven = watch.suspects_in(op, key, value)
            if width and 0 < len(row := value.get("after") or ()) < width:
                for move in moves_among(tuple(row)):
                    if move.name and move.origin:
                        suspects.setdefault(move.name, move.origin)
                        proven += [move.name] if move.is_proven else []
            if not suspects:
                return []
            self._history.note_suspects(table, suspects, proven)
            self._note_stop([table])
            self._examine.cache_clear()
            return [move.diagnostic for move in self._moves_in(table)]

        return check

    def note_on(self, table: TableSchema) -> str:
        return self._history.note_on(table)

    def read_notes(self, notes: Iterable[str]) -> bool:
        """Restore the suspects that `note_on` stored. Gives whether any note was new."""
        new = set(notes) - self._notes_read
        self._notes_read |= new
        for note in new:
            self._history.read_note(note)
            self._examine.cache_clear()
        return bool(new)

    def unused_patterns(self) -> list[str]:
        return [pattern.text for pattern in self._patterns.unused()]

    def hidden_before(self) -> set[str]:
        return self._history.hidden_before()

    def save(self) -> None:
        self._history.save()

    def _value_watch(self, table: TableSchema) -> ValueWatch | None:
        is_described = table.is_typed and table.connector and not table.is_document
        if is_described and not self._is_saved:
            return None  # The source's ids or its log show each rename.
        if table.is_partial or is_reshaped(self._spec.transforms, table):
            return None
        watch = ValueWatch(self._spec, self._history, table, self._recent)
        return watch if watch.is_needed else None

    def _recall(self, tables: Sequence[TableSchema]) -> None:
        """No run stores rows, so each learns them again from the last delivered events. Files are
        read for all their tables at once."""
        self._has_recalled, watch_of = True, cache(self._value_watch)
        watched = [t for t in tables if name_of(t) in self._history.tables and watch_of(t)]
        is_needed = watched or not self._is_shared
        for event in self._read_events(watched, reads_ahead=False) if is_needed else ():
            is_known = event.value and name_of(event.table) in self._history.tables
            if is_known and (watch := watch_of(event.table)):
                watch.recall(event.key, event.value or {})

    def _meet_originals(self) -> None:
        """Learn the tables with hidden columns, since a copy's events may come before theirs."""
        self._has_met_originals, spec = True, self._spec
        tables = self._seen if self._has_read_tables else self._look_ahead()
        for table in (each for each in tables if not each.is_partial):
            self._originals.note(table)
        waiting = {
            name_of(table): table
            for table in tables
            if table.is_document and spec.columns.reads_rows(table)
            if not self._history.tables.get(name_of(table), KnownTable()).fields
        }
        for event in self._saved_events([*waiting.values()]) if waiting else ():
            # Only a collection's first document is sure to be from before any move.
            if event.value and waiting.pop(name_of(event.table), None):
                self._history.tables.setdefault(name_of(event.table), KnownTable())
                if event.op in (INSERT, SNAPSHOT) and (watch := self._value_watch(event.table)):
                    watch.recall(event.key, event.value)
            if not waiting:
                break

    def _note_stop(self, tables: Sequence[TableSchema]) -> None:
        moves = [(table, move) for table in tables for move in self._moves_in(table)]
        for table, move in moves:
            if move.name is not None:
                self._history.note_stop(table, move.name, move.column)
                if move.origin and not table.table_id:
                    proven = [move.name] if move.is_proven else []
                    self._history.note_suspects(table, {move.name: move.origin}, proven)
        self._history.save()

    def _note(self, tables: Sequence[TableSchema]) -> None:
        self._patterns.note(tables)
        for table in (each for each in tables if not each.is_partial):
            self._originals.note(table)

    def _moves_in(self, table: TableSchema) -> list[Move]:
        moves = find_moves(self._spec, self._history, self._evidence, table)
        # A table that was renamed twice has events under a name that no catalog has shown.
        is_gone = self._has_catalog and name_of(table) not in self._latest and not table.table_id
        if moves or table.is_document or not (self._is_saved or is_gone):
            return moves
        return list(self._originals.moves_to(table))

    def _examined(self, table: TableSchema) -> tuple[TableSchema, list[Diagnostic]]:
        self._note([table])
        self._evidence.expire()
        follow_logged_renames(self._spec, self._history, table)
        if self._may_lack_originals(table):
            self._meet_originals()
        if self._may_have_changed(table):
            tables = self._read_tables()
            if self._has_catalog:
                if errors := self.check(tables, is_catalog=True):
                    return table, errors
                self.start_from(tables)
        followed, errors = self._judge(table)
        if not (self._has_read_tables or self._has_catalog) and (
            errors or self._may_be_older(table)
        ):
            self._read_tables()
            return self._judge(table)
        return followed, errors

    def _judge(self, table: TableSchema) -> tuple[TableSchema, list[Diagnostic]]:
        later = self._schemas_after(table)
        # Rows without a schema may just leave out their nulls, so a guess could mix up columns.
        was_hidden, is_whole = self._history.was_hidden, table.has_every_column
        table = follow_renames(self._spec, table, later, was_hidden, may_guess=is_whole)
        doubts = []
        if later and not table.table_id:
            doubts = doubtful_columns(self._spec, self._history, self._evidence, table, later[-1])
        table = without_formerly_hidden(self._spec, self._history, table, later)
        hiding = self._spec.hiding_in(table)
        guessed = {} if table.table_id else table.later_column_names
        # A suspect may be harmless, so leaving it out does not settle it.
        suspects = self._history.tables.get(name_of(table), KnownTable()).suspects
        settled = {n for n, new in guessed.items() if (hiding(new) if new else n not in suspects)}
        found = self._moves_in(table)
        if later and not (is_whole or table.is_partial):
            found += moves_by_place(self._spec, name_of(table), column_types_of(later[-1]), table)
        moves = list(dict.fromkeys(m.diagnostic for m in found if m.name not in settled))
        moves = moves or [possible_origin(self._spec, table, name).diagnostic for name in doubts]
        misses = list(self._patterns.in_table(table, may_lack_tables=not self._has_catalog))
        if not self._has_catalog:
            misses += misspelt_columns(self._spec, table, self._known_columns)
        return table, _once_for_each_place(moves, misses)

    def _schemas_after(self, table: TableSchema) -> list[TableSchema]:
        """The known later schemas of a table, with the latest last."""
        if (latest := self._latest.get(name_of(table))) is None:
            return []
        if self._has_catalog or self._is_shared:
            return [latest]
        own = [each for each in self._seen if name_of(each) == name_of(table)]
        layouts = [list(each.row.fields) for each in own]
        columns = list(table.row.fields)
        return own[layouts.index(columns) :] if columns in layouts else [latest]

    def _may_lack_originals(self, table: TableSchema) -> bool:
        """Whether a table with hidden columns may be yet to come in saved events."""
        if self._has_met_originals or not (self._is_saved and self._spec.columns.table_patterns):
            return False
        has_none = not (self._originals or table.is_document)
        return self._is_shared or has_none or bool(self._patterns.unused())

    def _may_be_older(self, table: TableSchema) -> bool:
        """Whether a first event may be from before a rename that the spec has been mended for."""
        if table.is_partial or name_of(table) in self._history.tables:
            hiding, was_hidden = self._spec.hiding_in(table), self._history.was_hidden
            return any(was_hidden(table, name) and not hiding(name) for name in table.row.fields)
        return self._patterns.waits_for_a_column_of(table) or any(lacked_by(self._spec, table))

    def _known_columns(self, tables: Sequence[TableSchema] = ()) -> set[str]:
        """The columns of all tables that have been seen so far."""
        remembered = (known.hiding for known in self._history.tables.values())
        return self.hidden_before().union(
            *remembered, *(table.row.fields for table in (*self._seen, *tables))
        )

    def _may_have_changed(self, table: TableSchema) -> bool:
        """Whether the source may have changed since its tables were read."""
        if table.is_partial:
            return False
        if (latest := self._latest.get(table.later_name or name_of(table))) is None:
            return self._has_catalog and bool(self._history.tables)
        if table.table_id:
            return False  # The source has looked its columns up already.
        is_shaped = self._spec.columns.reads_rows(table) or any(
            step.applies_to(table) for step in self._spec.transforms
        )
        is_live = self._has_catalog or self._is_shared
        columns = [name for name in latest.row.fields if name not in table.omitted]
        return is_live and is_shaped and list(table.row.fields) != columns

    def _read_tables(self) -> Sequence[TableSchema]:
        tables = self._look_ahead()
        self._has_read_tables, self._seen = True, tables
        self._latest = {name_of(table): table for table in tables}
        self._note(tables)
        return tables


def _once_for_each_place(
    moves: Sequence[Diagnostic], misses: Iterable[Diagnostic]
) -> list[Diagnostic]:
    """Report each place in the spec once. A moved column explains more than a missed pattern."""
    said = {move.path for move in moves}
    firsts = {miss.path: miss for miss in reversed(list(misses)) if miss.path not in said}
    return [*moves, *reversed(firsts.values())]
