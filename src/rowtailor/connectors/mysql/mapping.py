"""The type and default that the engine gives a MySQL column, with decimals as bytes."""

import re
from base64 import b64encode
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from rowtailor.connectors.debezium.types import (
    BYTES,
    FLOAT_VECTOR,
    INT32,
    POINT,
    decimal,
    geometry,
    logical,
)
from rowtailor.events.codecs import codec_for
from rowtailor.events.types import TEXT, FieldType


@dataclass(frozen=True, slots=True)
class CatalogColumn:
    name: str
    type_name: str
    database_type: str
    is_nullable: bool
    is_in_key: bool
    default_text: str | None
    extra: str
    charset: str | None = None
    collation: str | None = None
    generation_sql: str | None = None

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in re.findall(r"\d+", self.database_type)]


_INT16, _INT64 = FieldType("int16"), FieldType("int64")
_SIZED = ("tiny", "", "medium", "long")
_FIXED = {
    **dict.fromkeys(("char", "varchar", *(f"{size}text" for size in _SIZED)), TEXT),
    **dict.fromkeys(("binary", "varbinary", *(f"{size}blob" for size in _SIZED)), BYTES),
    **dict.fromkeys(("tinyint", "smallint"), _INT16),
    **dict.fromkeys(("mediumint", "int"), INT32),
    "bigint": _INT64,
    "double": FieldType("double"),
    "json": logical("string", "data.Json"),
    "year": logical("int32", "time.Year"),
    "date": logical("int32", "time.Date"),
    "time": logical("int64", "time.MicroTime"),
    "timestamp": logical("string", "time.ZonedTimestamp"),
    "vector": FLOAT_VECTOR,
    "point": POINT,
    "uuid": logical("string", "data.Uuid"),
}
_UNSIGNED = {"smallint": INT32, "int": _INT64, "bigint": decimal(scale=0, precision=20)}
_DATES = ("date", "datetime", "timestamp")
_EPOCH = "1970-01-01 00:00:00"


def from_mariadb(column: CatalogColumn) -> CatalogColumn:
    """MariaDB gives a default as SQL spells it, and MySQL as the value's own text."""
    text, extra = column.default_text, column.extra
    if text is None or text == "NULL":
        text = None
    elif text.startswith("'"):
        text = text[1:-1].replace("''", "'").replace("\\\\", "\\")
        text = f"0x{text.encode().hex()}" if _FIXED.get(column.type_name) is BYTES else text
    elif text.startswith("current_timestamp"):
        text = text.upper()
    elif not re.fullmatch(r"b'[01]+'|-?[\d.]+(e-?\d+)?", text):
        extra += " DEFAULT_GENERATED"
    return replace(column, default_text=text, extra=extra)


def to_field_type(column: CatalogColumn, *, is_in_key: bool) -> FieldType:
    type_ = _to_bare_type(column)
    # A zero date arrives as null.
    may_be_zero = column.type_name in _DATES and not is_in_key
    default = _to_default(column, type_, may_be_zero)
    return replace(type_, optional=bool(column.is_nullable) or may_be_zero, default=default)


def _to_bare_type(column: CatalogColumn) -> FieldType:
    match column.type_name, column.sizes:
        case name, _ if name in _UNSIGNED and "unsigned" in column.database_type:
            return _UNSIGNED[name]
        case "enum" | "set", _:
            literals = re.findall(r"'((?:[^']|'')*)'", column.database_type)
            allowed = ",".join(each.replace("''", "'").replace(",", "\\,") for each in literals)
            name = "data.Enum" if column.type_name == "enum" else "data.EnumSet"
            return logical("string", name, allowed=allowed)
        case "decimal", [precision, scale]:
            return decimal(scale, precision)
        case "float", sizes:
            return FieldType("double" if sizes else "float")
        case "bit", [length]:
            bits = logical("bytes", "data.Bits", length=str(length))
            return FieldType("boolean") if length == 1 else bits
        case "datetime", sizes:
            return logical("int64", "time.MicroTimestamp" if sum(sizes) > 3 else "time.Timestamp")
    return _FIXED.get(column.type_name, geometry("Geometry"))


def _to_default(column: CatalogColumn, type_: FieldType, may_be_zero: bool) -> Any:
    """The encoded default. An expression has none, and the current time counts as 1970."""
    text, kind = column.default_text, column.type_name
    if text is not None and kind in _DATES:
        if may_be_zero and re.search("^0000|-00", text):
            return None
        if text.startswith("CURRENT_TIMESTAMP") and kind == "datetime":
            return _to_temporal(_EPOCH, kind, type_)
        if text.startswith("CURRENT_TIMESTAMP") or re.search("^0000|-00", text):
            return None if column.is_nullable else _to_temporal(_EPOCH, kind, type_)
        return None if "DEFAULT_GENERATED" in column.extra else _to_temporal(text, kind, type_)
    if text is None or "DEFAULT_GENERATED" in column.extra:
        return None
    if kind == "bit":
        bits = int(text[2:-1], 2)
        packed = bits.to_bytes((column.sizes[0] + 7) // 8, "little")
        return bool(bits) if type_.wire == "boolean" else b64encode(packed).decode()
    if kind == "time":
        hours, minutes, seconds = map(float, text.removeprefix("-").split(":"))
        span = timedelta(hours=hours, minutes=minutes, seconds=seconds) // timedelta.resolution
        return -span if text.startswith("-") else span
    if type_ is BYTES:
        return b64encode(bytes.fromhex(text.removeprefix("0x"))).decode()
    if type_.wire == "bytes":
        return codec_for(type_).encode(Decimal(text))
    if type_.wire == "string":
        return text.replace("'", "''")  # Debezium leaves a quote as SQL spells it.
    return float(text) if type_.wire in ("float", "double") else int(text)


def _to_temporal(text: str, kind: str, type_: FieldType) -> Any:
    if kind == "timestamp":
        return text.replace(" ", "T") + "Z"
    value = datetime.fromisoformat(text).replace(tzinfo=UTC)
    return codec_for(type_).encode(value.date() if kind == "date" else value)
