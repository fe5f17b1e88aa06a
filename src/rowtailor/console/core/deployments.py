"""The state and metrics of deployments, and the actions that pause and remove them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from time import monotonic, sleep

from sqlalchemy import select

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.registry import load_connector
from rowtailor.console.core import tables
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.admission import admit, spec_of
from rowtailor.console.core.alerts import Alert, load_open_alerts
from rowtailor.console.core.connections import Connection, connection_in, without_adopt
from rowtailor.console.core.console import Capture, Console, Health, Instance, Measurement, State
from rowtailor.console.core.drafts import Draft, get_draft
from rowtailor.console.core.environments import Environment
from rowtailor.console.core.errors import Conflict, Denied
from rowtailor.console.core.history import (
    Deployment,
    belongs_to,
    load_deployment,
    load_deployments,
    load_live_version,
    load_versions,
)
from rowtailor.console.core.tables import metrics, now, pipelines
from rowtailor.runtime.dead_letters.commands import discard_dead_letters, list_dead_letters
from rowtailor.runtime.dead_letters.record import DeadLetter
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

METRICS_RETENTION = timedelta(hours=6)
_PAUSE_TIMEOUT_S = 45


@dataclass(frozen=True, slots=True)
class Overview:
    deployment: Deployment
    state: State
    last_error: str | None
    latest: Measurement | None
    alerts: list[Alert]
    """The open alerts."""
    last_error_at: datetime | None
    capture: Capture


@dataclass(frozen=True, slots=True)
class PipelineSummary:
    name: str
    author: str
    updated_at: datetime
    overviews: list[Overview]
    """One for each environment that it is deployed in."""
    pending_approvals: int


@action(Role.VIEWER)
def list_pipelines(actor: Actor) -> list[PipelineSummary]:
    """Every pipeline, and how it is doing in each environment."""
    console = actor.console
    overviews = defaultdict(list)
    for overview in _overviews(console, load_deployments(console)):
        overviews[overview.deployment.pipeline].append(overview)
    waiting = load_versions(console, tables.versions.c.status == "pending")
    pending = Counter(version.pipeline for version in waiting)
    return [
        PipelineSummary(d.name, d.author, d.updated_at, overviews[d.name], pending[d.name])
        for d in console.store.all(Draft, pipelines.select().order_by(pipelines.c.name))
    ]


@action(Role.VIEWER)
def list_overviews(actor: Actor, pipeline: str) -> list[Overview]:
    """How a pipeline is doing in each environment that it is deployed in."""
    get_draft(actor, pipeline)
    its_own = load_deployments(actor.console, tables.deployments.c.pipeline == pipeline)
    return _overviews(actor.console, its_own)


@action(Role.VIEWER)
def read_metrics(
    actor: Actor, pipeline: str, environment: str, minutes: int = 60
) -> list[Measurement]:
    """Throughput, lag and retained WAL, oldest first. Six hours are kept."""
    instance = load_deployment(actor.console, Instance(pipeline, environment)).instance
    since = now() - min(timedelta(minutes=minutes), METRICS_RETENTION)
    query = metrics.select().where(belongs_to(metrics, instance), metrics.c.at > since)
    return actor.console.store.all(Measurement, query.order_by(metrics.c.at))


@action(Role.VIEWER)
def get_connection(actor: Actor, pipeline: str, environment: str) -> Connection:
    """The connection that a pipeline has in an environment, and that a promotion keeps."""
    live = load_live_version(actor.console, Instance(pipeline, environment))
    return connection_in(without_adopt(live.proposal.text))


@action(Role.EDITOR, changes=True)
def pause(actor: Actor, pipeline: str, environment: str) -> None:
    """Stop after the current batch. The slot keeps every change, and so retains WAL."""
    _set_paused(actor.console, Instance(pipeline, environment), True)


@action(Role.EDITOR, changes=True)
def resume(actor: Actor, pipeline: str, environment: str) -> None:
    """Start again, from where it stopped."""
    _set_paused(actor.console, Instance(pipeline, environment), False)


@action(Role.EDITOR, changes=True)
def start_over(actor: Actor, pipeline: str, environment: str) -> None:
    """Drop the slot and forget the position, as `rowtailor reset` does. A new snapshot follows.

    Changes that are not yet delivered are lost. Where deploys need approval, this needs an admin.
    """
    console = actor.console
    live = load_deployment(console, Instance(pipeline, environment))
    is_guarded = console.store.named(Environment, tables.environments, environment).needs_approval
    if is_guarded and actor.role is not Role.ADMIN:
        raise Denied(f"In {environment}, starting over needs the role admin.", "Ask an admin.")
    spec = load_live_spec(console, live.instance)
    console.stop_verifying(live.instance)
    _set_paused(console, live.instance, True)
    try:
        deadline_s = monotonic() + _PAUSE_TIMEOUT_S
        while _state_of(console, load_deployment(console, live.instance)) != "paused":
            if monotonic() > deadline_s:
                raise Conflict(f'"{pipeline}" has not stopped yet.', "Pause it, and try again.")
            sleep(0.1)
        source, settings = pipeline_of(spec, console.state(live.instance))
        with settings.state.store.locked():
            load_connector(source, settings).drop_created()
            settings.state.clear()
    finally:
        _set_paused(console, live.instance, live.is_paused)


@action(Role.ADMIN, changes=True)
def undeploy(actor: Actor, pipeline: str, environment: str, keep_slot: bool = False) -> None:
    """Take a paused pipeline out of an environment, with its slot and publication.

    Its position and its dead letters go too. Use `keep_slot` if the source cannot be reached any
    more: nothing is then dropped there.
    """
    console = actor.console
    live = load_deployment(console, Instance(pipeline, environment))
    if _state_of(console, live) != "paused":
        raise Conflict(f'"{pipeline}" is not paused in {environment}.', "Pause it first.")
    state = PipelineState(console.state(live.instance))
    with state.store.locked():
        if not keep_slot:
            spec = load_live_spec(console, live.instance)
            # A Kafka source keeps its dead letters in a topic, not in the state directory.
            own = [each.id for each in own_dead_letters(spec, state.path)]
            discard_dead_letters(spec, state.path, own)
            source, settings = pipeline_of(spec, state.path)
            load_connector(source, settings).drop_created()
        state.clear()
        with console.store.transaction() as transaction:
            for table in (tables.deployments, tables.alerts, metrics):
                transaction.execute(table.delete().where(belongs_to(table, live.instance)))
        console.clear(live.instance)


@action(Role.EDITOR, changes=True)
def delete_pipeline(actor: Actor, pipeline: str) -> None:
    """Delete a pipeline that is deployed nowhere, with its versions. Its files stay."""
    store = actor.console.store
    if place := store.scalar(select(tables.deployments.c.environment).filter_by(pipeline=pipeline)):
        raise Conflict(f'"{pipeline}" is deployed in {place}.', "Have an admin undeploy it first.")
    store.remove(pipelines, pipeline)


def load_live_spec(console: Console, instance: Instance) -> Spec:
    """The live spec with its secrets filled in. Raises if the policy no longer allows it."""
    version = load_live_version(console, instance)
    return admit(console, instance, spec_of(console, version)).with_secrets()


def own_dead_letters(spec: Spec, state_dir: Path) -> Iterator[DeadLetter]:
    """Oldest first. Skips those of another deployment that shares the dead-letter topic."""
    for letter in list_dead_letters(spec, state_dir):
        owner = letter.owner
        if owner is None or (owner.pipeline, owner.environment) == (spec.name, spec.environment):
            yield letter


def _set_paused(console: Console, instance: Instance, is_paused: bool) -> None:
    load_deployment(console, instance)
    change = tables.deployments.update().where(belongs_to(tables.deployments, instance))
    console.store.execute(change.values(is_paused=is_paused))


def _overviews(console: Console, deployments: list[Deployment]) -> list[Overview]:
    alerts = defaultdict(list)
    for alert in load_open_alerts(console):
        alerts[Instance(alert.pipeline, alert.environment)].append(alert)
    overviews = []
    for each in deployments:
        health = console.health.get(each.instance, Health())
        error, at = health.last_error, health.last_error_at
        # A failed pipeline's own error says more than the poll's.
        if health.source_error and not health.failures:
            error, at = health.source_error, health.latest.at if health.latest else None
        state, own = _state_of(console, each), alerts[each.instance]
        overviews.append(Overview(each, state, error, health.latest, own, at, health.capture))
    return overviews


def _state_of(console: Console, deployment: Deployment) -> State:
    """Until the supervisor has acted on a change, report the pipeline as starting or stopping."""
    health = console.health.get(deployment.instance)
    if deployment.is_paused:
        return "paused" if health is None or health.state == "paused" else "stopping"
    if health is None or health.state == "paused" or health.version != deployment.version:
        return "starting"
    return "failed" if health.state == "starting" and health.failures else health.state
