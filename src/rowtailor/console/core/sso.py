"""Single sign-on: which account and role an identity provider's claims stand for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from rowtailor.console.core.access import Role, record, require_storable
from rowtailor.console.core.accounts import USER_NAME, start_session
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict, Denied
from rowtailor.console.core.tables import credentials, users

_NAME_CLAIMS = ("preferred_username", "email")


@dataclass(frozen=True, slots=True)
class Provider:
    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    role_claim: str
    roles: Sequence[tuple[Role, str]]
    """Each role, with a value of the claim that gives it."""
    scope: str


def log_in_by_claims(console: Console, provider: Provider, claims: Mapping[str, Any]) -> str:
    """Start a session for the claims of an ID token that is valid, and return its token."""
    # People can often change their name at the provider, so only the subject says who they are.
    subject = f"{provider.issuer} {claims['sub']}"
    require_storable({"sub": subject})
    store = console.store
    known = store.scalar(select(users.c.name).where(users.c.subject == subject))
    name, role = known or _name_of(claims), _role_of(provider, claims)
    if known:
        # Someone whose role is withdrawn must no longer be listed or counted as an admin.
        store.execute(users.update().filter_by(name=known).values(role=role or Role.VIEWER))
    if role is None:
        if known:
            store.execute(credentials.delete().filter_by(user=known))
        record(console, known or "(unknown)", "log_in_by_sso", "denied", {"name": name})
        raise Denied(
            f'The claim "{provider.role_claim}" gives you no role in this console.',
            "Ask an admin of your identity provider.",
        )
    if not known:
        _add_user(console, name, role, subject)
    record(console, name, "log_in_by_sso", "done", {"role": role})
    return start_session(console, name)


def _add_user(console: Console, name: str, role: Role, subject: str) -> None:
    try:
        console.store.add_named(users, name, role=role, password_hash="", subject=subject)
    except Conflict:
        record(console, "(unknown)", "log_in_by_sso", "denied", {"name": name})
        fix = "If it is yours, log in with its password, or ask an admin to remove it."
        raise Denied(f'Another account has the name "{name}".', fix) from None


def _name_of(claims: Mapping[str, Any]) -> str:
    """A provider allows any text as a name, and its users often cannot change theirs."""
    given = (str(claims.get(each) or "") for each in _NAME_CLAIMS)
    from_subject = re.sub(r"\W", "_", str(claims["sub"]), flags=re.ASCII)[-100:]
    return next(filter(USER_NAME.fullmatch, given), from_subject)


def _role_of(provider: Provider, claims: Mapping[str, Any]) -> Role | None:
    found: Any = claims
    # A claim's own name may hold dots, as a URL does.
    path = (
        [provider.role_claim] if provider.role_claim in claims else provider.role_claim.split(".")
    )
    for part in path:
        found = found.get(part) if isinstance(found, Mapping) else None
    values = found if isinstance(found, list) else [found]
    given = (role for role, value in provider.roles if value in values)
    return max(given, key=list(Role).index, default=None)
