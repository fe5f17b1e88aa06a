"""The events that a source would send for one change to a sample row."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Literal

from rowtailor.analysis.sample_values import parse_cell, passing_cell, sample_cell
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import (
    DELETE,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    OPERATIONS,
    SNAPSHOT,
    TOMBSTONE,
    UPDATE,
    Event,
    Json,
    Row,
)
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import placeholder_for
from rowtailor.spec.model import Spec
from rowtailor.steps.keep import Keep
from rowtailor.steps.keep.rules import Rule
from rowtailor.steps.shape import DELETED_FLAG

Operation = Literal["insert", "update", "delete", "snapshot"]

_NOW_MS = 1_741_530_615_000
_TIMES = {"ts_ms": _NOW_MS, "ts_us": _NOW_MS * 10**3, "ts_ns": _NOW_MS * 10**6}
_LSN = 24_023_128
_DOCUMENT = {"_id": {"$oid": "65aa00000000000000000001"}, "name": "Ines Holm"}
_ZEROS = {"string": "", "bytes": "AA==", "boolean": False, "array": [], "struct": None, "map": {}}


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
    sender, code = Sender(spec, table), OPERATIONS[op]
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
        row[name] = passing_cell(row[name], table.row.fields[name], rules[name])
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
    return [cell] if table.caveats.get(name) == "nested" else cell


def parse_row(table: TableSchema, texts: Mapping[str, str]) -> Row:
    columns = table.row.fields
    for name in texts if table.row.wire == "struct" else ():
        if name not in columns:
            fix = did_you_mean(name, columns, f"Its columns are {', '.join(columns)}.")
            raise RowtailorError(f'These events of {table.name} have no column "{name}".', fix)
    return {name: parse_cell(name, columns.get(name, ANY), text) for name, text in texts.items()}


class Sender:
    """Does what the database and Debezium do with a change."""

    def __init__(self, spec: Spec, table: TableSchema) -> None:
        self._spec, self._table = spec, table
        self._key_types = table.key.fields if table.key else {}
        self.carried = frozenset(self._key_types) if table.identity is None else table.identity
        self.is_full = table.identity is not None and self.carried >= table.row.fields.keys()

    def update(self, old: Row, new: Row) -> list[Event]:
        old_key, new_key = self._key_of(old), self._key_of(new)
        if old_key != new_key:
            *deletes, insert = events = [*self.delete(old), self.change(INSERT, None, new)]
            insert.headers = {OLD_KEY_HEADER: old_key}
            for event in deletes:
                event.headers = {NEW_KEY_HEADER: new_key}
            return events
        has_before = self.is_full or any(old.get(name) != new.get(name) for name in self.carried)
        return [self.change(UPDATE, old if has_before else None, new)]

    def delete(self, row: Row) -> list[Event]:
        table = self._table
        tombstone = Event(table.destination, self._key_of(row), None, None, TOMBSTONE, table)
        if table.shape == "envelope":
            return [self.change(DELETE, row, None), tombstone]
        return [self.change(DELETE, row, None) if DELETED_FLAG in row else tombstone]

    def change(self, op: str, before: Row | None, after: Row | None) -> Event:
        table, key = self._table, self._key_of(after or before or {})
        if after is not None and op != SNAPSHOT:
            unsent = (name for name, caveat in table.caveats.items() if caveat == "unsent")
            after = after | {name: placeholder_for(table.row.fields[name]) for name in unsent}
        images: Row = {"before": before and self._as_logged(before), "after": after}
        known = {**_TIMES, "op": op, "source": self._source(op)}
        if table.shape == "row":
            row = after or images["before"] or {}
            flags = {DELETED_FLAG: str(op == DELETE).lower(), "__op": op}
            value = {name: flags.get(name, cell) for name, cell in row.items()}
        else:
            if table.row.wire == "string":
                images = {"before": None, "after": after and ENCODER.encode(after).decode()}
            value = _filled(table.value, known | images)
        return Event(table.destination, key, value, None, op, table)

    def _key_of(self, row: Row) -> Row | None:
        types = self._key_types.items()
        return {n: row[n] if n in row else sample_cell(n, type_) for n, type_ in types} or None

    def _as_logged(self, row: Row) -> Row:
        columns = self._table.row.fields.items()
        return {n: row[n] if n in self.carried else _invented(type_) for n, type_ in columns}

    def _source(self, op: str) -> Row:
        schema, _, name = self._table.name.rpartition(".")
        known = {
            "version": "3.6.3.Final",
            "connector": self._table.connector,
            "name": self._spec.name,
            "snapshot": "true" if op == SNAPSHOT else "false",
            "db": getattr(self._spec.source, "database", None) or schema,
            "schema": schema,
            "collection" if self._table.connector == "mongodb" else "table": name,
            **_TIMES,
        }
        if self._table.connector == "postgresql":
            known |= {"sequence": f'[null,"{_LSN}"]', "txId": 7301, "lsn": _LSN}
        return _filled(self._table.value.fields.get("source", ANY), known)


def _filled(struct: FieldType, known: Row) -> Row:
    unknown = {n: t for n, t in struct.fields.items() if n not in known and not t.optional}
    required = {name: sample_cell(name, type_) for name, type_ in unknown.items()}
    fields = {name: known.get(name, required.get(name)) for name in struct.fields}
    return fields | known if struct.is_open else fields


def _invented(type_: FieldType) -> Json:
    """What Debezium puts where PostgreSQL sent nothing."""
    if type_.optional:
        return None
    if type_.default is not None:
        return type_.default
    is_moment = type_.name == "io.debezium.time.ZonedTimestamp"
    return "1970-01-01T00:00:00Z" if is_moment else _ZEROS.get(type_.wire, 0)
