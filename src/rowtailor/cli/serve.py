"""`rowtailor serve`."""

import gc
import re
from typing import Annotated

import typer

from rowtailor.cli import sso
from rowtailor.cli.console import DatabaseUrl, DataDir, open_console
from rowtailor.console.web import server


def _to_origin(url: str | None) -> str | None:
    """The URL as a browser sends it in the Origin header."""
    if url is None:
        return None
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", url):
        raise typer.BadParameter("Write it as https://host or https://host:port, with no path.")
    return url.lower().removesuffix("/").removesuffix(":443" if url.startswith("https") else ":80")


def serve(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", callback=_to_origin, help="Its address behind a proxy."),
    ] = None,
    poll_seconds: Annotated[
        float, typer.Option(metavar="S", min=0.1, help="How often lag and tables are looked at.")
    ] = 10,
    oidc_issuer: sso.Issuer = None,
    oidc_client_id: sso.ClientId = "rowtailor",
    oidc_role_claim: sso.RoleClaim = "groups",
    oidc_role: sso.Roles = None,
    oidc_scope: sso.Scope = "profile email",
) -> None:
    """Run the console: its pages, its API and the pipelines that it has deployed.

    Example: rowtailor serve --port 8080
    """
    roles = oidc_role or []
    provider = sso.to_provider(oidc_issuer, oidc_client_id, oidc_role_claim, roles, oidc_scope)
    console = open_console(data_dir, database_url)
    # Collections would take most of the time that it takes to list thousands of tables.
    gc.freeze()
    gc.set_threshold(20_000)
    server.serve(console, host, port, public_url, poll_seconds, provider)
