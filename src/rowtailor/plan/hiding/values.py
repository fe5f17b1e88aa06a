"""Hidden fields that move where no schema shows it: in documents, and in rows of plain JSON."""

from functools import lru_cache, partial

from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.events.event import INSERT, SNAPSHOT, UPDATE, Json, Row
from rowtailor.events.table import TableSchema, is_glob
from rowtailor.plan.hiding.cells import (
    Cell,
    any_within,
    cells_of,
    has_format_of,
    hidden_paths,
    is_within,
    parse_image,
    removed_by,
    to_path,
)
from rowtailor.plan.hiding.history import HidingHistory, KnownTable, name_of
from rowtailor.plan.hiding.moves import may_be_shown
from rowtailor.plan.hiding.other_collections import DocumentCopies
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.copies import TELLING_LENGTH

_KEPT_FIELDS = 2_000
"""A collection with more fields than this keeps data in their names, so new names are ignored."""

Suspects = dict[str, tuple[str, str]]
"""For each shown field, the table and the hidden field that its values may have come from."""


class ValueWatch:
    """Judges the events of one table, in their order."""

    def __init__(
        self, spec: Spec, history: HidingHistory, table: TableSchema, recent: RecentRows
    ) -> None:
        self._spec, self._history, self._table, self._recent = spec, history, table, recent
        self._name = name_of(table)
        self._known = known = history.tables.get(self._name)
        self._was_read_whole = bool(known and known.is_read_whole)
        self._is_hidden = hidden_paths(spec, table)
        self._is_shown = lru_cache(8192)(partial(may_be_shown, spec, table))
        self._hidden_columns = list(filter(spec.hiding_in(table), table.row.fields))
        self._copies = DocumentCopies(spec, history, table, recent)
        self.is_needed = bool(self._copies.originals or (known and table.is_document))
        self.is_needed |= bool(self._hidden_columns)

    def recall(self, key: Json, value: Row) -> None:
        """Learn from an event that an earlier run has judged."""
        row = parse_image(value.get("after") if self._table.shape == "envelope" else value)
        if key:
            self._recent.exchange(self._name, key, row)
        if self._known and self._table.is_document and len(self._known.fields) < _KEPT_FIELDS:
            self._note_example(cells := cells_of(row))
            self._history.note_fields(self._known, (cell[:2] for cell in cells), False)

    def suspects_in(self, op: str, key: Json, value: Row) -> tuple[Suspects, list[str]]:
        """The suspects, and those among them that values prove."""
        envelope = value if self._table.shape == "envelope" else {"after": value}
        before, after = parse_image(envelope.get("before")), parse_image(envelope.get("after"))
        update = parse_image(envelope.get("updateDescription"))
        if self._copies.originals and (
            copied := self._copies.suspects_in(key, after or before, update)
        ):
            return copied, []
        if self._known is None:
            return {}, []
        previous = (self._recent.exchange(self._name, key, after) if key else None) or before
        if self._table.is_document:
            moved, guessed = self._in_document(self._known, op, key, previous, after, update)
        elif previous and any(previous.get(n) != after.get(n) for n in self._hidden_columns):
            moved, guessed = self._moved(cells_of(previous), cells_of(before) | cells_of(after)), []
        else:
            return {}, []
        moved = [self._outermost(*p) for p in sorted(moved) if self._is_shown(p[1], is_proven=True)]
        guessed = [self._outermost(*pair) for pair in sorted(guessed) if self._is_shown(pair[1])]
        return {new: (self._name, old) for old, new in guessed + moved}, [new for _, new in moved]

    def _moved(self, previous: set[Cell], current: set[Cell]) -> list[tuple[str, str]]:
        """The values that have left a hidden field of a row, and come to another."""
        paths = {path for path, _, _ in current}
        origins = {
            (kind, value): path
            for path, kind, value in previous - current
            if self._is_hidden(path) and (len(str(value)) >= TELLING_LENGTH or path not in paths)
        }
        return [(origins[cell[1:]], cell[0]) for cell in current - previous if cell[1:] in origins]

    def _in_document(
        self, known: KnownTable, op: str, key: Json, previous: Row, document: Row, update: Row
    ) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
        """The moves that values or their format prove, and those that are only possible."""
        changes = parse_image(update.get("updatedFields"))
        written, earlier = cells_of(changes), cells_of(previous)
        cells = cells_of(document) | written
        is_full = len(known.fields) >= _KEPT_FIELDS
        new = set() if is_full else {cell for cell in cells if cell[:2] not in known.fields}
        moved = self._moved(earlier, cells) if earlier else []
        pairs: list[tuple[str, str]] = []
        if removed := removed_by(update):
            # Without the old value, `$rename` cannot be told from `$unset` with `$set`.
            unknown = [path for path in removed if not any_within(earlier, to_path(path))]
            pairs += self._of_same_kind(known, unknown, written)
        if new and op != INSERT and (op != SNAPSHOT or self._was_read_whole):
            hidden = {cell for cell in cells if self._is_hidden(cell[0])}
            pairs += self._moved(hidden, new & (written or new)) if op == UPDATE else []
            if not earlier:
                replaced = [
                    n for n in (changes if update else [""]) if any_within(known.fields, to_path(n))
                ]
                lacking = self._of_same_kind(known, replaced, new & written if update else new)
                pairs += (pair for pair in lacking if not any_within(hidden, pair[0]))
        if not earlier and op != SNAPSHOT and (removed or not update):
            moved += self._of_same_format(cells, new if op == INSERT else written or cells)
        if update and known.is_read_whole and (later := new - written):
            # The document was looked up after a later write, which may have been a rename. That
            # write's own event follows, is judged, and brings these fields.
            for path, _, _ in later:
                _remove(document, path.split("."))
            new -= later
            self._recent.exchange(self._name, key, None)
        is_whole = op == SNAPSHOT and isinstance(self._spec.source, MongoDbOptions)
        if (new or is_whole) and not any(self._is_shown(path) for _, path in pairs + moved):
            self._history.note_fields(known, (cell[:2] for cell in new), is_whole)
        self._note_example(cells)
        return moved, pairs

    def _note_example(self, cells: set[Cell]) -> None:
        if any(self._is_hidden(cell[0]) for cell in cells):
            self._recent.examples[self._name] = cells

    def _of_same_format(self, cells: set[Cell], candidates: set[Cell]) -> list[tuple[str, str]]:
        """Pair the hidden fields that a document lacks with values that have taken their format."""
        example = self._recent.examples.get(self._name, set()) if candidates else set()
        hidden = {path for path, _, _ in example if self._is_hidden(path)}
        return [
            (old, new)
            for old in hidden - {path for path, _, _ in cells}
            for new, _, value in candidates
            if has_format_of(example, old, value) and not has_format_of(example, new, value)
        ]

    def _of_same_kind(
        self, known: KnownTable, outer: list[str], cells: set[Cell]
    ) -> list[tuple[str, str]]:
        """Pair the hidden fields within these paths with the values that could be theirs."""
        pairs: list[tuple[str, str]] = []
        for path in map(to_path, outer):
            kinds = {each for each in known.fields if is_within(each[0], path)}
            rules = self._spec.columns.rules_of(self._table)
            if not kinds:  # No document has shown it yet.
                named = [path, *(rule.column for rule in rules)]
            elif known.is_read_whole or any(self._is_hidden(each[0]) for each in kinds):
                named = []
            else:  # Only documents that were not seen can have the fields that the spec names.
                named = [rule.column for rule in rules if not is_glob(rule.pattern)]
            kinds |= {(n, cell[1]) for n in named if is_within(n, path) for cell in cells}
            for old, kind in (each for each in kinds if self._is_hidden(each[0])):
                alike = [new for new, own, _ in cells if own == kind]
                namesakes = [new for new in alike if new.split(".")[-1] == old.split(".")[-1]]
                pairs += ((old, new) for new in namesakes or alike)
        return pairs

    def _outermost(self, old: str, new: str) -> tuple[str, str]:
        """If a whole subdocument is hidden and has moved, name that and not each field in it."""
        (source, _, name), (target, _, new_name) = old.rpartition("."), new.rpartition(".")
        is_whole = source and target and name == new_name and self._is_hidden(source)
        return self._outermost(source, target) if is_whole else (old, new)


def _remove(value: Json, path: list[str]) -> None:
    if isinstance(value, list):
        for item in value:
            _remove(item, path)
    elif isinstance(value, dict) and path[1:]:
        _remove(value.get(path[0]), path[1:])
    elif isinstance(value, dict):
        value.pop(path[0], None)
