"""Events from before a change of columns, which a spec for today's names must hide too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.evidence import Evidence
from rowtailor.plan.hiding.history import HidingHistory, KnownTable, formerly_hidden, name_of
from rowtailor.plan.hiding.moves import may_be_shown
from rowtailor.plan.renames import maybe_swapped
from rowtailor.spec.model import Spec


def doubtful_columns(
    spec: Spec, history: HidingHistory, evidence: Evidence, table: TableSchema, latest: TableSchema
) -> list[str]:
    """The shown columns of an older event that only a guess would hide. They stop the run."""
    hiding, was_hidden = spec.hiding_in(table), partial(history.was_hidden, table)
    known = history.tables.get(name_of(table), KnownTable())
    has_become = partial(evidence.has_become, table.row.fields)

    def was_delivered(name: str) -> bool:
        """A Kafka worker cannot know, since it has seen only today's spec."""
        return was_hidden(name) is False and not (spec.source and spec.source.is_shared)

    doubts = [
        name
        for name, new in table.later_column_names.items()
        if not (hiding(name) or was_hidden(name)) and (new is None or hiding(new))
        # Otherwise the spec was mended for a rename, as far as anything shows.
        if new is None or was_delivered(name) or has_become(name, latest, new) is False
    ]
    for name, hidden in maybe_swapped(spec, table, latest).items():
        is_known = was_hidden(name) or was_delivered(name) or table.logged_renames is not None
        if not is_known and has_become(hidden, latest, name) is not False:
            doubts.append(name)
    if doubts := [name for name in doubts if name not in known.formerly_hidden]:
        history.note_asked_for(table, doubts)
    return doubts


def without_formerly_hidden(
    spec: Spec, history: HidingHistory, table: TableSchema, later: Sequence[TableSchema]
) -> TableSchema:
    """Leave a column out of older events, if the spec now hides it by a later name alone."""
    known = history.tables.get(name_of(table), KnownTable())
    if not later or list(later[-1].row.fields) == list(table.row.fields):
        known.formerly_hidden.clear()
        return table
    names = (known.formerly_hidden | formerly_hidden(spec, known, table)) & table.row.fields.keys()
    left_out = {name: None for name in names if may_be_shown(spec, table, name)}
    return replace(table, later_column_names={**left_out, **table.later_column_names})
