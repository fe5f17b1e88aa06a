"""JSON in and out, without rounding a number on the way."""

from decimal import Decimal
from typing import Any

import msgspec

from rowtailor.events.unavailable import Placeholder


def parse_number(text: str) -> float | Decimal:
    """Read a JSON fraction as a float, unless that would change its digits."""
    number = float(text)
    if (shortest := repr(number)) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(shortest) == exact else exact


def json_decoder(type_: Any = Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type_, float_hook=parse_number)


def _to_plain(value: object) -> Any:
    if isinstance(value, Placeholder):
        return value.spelling
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_to_plain)
parse_json = json_decoder().decode
