"""Columns as Arrow arrays. Each type comes from the schema, and never from the values."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowtailor.diagnostics import EventError
from rowtailor.events import temporal
from rowtailor.events.arrays import Array, TextArray, to_values
from rowtailor.events.codecs import codec_for
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import is_unsigned_bigint
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.events.unavailable import Placeholder

_Write = Callable[[Any], Any]

_MOST_DIGITS = 38
"""Most readers refuse a wider decimal, or take it for a double."""
_ZONED_TIMESTAMP, _ZONED_TIME = "io.debezium.time.ZonedTimestamp", "io.debezium.time.ZonedTime"
_CAST_FROM_TEXT = ("integer", "float", "decimal", "date", "timestamp")
_AS_ENCODED = {"integer": int, "boolean": bool, **dict.fromkeys(("text", "uuid", "json"), str)}


@dataclass(frozen=True, slots=True)
class ArrowColumn:
    type: pa.DataType
    _kind: str
    _write: _Write
    """From an encoded value to what Arrow takes."""

    @classmethod
    def of(cls, type_: FieldType) -> "ArrowColumn":
        arrow_type, write = _to_arrow(type_)
        return cls(
            arrow_type, "other" if is_unsigned_bigint(type_) else codec_for(type_).kind, write
        )

    def to_array(self, array: Array) -> tuple[pa.Array, list[int]]:
        """Also gives the rows whose value is unavailable. The array has nulls for them."""
        if isinstance(array, TextArray):
            # Arrow reads most of PostgreSQL's texts itself, which is many times quicker.
            with suppress(pa.ArrowInvalid):
                if self._kind == "boolean":
                    texts = pa.array(array.texts, pa.string())
                    # A bit(1) is a boolean too, and is spelled 1 or 0.
                    return pc.or_(pc.equal(texts, "t"), pc.equal(texts, "1")), []
                if self._kind in _CAST_FROM_TEXT and not self._may_be_money(array.texts):
                    return pa.array(array.texts, pa.string()).cast(self.type), []
        values, unavailable = to_values(array), list[int]()
        classes = set(map(type, values)) - {type(None)}
        if Placeholder in classes:
            unavailable = [row for row, each in enumerate(values) if type(each) is Placeholder]
            values = [None if type(each) is Placeholder else each for each in values]
        try:
            if classes - {Placeholder, _AS_ENCODED.get(self._kind)}:
                values = list(map(_unless_null(self._write), values))
            return pa.array(values, self.type), unavailable
        except EventError:
            raise
        except (pa.ArrowException, ArithmeticError, TypeError, ValueError):
            # Arrow's own message would quote the value.
            fix = "Cast the column to text with a CastFields step, or exclude it."
            raise EventError(f"a value does not fit the type {self.type}.", fix) from None

    def _may_be_money(self, texts: Sequence[str | None]) -> bool:
        return self._kind == "decimal" and "$" in next(filter(None, texts), "")


def to_one_table(tables: Sequence[pa.Table]) -> pa.Table:
    """If a migration has given a column two types, and neither holds the other, it becomes text."""
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    for field in (field for table in tables for field in table.schema):
        types[field.name].add(field.type)
    mixed = {name for name, each in types.items() if not _has_common_type(each)}
    parts = (
        pa.table({n: _as_text(each[n]) if n in mixed else each[n] for n in each.column_names})
        for each in tables
    )
    return pa.concat_tables(parts, promote_options="permissive")


def _has_common_type(types: Collection[pa.DataType]) -> bool:
    with suppress(pa.ArrowException):
        pa.unify_schemas([pa.schema([("", each)]) for each in types], promote_options="permissive")
        return True
    return False


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return pa.chunked_array([[*map(_unless_null(_to_text), column.to_pylist())]], pa.string())
    return column.cast(pa.string())


def _to_arrow(type_: FieldType) -> tuple[pa.DataType, _Write]:
    codec = codec_for(type_)
    decode, unit = codec.decode, "ns" if "Nano" in str(type_.name) else "us"
    nanos = 1 if unit == "ns" else temporal.MICROSECOND
    match codec.kind:
        case "integer" if is_unsigned_bigint(type_):
            return pa.uint64(), decode
        case "integer" | "boolean":
            return pa.type_for_alias("bool" if codec.kind == "boolean" else type_.wire), decode
        case "float":
            return pa.float32() if type_.wire in ("float", "float32") else pa.float64(), decode
        case "decimal":
            return _to_decimal(type_, decode)
        case "bytes":
            return pa.binary(), decode
        case "date":
            return pa.date32(), lambda value: _to_count(decode(value), temporal.DAY, 32)
        case "timestamp":
            zone = "UTC" if type_.name == _ZONED_TIMESTAMP else None
            return pa.timestamp(unit, zone), lambda value: _to_count(decode(value), nanos, 64)
        case "time" | "duration" if type_.name != _ZONED_TIME:
            clock = pa.time64(unit) if codec.kind == "time" else pa.duration(unit)
            return clock, lambda value: _to_clock(decode(value), nanos, codec.kind == "time")
        case "list" if type_.items:
            return _to_list(type_.items)
        case "object" if type_.wire == "map":
            return _to_map(type_.keys or TEXT, type_.items or ANY)
        case "object" | "geometry" if type_.fields and not type_.is_open:
            return _to_struct(type_)
    return pa.string(), _to_text


def _to_decimal(type_: FieldType, decode: _Write) -> tuple[pa.DataType, _Write]:
    digits = int(type_.parameters.get("connect.decimal.precision", _MOST_DIGITS))
    scale = int(type_.parameters.get("scale", -1))
    if 0 <= scale <= digits <= _MOST_DIGITS:
        return pa.decimal128(digits, scale), decode
    return pa.string(), lambda value: format(decode(value), "f")


def _to_count(moment: date | temporal.DistantTime, unit: int, bits: int) -> int:
    """An infinity becomes the greatest count or its negative, which is how DuckDB stores it."""
    if isinstance(moment, temporal.DistantTime) and moment.is_infinite:
        return ((1 << bits - 1) - 1) * (1 if moment == temporal.INFINITY else -1)
    return _in_units(temporal.moment_nanos(moment), unit)


def _to_clock(value: Any, unit: int, is_time_of_day: bool) -> int:
    nanos = temporal.clock_nanos(value)
    if is_time_of_day and not 0 <= nanos <= temporal.DAY:
        raise ValueError
    return _in_units(nanos, unit)


def _in_units(nanos: int, unit: int) -> int:
    count, rest = divmod(nanos, unit)
    if rest:
        raise ValueError
    return count


def _to_list(items: FieldType) -> tuple[pa.DataType, _Write]:
    item_type, write = _to_arrow(items)
    is_flat = items.wire not in ("array", "any")

    def write_list(values: list[Any]) -> list[Any]:
        # PostgreSQL lets any array have more dimensions than its column declares.
        if not isinstance(values, list) or (is_flat and values and type(values[0]) is list):
            raise ValueError
        return list(map(_unless_null(write), values))

    return pa.list_(item_type), write_list


def _to_map(keys: FieldType, items: FieldType) -> tuple[pa.DataType, _Write]:
    (key_type, write_key), (item_type, write) = _to_arrow(keys), _to_arrow(items)

    def write_map(entries: Any) -> list[tuple[Any, Any]]:
        pairs = entries if type(entries) is list else entries.items()
        return [(write_key(key), _unless_null(write)(item)) for key, item in pairs]

    return pa.map_(key_type, item_type), write_map


def _to_struct(type_: FieldType) -> tuple[pa.DataType, _Write]:
    members = {name: _to_arrow(each) for name, each in type_.fields.items()}
    writers = {name: _unless_null(write) for name, (_, write) in members.items()}
    struct = pa.struct([(name, each) for name, (each, _) in members.items()])
    return struct, lambda value: {name: write(value.get(name)) for name, write in writers.items()}


def _to_text(value: Any) -> str:
    """Where the schema says nothing, a value is kept as its JSON."""
    return value if type(value) is str else ENCODER.encode(value).decode()


def _unless_null(write: _Write) -> _Write:
    return lambda value: None if value is None else write(value)
