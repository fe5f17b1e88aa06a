"""What a spec hides, as rules that a mirror can record for each column and compare later.

A rule is a text such as `exclude:ssn`: its method, and then what identifies it within that method.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from functools import cached_property

from rowtailor.compiler import paths
from rowtailor.compiler.step import Stage, Transform
from rowtailor.connectors.mirror.lineage import (
    ANY_COLUMN,
    ColumnLineage,
    Lineage,
    add_origins,
    find,
    follow_renames,
    source_columns_of,
)
from rowtailor.connectors.mirror.metadata import TableState, to_mark
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.sink import SinkContext
from rowtailor.events.event import Json
from rowtailor.events.table import TableSchema, is_glob, is_table_match
from rowtailor.events.types import ANY, TEXT
from rowtailor.steps.add_fields import AddFields
from rowtailor.steps.cast_fields import CastFields
from rowtailor.steps.columns.masks import hasher, redactor, to_fingerprint
from rowtailor.steps.columns.nested_fields import NestedHider
from rowtailor.steps.columns.rules import ColumnRule, treatment_by
from rowtailor.steps.remove_fields import RemoveFields

EXCLUDE, REDACT, HASH = "exclude", "redact", "hash"
NESTED = "nested"
"""`columns` hides a field inside the value."""
PRUNED = "pruned"
"""A step removes some of the values, or parts of them."""
INDIRECT = "indirect"
"""The rule is for a column that this one may have been made from, or renamed to."""

_ONLY_MOVE = ("RemoveFields", "RenameFields", "KeysToLower", "KeysToSnakeCase", "KeysReplace")

Tables = Sequence[TableSchema | str]


def method_of(rule: str) -> str:
    return rule.partition(":")[0]


class HidingRules:
    def __init__(self, context: SinkContext, ignores_case: bool) -> None:
        self._columns, self._transforms = context.columns, context.transforms
        self._ignores_case = ignores_case

    @cached_property
    def _salt(self) -> bytes:
        salt = self._columns.salt
        return salt.reveal(("columns", "salt")).encode() if salt else b""

    @cached_property
    def _hasher(self) -> Callable[[Json], Json]:
        return hasher(TEXT, self._salt)

    @cached_property
    def _salt_fingerprint(self) -> str:
        return to_fingerprint(self._salt)

    def hash(self, text: str) -> str:
        """What `columns.mask` makes of a text."""
        return str(self._hasher(text))

    def hider_inside(
        self, state: TableState, name: str, rules: Collection[str]
    ) -> Callable[[Json], Json] | None:
        """Applies new rules to a column's stored JSON, if all of them are for fields inside it."""
        column, tables = state.lineage.columns[name], _tables_of(state, state.lineage)
        if not column.is_copy or not set(map(method_of, rules)) <= {NESTED, PRUNED}:
            return None
        (origin, *others), recorded = sorted(column.origin_names), column.rules or ()
        entries = [entry for entry in self._entries_for(tables) if entry.reaches_into(origin)]
        # A hash of a hash would be wrong, and a condition may read the whole event.
        is_hashed = any(rule.startswith(f"{NESTED}:{HASH}:") for rule in recorded)
        removals = [
            (rest, condition)
            for pointer, condition in self._removals_for(tables)
            for field in {name, origin}
            for rest in paths.remainders(pointer, field, [field])
            if rest and (condition is None or pointer[0] == field)
        ]
        is_rehashed = is_hashed and any(rule.startswith(f"{NESTED}:{HASH}:") for rule in rules)
        if others or is_rehashed or any(condition for _, condition in removals):
            return None
        masks = {HASH: hasher(ANY, self._salt), REDACT: redactor(ANY)[1]}
        hashed = [entry.column for entry in entries if is_hashed and entry.action == HASH]
        hider = NestedHider(entries, masks, hashed)

        def hide(value: Json) -> Json:
            value = hider.hidden(value, (origin,))
            for rest, _ in removals if isinstance(value, dict | list) else ():
                for container, key, _ in paths.find(value, rest, ANY):
                    paths.remove(container, key)
            return value

        return hide

    # Lineage

    def traced(self, state: TableState, schema: TableSchema, *, is_hidden: bool = False) -> Lineage:
        """A table's lineage, brought up to date with a shaped schema.

        `is_hidden` says that the stored values obey the spec already, as those of a new column do.
        """
        lineage = deepcopy(state.lineage)
        follow_renames(lineage, schema)
        rows, present = Rows(schema), source_columns_of(schema)
        fields = {**rows.fields, **rows.key_fields}
        named = present | self._named_columns(_tables_of(state, lineage))
        seen, has_columns = set(lineage.source_columns), bool(lineage.source_columns)
        stored = [*state.columns, *lineage.adopted]
        for place, name in enumerate(stored):
            field = find(fields, name, self._ignores_case)
            known = find(lineage.columns, name, self._ignores_case)
            new = ColumnLineage(is_copy=True, was_added=has_columns)
            column = lineage.columns.setdefault(known or name, new)
            if field or rows.is_open:
                self._trace(column, field or name, schema, rows)
            elif not column.is_left_over:
                add_origins(column, () if column.origins else [name])
                column.is_left_over = True
                if present.isdisjoint(column.origin_names) and name in state.columns:
                    # An excluded column does not show in the events, but the spec names it.
                    appeared = (present if column.was_added else named) - seen
                    # Columns are added at the end, so it was renamed to none of the earlier ones.
                    column.likely_names = sorted(appeared.difference(stored[:place]))
            if is_hidden:
                column.rules = self.rules_for(state, lineage, known or name)
        lineage.source_columns = sorted({*(lineage.source_columns or named), *present})
        return lineage

    def _trace(self, column: ColumnLineage, field: str, schema: TableSchema, rows: Rows) -> None:
        steps = [step for step in self._steps_for([schema]) if step.stage is Stage.FIELDS]
        origins = set(schema.origins.get(field, ()))
        if field in rows.key_fields:  # No step changes a key.
            origins, steps = {field}, []
        elif rows.is_open and (not origins or schema.connector == "mongodb"):
            is_rearranged = any(not isinstance(step, RemoveFields) for step in steps)
            origins |= {field, ANY_COLUMN} if is_rearranged else {field}
        elif not schema.origins:
            origins = {field}
        if schema.is_transformed:
            origins.add(ANY_COLUMN)
        add_origins(column, sorted(origins))
        column.is_copy &= len(column.origin_names) == 1 and _is_copied(field, origins, steps)
        column.is_left_over, column.likely_names = False, []

    def _named_columns(self, tables: Tables) -> set[str]:
        names = [rule.column for rule in self._entries_for(tables) if rule.action != "include"]
        names += [pointer[0] for pointer, _ in self._removals_for(tables)]
        return {name for name in names if not is_glob(name)}

    # Rules

    def rules_for(self, state: TableState, lineage: Lineage, name: str) -> list[str]:
        """The rules that the spec has for a column of the mirror now."""
        column = lineage.columns[name]
        tables = [
            *_tables_of(state, lineage),
            *(lineage.successors if column.is_left_over else ()),
        ]
        rules: set[str] = set()
        for origin, names in column.origins.items():
            if origin == ANY_COLUMN:
                rules.update(f"{INDIRECT}:{rule}" for rule in self._all_rules(tables))
            else:
                rules.update(rule for each in names for rule in self._rules(tables, each, origin))
        for likely in column.likely_names:
            hidden = (*self._rules(tables, likely, likely), *self._removal_rules(tables, likely))
            rules.update(f"{INDIRECT}:{rule}" for rule in hidden)
        stored = state.columns.get(name)
        may_nest = stored is None or stored.kind in ("json", "array")
        if not may_nest and column.is_copy:  # A pattern such as `*.ssn` reaches into every column.
            rules = {
                r for r in rules if method_of(r) != NESTED or r.startswith(f"{NESTED}:include:")
            }
        if name not in state.key:
            rules.update(self._removal_rules(tables, name, may_nest))
            # A field that was made from a column stays when a later step removes that column.
            rules.update(
                rule
                for origin in column.origin_names
                for rule in self._removal_rules(tables, origin, may_nest)
                if column.is_left_over or method_of(rule) != EXCLUDE
            )
        return sorted(rules)

    def _rules(self, tables: Tables, column: str, origin: str) -> Iterator[str]:
        for table in tables:
            entries = self._columns.rules_of(table)
            if treatment := treatment_by(entries, column):
                yield self._to_rule(treatment, origin)
            inside = [entry for entry in entries if entry.reaches_into(column)]
            yield from (f"{NESTED}:{rule}" for rule in self._to_rules(inside))

    def _all_rules(self, tables: Tables) -> Iterator[str]:
        yield from self._to_rules(self._entries_for(tables))
        yield from (to_mark(*removal) for removal in self._removals_for(tables))

    def _to_rules(self, entries: Sequence[ColumnRule]) -> Iterator[str]:
        """An allow-list counts as one rule, since it hides more when an entry is taken out."""
        yield from (self._to_rule(e.action, e.column) for e in entries if e.action != "include")
        if included := sorted({e.column for e in entries if e.action == "include"}):
            yield f"include:{to_mark(included)}"

    def _removal_rules(self, tables: Tables, field: str, may_nest: bool = False) -> Iterator[str]:
        for pointer, condition in self._removals_for(tables):
            rests = paths.remainders(pointer, field, [field])
            if () in rests and condition is None:
                yield f"{EXCLUDE}:{field}"
            # A condition on a glob tidies up, as by removing nulls, and names nothing to hide.
            elif rests and (pointer[0] == field or (may_nest and condition is None)):
                yield f"{PRUNED}:{to_mark(pointer, condition)}"

    def _to_rule(self, method: str, column: str) -> str:
        return f"{method}:{column}" + (f":{self._salt_fingerprint}" if method == HASH else "")

    # The spec

    def _entries_for(self, tables: Tables) -> list[ColumnRule]:
        return [entry for table in tables for entry in self._columns.rules_of(table)]

    def _removals_for(self, tables: Tables) -> Iterator[tuple[paths.Path, str | None]]:
        for step in self._steps_for(tables):
            if isinstance(step, RemoveFields):
                yield from ((tuple(pointer), step.condition) for pointer in step.field_pointers)

    def _steps_for(self, tables: Tables) -> list[Transform]:
        return [s for s in self._transforms if any(_matches(tables, each) for each in s.tables)]


def _tables_of(state: TableState, lineage: Lineage) -> Tables:
    """Enough of the source's table that a spec's patterns match it as they match its events."""
    if lineage.is_name_exact:
        return lineage.tables
    return [
        TableSchema(name, state.destination, None, ANY, is_name_guessed=lineage.is_name_guessed)
        for name in lineage.tables
    ]


def _matches(tables: Tables, pattern: str) -> bool:
    return any(
        is_table_match(table, pattern) if isinstance(table, str) else table.matches(pattern)
        for table in tables
    )


def _is_copied(field: str, origins: set[str], steps: Sequence[Transform]) -> bool:
    """Whether these steps are sure to hand a column's value on unchanged as this field."""
    written: set[str] = set()
    for step in steps:
        if isinstance(step, AddFields):
            written.update(added.path[0] for added in step.fields)
        elif isinstance(step, CastFields):
            written.update(step.fields)
        elif step.type_name() not in _ONLY_MOVE and origins != {field}:
            return False
    return len(origins) == 1 and written.isdisjoint({field, *origins})
