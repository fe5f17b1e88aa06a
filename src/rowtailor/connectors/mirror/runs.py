"""A run of events with one schema: the table that it calls for, and its rows as cells."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from rowtailor.connectors.mirror import documents
from rowtailor.connectors.mirror.cells import Cell, Cells, write_text
from rowtailor.connectors.mirror.database import Database, Table
from rowtailor.connectors.mirror.naming import Misfit, subject_of
from rowtailor.connectors.mirror.types import ColumnType, guess_type, to_column_type
from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for, in_field
from rowtailor.events.event import DELETE, TOMBSTONE, Event, Json, Row
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import UNAVAILABLE, Placeholder
from rowtailor.steps.shape import DELETED_FLAG

REMOVALS = (DELETE, TOMBSTONE)

_PLAIN_KINDS = {
    "integer": int,
    "boolean": bool,
    **dict.fromkeys(("text", "uuid", "json", "interval"), str),
}
_RECODED = ("io.debezium.data.Enum",)


class Run:
    """Without events, it says what a table of this schema calls for."""

    def __init__(self, schema: TableSchema, events: Sequence[Event] = ()) -> None:
        self.schema = schema
        self.events = events
        self.keys: list[Json] = [event.key for event in events]
        self.images: list[Any] = _images_of(schema, events)
        """The row after each event that is no removal."""
        self.key_fields: Mapping[str, FieldType] = schema.key.fields if schema.key else {}
        self.is_open = schema.row.is_open or schema.row.wire != "struct"
        if schema.connector == "mongodb":
            self._read_documents()
        elif not self.key_fields and (schema.key or any(key is not None for key in self.keys)):
            raise Misfit(
                f"The keys of {subject_of(schema)} are single values, which name no column.",
                f"Name the key's columns: keys: {{{subject_of(schema)}: [id]}}",
            )
        self.fields = self._other_fields()

    @property
    def only_removes(self) -> bool:
        return bool(self.events) and not self.images

    @property
    def is_typed(self) -> bool:
        """Whether the schema alone says which columns there are, and their types."""
        fields = chain(self.key_fields.values(), self.fields.values())
        return not self.is_open and all(field.wire != "any" for field in fields)

    def _read_documents(self) -> None:
        # An update has no document when that was gone before it could be looked up.
        self.events = [
            event
            for event in self.events
            if event.op in REMOVALS or (event.envelope or event.value or {}).get("after", True)
        ]
        self.images = list(map(documents.to_row, _images_of(self.schema, self.events)))
        self.is_open = True
        if self.key_fields:
            self.keys = [documents.to_key(event.key) for event in self.events]
            if self.key_fields.keys() == {"id"}:
                self.key_fields = {documents.ID: ANY}

    def _other_fields(self) -> dict[str, FieldType]:
        if self.only_removes:
            return {}
        fields = dict(self.schema.row.fields)
        if self.is_open:
            unlisted = dict.fromkeys(chain.from_iterable(self.images), ANY)
            fields = {name: fields.get(name, ANY) for name in fields | unlisted}
        if self.schema.shape == "row":
            fields.pop(DELETED_FLAG, None)
        return {name: field for name, field in fields.items() if name not in self.key_fields}

    def wanted(self, name: str) -> Table:
        columns = {}
        for column, field in self.key_fields.items():
            type_ = self._type_of(column, field, self.keys)
            # Not every database can index these.
            is_nested = type_.kind in ("json", "array") and not type_.is_guessed
            columns[column] = ColumnType("text") if is_nested else type_
        for column, field in self.fields.items():
            columns[column] = self._type_of(column, field, self.images)
        return Table(name, tuple(self.key_fields), columns)

    def _type_of(self, name: str, field: FieldType, rows: Sequence[Row]) -> ColumnType:
        if field.wire == "any":
            return guess_type(
                [value for value in _column(rows, name) if type(value) is not Placeholder]
            )
        database_type = self.schema.database_types.get(name, "")
        type_ = to_column_type(field, self.schema.connector, database_type.removesuffix("[]"))
        is_nested = type_.items and self.schema.caveats.get(name) == "nested"
        return replace(type_, origin="nested") if is_nested else type_

    def key_cells(self, database: Database, table: Table, keys: Sequence[Row]) -> list[Cells]:
        columns = []
        for name, field in self.key_fields.items():
            cells, is_whole = to_cells(database, name, field, table, _column(keys, name))
            if not is_whole or None in cells:
                raise EventError(
                    f'Its key has no value for "{name}".',
                    "Key the table by columns that are never null, and that every event carries.",
                )
            columns.append(cells)
        return list(zip(*columns, strict=True))

    def other_cells(self, database: Database, table: Table) -> tuple[list[Cells], bool]:
        """Each image's cells beside the key, and whether none of them is unavailable."""
        self._require_keys_unchanged()
        converted = [
            to_cells(database, name, self.fields.get(name, ANY), table, _column(self.images, name))
            for name in table.columns
            if name not in table.key
        ]
        if not converted:
            return [()] * len(self.images), True
        columns, are_whole = zip(*converted, strict=True)
        return list(zip(*columns, strict=True)), all(are_whole)

    def _require_keys_unchanged(self) -> None:
        """A field with the name of a key column shares that column, so it must be that value."""
        keys = self.keys
        if len(keys) != len(self.images):
            keys = [key for key, e in zip(keys, self.events, strict=True) if e.op not in REMOVALS]
        for name in self.key_fields:
            in_keys, in_rows = _column(keys, name), _column(self.images, name)
            if in_keys != in_rows and not all(map(_is_same_or_unsent, in_keys, in_rows)):
                raise key_overwritten(self.schema, name)


def key_overwritten(schema: TableSchema, name: str) -> Misfit:
    return Misfit(
        f'The field "{name}" of {subject_of(schema)} is not the key column "{name}", and the'
        " mirror has one column for both.",
        "Give the field another name. The key keeps the source's names and values.",
    )


def _is_same_or_unsent(in_key: Json, in_row: Json) -> bool:
    return isinstance(in_row, Placeholder | None) or write_text(in_key) == write_text(in_row)


def _images_of(schema: TableSchema, events: Sequence[Event]) -> list[Any]:
    values: list[Any] = [event.value for event in events if event.op not in REMOVALS]
    return values if schema.shape == "row" else _column(values, "after")


def _column(rows: Sequence[Any], name: str) -> list[Json]:
    try:
        return list(map(dict.get, rows, repeat(name)))
    except TypeError:
        raise EventError(
            "Its key or its row is missing.", "Give every event of a table the same key columns."
        ) from None


def to_cells(
    database: Database, name: str, field: FieldType, table: Table, values: list[Json]
) -> tuple[list[Cell], bool]:
    """One column's cells, and whether none is unavailable. Most columns need no Python loop."""
    type_ = table.columns[name]
    classes = set(map(type, values)) - {type(None)}
    is_whole = Placeholder not in classes
    plain = _plain_class(field, type_)
    if plain and is_whole and classes <= {plain}:
        return values, True
    convert = database.converter(field, table, name)
    try:
        if is_whole and type_.kind == "date" and classes <= {int}:
            days = {day: convert(day) for day in set(values) - {None}}
            return list(map(days.get, values)), True
        if is_whole:
            return [None if value is None else convert(value) for value in values], True
        return [
            UNAVAILABLE
            if type(value) is Placeholder
            else (value if value is None or type(value) is plain else convert(value))
            for value in values
        ], False
    except EventError as error:
        raise in_field(error, name) from None


def _plain_class(field: FieldType, type_: ColumnType) -> type | None:
    """The class of the encoded values that are cells as they are."""
    kind = codec_for(field).kind
    is_alike = kind in (type_.kind, "text", "set") or (kind == "any" and type_.kind != "json")
    return _PLAIN_KINDS.get(type_.kind) if is_alike and field.name not in _RECODED else None
