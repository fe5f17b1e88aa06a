"""A value's text, as PostgreSQL writes it, to Debezium's encoding of it."""

import re
import struct
from binascii import b2a_base64
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import msgspec

from rowtailor.connectors.postgres.mapping import CatalogColumn
from rowtailor.connectors.postgres.native import temporal_converters
from rowtailor.connectors.postgres.native.conversion import Conversion, Converter
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json
from rowtailor.events.postgres_texts import SQL_TYPE, BoundedList, to_bits, to_zoned_time
from rowtailor.events.types import DECIMAL_TEXT, FieldType
from rowtailor.events.unavailable import HSTORE_MARKER, PLACEHOLDER, Placeholder, placeholder_for

_QUOTED = r'"((?:[^"\\]++|\\.)*+)"'
_ARRAY_TOKEN = {
    delimiter: re.compile(rf'{_QUOTED}|[{{}}]|[^{{}}"{delimiter}]+', re.DOTALL)
    for delimiter in ",;:"
}
_HSTORE_PAIR = re.compile(rf"{_QUOTED}=>(?:{_QUOTED}|NULL)", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_LEADING_ZEROS = re.compile(r",0+(?=\d)")
_ARRAYS_WITH_MARKERS = (
    *("text", "varchar", "bpchar", "json", "jsonb", "bytea", "int4", "int8", "date", "uuid"),
)
_HEX_CHUNK = 6 << 16
"""Six digits are three bytes, which base64 writes without padding."""
_HAS_SRID = 0x20000000


class NewLabel(Exception):
    """An enum has a label that the table's schema does not list."""


def conversion_for(
    column: CatalogColumn,
    type_: FieldType,
    money_digits: int,
    past_labels: Collection[str],
    is_for_mirror: bool = False,
) -> Conversion | None:
    """Give the conversion for a column, or None if its text is delivered as it is."""
    if column.labels is not None:
        column = replace(column, labels=[*column.labels, *past_labels])
    scalar_type = (column.dimensions and type_.items) or type_
    found = _for_scalar(column, scalar_type, money_digits, is_for_mirror)
    scalar = Conversion(found) if callable(found) else found
    if column.dimensions:
        tokens, convert = _ARRAY_TOKEN[column.delimiter], scalar.one if scalar else str
        scalar = Conversion(lambda text: _to_list(text, tokens, convert, is_for_mirror))
    return scalar and replace(scalar, is_eager=column.labels is not None)


def unavailable_for(column: CatalogColumn, type_: FieldType) -> Placeholder:
    """What stands for a value that was not sent, as Debezium spells it for this type."""
    if column.type_name == "hstore" and not column.dimensions:
        return Placeholder(HSTORE_MARKER)
    has_own = column.type_name in _ARRAYS_WITH_MARKERS if column.dimensions else not type_.items
    is_bits = type_.name == "io.debezium.data.Bits"
    if not has_own:
        return PLACEHOLDER
    return placeholder_for(replace(type_, name=None) if is_bits else type_)


def _for_scalar(
    column: CatalogColumn, type_: FieldType, money_digits: int, is_for_mirror: bool
) -> Conversion | Converter | None:
    if column.labels is not None:
        return _Labels(zip(column.labels, column.labels, strict=True)).__getitem__
    if column.type_kind != "b" or SQL_TYPE in type_.parameters:
        return None
    match column.type_name:
        case "numeric":
            return numeric_converter(type_)
        case "money":
            return _money_converter(type_, money_digits)
        case "date":
            return temporal_converters.date_converter(type_)
        case "time":
            return temporal_converters.time_converter(type_)
        case "timestamp":
            return temporal_converters.timestamp_converter(type_, is_for_mirror)
        case "timestamptz":
            return temporal_converters.zoned_timestamp_converter(column.modifier)
        case "bit" | "varbit":
            return "1".__eq__ if type_.wire == "boolean" else to_bits
    return _BY_NAME.get(column.type_name)


class _Labels(dict[str, str]):
    def __missing__(self, label: str) -> str:
        raise NewLabel(label)


def _to_base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def _hex_to_base64(text: str) -> str:
    """A large value goes in chunks, so that no whole copy is made of its text or its bytes."""
    if len(text) <= _HEX_CHUNK:
        return _to_base64(bytes.fromhex(text[2:]))
    chunks = (text[start : start + _HEX_CHUNK] for start in range(2, len(text), _HEX_CHUNK))
    encoded = ""
    for chunk in chunks:
        encoded += _to_base64(bytes.fromhex(chunk))
    return encoded


def numeric_converter(type_: FieldType) -> Conversion | Converter:
    encode = codec_for(type_).encode
    if type_.name == DECIMAL_TEXT:
        return lambda text: text if text[-1] <= "9" else encode(Decimal(text))
    if type_.wire == "struct":
        # Debezium drops the zeros that end a fraction.
        return lambda text: encode(Decimal(text.rstrip("0") if "." in text else text))
    if (scale := int(type_.parameters["scale"])) < 1:
        return lambda text: encode(Decimal(text))
    are_positive = re.compile(rf"(?:,\d++\.\d{{{scale}}})*+").fullmatch

    def one(text: str) -> Json:
        if text[-1 - scale] != "." or text[0] == "-":
            return encode(Decimal(text))
        unscaled = int(text.replace(".", ""))
        return b2a_base64(unscaled.to_bytes(unscaled.bit_length() // 8 + 1)).decode()[:-1]

    def many(texts: Sequence[str]) -> list[str]:
        if not are_positive(joined := "," + ",".join(texts)):
            raise ValueError
        unscaled = _parse_integers(f"[{_LEADING_ZEROS.sub(',', joined.replace('.', ''))[1:]}]")
        lines = [b2a_base64(each.to_bytes(each.bit_length() // 8 + 1)) for each in unscaled]
        return b"".join(lines).decode().split()

    return Conversion(one, many)


def _money_converter(type_: FieldType, digits: int) -> Converter:
    """In the C locale the text has the stored integer's digits, and `digits` places its point."""
    encode, scale = codec_for(type_).encode, int(type_.parameters["scale"])
    padding = "0" * (scale - digits)
    return lambda text: encode(Decimal(f"{re.sub('[$,.]', '', text)}{padding}E-{scale}"))


def _to_float(text: str) -> float | str:
    """JSON has no number for NaN and the infinities, and Connect spells them as PostgreSQL does."""
    return float(text) if text[-1] <= "9" else text


def _to_point(text: str) -> Json:
    x, y = text[1:-1].split(",")
    wkb = _to_base64(struct.pack("<BIdd", 1, 1, float(x), float(y)))
    return {"x": _to_float(x), "y": _to_float(y), "wkb": wkb, "srid": None}


def _to_geometry(text: str) -> Json:
    ewkb = bytes.fromhex(text)
    kind, srid = struct.unpack_from("<Ii" if ewkb[0] else ">Ii", ewkb, 1)
    return {"wkb": _to_base64(ewkb), "srid": srid if kind & _HAS_SRID else None}


def _to_sparse_vector(text: str) -> Json:
    entries, dimensions = text[1:].split("}/")
    pairs = (entry.split(":") for entry in entries.split(",") if entry)
    return {"dimensions": int(dimensions), "vector": [[int(at), float(x)] for at, x in pairs]}


def _unescape(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _to_hstore(text: str) -> str:
    pairs = {_unescape(m[1]): m[2] and _unescape(m[2]) for m in _HSTORE_PAIR.finditer(text)}
    return msgspec.json.encode(pairs).decode()


def _to_list(text: str, tokens: re.Pattern[str], convert: Converter, keeps_bounds: bool) -> Json:
    """Debezium leaves out bounds other than the usual, as in `[0:1]={a,b}`."""
    stack: list[list[Any]] = [[]]
    for match in tokens.finditer(text, text.index("{")):
        token = match[0]
        if token == "{":
            stack.append([])
        elif token == "}":
            finished = stack.pop()
            stack[-1].append(finished)
        elif match[1] is not None:
            stack[-1].append(convert(_unescape(match[1])))
        else:
            stack[-1].append(None if token == "NULL" else convert(token))
    ((items,),) = stack
    if keeps_bounds and text[0] == "[":
        items = BoundedList(items)
        items.bounds = text[: text.index("=")]
    return items


_parse_integers = msgspec.json.Decoder(list[int]).decode
_INTEGER = Conversion(int, lambda texts: _parse_integers(f"[{','.join(texts)}]"))
_BY_NAME: dict[str, Conversion | Converter] = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), _INTEGER),
    **dict.fromkeys(("float4", "float8"), _to_float),
    **dict.fromkeys(("geometry", "geography"), _to_geometry),
    **dict.fromkeys(("vector", "halfvec"), msgspec.json.Decoder(list[float]).decode),
    "bool": {"t": True, "f": False}.__getitem__,
    "bytea": _hex_to_base64,
    "timetz": to_zoned_time,
    "interval": temporal_converters.to_interval,
    "point": _to_point,
    "sparsevec": _to_sparse_vector,
    "hstore": _to_hstore,
}
