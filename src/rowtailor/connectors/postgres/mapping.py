"""A column's type, as Debezium's PostgresValueConverter gives it, with decimals as bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rowtailor.connectors.postgres.defaults import to_default
from rowtailor.events.table import Caveat
from rowtailor.events.types import TEXT, FieldType

# A spec's `advanced` may change these.
TRUTHFUL_DEFAULTS = {
    # Otherwise a month counts as 30.4375 days.
    "interval.handling.mode": "string",
    # Otherwise columns of types that Debezium does not know are left out.
    "include.unknown.datatypes": "true",
}


@dataclass(frozen=True, slots=True)
class CatalogColumn:
    table_oid: int
    name: str
    database_type: str
    type_name: str
    """Of the column or of an array's items, under all domains. Empty if the type is gone."""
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


def _logical(wire: str, name: str, **parameters: str) -> FieldType:
    return FieldType(wire, f"io.debezium.{name}", parameters=parameters, version=1)


def _struct(name: str, doc: str, **fields: FieldType) -> FieldType:
    return replace(_logical("struct", name), doc=doc, fields=fields)


def _required(wire: str) -> FieldType:
    return FieldType(wire, optional=False)


def _decimal(parameters: dict[str, str]) -> FieldType:
    name = "org.apache.kafka.connect.data.Decimal"
    return FieldType("bytes", name, parameters=parameters, version=1)


_BYTES, _BOOLEAN, _INT32 = FieldType("bytes"), FieldType("boolean"), FieldType("int32")
_PLAIN_TEXTS = (
    *("text", "varchar", "bpchar", "char", "name", "citext", "isbn"),
    *("inet", "cidr", "macaddr", "macaddr8"),
    *("int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange"),
)
_FIXED = {
    **dict.fromkeys(_PLAIN_TEXTS, TEXT),
    **dict.fromkeys(("json", "jsonb", "hstore"), _logical("string", "data.Json")),
    **dict.fromkeys(("int8", "oid"), FieldType("int64")),
    "bool": _BOOLEAN,
    "int2": FieldType("int16"),
    "int4": _INT32,
    "float4": FieldType("float"),
    "float8": FieldType("double"),
    "bytea": _BYTES,
    "uuid": _logical("string", "data.Uuid"),
    "xml": _logical("string", "data.Xml"),
    "ltree": _logical("string", "data.Ltree"),
    "tsvector": _logical("string", "data.Tsvector"),
    "date": _logical("int32", "time.Date"),
    "timetz": _logical("string", "time.ZonedTime"),
    "timestamptz": _logical("string", "time.ZonedTimestamp"),
    "point": _struct(
        "data.geometry.Point",
        "Geometry (POINT)",
        x=_required("double"),
        y=_required("double"),
        wkb=_BYTES,
        srid=_INT32,
    ),
    **{
        name.lower(): _struct(f"data.geometry.{name}", name, wkb=_required("bytes"), srid=_INT32)
        for name in ("Geometry", "Geography")
    },
    "vector": replace(_logical("array", "data.DoubleVector"), items=_required("double")),
    "halfvec": replace(_logical("array", "data.FloatVector"), items=_required("float")),
    "sparsevec": _struct(
        "data.SparseDoubleVector",
        "Sparse double vector",
        dimensions=_required("int16"),
        vector=replace(_required("map"), keys=_required("int16"), items=_required("double")),
    ),
}
_VARIABLE_DECIMAL = _struct(
    "data.VariableScaleDecimal",
    "Variable scaled decimal",
    scale=_required("int32"),
    value=_required("bytes"),
)
_HSTORE_MAP = FieldType("map", keys=_required("string"), items=TEXT)
_DROPPED_ARRAYS = ("interval", "money", "xml", "point", "name", "varbit", "refcursor")
# Debezium does not list these array types, and falls back on a path that forbids null items.
_UNLISTED_ARRAYS = ("tsvector", "vector", "halfvec", "sparsevec", "isbn")
_UNLIMITED_BITS = 2**31 - 1
_NEGATIVE_SCALES = 2**11  # A scale is stored in eleven bits, and Debezium reads them unsigned.


def to_field_type(
    column: CatalogColumn, settings: Mapping[str, str]
) -> tuple[FieldType | None, Caveat | None]:
    """The type, if the engine sends the column, and what is wrong with its ordinary values."""
    known = None if column.has_domain_items else _scalar(column, settings)
    is_dropped = (
        settings["include.unknown.datatypes"] != "true"
        if known is None
        else column.dimensions > 0 and column.type_name in _DROPPED_ARRAYS
    )
    if is_dropped or (column.dimensions and column.type_name == "refcursor"):
        return None, "dropped"
    if known is None:
        return _of_column(column, _BYTES, may_hold_null=False)[0], "raw_bytes"
    if column.dimensions and column.type_name == "bit":
        # Debezium takes bit[] for one bit string.
        return replace(known, optional=column.is_nullable), "misread"
    return _of_column(column, known, may_hold_null=_is_listed(column))


def to_exact_type(column: CatalogColumn, money_digits: int) -> tuple[FieldType, Caveat | None]:
    """The native engine's type: Debezium's where that holds the value, and otherwise text."""
    settings = TRUTHFUL_DEFAULTS | {"money.fraction.digits": str(max(money_digits, 2))}
    type_ = _scalar(column, settings) or TEXT
    if (scale := int(type_.parameters.get("scale", 0))) >= _NEGATIVE_SCALES // 2:
        parameters = {**type_.parameters, "scale": str(scale - _NEGATIVE_SCALES)}
        type_ = replace(type_, parameters=parameters)
    return _of_column(column, type_, may_hold_null=_is_listed(column))


def _is_listed(column: CatalogColumn) -> bool:
    return not column.labels and column.type_name not in _UNLISTED_ARRAYS


def _of_column(
    column: CatalogColumn, scalar: FieldType, *, may_hold_null: bool
) -> tuple[FieldType, Caveat | None]:
    type_ = scalar
    if column.dimensions:
        type_ = FieldType("array", items=replace(scalar, optional=may_hold_null))
    elif column.default_sql is not None:
        type_ = replace(scalar, default=to_default(column.default_sql, column.type_name, scalar))
    caveat: Caveat | None = "nested" if column.dimensions > 1 else None
    return (type_ if column.is_nullable else replace(type_, optional=False)), caveat


def _scalar(column: CatalogColumn, settings: Mapping[str, str]) -> FieldType | None:
    modifier = column.modifier
    if column.labels is not None:
        return _logical("string", "data.Enum", allowed=",".join(column.labels))
    if column.type_kind == "c":
        return None
    match column.type_name:
        case "numeric" if modifier < 0:
            return _VARIABLE_DECIMAL
        case "numeric":
            precision, scale = divmod(modifier - 4, 1 << 16)
            return _decimal({"scale": str(scale), "connect.decimal.precision": str(precision)})
        case "money":
            return _decimal({"scale": settings.get("money.fraction.digits", "2")})
        case "time" if 0 <= modifier <= 3:
            return _logical("int32", "time.Time")
        case "time":
            return _logical("int64", "time.MicroTime")
        case "timestamp":
            is_coarse = 0 <= modifier <= 3
            return _logical("int64", "time.Timestamp" if is_coarse else "time.MicroTimestamp")
        case "bit" | "varbit":
            length = _UNLIMITED_BITS if modifier < 0 else modifier
            return _BOOLEAN if length == 1 else _logical("bytes", "data.Bits", length=str(length))
        case "interval" if settings["interval.handling.mode"] == "string":
            return _logical("string", "time.Interval")
        case "interval":
            return _logical("int64", "time.MicroDuration")
        case "hstore" if settings.get("hstore.handling.mode") == "map":
            return _HSTORE_MAP
    return _FIXED.get(column.type_name)
