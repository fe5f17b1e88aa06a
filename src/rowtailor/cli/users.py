"""`rowtailor users`."""

import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from rowtailor.cli.console import DatabaseUrl, DataDir, open_console
from rowtailor.console.core import accounts
from rowtailor.console.core.access import Role, host_admin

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
    admin = host_admin(open_console(data_dir, database_url))
    chosen = Role(role or ("viewer" if accounts.has_accounts(admin.console) else "admin"))
    accounts.add_user(admin, name, _read_password(), chosen)
    typer.echo(f"Added {name}, with the role {chosen}.", err=True)


@users.command("list")
def list_(data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """List the accounts and their roles.

    Example: rowtailor users list
    """
    admin = host_admin(open_console(data_dir, database_url))
    for user in accounts.list_users(admin):
        typer.echo(f"{user.name}\t{user.role}")


@users.command()
def password(name: UserName, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Give a user a new password, and end that user's sessions and tokens.

    Example: rowtailor users password ines
    """
    admin = host_admin(open_console(data_dir, database_url))
    accounts.reset_password(admin, name, _read_password())


@users.command()
def remove(name: UserName, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Remove an account.

    Example: rowtailor users remove ines
    """
    admin = host_admin(open_console(data_dir, database_url))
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
    admin = host_admin(open_console(data_dir, database_url))
    typer.echo(accounts.create_token(replace(admin, name=name), label).token)


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    return sys.stdin.readline().rstrip("\r\n")
