"""The options of `rowtailor serve` for single sign-on."""

import os
from typing import Annotated
from urllib.parse import urlsplit

import typer

from rowtailor.console.core.access import Role
from rowtailor.console.core.sso import Provider
from rowtailor.options.tls import is_loopback

SECRET_VARIABLE = "ROWTAILOR_OIDC_CLIENT_SECRET"

Issuer = Annotated[
    str | None,
    typer.Option(metavar="URL", help=f"For single sign-on. The secret is in {SECRET_VARIABLE}."),
]
ClientId = Annotated[str, typer.Option(metavar="ID", help="The console's client at the issuer.")]
RoleClaim = Annotated[
    str, typer.Option(metavar="CLAIM", help="The ID token's claim that gives roles.")
]
Roles = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=VALUE", help="A value of that claim, and its role. Repeat it."),
]
Scope = Annotated[str, typer.Option(metavar="SCOPES", help="What to ask for beside `openid`.")]


def to_provider(
    issuer: str | None, client_id: str, role_claim: str, roles: list[str], scope: str
) -> Provider | None:
    # It leaves the environment, so that no spec can name it.
    secret = os.environ.pop(SECRET_VARIABLE, None)
    if issuer is None and not roles:
        return None
    if issuer is None or not roles:
        raise typer.BadParameter("Give --oidc-issuer and at least one --oidc-role together.")
    url = urlsplit(issuer)
    is_safe = url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))
    if not is_safe or not url.hostname or "@" in url.netloc:
        raise typer.BadParameter("Write --oidc-issuer as https://host/path, with no login.")
    pairs = [each.partition("=")[::2] for each in roles]
    if not all(role in list(Role) and value for role, value in pairs):
        raise typer.BadParameter(f"Write --oidc-role as ROLE=VALUE. Roles are {', '.join(Role)}.")
    given = [(Role(role), value) for role, value in pairs]
    return Provider(issuer.rstrip("/"), client_id, secret, role_claim, given, scope)
