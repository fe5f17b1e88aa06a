"""`rowtailor export` and `rowtailor import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rowtailor.cli.arguments import Env, Sink, SpecFile
from rowtailor.interop.config import Converted
from rowtailor.interop.exporting import export_spec, read_unless_exported
from rowtailor.interop.importing import import_file
from rowtailor.spec.load import load_spec

AllowGaps = Annotated[
    bool,
    typer.Option(
        "--allow-gaps", help="Exit 0 even where something has no equivalent, unless it hides data."
    ),
]


def export(
    spec_file: SpecFile,
    target: Annotated[
        Literal["server", "connect"],
        typer.Option(
            "--to", "--format", help="Debezium Server's properties, or Kafka Connect's JSON."
        ),
    ] = "server",
    allow_gaps: AllowGaps = False,
    sink: Sink = None,
    env: Env = None,
) -> None:
    """Print the spec as a Debezium configuration. Exits 1 if part of it has no equivalent.

    Example: rowtailor export shop.yaml --to connect > connector.json
    """
    spec = load_spec(spec_file, read_unless_exported, env=env).for_one_sink(sink)
    if spec.source and spec.sink_tables:
        source = spec.source.model_copy(update={"tables": spec.sink_tables})
        spec = spec.model_copy(update={"source": source})
    _show(export_spec(spec, target), allow_gaps)


def import_(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="Debezium Server's properties, or a connector's JSON."),
    ],
    allow_gaps: AllowGaps = False,
) -> None:
    """Print a Debezium configuration as a spec. Exits 1 if part of it has no equivalent.

    Example: rowtailor import application.properties > shop.yaml
    """
    _show(import_file(file), allow_gaps)


def _show(converted: Converted, allow_gaps: bool) -> None:
    typer.echo(converted.text, nl=False)
    for diagnostic in converted.diagnostics:
        typer.echo(diagnostic, err=True)
    if converted.is_blocked or (converted.has_gaps and not allow_gaps):
        raise typer.Exit(1)
