"""Debezium's records as they are saved, classified once and given their table's schema."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from msgspec import Raw

from rowtailor.diagnostics import EventError
from rowtailor.events.batch import RecordBatch, to_records
from rowtailor.events.event import (
    DELETE,
    INSERT,
    MESSAGE,
    OPERATIONS,
    TOMBSTONE,
    TRUNCATE,
    Event,
    Json,
    Row,
)
from rowtailor.events.jsontext import parse_json
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.table import EventShape, TableSchema, to_destination
from rowtailor.events.types import ANY, OPEN_STRUCT, TEXT, FieldType, parse_type
from rowtailor.formats.classify import Kind, classify, control_kind_by_shape, control_kind_of_schema
from rowtailor.formats.connect_json import READ_ERRORS
from rowtailor.formats.placeholders import PlaceholderReader
from rowtailor.formats.schema_cache import Mould
from rowtailor.formats.table_names import (
    TableName,
    name_in_key,
    name_in_row,
    name_in_source,
    resolve_name,
)

log = logging.getLogger(__name__)

OWN_MESSAGE_PREFIX = "rowtailor"
_OPS = tuple(OPERATIONS.values())
_NO_COLUMNS = FieldType("struct")

_Stream = tuple[str | None, EventShape, TableName, str]
"""A record's destination and shape, and the table and connector that its values state."""


def is_own_message(value: Row) -> bool:
    message = value.get("message")
    return isinstance(message, dict) and message.get("prefix") == OWN_MESSAGE_PREFIX


@lru_cache(maxsize=4096)
def parse_schema_block(text: bytes) -> FieldType:
    try:
        return _checked(parse_type(parse_json(text)))
    except (*READ_ERRORS, AttributeError, KeyError, TypeError):
        raise EventError(
            "Its schema block is not one that Kafka Connect's JsonConverter writes.",
            "Save the events again, unedited.",
        ) from None


def _checked(type_: FieldType) -> FieldType:
    if not (isinstance(type_.wire, str) and isinstance(type_.name, str | None)):
        raise TypeError
    for member in filter(None, (*type_.fields.values(), type_.items, type_.keys)):
        _checked(member)
    return type_


class RecordReader:
    """Turns the records of one stream, in order, into events."""

    def __init__(
        self, pipeline: str, *, has_full_identity: bool = False, wants_messages: bool = False
    ) -> None:
        self._pipeline = pipeline
        self._has_full_identity = has_full_identity
        self._wants_messages = wants_messages
        self._current: dict[_Stream, tuple[Raw | None, Raw | None, TableSchema]] = {}
        self._last_tables: dict[str | None, TableSchema] = {}
        self._tables_at: dict[str | None, dict[str, TableSchema]] = {}
        """By destination and name, the latest schema of each table that was read."""
        self._deleted_keys: dict[tuple[str | None, str], tuple[Json]] = {}
        """By destination and table, the key of a delete whose tombstone may still come."""
        self._partial_table = lru_cache(maxsize=4096)(self._make_partial_table)
        self._table_schema = lru_cache(maxsize=4096)(self._make_table_schema)
        self._supplied: dict[str, TableSchema] = {}
        self._schema_names: dict[str | None, tuple[Raw, str]] = {}
        """By destination, the last value's schema block and its name."""
        self._doubted: set[str] = set()
        self.passed_over = PassedOver()
        self.placeholders = PlaceholderReader()
        self.moulds: dict[str | None, Mould | None] = {}
        """By destination, for the events that are like the last one read."""
        self.metadata_for: Callable[[TableSchema], frozenset[str] | None] = lambda table: None
        """What a mould must read of a table's envelopes beside their images. None is all."""

    def to_records(self, events: Sequence[Event]) -> list[RecordBatch]:
        return self.placeholders.read(to_records(events))

    def supply(self, tables: Iterable[TableSchema]) -> None:
        """Give the types for events that come without a schema block."""
        self._supplied = {table.name: table for table in tables if table.is_typed}

    def read(
        self,
        destination: str | None,
        key_block: Raw | None,
        key: Json,
        value_block: Raw | None,
        value: Json,
        headers: Row | None,
    ) -> Event | None:
        """Give the event, or None for a record that is counted in `passed_over`."""
        if value is None:
            return self._tombstone(destination, key_block, key, headers)
        if not isinstance(value, dict):
            raise EventError(
                "Its value is not an object.",
                "Give one Debezium event a line. If each line is a row, say `--format values`"
                " (`format` on a file source).",
            )

        shape: EventShape
        kind = self._kind_of(destination, key, value_block, value)
        if kind == "envelope":
            _check_envelope(value)
            shape, op = kind, value["op"]
        elif kind == "row":
            shape, op = kind, _op_of_unwrapped(value)
        elif kind == "message" and self._wants_messages and not is_own_message(value):
            shape, op = kind, MESSAGE
        elif kind == "cloud_event":
            raise EventError(
                "This is a CloudEvent, which Rowtailor does not read.",
                "Have the connector use JsonConverter, or take the events out with: jq -c .data",
            )
        else:
            self.passed_over["logical_message" if kind == "message" else kind] += 1
            return None

        source = value.get("source")
        source = source if shape != "row" and isinstance(source, dict) else {}
        stated = name_in_row(value, key) if shape == "row" else name_in_source(source)
        stream = (destination, shape, stated, str(source.get("connector", "")))
        table = self._table_for(stream, key_block, key, value_block, value, op)
        if table is not self._last_tables.get(destination):
            self._last_tables[destination] = table
            tables = self._tables_at.setdefault(destination, {})
            if shape != "message":
                tables[table.name] = table
            self.moulds[destination] = self._mould_for(stream, table, source)
        if op == DELETE:
            self._deleted_keys[destination, table.name] = (key,)
        return Event(table.destination, key, value, headers, op, table)

    def _kind_of(self, destination: str | None, key: Json, block: Raw | None, value: Row) -> Kind:
        schema_name = "" if block is None else self._name_of_schema(destination, block)
        kind = classify(value, key, schema_name, destination)
        if kind != "row" or schema_name or not (lookalike := control_kind_by_shape(value)):
            return kind
        # Debezium unwraps all of a topic's rows or none, so among envelopes this is no row.
        last = self._last_tables.get(destination)
        if last is not None and last.shape != "row" and last.connector:
            return lookalike
        if lookalike not in self._doubted:
            self._doubted.add(lookalike)
            log.warning(
                "A record has the form of Debezium's %s, but no schema or topic that says so. Such"
                " records are delivered as rows. To have them passed over, save the events with"
                " their topics or their schemas.",
                lookalike.replace("_", " "),
            )
        return "row"

    def _name_of_schema(self, destination: str | None, block: Raw) -> str:
        known, name = self._schema_names.get(destination, (None, ""))
        if known != block:
            name = parse_schema_block(bytes(block)).name or ""
            self._schema_names[destination] = (block, name)
        return name

    def _mould_for(self, stream: _Stream, table: TableSchema, source: Row) -> Mould | None:
        key_block, value_block, current = self._current.get(stream, (None, None, None))
        if table is not current or table.shape != "envelope" or "table" not in source:
            return None
        if value_block is None or (key_block is None and table.key is not None):
            return None
        # Where tables share a destination, a tombstone is told by the delete that `read` saw.
        takes_deletes = len(self._tables_at[stream[0]]) == 1
        return Mould(table, key_block, value_block, source, self.metadata_for(table), takes_deletes)

    def _tombstone(
        self, destination: str | None, key_block: Raw | None, key: Json, headers: Row | None
    ) -> Event | None:
        block, names, stated = _to_bytes(key_block), _names(key), name_in_key(key)
        table = self._owner_of_tombstone(destination, block, key, stated)
        if table is None:
            table = self._partial_table(destination, stated, block, names)
            # A bare null that follows no delete says nothing at all.
            is_bare = destination is None and key is None
            key_name = str(table.key and table.key.name)
            if kind := "null" if is_bare else control_kind_of_schema(key_name):
                self.passed_over[kind] += 1
                return None
        return Event(table.destination, key, None, headers, TOMBSTONE, table)

    def _owner_of_tombstone(
        self, destination: str | None, key_block: bytes | None, key: Json, stated: TableName
    ) -> TableSchema | None:
        """The one table read so far that has such a key, or that has just deleted this key."""
        key_type = _key_type(key_block, _names(key))
        known = self._tables_at.get(destination, {}).values()
        fitting = [table for table in known if _is_same_key(table.key, key_type)]
        if len(fitting) > 1:
            deleted = self._deleted_keys
            fitting = [t for t in fitting if deleted.get((destination, t.name)) == (key,)]
            if (last := self._last_tables[destination]) in fitting:
                fitting = [last]
        elif fitting and not stated.is_guessed and not _is_named(fitting[0], stated.name):
            return None
        if len(fitting) != 1:
            return None
        self._deleted_keys.pop((destination, fitting[0].name), None)
        return fitting[0]

    def _make_partial_table(
        self,
        destination: str | None,
        stated: TableName,
        key_block: bytes | None,
        key_names: tuple[str, ...],
    ) -> TableSchema:
        """The table of a tombstone, of which only the key is known."""
        stream: _Stream = (destination, "envelope", stated, "")
        table = self._make_table_schema(stream, key_block, key_names, None, ())
        value = _untyped_envelope(table.key or _NO_COLUMNS)
        return replace(table, value=value, is_typed=False, is_partial=True)

    def _table_for(
        self,
        stream: _Stream,
        key_block: Raw | None,
        key: Json,
        value_block: Raw | None,
        value: Row,
        op: str,
    ) -> TableSchema:
        known_key, known_value, table = self._current.get(stream, (None, None, None))
        if table is not None and op == TRUNCATE and table.shape == "envelope":
            return table
        columns = () if value_block is not None else _column_names(value, stream[1])
        key_names = () if key_block is not None else _names(key)
        # Comparing a block with the last one is far cheaper than hashing it.
        if (
            table is not None
            and (known_value, known_key) == (value_block, key_block)
            and (value_block is not None or _has_columns(table, columns))
            and (key_block is not None or tuple(table.key.fields if table.key else ()) == key_names)
        ):
            return table
        key_text, value_text = _to_bytes(key_block), _to_bytes(value_block)
        table = self._table_schema(stream, key_text, key_names, value_text, columns)
        if op == TRUNCATE:
            return replace(table, is_partial=True)
        self._current[stream] = (key_block, value_block, table)
        return table

    def _make_table_schema(
        self,
        stream: _Stream,
        key_block: bytes | None,
        key_names: tuple[str, ...],
        value_block: bytes | None,
        columns: tuple[str, ...],
    ) -> TableSchema:
        destination, shape, stated, connector = stream
        if value_block is not None:
            value = parse_schema_block(value_block)
            if shape == "envelope" and "after" not in value.fields:
                raise EventError("Its schema has no `after`.", "Save the events again, unedited.")
        else:
            value = FieldType("struct", fields=dict.fromkeys(columns, ANY))
            if shape == "envelope":
                value = _untyped_envelope(TEXT if connector == "mongodb" else value)
        key = _key_type(key_block, key_names)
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
        # Only PostgreSQL invents values, and saved events do not say whether it did.
        if self._has_full_identity or connector not in ("postgresql", "mongodb", ""):
            return replace(table, identity=frozenset(table.row.fields))
        return table

    def _supplied_for(self, name: str) -> TableSchema | None:
        if not name and len(self._supplied) == 1:
            return next(iter(self._supplied.values()))
        if name in self._supplied:
            return self._supplied[name]
        alike = [table for table in self._supplied.values() if _is_named(table, name)]
        return alike[0] if len(alike) == 1 else None


def _is_same_key(known: FieldType | None, key: FieldType | None) -> bool:
    if known is None or key is None:
        return known is key
    has_other_name = known.name and key.name and known.name != key.name
    return known.fields.keys() == key.fields.keys() and not has_other_name


def _is_named(table: TableSchema, name: str) -> bool:
    """A name that is taken from a topic has lost its spaces and accents."""
    return to_destination("", table.name) == to_destination("", name)


def _has_columns(table: TableSchema, columns: tuple[str, ...]) -> bool:
    """Code for a typed table counts on each of its columns being there."""
    known = table.row.fields
    if tuple(known) == columns:
        return True
    if not (known.keys() == set(columns) if table.is_typed else known.keys() >= set(columns)):
        return False
    # Debezium writes columns in their table's order, so another order may mean swapped names.
    # Other rows may come in any order, and count as changed only if two fields traded places.
    moved = sum(map(str.__ne__, filter(set(columns).__contains__, known), columns))
    return moved == 0 or (table.shape == "row" and moved > 2)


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


def _check_envelope(value: Row) -> None:
    if "op" not in value:
        raise EventError("Its envelope has no `op`.", "Save the events again, unedited.")
    op, before, after = value["op"], value.get("before"), value.get("after")
    if op not in _OPS:
        raise EventError(
            f"Its `op` is not one of {', '.join(_OPS)} or {MESSAGE}.",
            "Save the events again, unedited.",
        )
    if type(after) is dict and (before is None or type(before) is dict) and op not in "dt":
        return
    source = value.get("source")
    is_mongodb = isinstance(source, dict) and source.get("connector") == "mongodb"
    image_type = str if is_mongodb else dict
    needs_after = op not in (DELETE, TRUNCATE)
    if (
        not all(image is None or isinstance(image, image_type) for image in (before, after))
        or (after is None and needs_after and not is_mongodb)
        or (after is not None and not needs_after)
    ):
        raise EventError(
            f'Its `before` and `after` are not the rows that op "{op}" calls for.',
            "Save the events again, unedited.",
        )


def _op_of_unwrapped(row: Row) -> str:
    # The flag is text, and "false" would be true to Python.
    if row.get("__deleted") in ("true", True):
        return DELETE
    op = row.get("__op")
    return str(op) if op in _OPS and (op != TRUNCATE or len(row) == 1) else INSERT


def _to_bytes(block: Raw | None) -> bytes | None:
    return None if block is None else bytes(block)


def _names(row: Json) -> tuple[str, ...]:
    return tuple(row) if isinstance(row, dict) else ()


def _column_names(value: Row, shape: EventShape) -> tuple[str, ...]:
    if shape != "envelope":
        return tuple(value)
    return tuple(dict.fromkeys(_names(value.get("after")) + _names(value.get("before"))))


def _key_type(block: bytes | None, names: tuple[str, ...]) -> FieldType | None:
    if block is not None:
        return parse_schema_block(block)
    return FieldType("struct", fields=dict.fromkeys(names, ANY)) if names else None


def _untyped_envelope(row: FieldType) -> FieldType:
    blocks = {"before": row, "after": row, "source": OPEN_STRUCT, "transaction": OPEN_STRUCT}
    return replace(OPEN_STRUCT, fields=blocks)
