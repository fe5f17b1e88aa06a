"""A table's schema, from what the engine sends and what the catalog adds to it."""

from dataclasses import replace
from functools import lru_cache

from rowtailor.connectors.debezium.engine import Schemas
from rowtailor.events.table import TableSchema
from rowtailor.events.types import DECIMAL_TEXT, OPEN_STRUCT, FieldType
from rowtailor.formats.reader import parse_schema_block


@lru_cache(maxsize=16_384)
def to_table_schema(
    schemas: Schemas,
    identity: tuple[str, ...] | None,
    *,
    is_identity_known: bool,
    omitted: tuple[str, ...],
    text_decimals: tuple[str, ...],
) -> TableSchema:
    """Cached, since PostgreSQL describes a table anew after a VACUUM. None is a full identity."""
    value = parse_schema_block(schemas.value_block.encode()) if schemas.value_block else OPEN_STRUCT
    key = parse_schema_block(schemas.key_block.encode()) if schemas.key_block else None
    if schemas.is_transformed and not value.fields.keys() >= {"before", "after", "op"}:
        # A Java step took the envelope off, and nothing says which column a field comes from.
        value = _with_text_decimals(value, text_decimals)
        return TableSchema(
            schemas.table,
            schemas.destination,
            key,
            value,
            "row",
            "postgresql",
            identity=frozenset(value.fields) if is_identity_known and not identity else None,
            omitted=frozenset(omitted) - value.fields.keys(),
            is_partial=not schemas.value_block,
            is_transformed=True,
        )
    row = _with_text_decimals(value.fields["after"], text_decimals)
    return TableSchema(
        name=schemas.table,
        destination=schemas.destination,
        key=key and _with_text_decimals(key, text_decimals),
        value=value.with_fields({**value.fields, "before": row, "after": row}),
        connector="postgresql",
        identity=frozenset(identity or row.fields) if is_identity_known else None,
        omitted=frozenset(omitted) - row.fields.keys(),
        is_transformed=schemas.is_transformed,
    )


def to_message_schema(schemas: Schemas) -> TableSchema:
    key, value = (
        parse_schema_block(text.encode()) for text in (schemas.key_block, schemas.value_block)
    )
    return TableSchema("", schemas.destination, key, value, "message", "postgresql")


def _with_text_decimals(struct: FieldType, names: tuple[str, ...]) -> FieldType:
    """In string mode, Debezium's schema does not tell a decimal from any other text."""
    named = {name: _as_decimal(struct.fields[name]) for name in names if name in struct.fields}
    return struct.with_fields({**struct.fields, **named})


def _as_decimal(type_: FieldType) -> FieldType:
    if type_.items is not None:
        return replace(type_, items=_as_decimal(type_.items))
    return replace(type_, name=DECIMAL_TEXT) if type_.wire == "string" else type_
