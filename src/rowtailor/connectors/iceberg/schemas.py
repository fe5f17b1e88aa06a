"""Keeps an Iceberg table's schema in step with the source's, by field id."""

import json
from collections.abc import Mapping

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Table

from rowtailor.connectors.iceberg.header import Header

_COLUMN_IDS = "rowtailor.column-ids"


def to_storable(type_: pa.DataType) -> pa.DataType:
    """Iceberg's format 2 has no small or unsigned integers, durations or nanoseconds."""
    if type_ in (pa.int8(), pa.int16()):
        return pa.int32()
    if type_ == pa.uint64():
        return pa.decimal128(20, 0)
    if pa.types.is_duration(type_) or getattr(type_, "unit", "") == "ns":
        return pa.int64()
    if pa.types.is_map(type_):
        return pa.map_(to_storable(type_.key_type), to_storable(type_.item_type))
    if pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return pa.list_(to_storable(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct([(each.name, to_storable(each.type)) for each in type_])
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_)


def to_columns(header: Header, staged: pa.Schema) -> pa.Schema:
    return pa.schema([(name, to_storable(staged.field(name).type)) for name in header.columns])


def arrow_schema_of(table: Table) -> pa.Schema:
    """Its fields carry their ids, which Parquet's writer stores."""
    return schema_to_pyarrow(table.schema(), include_field_ids=True)


def evolve(table: Table, header: Header, wanted: pa.Schema) -> bool:
    """Gives whether a column had to make way for a new one, in which older rows have nulls.

    A column that the source has dropped stays, but never lends its values to a new one.
    """
    table_id, known = json.loads(table.properties.get(_COLUMN_IDS, "[null, {}]"))
    known = known if table_id == header.table_id else {}
    stored = {each.name: to_storable(each.type) for each in arrow_schema_of(table)}
    renames = _renames(known, header, stored)
    today = {renames.get(name, name): name for name in stored}
    retyped = {
        field.name
        for field in wanted
        if field.name in today and not widest(stored[today[field.name]], field.type)
    }
    renames |= {today.pop(name): _set_aside(name, stored) for name in retyped}
    needed = [
        field
        for field in wanted
        if field.name not in today
        or widest(stored[today[field.name]], field.type) != stored[today[field.name]]
    ]
    ids = {name: id_ for name, id_ in known.items() if name not in renames} | header.column_ids
    if not (renames or needed or ids != known):
        return False
    with table.transaction() as transaction:
        # Names may have been swapped, so each first gets one that no other can have.
        passing = {name: f"_rowtailor_{number}" for number, name in enumerate(renames)}
        for step in (passing, {passing[old]: new for old, new in renames.items()}):
            with transaction.update_schema() as update:
                for old, new in step.items():
                    update.rename_column((old,), new)
        with transaction.update_schema() as update:
            update.union_by_name(pa.schema(needed))
        transaction.set_properties({_COLUMN_IDS: json.dumps([header.table_id, ids])})
    return bool(retyped)


def _renames(
    known: Mapping[str, str], header: Header, stored: Mapping[str, pa.DataType]
) -> dict[str, str]:
    ids = header.column_ids
    left = {id_: name for name, id_ in known.items() if name in stored and ids.get(name) != id_}
    renames = {
        left.pop(id_): name for name, id_ in ids.items() if id_ in left and known.get(name) != id_
    }
    # What now has the name of a stored column may be another column.
    taken = {*renames.values(), *(name for name in left.values() if name in ids)}
    return renames | {n: _set_aside(n, stored) for n in taken if n in stored and n not in renames}


def _set_aside(name: str, stored: Mapping[str, pa.DataType]) -> str:
    names = (f"{name}_dropped_{number}" for number in range(1, len(stored) + 2))
    return next(each for each in names if each not in stored)


def widest(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """The one that holds the other, if Iceberg can widen a column from one to the other."""
    pair = {one, other}
    if len(pair) == 1:
        return one
    if pair in ({pa.int32(), pa.int64()}, {pa.float32(), pa.float64()}):
        return max(pair, key=lambda each: each.bit_width)
    if all(map(pa.types.is_decimal, pair)) and one.scale == other.scale:
        return max(pair, key=lambda each: each.precision)
    return None
