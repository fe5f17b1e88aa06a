"""What `serve` and `users` share."""

from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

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


def open_console(data_dir: Path | None, database_url: str | None) -> Console:
    return Console(data_dir or user_data_path("rowtailor"), database_url)
