"""What happens to every event before the spec's own steps."""

from typing import ClassVar

from pydantic import Field

from rowtailor.compiler import kernels
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Stage, Step
from rowtailor.events.arrays import Array, null_rows, to_struct, to_values
from rowtailor.events.batch import Change, RecordBatch, split_envelopes
from rowtailor.events.documents import parse_document
from rowtailor.events.event import DELETE, TRUNCATE, UPDATE, Row


class Entry(Step):
    """Brings every kind of input to one form: an envelope without Debezium's filler values."""

    stage: ClassVar[Stage] = Stage.SOURCE
    has_full_lineage: ClassVar[bool] = True

    parses_documents: bool
    """Whether MongoDB's JSON text becomes objects. It stays text if no step looks inside."""
    renames: dict[str, str | None] = Field(default={})
    """For events from before a rename: the names that the spec knows their columns by."""

    def compile(self, flow: Flow) -> None:
        code = flow.code
        if flow.table.shape == "row":
            code.line(code.call(_wrap_rows, "batch"))
        elif flow.table.row.wire == "string":
            if self.parses_documents:
                flow.change_images(_parse_documents)
            else:
                flow.image_type = flow.table.row
        if self.renames:
            flow.change_images(kernels.rename_fields, self.renames)
            flow.change_keys(kernels.rename_fields, self.renames)
        if flow.identity is not None:
            _blank_invented_values(flow, flow.identity)
        if flow.context.splits_updates:
            flow.rewrite(code.call(_updates_with_old_rows, "batch"), code.bind(split_update))


def _updates_with_old_rows(batch: RecordBatch) -> list[int]:
    lacking = set(null_rows(batch.before)) if UPDATE in batch.ops else ()
    return [n for n, op in enumerate(batch.ops) if op == UPDATE and n not in lacking]


def split_update(index: int, change: Change) -> list[Change]:
    _, key, envelope, headers = change
    assert envelope is not None
    return [(DELETE, key, envelope | {"after": None, "op": DELETE}, headers), change]


def _blank_invented_values(flow: Flow, identity: frozenset[str]) -> None:
    """Debezium fills NOT NULL columns that PostgreSQL did not send with zeros and defaults."""
    invented = [
        name
        for name, column in flow.columns.items()
        if name not in identity and not column.type.optional
    ]
    for name in invented:
        flow.make_optional(name)
    if invented:
        nulls = flow.code.call(_with_nulls, "batch.before", flow.code.bind(invented, "unsent"))
        flow.code.line(f"batch.before = {nulls}")


def _with_nulls(images: Array, names: list[str]) -> Array:
    return to_struct(images).map_groups(
        lambda rows, fields: fields | dict.fromkeys(names, (None,) * len(rows))
    )


def _wrap_rows(batch: RecordBatch) -> None:
    envelopes = list(map(_to_envelope, batch.ops, to_values(batch.values)))
    batch.before, batch.after, batch.metadata = split_envelopes(envelopes)
    batch.rows = None


def _to_envelope(op: str, row: Row | None) -> Row | None:
    if row is None:
        return None
    if op == TRUNCATE:
        return {"op": op}
    return {"before" if op == DELETE else "after": row, "op": op}


def _parse_documents(images: Array) -> Array:
    """Debezium writes a document as text, and Rowtailor as an object."""
    return [parse_document(each) if isinstance(each, str) else each for each in to_values(images)]
