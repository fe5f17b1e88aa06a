"""From the engine's items to batches that end at a point from which capture can resume."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rowtailor.capture.pending import Pending
from rowtailor.connectors.debezium.engine import SCHEMAS, TRANSFORMED, Item, Schemas
from rowtailor.events.batch import Batch, to_records
from rowtailor.events.event import MESSAGE, TOMBSTONE, Event
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT, FieldType
from rowtailor.formats.connect_json import parse_schema_block
from rowtailor.formats.placeholders import PlaceholderReader
from rowtailor.formats.reader import is_own_message


class Batcher:
    def __init__(
        self,
        describe: Callable[[Schemas], TableSchema],
        to_position: Callable[[int, Any], object | None],
        pending: Pending[Any] | None = None,
        *,
        wants_messages: bool = False,
    ) -> None:
        """`to_position` is shown every other note, and gives a position where one is reached."""
        self.is_last: Callable[[Any], bool] = lambda position: False
        """Nothing is given after such a position."""
        self.has_ended = False
        self._describe = describe
        self._to_position = to_position
        self._pending = pending or Pending[Any](None)
        self._wants_messages = wants_messages
        self._placeholders = PlaceholderReader()
        self._schemas: dict[int, Schemas] = {}
        self._tables: dict[int, TableSchema] = {}

    def to_batch(self, items: list[Item]) -> Batch:
        pending, tables = self._pending, self._tables
        events: list[Event] = []
        checkpoints: list[tuple[int, object]] = []
        for stream, key, value, headers in items:
            if stream >= 0:
                table = tables[stream]
                op = TOMBSTONE if value is None else value["op"]
                if op != MESSAGE or (self._wants_messages and not is_own_message(value)):
                    events.append(Event(table.destination, key, value, headers, op, table))
                elif not is_own_message(value):
                    pending.passed_over["logical_message"] += 1
            elif stream == TRANSFORMED:
                number, op, value = value
                table = tables[number]
                events.append(Event(table.destination, key, value, headers, op, table))
            elif stream == SCHEMAS:
                schemas = self._schemas[value["stream"]] = Schemas(**value)
                tables[schemas.stream] = self._describe(schemas)
            elif (position := self._to_position(stream, value)) is not None:
                checkpoints.append((pending.next_number + len(events), position))
                if self.is_last(position):
                    self.has_ended = True
                    break
        numbers = range(pending.next_number, pending.next_number + len(events))
        records = self._placeholders.read(to_records(events, numbers))
        pending.add(records, checkpoints, numbers.stop)
        return pending.take(may_hold=bool(items))

    def describe_again(self) -> None:
        """The tables whose replica identity was not known."""
        for stream, table in self._tables.items():
            if table.identity is None and table.shape == "envelope":
                self._tables[stream] = self._describe(self._schemas[stream])


def to_table_schema(schemas: Schemas, connector: str) -> TableSchema:
    """A table as the engine describes it, whose before images are whole rows."""
    value = parse_schema_block(schemas.value_block.encode()) if schemas.value_block else OPEN_STRUCT
    table = TableSchema(
        schemas.table,
        schemas.destination,
        parse_schema_block(schemas.key_block.encode()) if schemas.key_block else None,
        value,
        "envelope" if _is_envelope(value) else "row",
        connector,
        is_partial=not schemas.value_block,
        is_transformed=schemas.is_transformed,
    )
    return replace(table, identity=frozenset(table.row.fields))


def _is_envelope(value: FieldType) -> bool:
    """A Java step may have taken the envelope off a row whose columns have these very names."""
    if not value.fields.keys() >= {"before", "after", "op"}:
        return False
    has_source_block = "connector" in value.fields.get("source", OPEN_STRUCT).fields
    return has_source_block or (value.name or "").endswith(".Envelope")
