"""Arrow's values in forms that Python can hash and compare."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.jsontext import parse_json


def to_texts(column: pa.ChunkedArray, left_out: Collection[str] | None = None) -> list[str]:
    """Equal only for equal values, NaN included. With `left_out`, the values are documents."""
    values = column.cast(without_times(column.type)).to_pylist()
    if left_out:
        documents = (parse_json(each or "{}").items() for each in values)
        values = [[pair for pair in each if pair[0] not in left_out] for each in documents]
    return list(map(repr, values))


def without_times(type_: pa.DataType) -> pa.DataType:
    """Python's dates cannot hold an infinity."""
    if pa.types.is_temporal(type_):
        return pa.int32() if type_.bit_width == 32 else pa.int64()
    if pa.types.is_map(type_):
        return pa.map_(without_times(type_.key_type), without_times(type_.item_type))
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.list_(without_times(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct([(each.name, without_times(each.type)) for each in type_])
    return type_


def to_key_rows(keys: pa.Table) -> list[SqlRow]:
    """Integers and bytes stay as they are, and any other value becomes its text."""
    if any(pa.types.is_nested(each.type) for each in keys.schema):
        fix = "Name the other tables."
        raise RowtailorError("`verify` cannot compare an Iceberg table with a nested key.", fix)
    columns = (each if _is_plain(each.type) else each.cast(pa.string()) for each in keys.columns)
    return list(zip(*(each.to_pylist() for each in columns), strict=True))


def from_key_rows(keys: Sequence[SqlRow], fields: Sequence[pa.Field]) -> pa.Table:
    """Temporal values stay text, which is how the index knows them."""
    columns = [
        pa.array(values, pa.string() if pa.types.is_temporal(field.type) else None)
        for values, field in zip(zip(*keys, strict=True), fields, strict=True)
    ]
    typed = [
        each if pa.types.is_temporal(field.type) else each.cast(field.type)
        for each, field in zip(columns, fields, strict=True)
    ]
    return pa.table(typed, [each.name for each in fields])


def _is_plain(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_binary(type_))
