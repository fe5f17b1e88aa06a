"""`rowtailor users`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rowtailor.cli.console import DatabaseUrl, DataDir, open_console

if TYPE_CHECKING:
    from rowtailor.console.core.access import Actor

users = typer.Typer(
    name="users",
    help="Manage the console's accounts.\n\nExample: rowtailor users add ines",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)

UserName = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.")]


@users.command()
def add(
    name: UserName,
    role: Annotated[
        Literal["viewer", "editor", "expert", "admin"] | None,
        typer.Option(help="Default: admin for the first account, and viewer after that."),
    ] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Make an account. The password is asked for, or read from standard input.

    Example: rowtailor users add ines --role editor
    """
    admin = _open(data_dir, database_url)

    from rowtailor.console.core import accounts
    from rowtailor.console.core.access import Role

    chosen = Role(role or ("viewer" if accounts.has_accounts(admin.console) else "admin"))
    accounts.add_user(admin, name, _read_password(), chosen)
    typer.echo(f"Added {name}, with the role {chosen}.", err=True)


@users.command("list")
def list_(data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """List the accounts and their roles.

    Example: rowtailor users list
    """
    admin = _open(data_dir, database_url)

    from rowtailor.console.core import accounts

    for user in accounts.list_users(admin):
        typer.echo(f"{user.name}\t{user.role}")


@users.command()
def password(name: UserName, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Give a user a new password, and end that user's sessions and tokens.

    Example: rowtailor users password ines
    """
    admin = _open(data_dir, database_url)

    from rowtailor.console.core import accounts

    accounts.reset_password(admin, name, _read_password())


@users.command()
def remove(name: UserName, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Remove an account.

    Example: rowtailor users remove ines
    """
    admin = _open(data_dir, database_url)

    from rowtailor.console.core import accounts

    accounts.remove_user(admin, name)


@users.command()
def token(
    name: UserName,
    label: Annotated[str, typer.Option(help="What it is for.")] = "command line",
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Print a new API token that acts as a user.

    Example: rowtailor users token ines --label ci
    """
    admin = _open(data_dir, database_url)

    from rowtailor.console.core import accounts

    user = accounts.get_me(replace(admin, name=name))
    typer.echo(accounts.create_token(replace(admin, name=user.name), label).token)


def _open(data_dir: Path | None, database_url: str | None) -> "Actor":
    console = open_console(data_dir, database_url)

    from rowtailor.console.core.access import host_admin

    return host_admin(console)


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
