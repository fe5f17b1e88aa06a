"""`rowtailor preview`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import typer
from msgspec import UNSET

from rowtailor.analysis.check import merge, to_report
from rowtailor.analysis.preview import Preview, generated_code, preview_table
from rowtailor.analysis.schemas import load_schemas
from rowtailor.cli.arguments import AsJson, Env, SchemasFile, Sink, SpecFile
from rowtailor.cli.preview_text import print_previews
from rowtailor.diagnostics import Diagnostic, RowtailorError, did_you_mean
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.sources import read_ahead
from rowtailor.plan.preflight import ABOUT_HIDING, check_tables
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of


def preview(
    spec_file: SpecFile,
    schemas_file: SchemasFile = None,
    table: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="The table, or a glob. Default: all.", show_default=False
        ),
    ] = "*",
    op: Annotated[
        Literal["insert", "update", "delete", "snapshot"], typer.Option(help="The change.")
    ] = "insert",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="COLUMN=VALUE", help="A value for the sample row."),
    ] = None,
    old_settings: Annotated[
        list[str] | None,
        typer.Option("--before", metavar="COLUMN=VALUE", help="A value before an update."),
    ] = None,
    sink: Sink = None,
    as_json: AsJson = False,
    code: Annotated[bool, typer.Option("--code", help="Print the generated function.")] = False,
    env: Env = None,
) -> None:
    """Show a sample event after every step. No row is read.

    Example: rowtailor preview shop.yaml --table orders --op delete --set status=paid
    """
    values, old_values = _to_values(settings), _to_values(old_settings)
    if old_values and op != "update":
        raise typer.BadParameter("--before goes with --op update")

    previews: list[Preview] = []
    sources: dict[str, str] = {}
    by_sink: list[list[Diagnostic]] = []
    specs = load_spec(spec_file, env=env).narrowed_to(sink).for_each_sink()
    tables_by_sink = [load_schemas(spec, schemas_file) for spec in specs]
    delivered = {
        t.name: t for s, ts in zip(specs, tables_by_sink, strict=True) for t in ts if s.delivers(t)
    }
    chosen = {each.name for each in _choose([*delivered.values()], table, [*values, *old_values])}
    for spec, tables in zip(specs, tables_by_sink, strict=True):
        state = None if schemas_file else pipeline_of(spec)[1].state
        by_sink.append(check_tables(spec, tables, (), state, partial(read_ahead, spec, state)))
        for each in (t for t in tables if t.name in chosen and spec.delivers(t)):
            previews.append(preview_table(spec, each, op, values, old_values))
            previews[-1].sink = spec.sink_name or UNSET
            if code:
                name = f"{each.name} to {spec.sink_name}" if spec.sink_name else each.name
                sources[name] = generated_code(spec, each)
    diagnostics = merge(by_sink)
    if as_json:
        report = {
            "previews": previews,
            **to_report(diagnostics),
            **({"code": sources} if code else {}),
        }
        sys.stdout.buffer.write(ENCODER.encode(report) + b"\n")
    else:
        for name, source in sources.items():
            typer.echo(f"# {ascii(name)[1:-1]}\n{source}")
        print_previews([] if code else previews)
        for diagnostic in diagnostics:
            typer.echo(diagnostic, err=True)
    would_leak = any(each.code in ABOUT_HIDING for each in diagnostics)
    if would_leak or any(each.status == "failed" for each in previews):
        raise typer.Exit(1)


def _to_values(settings: list[str] | None) -> dict[str, str]:
    for setting in settings or ():
        if "=" not in setting:
            raise typer.BadParameter(f'"{setting}" is not COLUMN=VALUE')
    return dict(setting.split("=", 1) for setting in settings or ())


def _choose(tables: Sequence[TableSchema], pattern: str, columns: list[str]) -> list[TableSchema]:
    """The matching tables, narrowed to those that have every given column if there are any."""
    matching = [table for table in tables if table.matches(pattern)]
    if not matching:
        fix = did_you_mean(pattern, [table.name for table in tables], "Check `source.tables`.")
        raise RowtailorError(f'"{pattern}" matches none of the captured tables.', fix)
    return [table for table in matching if table.row.fields.keys() >= set(columns)] or matching
