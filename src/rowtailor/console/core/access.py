"""Roles, and the decorator that checks an action's role and records it in the audit log."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, cast

from sqlalchemy import ColumnElement, select

from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Denied, NotLoggedIn
from rowtailor.console.core.tables import audit, credentials, now, users
from rowtailor.diagnostics import RowtailorError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Outcome = Literal["done", "denied", "failed"]

# Only arguments of these names reach the audit log, so that no password or spec does.
_AUDITED = {
    *("name", "pipeline", "environment", "version", "template", "role", "label", "token_id"),
    *("hosts", "policy", "needs_approval", "table", "ids", "sink", "repair", "keep_slot"),
}
_REPEAT_INTERVAL = timedelta(minutes=1)


class Role(StrEnum):
    """Each role includes the rights of those before it."""

    VIEWER = "viewer"
    EDITOR = "editor"
    EXPERT = "expert"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


@dataclass(slots=True)
class Actor:
    """Who is acting, and on which console."""

    console: Console = field(repr=False)
    name: str
    role: Role
    credential: str | None
    """The id of the session or token. None for a command that is run on the host.

    An open page is given the new one when its user logs in again.
    """

    def may(self, action: Callable[..., Any]) -> bool:
        """For hiding a button. The action checks again when it is called."""
        return self.role.includes(REQUIRED_ROLES[action])


REQUIRED_ROLES: dict[Callable[..., Any], Role] = {}
"""The lowest role that may call each action."""

Action = Callable[Concatenate[Actor, Arguments], Result]


def host_admin(console: Console) -> Actor:
    """The actor for CLI commands. Anyone who can read the console's folder has full access."""
    return Actor(console, "(command line)", Role.ADMIN, None)


def find_actor(console: Console, which: ColumnElement[bool]) -> Actor:
    is_current = credentials.c.expires_at.is_(None) | (credentials.c.expires_at > now())
    query = select(credentials.c.id, users.c.name, users.c.role).join(users)
    with console.store.transaction() as transaction:
        if found := transaction.execute(query.where(which, is_current)).first():
            return Actor(console, found.name, Role(found.role), found.id)
    raise NotLoggedIn("You are not logged in.", "Log in, or send a token that is not revoked.")


def action(
    role: Role,
    *,
    changes: bool = False,
    is_frequent: bool = False,
    audits: Callable[[Any], Mapping[str, Any]] = lambda result: {},
) -> Callable[[Action[Arguments, Result]], Action[Arguments, Result]]:
    """Require `role` or a higher one. Refusals are audited, and with `changes` every call is.

    An action that `is_frequent` is called at each keystroke, and audited once a minute. `audits`
    picks what the log should also say from the action's result.
    """

    def guard(function: Action[Arguments, Result]) -> Action[Arguments, Result]:
        signature = inspect.signature(function)

        @wraps(function)
        def guarded(actor: Actor, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            given = signature.bind(actor, *args, **kwargs).arguments
            # An open page keeps its actor after a logout or a change of role, so look it up again.
            if actor.credential is not None:
                actor = find_actor(actor.console, credentials.c.id == actor.credential)
            require_storable(given)
            outcome: Outcome = "failed"
            details = {name: value for name, value in given.items() if name in _AUDITED}
            try:
                if not actor.role.includes(role):
                    cause = f"This needs the role {role}, and yours is {actor.role}."
                    raise Denied(cause, "Ask an admin.")
                result = function(actor, *args, **kwargs)
                outcome = "done"
                details |= audits(result)
                return result
            except Denied:
                outcome = "denied"
                raise
            finally:
                if changes or outcome == "denied":
                    write = record_once if is_frequent else record
                    write(actor.console, actor.name, function.__name__, outcome, details)

        REQUIRED_ROLES[guarded] = role
        return cast("Action[Arguments, Result]", guarded)

    return guard


def record(
    console: Console, user: str, action: str, outcome: Outcome, details: Mapping[str, Any]
) -> None:
    console.store.add(audit, user=user, action=action, outcome=outcome, details=details)


def record_once(
    console: Console, user: str, action: str, outcome: Outcome, details: Mapping[str, Any]
) -> None:
    """Like `record`, unless the log has the same entry from the last minute."""
    query = select(audit.c.details).filter_by(user=user, action=action, outcome=outcome)
    with console.store.transaction() as transaction:
        recent = transaction.scalars(query.where(audit.c.at > now() - _REPEAT_INTERVAL)).all()
    if details not in recent:
        record(console, user, action, outcome, details)


def require_storable(arguments: Mapping[str, Any]) -> None:
    """Refuse text and numbers that the console's database cannot hold."""
    for name, value in arguments.items():
        if isinstance(value, dict | list):
            for part in [*value, *value.values()] if isinstance(value, dict) else value:
                require_storable({name: part})
        if isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
            raise RowtailorError(f"`{name}` holds a character that is not text.", "Take it out.")
        if isinstance(value, int) and not 0 <= value < 2**31:
            raise RowtailorError(f"`{name}` is out of range.", "Check the number.")


def require_name(name: str) -> None:
    """Names are used in URLs and as folder names."""
    if not re.fullmatch(r"\w[\w.-]{0,49}", name, flags=re.ASCII):
        fix = "Use up to 50 letters, digits, dots, dashes and underscores."
        raise RowtailorError(f'"{name[:60]}" cannot be a name.', fix)
