"""Typed rows from encoded ones: one at a time by a generated function, or a column at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from types import NoneType
from typing import Any, Literal

from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import EventError, missing_extra
from rowtailor.events import temporal
from rowtailor.events.arrays import Array, Fields, copy_values, to_struct, to_values
from rowtailor.events.codecs import Convert, codec_for, conversion_for, decoder_for, in_field
from rowtailor.events.event import Row
from rowtailor.events.scalars import integer_range, is_unsigned_bigint
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import MARKER, UNAVAILABLE

_PLAIN_TYPES = {"string": str, "boolean": bool, "int16": int, "int32": int, "int64": int}
_KINDS_THAT_REFUSE_PLACEHOLDERS = ("date", "time", "timestamp", "duration", "uuid")


@dataclass
class ConversionConfig:
    """Which Python types the values get."""

    numeric_mode: Literal["native", "numpy"] = "native"
    """With `numpy`, integers and floats are `int64` and `float64`. Decimals stay exact."""
    tz_aware: bool = True
    """With False, every datetime is naive, and reads as a clock in UTC would."""

    def __post_init__(self) -> None:
        if self.numeric_mode not in ("native", "numpy"):
            raise ValueError(f'numeric_mode is "native" or "numpy", not {self.numeric_mode!r}.')


class RowDecoder:
    """Decodes the values of one type: a row, or a key."""

    def __init__(self, type_: FieldType) -> None:
        self._type = type_
        self._adapters: dict[tuple[str, bool], Convert | None] = {}

    @cached_property
    def decode(self) -> Convert:
        """For Debezium's JSON, in which a placeholder is known by its spelling."""
        is_row = self._type.wire == "struct"
        return _compile(self._type) if is_row else decoder_for(self._type, is_raw=True)

    @cached_property
    def decode_literally(self) -> Convert:
        """For a value in which no text is a placeholder."""
        return decoder_for(self._type)

    def adapt(self, decoded: Any, config: ConversionConfig | None) -> Any:
        if config is None:
            return decoded
        choice = (config.numeric_mode, config.tz_aware)
        if choice not in self._adapters:
            self._adapters[choice] = _adapter_for(self._type, config)
        return adapter(decoded) if (adapter := self._adapters[choice]) else decoded

    def decode_array(self, array: Array, config: ConversionConfig | None) -> Sequence[Any]:
        """For a column of a batch. Rows are decoded a field at a time, and made only once."""
        struct = to_struct(array)
        if struct.others or self._type.wire != "struct":
            values: Sequence[Any] = list(map(self.decode_literally, copy_values(array)))
        else:
            values = to_values(struct.map_groups(self._decode_fields))
        return values if config is None else [self.adapt(each, config) for each in values]

    def _decode_fields(self, rows: Sequence[int], fields: Fields) -> Fields:
        decoded: Fields = {}
        for name, array in fields.items():
            try:
                decoded[name] = _decode_column(array, self._type.fields.get(name, ANY))
            except EventError as error:
                raise in_field(error, name) from None
        return decoded


def _decode_column(array: Array, type_: FieldType) -> Sequence[Any]:
    conversion, cells = conversion_for(type_), to_values(array)
    if type_.name is None and set(map(type, cells)) <= {_PLAIN_TYPES.get(type_.wire), NoneType}:
        if not type_.wire.startswith("int"):
            return cells
        numbers, limits = [0, *filter(None, cells)], integer_range(type_.wire)
        if min(numbers) in limits and max(numbers) in limits and not is_unsigned_bigint(type_):
            return cells
    if conversion.kind not in ("any", "list", "object"):
        # A placeholder or a misfit raises here, and is dealt with below.
        with suppress(Exception):
            read = conversion.read
            return [None if cell is None else read(cell) for cell in cells]
    return list(map(decoder_for(type_), copy_values(array)))


def _compile(type_: FieldType) -> Callable[[Row], Row]:
    code = Writer("decode_row", "encoded")
    with code.block("if type(encoded) is not dict"):
        code.line(f"return {code.bind(decoder_for(type_))}(encoded)")
    code.line("row = encoded.copy()")
    for name, member in type_.fields.items():
        field, conversion = code.literal(name), conversion_for(member)
        decode = code.bind(partial(_decode_field, name, decoder_for(member, is_raw=True)))
        code.line(f"cell = row.get({field})")
        with code.block(f"if {_needs_decoding(member)}"):
            if conversion.kind not in _KINDS_THAT_REFUSE_PLACEHOLDERS:
                code.line(f"row[{field}] = {decode}(cell)")
                continue
            with code.block("try"):
                code.line(f"row[{field}] = {code.bind(conversion.read, f'read_{name}')}(cell)")
            with code.block(f"except {code.bind(Exception)}"):
                code.line(f"row[{field}] = {decode}(cell)")
    code.line("return row")
    return code.load()


def _decode_field(name: str, decode: Convert, cell: Any) -> Any:
    try:
        return decode(cell)
    except EventError as error:
        raise in_field(error, name) from None


def _needs_decoding(type_: FieldType) -> str:
    """A test of `cell` that spares a call for a value that is right as it is."""
    match type_.name or type_.wire:
        case "string":
            is_odd = f"type(cell) is not str or cell == {MARKER!r}"
        case "boolean":
            is_odd = "type(cell) is not bool"
        case "int8" | "int16" | "int32" | "int64" if not is_unsigned_bigint(type_):
            limits = integer_range(type_.wire)
            is_odd = f"type(cell) is not int or not {limits.start} <= cell < {limits.stop}"
        case _:
            return "cell is not None"
    return f"({is_odd}) and cell is not None"


def _adapter_for(type_: FieldType, config: ConversionConfig) -> Convert | None:
    """What `config` changes in a decoded value, or None where it changes nothing."""
    adapt: Convert | None = None
    match codec_for(type_).kind:
        case "timestamp" if not config.tz_aware:
            adapt = _to_naive
        case "integer" | "float" if config.numeric_mode == "numpy":
            adapt = _numpy_type(type_)
        case "list" | "object" if type_.wire != "struct":
            adapt = _items_adapter(type_.items or ANY, config)
        case "object":
            adapt = _fields_adapter(type_, config)
    if adapt is None:
        return None
    return lambda value: value if value is None or value is UNAVAILABLE else adapt(value)


def _items_adapter(items: FieldType, config: ConversionConfig) -> Convert | None:
    if (adapt := _adapter_for(items, config)) is None:
        return None

    def adapt_items(items: Any) -> Any:
        if isinstance(items, list):
            return list(map(adapt, items))
        return {key: adapt(item) for key, item in items.items()}

    return adapt_items


def _fields_adapter(type_: FieldType, config: ConversionConfig) -> Convert | None:
    adapters = {
        name: adapt
        for name, member in type_.fields.items()
        if (adapt := _adapter_for(member, config))
    }
    if not adapters:
        return None
    return lambda row: row | {name: adapters[name](row[name]) for name in adapters if name in row}


def _to_naive(value: datetime | temporal.DistantTime) -> datetime | temporal.DistantTime:
    if type(value) is datetime and value.tzinfo is UTC:
        return value.replace(tzinfo=None)
    if isinstance(value, temporal.DistantTime):
        return value
    return temporal.to_datetime(temporal.moment_nanos(value), None)


def _numpy_type(type_: FieldType) -> Convert:
    try:
        import numpy
    except ImportError:
        raise missing_extra("numpy", 'numeric_mode="numpy"') from None
    if is_unsigned_bigint(type_):
        return numpy.uint64
    return numpy.int64 if type_.wire.startswith("int") else numpy.float64
