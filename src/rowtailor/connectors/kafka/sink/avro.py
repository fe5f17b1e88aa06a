"""Writes keys or values as Avro, under the ids that the registry gives their schemas."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rowtailor.connectors.kafka.registry import Registry
from rowtailor.connectors.kafka.sink.subjects import PLAIN_KEY, AvroOptions, Part
from rowtailor.events.arrays import Array, Fields, null_rows, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, TRUNCATE
from rowtailor.events.fallback_values import fallback_value_for
from rowtailor.events.table import TableSchema
from rowtailor.formats.avro.encoder import UnexpectedNull, encode_records
from rowtailor.formats.avro.wire_format import to_prefix
from rowtailor.formats.writer import Misfit


class AvroSerializer:
    def __init__(self, registry: Registry, options: AvroOptions) -> None:
        self._registry, self._options = registry, options
        self._prefix_of = lru_cache(maxsize=16_384)(self._resolve)
        self._as_written = lru_cache(maxsize=16_384)(options.as_written)

    def keys(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        if len(null_rows(records.keys)) == len(records):
            return [None] * len(records)
        prefix = self._prefix_of("key", topic, records.table)
        return encode_records(records.table.key or PLAIN_KEY, records.keys, prefix)

    def values(self, records: RecordBatch, topic: str) -> Sequence[bytes | None]:
        # Tombstones need no schema, and their table's may not be known.
        if len(null_rows(values := records.values)) == len(records):
            return [None] * len(records)
        if records.rows is not None and TRUNCATE in records.ops:
            raise Misfit(
                "A truncate has no row, so in the row shape it cannot be written as Avro.",
                "Leave truncates out, with a Keep step that has"
                " `operations: [insert, update, delete, snapshot]`.",
            )
        if (table := self._as_written(records.table)) is not records.table:
            values = _fitted(records, table).values
        while True:
            try:
                return encode_records(table.value, values, self._prefix_of("value", topic, table))
            except UnexpectedNull as null:
                # A source takes NOT NULL from today's catalog, and these rows may be older.
                if (column := _column_at(null.path, table)) is None:
                    raise
                table = _with_nullable(table, column)

    def _resolve(self, part: Part, topic: str, table: TableSchema) -> bytes:
        return to_prefix(self._options.subject_of(part, topic, table).resolve(self._registry))


def _fitted(records: RecordBatch, table: TableSchema) -> RecordBatch:
    """The records with this table's columns. Only a row before a change is filled in."""
    columns = table.row.fields
    left_out = records.table.row.fields.keys() - columns.keys()
    required = [name for name in table.blanked if name in columns and not columns[name].optional]

    def fit(images: Array, is_old: Sequence[bool]) -> Array:
        def fit_group(rows: Sequence[int], fields: Fields) -> Fields:
            fitted = {name: array for name, array in fields.items() if name not in left_out}
            olds = [is_old[row] for row in rows] if is_old else ()
            for name in required if any(olds) else ():
                fallback = fallback_value_for(columns[name])
                cells = zip(to_values(fields.get(name, [None] * len(rows))), olds, strict=True)
                fitted[name] = [fallback if old and cell is None else cell for cell, old in cells]
            return fitted

        return to_struct(images).map_groups(fit_group)

    if records.rows is None:
        before = fit(records.before, [True] * len(records))
        return replace(records, before=before, after=fit(records.after, ()))
    deletes = list(map(DELETE.__eq__, records.ops)) if DELETE in records.ops else ()
    return replace(records, rows=fit(records.rows, deletes))


def _column_at(path: tuple[str, ...], table: TableSchema) -> str | None:
    *parents, name = path
    holders = [["before"], ["after"]] if table.shape == "envelope" else [[]]
    column = table.row.fields.get(name) if parents in holders else None
    return name if column and not column.optional else None


@lru_cache(maxsize=4096)
def _with_nullable(table: TableSchema, column: str) -> TableSchema:
    columns = table.row.fields
    return table.with_columns({**columns, column: columns[column].to_optional()})
