"""`rowtailor schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rowtailor.analysis.json_schema import output_schema, spec_schema
from rowtailor.analysis.schemas import load_schemas
from rowtailor.cli.arguments import Env, SchemasFile, Sink
from rowtailor.spec.load import load_spec


def schema(
    spec_file: Annotated[
        Path | None, typer.Argument(metavar="SPEC", help="The pipeline whose events to describe.")
    ] = None,
    schemas_file: SchemasFile = None,
    sink: Sink = None,
    env: Env = None,
) -> None:
    """Print JSON Schema: of the events that SPEC delivers, or with no SPEC of specs, for editors.

    Example: rowtailor schema > rowtailor.schema.json
    """
    if schemas_file and not spec_file:
        raise typer.BadParameter("--schemas needs a SPEC.")

    spec = load_spec(spec_file, env=env).for_one_sink(sink) if spec_file else None
    described = output_schema(spec, load_schemas(spec, schemas_file)) if spec else spec_schema()
    typer.echo(json.dumps(described, indent=2))
