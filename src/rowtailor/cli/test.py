"""`rowtailor test`."""

from textwrap import indent

import typer

from rowtailor.analysis.examples import run_examples
from rowtailor.analysis.schemas import load_schemas
from rowtailor.cli.arguments import Env, SchemasFile, SpecFile
from rowtailor.spec.load import load_spec


def test(spec_file: SpecFile, schemas_file: SchemasFile = None, env: Env = None) -> None:
    """Run the examples under the spec's `tests`. Needs no database. Exits 1 if one fails.

    Example: rowtailor test shop.yaml --schemas schemas.json
    """
    spec = load_spec(spec_file, env=env)
    outcomes = run_examples(spec, load_schemas(spec, schemas_file) if schemas_file else None)
    for outcome in outcomes:
        if outcome.problem is None:
            typer.echo(f"ok    {outcome.name}")
        else:
            typer.echo(f"FAIL  {outcome.name} ({spec_file}:{outcome.line})")
            typer.echo(indent(outcome.problem, " " * 6))
    failed = sum(outcome.problem is not None for outcome in outcomes)
    typer.echo(f"{len(outcomes) - failed} passed, {failed} failed.")
    if failed:
        raise typer.Exit(1)
