"""`rowtailor status`."""

import json

import typer
from rich.filesize import decimal

from rowtailor.cli.arguments import AsJson, Env, SpecFile, StateDir, load_deployment
from rowtailor.cli.output import with_env_flag
from rowtailor.connectors.registry import load_connector
from rowtailor.runtime.progress import SnapshotSummary, describe_rows, read_summary
from rowtailor.runtime.sink_times import read_slowest
from rowtailor.spec.pipeline import pipeline_of

_MOST_TABLES = 10


def status(
    spec_file: SpecFile, state_dir: StateDir = None, as_json: AsJson = False, env: Env = None
) -> None:
    """Show a pipeline's position, its lag, its snapshots, and what the source retains for it.

    Example: rowtailor status shop.yaml
    """

    spec = load_deployment(spec_file, env)
    source, pipeline = pipeline_of(spec, state_dir)
    connector = load_connector(source, pipeline)
    facts = {"pipeline": pipeline.name, **connector.status()}
    if spec.sinks:
        slowest = read_slowest(pipeline.state)
        facts["slowest_sink"] = slowest if slowest in spec.sinks else None
    snapshot = read_summary(pipeline.state, connector.snapshot_progress())
    if as_json:
        typer.echo(json.dumps(facts | {"snapshot": snapshot and _to_json(snapshot)}))
        return
    set_aside = facts.pop("set_aside", None)
    for name, fact in facts.items():
        if isinstance(fact, bool):
            fact = "yes" if fact else "no"
        elif isinstance(fact, int) and name.endswith("_bytes"):
            fact = decimal(fact)
        label = name.removesuffix("_bytes").replace("_", " ").replace("wal", "WAL")
        typer.echo(f"{label:<14}{'-' if fact is None else fact}")
    for cause in set_aside.values() if isinstance(set_aside, dict) else ():
        typer.echo(f"{'set aside':<14}{with_env_flag(cause)}")
    if snapshot:
        _print_snapshot(snapshot)


def _print_snapshot(snapshot: SnapshotSummary) -> None:
    typer.echo(f"{'snapshot':<14}{snapshot}")
    tables = sorted(snapshot.tables, key=lambda each: -each.rows)
    for each in tables[:_MOST_TABLES]:
        typer.echo(f"{'':<14}{each.table}: {describe_rows(each.rows, each.estimated_rows)}")
    if others := tables[_MOST_TABLES:]:
        typer.echo(f"{'':<14}and {len(others):,} more")


def _to_json(snapshot: SnapshotSummary) -> dict[str, object]:
    return {
        "rows": snapshot.rows,
        "estimated_rows": snapshot.estimated_rows,
        "rows_per_second": snapshot.rows_per_second,
        "seconds_left": snapshot.seconds_left,
        "tables": [
            {"table": each.table, "rows": each.rows, "estimated_rows": each.estimated_rows}
            for each in snapshot.tables
        ],
    }
