"""A table's schema, from what the engine sends and what the catalog adds to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from rowtailor.connectors.debezium import batcher
from rowtailor.connectors.debezium.engine import Schemas
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.embedded.properties import sends_decimals_as_text
from rowtailor.events.table import TableSchema
from rowtailor.events.types import DECIMAL_TEXT, FieldType
from rowtailor.steps.java import is_reshaped


def to_table_schema(
    context: ReaderContext,
    schemas: Schemas,
    table: Table,
    omitted: Sequence[str],
    *,
    is_identity_known: bool = True,
) -> TableSchema:
    has_text = sends_decimals_as_text(context.pipeline)
    is_full = table.identity is None or context.options.snapshot == "only"
    return _to_table_schema(
        schemas,
        None if is_full else tuple(table.identity or ()),
        is_identity_known=is_identity_known,
        omitted=tuple(name for name in omitted if name in table.columns),
        text_decimals=tuple(table.decimal_columns if has_text else ()),
    )


def has_columns(context: ReaderContext, schema: TableSchema) -> bool:
    """Whether the schema's fields are known to be the table's columns."""
    steps = (each.step for each in context.pipeline.engine_steps)
    return not (schema.is_partial or is_reshaped(steps, schema))


@lru_cache(maxsize=16_384)
def _to_table_schema(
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
