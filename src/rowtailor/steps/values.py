"""Value formats: how decimals, times and binary values are written."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import ClassVar, Literal

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Stage, Step
from rowtailor.diagnostics import Code
from rowtailor.events.coarse_times import as_connect_time, as_microseconds, coarsener
from rowtailor.events.codecs import codec_for, decoder_for, encoder_for
from rowtailor.events.event import Json
from rowtailor.events.types import DECIMAL_NUMBER, DECIMAL_TEXT, HEX_BYTES, TEXT_DEFAULT, FieldType

_DOUBLE_DIGITS = 15
_ISO_NAMES = {
    "date": "io.debezium.time.IsoDate",
    "time": "io.debezium.time.IsoTime",
    "timestamp": "io.debezium.time.IsoTimestamp",
}

# For each option: the connector's property, and its value for each of our choices.
PROPERTIES = {
    "decimals": (
        "decimal.handling.mode",
        {"bytes": "precise", "number": "double", "text": "string"},
    ),
    "timestamps": (
        "time.precision.mode",
        {"epoch": "adaptive", "iso": "isostring", "connect": "connect"},
    ),
    "intervals": ("interval.handling.mode", {"text": "string", "micros": "numeric"}),
    "binary": ("binary.handling.mode", {"base64": "bytes", "hex": "hex"}),
}


class Values(Step):
    """Chooses how values are written. Rules and templates see the true values either way."""

    stage: ClassVar[Stage] = Stage.VALUES
    has_full_lineage: ClassVar[bool] = True

    decimals: Literal["bytes", "number", "text"] = "bytes"
    """As Debezium's base64, as a JSON number with all its digits, or as exact text."""
    timestamps: Literal["epoch", "iso", "connect"] = "epoch"
    """Dates, times and timestamps as Debezium's counts from 1970, as ISO 8601 text, or as Kafka
    Connect's types, which end at milliseconds."""
    intervals: Literal["text", "micros"] = "text"
    """As exact text, or as microseconds, with 30.4375 days to a month."""
    binary: Literal["base64", "hex"] = "base64"
    """The text that stands for bytes."""

    def compile(self, flow: Flow) -> None:
        if flow.context.is_for_mirror and (
            self.timestamps == "connect" or self.intervals != "text"
        ):
            self._without_loss().compile(flow)
            return
        flow.formatted = self.formatted
        if not flow.table.is_typed and self != Values():
            flow.report(
                Code.FORMAT_NEEDS_SCHEMA,
                f"The events of {flow.subject} have no schema, so scales and time units are"
                " unknown. Their values pass as they came.",
                "Save the events with their schemas (value.converter.schemas.enable=true).",
            )
        if self.decimals == "number":
            _warn_of_long_decimals(flow)
        targets = {name: self.formatted(column.type) for name, column in flow.columns.items()}
        flow.convert(
            {
                name: (with_default_of(source, target), transcoder(source, target))
                for name, target in targets.items()
                if target != (source := flow.columns[name].type)
            }
        )

    def _without_loss(self) -> "Values":
        timestamps = "epoch" if self.timestamps == "connect" else self.timestamps
        return Values(decimals=self.decimals, timestamps=timestamps, binary=self.binary)

    def to_properties(self) -> dict[str, str]:
        """The connector's properties for the formats that are not the default."""
        chosen = self.model_dump(exclude_defaults=True)
        return {PROPERTIES[name][0]: PROPERTIES[name][1][chosen[name]] for name in chosen}

    def formatted(self, type_: FieldType) -> FieldType:
        """The type in which values of this type are delivered."""
        kind = codec_for(type_).kind
        if kind == "decimal" and self.decimals != "bytes":
            is_text = self.decimals == "text"
            wire, name = ("string", DECIMAL_TEXT) if is_text else ("double", DECIMAL_NUMBER)
            return FieldType(wire, name, type_.optional, type_.parameters)
        if kind in _ISO_NAMES and self.timestamps == "iso" and type_.wire != "string":
            return FieldType("string", _ISO_NAMES[kind], type_.optional, version=1)
        if self.timestamps == "connect" and (coarse := as_connect_time(type_)):
            return coarse
        if self.intervals == "micros" and (coarse := as_microseconds(type_)):
            return coarse
        if type_.wire == "bytes" and type_.name is None and self.binary == "hex":
            return FieldType("string", HEX_BYTES, type_.optional)
        if type_.items is not None:
            return replace(type_, items=self.formatted(type_.items))
        if kind == "object":
            return type_.with_fields({k: self.formatted(v) for k, v in type_.fields.items()})
        return type_


def _warn_of_long_decimals(flow: Flow) -> None:
    for name, column in flow.columns.items():
        type_ = column.type.items or column.type
        digits = int(type_.parameters.get("connect.decimal.precision", 0))
        # An event's own schema gives no precision for a decimal that is sent as text.
        is_unbounded = not digits and (
            type_.name != DECIMAL_TEXT or name in flow.table.database_types
        )
        is_long = digits > _DOUBLE_DIGITS or is_unbounded
        if is_long and not column.is_masked and codec_for(type_).kind == "decimal":
            flow.report(
                Code.LOSES_PRECISION,
                f'"{name}" of {flow.subject} can have more than {_DOUBLE_DIGITS} digits. All are'
                " written, but readers that take a JSON number for a double lose precision.",
                "Write `decimals: text`.",
                "decimals",
            )


def with_default_of(source: FieldType, target: FieldType) -> FieldType:
    """Without its default, a new NOT NULL column would make an Avro schema incompatible."""
    if source.default is not None:
        with suppress(ValueError):
            return replace(target, default=transcoder(source, target)(source.default))
    if (text := source.parameters.get(TEXT_DEFAULT)) and target.wire != "struct":
        with suppress(ValueError):
            return replace(target, default=encoder_for(target)(Decimal(text)))
    return target


def transcoder(source: FieldType, target: FieldType) -> Callable[[Json], Json]:
    decode, encode = decoder_for(source), encoder_for(target)

    def reformat(encoded: Json) -> Json:
        return encode(decode(encoded))

    if (coarsen := coarsener(source, target)) is None:
        return reformat
    return lambda value: coarsen(value) if type(value) in (int, str, list) else reformat(value)
