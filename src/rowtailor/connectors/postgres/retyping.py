"""Gives one sink Debezium's types, where the slot is read in more exact ones for another sink.

The exact form of each such value is PostgreSQL's own text, so the usual conversions apply to it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rowtailor.connectors.postgres.native.conversion import Conversion, Converter
from rowtailor.connectors.postgres.native.converters import numeric_converter
from rowtailor.connectors.postgres.native.decoder import convert_column
from rowtailor.events.arrays import Array, Fields, StructArray, TextArray, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.codecs import codec_for
from rowtailor.events.postgres_texts import to_bits, to_zoned_time
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import Placeholder, placeholder_for

_Convert = Callable[[Sequence[Any]], Sequence[Any]]


class Retyper:
    def __init__(self, as_sent: Callable[[Sequence[TableSchema]], list[TableSchema]]) -> None:
        """`as_sent` applies the sink's own `values` to tables in Debezium's types."""
        self._as_sent = as_sent
        self._retyped = lru_cache(maxsize=16_384)(self._retype)

    def table(self, table: TableSchema) -> TableSchema:
        return self._retyped(table)[0]

    def records(self, records: RecordBatch) -> RecordBatch:
        table, converters = self._retyped(records.table)
        if table is records.table:
            return records
        keys, before, after = (
            _convert_struct(converters, each)
            for each in (records.keys, records.before, records.after)
        )
        return replace(records, table=table, keys=keys, before=before, after=after)

    def _retype(self, table: TableSchema) -> tuple[TableSchema, Mapping[str, _Convert]]:
        if not table.debezium_types:
            return table, {}
        (wanted,) = self._as_sent([table.with_types(table.debezium_types)])
        converters: dict[str, _Convert] = {
            name: partial(convert_column, conversion, f"{table.name}.{name}", type_)
            for name, type_ in wanted.row.fields.items()
            if name in table.debezium_types
            and (conversion := _conversion(table.row.fields[name], type_))
        }
        return wanted, converters


def _conversion(sent: FieldType, wanted: FieldType) -> Conversion | None:
    scalar = wanted.items or wanted
    if (sent.items or sent).name == scalar.name:
        return None
    found: Conversion | Converter
    if codec_for(scalar).kind == "decimal":
        found = numeric_converter(scalar)
    elif scalar.wire == "boolean":
        found = "1".__eq__
    else:
        found = to_bits if scalar.wire == "bytes" else to_zoned_time
    convert = found if callable(found) else found.one

    def one(value: Any) -> Any:
        if isinstance(value, Placeholder):
            return placeholder_for(wanted)
        if isinstance(value, list):
            return [None if item is None else one(item) for item in value]
        return convert(value)

    return Conversion(one)


def _convert_struct(converters: Mapping[str, _Convert], array: Array) -> StructArray:
    def convert(_: Sequence[int], fields: Fields) -> Fields:
        names = converters.keys() & fields.keys()
        return fields | {name: _convert_late(converters[name], fields[name]) for name in names}

    return to_struct(array).map_groups(convert)


def _convert_late(convert: _Convert, array: Array) -> Array:
    """A value that has no such form, as NaN has no bytes, must fail only its own record."""
    if isinstance(array, TextArray):
        return TextArray(array.texts, lambda texts: convert(array.convert(texts)))
    return convert(to_values(array))
