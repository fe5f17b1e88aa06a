"""A column's type, as Debezium's PostgresValueConverter gives it, with decimals as bytes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from rowtailor.connectors.debezium.types import (
    BYTES,
    FLOAT_VECTOR,
    INT32,
    POINT,
    decimal,
    geometry,
    logical,
    required,
    struct,
)
from rowtailor.connectors.postgres.defaults import to_default
from rowtailor.events.postgres_texts import BIT_TEXT, SQL_TYPE, TIMETZ_TEXT, WAS_TRIMMED
from rowtailor.events.table import Caveat
from rowtailor.events.types import DECIMAL_TEXT, TEXT, TEXT_DEFAULT, FieldType
from rowtailor.steps.values import Values

# A spec's `advanced` may change these.
EXACT_VALUE_PROPERTIES = {
    # Otherwise a month counts as 30.4375 days.
    "interval.handling.mode": "string",
    # Otherwise columns of types that Debezium does not know are left out.
    "include.unknown.datatypes": "true",
}


@dataclass(frozen=True, slots=True)
class CatalogColumn:
    table_oid: int
    name: str
    type_oid: int
    database_type: str
    type_name: str
    """The base type of the column or of its array's items. Empty if the type was dropped."""
    type_kind: str
    modifier: int
    dimensions: int
    """As declared. PostgreSQL lets any array hold more."""
    delimiter: str
    has_domain_items: bool
    labels: list[str] | None
    is_nullable: bool
    default_sql: str | None
    generated: str
    """`s` for stored, `v` for virtual, or empty."""


_BOOLEAN = FieldType("boolean")
_PLAIN_TEXTS = (
    *("text", "varchar", "bpchar", "char", "name", "citext", "isbn"),
    *("inet", "cidr", "macaddr", "macaddr8"),
    *("int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange"),
)
_FIXED = {
    **dict.fromkeys(_PLAIN_TEXTS, TEXT),
    **dict.fromkeys(("json", "jsonb", "hstore"), logical("string", "data.Json")),
    **dict.fromkeys(("int8", "oid"), FieldType("int64")),
    "bool": _BOOLEAN,
    "int2": FieldType("int16"),
    "int4": INT32,
    "float4": FieldType("float"),
    "float8": FieldType("double"),
    "bytea": BYTES,
    "uuid": logical("string", "data.Uuid"),
    "xml": logical("string", "data.Xml"),
    "ltree": logical("string", "data.Ltree"),
    "tsvector": logical("string", "data.Tsvector"),
    "date": logical("int32", "time.Date"),
    "timetz": logical("string", "time.ZonedTime"),
    "timestamptz": logical("string", "time.ZonedTimestamp"),
    "point": POINT,
    "geometry": geometry("Geometry"),
    "geography": geometry("Geography"),
    "vector": replace(logical("array", "data.DoubleVector"), items=required("double")),
    "halfvec": FLOAT_VECTOR,
    "sparsevec": struct(
        "data.SparseDoubleVector",
        "Sparse double vector",
        dimensions=required("int16"),
        vector=replace(required("map"), keys=required("int16"), items=required("double")),
    ),
}
_VARIABLE_DECIMAL = struct(
    "data.VariableScaleDecimal",
    "Variable scaled decimal",
    scale=required("int32"),
    value=required("bytes"),
)
_HSTORE_MAP = FieldType("map", keys=required("string"), items=TEXT)
_DROPPED_ARRAYS = ("interval", "money", "xml", "point", "name", "varbit", "refcursor")
# Debezium does not list these array types, and falls back on a path that forbids null items.
_UNLISTED_ARRAYS = ("tsvector", "vector", "halfvec", "sparsevec", "isbn")
# As text, these would not compare as they do in the source.
_KEPT_IN_MIRRORS = (
    *("inet", "cidr", "macaddr", "macaddr8", "pg_lsn", "xid8", "tid", "tsvector", "tsquery"),
    *("box", "circle", "line", "lseg", "path", "polygon"),
    *(f"{each}range" for each in ("int4", "int8", "num", "date", "ts", "tstz")),
    *(f"{each}multirange" for each in ("int4", "int8", "num", "date", "ts", "tstz")),
)
_UNLIMITED_BITS = 2**31 - 1
_NEGATIVE_SCALES = 2**11  # A scale is stored in eleven bits, and Debezium reads them unsigned.


def to_field_type(
    column: CatalogColumn, settings: Mapping[str, str]
) -> tuple[FieldType | None, Caveat | None]:
    """The type on Debezium's engine, or None if it omits the column, and any caveat on values."""
    known = None if column.has_domain_items else _scalar(column, settings)
    is_dropped = (
        settings["include.unknown.datatypes"] != "true"
        if known is None
        else column.dimensions > 0 and column.type_name in _DROPPED_ARRAYS
    )
    if is_dropped or (column.dimensions and column.type_name == "refcursor"):
        return None, "dropped"
    if known is None:
        return _of_column(column, BYTES, may_hold_null=False)[0], "raw_bytes"
    if column.dimensions and column.type_name == "bit":
        # Debezium takes bit[] for one bit string.
        return replace(known, optional=column.is_nullable), "misread"
    return _of_column(column, known, may_hold_null=_is_listed(column))


def to_exact_type(
    column: CatalogColumn, money_digits: int, in_mirror: Values | None = None
) -> tuple[FieldType, Caveat | None]:
    """The native engine's type: Debezium's where that holds the value, and otherwise text.

    `in_mirror` has the spec's value formats, if its sink is a mirror.
    """
    settings = EXACT_VALUE_PROPERTIES | {"money.fraction.digits": str(max(money_digits, 2))}
    type_ = _scalar(column, settings) or TEXT
    if (scale := int(type_.parameters.get("scale", 0))) >= _NEGATIVE_SCALES // 2:
        parameters = {**type_.parameters, "scale": str(scale - _NEGATIVE_SCALES)}
        type_ = replace(type_, parameters=parameters)
    if in_mirror and column.type_kind in ("b", "r", "m"):
        type_ = _for_mirror(column, type_, in_mirror.decimals == "bytes")
    return _of_column(column, type_, may_hold_null=_is_listed(column))


def to_debezium_types(
    columns: Iterable[CatalogColumn], money_digits: int, sent: Mapping[str, FieldType]
) -> dict[str, FieldType]:
    """The types that the other sinks get, for the columns that a mirror gets in another one."""
    types = {each.name: to_exact_type(each, money_digits)[0] for each in columns}
    return {name: type_ for name, type_ in types.items() if sent.get(name, type_) != type_}


def _for_mirror(column: CatalogColumn, type_: FieldType, was_in_bytes: bool) -> FieldType:
    """A mirror stores no encoding, so it gets the one that loses nothing."""
    length = column.modifier
    match column.type_name:
        case "numeric":
            trimmed = {WAS_TRIMMED: "true"} if was_in_bytes and length < 0 else {}
            return FieldType("string", DECIMAL_TEXT, parameters={**type_.parameters, **trimmed})
        case "bit" if length == 1:
            return type_
        case "bit" | "varbit":
            fixed = {"length": str(length)} if column.type_name == "bit" and length > 0 else {}
            return FieldType("string", BIT_TEXT, parameters={SQL_TYPE: "bit varying", **fixed})
        case "timetz":
            return FieldType("string", TIMETZ_TEXT, parameters={SQL_TYPE: "time with time zone"})
        case "bpchar":
            sql_type = f"character({length - 4})" if length > 0 else "bpchar"
            return replace(type_, parameters={SQL_TYPE: sql_type})
        case name if name in _KEPT_IN_MIRRORS:
            return replace(type_, parameters={SQL_TYPE: name})
    return type_


def _is_listed(column: CatalogColumn) -> bool:
    return not column.labels and column.type_name not in _UNLISTED_ARRAYS


def _of_column(
    column: CatalogColumn, scalar: FieldType, *, may_hold_null: bool
) -> tuple[FieldType, Caveat | None]:
    type_ = scalar
    if column.dimensions:
        type_ = FieldType("array", items=replace(scalar, optional=may_hold_null))
    elif column.default_sql is not None and scalar == _VARIABLE_DECIMAL:
        as_text = to_default(
            column.default_sql, column.type_name, FieldType("string", DECIMAL_TEXT)
        )
        type_ = replace(scalar, parameters={} if as_text is None else {TEXT_DEFAULT: str(as_text)})
    elif column.default_sql is not None:
        type_ = replace(scalar, default=to_default(column.default_sql, column.type_name, scalar))
    caveat: Caveat | None = "nested" if column.dimensions > 1 else None
    return (type_ if column.is_nullable else replace(type_, optional=False)), caveat


def _scalar(column: CatalogColumn, settings: Mapping[str, str]) -> FieldType | None:
    modifier = column.modifier
    if column.labels is not None:
        return logical("string", "data.Enum", allowed=",".join(column.labels))
    if column.type_kind == "c":
        return None
    match column.type_name:
        case "numeric" if modifier < 0:
            return _VARIABLE_DECIMAL
        case "numeric":
            precision, scale = divmod(modifier - 4, 1 << 16)
            return decimal(scale, precision)
        case "money":
            return decimal(settings.get("money.fraction.digits", "2"))
        case "time" if 0 <= modifier <= 3:
            return logical("int32", "time.Time")
        case "time":
            return logical("int64", "time.MicroTime")
        case "timestamp":
            is_coarse = 0 <= modifier <= 3
            return logical("int64", "time.Timestamp" if is_coarse else "time.MicroTimestamp")
        case "bit" | "varbit":
            length = _UNLIMITED_BITS if modifier < 0 else modifier
            return _BOOLEAN if length == 1 else logical("bytes", "data.Bits", length=str(length))
        case "interval" if settings["interval.handling.mode"] == "string":
            return logical("string", "time.Interval")
        case "interval":
            return logical("int64", "time.MicroDuration")
        case "hstore" if settings.get("hstore.handling.mode") == "map":
            return _HSTORE_MAP
    return _FIXED.get(column.type_name)
