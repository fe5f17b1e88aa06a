"""JSON in and out, without rounding a number on the way."""

import json
from collections.abc import Sequence
from contextlib import suppress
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


_STRICT_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_to_plain)


class _Encoder:
    """JSON can hold half of a surrogate pair, but UTF-8 cannot. Such text is written escaped."""

    def encode(self, value: Any) -> bytes:
        try:
            return _STRICT_ENCODER.encode(value)
        except UnicodeEncodeError:
            return self._encode_in_parts(value)

    def encode_lines(self, values: Sequence[Any]) -> bytes:
        try:
            return _STRICT_ENCODER.encode_lines(values)
        except UnicodeEncodeError:
            return b"".join(self.encode(value) + b"\n" for value in values)

    def encode_each(self, values: Sequence[Any]) -> list[bytes | None]:
        """None stays None, as a Kafka record without a key or a value has."""
        with suppress(UnicodeEncodeError):
            encode = _STRICT_ENCODER.encode
            return [None if value is None else encode(value) for value in values]
        return [None if value is None else self.encode(value) for value in values]

    def _encode_in_parts(self, value: Any) -> bytes:
        if isinstance(value, msgspec.Struct):
            omits_defaults = value.__struct_config__.omit_defaults
            value = {
                field.encode_name: member
                for field in msgspec.structs.fields(value)
                if (member := getattr(value, field.name)) is not field.default or not omits_defaults
            }
        if isinstance(value, dict):
            members = (self.encode(str(n)) + b":" + self.encode(v) for n, v in value.items())
            return b"{%b}" % b",".join(members)
        if isinstance(value, str):
            return json.dumps(value).encode()
        return b"[%b]" % b",".join(map(self.encode, value))


ENCODER = _Encoder()
parse_json = json_decoder().decode
