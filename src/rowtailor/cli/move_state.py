"""`rowtailor move-state`."""

import typer

from rowtailor.cli.arguments import Env, SpecFile, StateDir, load_deployment
from rowtailor.runtime import move_state as moving


def move_state(spec_file: SpecFile, state_dir: StateDir = None, env: Env = None) -> None:
    """Move a stopped pipeline's state directory into the database that the spec's `state` names.

    Example: rowtailor move-state shop.yaml
    """
    old, new = moving.move_state(load_deployment(spec_file, env), state_dir)
    typer.echo(f"Moved the state to {new}. You can delete {old}.", err=True)
