"""The events that a source would send for one change to a sample row."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Literal

from rowtailor.analysis.sample_values import (
    parse_cell,
    passing_cell,
    sample_cell,
    with_column_precision,
)
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import (
    DELETE,
    OPERATIONS,
    UPDATE,
    Event,
    Json,
    Row,
)
from rowtailor.events.sender import Sender
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY
from rowtailor.spec.model import Spec
from rowtailor.steps.keep import Keep
from rowtailor.steps.keep.rules import Rule

Operation = Literal["insert", "update", "delete", "snapshot"]

_NOW_MS = 1_741_530_615_000
_DOCUMENT = {"_id": {"$oid": "65aa00000000000000000001"}, "name": "Ines Holm"}


def sample_events(
    spec: Spec,
    table: TableSchema,
    op: Operation,
    values: Mapping[str, str],
    old_values: Mapping[str, str],
) -> list[Event]:
    """`values` are typed for the row, and `old_values` for the row before an update."""
    rules = _rules_by_column(spec, table)
    sample = _sample_row(table, rules) | _samples_for_steps(spec, table, rules)
    row = sample | parse_row(table, values)
    sender, code = sender_of(spec, table), OPERATIONS[op]
    if code == DELETE:
        return sender.delete(row)
    if code != UPDATE:
        return [sender.change(code, None, row)]

    key = {name: row[name] for name in (table.key.fields if table.key else ()) if name in row}
    old = sample | key | parse_row(table, old_values)
    # Left to itself, an update changes one column that no key or rule depends on.
    fixed = {*key, *rules, *(name for names in spec.keys.values() for name in names)}
    fixed.update(() if sender.is_full else sender.carried)
    free = [name for name in table.row.fields if name not in fixed]
    if free and not values and not old_values:
        old[free[0]] = _sample_cell(table, free[0], is_old=True)
    return sender.update(old, row)


def _rules_by_column(spec: Spec, table: TableSchema) -> dict[str, list[Rule]]:
    rules = defaultdict(list)
    for step in spec.transforms:
        for rule in step.rules if isinstance(step, Keep) and step.applies_to(table) else ():
            if isinstance(rule, Rule):
                rules[rule.column].append(rule)
    return rules


def _sample_row(table: TableSchema, rules: Mapping[str, list[Rule]]) -> Row:
    if table.row.wire == "string":
        return dict(_DOCUMENT)
    row = {name: _sample_cell(table, name) for name in table.row.fields}
    for name in row.keys() & rules.keys():
        cell = passing_cell(row[name], table.row.fields[name], rules[name])
        row[name] = with_column_precision(cell, table.database_types.get(name, ""))
    return row


def _samples_for_steps(spec: Spec, table: TableSchema, rules: Collection[str]) -> Row:
    """Texts that the steps can handle, for the text columns that no rule has a say in."""
    columns = table.row.fields
    return {
        name: text
        for step in spec.transforms
        if step.applies_to(table)
        for name, text in step.sample_texts().items()
        if name in columns
        and name not in rules
        and codec_for(columns[name]).kind in ("text", "any")
        and "allowed" not in columns[name].parameters
    }


def _sample_cell(table: TableSchema, name: str, *, is_old: bool = False) -> Json:
    database_type = table.database_types.get(name, "")
    cell = sample_cell(name, table.row.fields[name], database_type, is_old=is_old)
    cell = with_column_precision(cell, database_type)
    return [cell] if table.caveats.get(name) == "nested" else cell


def parse_row(table: TableSchema, texts: Mapping[str, str]) -> Row:
    columns = table.row.fields
    for name in texts if table.row.wire == "struct" else ():
        if name not in columns:
            fix = did_you_mean(name, columns, f"Its columns are {', '.join(columns)}.")
            raise RowtailorError(f'These events of {table.name} have no column "{name}".', fix)
    row = {name: parse_cell(name, columns.get(name, ANY), text) for name, text in texts.items()}
    types = table.database_types
    return {name: with_column_precision(cell, types.get(name, "")) for name, cell in row.items()}


def sender_of(spec: Spec, table: TableSchema) -> Sender:
    """Its events are the same each time."""
    return Sender(table, spec.name, _NOW_MS, getattr(spec.source, "database", None), sample_cell)
