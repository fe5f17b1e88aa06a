"""A row change as Pydantic models."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
)

from rowtailor.diagnostics import EventError
from rowtailor.events.event import (
    DELETE,
    INSERT,
    NEW_KEY_HEADER,
    OLD_KEY_HEADER,
    SNAPSHOT,
    TRUNCATE,
    UPDATE,
    Row,
)
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.scalars import to_json
from rowtailor.events.unavailable import UNAVAILABLE
from rowtailor.models.classes import to_instance
from rowtailor.models.envelope import (
    ROW_OPS,
    UNKNOWN_OP,
    at_destination,
    read_headers,
    to_key,
    to_payload,
)
from rowtailor.models.json_mode import JsonRecord, parse_key, parse_value, to_text
from rowtailor.models.records import DebeziumRecord
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import ColumnType, DebeziumSchemaModel, parse_schema

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

KEY_HEADERS = {OLD_KEY_HEADER: "old_key", NEW_KEY_HEADER: "new_key"}


class DebeziumPayloadModel(BaseModel):
    """What happened, and the row before and after it."""

    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    op: str
    ts_ms: int | None = None
    source: dict[str, Any] | None = None

    @field_validator("op")
    @classmethod
    def _check_op(cls, op: str) -> str:
        if op not in ROW_OPS:
            raise ValueError(f"op {UNKNOWN_OP}")
        return op

    @field_serializer("before", "after", when_used="json")
    def _to_json(self, row: Row | None) -> Any:
        return to_json(row)

    @property
    def current_row(self) -> dict[str, Any] | None:
        """The row after the change, or for a delete the row before it."""
        return self.before if self.op == DELETE else self.after

    @property
    def is_insert(self) -> bool:
        """True for a snapshot's rows too."""
        return self.op in (INSERT, SNAPSHOT)

    @property
    def is_update(self) -> bool:
        return self.op == UPDATE

    @property
    def is_delete(self) -> bool:
        return self.op == DELETE

    @property
    def is_truncate(self) -> bool:
        return self.op == TRUNCATE


class DebeziumEventModel(BaseModel):
    """One row change, with typed values. Its methods raise `EventError` on bad input."""

    model_config = ConfigDict(populate_by_name=True)

    destination: str
    partition: int | None = None
    key: str | None = None
    event_schema: DebeziumSchemaModel | None = Field(default=None, alias="schema")
    payload: DebeziumPayloadModel

    @classmethod
    def from_json_record(
        cls, record: JsonRecord, conversion_config: ConversionConfig | None = None
    ) -> Self | None:
        """Read a JSON-mode record. A tombstone, or any record that is no row change, gives None."""
        destination, partition = to_text(record.destination()) or "", record.partition()
        try:
            parsed, envelope = parse_value(destination, to_text(record.value()))
            payload = to_payload(parsed, envelope, destination, conversion_config, record)
        except EventError as error:
            raise at_destination(error, destination) from None
        if payload is None:
            return None
        fields = {
            "destination": destination,
            "partition": None if partition is None else int(partition),
            "key": to_text(record.key()),
            "event_schema": parsed.model,
            "payload": assemble_payload(payload),
        }
        # A subclass may have fields and validators of its own.
        event = assemble_event(fields) if cls is DebeziumEventModel else cls._checked(**fields)
        if conversion_config is not None:
            event.__dict__["key_dict"] = event._decode_key(conversion_config)
        if payload["op"] in (INSERT, DELETE) and (headers := read_headers(record, KEY_HEADERS)):
            # They are decoded only if asked for, since a header need not be JSON.
            texts = {KEY_HEADERS[name]: to_text(each) for name, each in headers.items()}
            event.__dict__["other_keys"] = texts, conversion_config
        return event  # type: ignore[return-value]

    @classmethod
    def from_dict(cls, destination: str, key: str | None, payload: dict[str, Any]) -> Self:
        """Build an event from an envelope whose values are to stay as they are."""
        return cls._checked(destination=destination, key=key, payload=payload)

    @classmethod
    def from_record(cls, record: DebeziumRecord) -> Self:
        return cls._checked(
            destination=record.destination,
            partition=record.partition,
            key=record.key,
            schema=record.schema and parse_schema(ENCODER.encode(record.schema.raw)).model,
            payload={
                name: getattr(record, name, None) for name in DebeziumPayloadModel.model_fields
            },
        )

    @classmethod
    def _checked(cls, **fields: Any) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            message = f'{fields["destination"]}: field "{field}": {problem["msg"]}.'
            raise EventError(message, "Give the fields of Debezium's envelope.") from None

    @property
    def schema(self) -> DebeziumSchemaModel | None:  # type: ignore[override]
        """`event_schema`, by the name that the constructor takes."""
        return self.event_schema

    @property
    def table_name(self) -> str:
        """`orders` of `shop.public.orders`."""
        return self.destination.rpartition(".")[2]

    @property
    def schema_name(self) -> str:
        """`public` of `shop.public.orders`, or empty where the destination has one part."""
        return self.destination.rpartition(".")[0].rpartition(".")[2]

    @property
    def namespace(self) -> str:
        """`public.orders` of `shop.public.orders`."""
        return ".".join(self.destination.split(".")[-2:])

    @cached_property
    def key_dict(self) -> Any:
        """The key's typed values by column, or None for a null key."""
        return self._decode_key(None)

    @property
    def column_types(self) -> Mapping[str, ColumnType]:
        """It is empty for a document, and for an event without a schema."""
        return self.event_schema.column_types if self.event_schema else {}

    @cached_property
    def old_key(self) -> Any:
        """A key change is a delete and then an insert. On that insert, the key that the row had."""
        return self._decode_other_key("old_key")

    @cached_property
    def new_key(self) -> Any:
        """On the delete of a key change, the key that the row gets."""
        return self._decode_other_key("new_key")

    def _decode_other_key(self, name: str) -> Any:
        texts, config = self.__dict__.get("other_keys", ({}, None))
        return self._decode_key(config, texts[name]) if texts.get(name) else None

    def _decode_key(self, config: ConversionConfig | None, other: str | None = None) -> Any:
        try:
            schema, key = parse_key(self.destination, self.key)
            return to_key(schema, parse_key(self.destination, other)[1] if other else key, config)
        except EventError as error:
            raise at_destination(error, self.destination) from None

    def extract_primary_key(self, pk_fields: list[str] | None = None) -> str | None:
        """The key's values as text, joined by `|`.

        Without a key, `pk_fields` are read from the current row. If any is missing, it is None.
        """
        if self.key and self.key.strip() != "null" and not self.key.lstrip().startswith(("{", '"')):
            return self.key
        key = self._decode_key(None) if self.key else None
        values = list(key.values()) if isinstance(key, dict) else [key] if key is not None else []
        if not values:
            row = self.payload.current_row or {}
            values = [row.get(name, UNAVAILABLE) for name in pk_fields or ()]
        if not values or any(value is UNAVAILABLE for value in values):
            return None
        return "|".join(str(to_json(value)) for value in values)

    def row_as(self, cls: type[T]) -> T | None:
        """The current row as an instance of a dataclass, Pydantic, attrs or msgspec class."""
        if (row := self.payload.current_row) is None:
            return None
        try:
            return to_instance(cls, row, may_be_partial=self.payload.is_delete)
        except EventError as error:
            raise at_destination(error, self.destination) from error.__cause__


def _assembler(cls: type[Model]) -> Callable[[Row], Model]:
    """`model_construct` for a dict that has every field, at a fifth of its cost."""
    set_fields, set_given, set_extra, set_private = (
        vars(BaseModel)[slot].__set__
        for slot in (
            *("__dict__", "__pydantic_fields_set__"),
            *("__pydantic_extra__", "__pydantic_private__"),
        )
    )
    new, names = object.__new__, set(cls.model_fields)

    def assemble(fields: Row) -> Model:
        model = new(cls)
        set_fields(model, fields)
        set_given(model, names)
        set_extra(model, None)
        set_private(model, None)
        return model

    return assemble


assemble_payload = _assembler(DebeziumPayloadModel)
assemble_event = _assembler(DebeziumEventModel)
