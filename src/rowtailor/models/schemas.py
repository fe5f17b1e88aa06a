"""The schema block of a key or a value: as the public sees it, and ready for decoding."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel

from rowtailor.diagnostics import EventError
from rowtailor.events.codecs import codec_for
from rowtailor.events.conversion import Kind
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


@dataclass(frozen=True, slots=True)
class ColumnType:
    kind: Kind
    optional: bool
    precision: int | None = None
    scale: int | None = None
    items: "ColumnType | None" = None
    """Of a list."""

    @classmethod
    def of(cls, type_: FieldType) -> "ColumnType":
        digits = map(type_.parameters.get, ("connect.decimal.precision", "scale"))
        precision, scale = (None if each is None else int(each) for each in digits)
        items = cls.of(type_.items) if type_.items and type_.wire == "array" else None
        return cls(codec_for(type_).kind, type_.optional, precision, scale, items)


class DebeziumSchemaModel(BaseModel):
    """The top level of a schema block. Events that have the same schema share one."""

    type: str | None = None
    fields: list[DebeziumSchemaField] | None = None
    name: str | None = None
    optional: bool | None = None
    version: int | None = None

    @cached_property
    def row_type(self) -> FieldType:
        """`ParsedSchema` sets it, since this model leaves out nested fields."""
        return OPEN_STRUCT

    @cached_property
    def column_types(self) -> Mapping[str, ColumnType]:
        return {name: ColumnType.of(each) for name, each in self.row_type.fields.items()}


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

    def __init__(
        self, type_: FieldType, block: dict[str, Any] | None = None, row: FieldType | None = None
    ) -> None:
        self.type = type_
        self.block = block
        self.model = None if block is None else DebeziumSchemaModel.model_validate(block)
        if self.model:
            self.model.__dict__["row_type"] = row or type_.fields.get("after", OPEN_STRUCT)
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
