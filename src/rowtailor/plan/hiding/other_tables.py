"""Hidden columns that turn up in another table, which may be a copy or the same one renamed."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from rowtailor.compiler.step import Hiding
from rowtailor.events.event import Json
from rowtailor.events.table import TableSchema, is_glob, is_table_match
from rowtailor.plan.hiding.evidence import Evidence
from rowtailor.plan.hiding.history import (
    ColumnTypes,
    HidingHistory,
    KnownTable,
    column_types_of,
    name_of,
)
from rowtailor.plan.hiding.likeness import (
    formats_of,
    has_most_of,
    is_alike,
    is_common,
    share_a_format,
)
from rowtailor.plan.hiding.moves import (
    Move,
    can_hold,
    may_be_shown,
    moves_by_place,
    possible_move,
    to_move,
)
from rowtailor.spec.model import Spec


class _Original(NamedTuple):
    name: str
    columns: ColumnTypes
    hidden: frozenset[str]
    table: TableSchema | None
    """None if only an earlier run has seen it."""


class Originals:
    """The tables with hidden columns, in each layout that they have had."""

    def __init__(self, spec: Spec, history: HidingHistory, evidence: Evidence) -> None:
        self._spec, self._history, self._evidence = spec, history, evidence
        self._originals: dict[tuple[frozenset[str], frozenset[str]], _Original] = {}
        for name, known in history.tables.items():
            for layout in (*known.layouts, dict.fromkeys(known.last_columns, "")):
                self._add(name, layout, None)

    def __bool__(self) -> bool:
        return bool(self._originals)

    def note(self, table: TableSchema, columns: Collection[str] = ()) -> None:
        """Note a table's layout, or the part of it that an event without a schema has."""
        types = column_types_of(table)
        self._add(name_of(table), {name: types.get(name, "") for name in columns or types}, table)

    def moves_to(self, table: TableSchema) -> Iterator[Move]:
        """Find hidden columns in a table of files or topics, where a rename looks like a copy."""
        spec, subject = self._spec, name_of(table)
        seen = self._history.tables.get(subject, KnownTable()).hiding
        unseen = [name for name in table.row.fields if seen.get(name) is not Hiding.NONE]
        if is_chosen(spec, table) or not self._originals:
            return
        shown = [name for name in unseen if may_be_shown(spec, table, name)]
        for original in [each for each in self._originals.values() if each.name != subject]:
            for old in sorted(original.hidden):
                level = spec.hiding_in(original.name)(old)
                less_hidden = [name for name in shown if spec.hiding_in(table)(name) < level]
                for new in self._successors(original, old, table, less_hidden):
                    yield possible_move(spec, (original.name, old), table, new)

    def _add(self, name: str, columns: ColumnTypes, table: TableSchema | None) -> None:
        if hidden := frozenset(filter(self._spec.hiding_in(table or name), columns)):
            original = _Original(name, columns, hidden, table)
            self._originals.setdefault((frozenset(columns), hidden), original)

    def _successors(
        self, original: _Original, old: str, table: TableSchema, shown: list[str]
    ) -> list[str]:
        """Those of a table's shown columns that may be the original's hidden column `old`."""
        columns, key = column_types_of(table), table.key.fields if table.key else {}
        # Unrelated tables often share a key and a name such as `name`, so the other columns decide.
        others = original.columns.keys() - original.hidden - key.keys()
        shared = others & columns.keys()
        has_half = 2 * len(shared) >= len(others)
        is_same = table.shape == "envelope" and is_alike(original.columns, columns)
        is_shadow = _is_shadow(name_of(table), original.name)
        if old in shown and (is_shadow or (has_half if others else is_same)):
            return [old]
        added = [] if old in columns else [n for n in columns if n not in original.columns]
        if is_shadow and added:  # The migration may be the one that renames the column.
            return [name for name in added if name in shown]
        # Reading values is slow, so it is done only for a table that has some likeness.
        if not (old in shown or has_half or _has_same_types(original.columns, columns)):
            return []
        secrets, rows = self._evidence.rows_of(original.name, original.table, table)
        if tied := [name for name in shown if rows.has_values_of(secrets, old, name)]:
            return tied
        if not original.columns.keys() >= key.keys():
            return []
        fits = [old] if old in shown and not is_common(old) else []
        # A new column that is hidden already explains where this one went.
        if has_most_of(others, columns) and not any(map(self._spec.hiding_in(table), added)):
            kind = original.columns[old]
            fits += (n for n in added if n in shown and n not in key and can_hold(columns[n], kind))
        hidden_values = secrets.values_of(old)
        alike = [name for name in fits if share_a_format(hidden_values, rows.values_of(name))]
        if alike or old in columns or all(map(is_common, shared)):
            return alike
        return [n for n in fits if _may_be(hidden_values, rows.values_of(n))]


def _may_be(secrets: Collection[Json], values: Collection[Json]) -> bool:
    """Whether these can be the values of one column, whose type may have changed."""
    have_one_type = {*map(type, values)} & {*map(type, secrets)}
    return not (secrets and values) or bool(
        have_one_type or formats_of(secrets) & formats_of(values)
    )


def _has_same_types(old: ColumnTypes, new: ColumnTypes) -> bool:
    return list(old.values()) == list(new.values())


def is_chosen(spec: Spec, table: TableSchema) -> bool:
    """Whether a database source lists this table by its exact name, and not through a glob."""
    patterns = spec.source.table_patterns if spec.source else ()
    return any(is_table_match(table.name, each) for each in patterns if not is_glob(each))


def _is_shadow(table: str, original: str) -> bool:
    """Whether gh-ost or pt-online-schema-change would give this name to its copy of a table."""
    name = re.escape(original.rpartition(".")[2])
    return bool(re.fullmatch(f"_+{name}_(gho|new)", table.rpartition(".")[2]))


def moves_to_new_tables(
    spec: Spec, history: HidingHistory, tables: Sequence[TableSchema]
) -> list[Move]:
    """Find hidden columns in new tables, which may be copies or, without ids, renamed tables."""
    earlier, names = set(history.catalog), set(map(name_of, tables))
    new = (t for t in tables if name_of(t) not in earlier and not t.former_names)
    moves: list[Move] = []
    for table, name in product(new, earlier & history.tables.keys()):
        known, is_gone = history.tables[name], name not in names
        old = known.layouts[-1] if known.layouts else {}
        if table.row.is_open:
            fields = {rule.column for rule in spec.columns.rules_of(name) if is_gone}
            missed = sorted(fields - {rule.column for rule in spec.columns.rules_of(table)})
            moves += (to_move(spec, (name, f), (table.name, f), is_certain=False) for f in missed)
            continue
        shared = old.keys() & table.row.fields.keys()
        # Without ids, a table that comes as another goes may be that one, however it was altered.
        may_be_renamed = is_gone and (2 * len(shared) >= len(old) or not table.table_id)
        may_be_a_copy = is_alike(old, table.row.fields) or _is_shadow(table.name, name)
        # CREATE TABLE ... AS SELECT may take only some of the columns.
        if len(shared) == len(table.row.fields):
            may_be_a_copy |= any(known.hiding.get(n) and not is_common(n) for n in shared)
        if may_be_renamed or (may_be_a_copy and not is_chosen(spec, table)):
            moves += moves_by_place(spec, name, old, table)
    return moves
