"""From Debezium's JSON encoding of a value to its true Python value, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events import decimals, geometry, postgres_texts, scalars
from rowtailor.events.conversion import Conversion, Kind
from rowtailor.events.temporal_codecs import TIME_CONVERSIONS
from rowtailor.events.types import ANY, DECIMAL_NUMBER, DECIMAL_TEXT, HEX_BYTES, TEXT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE, Placeholder, placeholder_for, spellings_for

Convert = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class Codec:
    """Converts values that are neither null nor unavailable. A bad value raises `EventError`."""

    kind: Kind
    decode: Convert
    encode: Convert


def codec_for(type_: FieldType) -> Codec:
    conversion = conversion_for(type_)
    return Codec(
        conversion.kind, _guarded(conversion.read, type_), _guarded(conversion.write, type_)
    )


def decoder_for(type_: FieldType, *, is_raw: bool = False) -> Convert:
    """Like `codec_for(type_).decode`, but nulls give None, and placeholders give UNAVAILABLE.

    `is_raw` is for JSON that has not been through a batch, and so only spells its placeholders.
    """
    conversion = conversion_for(type_)
    read, markers = conversion.read, spellings_for(type_) if is_raw else ()
    if conversion.kind in ("uuid", "json"):
        markers += ("",)  # Debezium sends the empty text for a NOT NULL column that a delete lacks.

    def decode(encoded: Any) -> Any:
        if encoded is None:
            return None
        if type(encoded) is Placeholder or encoded in markers:
            return UNAVAILABLE
        try:
            return read(encoded)
        except Exception as error:
            raise _to_type_error(error, type_) from None

    return decode


def encoder_for(type_: FieldType) -> Convert:
    """The reverse of `decoder_for`."""
    write = codec_for(type_).encode

    def encode(value: Any) -> Any:
        if value is None:
            return None
        return placeholder_for(type_) if value is UNAVAILABLE else write(value)

    return encode


def in_field(error: EventError, name: str) -> EventError:
    return EventError(f'field "{name}": {error.message}', error.fix)


def _guarded(convert: Convert, type_: FieldType) -> Convert:
    def guarded(value: Any) -> Any:
        try:
            return convert(value)
        except Exception as error:
            raise _to_type_error(error, type_) from None

    return guarded


def _to_type_error(error: Exception, type_: FieldType) -> EventError:
    """Make an `EventError` that hides any other exception, whose text may quote the value."""
    if isinstance(error, EventError):
        return error
    return EventError(
        f"the value does not fit its type, {type_.name or type_.wire}.",
        "Check that the event's schema is the one it was written with.",
    )


def conversion_for(type_: FieldType) -> Conversion:
    """A logical type that we do not know is read as its wire type."""
    try:
        entry = _BY_NAME.get(type_.name or "") or _BY_WIRE[type_.wire]
        return entry if isinstance(entry, Conversion) else entry(type_)
    except EventError:
        raise
    except (KeyError, ValueError):
        raise EventError(
            f"the schema's type {type_.name or type_.wire} is unknown or lacks a parameter.",
            "Use the schema block as Debezium wrote it. A Decimal needs its `scale`.",
        ) from None


def _array(type_: FieldType) -> Conversion:
    items = type_.items or ANY
    # PostgreSQL lets any array have more dimensions than its schema can say.
    may_nest = items.wire != "array" and codec_for(items).kind not in ("any", "json")

    def each(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
        def convert_all(cells: Any) -> list[Any]:
            if not isinstance(cells, list):
                raise TypeError
            is_nested = may_nest and cells and type(cells[0]) is list
            return list(map(convert_all if is_nested else convert, cells))

        return convert_all

    return Conversion("list", each(decoder_for(items)), each(encoder_for(items)))


def _map(type_: FieldType) -> Conversion:
    keys, items = type_.keys or TEXT, type_.items or ANY
    decode_key, decode = codec_for(keys).decode, decoder_for(items)
    encode_key, encode = codec_for(keys).encode, encoder_for(items)

    # JsonConverter writes an object where the keys are strings, and otherwise a list of pairs.
    def read(entries: Any) -> dict[Any, Any]:
        pairs = entries if type(entries) is list else entries.items()
        return {decode_key(key): decode(item) for key, item in pairs}

    def write(entries: Mapping[Any, Any]) -> Any:
        pairs = [[encode_key(key), encode(item)] for key, item in entries.items()]
        return dict(pairs) if keys.wire == "string" else pairs

    return Conversion("object", read, write)


def _struct(type_: FieldType) -> Conversion:
    return Conversion("object", _each_field(type_, decoder_for), _each_field(type_, encoder_for))


def _each_field(type_: FieldType, converter_for: Callable[[FieldType], Convert]) -> Convert:
    converters = {}
    for name, member in type_.fields.items():
        try:
            converters[name] = converter_for(member)
        except EventError as error:
            raise in_field(error, name) from None
    convert_unlisted = converter_for(ANY)

    def convert(fields: Mapping[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, value in fields.items():
            try:
                converted[name] = converters.get(name, convert_unlisted)(value)
            except EventError as error:
                raise in_field(error, name) from None
        return converted

    return convert


_Entry = Conversion | Callable[[FieldType], Conversion]

_BY_NAME: dict[str, _Entry] = {
    "org.apache.kafka.connect.data.Decimal": decimals.fixed_scale,
    "io.debezium.data.VariableScaleDecimal": decimals.VARIABLE_SCALE,
    DECIMAL_TEXT: decimals.PLAIN_TEXT,
    DECIMAL_NUMBER: decimals.json_number,
    HEX_BYTES: scalars.HEX,
    "io.debezium.data.Uuid": scalars.UUID_TEXT,
    "io.debezium.data.Json": scalars.JSON_TEXT,
    "io.debezium.data.Enum": scalars.enum,
    "io.debezium.data.EnumSet": scalars.ENUM_SET,
    "io.debezium.data.geometry.Geometry": geometry.GEOMETRY,
    "io.debezium.data.geometry.Geography": geometry.GEOMETRY,
    "io.debezium.data.geometry.Point": geometry.POINT,
    **TIME_CONVERSIONS,
    **postgres_texts.CONVERSIONS,
}

_BY_WIRE: dict[str, _Entry] = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), scalars.integer),
    **dict.fromkeys(("float", "double", "float32", "float64"), scalars.FLOAT),
    "boolean": scalars.BOOLEAN,
    "string": scalars.TEXT,
    "bytes": scalars.BYTES,
    "array": _array,
    "map": _map,
    "struct": _struct,
    "any": scalars.AS_IS,
}
