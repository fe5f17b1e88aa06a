"""Loads stored versions, and the deployments that say which version is live where."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import ColumnElement, Table, select

from rowtailor.analysis.changes import Change
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.errors import NotFound, Problem
from rowtailor.console.core.tables import deployments, versions
from rowtailor.events.table import TableSchema
from rowtailor.formats.schema_file import parse_schema_file

Origin = Literal["draft", "promotion", "rollback"]
Status = Literal["pending", "rejected", "deployed"]


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a deploy would do."""

    environment: str
    origin: Origin
    from_version: int | None
    """The version that is promoted or rolled back to."""
    replaces: int | None
    """The version that is live there, which `diff` and `changes` compare with."""
    text: str
    diff: str
    problems: list[Problem]
    """What preflight found. An error blocks the deploy."""
    changes: list[Change]
    """What consumers will notice."""
    needs_approval: bool
    fingerprint: str
    """Pass this to `deploy` as `seen`, to confirm that exactly this proposal was reviewed."""

    @property
    def is_blocked(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)


@dataclass(frozen=True, slots=True)
class Version:
    pipeline: str
    number: int
    environment: str
    author: str
    created_at: datetime
    note: str
    proposal: Proposal
    status: Status
    reviewer: str | None
    comment: str | None

    @property
    def instance(self) -> Instance:
        return Instance(self.pipeline, self.environment)


@dataclass(frozen=True, slots=True)
class Deployment:
    pipeline: str
    environment: str
    version: int
    previous_version: int | None
    """The version to roll back to."""
    is_paused: bool
    deployed_at: datetime

    @property
    def instance(self) -> Instance:
        return Instance(self.pipeline, self.environment)


def belongs_to(table: Table, instance: Instance) -> ColumnElement[bool]:
    return (table.c.pipeline == instance.pipeline) & (table.c.environment == instance.environment)


def load_versions(console: Console, *which: ColumnElement[bool]) -> list[Version]:
    columns = [column for column in versions.c if column.name != "schemas"]
    query = select(*columns).where(*which).order_by(versions.c.pipeline, versions.c.number.desc())
    return console.store.all(Version, query)


def load_version(console: Console, pipeline: str, number: int) -> Version:
    which = (versions.c.pipeline == pipeline) & (versions.c.number == number)
    for version in load_versions(console, which):
        return version
    raise NotFound(f'"{pipeline}" has no version {number}.', "List its versions.")


def load_schemas_of(console: Console, version: Version) -> list[TableSchema]:
    """The tables as they were discovered when the version was made."""
    query = select(versions.c.schemas).filter_by(pipeline=version.pipeline, number=version.number)
    return parse_schema_file(console.store.scalar(query), version.pipeline)


def load_deployments(console: Console, *which: ColumnElement[bool]) -> list[Deployment]:
    query = deployments.select().where(*which).order_by(*deployments.primary_key)
    return console.store.all(Deployment, query)


def load_deployment(console: Console, instance: Instance) -> Deployment:
    for deployment in load_deployments(console, belongs_to(deployments, instance)):
        return deployment
    cause = f'"{instance.pipeline}" is not deployed in {instance.environment}.'
    raise NotFound(cause, "Deploy it first.")


def load_live_version(console: Console, instance: Instance) -> Version:
    return load_version(console, instance.pipeline, load_deployment(console, instance).version)


def find_live_version(console: Console, instance: Instance) -> Version | None:
    with suppress(NotFound):
        return load_live_version(console, instance)
    return None
