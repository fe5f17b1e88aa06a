"""Users, their logins and their API tokens."""

import re
import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from hashlib import sha256
from secrets import token_hex, token_urlsafe

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import ColumnElement, Delete, Update, func, select, true

from rowtailor.console.core.access import (
    Actor,
    Role,
    action,
    find_actor,
    record,
    record_once,
    require_storable,
)
from rowtailor.console.core.audit import AuditEntry
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Denied, NotFound, NotLoggedIn, RateLimited
from rowtailor.console.core.tables import audit, credentials, now, users
from rowtailor.diagnostics import RowtailorError

SESSION_LIFETIME = timedelta(hours=12)
MOST_SSO_TOKEN_DAYS = 30
USER_NAME = re.compile(r"\w[\w.@+-]{0,99}", flags=re.ASCII)
_MIN_PASSWORD_LENGTH = 10
_FREE_ATTEMPTS = 5
_MAX_WAIT_S = 300

_hasher = PasswordHasher()
# Passwords are checked one at a time, so that parallel guesses cannot get around the rate limit.
_checking_password = threading.Lock()


@dataclass(frozen=True, slots=True)
class User:
    name: str
    role: Role
    created_at: datetime
    subject: str | None = None
    """For an account that logs in by single sign-on: the issuer, and its id of the person."""


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    user: str
    label: str
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class NewToken:
    id: str
    token: str = field(repr=False)
    """It is shown only once, because only its digest is stored."""


def has_accounts(console: Console) -> bool:
    return console.store.scalar(select(users.c.name).limit(1)) is not None


def log_in(console: Console, name: str, password: str) -> str:
    """Start a session and return its token."""
    require_storable({"name": name, "password": password})
    _require_password(console, name, password)
    return start_session(console, name)


def start_session(console: Console, name: str) -> str:
    console.store.execute(credentials.delete().where(credentials.c.expires_at < now()))
    return _issue(console, name, None, SESSION_LIFETIME).token


def authenticate(console: Console, token: str) -> Actor:
    """Find whose session or API token this is."""
    return find_actor(console, credentials.c.digest == _digest(token))


@action(Role.VIEWER, changes=True)
def log_out(actor: Actor) -> None:
    """End the session, or revoke the token, that this call is made with."""
    actor.console.store.execute(credentials.delete().where(credentials.c.id == actor.credential))


@action(Role.VIEWER)
def get_me(actor: Actor) -> User:
    """The acting user."""
    return actor.console.store.named(User, users, actor.name)


@action(Role.VIEWER, changes=True)
def change_password(actor: Actor, old_password: str, new_password: str) -> None:
    """Change one's own password, and end one's other sessions."""
    _require_local(actor, actor.name)
    try:
        _require_password(actor.console, actor.name, old_password, "check_password")
    except NotLoggedIn:
        raise Denied("That is not your password.", "Try again, or ask an admin.") from None
    _set_password(actor, actor.name, new_password, credentials.c.label.is_(None))


@action(Role.ADMIN)
def list_users(actor: Actor) -> list[User]:
    """Every account."""
    return actor.console.store.all(User, users.select().order_by(users.c.name))


@action(Role.ADMIN, changes=True)
def add_user(actor: Actor, name: str, password: str, role: Role) -> User:
    """Make an account. The first must be an admin."""
    if not USER_NAME.fullmatch(name):
        fix = "Use up to 100 letters, digits and . _ - + @"
        raise RowtailorError(f'"{name[:100]}" cannot be a user\'s name.', fix)
    if role != Role.ADMIN and not has_accounts(actor.console):
        raise RowtailorError("The first account must be an admin.", "Leave the role out.")
    actor.console.store.add_named(users, name, role=Role(role), password_hash=_hash(password))
    return actor.console.store.named(User, users, name)


@action(Role.ADMIN, changes=True)
def set_role(actor: Actor, name: str, role: Role) -> None:
    """Change a user's role. It takes effect at once, even on pages that are open."""
    _require_local(actor, name)
    _change_user(actor, name, users.update().values(role=Role(role)))


@action(Role.ADMIN, changes=True)
def reset_password(actor: Actor, name: str, password: str) -> None:
    """Give a user a new password, and end that user's sessions and tokens."""
    _require_local(actor, name)
    _set_password(actor, name, password, true())


@action(Role.ADMIN, changes=True)
def remove_user(actor: Actor, name: str) -> None:
    """Remove an account, with its sessions and tokens."""
    _change_user(actor, name, users.delete())


@action(Role.VIEWER, changes=True, audits=lambda new: {"token_id": new.id})
def create_token(actor: Actor, label: str, days: int | None = None) -> NewToken:
    """Make an API token that acts as this user, for some days or until it is revoked."""
    if days is not None and not 1 <= days <= 3650:
        raise RowtailorError("A token lasts 1 to 3,650 days.", "Leave `days` out for no end.")
    if get_me(actor).subject:
        days = _limited_for_sso(actor, days)
    return _issue(actor.console, actor.name, label, timedelta(days) if days else None)


@action(Role.VIEWER)
def list_tokens(actor: Actor) -> list[Token]:
    """One's own API tokens. An admin sees everyone's."""
    query = credentials.select().where(_tokens_of(actor)).order_by(credentials.c.created_at)
    return actor.console.store.all(Token, query)


@action(Role.VIEWER, changes=True)
def revoke_token(actor: Actor, token_id: str) -> None:
    """Revoke one's own token. An admin may revoke anyone's."""
    deletion = credentials.delete().where(credentials.c.id == token_id, _tokens_of(actor))
    if not actor.console.store.execute(deletion):
        raise NotFound("You have no token with this id.", "List your tokens.")


def _require_local(actor: Actor, name: str) -> None:
    if actor.console.store.named(User, users, name).subject:
        cause = f"The role and the password of {name} are kept by the identity provider."
        raise RowtailorError(cause, "Change them there.")


def _limited_for_sso(actor: Actor, days: int | None) -> int:
    """The console learns that someone has left only when they next sign on."""
    label = select(credentials.c.label).where(credentials.c.id == actor.credential)
    if (days or 0) > MOST_SSO_TOKEN_DAYS or actor.console.store.scalar(label) is not None:
        cause = f"With single sign-on, a token lasts up to {MOST_SSO_TOKEN_DAYS} days."
        fix = "Sign on to make the next one, or ask an admin for an account with a password."
        raise RowtailorError(cause, fix)
    return days or MOST_SSO_TOKEN_DAYS


def _tokens_of(actor: Actor) -> ColumnElement[bool]:
    is_theirs = true() if actor.role is Role.ADMIN else credentials.c.user == actor.name
    return credentials.c.label.is_not(None) & is_theirs


def _issue(console: Console, user: str, label: str | None, life: timedelta | None) -> NewToken:
    new = NewToken(token_hex(8), f"rt_{token_urlsafe(32)}")
    row = {"id": new.id, "digest": _digest(new.token), "user": user, "label": label}
    console.store.add(credentials, **row, expires_at=life and now() + life)
    return new


def _digest(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _hash(password: str) -> str:
    if len(password) < _MIN_PASSWORD_LENGTH:
        fix = f"Use at least {_MIN_PASSWORD_LENGTH} characters."
        raise RowtailorError("This password is too short.", fix)
    return _hasher.hash(password)


@cache
def _dummy_hash() -> str:
    """Checked for an unknown name, so that response times do not reveal who has an account."""
    return _hash(token_urlsafe())


def _require_password(console: Console, name: str, password: str, purpose: str = "log_in") -> None:
    with _checking_password:
        known = console.store.scalar(select(users.c.password_hash).where(users.c.name == name))
        # An unknown name may be a password typed in the wrong field, so keep it out of the log.
        name = name if known else f"(unknown {_digest(name)[:4]})"
        _throttle_logins(console, name)
        try:
            _hasher.verify(known or _dummy_hash(), password)
        except VerificationError:
            record(console, name, purpose, "denied", {})
            raise NotLoggedIn("The name or the password is wrong.", "Try again.") from None
        record(console, name, purpose, "done", {})


def _throttle_logins(console: Console, name: str) -> None:
    """After a few wrong passwords in a row, each further one doubles the wait."""
    is_recent = (audit.c.user == name) & (audit.c.at > now() - timedelta(days=1))
    is_attempt = audit.c.action.in_(("log_in", "check_password"))
    query = audit.select().where(is_recent, is_attempt).order_by(audit.c.id.desc())
    attempts = console.store.all(AuditEntry, query.limit(20))
    misses = [*(attempt.outcome for attempt in attempts), "done"].index("done")
    if misses >= _FREE_ATTEMPTS:
        wait_s = min(5 * 2 ** (misses - _FREE_ATTEMPTS), _MAX_WAIT_S)
        if (left_s := wait_s - (now() - attempts[0].at).total_seconds()) > 0:
            record_once(console, name, "log_in_too_soon", "denied", {})
            raise RateLimited(
                "There were too many wrong passwords.", f"Wait {left_s + 1:.0f} seconds."
            )


def _set_password(actor: Actor, name: str, password: str, ended: ColumnElement[bool]) -> None:
    _change_user(actor, name, users.update().values(password_hash=_hash(password)))
    others = (credentials.c.user == name) & (credentials.c.id != actor.credential)
    actor.console.store.execute(credentials.delete().where(others, ended))


def _change_user(actor: Actor, name: str, change: Update | Delete) -> None:
    store = actor.console.store
    # With single sign-on, a console may have no admin to begin with.
    was_admin = store.named(User, users, name).role is Role.ADMIN
    admins = select(func.count()).where(users.c.role == Role.ADMIN)
    with store.transaction() as connection:
        connection.execute(change.where(users.c.name == name))
        if was_admin and not connection.scalar(admins):
            raise RowtailorError("This would leave no admin.", "Make another admin first.")
