"""The entries under `columns`, and which tables and columns each one means."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Literal

from rowtailor.diagnostics import SpecPath
from rowtailor.events.table import has_wildcard, is_glob, is_glob_match

Treatment = Literal["exclude", "redact", "hash"]
Action = Treatment | Literal["include"]

_PRECEDENCE = {"exclude": 2, "redact": 1, "hash": 1, "include": 0}


def split_column_name(name: str) -> tuple[str, str]:
    """Split `schema.table.column` into table and column. Further dots belong to the column."""
    *table, column = name.split(".", 2)
    return ".".join(table), column


@lru_cache(maxsize=4096)
def readings_of(pattern: str, action: Action) -> tuple[tuple[str, str], ...]:
    """Each way to split a pattern into table and column, since both may hold dots themselves."""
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


class Rules(tuple[ColumnRule, ...]):
    """The rules of one table, in the spec's order. They are indexed, since there may be many."""

    @cached_property
    def listed(self) -> Counter[str]:
        """The columns under `include`, as they are written."""
        return Counter(rule.column for rule in self if rule.action == "include")

    @cached_property
    def _by_name(self) -> dict[str | None, list[tuple[int, ColumnRule]]]:
        """By the first segment of the column, or under None where that is a glob."""
        index: dict[str | None, list[tuple[int, ColumnRule]]] = {}
        for place, rule in enumerate(self):
            head = rule.column.partition(".")[0]
            index.setdefault(None if has_wildcard(head) else head, []).append((place, rule))
        return index

    def near(self, column: str) -> list[ColumnRule]:
        """The rules that may match a column, or a field inside it."""
        found = (*self._by_name.get(column.partition(".")[0], ()), *self._by_name.get(None, ()))
        return [rule for _, rule in sorted(found, key=itemgetter(0))]

    def reaching_into(self, column: str) -> list[ColumnRule]:
        return [rule for rule in self.near(column) if rule.reaches_into(column)]


def deciding_rule(rules: Rules, column: str) -> ColumnRule | None:
    """The rule for a column: an exclusion, else the last mask, else an `include` entry."""
    matching = [rule for rule in rules.near(column) if rule.matches(column)]
    return max(reversed(matching), key=lambda rule: _PRECEDENCE[rule.action], default=None)


def treatment_by(rules: Rules, column: str) -> Treatment | None:
    """How the rules of one table hide a column, if they do."""
    listing = (rule for rule in rules.near(column) if rule.action == "include")
    if rules.listed and not any(r.matches(column) or r.reaches_into(column) for r in listing):
        return "exclude"
    rule = deciding_rule(rules, column)
    return None if rule is None or rule.action == "include" else rule.action


def is_confirmed(rules: Rules, column: str, *, is_new: bool = False) -> bool:
    """Whether the user says that a column which might be a hidden one is meant to be shown.

    They do by naming it under `include`. A name that is not new may have stood there all along,
    so it must be there in addition to a glob, or twice.
    """
    entries = [r for r in rules.near(column) if r.action == "include" and r.matches(column)]
    return column in rules.listed and (is_new or len(entries) > 1)
