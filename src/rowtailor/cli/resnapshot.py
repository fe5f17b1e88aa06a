"""`rowtailor resnapshot`."""

from typing import Annotated

import msgspec
import typer

from rowtailor.cli.arguments import Env, Sink, SpecFile, StateDir, load_deployment
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.spec.pipeline import pipeline_of


def resnapshot(
    spec_file: SpecFile,
    tables: Annotated[
        list[str], typer.Argument(metavar="TABLE...", help="schema.table. Globs work.")
    ],
    where: Annotated[
        str | None,
        typer.Option(
            metavar="SQL", help="Only the rows that meet this condition. None is removed."
        ),
    ] = None,
    sink: Sink = None,
    state_dir: StateDir = None,
    env: Env = None,
) -> None:
    """Have the rows of some tables sent again, by a running pipeline or by its next run.

    Example: rowtailor resnapshot shop.yaml public.orders
    """
    spec = load_deployment(spec_file, env).narrowed_to(sink)
    source, pipeline = pipeline_of(spec, state_dir)
    if source.can_resnapshot and pipeline.state.load(msgspec.Struct) is None:
        raise RowtailorError(
            f"No pipeline has its state in {pipeline.state.store.place}, so"
            " none would see the request.",
            "Give the --state-dir that `rowtailor run` has, or run the pipeline first.",
        )
    names = ", ".join(request_resnapshot(spec, state_dir, *tables, where=where))
    when = "A running pipeline takes it now, and a stopped one at its next run."
    subject = names if where is None else f"the matching rows of {names}"
    typer.echo(f"Asked for a snapshot of {subject}. {when}", err=True)
