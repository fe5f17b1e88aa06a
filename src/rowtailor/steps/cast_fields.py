"""CastFields: give fields another type, exactly or not at all."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler import kernels
from rowtailor.compiler.constants import named_type
from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import Equivalent, NoEquivalent
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.compiler.true_values import TrueValues, recall
from rowtailor.diagnostics import Code, EventError
from rowtailor.events import temporal
from rowtailor.events.codecs import codec_for, decoder_for, encoder_for
from rowtailor.events.event import DELETE, Json
from rowtailor.events.fallback_values import fallback_values_for
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import integer_range, is_unsigned_bigint, to_json
from rowtailor.events.temporal import DAY, INFINITY, NEGATIVE_INFINITY, DistantTime
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import UNAVAILABLE
from rowtailor.options import Name, picks

TypeName = Literal["string", "integer", "decimal", "number", "boolean", "date", "timestamp"]

# Python's own readers also take `1_000` and other scripts' digits. The exponent is kept short,
# since the number is written out in full.
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?|Infinity)|NaN", re.ASCII)
_INTEGERS = integer_range("int64")
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_FIX = "Mend the value, cast to a type that holds it, or compute the field with AddFields."


def _to_string(value: Any) -> str:
    plain = to_json(value)
    if isinstance(plain, Decimal):
        return format(plain, "f")
    return plain if isinstance(plain, str) else ENCODER.encode(plain).decode()


def _to_decimal(value: Any) -> Decimal:
    if isinstance(value, str) and not _NUMBER.fullmatch(value.strip()):
        raise ValueError
    if not isinstance(value, str | int | float | Decimal):
        raise TypeError
    return Decimal(repr(value) if isinstance(value, float) else value)


def _to_integer(value: Any) -> int:
    # A large float's shortest spelling ends in zeros that are not its own digits.
    number = Decimal(value) if isinstance(value, float) else _to_decimal(value)
    if not _INTEGERS.start <= number < _INTEGERS.stop or number != int(number):
        raise ValueError
    return int(number)


def _to_boolean(value: Any) -> bool:
    return _TRUTHS[value.strip().lower() if isinstance(value, str) else str(_to_integer(value))]


def _to_timestamp(value: Any) -> datetime | DistantTime:
    if isinstance(value, datetime):
        return value
    text = str(value).strip().replace(" ", "T")
    if text in (INFINITY, NEGATIVE_INFINITY):
        return DistantTime(text)
    # PostgreSQL spells a zone of whole hours without its minutes.
    nanos, zone = temporal.parse_moment(re.sub(r"(?<=:\d\d)(\.\d+)?[+-]\d\d$", r"\g<0>:00", text))
    return temporal.to_datetime(nanos, zone or UTC)


def _to_date(value: Any) -> date | DistantTime:
    moment = _to_timestamp(value)
    if isinstance(moment, DistantTime) and moment.is_infinite:
        return moment
    nanos = temporal.moment_nanos(moment)
    if nanos % DAY:
        raise ValueError
    return temporal.to_date(nanos)


@dataclass(frozen=True, slots=True)
class _Cast:
    convert: Callable[[Any], Any]
    from_kinds: tuple[str, ...]
    """The kinds that can be cast. Text, and values of a kind unknown until run time, always can."""
    needs: str
    sample: str


_NUMBERS = ("integer", "decimal", "float", "boolean")
_MOMENTS = ("date", "timestamp")
_SPELT = (*_NUMBERS, *_MOMENTS, "time", "duration", "uuid", "set", "list", "object", "geometry")
_CASTS: dict[TypeName, _Cast] = {
    "string": _Cast(_to_string, _SPELT, "text", ""),
    "integer": _Cast(_to_integer, _NUMBERS, "a whole number that fits in 64 bits", "42"),
    "decimal": _Cast(_to_decimal, _NUMBERS, "a number", "42.75"),
    "number": _Cast(_to_decimal, _NUMBERS, "a number", "42.75"),
    "boolean": _Cast(_to_boolean, _NUMBERS, "a word for true or false, 1 or 0", "true"),
    "date": _Cast(_to_date, _MOMENTS, "an ISO 8601 date, or midnight in UTC", "2025-03-09"),
    "timestamp": _Cast(_to_timestamp, _MOMENTS, "an ISO 8601 timestamp", "2025-03-09 14:30:15"),
}


class CastFields(Transform):
    """Gives fields another type. Nothing is rounded or cut: a value that does not fit is an error.

    Nulls stay null, unavailable values stay unavailable, and the key keeps its types.

    | To | From | Gives |
    |---|---|---|
    | `string` | Anything but bytes | Numbers in full, times as ISO 8601, the rest as JSON |
    | `integer` | Whole numbers, as text too; booleans | A 64-bit integer |
    | `decimal` | Numbers, as text too; booleans | Exact text, or as `values.decimals` says |
    | `number` | The same | A JSON number with all of its digits |
    | `boolean` | 1, 0; `true`, `t`, `yes`, `y`, `on` and their opposites | `true` or `false` |
    | `date` | ISO 8601 text; a timestamp at midnight in UTC | A date, as `values.timestamps` says |
    | `timestamp` | ISO 8601 text, in UTC unless it says otherwise; a date | ISO 8601 with a zone |
    """

    stage: ClassVar[Stage] = Stage.FIELDS
    has_full_lineage: ClassVar[bool] = True
    caption: ClassVar[str] = "Change types"
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"fields": {"id": "string", "qty": "integer", "gift": "boolean"}},
            row={"id": 9007199254740993, "qty": "12", "gift": "no"},
            result={"id": "9007199254740993", "qty": 12, "gift": False},
        ),
    )

    type: Literal["CastFields"]
    fields: Annotated[dict[Name, TypeName], Field(min_length=1), picks("field")]
    """Each field and its new type."""

    def sample_texts(self) -> Mapping[str, str]:
        return {name: _CASTS[to].sample for name, to in self.fields.items() if to != "string"}

    def to_debezium(self, context: Context) -> Equivalent:
        raise NoEquivalent("CastFields: Connect's Cast cuts off what does not fit")

    def compile(self, flow: Flow) -> None:
        for name, to in self.fields.items():
            if (column := flow.find_to_read(name, "fields", name)) is None:
                continue
            kind = codec_for(column.type).kind
            if kind not in ("text", "json", "any", *_CASTS[to].from_kinds):
                message = f'"{name}" of {flow.subject} holds {kind} values, which give no {to}.'
                fix = "Choose another type, or compute the field with AddFields."
                flow.report(Code.INVALID_VALUE, message, fix, "fields", name)
                continue
            target = named_type(to, flow.formatted)
            cast = _caster(column.type, target, to, name)
            arguments = "batch.rows", flow.code.literal(name), flow.code.bind(cast), "batch.ops"
            known = ["batch.true_values"] if flow.custom_steps else []
            flow.code.line(
                f"batch.rows = {flow.code.call(kernels.convert_field, *arguments, *known)}"
            )
            flow.columns[name] = replace(column, type=target).derived_by("cast", to)


def _caster(source: FieldType, target: FieldType, to: TypeName, name: str) -> Callable[..., Json]:
    decode, encode, convert = decoder_for(source), encoder_for(target), _CASTS[to].convert
    invented, is_untyped = fallback_values_for(source), source.wire == "any"
    is_json_text = to == "string" and codec_for(source).kind == "json"
    is_integer_to_text = (
        to == "string"
        and source.wire.startswith("int")
        and source.name is None
        and not is_unsigned_bigint(source)
    )

    def cast(cell: Json, op: str, known: TrueValues = None) -> Json:
        if is_integer_to_text and type(cell) is int:  # The commonest cast needs no codec.
            return str(cell)
        value = recall(known, name, decode(cell)) if is_untyped else decode(cell)
        if is_json_text and value is not UNAVAILABLE:
            return cell
        try:
            return encode(value if value is None or value is UNAVAILABLE else convert(value))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            if op == DELETE and cell in invented:
                return None
            raise EventError(f"the value is not {_CASTS[to].needs}.", _FIX) from None

    return cast
