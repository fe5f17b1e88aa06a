"""Runs the examples that a spec keeps, through the same plans as a run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from difflib import unified_diff
from typing import Any

import msgspec

from rowtailor.analysis.sample_events import parse_row, sender_of
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.event import DELETE, OPERATIONS, TRUNCATE, UPDATE, Event, Row
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.scalars import to_json
from rowtailor.events.sender import Sender
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import ANY
from rowtailor.options import to_yaml_value
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.examples import Expected, Given, SpecTest
from rowtailor.spec.model import Spec


@dataclass(frozen=True, slots=True)
class Outcome:
    name: str
    line: int | None
    problem: str | None
    """A diff from the expected events to the delivered ones, or an error. None if it passed."""


def run_examples(spec: Spec, tables: Sequence[TableSchema] | None = None) -> list[Outcome]:
    """Without tables, values have only the types that YAML gives them."""
    if not spec.tests:
        raise RowtailorError("The spec has no `tests`.", "Add one, as docs/ci.md shows.")
    return [
        Outcome(
            test.name, spec.source_map.lines.get(("tests", index)), _problem(spec, test, tables)
        )
        for index, test in enumerate(spec.tests)
    ]


def _problem(spec: Spec, test: SpecTest, tables: Sequence[TableSchema] | None) -> str | None:
    spec = spec.narrowed_to(test.sink)
    try:
        table = _untyped_table(spec, test) if tables is None else _find_table(test.table, tables)
        sender = sender_of(spec, table)
        events = [event for given in test.given for event in _to_events(given, table, sender)]
        shaper = Shaper(spec, watches_hiding=False)
        delivered = shaper.shape_events(events) if spec.delivers(table) else []
    except RowtailorError as error:
        return str(error)
    expected = [each.model_dump(exclude_unset=True) for each in test.expect]
    padded = [*test.expect, *[None] * len(delivered)]
    actual = [
        _parts_to_compare(event, asked) for event, asked in zip(delivered, padded, strict=False)
    ]
    diff = unified_diff(_lines(expected), _lines(actual), "expected", "delivered", lineterm="", n=9)
    return "\n".join(diff) or None


def _find_table(name: str, tables: Sequence[TableSchema]) -> TableSchema:
    for table in tables:
        if table.matches(name):
            return table
    fix = did_you_mean(name, (table.name for table in tables), "Correct the test's `table`.")
    raise RowtailorError(f'The pipeline captures no table "{name}".', fix)


def _untyped_table(spec: Spec, test: SpecTest) -> TableSchema:
    rows = [cells for given in test.given for cells in dict(given).values() if type(cells) is dict]
    columns = {name: ANY for cells in rows for name in cells}
    table = to_enveloped(test.table, to_destination(spec.name, test.table), None, columns, test.key)
    return replace(table, is_typed=False, identity=frozenset(columns))


def _to_events(given: Given, table: TableSchema, sender: Sender) -> list[Event]:
    op = OPERATIONS[given.operation]
    if op == TRUNCATE:
        return [sender.truncate()]
    # A column that is left out is null.
    row = dict.fromkeys(table.row.fields) | _to_row(getattr(given, given.operation), table)
    if op == UPDATE:
        return sender.update(deepcopy(row) | _to_row(given.before or {}, table), row)
    return sender.delete(row) if op == DELETE else [sender.change(op, None, row)]


def _to_row(cells: Mapping[str, Any], table: TableSchema) -> Row:
    values = {name: to_json(to_yaml_value(cell)) for name, cell in cells.items()}
    if not table.is_typed:
        return values
    # Parse the text as it was typed, so that 007 can be a string and 1.10 keeps its zero.
    texts = {
        name: str(cell) if isinstance(cell, str) else ENCODER.encode(values[name]).decode()
        for name, cell in cells.items()
    }
    return parse_row(table, texts)


def _parts_to_compare(event: Event, asked: Expected | None) -> Row:
    """An event, with only the parts that the test names."""
    parts = {name: getattr(event, name) for name in Expected.model_fields}
    if asked is None:
        return {name: part for name, part in parts.items() if part or name == "value"}
    if event.table.shape == "envelope" and event.value and isinstance(asked.value, dict):
        named = {name: part for name, part in event.value.items() if name in asked.value}
        parts["value"] = named or event.value
    return {name: parts[name] for name in asked.model_fields_set}


def _lines(events: list[Row]) -> list[str]:
    """Events as lines of JSON to compare. Fields are sorted, and 1.50 equals 1.5."""
    text = msgspec.json.Encoder(decimal_format="number", order="sorted").encode(
        parse_json(ENCODER.encode(events))
    )
    return [line.removesuffix(",") for line in msgspec.json.format(text).decode().splitlines()]
