"""From the engine's items to batches that end at a point from which capture can resume."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rowtailor.capture.pending import Pending
from rowtailor.connectors.debezium.engine import RECORDS, SCHEMAS, Item, Schemas
from rowtailor.events.arrays import to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import MESSAGE, Row
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT, FieldType
from rowtailor.formats.columns import parse_column, to_record_batch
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
        """`to_position` takes a commit or another note, and gives its position, if any."""
        self._describe = describe
        self._to_position = to_position
        self._pending = pending or Pending[Any](None)
        self._wants_messages = wants_messages
        self._placeholders = PlaceholderReader()
        self._schemas: dict[int, Schemas] = {}
        self._tables: dict[int, TableSchema] = {}

    def to_batch(self, items: list[Item], *, may_hold: bool = True) -> Batch:
        pending = self._pending
        records: list[RecordBatch] = []
        checkpoints: list[tuple[int, object]] = []
        for kind, number, content in items:
            if kind == RECORDS:
                records += self._to_records(content)
            elif kind == SCHEMAS:
                schemas = self._schemas[content["stream"]] = Schemas(**content)
                self._tables[schemas.stream] = self._describe(schemas)
            elif (position := self._to_position(kind, content)) is not None:
                checkpoints.append((number, position))
        pending.add(records, checkpoints, items[-1][1] if items else pending.next_number)
        return pending.take(may_hold=may_hold and bool(items))

    def _to_records(self, content: Row) -> list[RecordBatch]:
        """Reads what RecordBatch.java writes."""
        numbers, ops = content["numbers"], list(content["ops"])
        keys, values = (parse_column(content[name], len(ops)) for name in ("keys", "values"))
        table = self._tables[content["stream"]]
        records = to_record_batch(table, numbers, ops, keys, values, content.get("headers"))
        if MESSAGE in ops and not table.is_transformed:
            users = [n for n, value in enumerate(to_values(values)) if not is_own_message(value)]
            if users and not self._wants_messages:
                self._pending.passed_over["logical_message"] += len(users)
            return [records.take(users)] if users and self._wants_messages else []
        literals = set(map(tuple, content["literals"]))
        return self._placeholders.read([records], literals)

    def describe_again(self) -> None:
        """Describe again the tables whose replica identity was not known."""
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
