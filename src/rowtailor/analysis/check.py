"""Finds what would go wrong with a spec, without changing anything."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rowtailor.analysis.custom_code import check_calls
from rowtailor.analysis.schemas import captured_by
from rowtailor.capture.checks import no_replica_identity
from rowtailor.capture.state import PipelineState
from rowtailor.capture.state_store import POSITION_FILE
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import (
    Code,
    Diagnostic,
    RowtailorError,
    SpecError,
    SpecPath,
    did_you_mean,
    to_path_text,
)
from rowtailor.events.table import TableSchema, to_sql_name
from rowtailor.formats.schema_file import read_schema_file
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.plan.hiding.sources import read_ahead
from rowtailor.plan.preflight import check_secrets, check_tables
from rowtailor.spec.load import load_spec
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of, sink_context_of


def check_file(
    spec_file: Path,
    schemas_file: Path | None = None,
    state_dir: Path | None = None,
    env: str | None = None,
    *,
    imports_code: bool = False,
) -> list[Diagnostic]:
    """Like `check_spec`, but the errors of an invalid spec are returned too, not raised."""
    try:
        spec = load_spec(spec_file, env=env)
    except SpecError as error:
        return list(error.diagnostics)
    calls = check_calls(spec) if imports_code else []
    return merge([[*calls, *check_spec(spec, schemas_file, state_dir)]])


def check_spec(
    spec: Spec, schemas_file: Path | None = None, state_dir: Path | None = None
) -> list[Diagnostic]:
    """Check against a schema file, or else against the source and a mirror. Errors come first.

    A schema file is compared with the last working schemas only if `state_dir` is given.
    """
    return merge([_check_sink(each, schemas_file, state_dir) for each in spec.for_each_sink()])


def merge(by_sink: Sequence[Sequence[Diagnostic]]) -> list[Diagnostic]:
    """What is said of every sink is said once, and names none."""

    def unnamed(each: Diagnostic) -> Diagnostic:
        return replace(each, sink=None) if each.path_in_sink is None else each

    common = set.intersection(*({*map(unnamed, found)} for found in by_sink))
    merged = (unnamed(d) if unnamed(d) in common else d for found in by_sink for d in found)
    return sorted(dict.fromkeys(merged), key=lambda each: not each.is_error)


def _check_sink(spec: Spec, schemas_file: Path | None, state_dir: Path | None) -> list[Diagnostic]:
    found: Sequence[Diagnostic]
    tables: list[TableSchema] = []
    state = None
    try:
        if schemas_file is not None:
            state = PipelineState(state_dir, spec.sink_name) if state_dir else None
            return check_schemas(spec, read_schema_file(schemas_file, spec.name), state)
        source, pipeline = pipeline_of(spec, state_dir)
        if problems := _check_state(spec, pipeline.state):
            return problems
        discovered, found = load_connector(source, pipeline).inspect()
        tables = captured_by(spec, discovered)
        state = pipeline.state
    except RowtailorError as error:
        found = to_diagnostics(error, () if schemas_file else ("source",))
    secrets = () if schemas_file else check_secrets(spec)
    if tables:
        found = [*found, *spec.sink.inspect(sink_context_of(spec), to_deliveries(spec, tables))]
    return check_tables(spec, tables, [*found, *secrets], state, partial(read_ahead, spec, state))


def _check_state(spec: Spec, state: PipelineState) -> list[Diagnostic]:
    try:
        if spec.state:
            state.store.read(POSITION_FILE)
    except RowtailorError as error:
        return [spec.locate(each) for each in to_diagnostics(error, ("state",))]
    return []


def check_schemas(
    spec: Spec, discovered: Sequence[TableSchema], state: PipelineState | None = None
) -> list[Diagnostic]:
    """Check against tables that were discovered earlier. No database and no secret is needed."""
    tables = captured_by(spec, discovered)
    found = [*_unmatched(spec, discovered), *_without_identity(spec, tables)]
    return check_tables(spec, tables, found, state)


def to_diagnostics(error: RowtailorError, path: SpecPath = ("source",)) -> list[Diagnostic]:
    if isinstance(error, SpecError):
        return list(error.diagnostics)
    return [Diagnostic(Code.UNREADABLE_SOURCE, path, error.message, error.fix or "Try again.")]


def to_report(diagnostics: Sequence[Diagnostic]) -> dict[str, list[dict[str, str]]]:
    """Diagnostics as `check --json` prints them."""
    entries = [
        {
            "code": each.code.label,
            "severity": each.code.severity,
            "path": to_path_text(each.written_path),
            **({"sink": each.sink} if each.sink else {}),
            "message": each.message,
            "fix": each.fix,
        }
        for each in diagnostics
    ]
    return {"diagnostics": entries}


def _unmatched(spec: Spec, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
    names = {table.name for table in tables}
    for index, pattern in enumerate(spec.source.table_patterns if spec.source else ["*"]):
        if pattern not in names and not any(table.matches(pattern) for table in tables):
            message = f'"{pattern}" matches none of the discovered tables.'
            fix = did_you_mean(pattern, names, "Correct the name, or run `discover` again.")
            yield Diagnostic(Code.NO_SUCH_TABLE, ("source", "tables", index), message, fix)


def _without_identity(spec: Spec, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
    for table in tables if isinstance(spec.source, PostgresOptions) else ():
        if table.identity == frozenset() and table.row.fields:
            yield no_replica_identity(table.name, [to_sql_name(table.name)])
