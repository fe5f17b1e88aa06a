"""Stored secrets. A spec names one as `{env: SECRET_NAME}`, and no action returns its value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from sqlalchemy import Text, cast, select

from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Denied
from rowtailor.console.core.policy import allow_hosts, load_policy, to_exact_hosts
from rowtailor.console.core.tables import now, secrets, versions
from rowtailor.diagnostics import RowtailorError

# A secret is passed to its pipeline as an environment variable. The prefix keeps its name from
# being one that has a meaning, such as PATH.
PREFIX = "SECRET_"


@dataclass(frozen=True, slots=True)
class StoredSecret:
    name: str
    hosts: list[str]
    """Each `host:port` that it may be sent to. With none, as for a salt, it is never sent."""
    author: str
    updated_at: datetime


def to_secret_name(*words: str) -> str:
    """A name for a secret, such as SECRET_SHOP_PRODUCTION_PASSWORD."""
    return PREFIX + re.sub(r"[^A-Z0-9]", "_", "_".join(words).upper())


def load_secrets(console: Console) -> dict[str, StoredSecret]:
    query = secrets.select().where(secrets.c.name.startswith(PREFIX)).order_by(secrets.c.name)
    return {secret.name: secret for secret in console.store.all(StoredSecret, query)}


def reveal(console: Console, name: str) -> str | None:
    encrypted = console.store.scalar(select(secrets.c.encrypted).where(secrets.c.name == name))
    return None if encrypted is None else console.decrypt(encrypted)


def store_secret(
    console: Console, author: str, name: str, value: str, hosts: Sequence[str] = ()
) -> None:
    row = {"encrypted": console.encrypt(value), "hosts": hosts, "author": author}
    console.store.put(secrets, name=name, updated_at=now(), **row)


@action(Role.EDITOR)
def list_secrets(actor: Actor) -> list[StoredSecret]:
    """The secrets' names, and where each may be sent."""
    return list(load_secrets(actor.console).values())


@action(Role.EDITOR, changes=True)
def put_secret(actor: Actor, name: str, value: str, hosts: Sequence[str] = ()) -> StoredSecret:
    """Store or replace a secret, for each `host:port` that it may be sent to.

    The policy must list these hosts. If the user is an admin, missing ones are added to it.
    """
    _require_valid(name, value)
    hosts = to_exact_hosts(hosts)
    _require_ownership(actor, name)
    if new := load_policy(actor.console).unlisted_hosts(hosts):
        if not actor.may(allow_hosts):
            raise Denied(f"The policy does not list {new[0]}.", "Ask an admin to allow this host.")
        allow_hosts(actor, new)
    store_secret(actor.console, actor.name, name, value, hosts)
    return actor.console.store.named(StoredSecret, secrets, name)


@action(Role.EDITOR, changes=True, is_frequent=True, audits=lambda stored: {"name": stored.name})
def add_secret(
    actor: Actor, name: str, value: str, hosts: Sequence[str] = (), replaces: str | None = None
) -> StoredSecret:
    """Store a secret that is still being typed. If `name` is taken, a number is added to it.

    It takes the place of `replaces` if that is one's own and no version names it. The policy is
    left as it is, and the secret goes to none of `hosts` until the policy lists it.
    """
    console, stored = actor.console, load_secrets(actor.console)
    _require_valid(name, value)
    own = stored.get(replaces or "")
    if own and own.author == actor.name and not _is_in_a_version(console, own.name):
        name = own.name
    else:
        names = (f"{name}_{number}" if number > 1 else name for number in count(1))
        name = next(each for each in names if each not in stored)
    store_secret(console, actor.name, name, value, to_exact_hosts(hosts))
    return console.store.named(StoredSecret, secrets, name)


@action(Role.ADMIN, changes=True)
def delete_secret(actor: Actor, name: str) -> None:
    """Delete a secret. Pipelines that use it are stopped."""
    actor.console.store.remove(secrets, name)


def _require_valid(name: str, value: str) -> None:
    if not re.fullmatch(PREFIX + "[A-Z0-9_]{1,200}", name):
        fix = f"Start with {PREFIX}, and use capitals, digits and underscores."
        raise RowtailorError("This cannot be a secret's name.", fix)
    if not 0 < len(value) <= 16_384:
        raise RowtailorError("A secret has 1 to 16,384 characters.", "Check what was pasted.")


def _is_in_a_version(console: Console, name: str) -> bool:
    names_it = cast(versions.c.proposal, Text).contains(name, autoescape=True)
    return console.store.scalar(select(versions.c.number).where(names_it).limit(1)) is not None


def _require_ownership(actor: Actor, name: str) -> None:
    stored = load_secrets(actor.console).get(name)
    if stored and stored.author != actor.name and actor.role is not Role.ADMIN:
        cause = f"{stored.author} stored {name}, and only they or an admin may replace it."
        raise Denied(cause, "Choose another name.")
