"""Asking for a table's rows to be sent again."""

from collections.abc import Container
from pathlib import Path

from rowtailor.capture.cipher import KeyCipher
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import RowtailorError, did_you_mean
from rowtailor.events.table import is_table_match
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


def request_resnapshot(
    spec: Spec, state_dir: Path | None, *tables: str, where: str | None = None
) -> list[str]:
    """Ask for the captured tables that these names or globs fit, and give their names.

    A running pipeline starts on them soon, and a stopped one when it next runs. If a name or the
    SQL condition is wrong for one table, none is asked for.
    """
    source, pipeline = pipeline_of(spec, state_dir)
    if not source.can_resnapshot:
        raise RowtailorError(
            f"A {getattr(source, 'type', '')} source cannot snapshot a table again.",
            "To read everything again, run `rowtailor reset`.",
        )
    if where is not None and not where.strip():
        raise RowtailorError(
            "The condition of --where is empty.", "Leave --where out, to send every row."
        )
    connector = load_connector(source, pipeline)
    captured, sinks = connector.discover(), spec.for_each_sink()
    ids = {t.name: t.table_id for t in captured if any(each.delivers(t) for each in sinks)}
    every = [each.name for each in captured]
    names = list(dict.fromkeys(n for each in tables for n in _matching(spec, each, every, ids)))
    for name in names:
        if not connector.can_snapshot(name):
            raise RowtailorError(
                f"{name} has no primary key, and this source needs one for a snapshot.",
                "Give it one, or name only other tables.",
            )
        if where is not None:
            connector.check_where(name, where)
    encrypt = KeyCipher(pipeline.columns.salt).encrypt
    for name in names:
        pipeline.state.request_snapshot(name, where=where, table_id=ids[name], encrypt=encrypt)
    return names


def _matching(spec: Spec, table: str, captured: list[str], delivered: Container[str]) -> list[str]:
    names = [table] if table in captured else [n for n in captured if is_table_match(n, table)]
    if not names:
        fix = did_you_mean(table, captured, "Name one that `rowtailor discover` lists.")
        raise RowtailorError(f'"{table}" is none of the tables that {spec.name} captures.', fix)
    if not (names := [name for name in names if name in delivered]):
        where = f"does not go to the sink {spec.sink_name}" if spec.sink_name else "goes to no sink"
        fix = "Add it to a sink's `tables`. It then gets a snapshot by itself."
        raise RowtailorError(f'"{table}" {where}.', fix)
    return names
