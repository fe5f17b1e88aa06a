"""The `rowtailor` command. A subcommand's module is imported only when that command is used."""

import gc
import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from rowtailor.cli.output import show_failure, start_logging
from rowtailor.diagnostics import missing_extra

COMMANDS = {
    "demo": "Run a pipeline on a throwaway PostgreSQL, and show the result.",
    "init": "Write a first spec for a database, and check it.",
    "run": "Capture, shape and deliver, from where it last stopped.",
    "apply": "Shape saved events, and print them.",
    "discover": "Print the tables' schemas, from the catalog alone.",
    "models": "Print a Python module with a typed class for each table's rows.",
    "preview": "Show a sample event after every step.",
    "check": "Find what would break, without reading a row or changing anything.",
    "review": "Show what a change to the spec, or a migration of its tables, does to consumers.",
    "test": "Run the examples under the spec's `tests`.",
    "schema": "Print JSON Schema for a pipeline's events, or for specs.",
    "export": "Print the spec as a Debezium configuration.",
    "import": "Print a Debezium configuration as a spec.",
    "status": "Show a pipeline's position, its lag, and what the source retains for it.",
    "verify": "Compare a mirror with its source, and exit with 1 if they differ.",
    "resnapshot": "Have every row of a table sent again, by a running pipeline or by its next run.",
    "reset": "Drop the slot, publication or consumer group of a pipeline, and forget its position.",
    "move-state": "Move a state directory into the database that the spec's `state` names.",
    "serve": "Run the console: its pages, its API and the pipelines that it has deployed.",
    "dead-letters": "List, show, replay and discard the events that were set aside.",
    "users": "Manage the console's accounts.",
}
"""What `--help` lists. Each command is a function or a Typer group, in a module of its name."""
_MODULES = {"export": "interop", "import": "interop"}
_SHOW_DESCRIPTIONS = {"schema", "serve", "demo"}
"""The commands that show the descriptions of a spec's options, in JSON Schema or in forms."""


def load_command(name: str) -> Any:
    identifier = "import_" if name == "import" else name.replace("-", "_")
    try:
        module = import_module(f"rowtailor.cli.{_MODULES.get(name, identifier)}")
    except ModuleNotFoundError as error:
        if name in ("serve", "users"):
            raise missing_extra("web", "The console") from error
        raise
    command = getattr(module, identifier)
    if isinstance(command, typer.Typer):
        return get_command(command)
    single = typer.Typer(add_completion=False, rich_markup_mode=None)
    single.command(name)(command)
    return get_command(single)


class _LazyGroup(TyperGroup):
    """Lists placeholders for the commands, and swaps the real one in when it is called."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name, short_help=s) for name, s in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyGroup,
    help="Capture a database's changes, shape them as a spec says, and deliver them.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"rowtailor {version('rowtailor')}")
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks and more logs.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _preload(name: str) -> None:
    """Import a command quickly: with no garbage collection, and no descriptions of options."""
    gc.disable()
    import_module("rowtailor.options").skip_descriptions()
    load_command(name)
    gc.freeze()
    gc.enable()


def main() -> None:
    # --debug is removed here, so that it works both before and after the subcommand.
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    is_debug = "--debug" in sys.argv[1:]
    start_logging(is_debug)
    try:
        if arguments and arguments[0] in COMMANDS.keys() - _SHOW_DESCRIPTIONS:
            _preload(arguments[0])
        app(arguments, prog_name="rowtailor")
    except Exception as error:
        if is_debug:
            raise
        show_failure(error)
        # If standard output is broken, Python would fail again when it flushes it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
