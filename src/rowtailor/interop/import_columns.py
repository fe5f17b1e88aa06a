"""Converts Debezium's lists of tables and columns to globs, without exposing any more data."""

from collections.abc import Iterator, Sequence

from rowtailor.compiler.equivalent import Properties
from rowtailor.events.patterns import may_overlap, overlap_of, to_every_glob
from rowtailor.interop.config import Notes
from rowtailor.interop.formats import without_salt
from rowtailor.steps.columns.rules import split_column_name

INCLUDE_PROPERTY = "column.include.list"


def modernise_lists(properties: Properties) -> None:
    """Debezium 2 dropped these names, and would ignore them among `advanced`."""
    for name in list(properties):
        new = name.replace(".whitelist", ".include.list").replace(".blacklist", ".exclude.list")
        if name.count(".") == 1 and new not in properties:
            properties[new] = properties.pop(name)


def to_hiding_globs(
    name: str, regexes: Sequence[str], tables: Sequence[str], notes: Notes
) -> Iterator[str]:
    """Globs for every column of the captured tables that the expressions match."""
    for regex in regexes:
        if not (globs := to_every_glob(regex, dots=2)):
            message = f"No glob says what {regex} says."
            notes.leak(
                (without_salt(name),), message, "List the columns that it matches in `columns`."
            )
            continue
        captured = [
            g for g in globs if any(may_overlap(split_column_name(g)[0], t) for t in tables)
        ]
        yield from captured or globs


def narrow(tables: Sequence[str], limits: Sequence[str]) -> list[str]:
    """The intersection of two lists of globs, as far as globs can express it."""
    narrowed: list[str] = []
    for table in tables:
        overlaps = [found for limit in limits if (found := overlap_of(table, limit))]
        narrowed += [table] if table in overlaps else overlaps
    return list(dict.fromkeys(narrowed))


def narrow_to_included(tables: list[str], include: Sequence[str], notes: Notes) -> list[str]:
    """Drop tables that the list omits: Debezium hides all their columns, and a spec would not."""
    narrowed = narrow(tables, [split_column_name(pattern)[0] for pattern in include])
    if not narrowed:
        message = "It names no column of the captured tables in a way that a glob can say."
        notes.leak((INCLUDE_PROPERTY,), message, "List the columns in `columns.include`.")
    elif narrowed != tables:
        notes.gap(
            (INCLUDE_PROPERTY,),
            "Of a table that it does not name, Debezium sends events without columns. The spec"
            f" captures only {', '.join(narrowed)}.",
            "If you add a table to `source.tables`, list its columns in `columns.include`.",
        )
    return narrowed or tables
