"""Patterns that are meant to hide something, and miss it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cache, partial

from rowtailor.compiler import paths
from rowtailor.compiler.step import Hiding
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.diagnostics import Code, Diagnostic, SpecPath, did_you_mean
from rowtailor.events.table import TableSchema, is_glob, is_glob_match, is_table_match
from rowtailor.events.table_index import TableIndex
from rowtailor.plan.hiding.history import HidingHistory, KnownTable, name_of
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import is_confirmed, readings_of

# How similar a table's name must be to a pattern. The lower ratio applies if the table also has the
# pattern's column.
_ALIKE, _SOMEWHAT_ALIKE = 0.8, 0.75


@dataclass(frozen=True, slots=True)
class Pattern:
    path: SpecPath
    text: str
    readings: tuple[tuple[str, str | None], ...]
    """Each way to read the pattern as a table and a column. A step's pattern has no column."""
    is_allow_list: bool = False

    @property
    def names_its_table(self) -> bool:
        return not is_glob(self.readings[0][0].removeprefix("*."))


def patterns_of(spec: Spec) -> Iterator[Pattern]:
    for action, text, at in spec.columns.entries():
        yield Pattern(("columns", *at), text, readings_of(text, action), action == "include")
    for index, step in enumerate(spec.transforms):
        for text in step.tables if step.withholds else ():
            if text.strip("*."):
                yield Pattern(("transforms", index), text, ((text, None),))


class PatternCheck:
    """Finds patterns that miss. One that has matched, even in an earlier run, counts as used."""

    def __init__(self, spec: Spec, history: HidingHistory) -> None:
        self._spec, self._history = spec, history
        patterns = list(patterns_of(spec))
        self._index = TableIndex((table, each) for each in patterns for table, _ in each.readings)
        self._unused = dict.fromkeys(patterns)
        self._table_names: set[str] = set()
        # Caching is safe, because `note` sees each new match before the history does.
        self._is_remembered = cache(self._is_in_history)

    def note(self, tables: Iterable[TableSchema]) -> None:
        for table in tables:
            self._table_names.add(table.name)
            for pattern in self._index.near(table):
                if pattern in self._unused and _matches(pattern, table):
                    del self._unused[pattern]

    def unused(self) -> list[Pattern]:
        """The patterns that name a table, and have never matched."""
        return [p for p in self._unused if p.names_its_table and not self._is_remembered(p)]

    def waits_for_a_column_of(self, table: TableSchema) -> bool:
        """Whether an unused pattern names this table, or names a column that this table has.

        Either can mean that the events are from before a rename.
        """
        readings = (each.readings[0] for each in self._unused)
        return any(table.matches(name) or column in table.row.fields for name, column in readings)

    def without_table(self, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
        """Report the patterns that match none of a catalog's tables."""
        for pattern in self.unused():
            if not any(_readings_for(pattern, table) for table in tables):
                named = pattern.readings[0][0]
                fix = did_you_mean(named, self._table_names, "Correct it, or take it out.")
                yield _miss(pattern, f'"{named}" matches none of the captured tables', fix)

    def in_table(self, table: TableSchema, *, may_lack_tables: bool) -> Iterator[Diagnostic]:
        """Report the patterns that miss this table or its columns. Call `note` first."""
        far = self._unused if may_lack_tables else ()
        for pattern in dict.fromkeys((*self._index.near(table), *far)):
            if _matches(pattern, table):
                continue
            if miss := self._by_case(pattern, table):
                yield miss
            elif pattern in self._unused and not self._has_matched_before(pattern, table):
                miss = _by_column(pattern, table) or self._by_typo(pattern, table, may_lack_tables)
                yield from [miss] if miss else []

    def _has_matched_before(self, pattern: Pattern, table: TableSchema) -> bool:
        """Whether a pattern matched earlier, and no hidden column would now be shown."""
        if not self._is_remembered(pattern):
            return False
        if not any(table.matches(each) for each, _ in pattern.readings):
            return True
        hiding, was_hidden = self._spec.hiding_in(table), self._history.was_hidden
        rules = self._spec.columns.rules_of(table)
        # A suspect column has an error of its own.
        suspects = self._history.tables.get(name_of(table), KnownTable()).suspects
        live = table.row.fields.keys() - table.dropped_columns - suspects.keys()
        shown = (n for n in live if not hiding(n) and not is_confirmed(rules, n, is_new=True))
        return not any(was_hidden(table, name) for name in shown)

    def _is_in_history(self, pattern: Pattern) -> bool:
        return any(
            column is None
            or column in known.asked_for
            or any(
                is_glob_match(name, column) or is_glob_match(name, column.partition(".")[0])
                for name, level in known.hiding.items()
                if pattern.is_allow_list or level
            )
            for tables, column in pattern.readings
            for table_name, known in self._history.tables.items()
            if is_table_match(table_name, tables)
        )

    def _by_case(self, pattern: Pattern, table: TableSchema) -> Diagnostic | None:
        for tables, column in pattern.readings:
            is_for_another = tables in self._table_names and tables != table.name
            if is_for_another or not _in_lower_case(table).matches(tables.casefold()):
                continue
            if column is None:
                missed = [name_of(table)] if pattern in self._unused else []
            else:
                missed = self._shown(pattern, table, partial(_is_folded_match, column=column))
            if missed:
                message = f'"{pattern.text}" misses {missed[0]} only by letter case'
                return _miss(pattern, message, f"Write {missed[0]}.")
        return None

    def _by_typo(
        self, pattern: Pattern, table: TableSchema, may_lack_tables: bool
    ) -> Diagnostic | None:
        """Report a near miss. Any other pattern may be for a future column or table."""
        for tables, column in pattern.readings:
            if column is None:
                is_near = may_lack_tables and _is_near(table, tables, _ALIKE)
                missed = [name_of(table)] if is_near and not is_glob(tables) else []
            elif (
                table.matches(tables)
                or _may_be_meant(table, tables, may_lack_tables)
                or _has_no_topic(self._spec, table, tables)
            ):
                missed = self._shown(pattern, table, partial(_is_nearly, column=column))
            else:
                missed = []
            if missed:
                message = f'"{pattern.text}" has matched nothing, and nearly matches {missed[0]}'
                fix = f"Write {missed[0]}. If it means something that is yet to come, add it then."
                return _miss(pattern, message, fix)
        return None

    def _shown(
        self, pattern: Pattern, table: TableSchema, is_meant: Callable[[str], bool]
    ) -> list[str]:
        """The full names of the columns that a pattern seems to mean, and that nothing covers."""
        subject = table.name or table.destination.rpartition(".")[2]
        rules = self._spec.columns.rules_of(table)
        if table.is_document:
            field = pattern.readings[0][1]
            is_said = any(rule.column == field for rule in rules)
            return [] if is_said else [f"{subject}.{field}"]
        hiding = self._spec.columns.hiding_in(table)

        def is_covered(name: str) -> bool:
            if pattern.is_allow_list:
                return any(r.action == "include" and r.matches(name) for r in rules.near(name))
            return hiding(name) is Hiding.HIDDEN or is_confirmed(rules, name)

        return [f"{subject}.{n}" for n in _columns_of(table) if is_meant(n) and not is_covered(n)]


def is_typo(first: str, second: str) -> bool:
    """Whether two names differ only by case, punctuation and at most one mistyped letter."""
    short, long = sorted(map(_letters_of, (first, second)), key=len)
    if short == long or len(long) < 3:
        return short == long and bool(short)
    start = next((n for n, letter in enumerate(short) if letter != long[n]), len(short))
    # Many short words are one letter apart, as `pin` and `pan` are.
    may_differ = len(long) > 3 or set(short) == set(long)
    short, long = short[start:], long[start:]
    is_swap = long == short[1::-1] + short[2:]
    return is_swap or long[1:] == short or (may_differ and long[1:] == short[1:])


def _letters_of(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_nearly(name: str, column: str) -> bool:
    """Whether a name nearly matches a pattern's column, or its last part after a topic prefix."""
    last = column.rpartition(".")[2]
    return _is_folded_match(name, column) or is_typo(name, column) or name == last != column


def _may_be_meant(table: TableSchema, pattern: str, may_lack_tables: bool) -> bool:
    """Whether a pattern that does not match a table could be a typo for it."""
    schema, _, name = pattern.rpartition(".")
    if is_glob(name):
        is_misspelt = not is_glob(schema) and is_typo(schema, table.name.rpartition(".")[0])
        return is_misspelt or table.is_name_guessed
    return may_lack_tables and (not table.name or _is_near(table, pattern, _SOMEWHAT_ALIKE))


def _has_no_topic(spec: Spec, table: TableSchema, pattern: str) -> bool:
    """Whether a pattern's table can never come, since the source lists only others' topics."""
    if not isinstance(spec.source, KafkaSourceOptions) or is_glob(pattern.removeprefix("*.")):
        return False
    ends = {topic.rpartition(".")[2] for topic in spec.source.topics}
    is_listed = pattern.rpartition(".")[2] in ends or any(map(is_glob, spec.source.topics))
    # A topic that is not named after its table may hold several.
    return table.name.rpartition(".")[2] in ends and not is_listed


def _is_near(table: TableSchema, pattern: str, least_ratio: float) -> bool:
    """Whether a table could be the one that a pattern names: misspelt, or in another schema."""
    meant, own = pattern.rpartition(".")[2], name_of(table).rpartition(".")[2]
    if table.is_name_guessed and _letters_of(meant) in _letters_of(table.destination):
        return True
    ratio = SequenceMatcher(None, meant.casefold(), own.casefold()).ratio()
    return is_typo(meant, own) or ratio >= least_ratio


def _by_column(pattern: Pattern, table: TableSchema) -> Diagnostic | None:
    column = next(iter(_readings_for(pattern, table)), None)
    if column is None or not pattern.names_its_table or table.is_partial:
        return None
    fix = did_you_mean(column, _columns_of(table), "Correct the name, or take it out.")
    if (outer := column.partition(".")[0]) in table.row.fields:
        fix = f'Hide all of "{outer}", or remove the field inside it with a RemoveFields step.'
    return _miss(pattern, f'{name_of(table)} has no column "{column}"', fix)


def _miss(pattern: Pattern, cause: str, fix: str) -> Diagnostic:
    effect = "." if pattern.is_allow_list else ", so nothing would be held back."
    return Diagnostic(Code.HIDES_NOTHING, pattern.path, cause + effect, fix)


def _columns_of(table: TableSchema) -> dict[str, None]:
    key = table.key.fields if table.key else ()
    later = filter(None, table.later_column_names.values())
    unsent = (*sorted(table.omitted), *table.caveats, *table.database_types)
    return dict.fromkeys((*table.row.fields, *key, *unsent, *later))


def _readings_for(pattern: Pattern, table: TableSchema) -> list[str | None]:
    """The columns that a pattern names in a table, in each reading that means the table."""
    # `shop.usres.ssn` is a typo, and no field `usres.ssn` of a collection that is named `shop`.
    schema = table.name.rpartition(".")[0] if len(pattern.readings) > 1 else None
    return [column for name, column in pattern.readings if name != schema and table.matches(name)]


def _matches(pattern: Pattern, table: TableSchema) -> bool:
    return any(each is None or _has_column(table, each) for each in _readings_for(pattern, table))


def _has_column(table: TableSchema, column: str) -> bool:
    if table.is_document or column in table.row.fields:
        return True
    if any(is_glob_match(name, column) for name in _columns_of(table)):
        return True
    head, _, rest = column.partition(".")
    return bool(rest) and any(
        is_glob_match(name, head) and paths.can_nest(type_)
        for name, type_ in table.row.fields.items()
    )


def _is_folded_match(name: str, column: str) -> bool:
    return is_glob_match(name.casefold(), column.casefold())


def _in_lower_case(table: TableSchema) -> TableSchema:
    if name_of(table).islower() and table.destination.islower():
        return table
    return replace(table, name=table.name.casefold(), destination=table.destination.casefold())
