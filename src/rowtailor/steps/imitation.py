"""`like_debezium`: Debezium's habits that Rowtailor lacks, for consumers that rely on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from rowtailor.compiler import kernels
from rowtailor.compiler.flow import Flow
from rowtailor.compiler.step import Stage, Step
from rowtailor.events.arrays import Array, Fields, to_struct, to_values
from rowtailor.events.event import DELETE, Json
from rowtailor.events.fallback_values import fallback_value_for

Habit = Literal["null_transaction", "filled_deletes", "null_as_default"]


class NullTransaction(Step):
    """Empties the envelope's `transaction`, before any step can copy from it."""

    stage: ClassVar[Stage] = Stage.SOURCE
    has_full_lineage: ClassVar[bool] = True

    def compile(self, flow: Flow) -> None:
        if flow.table.shape == "envelope" and "transaction" in flow.table.value.fields:
            emptied = flow.code.call(
                kernels.set_constant, "batch.metadata", "'transaction'", "None"
            )
            flow.code.line(f"batch.metadata = {emptied}")


class Fillers(Step):
    """Puts values in place of nulls. It runs last, so that no rule or route goes by them."""

    stage: ClassVar[Stage] = Stage.FILLERS
    has_full_lineage: ClassVar[bool] = True

    fills_deletes: bool
    fills_defaults: bool

    def compile(self, flow: Flow) -> None:
        if flow.message_type is not None:
            return
        defaults, unsent = dict[str, Json](), dict[str, Json]()
        for name, column in list(flow.columns.items()):
            if column.is_blanked and self.fills_deletes:
                required = replace(column.type, optional=False)
                flow.columns[name] = replace(column, type=required, is_blanked=False)
                unsent[name] = fallback_value_for(required)
            elif self.fills_defaults and column.type.optional and not column.is_blanked:
                defaults |= {} if column.type.default is None else {name: column.type.default}

        def fill(part: str, fillers: Mapping[str, Json], *only: str) -> None:
            if fillers:
                arguments = f"batch.{part}", flow.code.bind(fillers, "fillers"), *only
                flow.code.line(f"batch.{part} = {flow.code.call(_filled, *arguments)}")

        if flow.shape == "row":
            fill("rows", defaults)
            fill("rows", unsent, f"[op == {DELETE!r} for op in batch.ops]")
        else:
            fill("before", defaults | unsent)
            fill("after", defaults)


def _filled(images: Array, fillers: Mapping[str, Json], only: Sequence[bool] = ()) -> Array:
    def fill_group(rows: Sequence[int], fields: Fields) -> Fields:
        chosen = [only[row] for row in rows] if only else [True] * len(rows)
        filled = dict(fields)
        for name in fillers.keys() & fields.keys() if any(chosen) else ():
            if None in (cells := to_values(fields[name])):
                pairs = zip(cells, chosen, strict=True)
                filled[name] = [fillers[name] if c is None and fills else c for c, fills in pairs]
        return filled

    return to_struct(images).map_groups(fill_group)
