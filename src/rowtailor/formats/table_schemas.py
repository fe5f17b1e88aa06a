"""The schema of a saved record's table: from its schema blocks, a schema file, or its values."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from rowtailor.diagnostics import EventError
from rowtailor.events.table import EventShape, TableSchema, to_destination
from rowtailor.events.types import ANY, OPEN_STRUCT, TEXT, FieldType
from rowtailor.formats.connect_json import parse_schema_block
from rowtailor.formats.table_names import TableName, resolve_name

log = logging.getLogger(__name__)

Origin = tuple[str | None, EventShape, TableName, str]
"""A record's destination and shape, and the table and the connector that its values name."""


class TableSchemas:
    """Gives the same object for the same arguments, because plans are cached by it."""

    def __init__(self, pipeline: str, has_full_identity: bool) -> None:
        self._pipeline, self._has_full_identity = pipeline, has_full_identity
        self._supplied: dict[str, TableSchema] = {}
        self.of_record = lru_cache(maxsize=4096)(self._make_table_schema)
        self.of_tombstone = lru_cache(maxsize=4096)(self._make_partial_table)

    def supply(self, tables: Iterable[TableSchema]) -> None:
        """Give the types for events that come without a schema block."""
        self._supplied = {table.name: table for table in tables if table.is_typed}

    def _make_partial_table(
        self,
        destination: str | None,
        stated: TableName,
        key_block: bytes | None,
        key_names: tuple[str, ...],
    ) -> TableSchema:
        """The table of a tombstone, of which only the key is known."""
        origin: Origin = (destination, "envelope", stated, "")
        table = self._make_table_schema(origin, key_block, key_names, None, ())
        value = _untyped_envelope(table.key or FieldType("struct"))
        return replace(table, value=value, is_typed=False, is_partial=True)

    def _make_table_schema(
        self,
        origin: Origin,
        key_block: bytes | None,
        key_names: tuple[str, ...],
        value_block: bytes | None,
        columns: tuple[str, ...],
    ) -> TableSchema:
        destination, shape, stated, connector = origin
        if value_block is not None:
            value = parse_schema_block(value_block)
            if shape == "envelope" and "after" not in value.fields:
                raise EventError("Its schema has no `after`.", "Save the events again, unedited.")
            if connector == "mongodb" and (row := value.fields["after"]).wire == "struct":
                # Rowtailor writes documents as objects, and no schema block lists all their fields.
                images = dict.fromkeys(("before", "after"), replace(row, is_open=True))
                value = value.with_fields({**value.fields, **images})
        else:
            value = FieldType("struct", fields=dict.fromkeys(columns, ANY))
            if shape == "envelope":
                value = _untyped_envelope(TEXT if connector == "mongodb" else value)
        key = key_type_of(key_block, key_names)
        name, is_guessed = resolve_name(
            stated, (value.name, key.name if key else None), destination
        )
        # The pipeline's own destinations are known to end with the schema and the table.
        is_guessed &= "." not in name or destination != to_destination(self._pipeline, name)
        suffix = "message" if shape == "message" else name
        table = TableSchema(
            name=name,
            destination=destination or to_destination(self._pipeline, suffix),
            key=key,
            value=value,
            shape=shape,
            connector=connector or None,
            is_typed=value_block is not None,
            is_name_guessed=is_guessed,
        )
        if value_block is None and shape != "message" and (supplied := self._supplied_for(name)):
            table = _with_types(table, supplied)
        # PostgreSQL's before images may hold made-up values, and saved events do not say which.
        if self._has_full_identity or connector not in ("postgresql", "mongodb", ""):
            return replace(table, identity=frozenset(table.row.fields))
        return table

    def _supplied_for(self, name: str) -> TableSchema | None:
        if not name and len(self._supplied) == 1:
            return next(iter(self._supplied.values()))
        if name in self._supplied:
            return self._supplied[name]
        alike = [table for table in self._supplied.values() if is_named(table, name)]
        return alike[0] if len(alike) == 1 else None


def is_named(table: TableSchema, name: str) -> bool:
    """A name that is taken from a topic has lost its spaces and accents."""
    return to_destination("", table.name) == to_destination("", name)


def _with_types(table: TableSchema, supplied: TableSchema) -> TableSchema:
    """The columns that the events have, with the types that a schema file gives them."""
    types = supplied.row.fields
    if unknown := [n for n in table.row.fields if n not in types and not n.startswith("__")]:
        log.warning(
            "The schema file has no column %s in %s. Such values pass as they came.",
            ", ".join(f'"{name}"' for name in unknown),
            supplied.name,
        )

    def typed(struct: FieldType) -> dict[str, FieldType]:
        return {name: types.get(name, type_) for name, type_ in struct.fields.items()}

    value = supplied.value if supplied.shape == table.shape else table.value
    key = table.key and (supplied.key or table.key).with_fields(typed(table.key))
    named = replace(table, name=table.name or supplied.name, key=key, value=value, is_typed=True)
    return named.with_columns(typed(table.row))


def key_type_of(block: bytes | None, names: tuple[str, ...]) -> FieldType | None:
    if block is not None:
        return parse_schema_block(block)
    return FieldType("struct", fields=dict.fromkeys(names, ANY)) if names else None


def _untyped_envelope(row: FieldType) -> FieldType:
    blocks = {"before": row, "after": row, "source": OPEN_STRUCT, "transaction": OPEN_STRUCT}
    return replace(OPEN_STRUCT, fields=blocks)
