"""`rowtailor review`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rowtailor.analysis.changes import Kind, any_at_least, to_markdown, to_report, to_text
from rowtailor.analysis.review import review_specs
from rowtailor.cli.arguments import AsJson, Env, SchemasFile
from rowtailor.spec.load import load_spec


def review(
    old_file: Annotated[Path, typer.Argument(metavar="OLD", help="The spec as it runs now.")],
    new_file: Annotated[
        Path | None, typer.Argument(metavar="NEW", help="The changed spec. Default: OLD.")
    ] = None,
    schemas_file: SchemasFile = None,
    new_schemas: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The tables after a migration. Default: --schemas."),
    ] = None,
    fail_on: Annotated[
        Kind | None, typer.Option(help="Exit 1 on a change of this kind, or of a graver one.")
    ] = None,
    as_json: AsJson = False,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    env: Env = None,
) -> None:
    """Show what a change to the spec, or a migration of its tables, does to consumers.

    Example: rowtailor review main.yaml shop.yaml --fail-on breaking

    Example: rowtailor review shop.yaml --schemas before.json --new-schemas after.json
    """
    if new_file is None and new_schemas is None:
        raise typer.BadParameter("Give NEW, or --new-schemas to judge a migration.")
    if as_json and as_markdown:
        raise typer.BadParameter("Choose --json or --markdown.")

    old, new = load_spec(old_file, env=env), load_spec(new_file or old_file, env=env)
    changes = review_specs(old, new, schemas_file, new_schemas or schemas_file)
    if as_json:
        typer.echo(json.dumps(to_report(changes), indent=2))
    else:
        typer.echo(to_markdown(changes) if as_markdown else to_text(changes))
    if fail_on and any_at_least(changes, fail_on):
        raise typer.Exit(1)
