"""The values that Debezium puts in a before image where PostgreSQL sent none."""

from typing import Any

from rowtailor.events.types import DECIMAL_TEXT, FieldType

# Each type's zero, in every value format. Numbers and booleans all equal 0.
_ZEROS: tuple[Any, ...] = (
    *(0, "", [], {}, "{}", "0", "00", "AA==", {"scale": 0, "value": "AA=="}, "P0Y0M0DT0H0M0S"),
    *("1970-01-01Z", "00:00:00Z", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00.000000Z"),
)
_NAMED_ZEROS: dict[str | None, Any] = {
    "org.apache.kafka.connect.data.Decimal": "AA==",
    "io.debezium.data.VariableScaleDecimal": {"scale": 0, "value": "AA=="},
    "io.debezium.time.Interval": "P0Y0M0DT0H0M0S",
    "io.debezium.time.IsoDate": "1970-01-01Z",
    **dict.fromkeys(("io.debezium.time.IsoTime", "io.debezium.time.ZonedTime"), "00:00:00Z"),
    **dict.fromkeys(
        ("io.debezium.time.IsoTimestamp", "io.debezium.time.ZonedTimestamp"), "1970-01-01T00:00:00Z"
    ),
}
_PLAIN_ZEROS: dict[str, Any] = {"string": "", "bytes": "", "boolean": False, "array": [], "map": {}}


def fallback_value_for(type_: FieldType) -> Any:
    """What Debezium fills in for a NOT NULL column: its default, or else its type's zero."""
    if type_.default is not None or type_.optional:
        return type_.default
    if type_.name in _NAMED_ZEROS:
        return _NAMED_ZEROS[type_.name]
    if type_.wire == "struct":
        return {name: fallback_value_for(member) for name, member in type_.fields.items()}
    return (
        _zero_with_scale(type_) if type_.name == DECIMAL_TEXT else _PLAIN_ZEROS.get(type_.wire, 0)
    )


def fallback_values_for(type_: FieldType) -> tuple[Any, ...]:
    """The encoded values that Debezium may have filled in for a column of this type."""
    if type_.optional and type_.wire != "any":
        return (None,)
    return (None, type_.default, _zero_with_scale(type_), *_ZEROS)


def _zero_with_scale(type_: FieldType) -> str:
    return f"{0:.{type_.parameters.get('scale', '0').lstrip('-')}f}"
