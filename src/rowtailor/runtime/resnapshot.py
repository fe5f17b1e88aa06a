"""Asking for a table's rows to be sent again."""

from pathlib import Path

from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.table import is_table_match
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


def request_resnapshot(spec: Spec, state_dir: Path | None, table: str) -> list[str]:
    """Ask for the captured tables that a name or glob fits, and give their names.

    A running pipeline starts on them soon, and a stopped one when it next runs.
    """
    source, pipeline = pipeline_of(spec, state_dir)
    if not source.can_resnapshot:
        raise RowtailorError(
            f"A {getattr(source, 'type', '')} source cannot snapshot a table again.",
            "To read everything again, run `rowtailor reset`.",
        )
    captured = [each.name for each in load_connector(source, pipeline).discover()]
    names = [table] if table in captured else [n for n in captured if is_table_match(n, table)]
    if not names:
        fix = did_you_mean(table, captured, "Name one that `rowtailor discover` lists.")
        raise RowtailorError(f'"{table}" is none of the tables that {spec.name} captures.', fix)
    for name in names:
        pipeline.state.request_snapshot(name)
    return names
