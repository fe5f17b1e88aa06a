"""A table's changes as Arrow rows: its columns, and what happened to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from rowtailor.connectors.lake.settings import OWN_COLUMNS
from rowtailor.connectors.mirror.documents import ID, is_like_json
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.arrays import Array, null_rows, take, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.codecs import in_field
from rowtailor.events.event import DELETE, DELETED_FLAG, TOMBSTONE, Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType
from rowtailor.formats.arrow import ArrowColumn

_OWN_TYPES = pa.string(), pa.int64(), pa.timestamp("us", "UTC"), pa.list_(pa.string())
DOCUMENT, _KEY = "document", "key"


class ChangeLog:
    """A table whose columns no schema lists has its rows in one column, as JSON."""

    def __init__(self, table: TableSchema, *, prefers_key: bool = False) -> None:
        """With `prefers_key`, a key's column holds the key even if a step changes that field."""
        self.is_document = table.is_document or not table.row.fields
        self._tag = table.routing and table.routing.tag
        self._key: Mapping[str, FieldType] = table.key.fields if table.key else {}
        self._has_bare_key = table.key is not None and not self._key
        fields = {DOCUMENT: ANY} if self.is_document else dict(table.row.fields)
        if table.shape == "row":
            fields.pop(DELETED_FLAG, None)  # `_op` says it.
        key = {_KEY: table.key} if table.key and self._has_bare_key else self._key
        self.key = list(key)
        """The columns that hold the key."""
        types = {name: type_ for name, type_ in key.items() if name not in fields} | fields
        types |= key if prefers_key else {}
        self._row = fields.keys() - (key if prefers_key else ())
        if clash := next((name for name in types if name.lower() in OWN_COLUMNS), None):
            message = f'"{clash}" of {table.name} has the name of a column that the log adds.'
            raise RowtailorError(message, "Rename it with a RenameFields step.")
        self._columns = {name: ArrowColumn.of(type_) for name, type_ in types.items()}
        if table.connector == "mongodb" and ID in key and types[ID].wire == ANY.wire:
            self._columns[ID] = ArrowColumn(pa.string(), "other", _to_id_text)
        own = zip(OWN_COLUMNS, _OWN_TYPES, strict=True)
        self.schema = pa.schema([*((n, each.type) for n, each in self._columns.items()), *own])

    def to_arrow(self, records: RecordBatch, first_number: int) -> pa.RecordBatch:
        """A record's `_sequence` is its own number, counted from `first_number`."""
        images = records.after if records.rows is None else records.rows
        lacking = null_rows(images)
        if not lacking:
            return self._of_images(records, images, first_number)
        # A delete has its row in `before`, or else only its key.
        absent = set(lacking)
        present = [row for row in range(len(records)) if row not in absent]
        old, new = records.take(lacking), records.take(present)
        before = old.before if records.rows is None else [None] * len(old)
        parts = [self._of_images(old, before, first_number)]
        parts += [self._of_images(new, take(images, present), first_number)] if present else []
        order = pc.sort_indices(pa.array(chain(lacking, present), pa.int32()))
        return pa.concat_batches(parts).take(order)

    def keys_of(self, records: RecordBatch) -> pa.Table:
        keys = to_struct(records.keys)
        arrays = {n: records.keys if self._has_bare_key else keys.field(n) for n in self.key}
        return pa.table({n: self._columns[n].to_array(each)[0] for n, each in arrays.items()})

    def _of_images(self, records: RecordBatch, images: Array, first_number: int) -> pa.RecordBatch:
        row, keys = to_struct(images), to_struct(records.keys)
        has_every_row = not null_rows(images)
        arrays, unavailable = [], dict[int, list[str]]()
        for name, column in self._columns.items():
            if self._tag and name == self._tag.field:  # A truncate must say whose rows are gone.
                array: Array = [self._tag.value] * len(records)
            elif self.is_document and name == DOCUMENT:
                array = images
            elif name in self._row and (has_every_row or name not in self._key):
                array = row.field(name)
            else:
                array = records.keys if self._has_bare_key else keys.field(name)
            try:
                converted, rows = column.to_array(array)
            except EventError as error:
                raise in_field(error, name) from None
            arrays.append(converted)
            for index in rows:
                unavailable.setdefault(index, []).append(name)
        names = list(map(unavailable.get, range(len(records)))) if unavailable else None
        own = (
            _to_ops(records.ops),
            pc.add(pa.array(records.numbers, pa.int64()), first_number),
            _commit_times(records),
            pa.array(names, _OWN_TYPES[3]) if names else pa.nulls(len(records), _OWN_TYPES[3]),
        )
        return pa.RecordBatch.from_arrays([*arrays, *own], schema=self.schema)


def in_table_s_schema(records: RecordBatch) -> RecordBatch:
    """A truncate has the table's columns too, since a reader may take the schema from any file."""
    if (table := records.table.truncated) is None:
        return records
    return replace(records, table=table.routed_to(records.destination), rows=[None] * len(records))


def _to_id_text(id_: Json) -> str:
    """In MongoDB, 1 and "1" are the ids of two documents."""
    is_bare = isinstance(id_, str) and not is_like_json(id_)
    return str(id_) if is_bare else ENCODER.encode(id_).decode()


def _to_ops(ops: Sequence[str]) -> pa.Array:
    array = pa.array(ops, pa.string())
    return pc.replace_substring(array, TOMBSTONE, DELETE) if TOMBSTONE in ops else array


def _commit_times(records: RecordBatch) -> pa.Array:
    source = to_struct(records.metadata.field("source"))
    micros = pa.array(to_values(source.field("ts_us")), pa.int64())
    if micros.null_count:
        millis = pa.array(to_values(source.field("ts_ms")), pa.int64())
        micros = pc.coalesce(micros, pc.multiply(millis, 1000))
    return micros.cast(_OWN_TYPES[2])
