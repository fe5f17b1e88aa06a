"""The values that Debezium puts in a before image where PostgreSQL sent none."""

from typing import Any

from rowtailor.events.types import FieldType

# Each type's zero, in every value format. Numbers and booleans all equal 0.
_ZEROS: tuple[Any, ...] = (
    *(0, "", [], {}, "{}", "0", "00", "AA==", {"scale": 0, "value": "AA=="}, "P0Y0M0DT0H0M0S"),
    *("1970-01-01Z", "00:00:00Z", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00.000000Z"),
)


def fallback_values_for(type_: FieldType) -> tuple[Any, ...]:
    """The encoded values that Debezium may have filled in for a column of this type."""
    if type_.optional and type_.wire != "any":
        return (None,)
    zero_with_scale = f"{0:.{type_.parameters.get('scale', '0').lstrip('-')}f}"
    return (None, type_.default, zero_with_scale, *_ZEROS)
