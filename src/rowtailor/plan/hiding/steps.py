"""Steps that hold back rows or fields, and name a column that a table in a stream lacks."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.hiding.patterns import is_typo
from rowtailor.plan.missing_columns import is_named, is_withholding_nothing
from rowtailor.spec.model import Spec


def lacked_by(spec: Spec, table: TableSchema) -> Iterator[Diagnostic]:
    """The columns that such steps name, and this table does not have."""
    if any(step.withholds and step.applies_to(table) for step in spec.transforms):
        for each in compile_plan(spec, table, is_preview=True).diagnostics:
            if each.missing is not None and is_withholding_nothing(each):
                yield each


def misspelt_columns(
    spec: Spec, table: TableSchema, known_columns: Callable[[], Collection[str]]
) -> Iterator[Diagnostic]:
    """Report missing columns that look like typos, or whose step names this very table.

    Any other missing column may belong to a table that is yet to come.
    """
    for each in lacked_by(spec, table):
        assert each.missing is not None
        is_near = any(is_typo(name, each.missing) for name in table.row.fields)
        if (is_near or is_named(spec, each.path, table)) and each.missing not in known_columns():
            message = f"{each.message} The step would hold nothing back."
            yield replace(each, code=Code.HIDES_NOTHING, message=message)
