"""What a sink will get from each of the source's tables."""

from collections.abc import Mapping, Sequence
from functools import partial

from rowtailor.compiler.event_filter import ALL_KINDS, DELETES, EventFilter
from rowtailor.connectors.sink import Delivery
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.contents import contents_of
from rowtailor.spec.model import Spec
from rowtailor.steps.columns import Columns
from rowtailor.steps.remove_fields import RemoveFields

_NO_DELETES = EventFilter(ALL_KINDS - DELETES)


def to_deliveries(spec: Spec, tables: Sequence[TableSchema]) -> list[Delivery]:
    """One delivery for each table whose plan has no errors. No secret is read."""
    can_resnapshot = spec.source is not None and spec.source.can_resnapshot
    return [
        Delivery(
            plan.output,
            plan.event_filter.then(_NO_DELETES) if table.lacks_deletes else plan.event_filter,
            can_resnapshot and "snapshot" in plan.event_filter_of_steps.kinds,
            partial(_trace_unhidden, spec, table),
            contents_of(spec, plan),
            waits_to_be_asked=getattr(spec.source, "on_rewrite", "snapshot") != "snapshot",
        )
        for table in tables
        if spec.delivers(table) and not (plan := compile_plan(spec, table, is_preview=True)).errors
    ]


def _trace_unhidden(spec: Spec, table: TableSchema) -> Mapping[str, frozenset[str]]:
    steps = [step for step in spec.transforms if not isinstance(step, RemoveFields)]
    unhidden = spec.model_copy(update={"columns": Columns(), "transforms": steps})
    return compile_plan(unhidden, table, is_preview=True).output.origins
