"""`rowtailor demo`."""

from typing import Annotated

import typer

from rowtailor.demo.tour import run_demo
from rowtailor.diagnostics import missing_extra


def demo(
    console: Annotated[
        bool, typer.Option("--console", help="Open the console on it, until Ctrl-C.")
    ] = False,
    port: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="The console's port. Default: any.",
            show_default=False,
        ),
    ] = 0,
) -> None:
    """Run a pipeline on a throwaway PostgreSQL, and show the result.

    PostgreSQL is taken from PATH, or else installed in Rowtailor's cache.

    Example: rowtailor demo --console
    """
    if not console:
        run_demo()
        return
    try:
        from rowtailor.console.web import server
        from rowtailor.demo.console import POLL_INTERVAL_S, demo_console
    except ModuleNotFoundError as error:
        raise missing_extra("web", "The console") from error
    with demo_console() as running:
        server.serve(running, port=port, poll_interval_s=POLL_INTERVAL_S)
