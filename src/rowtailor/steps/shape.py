"""Shape: deliver the row alone, as Debezium's ExtractNewRecordState does, or the envelope."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import UNWRAP, Equivalent, Smt, parse_list_option, to_list_option
from rowtailor.compiler.event_filter import ALL_KINDS, TOMBSTONES, EventFilter
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.diagnostics import Code, did_you_mean
from rowtailor.events.arrays import (
    Array,
    StructArray,
    combine,
    null_rows,
    take,
    to_struct,
    to_values,
)
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import DELETE, DELETED_FLAG, TRUNCATE
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.options import Name, OneOrMore

_ENVELOPE_FIELDS = ("op", "ts_ms", "ts_us", "ts_ns")
_TRANSACTION_FIELDS = ("id", "total_order", "data_collection_order")
_IMAGES = {"before": "before", "after": "record"}
"""The name that each image has in a template."""
_MODE = "delete.tombstone.handling.mode"
_MODES = {
    "flag": "rewrite",
    "flag_and_tombstone": "rewrite-with-tombstone",
    "tombstone": "delete-to-tombstone",
    "drop": "drop",
}


def _field_name(entry: str) -> str:
    origin, _, alias = entry.partition(":")
    return "__" + (alias or origin).replace(".", "_")


def _require_distinct(entries: list[str]) -> list[str]:
    names = [_field_name(entry) for entry in entries]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f'Two entries both give the field "{name}".', "List it once.")
    return entries


class Shape(Transform):
    """Delivers the row after the change, or the whole envelope.

    Without this step, events keep their envelope. In the row shape a truncate is `{"__op": "t"}`.
    """

    stage: ClassVar[Stage] = Stage.SHAPE
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"as": "row", "metadata": ["op"]},
            row={"id": 7},
            result={"id": 7, "__deleted": "false", "__op": "c"},
        ),
    )

    type: Literal["Shape"]
    as_: Literal["row", "envelope"] = Field(default="row", alias="as")
    """The shape to deliver."""
    deletes: Literal["flag", "flag_and_tombstone", "tombstone", "drop"] = "flag"
    """Whether a delete is the row before with `__deleted: "true"`, a null value, both or gone."""
    metadata: Annotated[OneOrMore[Name], AfterValidator(_require_distinct)] = Field(
        default=[], examples=[["op", "table", "schema", "db", "ts_ms", "source.ts_ms", "lsn"]]
    )
    """Envelope fields to add: `op` gives `__op`, `source.ts_ms` gives `__source_ts_ms`, and
    `db:database` gives `__database`."""
    tombstones: bool = True
    """In the envelope shape: whether a null value follows each delete."""

    @model_validator(mode="after")
    def _require_row_for_its_options(self) -> Self:
        if self.as_ == "envelope" and (given := {"deletes", "metadata"} & self.model_fields_set):
            raise ValueError(
                f"`{min(given)}` belongs to the row shape.",
                "Write `as: row`, or leave it out: the envelope has its metadata and tombstones.",
            )
        if self.as_ == "row" and not self.tombstones:
            raise ValueError(
                "`tombstones` belongs to the envelope shape.",
                "Write `as: envelope`, or leave it out: for rows, `deletes` decides.",
            )
        return self

    def reads_rows(self, table: TableSchema) -> bool:
        return self.as_ == "row"

    def lets_through(self, columns: Mapping[str, Column], context: Context) -> EventFilter:
        if self.as_ == "envelope":
            return EventFilter() if self.tombstones else EventFilter(ALL_KINDS - {TOMBSTONES})
        lost = set() if "flag" in self.deletes else {"delete"}
        return EventFilter(
            ALL_KINDS - lost - (set() if "tombstone" in self.deletes else {TOMBSTONES})
        )

    def to_debezium(self, context: Context) -> Equivalent:
        if self.as_ == "envelope":
            return Equivalent()
        metadata = {"add.fields": to_list_option(*self.metadata)} if self.metadata else {}
        unwrap = Smt(UNWRAP, {_MODE: _MODES[self.deletes], **metadata})
        return Equivalent((unwrap,), "Debezium delivers no truncates in the row shape.")

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        options = smt.texts(UNWRAP, _MODE, "add.fields", "add.fields.prefix")
        if options is None or options.get("add.fields.prefix", "__") != "__":
            return None
        choices = {mode: deletes for deletes, mode in _MODES.items()} | {"tombstone": "tombstone"}
        deletes = choices.get(options.get(_MODE, "tombstone").strip().lower())
        metadata = parse_list_option(options.get("add.fields", ""))
        return {"as": "row", "deletes": deletes, "metadata": metadata} if deletes else None

    def compile(self, flow: Flow) -> None:
        code = flow.code
        # If rows come unwrapped and without `__deleted`, a tombstone is the only sign of a delete.
        is_the_delete = flow.table.shape == "row" and DELETED_FLAG not in flow.columns
        if self.as_ == "envelope":
            if not (self.tombstones or is_the_delete):
                flow.drop(code.call(_tombstones_in, "batch"))
            return
        flow.shape = "row"
        flow.columns = dict(flow.columns)
        if self.deletes == "drop" or not (is_the_delete or self.deletes == "flag_and_tombstone"):
            flow.drop(code.call(self._to_drop, "batch"))
        code.line(f"batch.rows = {code.call(self._to_rows, 'batch')}")
        self._compile_flag(flow)
        for index, entry in enumerate(self.metadata):
            _compile_metadata(flow, entry, "metadata", index)

    def _to_drop(self, batch: RecordBatch) -> dict[int, str]:
        second = f"`deletes: {self.deletes}` delivers no second event for a delete"
        dropped = dict.fromkeys(null_rows(batch.metadata), second)
        if self.deletes == "drop" and DELETE in batch.ops:
            deletes = (index for index, op in enumerate(batch.ops) if op == DELETE)
            return dict.fromkeys(deletes, "`deletes: drop`") | dropped
        return dropped

    def _to_rows(self, batch: RecordBatch) -> Array:
        """The row to deliver for each record. Later steps skip a record whose row is null."""
        after, tombstones = to_struct(batch.after), set(null_rows(batch.metadata))
        rowless = (TRUNCATE, DELETE) if self.deletes == "tombstone" else (TRUNCATE,)
        gone = [n for n in null_rows(after) if n not in tombstones and batch.ops[n] not in rowless]
        if not gone:
            return after
        befores, keys = (to_values(take(array, gone)) for array in (batch.before, batch.keys))
        # A delete from MongoDB has no before image, so its key serves as the row.
        rows = [dict(before or key or ()) for before, key in zip(befores, keys, strict=True)]
        others = to_struct(combine(len(batch), [(gone, to_struct(rows))]))
        return StructArray(len(batch), [*after.groups, *others.groups], after.others)

    def _compile_flag(self, flow: Flow) -> None:
        if flow.table.shape == "row" and DELETED_FLAG in flow.columns:
            del flow.columns[DELETED_FLAG]
            flow.drop_field(DELETED_FLAG)
        if self.deletes.startswith("flag"):
            fix = "Exclude that column, or choose `deletes: tombstone`."
            flow.claim(DELETED_FLAG, fix, "deletes")
            flags = f"['true' if op == {DELETE!r} else 'false' for op in batch.ops]"
            flow.set_field(DELETED_FLAG, flags)
            flow.columns[DELETED_FLAG] = Column(TEXT).derived_by(DELETED_FLAG)


def _tombstones_in(batch: RecordBatch) -> dict[int, str]:
    return dict.fromkeys(null_rows(batch.metadata), "`tombstones: false`")


def _compile_metadata(flow: Flow, entry: str, *at: str | int) -> None:
    name, origin = _field_name(entry), entry.partition(":")[0]
    if flow.table.shape == "row" and name in flow.columns:
        return  # It was added when the row was first unwrapped.
    block, _, field = origin.rpartition(".")
    if not block and field not in _ENVELOPE_FIELDS:
        block = "transaction" if field in _TRANSACTION_FIELDS else "source"

    envelope = flow.table.value if flow.table.shape == "envelope" else _UNWRAPPED
    parent = envelope.fields.get(block, ANY) if block else envelope
    type_ = parent.fields.get(field, ANY if parent.is_open else None)
    if type_ is None or block in _IMAGES:
        known = [*_ENVELOPE_FIELDS, *envelope.fields.get("source", ANY).fields]
        fix = did_you_mean(origin, set(known) - {origin}, "Take it out of `metadata`.")
        if block in _IMAGES:
            fix = f"Add it with AddFields, as {{{{ {_IMAGES[block]}.{field} }}}}."
        message = f'The events of {flow.subject} have no metadata "{origin}".'
        flow.report(Code.UNKNOWN_METADATA, message, fix, *at)
        flow.already_reported.add(name)
        return

    flow.claim(name, f"Give the metadata another name, such as {origin}:cdc_{field}.", *at)
    path = filter(None, (block, field))
    flow.set_field(name, "batch.ops" if origin == "op" else flow.metadata_array(*path))
    flow.columns[name] = Column(type_.to_optional()).derived_by("metadata", block, field)


_UNWRAPPED = FieldType("struct", fields={"op": TEXT})
