"""Avro's records as the values and the schema block that Connect's JsonConverter would write."""

import json
import struct
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from math import isfinite
from typing import Any

import fastavro
from fastavro.schema import SchemaParseException, UnknownType

from rowtailor.diagnostics import EventError
from rowtailor.events.event import Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.types import FieldType, to_schema_block
from rowtailor.formats.avro.schemas import AvroSchema, expand, has_text_keys, to_field_type

Convert = Callable[[Any], Json]

_FLOAT = struct.Struct("<f")
_DAMAGE = (EOFError, ValueError, LookupError, ArithmeticError, RecursionError, MemoryError)


class AvroDecoder:
    def __init__(self, schema: AvroSchema) -> None:
        type_ = to_field_type(expand(schema))
        self.block = ENCODER.encode(to_schema_block(type_))
        self._convert = _converter_for(type_)
        self._is_bare_bytes = type_.wire == "bytes" and not type_.optional
        try:
            self._schema = fastavro.parse_schema(_only_layout(schema))
        except (SchemaParseException, UnknownType):
            raise EventError(
                "Its schema is not valid Avro, or refers to another schema.",
                "Have the producer register schemas that are whole, as Connect does.",
            ) from None

    def decode(self, content: bytes) -> Json:
        """One key or value, without the prefix that names its schema."""
        if self._is_bare_bytes:
            return _to_json(content)
        value = self.read(stream := BytesIO(content))
        if stream.tell() < len(content):
            raise _damaged()
        return value

    def read(self, stream: BytesIO) -> Json:
        try:
            value = fastavro.schemaless_reader(stream, self._schema)
        except _DAMAGE:
            raise _damaged() from None
        return value if value is None or self._convert is None else self._convert(value)


def _damaged() -> EventError:
    return EventError(
        "Its bytes do not fit its Avro schema.",
        "Check that it is whole, and that `registry` is the one that its producer uses.",
    )


def _only_layout(schema: AvroSchema) -> AvroSchema:
    """fastavro would turn logical types into Python's, which hold a smaller range."""
    if isinstance(schema, list):
        return list(map(_only_layout, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {
        k: _only_layout(schema[k]) for k in ("type", "fields", "items", "values") if k in schema
    }
    return {k: schema[k] for k in ("name", "namespace", "symbols", "size") if k in schema} | inner


def _converter_for(type_: FieldType) -> Convert | None:
    """None where fastavro's value is right as it is. A converter is never given a null."""
    if type_.wire == "struct":
        members = [(n, c) for n, t in type_.fields.items() if (c := _converter_for(t))]

        def convert_struct(record: dict[str, Any]) -> Json:
            for name, convert in members:
                if (member := record[name]) is not None:
                    record[name] = convert(member)
            return record

        return convert_struct if members else None
    if type_.items is None:
        if type_.wire == "float":
            return _to_short_float
        return _to_json if type_.wire in ("bytes", "double", "any") else None
    inner = _converter_for(type_.items)

    def item(value: Any) -> Json:
        return value if value is None or inner is None else inner(value)

    if type_.keys is None:
        return inner and (lambda items: list(map(item, items)))
    if has_text_keys(type_):
        return inner and (lambda entries: {key: item(value) for key, value in entries.items()})
    if type_.keys.wire == "string":
        return lambda entries: {each["key"]: item(each["value"]) for each in entries}
    return lambda entries: [[_to_json(each["key"]), item(each["value"])] for each in entries]


def _to_json(value: Any) -> Json:
    match value:
        case bytes():
            return b64encode(value).decode()
        case float() if not isfinite(value):
            return json.dumps(value)
        case dict():
            return {name: _to_json(member) for name, member in value.items()}
        case list():
            return list(map(_to_json, value))
    return value


def _to_short_float(value: float) -> Json:
    """The fewest digits that give the same 32 bits, as Java prints a float."""
    for digits in range(1, 10) if isfinite(value) else ():
        with suppress(OverflowError):
            if _FLOAT.pack(short := float(f"{value:.{digits}g}")) == _FLOAT.pack(value):
                return short
    return _to_json(value)
