"""A record batch as the mirror sees it: the table that it needs, and the values to store."""

from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from rowtailor.connectors.mirror import documents
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.naming import MirrorError, subject_of
from rowtailor.connectors.mirror.types import (
    ColumnType,
    Table,
    guess_type,
    to_column_type,
    to_key_type,
)
from rowtailor.connectors.mirror.values import SqlRow, SqlValue, write_text
from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import (
    Array,
    StructArray,
    TextArray,
    null_rows,
    take,
    to_struct,
    to_values,
)
from rowtailor.events.batch import RecordBatch
from rowtailor.events.codecs import codec_for, in_field
from rowtailor.events.event import DELETE, DELETED_FLAG, TOMBSTONE, Json
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import UNAVAILABLE, Placeholder

REMOVALS = frozenset({DELETE, TOMBSTONE})

Column = Sequence[SqlValue]

_NOT_STREAMED = ("unsent", "snapshot_only")
_PLAIN_KINDS = {
    "integer": int,
    "boolean": bool,
    **dict.fromkeys(("text", "uuid", "json", "interval"), str),
}


class Rows:
    """Without records, it describes the table that the schema alone needs."""

    def __init__(self, schema: TableSchema, records: RecordBatch | None = None) -> None:
        self.schema = schema
        self.ops = records.ops if records else ()
        self.key_fields: Mapping[str, FieldType] = schema.key.fields if schema.key else {}
        tag = schema.routing and schema.routing.tag
        if tag and tag.field in self.key_fields:  # The key's index then finds one table's rows.
            self.key_fields = {tag.field: self.key_fields[tag.field], **self.key_fields}
        self.is_open = schema.is_document or schema.connector == "mongodb"
        self.written: Sequence[int] = range(len(self.ops))
        """The indices of the records that write a row. `_images` has those rows."""
        if not REMOVALS.isdisjoint(self.ops):
            self.written = [index for index, op in enumerate(self.ops) if op not in REMOVALS]
        self._keys = records.keys if records else ()
        images = (records.after if records.rows is None else records.rows) if records else ()
        images = self._of_written(images)
        if schema.connector == "mongodb":
            images = list(map(documents.to_row, to_values(images)))
            if self.key_fields:
                self._keys = list(map(documents.to_key, to_values(_to_objects(self._keys))))
            if self.key_fields.keys() == {"id"}:
                self.key_fields = {documents.ID: ANY}
        elif not self.key_fields and (schema.key or len(null_rows(self._keys)) < len(self.ops)):
            raise MirrorError(
                f"The keys of {subject_of(schema)} are single values, which name no column.",
                f"Name the key's columns: keys: {{{subject_of(schema)}: [id]}}",
            )
        self._images = _to_objects(images)
        if self.key_fields:
            self._keys = _to_objects(self._keys)
        self.fields = {} if self.only_removes else self._other_fields()
        # The keys in a key change's headers are converted, and are compared with the records' own.
        self._converts_keys = bool(records and records.headers)

    @property
    def only_removes(self) -> bool:
        return bool(self.ops) and not self.written

    def values_of(self, name: str) -> Sequence[Json]:
        return to_values(self._images.field(name))

    def _of_written(self, array: Array) -> Array:
        return array if len(self.written) == len(self.ops) else take(array, self.written)

    def _other_fields(self) -> dict[str, FieldType]:
        fields = dict(self.schema.row.fields)
        if self.is_open:
            for name in chain.from_iterable(group.fields for group in self._images.groups):
                fields.setdefault(name, ANY)
        if self.schema.shape == "row":
            fields.pop(DELETED_FLAG, None)
        # A generated column that the stream does not carry would go stale.
        unsent = {n for n, each in self.schema.caveats.items() if each in _NOT_STREAMED}
        return {
            name: field
            for name, field in fields.items()
            if name not in self.key_fields
            and not (unsent and self.schema.origins.get(name, frozenset()) & unsent)
        }

    def to_table(self, name: str) -> Table:
        columns = {}
        for column, field in self.key_fields.items():
            type_ = self._type_of(column, field, to_struct(self._keys))
            columns[column] = to_key_type(type_, self.schema.connector)
        for column, field in self.fields.items():
            columns[column] = self._type_of(column, field, self._images)
        return Table(name, tuple(self.key_fields), columns)

    def _type_of(self, name: str, field: FieldType, objects: StructArray) -> ColumnType:
        if field.wire == "any":
            values = to_values(objects.field(name))
            return guess_type([value for value in values if type(value) is not Placeholder])
        database_type = self.schema.database_types.get(name, "")
        type_ = to_column_type(field, self.schema.connector, database_type.removesuffix("[]"))
        is_nested = type_.items and self.schema.caveats.get(name) == "nested"
        return replace(type_, origin="nested") if is_nested else type_

    def sql_keys(
        self, database: Database, table: Table, keys: list[Json] | None = None
    ) -> list[SqlRow]:
        """Each record's key, or else these keys of the same table."""
        return list(zip(*self.key_columns(database, table, keys), strict=True))

    def converted_keys(self, database: Database, table: Table) -> list[SqlRow]:
        """As `sql_keys`, but never in the source's text, so that all batches spell a key alike."""
        keys = _to_objects(self._keys)
        columns = (
            to_sql_values(database, table, name, field, keys.field(name))[0]
            for name, field in self.key_fields.items()
        )
        return list(zip(*columns, strict=True))

    def key_columns(
        self, database: Database, table: Table, keys: list[Json] | None = None
    ) -> list[Column]:
        objects, columns = _to_objects(self._keys if keys is None else keys), []
        for name, field in self.key_fields.items():
            source_type = "" if self._converts_keys else self.schema.database_types.get(name, "")
            array = objects.field(name)
            values, is_whole = to_sql_values(database, table, name, field, array, source_type)
            if not is_whole or None in values:
                raise EventError(
                    f'Its key has no value for "{name}".',
                    "Key the table by columns that are never null, and that every event carries.",
                )
            columns.append(values)
        return columns

    def sql_rows(self, database: Database, table: Table) -> tuple[list[SqlRow], bool]:
        """Each written row without its key, and whether all of their values are available."""
        columns, is_whole = self.value_columns(database, table)
        return list(zip(*columns, strict=True)) or [()] * len(self.written), is_whole

    def sql_whole_rows(self, database: Database, table: Table) -> list[SqlRow] | None:
        """Each row with its key, if no record is a removal. None if a value is unavailable."""
        keys = self.key_columns(database, table)
        others, is_whole = self.value_columns(database, table)
        return list(zip(*keys, *others, strict=True)) if is_whole else None

    def value_columns(self, database: Database, table: Table) -> tuple[list[Column], bool]:
        self._require_keys_unchanged()
        columns, is_whole = [], True
        for name in table.other_columns:
            field, array = self.fields.get(name, ANY), self._images.field(name)
            origin, *others = self.schema.origins.get(name) or [""]
            source_type = "" if others else self.schema.database_types.get(origin, "")
            values, has_all = to_sql_values(database, table, name, field, array, source_type)
            columns.append(values)
            is_whole &= has_all
        return columns, is_whole

    def _require_keys_unchanged(self) -> None:
        """A field with the name of a key column shares that column, so it must have its value."""
        keys = to_struct(self._of_written(self._keys))
        for name in self.key_fields:
            arrays = keys.field(name), self._images.field(name)
            in_keys, in_rows = (a.texts if type(a) is TextArray else to_values(a) for a in arrays)
            if list(in_keys) == list(in_rows):
                continue
            if not all(map(_is_same_or_unsent, *map(to_values, arrays))):
                raise MirrorError(
                    f'The field "{name}" of {subject_of(self.schema)} is not the key column'
                    f' "{name}", and the mirror has one column for both.',
                    "Give the field another name. The key keeps the source's names and values.",
                )


def to_sql_values(
    database: Database,
    table: Table,
    name: str,
    field: FieldType,
    array: Array,
    source_type: str = "",
) -> tuple[Sequence[SqlValue], bool]:
    """One column's values as the database takes them, and whether all of them are available."""
    type_ = table.columns[name]
    is_ours = name not in table.user_typed
    if isinstance(array, TextArray) and is_ours and database.reads_text_of(source_type, type_):
        return array.texts, True
    values = to_values(array)
    classes = set(map(type, values))
    if not (is_whole := Placeholder not in classes):
        values = [UNAVAILABLE if type(value) is Placeholder else value for value in values]
    ready = {type(None), Placeholder, type(UNAVAILABLE), _plain_class(field, type_)}
    if classes <= ready:
        return values, is_whole
    convert = database.converter(field, table, name)
    try:
        if type_.kind == "date" and classes <= {*ready, int}:  # Most dates repeat.
            days = {day: convert(day) for day in set(values) if type(day) is int}
            return list(map(days.get, values, values)), is_whole
        return [value if type(value) in ready else convert(value) for value in values], is_whole
    except EventError as error:
        raise in_field(error, name) from None


def _plain_class(field: FieldType, type_: ColumnType) -> type | None:
    """The class of the encoded values that need no conversion."""
    kind = codec_for(field).kind
    is_alike = kind in (type_.kind, "text", "set") or (kind == "any" and type_.kind != "json")
    is_enum = field.name == "io.debezium.data.Enum"
    return _PLAIN_KINDS.get(type_.kind) if is_alike and not (is_enum or type_.is_exact) else None


def _to_objects(array: Array) -> StructArray:
    objects = to_struct(array)
    if sum(len(group.rows) for group in objects.groups) < len(objects):
        raise EventError(
            "Its key or its row is missing.", "Give every event of a table the same key columns."
        )
    return objects


def _is_same_or_unsent(in_key: Json, in_row: Json) -> bool:
    is_unsent = in_row is None or Placeholder in (type(in_key), type(in_row))
    return is_unsent or write_text(in_key) == write_text(in_row)
