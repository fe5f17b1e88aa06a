"""Kafka Connect's Java objects, brought to the JSON encoding that the codecs read.

Only methods of the objects are called, so this module needs neither JPype nor a JVM of its own.
"""

from base64 import b64encode
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import Convert, in_field
from rowtailor.events.event import Json, Row
from rowtailor.events.types import ANY, FieldType
from rowtailor.models.schemas import NO_SCHEMA, SCHEMAS_KEPT, ParsedSchema

_MILLIS_IN_DAY = 86_400_000


def to_source_record(record: Any) -> Any:
    """The engine wraps each SourceRecord, in a class that depends on how it was created."""
    for unwrap in ("sourceRecord", "record"):
        if hasattr(record, unwrap):
            return getattr(record, unwrap)()
    return record


def read_java(value: Any, schema: Any) -> tuple[ParsedSchema, Json]:
    if value is None:
        return NO_SCHEMA, None
    if schema is None:
        raise EventError(
            "the record has a value but no Connect schema.", "Pass Debezium's own SourceRecords."
        )
    parsed, walk = _prepare(schema)
    return parsed, walk(value)


@lru_cache(SCHEMAS_KEPT)
def _prepare(schema: Any) -> tuple[ParsedSchema, Convert]:
    type_ = _to_type(schema)
    return ParsedSchema(type_), _walker_for(type_)


def _to_type(schema: Any) -> FieldType:
    wire, name, parameters = str(schema.type().getName()), schema.name(), schema.parameters()
    fields = schema.fields() if wire == "struct" else ()
    return FieldType(
        wire=wire,
        name=None if name is None else str(name),
        optional=bool(schema.isOptional()),
        parameters={str(key): str(parameters[key]) for key in parameters or ()},
        fields={str(field.name()): _to_type(field.schema()) for field in fields},
        items=_to_type(schema.valueSchema()) if wire in ("array", "map") else None,
        keys=_to_type(schema.keySchema()) if wire == "map" else None,
    )


def _walker_for(type_: FieldType) -> Convert:
    walk = _BY_NAME.get(type_.name or "") or _BY_WIRE.get(type_.wire) or _container_walker(type_)

    def walk_or_fail(value: Any) -> Json:
        try:
            return None if value is None else walk(value)
        except EventError:
            raise
        except Exception as error:
            raise EventError(
                f"a Java {type(value).__name__} does not fit the type {type_.name or type_.wire} "
                f"({type(error).__name__}).",
                "Pass the schema that the value was built with.",
            ) from None

    return walk_or_fail


def _container_walker(type_: FieldType) -> Convert:
    if type_.wire == "struct":
        return _struct_walker(type_)
    walk_item = _walker_for(type_.items or ANY)
    if type_.keys is None:
        return lambda items: list(map(walk_item, items))
    walk_key = _walker_for(type_.keys)
    collect = dict if type_.keys.wire == "string" else list
    return lambda entries: collect(
        (walk_key(entry.getKey()), walk_item(entry.getValue())) for entry in entries.entrySet()
    )


def _struct_walker(type_: FieldType) -> Convert:
    walkers = {name: _walker_for(member) for name, member in type_.fields.items()}

    def walk_struct(struct: Any) -> Row:
        row = {}
        for name, walk in walkers.items():
            try:
                # `get` would put the column's default in place of a NULL.
                row[name] = walk(struct.getWithoutDefault(name))
            except EventError as error:
                raise in_field(error, name) from None
        return row

    return walk_struct


def _walk_bytes(value: Any) -> str:
    if hasattr(value, "remaining"):  # A ByteBuffer, which may be part of a longer array.
        start = value.arrayOffset() + value.position()
        return b64encode(bytes(value.array())[start : start + value.remaining()]).decode()
    return b64encode(bytes(value)).decode()


_BY_NAME: dict[str, Convert] = {
    "org.apache.kafka.connect.data.Decimal": lambda value: Decimal(str(value)),
    "org.apache.kafka.connect.data.Date": lambda value: int(value.getTime()) // _MILLIS_IN_DAY,
    "org.apache.kafka.connect.data.Time": lambda value: int(value.getTime()),
    "org.apache.kafka.connect.data.Timestamp": lambda value: int(value.getTime()),
}
_BY_WIRE: dict[str, Convert] = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), int),
    # By way of Java's text, as in JSON: widened, 0.1 would become 0.10000000149011612.
    "float32": lambda value: float(str(value.toString())),
    "float64": float,
    "boolean": bool,
    "string": str,
    "bytes": _walk_bytes,
}
