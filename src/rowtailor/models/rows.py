"""Typed rows from encoded ones, by one generated function per schema."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import EventError, missing_extra
from rowtailor.events import temporal
from rowtailor.events.codecs import Convert, codec_for, decoder_for, in_field
from rowtailor.events.event import Row
from rowtailor.events.scalars import integer_range, is_unsigned_bigint
from rowtailor.events.types import ANY, FieldType
from rowtailor.events.unavailable import MARKER, UNAVAILABLE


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

    def __init__(self, type_: FieldType, is_raw: bool) -> None:
        self._type = type_
        self._configured: dict[tuple[str, bool], Convert] = {}
        # A shaped row may have a placeholder in a field that its schema does not list.
        is_row = type_.wire == "struct" and (is_raw or not type_.is_open)
        self.decode: Convert = (
            _compile(type_, is_raw) if is_row else decoder_for(type_, is_raw=is_raw)
        )

    def configured(self, config: ConversionConfig | None) -> Convert:
        if config is None:
            return self.decode
        choice = (config.numeric_mode, config.tz_aware)
        if choice not in self._configured:
            decode, adapt = self.decode, _adapter_for(self._type, config)
            self._configured[choice] = (lambda row: adapt(decode(row))) if adapt else decode
        return self._configured[choice]


def _compile(type_: FieldType, is_raw: bool) -> Callable[[Row], Row]:
    code = Writer("decode_row", "encoded")
    with code.block("if type(encoded) is not dict"):
        code.line(f"return {code.bind(decoder_for(type_))}(encoded)")
    code.line("row = encoded.copy()")
    for name, member in type_.fields.items():
        field = code.literal(name)
        decode = code.bind(decoder_for(member, is_raw=is_raw), f"decode_{name}")
        code.line(f"cell = row.get({field})")
        with code.block(f"if {_needs_decoding(member)}"):
            with code.block("try"):
                code.line(f"row[{field}] = {decode}(cell)")
            with code.block(f"except {code.bind(EventError)} as error"):
                code.line(f"raise {code.bind(in_field)}(error, {field}) from None")
    code.line("return row")
    return code.load()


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
