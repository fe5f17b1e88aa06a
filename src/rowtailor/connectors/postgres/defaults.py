"""The `default` that Debezium's PostgresDefaultValueConverter writes into a column's schema."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from rowtailor.events.codecs import codec_for
from rowtailor.events.types import FieldType

_CALL = re.compile(r"\(?[\w.]+\(.*\)|(current_(timestamp|time|date)|localtime(stamp)?)$", re.I)


def _to_utc_text(text: str) -> str:
    value = datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)
    return f"{value.isoformat(timespec='microseconds')}Z"


# By type: how to parse a constant default, and the value used if the default calls a function.
_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    **dict.fromkeys(("text", "varchar", "bpchar", "xml"), (str, "")),
    **dict.fromkeys(("json", "jsonb"), (str, "{}")),
    **dict.fromkeys(("int2", "int4", "int8"), (int, "0")),
    **dict.fromkeys(("float4", "float8"), (float, "0")),
    "numeric": (Decimal, "0"),
    "bool": (lambda text: text == "true", "false"),
    "uuid": (str, "00000000-0000-0000-0000-000000000000"),
    "date": (date.fromisoformat, "1970-01-01"),
    "time": (time.fromisoformat, "00:00"),
    "timestamp": (lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC), "1970-01-01"),
    "timestamptz": (_to_utc_text, "1970-01-01T00:00Z"),
}


def to_default(sql: str, type_name: str, type_: FieldType) -> Any:
    """The encoded default. Those of bit strings and intervals are not worked out."""
    # Debezium cuts the text at a doubled quote. We keep it whole, as a mirror fills rows with it.
    quoted = re.search(r"'((?:[^']|'')*)'", sql)
    constant = quoted[1].replace("''", "'") if quoted else sql
    if "allowed" in type_.parameters:
        return constant if sql.startswith("'") else None
    if type_name not in _READERS or type_.wire == "struct" or sql.startswith("NULL::"):
        return None
    read, placeholder = _READERS[type_name]
    try:
        value = read(placeholder if _CALL.match(sql) else constant)
        return value if type_.wire == "string" else codec_for(type_).encode(value)
    except (ValueError, ArithmeticError):
        return None  # Debezium too gives none for what it cannot read.
