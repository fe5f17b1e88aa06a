"""RenameFields, as Connect's ReplaceField does it."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from rowtailor.compiler import kernels
from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import (
    REPLACE_FIELD,
    Equivalent,
    Smt,
    parse_list_option,
    to_list_option,
)
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Example, Stage, Transform
from rowtailor.options import Name, picks


def _require_distinct(fields: dict[str, str]) -> dict[str, str]:
    new_names = list(fields.values())
    for name in new_names:
        if new_names.count(name) > 1:
            raise ValueError(f'Two fields are renamed to "{name}".', "Give each its own name.")
    return fields


class RenameFields(Transform):
    """Renames fields of the row, all at once, so two can swap names. The key keeps its names."""

    stage: ClassVar[Stage] = Stage.FIELDS
    has_full_lineage: ClassVar[bool] = True
    examples: ClassVar[tuple[Example, ...]] = (
        Example(
            {"fields": {"email": "contact"}},
            row={"id": 7, "email": "a@example.com"},
            result={"id": 7, "contact": "a@example.com"},
        ),
    )

    type: Literal["RenameFields"]
    fields: Annotated[
        dict[Name, Name], Field(min_length=1), AfterValidator(_require_distinct), picks("field")
    ]
    """Each old name and its new one."""

    def to_debezium(self, context: Context) -> Equivalent:
        to_list_option(*self.fields, *self.fields.values(), refusing=",:")
        renames = ",".join(f"{old}:{new}" for old, new in self.fields.items())
        return Equivalent((Smt(REPLACE_FIELD, {"renames": renames}),))

    @classmethod
    def from_debezium(cls, smt: Smt) -> dict[str, Any] | None:
        renames = (smt.texts(REPLACE_FIELD, "renames") or {}).get("renames", "")
        pairs = [pair.partition(":") for pair in parse_list_option(renames)]
        return {"fields": {old: new for old, _, new in pairs}} if pairs else None

    def name_after(self, field: str) -> str:
        return self.fields.get(field, field)

    def compile(self, flow: Flow) -> None:
        renames = {old: new for old, new in self.fields.items() if flow.find(old, "fields", old)}
        flow.already_reported.update(new for old, new in self.fields.items() if old not in renames)
        if not renames:
            return
        for old, new in renames.items():
            if new not in renames:
                flow.claim(new, "Choose another name, or remove that field first.", "fields", old)

        flow.change_rows(kernels.rename_fields, renames)
        columns = {renames.get(name, name): column for name, column in flow.columns.items()}
        for old, new in renames.items():
            flow.remove(old, f'renamed to "{new}"')
        flow.columns = columns
