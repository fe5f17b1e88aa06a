"""Hidden fields that move where no schema shows it: in documents, and in rows of plain JSON."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from rowtailor.compiler.step import Hiding
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.diagnostics import EventError
from rowtailor.events.documents import parse_document
from rowtailor.events.event import INSERT, SNAPSHOT, UPDATE, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema, is_glob
from rowtailor.plan.hiding.history import HidingHistory, KnownTable, name_of
from rowtailor.plan.hiding.moves import hiding_by_name, is_alike, is_chosen, may_be_shown
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.copies import TELLING_LENGTH
from rowtailor.steps.columns.nested_fields import NestedHider

_KEPT_FIELDS = 2_000
"""A collection with more fields than this keeps data in their names, so new names are ignored."""

Cell = tuple[str, str, Json]
"""A value's path without the indexes of arrays, its kind, and the value."""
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
        self._is_hidden = _hidden_paths(spec, table)
        self._is_shown = lru_cache(8192)(partial(may_be_shown, spec, table))
        self._hidden_columns = list(filter(spec.hiding_in(table), table.row.fields))
        self._originals = {
            name: (lru_cache(8192)(spec.hiding_in(name)), _hidden_paths(spec, name))
            for name, other in (history.tables.items() if table.is_document else ())
            if name != self._name and not is_chosen(spec, table)
            # No catalog has the collection that `$out` fills and then renames.
            if self._name in other.later_tables or self._name not in history.catalog
        }
        self.is_needed = bool(self._originals or (known and table.is_document))
        self.is_needed |= bool(self._hidden_columns)

    def recall(self, key: Json, value: Row) -> None:
        """Learn from an event that an earlier run has judged."""
        row = _parsed(value.get("after") if self._table.shape == "envelope" else value)
        if key:
            self._recent.exchange(ENCODER.encode((self._name, key)), row)
        if self._known and self._table.is_document and len(self._known.fields) < _KEPT_FIELDS:
            self._history.note_fields(self._known, (cell[:2] for cell in _cells(row)), False)

    def suspects_in(self, op: str, key: Json, value: Row) -> Suspects:
        envelope = value if self._table.shape == "envelope" else {"after": value}
        before, after = _parsed(envelope.get("before")), _parsed(envelope.get("after"))
        update = _parsed(envelope.get("updateDescription"))
        if self._originals and (copied := dict(self._copied(after or before, update))):
            return copied
        if self._known is None:
            return {}
        row = ENCODER.encode((self._name, key))
        previous = (self._recent.exchange(row, after) if key else None) or before
        if self._table.is_document:
            pairs = self._in_document(self._known, op, row, previous, after, update)
        elif previous and any(previous.get(n) != after.get(n) for n in self._hidden_columns):
            pairs = self._moved(_cells(previous), _cells(before) | _cells(after))
        else:
            return {}
        pairs = [self._outermost(*pair) for pair in sorted(pairs) if self._is_shown(pair[1])]
        return {new: (self._name, old) for old, new in pairs}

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
        self, known: KnownTable, op: str, row: bytes, previous: Row, document: Row, update: Row
    ) -> list[tuple[str, str]]:
        changes = _parsed(update.get("updatedFields"))
        written, earlier = _cells(changes), _cells(previous)
        cells = _cells(document) | written
        is_full = len(known.fields) >= _KEPT_FIELDS
        new = set() if is_full else {cell for cell in cells if cell[:2] not in known.fields}
        pairs = self._moved(earlier, cells) if earlier else []
        if removed := _removed_by(update):
            # Without the old value, `$rename` cannot be told from `$unset` with `$set`.
            unknown = [path for path in removed if not _any_within(earlier, _path(path))]
            pairs += self._of_same_kind(known, unknown, written)
        if new and op != INSERT and (op != SNAPSHOT or self._was_read_whole):
            hidden = {cell for cell in cells if self._is_hidden(cell[0])}
            pairs += self._moved(hidden, new & (written or new)) if op == UPDATE else []
            if not earlier:
                replaced = [
                    n for n in (changes if update else [""]) if _any_within(known.fields, _path(n))
                ]
                lacking = self._of_same_kind(known, replaced, new & written if update else new)
                pairs += (pair for pair in lacking if not _any_within(hidden, pair[0]))
        if update and known.is_read_whole and (later := new - written):
            # The document was looked up after a later write, which may have been a rename. That
            # write's own event follows, is judged, and brings these fields.
            for path, _, _ in later:
                _remove(document, path.split("."))
            new -= later
            self._recent.exchange(row, None)
        is_whole = op == SNAPSHOT and isinstance(self._spec.source, MongoDbOptions)
        if (new or is_whole) and not any(self._is_shown(path) for _, path in pairs):
            self._history.note_fields(known, (cell[:2] for cell in new), is_whole)
        return pairs

    def _of_same_kind(
        self, known: KnownTable, outer: list[str], cells: set[Cell]
    ) -> list[tuple[str, str]]:
        """Pair the hidden fields within these paths with the values that could be theirs."""
        pairs: list[tuple[str, str]] = []
        for path in map(_path, outer):
            kinds = {each for each in known.fields if _is_within(each[0], path)}
            rules = self._spec.columns.rules_of(self._table)
            if not kinds:  # No document has shown it yet.
                named = [path, *(rule.column for rule in rules)]
            elif known.is_read_whole or any(self._is_hidden(each[0]) for each in kinds):
                named = []
            else:  # Only documents that were not seen can have the fields that the spec names.
                named = [rule.column for rule in rules if not is_glob(rule.pattern)]
            kinds |= {(n, cell[1]) for n in named if _is_within(n, path) for cell in cells}
            for old, kind in (each for each in kinds if self._is_hidden(each[0])):
                alike = [new for new, own, _ in cells if own == kind]
                namesakes = [new for new in alike if new.split(".")[-1] == old.split(".")[-1]]
                pairs += ((old, new) for new in namesakes or alike)
        return pairs

    def _copied(self, document: Row, update: Row) -> Iterator[tuple[str, tuple[str, str]]]:
        """Yield the fields that another collection hides, if this document looks like a copy from
        it."""
        document = dict.fromkeys(_removed_by(update), "") | document
        for name, (hiding, is_hidden) in self._originals.items():
            if any(map(hiding, document)):
                own = {path.partition(".")[0] for path, _ in self._history.tables[name].fields}
                if 4 * len(own & document.keys()) >= 3 * len(document) or is_alike(own, document):
                    for path in sorted({cell[0] for cell in _cells(document)}):
                        is_settled = self._known and path in self._known.hiding
                        if is_hidden(path) and self._is_shown(path) and not is_settled:
                            yield path, (name, path)

    def _outermost(self, old: str, new: str) -> tuple[str, str]:
        """If a whole subdocument is hidden and has moved, name that and not each field in it."""
        (source, _, name), (target, _, new_name) = old.rpartition("."), new.rpartition(".")
        is_whole = source and target and name == new_name and self._is_hidden(source)
        return self._outermost(source, target) if is_whole else (old, new)


def _hidden_paths(spec: Spec, table: TableSchema | str) -> Callable[[str], bool]:
    """Give a test for paths that the spec hides by name, and not merely by an allow-list."""
    hider = NestedHider([r for r in spec.columns.rules_of(table) if r.action != "include"], {})

    @lru_cache(8192)
    def is_hidden(path: str) -> bool:
        level = hiding_by_name(spec, table, path.partition(".")[0])
        try:
            return level > Hiding.PARTLY or not hider.shows(path)
        except EventError:  # The plan reports a pattern that misses only by letter case.
            return False

    return is_hidden


def _parsed(image: Json) -> Row:
    try:
        image = parse_document(image) if isinstance(image, str) else image
    except ValueError:  # The plan reports it.
        return {}
    return image if isinstance(image, dict) else {}


def _removed_by(update: Row) -> list[str]:
    paths = update.get("removedFields")
    return list(map(str, paths)) if isinstance(paths, list) else []


def _cells(value: Json, path: str = "") -> set[Cell]:
    cells: set[Cell] = set()
    members = value.items() if isinstance(value, dict) else (("0", item) for item in value)
    for name, member in members:
        inner = _path(name, path)
        if isinstance(member, dict) and (tag := next(iter(member), "")).startswith("$"):
            cells.add((inner, tag, str(member)))  # Extended JSON, such as a date.
        elif isinstance(member, dict | list):
            cells |= _cells(member, inner)
        elif member is not None:
            cells.add((inner, type(member).__name__, member))
    return cells


@lru_cache(8192)
def _path(dotted: str, outer: str = "") -> str:
    first, *rest = (f"{outer}.{dotted}" if outer else dotted).split(".")
    return ".".join((first, *(part for part in rest if not part.isdigit())))


def _is_within(path: str, outer: str) -> bool:
    return not outer or f"{path}.".startswith(f"{outer}.")


def _any_within(cells: set[Cell] | set[tuple[str, str]], outer: str) -> bool:
    return any(_is_within(cell[0], outer) for cell in cells)


def _remove(value: Json, path: list[str]) -> None:
    if isinstance(value, list):
        for item in value:
            _remove(item, path)
    elif isinstance(value, dict) and path[1:]:
        _remove(value.get(path[0]), path[1:])
    elif isinstance(value, dict):
        value.pop(path[0], None)
