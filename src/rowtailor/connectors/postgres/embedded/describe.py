"""A table's schema, from what the engine sends and what the catalog adds to it."""

from dataclasses import replace
from functools import lru_cache

from rowtailor.connectors.debezium import batcher
from rowtailor.connectors.debezium.engine import Schemas
from rowtailor.events.table import TableSchema
from rowtailor.events.types import DECIMAL_TEXT, FieldType


@lru_cache(maxsize=16_384)
def to_table_schema(
    schemas: Schemas,
    identity: tuple[str, ...] | None,
    *,
    is_identity_known: bool,
    omitted: tuple[str, ...],
    text_decimals: tuple[str, ...],
) -> TableSchema:
    """An `identity` of None is a full one. Cached, since each VACUUM resends a table's schema."""
    table = batcher.to_table_schema(schemas, "postgresql")
    if schemas.is_transformed and not table.value.fields.keys() >= {"before", "after", "op"}:
        # A Java step removed the envelope, and nothing says which column a field comes from.
        row = _with_text_decimals(table.value, text_decimals)
        table = replace(table, value=row)
        is_identity_known = is_identity_known and not identity
    else:
        row = _with_text_decimals(table.value.fields["after"], text_decimals)
        value = table.value.with_fields({**table.value.fields, "before": row, "after": row})
        key = table.key and _with_text_decimals(table.key, text_decimals)
        table = replace(table, key=key, value=value, shape="envelope")
    return replace(
        table,
        identity=frozenset(identity or row.fields) if is_identity_known else None,
        omitted=frozenset(omitted) - row.fields.keys(),
    )


def to_message_schema(schemas: Schemas) -> TableSchema:
    table = batcher.to_table_schema(schemas, "postgresql")
    return TableSchema("", table.destination, table.key, table.value, "message", "postgresql")


def _with_text_decimals(struct: FieldType, names: tuple[str, ...]) -> FieldType:
    """In string mode, Debezium's schema does not tell a decimal from any other text."""
    named = {name: _as_decimal(struct.fields[name]) for name in names if name in struct.fields}
    return struct.with_fields({**struct.fields, **named})


def _as_decimal(type_: FieldType) -> FieldType:
    if type_.items is not None:
        return replace(type_, items=_as_decimal(type_.items))
    return replace(type_, name=DECIMAL_TEXT) if type_.wire == "string" else type_
