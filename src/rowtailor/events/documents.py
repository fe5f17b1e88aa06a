"""MongoDB's documents, which Debezium sends as Extended JSON inside a string."""

import json
from typing import Any

from rowtailor.events.jsontext import parse_number


def _unwrap_long(members: dict[str, Any]) -> Any:
    """Turn `$numberLong` into an integer, so that small and large numbers have the same form."""
    digits = members.get("$numberLong")
    return int(digits) if digits and len(members) == 1 else members


# The standard parser, because a document may hold a bare NaN or Infinity.
parse_document = json.JSONDecoder(
    parse_float=parse_number, parse_constant=str, object_hook=_unwrap_long
).decode
