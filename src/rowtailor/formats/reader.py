"""Turns Debezium's records, from files or from Kafka, into record batches."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from rowtailor.diagnostics import EventError
from rowtailor.events.batch import RecordBatch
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
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.table import EventShape, TableSchema
from rowtailor.events.types import FieldType
from rowtailor.formats.classify import Kind, classify, control_kind_by_shape, control_kind_of_schema
from rowtailor.formats.columns import to_record_batches
from rowtailor.formats.connect_json import SchemaAndValue, parse_schema_block
from rowtailor.formats.decoder import SchemaDecoder
from rowtailor.formats.placeholders import PlaceholderReader
from rowtailor.formats.table_names import TableName, name_in_key, name_in_row, name_in_source
from rowtailor.formats.table_schemas import Origin, TableSchemas, is_named, key_type_of

log = logging.getLogger(__name__)

OWN_MESSAGE_PREFIX = "rowtailor"
_OPS = tuple(OPERATIONS.values())


def is_own_message(value: Row) -> bool:
    message = value.get("message")
    return isinstance(message, dict) and message.get("prefix") == OWN_MESSAGE_PREFIX


class RecordReader:
    """Reads the records of one stream, in order. `to_records` puts its events into columns."""

    def __init__(
        self, pipeline: str, *, has_full_identity: bool = False, wants_messages: bool = False
    ) -> None:
        self.schemas = TableSchemas(pipeline, has_full_identity)
        self._wants_messages = wants_messages
        self._current: dict[Origin, tuple[bytes | None, bytes | None, TableSchema]] = {}
        self._last_tables: dict[str | None, TableSchema] = {}
        self._tables_at: dict[str | None, dict[str, TableSchema]] = {}
        """By destination and name, the latest schema of each table that was read."""
        self._deleted_keys: dict[tuple[str | None, str], tuple[Json]] = {}
        """By destination and table, the key of a delete whose tombstone may still come."""
        self._warned_of: set[str] = set()
        self.passed_over = PassedOver()
        self.placeholders = PlaceholderReader()
        self.decoders: dict[str | None, SchemaDecoder | None] = {}
        """By destination, for the schemas of the last event. Their events hold structs, and are
        good only for `to_records`."""
        self.read_avro: Callable[[bytes], SchemaAndValue] | None = None
        """Reads a key or a value in Confluent's wire format, where there is a registry."""
        self.metadata_for: Callable[[TableSchema], frozenset[str] | None] = lambda table: None
        """The metadata that a decoder must read of a table's envelopes, or None for all."""

    def to_records(self, events: Sequence[Event]) -> list[RecordBatch]:
        return self.placeholders.read(to_record_batches(events))

    def read(
        self,
        destination: str | None,
        key_block: bytes | None,
        key: Json,
        value_block: bytes | None,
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
        origin = (destination, shape, stated, str(source.get("connector", "")))
        table = self._table_for(origin, key_block, key, value_block, value, op)
        if table is not self._last_tables.get(destination):
            self._last_tables[destination] = table
            tables = self._tables_at.setdefault(destination, {})
            if shape != "message":
                tables[table.name] = table
            self.decoders[destination] = self._decoder_for(origin, table, source)
        if op == DELETE:
            self._deleted_keys[destination, table.name] = (key,)
        return Event(table.destination, key, value, headers, op, table)

    def _kind_of(self, destination: str | None, key: Json, block: bytes | None, value: Row) -> Kind:
        schema_name = "" if block is None else parse_schema_block(block).name or ""
        kind = classify(value, key, schema_name, destination)
        if kind != "row" or schema_name or not (lookalike := control_kind_by_shape(value)):
            return kind
        # Debezium unwraps all of a topic's rows or none, so a topic of envelopes has no rows.
        last = self._last_tables.get(destination)
        if last is not None and last.shape != "row" and last.connector:
            return lookalike
        if lookalike not in self._warned_of:
            self._warned_of.add(lookalike)
            log.warning(
                "A record has the form of Debezium's %s, but no schema or topic that says so. Such"
                " records are delivered as rows. To have them passed over, save the events with"
                " their topics or their schemas.",
                lookalike.replace("_", " "),
            )
        return "row"

    def _decoder_for(self, origin: Origin, table: TableSchema, source: Row) -> SchemaDecoder | None:
        key_block, value_block, current = self._current.get(origin, (None, None, None))
        if table is not current or table.shape != "envelope" or "table" not in source:
            return None
        if value_block is None or (key_block is None and table.key is not None):
            return None
        # Where tables share a destination, `read` must see each delete to place its tombstone.
        takes_deletes = len(self._tables_at[origin[0]]) == 1
        metadata = self.metadata_for(table)
        try:
            return SchemaDecoder(table, key_block, value_block, source, metadata, takes_deletes)
        except ValueError:
            return None

    def _tombstone(
        self, destination: str | None, key_block: bytes | None, key: Json, headers: Row | None
    ) -> Event | None:
        stated = name_in_key(key)
        table = self._owner_of_tombstone(destination, key_block, key, stated)
        if table is None:
            table = self.schemas.of_tombstone(destination, stated, key_block, _names(key))
            # A null without a destination or a key, after no delete, names no row.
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
        key_type = key_type_of(key_block, _names(key))
        known = self._tables_at.get(destination, {}).values()
        fitting = [table for table in known if _is_same_key(table.key, key_type)]
        if len(fitting) > 1:
            deleted = self._deleted_keys
            fitting = [t for t in fitting if deleted.get((destination, t.name)) == (key,)]
            if (last := self._last_tables[destination]) in fitting:
                fitting = [last]
        elif fitting and not stated.is_guessed and not is_named(fitting[0], stated.name):
            return None
        if len(fitting) != 1:
            return None
        self._deleted_keys.pop((destination, fitting[0].name), None)
        return fitting[0]

    def _table_for(
        self,
        origin: Origin,
        key_block: bytes | None,
        key: Json,
        value_block: bytes | None,
        value: Row,
        op: str,
    ) -> TableSchema:
        known_key, known_value, table = self._current.get(origin, (None, None, None))
        if table is not None and op == TRUNCATE and table.shape == "envelope":
            return table
        columns = () if value_block is not None else _column_names(value, origin[1])
        key_names = () if key_block is not None else _names(key)
        if (
            table is not None
            and (known_value, known_key) == (value_block, key_block)
            and (value_block is not None or _has_columns(table, columns))
            and (key_block is not None or tuple(table.key.fields if table.key else ()) == key_names)
        ):
            return table
        table = self.schemas.of_record(origin, key_block, key_names, value_block, columns)
        if op == TRUNCATE:
            return replace(table, is_partial=True)
        self._current[origin] = (key_block, value_block, table)
        return table


def _is_same_key(known: FieldType | None, key: FieldType | None) -> bool:
    if known is None or key is None:
        return known is key
    has_other_name = known.name and key.name and known.name != key.name
    return known.fields.keys() == key.fields.keys() and not has_other_name


def _has_columns(table: TableSchema, columns: tuple[str, ...]) -> bool:
    """Whether a row still fits. A typed table's plan needs every one of its columns."""
    known = table.row.fields
    if tuple(known) == columns:
        return True
    if not known.keys() >= set(columns) or (table.has_every_column and len(columns) < len(known)):
        return False
    # Debezium writes columns in their table's order, so another order may mean swapped names.
    # Other rows may come in any order, and count as changed only if two fields traded places.
    moved = sum(map(str.__ne__, filter(set(columns).__contains__, known), columns))
    return moved == 0 or (table.shape == "row" and moved > 2)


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
    image_type = (str, dict) if is_mongodb else dict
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


def _names(row: Json) -> tuple[str, ...]:
    return tuple(row) if isinstance(row, dict) else ()


def _column_names(value: Row, shape: EventShape) -> tuple[str, ...]:
    if shape != "envelope":
        return tuple(value)
    return tuple(dict.fromkeys(_names(value.get("after")) + _names(value.get("before"))))
