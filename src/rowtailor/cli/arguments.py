"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from rowtailor.cli.output import advise_for, log
from rowtailor.spec.load import load_spec
from rowtailor.spec.model import Spec

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="The pipeline's YAML file.")]
Env = Annotated[
    str | None,
    typer.Option(
        "--env", metavar="NAME", callback=advise_for, help="One of the spec's `environments`."
    ),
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


def load_deployment(spec_file: Path, env: str | None) -> Spec:
    """For a command that uses the state. If --env was forgotten, its answer would mislead."""
    spec = load_spec(spec_file, env=env)
    if spec.environments and spec.environment is None:
        names = ", ".join(spec.environments)
        log.info("Using the spec without an environment. --env chooses one of: %s.", names)
    return spec
