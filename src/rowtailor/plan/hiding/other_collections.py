"""Hidden fields that turn up in another collection, which may be a copy or the same one renamed."""

from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

from rowtailor.events.event import Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.cells import (
    any_within,
    cells_of,
    has_format_of,
    hidden_paths,
    removed_by,
)
from rowtailor.plan.hiding.history import HidingHistory, KnownTable, name_of
from rowtailor.plan.hiding.likeness import (
    has_most_of,
    is_alike,
    is_common,
    is_telling,
)
from rowtailor.plan.hiding.moves import may_be_shown
from rowtailor.plan.hiding.other_tables import is_chosen
from rowtailor.plan.hiding.recent_rows import RecentRows
from rowtailor.spec.model import Spec


class _Likeness(NamedTuple):
    """How the outer fields of a document compare with those of another collection."""

    has_secrets: bool
    """Whether any document of the other collection has had a hidden field."""
    has_hidden: bool
    is_copy: bool
    has_most_shown: bool
    shares_only_common: bool


class DocumentCopies:
    """Compares the documents of one collection with the collections that have hidden fields."""

    def __init__(
        self, spec: Spec, history: HidingHistory, table: TableSchema, recent: RecentRows
    ) -> None:
        self._spec, self._history, self._recent = spec, history, recent
        self._name = name_of(table)
        self._is_hidden = hidden_paths(spec, table)
        self._is_shown = lru_cache(8192)(partial(may_be_shown, spec, table))
        self._likeness = lru_cache(1024)(self._compare)
        self.originals = {
            name: hidden_paths(spec, name)
            for name, other in (history.tables.items() if table.is_document else ())
            if name != self._name and not is_chosen(spec, table)
            # No catalog has the collection that `$out` fills and then renames.
            if self._name in other.later_tables or self._name not in history.catalog
        }

    def suspects_in(self, key: Json, document: Row, update: Row) -> dict[str, tuple[str, str]]:
        """For each shown field, the collection and the hidden field that it may be."""
        document = dict.fromkeys(removed_by(update), "") | document
        settled = self._history.tables.get(self._name, KnownTable()).hiding
        return {
            new: (name, old)
            for name in self.originals
            for old, new in sorted(self._pairs(name, key, document))
            if self._is_shown(new) and new not in settled
        }

    def _pairs(self, name: str, key: Json, document: Row) -> list[tuple[str, str]]:
        is_hidden, fields = self.originals[name], self._history.tables[name].fields
        likeness = self._likeness(name, len(fields), tuple(document))
        if not (likeness.has_secrets or likeness.has_hidden):
            return []
        twin = self._recent.get(name, key) if key else None
        if not (likeness.has_hidden or likeness.has_most_shown or twin):
            return []
        cells = cells_of(document)
        last = {cell for cell in self._recent.examples.get(name, ()) if is_hidden(cell[0])}
        pairs = [
            (path, path)
            for path, _, value in cells
            if is_hidden(path)
            if likeness.is_copy or (not is_common(path) and has_format_of(last, path, value))
        ]
        secrets = {cell for cell in cells_of(twin or {}) if is_hidden(cell[0])}
        # A value that another document has too, such as a status, is equal by chance.
        for old, new in product(secrets if secrets >= last else secrets - last, cells):
            pairs += [(old[0], new[0])] if old[1:] == new[1:] and is_telling(old[2]) else []
        added = [cell for cell in cells if likeness.has_most_shown and cell[:2] not in fields]
        # A new field that is hidden already explains where the other one went.
        if added and not any(self._is_hidden(cell[0]) for cell in added):
            lacking = [f for f in fields if is_hidden(f[0]) and not any_within(cells, f[0])]
            for (path, kind), (added_path, own, value) in product(lacking, added):
                is_likely = not likeness.shares_only_common or has_format_of(last, path, value)
                pairs += [(path, added_path)] if kind == own and is_likely else []
        return pairs

    def _compare(self, name: str, field_count: int, outer: tuple[str, ...]) -> _Likeness:
        """`field_count` makes the cached answer expire when the collection gains a field."""
        paths = {path for path, _ in self._history.tables[name].fields}
        own = {path.partition(".")[0] for path in paths}
        shown = {field for field in own if not self.originals[name](field)}
        has_hidden = any(map(self._spec.hiding_in(name), outer))
        has_same = 4 * len(own.intersection(outer)) >= 3 * len(outer) or is_alike(own, outer)
        return _Likeness(
            has_secrets=any(map(self.originals[name], paths)),
            has_hidden=has_hidden,
            is_copy=has_hidden and has_same,
            has_most_shown=bool(own) and has_most_of(shown, outer),
            shares_only_common=all(map(is_common, shown.intersection(outer))),
        )
