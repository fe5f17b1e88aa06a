"""`rowtailor verify`."""

import gc
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from rowtailor.cli.arguments import AsJson, Env, Sink, SpecFile, StateDir, load_deployment
from rowtailor.cli.output import with_env_flag
from rowtailor.diagnostics import to_count
from rowtailor.verify.report import TableReport
from rowtailor.verify.run import WAIT_S, verify_tables


def verify(
    spec_file: SpecFile,
    tables: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TABLE]...", help="schema.table. Globs work. Default: all."),
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Have the pipeline mend the rows that differ.")
    ] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help=f"How long the pipeline may lag. Default: {WAIT_S}, plus a lake's `flush.every`.",
        ),
    ] = None,
    sink: Sink = None,
    state_dir: StateDir = None,
    as_json: AsJson = False,
    env: Env = None,
) -> None:
    """Compare a mirror with its source, and exit with 1 if they differ.

    Example: rowtailor verify shop.yaml public.orders
    """
    gc.set_threshold(100_000)  # Batches hold no cycles, so frequent collections would find nothing.
    spec, reports = load_deployment(spec_file, env).narrowed_to(sink), []
    for report in verify_tables(spec, state_dir, tables or (), repairs=repair, wait_s=wait):
        reports.append(report)
        if not as_json:
            typer.echo(with_env_flag("\n  ".join(_lines_of(report))))
    if as_json:
        typer.echo(json.dumps({"tables": list(map(_to_entry, reports))}))
    if to_repair := sum(report.to_repair for report in reports):
        when = "A running pipeline does that now, and a stopped one at its next run."
        typer.echo(f"Asked for the repair of {to_count(to_repair, 'row')}. {when}", err=True)
    if any(report.differences or report.in_snapshot for report in reports):
        raise typer.Exit(1)


def _to_entry(report: TableReport) -> dict[str, object]:
    return {name: part for name, part in asdict(report).items() if part or name != "sink"}


def _lines_of(report: TableReport) -> Iterator[str]:
    kinds = ("missing", "extra", "different", "pending")
    counts = [f"{count:,} {kind}" for kind in kinds if (count := getattr(report, kind))]
    subject = f"{report.table} in {report.sink}" if report.sink else report.table
    yield f"{subject}: {to_count(report.rows, 'row')}, {', '.join(counts) or 'equal'}"
    for kind, keys in report.keys.items():
        shown = (" ".join(f"{name}={_quoted(text)}" for name, text in key.items()) for key in keys)
        yield f"{kind}: {', '.join(shown)}{', ...' * (getattr(report, kind) > len(keys))}"
    if report.columns:
        yield "columns: " + ", ".join(f"{name} ({n:,})" for name, n in report.columns.items())
    yield from (f"{name} is left out, since {why}." for name, why in report.left_out.items())
    yield from report.notes


def _quoted(text: str) -> str:
    is_plain = text.replace("-", "").isalnum()
    return text if is_plain else json.dumps(text, ensure_ascii=False)
