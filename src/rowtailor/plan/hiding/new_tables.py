"""Judges one new table apart from the others, so that a source can set it aside."""

from collections.abc import Sequence
from dataclasses import replace

from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.history import HidingHistory
from rowtailor.plan.hiding.other_tables import is_chosen, moves_to_new_tables
from rowtailor.plan.hiding.watch import HidingWatch
from rowtailor.spec.model import Spec


def leak_in(
    spec: Spec,
    state: PipelineState,
    table: TableSchema,
    others: Sequence[TableSchema],
    *,
    was_suspected: bool,
) -> Diagnostic | None:
    """The first error about hiding that it brings. Nothing is stored."""

    def errors_in(tables: Sequence[TableSchema]) -> list[Diagnostic]:
        return HidingWatch(spec, state).check(tables, is_catalog=True)

    history = HidingHistory(spec, state)
    if was_suspected and not is_chosen(spec, table):
        # It is not cleared by the original being dropped, or by a rename in either.
        history.catalog.update(history.tables)
        if moves := moves_to_new_tables(spec, history, [replace(table, former_names=())]):
            return moves[0].diagnostic
    is_hiding = spec.columns.table_patterns or any(step.withholds for step in spec.transforms)
    if not (is_hiding or history.tables) or not (errors := errors_in([*others, table])):
        return None
    of_others = errors_in(others)
    return next((each for each in errors if each not in of_others), None)
