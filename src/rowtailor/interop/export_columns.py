"""Converts a spec's `columns` to Debezium's lists, without exposing any more columns."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rowtailor.compiler.equivalent import Properties
from rowtailor.diagnostics import SpecPath
from rowtailor.events.patterns import may_overlap, overlap_of, to_regex, to_table_regex
from rowtailor.events.table import is_glob
from rowtailor.interop import config
from rowtailor.interop.config import Notes
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import readings_of, split_column_name
from rowtailor.steps.java import Java
from rowtailor.steps.shape import Shape

EVERY_TABLE = (["*"], ["*.*"])


def masked(spec: Spec, method: str) -> list[str]:
    return [pattern for pattern, how in spec.columns.mask.items() if how == method]


def can_mask_field(spec: Spec, pattern: str) -> bool:
    """MaskField goes by exact names, works only on rows, and fails on a tombstone."""
    shapes = [step for step in spec.transforms if isinstance(step, Shape)]
    table, column = split_column_name(pattern)
    if any(isinstance(step, Java) and step.sees_rows for step in spec.transforms):
        return False
    return not set(column) & set("*?[, ") and any(
        shape.as_ == "row"
        and "tombstone" not in shape.deletes
        and (shape.tables in EVERY_TABLE or table in shape.tables)
        for shape in shapes
    )


def column_properties(spec: Spec, tables: Sequence[str], notes: Notes) -> Properties:
    for action, pattern, at in spec.columns.entries():
        readings = _readings(pattern, tables)
        # Nested fields are rare, so the first name is read as a schema unless a table has it.
        is_nested = "." in readings[0][1] or any(
            "." in column and table in (each.rpartition(".")[2] for each in tables)
            for table, column in readings[1:]
        )
        if action != "include" and is_nested:
            message = f'"{pattern}" may name a field inside a column, which Debezium cannot hide.'
            notes.leak(("columns", *at), message, "Hide the whole column.")
    lists = {"column.exclude.list": [] if spec.columns.include else spec.columns.exclude}
    if blanked := [each for each in masked(spec, "redact") if not can_mask_field(spec, each)]:
        lists[config.BLANK_PROPERTY] = blanked
        notes.leak(
            ("columns", "mask"),
            "Here Debezium blanks only text, and NULL with it, so the mask of"
            f" {', '.join(blanked)} does nothing for any other type.",
            "Check that these are text, exclude them, or use the row shape without tombstones.",
        )
    if hashed := masked(spec, "hash"):
        variable = (spec.columns.salt and spec.columns.salt.env) or "SALT"
        lists[f"{config.HASH_PREFIX}${{{variable}}}"] = hashed
        notes.leak(
            ("columns", "salt"),
            "Debezium takes the salt in a property's name, where no variable is expanded. It"
            f" hashes only text, and leaves {', '.join(hashed)} readable in a key.",
            f"Put the salt in place of ${{{variable}}} when you deploy, and check those columns.",
        )
    texts = {name: ",".join(_to_regexes(patterns)) for name, patterns in lists.items()}
    texts["column.include.list"] = ",".join(_include_list(spec, tables))
    return {name: text for name, text in texts.items() if text}


def _include_list(spec: Spec, tables: Sequence[str]) -> Iterator[str]:
    """Debezium's include list applies to all tables, and cannot be used with an exclude list."""
    include, exclude = spec.columns.include, spec.columns.exclude
    if not include:
        return
    regexes = list(_to_regexes(include))
    named = dict.fromkeys(split_column_name(pattern)[0] for pattern in include)
    if not all(any(overlap_of(t, each) == config.with_schema(t) for each in named) for t in tables):
        regexes.append(f"(?!({'|'.join(map(to_table_regex, named))})\\.).*")
    unless_excluded = f"(?!({'|'.join(_to_regexes(exclude))})$)" if exclude else ""
    yield from (unless_excluded + regex for regex in regexes)


def _to_regexes(patterns: Iterable[str]) -> Iterator[str]:
    for table, column in map(split_column_name, patterns):
        yield f"{to_table_regex(table)}\\.{to_regex(column)}"


def field_properties(spec: Spec, collections: Sequence[str], notes: Notes) -> Properties:
    """For MongoDB, whose connector can only exclude, and only by a field's exact path."""
    if spec.columns.include:
        message = "MongoDB's connector has no list of the fields to include."
        notes.leak(("columns", "include"), message, "List the other fields in `columns.exclude`.")
    if spec.columns.mask:
        message = "MongoDB's connector masks nothing, so these fields are excluded."
        notes.gap(("columns", "mask"), message, "Tell the consumers.")
    names = [
        name
        for action, pattern, at in spec.columns.entries()
        if action != "include"
        for name in _field_names(pattern, collections, ("columns", *at), notes)
    ]
    return {"field.exclude.list": ",".join(dict.fromkeys(names))} if names else {}


def _field_names(
    pattern: str, collections: Sequence[str], at: SpecPath, notes: Notes
) -> Iterator[str]:
    for collection, field in _readings(pattern, collections):
        if is_glob(field) or re.search(r"[?\[,]", pattern):
            message = f'MongoDB\'s connector cannot say "{pattern}": it takes exact field names.'
            notes.leak(at, message, "List each field by its name.")
            return
        # The connector ends a collection's name at its first dot, but its `*` matches one.
        database, _, name = config.with_schema(collection).partition(".")
        yield f"{database}.{name.replace('.', '*')}.{field}"


def _readings(pattern: str, tables: Sequence[str]) -> list[tuple[str, str]]:
    """The usual split of a pattern into table and column, and others that fit a captured table."""
    usual, *others = readings_of(pattern, "exclude")
    schemas = {table.partition(".")[0] for table in tables if "." in table}
    return [usual] + [
        (table, column)
        for table, column in others
        if table not in schemas and any(may_overlap(table, each) for each in tables)
    ]
