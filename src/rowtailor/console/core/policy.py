"""The admin's policy: what specs may access, and when alerts fire."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select

from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console
from rowtailor.console.core.tables import settings
from rowtailor.diagnostics import RowtailorError
from rowtailor.options import Name, Options

# Exactly one server. Drivers also accept a list or a socket path as a host, which a policy's glob
# must not match.
ADDRESS = re.compile(r"([\w.-]+|[0-9a-fA-F:.]+(%\w+)?):\d{1,5}", flags=re.ASCII)


def _require_address_glob(pattern: str) -> str:
    if not ADDRESS.fullmatch(pattern.replace("*", "1")):
        raise ValueError("Write host:port, such as db.example.com:5432 or *.example.com:*")
    return pattern.lower()


def _require_absolute(folder: str) -> str:
    if not Path(folder).is_absolute() or "\0" in folder:
        raise ValueError("Write the folder's whole path, starting with /")
    return folder


class Policy(Options):
    """By default a spec reaches nothing but its own folder."""

    hosts: list[Annotated[str, AfterValidator(_require_address_glob)]] = Field(default=[])
    """The servers that specs may connect to, as `host:port`. Globs work."""
    variables: list[Name] = Field(default=[])
    """The console's environment variables that specs may use as secrets. Globs work."""
    folders: list[Annotated[str, AfterValidator(_require_absolute)]] = Field(default=[])
    """Where specs may read and write files, besides each pipeline's own folder."""
    advanced: list[Name] = Field(default=[])
    """The raw Debezium properties that specs may set. Globs work."""
    allows_custom_steps: bool = False
    """Whether experts may deploy custom steps and sinks, which can do all that the console can."""
    lag_alert_bytes: Annotated[int, Field(gt=0)] = 100_000_000
    """A pipeline that is further behind than this is lagging."""
    lag_alert_offsets: Annotated[int, Field(gt=0)] = 100_000
    """The same for Kafka, in records."""
    lag_alert_seconds: Annotated[int, Field(gt=0)] = 300
    """The same for MongoDB."""
    wal_alert_bytes: Annotated[int, Field(gt=0)] = 1_000_000_000
    """A slot that retains more WAL than this fires an alert."""

    def unlisted_hosts(self, addresses: Iterable[str]) -> list[str]:
        return [a for a in addresses if not (ADDRESS.fullmatch(a) and is_listed(a, self.hosts))]


def is_listed(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def to_exact_hosts(hosts: Sequence[str]) -> list[str]:
    if not all(map(ADDRESS.fullmatch, hosts)):
        raise RowtailorError("This is not the address of one server.", "Write it as host:port.")
    return [host.lower() for host in hosts]


def load_policy(console: Console) -> Policy:
    stored = console.store.scalar(select(settings.c.value).where(settings.c.name == "policy"))
    return Policy.model_validate_json(stored or "{}")


@action(Role.VIEWER)
def get_policy(actor: Actor) -> Policy:
    """What specs may reach."""
    return load_policy(actor.console)


@action(Role.ADMIN, changes=True)
def set_policy(actor: Actor, policy: Policy) -> Policy:
    """Replace the policy. A pipeline that it no longer allows is stopped at the next poll."""
    actor.console.store.put(settings, name="policy", value=policy.model_dump_json())
    return policy


@action(Role.ADMIN)
def allow_hosts(actor: Actor, hosts: Sequence[str]) -> Policy:
    """Add servers to the policy, each as `host:port`."""
    policy = load_policy(actor.console)
    listed = [*policy.hosts, *policy.unlisted_hosts(to_exact_hosts(hosts))]
    return set_policy(actor, policy.model_copy(update={"hosts": listed}))
