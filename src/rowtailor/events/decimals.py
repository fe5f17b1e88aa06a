"""Conversions for decimals, exact at any precision and under any decimal context."""

from binascii import a2b_base64, b2a_base64
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, Inexact, InvalidOperation
from typing import Any

from rowtailor.events.conversion import Conversion, expect
from rowtailor.events.types import FieldType

_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[Inexact, InvalidOperation])
_SPECIAL_TEXTS = {"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}
_SPECIAL_VALUES = {text: Decimal(name) for name, text in _SPECIAL_TEXTS.items()}
_ONE, _TENTH = Decimal(1), Decimal("0.1")


def _unit(scale: int) -> Decimal:
    """The smallest step that a column of this scale can hold, such as 0.01."""
    return _ONE.scaleb(-scale, _EXACT)


def _from_unscaled(text: str, scale: int) -> Decimal:
    if not text:
        raise ValueError
    unscaled = int.from_bytes(a2b_base64(text, strict_mode=True), signed=True)
    return _EXACT.scaleb(unscaled, -scale)


def _to_unscaled(value: Decimal, scale: int) -> str:
    unscaled = int(_EXACT.to_integral_exact(_EXACT.scaleb(value, scale)))
    size = (~unscaled if unscaled < 0 else unscaled).bit_length() // 8 + 1
    return b2a_base64(unscaled.to_bytes(size, signed=True), newline=False).decode()


def _to_decimal(number: Decimal | float) -> Decimal:
    if isinstance(number, Decimal):
        return number
    return Decimal(repr(number) if type(number) is float else expect(int, number))


def fixed_scale(type_: FieldType) -> Conversion:
    scale = int(type_.parameters["scale"])
    unit = _unit(scale)

    def read(encoded: Any) -> Decimal:
        if type(encoded) is not str:  # JsonConverter's `decimal.format=NUMERIC`
            return _EXACT.quantize(_to_decimal(encoded), unit)
        return _from_unscaled(encoded, scale)

    return Conversion("decimal", read, lambda value: _to_unscaled(_to_decimal(value), scale))


def _read_variable(encoded: dict[str, Any]) -> Decimal:
    return _from_unscaled(encoded["value"], expect(int, encoded["scale"]))


def _write_variable(number: Decimal) -> dict[str, Any]:
    value = _to_decimal(number)
    scale = -expect(int, value.as_tuple().exponent)
    return {"scale": scale, "value": _to_unscaled(value, scale)}


def _read_text(text: str) -> Decimal:
    return _SPECIAL_VALUES.get(text) or _EXACT.create_decimal(expect(str, text))


def _write_text(number: Decimal) -> str:
    text = format(_to_decimal(number), "f")
    return _SPECIAL_TEXTS.get(text, text)


def json_number(type_: FieldType) -> Conversion:
    unit = _unit(int(type_.parameters["scale"])) if "scale" in type_.parameters else None

    def read(encoded: Any) -> Decimal:
        if encoded in _SPECIAL_TEXTS:
            return Decimal(encoded)
        return _EXACT.quantize(_to_decimal(encoded), unit) if unit else _to_decimal(encoded)

    def write(number: Decimal) -> Decimal | str:
        value = _to_decimal(number)
        if not value.is_finite():
            return str(value)
        # Readers take a number without a fraction for an integer, and the schema says double.
        return _EXACT.quantize(value, _TENTH) if value.same_quantum(_ONE) else value

    return Conversion("decimal", read, write)


VARIABLE_SCALE = Conversion("decimal", _read_variable, _write_variable)
PLAIN_TEXT = Conversion("decimal", _read_text, _write_text)
