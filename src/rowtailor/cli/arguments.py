"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="The pipeline's YAML file.")]
Env = Annotated[
    str | None, typer.Option("--env", metavar="NAME", help="One of the spec's `environments`.")
]
StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where the position is kept. Default: .rowtailor/<name> beside SPEC."
    ),
]
Sink = Annotated[
    str | None, typer.Option("--sink", metavar="NAME", help="One of the spec's `sinks`.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
SchemasFile = Annotated[
    Path | None,
    typer.Option(
        "--schemas", metavar="FILE", help="What `discover` printed. No database is needed then."
    ),
]
