"""The schema block of a key or a value: as the public sees it, and ready for decoding."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel

from rowtailor.diagnostics import EventError
from rowtailor.events.jsontext import parse_json
from rowtailor.events.types import OPEN_STRUCT, FieldType, parse_type
from rowtailor.models.rows import RowDecoder

SCHEMAS_KEPT = 4096
AS_CONVERTED = "Pass the record as Debezium's JsonConverter wrote it."


class DebeziumSchemaField(BaseModel):
    """One field of a schema block."""

    field: str | None = None
    type: str | None = None
    optional: bool | None = None
    name: str | None = None
    version: int | None = None
    parameters: dict[str, Any] | None = None


class DebeziumSchemaModel(BaseModel):
    """The top level of a schema block. Events that have the same schema share one."""

    type: str | None = None
    fields: list[DebeziumSchemaField] | None = None
    name: str | None = None
    optional: bool | None = None
    version: int | None = None


@dataclass(repr=False)
class DebeziumSchema:
    """A whole schema block, as it came."""

    raw: dict[str, Any] = field(default_factory=dict)

    @property
    def type(self) -> str | None:
        return self.raw.get("type")

    @property
    def name(self) -> str | None:
        return self.raw.get("name")

    @property
    def fields(self) -> list[dict[str, Any]]:
        return self.raw.get("fields") or []

    def __repr__(self) -> str:
        return f"DebeziumSchema(name={self.name!r}, type={self.type!r})"


class ParsedSchema:
    """A schema with its decoders. Without a schema, values stay as they came."""

    def __init__(self, type_: FieldType, block: dict[str, Any] | None = None) -> None:
        self.type = type_
        self.block = block
        self.model = None if block is None else DebeziumSchemaModel.model_validate(block)
        self.is_envelope = (type_.name or "").endswith(".Envelope")

    @cached_property
    def whole(self) -> RowDecoder:
        return RowDecoder(self.type)

    @cached_property
    def before(self) -> RowDecoder:
        return RowDecoder(self.type.fields.get("before", OPEN_STRUCT))

    @cached_property
    def after(self) -> RowDecoder:
        return RowDecoder(self.type.fields.get("after", OPEN_STRUCT))


NO_SCHEMA = ParsedSchema(OPEN_STRUCT)


@lru_cache(SCHEMAS_KEPT)
def parse_schema(text: bytes) -> ParsedSchema:
    try:
        block = parse_json(text)
        return ParsedSchema(parse_type(block), block) if block else NO_SCHEMA
    except (AttributeError, KeyError, TypeError, ValueError):
        raise EventError('field "schema" is not a Kafka Connect schema.', AS_CONVERTED) from None
