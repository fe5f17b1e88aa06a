"""The schemas of a spec's tables, from its source or from a file that `discover` printed."""

from collections.abc import Sequence
from pathlib import Path

from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import SpecError
from rowtailor.events.table import TableSchema
from rowtailor.formats.schema_file import read_schema_file
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


def load_schemas(spec: Spec, schemas_file: Path | None = None) -> list[TableSchema]:
    """The tables that the spec captures, as they reach its first step."""
    tables = read_schema_file(schemas_file, spec.name) if schemas_file else discover_schemas(spec)
    return captured_by(spec, tables)


def discover_schemas(spec: Spec) -> list[TableSchema]:
    """Ask the source. The answer does not depend on the spec's `columns` or `values`."""
    source, pipeline = pipeline_of(spec)
    try:
        return load_connector(source, pipeline).discover()
    except SpecError as error:
        raise SpecError([*map(spec.locate, error.diagnostics)]) from error.__cause__


def compile_plans(spec: Spec, tables: Sequence[TableSchema]) -> list[Plan]:
    """A plan for each table, to read and not to run. Raises SpecError if any has an error."""
    plans = [compile_plan(spec, table, is_preview=True) for table in filter(spec.delivers, tables)]
    if errors := [error for plan in plans for error in plan.errors]:
        raise SpecError(list(dict.fromkeys(errors)))
    return plans


def captured_by(spec: Spec, discovered: Sequence[TableSchema]) -> list[TableSchema]:
    """Those of the discovered tables that the spec captures, as they reach its first step."""
    if spec.source is None:
        return list(discovered)
    patterns = spec.source.table_patterns
    exact = set(patterns)
    chosen = [t for t in discovered if t.name in exact or any(map(t.matches, patterns))]
    excluded = getattr(spec.source, "exclude_tables", ())
    chosen = [table for table in chosen if not any(map(table.matches, excluded))]
    return spec.source.as_sent(chosen, spec.values)
