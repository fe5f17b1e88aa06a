"""Tables and column types in terms that every database has, and which types hold which."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

import msgspec
from msgspec.structs import replace

from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Json
from rowtailor.events.postgres_texts import SQL_TYPE
from rowtailor.events.scalars import is_unsigned_bigint
from rowtailor.events.temporal import DistantTime
from rowtailor.events.types import FieldType

Kind = Literal[
    "boolean", "integer", "float", "decimal", "text", "bytes", "bits", "uuid", "json", "array",
    "date", "time", "timetz", "timestamp", "timestamptz", "span", "duration", "interval", "unknown",
    "native",
]  # fmt: skip
"""A `span` is MySQL's TIME, a `duration` a count of microseconds, and an `interval` has months.
A column is `unknown` while events without a schema have given it only nulls. A `native` one
holds PostgreSQL's own text for a type, which a PostgreSQL mirror has too."""

_EXACT_IN_A_DOUBLE = 54
MOST_DIGITS = 1000
NUMBERS = {"integer", "float", "decimal"}
_KINDS_BY_NAME: dict[str, Kind] = {
    "io.debezium.time.ZonedTimestamp": "timestamptz",
    "io.debezium.time.ZonedTime": "timetz",
    # The databases' own types would round these to microseconds.
    "io.debezium.time.NanoTimestamp": "text",
    "io.debezium.time.NanoTime": "text",
    "io.debezium.time.NanoDuration": "text",
}
_EARLIER_KINDS: dict[str, Kind] = {"bit varying": "bits", "time with time zone": "timetz"}
"""What 0.1.0 made of the native types that it did not keep as text."""


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    size: int = 0
    """A number's bits, a decimal's digits or a bit string's length. 0 is no limit."""
    scale: int | None = None
    items: "ColumnType | None" = None
    origin: str = ""
    """For JSON, `json` where the source keeps the text as typed, `mysql` for MySQL's, or `point`.
    For an array, `nested` where it has several dimensions. For both, `key` in a key.
    For a native column, its type in PostgreSQL."""
    is_guessed: bool = False
    """Whether it was taken from values, for want of a schema."""
    is_exact: bool = False
    """For a decimal, an interval or an array. If not, it has the type and the spelling of 0.1.0."""

    def __str__(self) -> str:
        if self.items:
            return f"array of {self.items}"
        if self.kind == "decimal" and self.size:
            return f"decimal({self.size},{self.scale})"
        return self.origin if self.kind == "native" else self.kind

    @property
    def as_in_0_1(self) -> "ColumnType":
        """The type whose spelling a column gets that the user has typed, or 0.1.0 has made."""
        if self.kind == "native":
            return ColumnType(_EARLIER_KINDS.get(self.origin, "text"))
        if self.origin == "key":
            return TEXT
        if self.origin == "point":
            return ColumnType("json")
        return replace(self, items=self.items and self.items.as_in_0_1, is_exact=False)


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    key: tuple[str, ...]
    columns: Mapping[str, ColumnType]
    user_typed: frozenset[str] = frozenset()
    """The columns that the user has given a type. `columns` has the source's for them."""
    tag: str = ""
    """Goes into its definition, and tells it from a later table of the same name."""
    end: str = ""
    """Where the table also keeps past rows: the column that is null in the current ones. A key
    then finds only those."""
    has_versions: bool = False
    """Whether its primary key has each version's start after the source's key."""

    def is_current(self, prefix: str = "") -> str:
        """As a condition in SQL.

        PostgreSQL expects few rows to pass a plain IS NULL until it has analyzed the table, and
        would then compare each of them with every row of a batch.
        """
        test = f"CASE WHEN {prefix}{self.end} IS NULL THEN 1 ELSE 0 END <> 0"
        return test if self.end else "true"

    @property
    def other_columns(self) -> list[str]:
        return list(self.columns)[len(self.key) :]


@dataclass(frozen=True, slots=True)
class CatalogTable:
    """A table as the database's catalog has it."""

    key: tuple[str, ...]
    sql_types: Mapping[str, str]


TEXT = ColumnType("text")
UNKNOWN = ColumnType("unknown", is_guessed=True)
_GUESSED_JSON = ColumnType("json", is_guessed=True)
_GUESSED_DECIMAL = ColumnType("decimal", is_guessed=True)
_GUESSES = {
    type(None): UNKNOWN,
    bool: ColumnType("boolean", is_guessed=True),
    float: ColumnType("float", 64, is_guessed=True),
    Decimal: _GUESSED_DECIMAL,
    str: ColumnType("text", is_guessed=True),
    datetime: ColumnType("timestamptz", is_guessed=True),
    DistantTime: ColumnType("timestamptz", is_guessed=True),
}


def to_column_type(field: FieldType, connector: str | None, database_type: str = "") -> ColumnType:
    if SQL_TYPE in field.parameters:
        return ColumnType("native", origin=field.parameters[SQL_TYPE])
    if field.name == "io.debezium.time.Interval":
        return ColumnType("interval", is_exact=True)
    if field.name in _KINDS_BY_NAME:
        return ColumnType(_KINDS_BY_NAME[field.name])
    if field.name == "io.debezium.data.Bits":
        length = int(field.parameters.get("length", 0))
        return ColumnType("bits", length if length < 2**31 - 1 else 0)
    match kind := codec_for(field).kind:
        case "any":
            return UNKNOWN
        case "integer" if is_unsigned_bigint(field):
            return ColumnType("decimal", 20, 0, is_exact=True)
        case "integer":
            return ColumnType(kind, int(field.wire.removeprefix("int")))
        case "float":
            return ColumnType(kind, 32 if field.wire in ("float", "float32") else 64)
        case "decimal":
            return replace(_to_decimal_type(field), is_exact=True)
        case "time" if connector == "mysql":
            return ColumnType("span")
        case "set":
            return ColumnType("text")
        case "json" if connector == "mysql":
            return ColumnType(kind, origin="mysql")
        case "json":
            return ColumnType(kind, origin="json" if database_type == "json" else "")
        case "list" if field.items:
            items = to_column_type(field.items, connector, database_type)
            is_flat = items.kind not in ("array", "unknown")
            return (
                ColumnType("array", items=items, is_exact=True) if is_flat else ColumnType("json")
            )
        case "geometry" if connector == "postgresql" and str(field.name).endswith(".Point"):
            return ColumnType("json", origin="point")
        case "list" | "object" | "geometry":
            return ColumnType("json")
    return ColumnType(kind)


def to_key_type(type_: ColumnType, connector: str | None) -> ColumnType:
    """Not every database can index JSON or an array, and none can index a shape."""
    scalar = type_.items or type_
    is_nested = type_.kind in ("json", "array") and not type_.is_guessed
    if scalar.origin in ("json", "point", "box", "circle", "line", "lseg", "path", "polygon"):
        return TEXT
    if is_nested:
        return replace(type_, origin="key") if connector == "postgresql" else TEXT
    return type_.as_in_0_1 if type_.kind == "interval" else type_  # DuckDB indexes none.


def _to_decimal_type(field: FieldType) -> ColumnType:
    digits = int(field.parameters.get("connect.decimal.precision", 0))
    scale = int(field.parameters.get("scale", -1))
    # PostgreSQL's negative scales arrive as scales above 2000.
    if not 0 <= scale <= (digits or MOST_DIGITS):
        return ColumnType("decimal")
    return ColumnType("decimal", digits, scale)


def guess_type(values: list[Json]) -> ColumnType:
    """The narrowest type that holds these JSON values."""
    guess = UNKNOWN
    for class_ in set(map(type, values)):
        if class_ is int:
            found = _guess_integer(value for value in values if type(value) is int)
        else:
            found = _GUESSES.get(class_, _GUESSED_JSON)
        guess = widest(guess, found) or _GUESSED_JSON
    return guess


def _guess_integer(numbers: Iterable[int]) -> ColumnType:
    bits = 1 + max((~number if number < 0 else number).bit_length() for number in numbers)
    if bits > 64:
        return _GUESSED_DECIMAL
    return ColumnType("integer", 64 if bits > _EXACT_IN_A_DOUBLE else 54, is_guessed=True)


def widest(stored: ColumnType, wanted: ColumnType) -> ColumnType | None:
    """The type that holds every value of both, if there is one."""
    if stored == wanted or wanted.kind == "unknown":
        return stored
    if stored.kind == "unknown":
        return wanted
    is_guessed = stored.is_guessed and wanted.is_guessed
    if stored.items and wanted.items:
        items = widest(stored.items, wanted.items)
        return items and replace(stored, items=items)
    if {stored.kind, wanted.kind} <= NUMBERS:
        number = _widest_number(stored, wanted, is_guessed)
        is_exact = (stored if stored.kind == "decimal" else wanted).is_exact
        return number and replace(number, is_exact=is_exact and number.kind == "decimal")
    if wanted.kind == "native" or (wanted.origin == "key" and stored.kind == "text"):
        return stored if stored.kind == wanted.as_in_0_1.kind else None
    if stored.kind == wanted.kind and stored.origin != "point":
        return wanted if stored.kind == "bits" else stored
    return _GUESSED_JSON if is_guessed else None


def is_emptied_for(before: ColumnType, after: ColumnType) -> bool:
    """Whether a column holds only nulls when its type changes so. There may be no cast for it."""
    return before.kind == "unknown" or not (widest(before, after) or after.kind == "text")


def _widest_number(one: ColumnType, other: ColumnType, is_guessed: bool) -> ColumnType | None:
    kinds = {one.kind, other.kind}
    if kinds in ({"integer"}, {"float"}):
        return ColumnType(one.kind, max(one.size, other.size), is_guessed=is_guessed)
    if "float" in kinds:
        exact = other if one.kind == "float" else one
        if exact.kind == "integer" and exact.size <= _EXACT_IN_A_DOUBLE:
            return ColumnType("float", 64, is_guessed=is_guessed)
        return _GUESSED_DECIMAL if is_guessed else None
    (digits, scale), (other_digits, other_scale) = _digits_of(one), _digits_of(other)
    if scale is None or other_scale is None:
        return ColumnType("decimal", is_guessed=is_guessed)
    whole = max(digits - scale, other_digits - other_scale)
    scale = max(scale, other_scale)
    is_limited = digits and other_digits and whole + scale <= MOST_DIGITS
    return ColumnType("decimal", whole + scale if is_limited else 0, scale)


def _digits_of(type_: ColumnType) -> tuple[int, int | None]:
    if type_.kind == "integer":
        return len(str(2 ** (type_.size - 1))), 0
    return type_.size, type_.scale
