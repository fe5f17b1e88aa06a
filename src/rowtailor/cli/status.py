"""`rowtailor status`."""

import json

import typer
from rich.filesize import decimal

from rowtailor.cli.arguments import AsJson, SpecFile, StateDir
from rowtailor.connectors.registry import load_connector
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of


def status(spec_file: SpecFile, state_dir: StateDir = None, as_json: AsJson = False) -> None:
    """Show a pipeline's position, its lag, and what the source retains for it.

    Example: rowtailor status shop.yaml
    """

    source, pipeline = pipeline_of(load_spec(spec_file), state_dir)
    facts = {"pipeline": pipeline.name, **load_connector(source, pipeline).status()}
    if as_json:
        typer.echo(json.dumps(facts))
        return
    for name, fact in facts.items():
        if isinstance(fact, bool):
            fact = "yes" if fact else "no"
        elif isinstance(fact, int) and name.endswith("_bytes"):
            fact = decimal(fact)
        label = name.removesuffix("_bytes").replace("_", " ").replace("wal", "WAL")
        typer.echo(f"{label:<14}{'-' if fact is None else fact}")
