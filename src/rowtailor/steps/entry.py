"""What happens to every event before the spec's own steps."""

from typing import ClassVar

from pydantic import Field

from rowtailor.compiler.flow import Flow
from rowtailor.compiler.renames import write_renaming
from rowtailor.compiler.step import Stage, Step
from rowtailor.events.documents import parse_document
from rowtailor.events.event import DELETE, TRUNCATE, Row


class Entry(Step):
    """Brings every kind of input to one form: an envelope whose images hold only the truth."""

    stage: ClassVar[Stage] = Stage.SOURCE

    parses_documents: bool
    """Whether MongoDB's JSON text becomes objects. It stays text if no step looks inside."""
    renames: dict[str, str | None] = Field(default={})
    """For events from before a rename: the names that the spec knows their columns by."""

    def takes_bundles(self, flow: Flow) -> bool:
        return not self.renames

    def compile(self, flow: Flow) -> None:
        code = flow.code
        code.line(
            *(f"{name} = event.{name}" for name in ("op", "key", "value", "headers", "count"))
        )
        if flow.table.shape == "row":
            code.line(f"value = {code.bind(_to_envelope)}(op, value)")
        elif flow.table.row.wire == "string":
            if self.parses_documents:
                code.line(f"{code.bind(_parse_documents)}(value)")
            else:
                flow.image_type = flow.table.row
        flow.read_images()
        if self.renames:
            write_renaming(flow, self.renames)
        if flow.identity is not None:
            _blank_invented_values(flow, flow.identity)


def _blank_invented_values(flow: Flow, identity: frozenset[str]) -> None:
    """Debezium fills NOT NULL columns that PostgreSQL did not send with zeros and defaults."""
    invented = [
        name
        for name, column in flow.columns.items()
        if name not in identity and not column.type.optional
    ]
    if invented:
        with flow.code.block("if before is not None"):
            flow.code.line(*(f"before[{flow.code.literal(name)}] = None" for name in invented))
    for name in invented:
        flow.make_optional(name)


def _to_envelope(op: str, row: Row | None) -> Row | None:
    if row is None:
        return None
    if op == TRUNCATE:
        return {"op": op}
    return {"before" if op == DELETE else "after": row, "op": op}


def _parse_documents(envelope: Row | None) -> None:
    for image in ("before", "after"):
        if envelope is not None and (text := envelope.get(image)) is not None:
            envelope[image] = parse_document(text)
