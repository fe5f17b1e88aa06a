"""Changes that are written by hand, as Python values: in tests, and in a plug-in's source."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from functools import cache
from itertools import groupby
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Self, Union, get_args, get_origin
from uuid import UUID

from rowtailor.compiler.constants import BOOLEAN, DATE, DOUBLE, INTEGER, TIMESTAMP
from rowtailor.diagnostics import EventError, RowtailorError, did_you_mean
from rowtailor.events.batch import Batch
from rowtailor.events.codecs import encoder_for, in_field
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.event import (
    DELETE,
    INSERT,
    MAX_BATCH_EVENTS,
    SNAPSHOT,
    TRUNCATE,
    UPDATE,
    Event,
    Row,
)
from rowtailor.events.sender import Sender
from rowtailor.events.table import TableSchema, to_destination
from rowtailor.events.types import TEXT, FieldType
from rowtailor.formats.schema_file import read_schema_file

Values = Mapping[str, Any]

_TYPES: dict[Any, FieldType] = {
    bool: BOOLEAN,
    int: INTEGER,
    float: DOUBLE,
    str: TEXT,
    bytes: FieldType("bytes"),
    Decimal: FieldType(
        "struct",
        "io.debezium.data.VariableScaleDecimal",
        fields={
            "scale": FieldType("int32", optional=False),
            "value": FieldType("bytes", optional=False),
        },
        version=1,
    ),
    date: DATE,
    datetime: TIMESTAMP,
    time_of_day: FieldType("int64", "io.debezium.time.MicroTime", version=1),
    timedelta: FieldType("int64", "io.debezium.time.MicroDuration", version=1),
    UUID: FieldType("string", "io.debezium.data.Uuid", version=1),
    dict: FieldType("string", "io.debezium.data.Json", version=1),
}


@dataclass(frozen=True, slots=True)
class Change:
    table: "Table"
    op: str
    rows: Sequence[Values]
    """One row, or for an update the old and the new one, or all rows of a snapshot."""


class Table:
    """Makes the changes of one table. A column that a row leaves out is null."""

    def __init__(
        self,
        name: str,
        columns: Mapping[str, Any],
        key: str | Sequence[str] = (),
        *,
        full_identity: bool = False,
    ) -> None:
        """With `full_identity`, updates and deletes carry the old row, and not only its key."""
        key = [key] if isinstance(key, str) else key
        types = {column: _to_type(column, each) for column, each in columns.items()}
        for column in key:
            _require_column(name, column, types)
            types[column] = replace(types[column], optional=False)
        self.name = name if "." in name else f"public.{name}"
        identity = frozenset(key if key and not full_identity else types)

        def schema_in(pipeline: str) -> TableSchema:
            table = to_enveloped(self.name, to_destination(pipeline, self.name), None, types, key)
            return replace(table, identity=identity)

        self.schema_in = cache(schema_in)
        """Its schema in the pipeline of this name."""

    @classmethod
    def load(cls, schemas_file: str | PathLike[str], name: str) -> Self:
        """A table as it is in the database, from the file that `rowtailor discover` printed."""

        def schema_in(pipeline: str) -> TableSchema:
            tables = read_schema_file(Path(schemas_file), pipeline)
            if found := next((each for each in tables if each.matches(name)), None):
                return found
            fix = did_you_mean(name, (each.name for each in tables), "Run `discover` again.")
            raise RowtailorError(f'{schemas_file} has no table "{name}".', fix)

        table = cls(schema_in("any").name, {})
        table.schema_in = cache(schema_in)
        return table

    def insert(self, row: Values) -> Change:
        return Change(self, INSERT, [row])

    def update(self, row: Values, before: Values | None = None) -> Change:
        """`before` has the old values of the columns that changed. A new key is a key change."""
        return Change(self, UPDATE, [{**row, **(before or {})}, row])

    def delete(self, row: Values) -> Change:
        return Change(self, DELETE, [row])

    def truncate(self) -> Change:
        return Change(self, TRUNCATE, [])

    def snapshot(self, rows: Iterable[Values]) -> Change:
        """All rows that the table has. A mirror then removes any others."""
        return Change(self, SNAPSHOT, list(rows))


def to_batches(
    changes: Iterable[Change], pipeline: str, schemas: Mapping[Table, TableSchema]
) -> Iterator[Batch]:
    """`schemas` has each table as its source sends it."""
    now_ms = time.time_ns() // 10**6

    def events_of(change: Change) -> list[Event]:
        schema = schemas[change.table]
        sender, rows = Sender(schema, pipeline, now_ms), _encode(change.rows, schema)
        if change.op == UPDATE:
            return sender.update(*rows)
        if change.op == DELETE:
            return sender.delete(*rows)
        if change.op == TRUNCATE:
            return [sender.truncate()]
        return [sender.change(change.op, None, row) for row in rows]

    for is_snapshot, group in groupby(changes, lambda change: change.op == SNAPSHOT):
        run = list(group)
        if not is_snapshot:
            yield from _in_batches([event for change in run for event in events_of(change)])
            continue
        for change in run:
            events = events_of(change)
            yield Batch([], snapshots_begun=[schemas[change.table]])
            yield from _in_batches(events)
            yield Batch([], snapshots_ended=[schemas[change.table]])


def _in_batches(events: Sequence[Event]) -> Iterator[Batch]:
    for start in range(0, len(events), MAX_BATCH_EVENTS):
        yield Batch.from_events(events[start : start + MAX_BATCH_EVENTS])


def _encode(rows: Sequence[Values], table: TableSchema) -> list[Row]:
    encoders = {name: encoder_for(type_) for name, type_ in table.row.fields.items()}
    key = table.key.fields if table.key and not table.is_document else {}

    def encode(row: Values) -> Row:
        encoded: Row = dict.fromkeys(encoders)
        for name, value in row.items():
            _require_column(table.name, name, encoders)
            try:
                encoded[name] = encoders[name](value)
            except EventError as error:
                message = f"{table.name}: {in_field(error, name).message}"
                raise EventError(message, "Give a value of the column's Python type.") from None
        if lacking := next((name for name in key if encoded[name] is None), None):
            raise EventError(f'A row of {table.name} lacks its key "{lacking}".', "Give it.")
        return encoded

    return [dict(row) if table.is_document else encode(row) for row in rows]


def _require_column(table: str, name: str, columns: Mapping[str, object]) -> None:
    if name not in columns:
        fix = did_you_mean(name, columns, f"Its columns are {', '.join(columns)}.")
        raise EventError(f'{table} has no column "{name}".', fix)


def _to_type(column: str, annotation: Any) -> FieldType:
    origin, parts = get_origin(annotation), set(get_args(annotation)) - {NoneType}
    if origin in (UnionType, Union) and len(parts) == 1:
        return _to_type(column, *parts)
    if origin is list and parts:
        return FieldType("array", items=_to_type(column, *parts))
    if (origin or annotation) not in _TYPES:
        fix = f"Use {', '.join(each.__name__ for each in _TYPES)}, or a list such as list[int]."
        raise RowtailorError(f'The column "{column}" cannot have the type {annotation}.', fix)
    return _TYPES[origin or annotation]
