"""Environments. In each, a pipeline has its own connection, slot, state and files."""

from dataclasses import dataclass

from sqlalchemy import select

from rowtailor.console.core.access import Actor, Role, action, require_name
from rowtailor.console.core.console import Console
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.tables import deployments, environments, versions


@dataclass(frozen=True, slots=True)
class Environment:
    name: str
    needs_approval: bool
    """Whether someone other than its author must approve each version."""


def load_environments(console: Console) -> list[Environment]:
    query = environments.select().order_by(environments.c.created_at, environments.c.name)
    return console.store.all(Environment, query)


@action(Role.VIEWER)
def list_environments(actor: Actor) -> list[Environment]:
    """Every environment. A draft that names none is deployed to the first."""
    return load_environments(actor.console)


@action(Role.ADMIN, changes=True)
def add_environment(actor: Actor, name: str, needs_approval: bool) -> Environment:
    """Add an environment, unless there is one of this name."""
    require_name(name)
    actor.console.store.add_named(environments, name, needs_approval=needs_approval)
    return Environment(name, needs_approval)


@action(Role.ADMIN, changes=True)
def put_environment(actor: Actor, name: str, needs_approval: bool) -> Environment:
    """Add an environment, or change whether it needs approval."""
    require_name(name)
    actor.console.store.put(environments, name=name, needs_approval=needs_approval)
    return Environment(name, needs_approval)


@action(Role.ADMIN, changes=True)
def delete_environment(actor: Actor, name: str) -> None:
    """Delete an environment in which nothing is deployed. Its pending versions are rejected."""
    store = actor.console.store
    if user := store.scalar(select(deployments.c.pipeline).filter_by(environment=name)):
        raise Conflict(f'"{user}" is deployed in {name}.', "Remove it from there first.")
    if [each.name for each in load_environments(actor.console)] == [name]:
        raise Conflict("This is the only environment.", "Add another first.")
    store.remove(environments, name)
    decision = {"status": "rejected", "reviewer": actor.name, "comment": f"{name} was deleted."}
    store.execute(versions.update().filter_by(environment=name, status="pending").values(decision))
