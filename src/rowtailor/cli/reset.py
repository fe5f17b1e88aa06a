"""`rowtailor reset`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from rowtailor.cli.arguments import Env, SpecFile, StateDir, load_deployment
from rowtailor.connectors.registry import load_connector
from rowtailor.spec.pipeline import pipeline_of


def reset(
    spec_file: SpecFile,
    state_dir: StateDir = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    env: Env = None,
) -> None:
    """Drop the slot, publication or consumer group of a pipeline, and forget its position.

    Example: rowtailor reset shop.yaml
    """
    source, pipeline = pipeline_of(load_deployment(spec_file, env), state_dir)
    with nullcontext() if source.is_shared else pipeline.state.store.locked():
        stored = [] if source.is_shared else [f"the position in {pipeline.state.store.place}"]
        dropped = [*load_connector(source, pipeline).created(), *stored]
        typer.echo("This drops:\n" + "".join(f"  {thing}\n" for thing in dropped), err=True)
        if not yes:
            question = "Changes that are not yet delivered go with them. Go on (or pass --yes)?"
            typer.confirm(question, abort=True, err=True)
        load_connector(source, pipeline).drop_created()
        pipeline.state.clear()
    typer.echo("Done. The next run starts afresh.", err=True)
