"""`rowtailor check`."""

import gc
import json
from collections import Counter
from typing import Annotated

import typer

from rowtailor.analysis.check import check_file, to_report
from rowtailor.cli.arguments import AsJson, Env, SchemasFile, SpecFile, StateDir
from rowtailor.cli.output import with_env_flag
from rowtailor.diagnostics import to_count


def check(
    spec_file: SpecFile,
    schemas_file: SchemasFile = None,
    state_dir: StateDir = None,
    as_json: AsJson = False,
    env: Env = None,
    no_code: Annotated[
        bool, typer.Option("--no-code", help="Do not import the modules that a `call` names.")
    ] = False,
) -> None:
    """Find what would break, without reading a row or changing anything. Exits 1 on an error.

    Example: rowtailor check shop.yaml --schemas schemas.json
    """
    gc.disable()  # Every plan is kept until the end, so there is nothing to collect.
    diagnostics = check_file(spec_file, schemas_file, state_dir, env=env, imports_code=not no_code)
    counts = Counter(diagnostic.code.severity for diagnostic in diagnostics)
    if as_json:
        typer.echo(json.dumps(to_report(diagnostics), indent=2))
    else:
        tally = ", ".join(to_count(n, severity) for severity, n in counts.items())
        for line in (*diagnostics, f"{tally or 'No problems found'}."):
            typer.echo(with_env_flag(str(line)), err=True)
    if counts["error"]:
        raise typer.Exit(1)
