"""Outbox: each row that is inserted becomes a message, as with Debezium's EventRouter."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from rowtailor.compiler.context import Context
from rowtailor.compiler.destinations import (
    Limit,
    RowTemplate,
    TableFacts,
    refuse_missing_columns,
    route_rows,
    route_table,
    sample_texts_for,
    without_defaults,
)
from rowtailor.compiler.equivalent import Equivalent, Smt
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import Array, StructArray, to_struct, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import INSERT, SNAPSHOT, UPDATE, Json
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, FieldType, to_schema_block
from rowtailor.events.unavailable import Placeholder
from rowtailor.options import Name, OneOrMore, picks
from rowtailor.steps.outbox.event_router import from_event_router, to_event_router
from rowtailor.steps.outbox.payloads import expand

log = logging.getLogger(__name__)

FieldName = Annotated[Name, picks("field")]
_PAYLOAD = "payload"
_WARNED = "warned of an update"


class Outbox(Transform):
    """Delivers each row that is inserted as a message: its payload, under its aggregate's id.

    Updates, deletes and truncates are dropped. It runs last, on the row as field changes leave it.
    A mirror gets the rows themselves, in a table for each destination. See [an outbox](outbox.md).
    """

    stage: ClassVar[Stage] = Stage.OUTBOX
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"expand_json": True},
            row={"id": 1, "aggregatetype": "order", "aggregateid": "7", "payload": '{"total": 5}'},
            result={"total": 5},
            destination="outbox.event.order",
        ),
    )

    type: Literal["Outbox"]
    to: RowTemplate = "outbox.event.{{ record.aggregatetype }}"
    """A template for the destination."""
    id: FieldName = "id"
    """The column for the header `id`, by which a consumer can tell a repeat."""
    key: FieldName = "aggregateid"
    """The column for the message's key."""
    payload: FieldName = "payload"
    """The column for its value."""
    expand_json: bool = False
    """Deliver a payload of JSON as an object, and not as text."""
    keep: OneOrMore[Literal["nulls", "empty_lists"]] = Field(default=[])
    """The fields that `expand_json` keeps. Debezium leaves out both kinds."""
    headers: dict[Name, FieldName] = Field(default={})
    """More headers, each with its column."""
    fields: dict[Name, FieldName] = Field(default={})
    """Makes the value an object that has `payload` and these fields, each with its column."""
    tombstone_if_empty: bool = False
    """Deliver a null value where the payload is null or blank."""
    on_update: Literal["warn", "fail"] = "warn"
    """Whether an update is dropped with a warning, or fails."""
    max_destinations: Limit = 200
    """As in Route."""

    @model_validator(mode="after")
    def _require_free_names(self) -> Self:
        if _PAYLOAD in self.fields:
            raise ValueError('The value has a field "payload" already.', "Choose another name.")
        return self

    def reads_rows(self, table: TableSchema) -> bool:
        return True

    def lets_through(self, columns: Mapping[str, Column], context: Context) -> EventFilter:
        return EventFilter(frozenset({"insert", "snapshot"}))

    def sample_texts(self) -> Mapping[str, str]:
        return {self.payload: '{"total": 5}'} | sample_texts_for(self.to)

    def to_debezium(self, context: Context) -> Equivalent:
        return Equivalent((to_event_router(self.model_dump(), context),))

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        options = from_event_router(smt)
        return None if options is None else without_defaults(options, cls)

    def compile(self, flow: Flow) -> None:
        code, image = flow.code, "row" if flow.shape == "row" else "after"
        flow.drop(code.call(self._to_drop, "batch", "memory"))
        facts, routed_by = TableFacts(flow), None
        routing = {"is_outbox": True, "may_share": True}
        if facts.decide(self.to):
            route_table(flow, facts.text(self.to, "to"), "to", **routing)
        else:
            template = facts.evaluation(self.to, image, "to")
            routed_by = next(iter(template.fields), None)
            code.line("batch.targets = [None] * len(batch)")
            with flow.each_row():
                code.line(f"batch.targets[index] = {template.write_value('string')[0]}")
            route_rows(flow, self.to, facts.glob(self.to, "to"), self.max_destinations, **routing)
            flow.end_stage()
        if not flow.context.is_for_mirror:
            messages = _Messages(self, flow, routed_by)
            rows = "batch.rows" if image == "row" else "batch.after"
            flow.code.line(flow.code.call(messages.make, "batch", rows))

    def _to_drop(self, batch: RecordBatch, memory: dict[object, Any]) -> dict[int, str]:
        if UPDATE in batch.ops and self.on_update == "fail":
            fix = "Only insert into an outbox, and delete from it. Or write `on_update: warn`."
            raise EventError("a row of the outbox was updated.", fix)
        if UPDATE in batch.ops and not memory.get(_WARNED):
            memory[_WARNED] = True
            log.warning(
                "A row of the outbox %s was updated, which sends nothing.", batch.table.name
            )
        others = (n for n, op in enumerate(batch.ops) if op not in (INSERT, SNAPSHOT))
        return dict.fromkeys(others, "an outbox sends only the rows that are inserted")


class _Messages:
    """Makes the keys, values and headers for one table. The constructor updates the flow."""

    def __init__(self, step: Outbox, flow: Flow, routed_by: str | None) -> None:
        self._step, self._routed_by, start = step, routed_by, len(flow.diagnostics)

        def find(name: str, *at: str) -> Column:
            fix = f"Name the outbox's own column as `{at[0]}`, or list the step's `tables`."
            column = flow.find(name, *at, fix=fix) or Column(ANY)
            if column.is_masked and at[0] in ("key", "id"):
                flow.find_to_read(name, *at)  # It warns: a mask may make all keys or ids the same.
            if not column.is_blanked:
                return column
            # Only the image before a change lacks it, and a message has none.
            return replace(column, type=replace(column.type, optional=False), is_blanked=False)

        key, payload = find(step.key, "key"), find(step.payload, "payload")
        self._headers = {"id": step.id, **step.headers}
        headers = {"id": find(step.id, "id")}
        headers |= {name: find(each, "headers", name) for name, each in step.headers.items()}
        fields = {name: find(each, "fields", name) for name, each in step.fields.items()}
        refuse_missing_columns(flow, start)
        self._types = {_PAYLOAD: payload.type} | {name: each.type for name, each in fields.items()}
        self._name = flow.image_type.name if flow.table.is_typed else None
        self._has_own_schemas = flow.table.is_typed and bool(step.expand_json or fields)

        if step.expand_json:
            payload = replace(payload.derived_by("expand_json", *sorted(step.keep)), type=ANY)
        flow.columns = {
            "key": key,
            f"value.{_PAYLOAD}" if fields else "value": payload,
            **{f"value.{name}": each for name, each in fields.items()},
            **{f"headers.{name}": each for name, each in headers.items()},
        }
        flow.shape, flow.key = "row", key.type
        flow.message_type = self._value_type(payload.type, None)

    def _value_type(self, payload: FieldType, routed: Json) -> FieldType:
        if not self._step.fields:
            return payload
        prefix, _, last = (self._name or "").rpartition(".")
        name = ".".join(filter(None, (prefix, None if routed is None else str(routed), last)))
        return FieldType("struct", name or None, False, fields=self._types | {_PAYLOAD: payload})

    def make(self, batch: RecordBatch, rows: Array) -> None:
        step, struct = self._step, to_struct(rows)

        def objects(columns: Mapping[str, str], **more: Array) -> list[Any]:
            arrays = more | {name: _sent(struct, column) for name, column in columns.items()}
            return list(to_values(StructArray.of(len(batch), arrays)))

        texts = _sent(struct, step.payload)
        as_text = self._types[_PAYLOAD]
        pairs = [
            (step.expand_json and expand(each, step.payload, step.keep)) or (each, as_text)
            for each in texts
        ]
        values = [payload for payload, _ in pairs]
        values = objects(step.fields, payload=values) if step.fields else values
        if step.tombstone_if_empty:
            is_empty = (each is None or not str(each).strip() for each in texts)
            values = [None if flag else each for flag, each in zip(is_empty, values, strict=True)]
        if self._has_own_schemas:
            routed = _sent(struct, self._routed_by) if self._routed_by else repeat(None)
            types = map(self._value_type, (type_ for _, type_ in pairs), routed)
            blocks = map(ENCODER.encode, map(to_schema_block, types))
            destinations = batch.targets or repeat(batch.destination)
            batch.targets = list(zip(destinations, blocks, strict=False))
        earlier = batch.headers or repeat(None)
        added = zip(earlier, objects(self._headers), strict=False)
        batch.headers = [(theirs or {}) | ours for theirs, ours in added]
        batch.keys, batch.rows = _sent(struct, step.key), values


def _sent(rows: StructArray, name: str) -> Sequence[Json]:
    values = to_values(rows.field(name))
    if Placeholder in map(type, values):
        fix = "Give the table REPLICA IDENTITY FULL, or stop changing its primary key."
        raise EventError(f'"{name}" was not sent with this event.', fix)
    return values
