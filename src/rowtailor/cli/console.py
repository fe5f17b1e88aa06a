"""What `serve` and `users` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowtailor.diagnostics import missing_extra

if TYPE_CHECKING:
    from rowtailor.console.core.console import Console

DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        envvar="ROWTAILOR_DATA_DIR",
        help="Where the console keeps its key, its state and its SQLite file."
        " Default: rowtailor in the user's data folder.",
    ),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="ROWTAILOR_DATABASE_URL",
        help="A PostgreSQL database to use in place of SQLite.",
    ),
]


def open_console(data_dir: Path | None, database_url: str | None) -> "Console":
    from platformdirs import user_data_path

    try:
        from rowtailor.console.core.console import Console
    except ModuleNotFoundError as error:
        raise missing_extra("web", "The console") from error
    return Console(data_dir or user_data_path("rowtailor"), database_url)
