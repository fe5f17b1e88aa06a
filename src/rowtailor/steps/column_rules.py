"""The entries under `columns`, and which tables and columns each one means."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from rowtailor.diagnostics import SpecPath
from rowtailor.events.table import is_glob, is_glob_match

Treatment = Literal["exclude", "redact", "hash"]
Action = Treatment | Literal["include"]


def split_column_name(name: str) -> tuple[str, str]:
    """Part `schema.table.column` into table and column. Further dots belong to the column."""
    *table, column = name.split(".", 2)
    return ".".join(table), column


@lru_cache(maxsize=4096)
def readings_of(pattern: str, action: Action) -> tuple[tuple[str, str], ...]:
    """Each way to part a pattern into table and column, since both may hold dots themselves."""
    parts = pattern.split(".")
    cuts = [*range(2, len(parts))]
    # `users.profile.ssn` may be a nested field. An allow-list must not apply on such a guess.
    if not cuts or (action != "include" and not is_glob(parts[0])):
        cuts.append(1)
    return tuple((".".join(parts[:cut]), ".".join(parts[cut:])) for cut in cuts)


@dataclass(frozen=True, slots=True)
class ColumnRule:
    """An entry under `columns`, as it applies to one table."""

    action: Action
    column: str
    """A name or a glob. In a document, a path with dots."""
    pattern: str
    """The entry as the spec has it."""
    at: SpecPath
    """Its place under `columns`."""

    def matches(self, column: str) -> bool:
        return is_glob_match(column, self.column)

    def reaches_into(self, column: str) -> bool:
        """Whether it names a field that is nested in this column."""
        head, dot, _ = self.column.partition(".")
        return bool(dot) and is_glob_match(column, head) and not self.matches(column)


def rules_for(
    entries: Iterable[tuple[Action, str, SpecPath]], is_table: Callable[[str], bool]
) -> Iterator[ColumnRule]:
    for action, pattern, at in entries:
        for table, column in readings_of(pattern, action):
            if is_table(table):
                yield ColumnRule(action, column, pattern, at)


def deciding_rule(rules: Iterable[ColumnRule], column: str) -> ColumnRule | None:
    """An exclusion comes first, then the last mask, and then an entry of `include`."""
    matching = [rule for rule in rules if rule.matches(column)]
    return max(reversed(matching), key=lambda rule: _PRECEDENCE[rule.action], default=None)


_PRECEDENCE = {"exclude": 2, "redact": 1, "hash": 1, "include": 0}


def treatment_by(rules: list[ColumnRule], column: str) -> Treatment | None:
    """How the rules of one table hide a column, if they do."""
    listed = [rule for rule in rules if rule.action == "include"]
    if listed and not any(rule.matches(column) or rule.reaches_into(column) for rule in listed):
        return "exclude"
    rule = deciding_rule(rules, column)
    return None if rule is None or rule.action == "include" else rule.action
