"""A pipeline's shaped events as DebeziumEventModels."""

from collections.abc import Iterable
from functools import lru_cache

from rowtailor.diagnostics import EventError
from rowtailor.events.event import DELETE, TOMBSTONE, TRUNCATE, Event, Json, Row
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import to_schema_block
from rowtailor.models.envelope import at_destination, to_key, to_key_text, to_payload
from rowtailor.models.event import DebeziumEventModel, assemble_event, assemble_payload
from rowtailor.models.rows import ConversionConfig
from rowtailor.models.schemas import NO_SCHEMA, SCHEMAS_KEPT, Layout


class ModelMaker:
    """Converts the events of one stream, in order."""

    def __init__(self, config: ConversionConfig | None = None) -> None:
        self._config = config
        self._last_deleted: dict[str, Json] = {}

    def to_models(self, events: Iterable[Event]) -> list[DebeziumEventModel]:
        models = []
        for event in events:
            if event.op == DELETE:
                self._last_deleted[event.destination] = event.key
            elif event.op == TOMBSTONE and not self._is_the_delete(event):
                continue
            try:
                models.append(self._to_model(event))
            except EventError as error:
                raise at_destination(error, event.destination) from None
        return models

    def _is_the_delete(self, tombstone: Event) -> bool:
        """Rows that were saved already unwrapped may show a delete by its tombstone alone."""
        follows_delete = self._last_deleted.pop(tombstone.destination, None) == tombstone.key
        # Where the tombstone came before any row, nothing says that a delete came at all.
        may_be_unwrapped = tombstone.table.shape == "row" or tombstone.table.is_partial
        return may_be_unwrapped and not follows_delete

    def _to_model(self, event: Event) -> DebeziumEventModel:
        key_layout, layout = _layouts(event.table)
        if event.table.shape == "row" or event.op == TOMBSTONE:
            payload: Row | None = self._row_payload(event, layout)
        else:
            payload = to_payload(layout, event.value, "", self._config)
        key = to_key(key_layout, event.key, self._config)
        if key is not None and key == event.key:
            key_text: str | None = ENCODER.encode(event.key).decode()
        else:
            key_text = to_key_text(key)
        return assemble_event(
            {
                "destination": event.destination,
                "partition": None,
                "key": key_text,
                "event_schema": layout.model,
                "payload": assemble_payload(payload or {}),
                "key_dict": key,
            }
        )

    def _row_payload(self, event: Event, layout: Layout) -> Row:
        op = DELETE if event.op == TOMBSTONE else event.op
        row = None if op == TRUNCATE else layout.whole.configured(self._config)(event.value)
        envelope = event.envelope or {}
        return {
            "before": row if op == DELETE else None,
            "after": None if op == DELETE else row,
            "op": op,
            "ts_ms": envelope.get("ts_ms"),
            "source": envelope.get("source"),
        }


@lru_cache(SCHEMAS_KEPT)
def _layouts(table: TableSchema) -> tuple[Layout, Layout]:
    block = to_schema_block(table.value) if table.is_typed else None
    return Layout(table.key) if table.key else NO_SCHEMA, Layout(table.value, block, is_raw=False)
