"""`rowtailor resnapshot`."""

from typing import Annotated

import typer

from rowtailor.cli.arguments import SpecFile, StateDir
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.spec.load import load_spec


def resnapshot(
    spec_file: SpecFile,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="schema.table. Globs work.")],
    state_dir: StateDir = None,
) -> None:
    """Have every row of a table sent again, by a running pipeline or by its next run.

    Example: rowtailor resnapshot shop.yaml public.orders
    """
    names = ", ".join(request_resnapshot(load_spec(spec_file), state_dir, table))
    when = "A running pipeline takes it now, and a stopped one at its next run."
    typer.echo(f"Asked for a snapshot of {names}. {when}", err=True)
