"""An alert is raised once, is sent to the webhook once, and clears when its cause has gone."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Literal
from uuid import NAMESPACE_OID, uuid5

import httpx
from pydantic_core import to_jsonable_python
from sqlalchemy import exists, select

from rowtailor.console.core import secrets, tables
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.errors import Problem
from rowtailor.console.core.history import belongs_to
from rowtailor.console.core.tables import alerts, now
from rowtailor.diagnostics import RowtailorError

log = logging.getLogger(__name__)

Kind = Literal["transform", "stopped", "lagging", "wal_growing", "dead_letters", "set_aside"]
TITLES: dict[Kind, str] = {
    "transform": "Transform needs attention",
    "stopped": "Pipeline stopped",
    "lagging": "Pipeline is lagging",
    "wal_growing": "WAL is growing",
    "dead_letters": "Events were set aside",
    "set_aside": "A table is not captured",
}
# A webhook's URL often holds a token, so it is stored as a secret, under a name no spec can use.
_WEBHOOK = "webhook"
_MAX_LISTED = 200
_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class Cause:
    message: str
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Alert:
    id: int
    pipeline: str
    environment: str
    kind: Kind
    message: str
    problems: list[Problem]
    """For a `transform` alert, the steps that need fixing."""
    raised_at: datetime
    cleared_at: datetime | None
    sent_at: datetime | None
    send_error: str | None
    """Why the webhook has not taken it."""

    @property
    def title(self) -> str:
        return TITLES[self.kind]


@dataclass(frozen=True, slots=True)
class Webhook:
    host: str | None
    """None where there is no webhook. The rest of its URL is never shown."""
    updated_at: datetime | None = None
    error: str | None = None
    """Why it has not taken an alert that is open."""


@action(Role.VIEWER)
def list_alerts(actor: Actor, with_cleared: bool = False) -> list[Alert]:
    """The open alerts, and with `with_cleared` any others among the newest 200."""
    if not with_cleared:
        return load_open_alerts(actor.console)
    newest = select(alerts.c.id).order_by(alerts.c.id.desc()).limit(_MAX_LISTED)
    query = alerts.select().where(alerts.c.cleared_at.is_(None) | alerts.c.id.in_(newest))
    return actor.console.store.all(Alert, query.order_by(alerts.c.id.desc()))


@action(Role.ADMIN)
def get_webhook(actor: Actor) -> Webhook:
    """Where alerts are sent."""
    url = secrets.reveal(actor.console, _WEBHOOK)
    if url is None:
        return Webhook(None)
    stored = actor.console.store.named(secrets.StoredSecret, tables.secrets, _WEBHOOK)
    errors = (alert.send_error for alert in load_open_alerts(actor.console))
    return Webhook(httpx.URL(url).host, stored.updated_at, next(filter(None, errors), None))


@action(Role.ADMIN, changes=True)
def set_webhook(actor: Actor, url: str | None = None) -> Webhook:
    """Have each alert posted to this URL as JSON. Without a URL, remove the webhook."""
    if not url:
        actor.console.store.execute(tables.secrets.delete().filter_by(name=_WEBHOOK))
    elif _is_web_address(url):
        secrets.store_secret(actor.console, actor.name, _WEBHOOK, url)
    else:
        raise RowtailorError("This is not a web address.", "Start it with https:// and a host.")
    actor.console.store.execute(alerts.update().values(send_error=None))
    return get_webhook(actor)


def load_open_alerts(console: Console) -> list[Alert]:
    query = alerts.select().filter_by(cleared_at=None).order_by(alerts.c.id.desc())
    return console.store.all(Alert, query)


def update_alerts(
    console: Console, instance: Instance, causes: Mapping[Kind, Cause | None]
) -> None:
    """Raise each alert that has a cause, and clear each whose cause is None."""
    with console.store.transaction() as transaction:
        # If the pipeline was undeployed during the poll, nothing would ever clear a new alert.
        if not transaction.scalar(select(exists().where(belongs_to(tables.deployments, instance)))):
            return
        for kind, cause in causes.items():
            change = alerts.update().filter_by(**asdict(instance), kind=kind, cleared_at=None)
            if cause is None:
                transaction.execute(change.values(cleared_at=now()))
                continue
            values = {"message": cause.message, "problems": cause.problems}
            if not transaction.execute(change.values(values)).rowcount:
                transaction.execute(alerts.insert().values(**asdict(instance), **values, kind=kind))


def send_new_alerts(console: Console) -> None:
    """If the webhook fails, an alert is sent again at each poll for as long as it is open."""
    url = secrets.reveal(console, _WEBHOOK)
    for alert in reversed(load_open_alerts(console)):
        if url is None or alert.sent_at is not None:
            continue
        error, has_answered = _post(url, alert)
        outcome = {"send_error": error, "sent_at": None if error else now()}
        console.store.execute(alerts.update().filter_by(id=alert.id).values(outcome))
        if error:
            log.warning("The webhook did not take an alert. %s", error)
        # A receiver that refuses one alert, as too long for example, may still take the next.
        if not has_answered:
            return


def _post(url: str, alert: Alert) -> tuple[str | None, bool]:
    """Gives why it failed, and whether the receiver answered at all.

    The error's own text contains the secret URL, so it is left out.
    """
    # SQLite gives a deleted alert's id to the next one.
    delivery_id = str(uuid5(NAMESPACE_OID, f"{alert.id} {alert.raised_at}"))
    text = f"{alert.title}: {alert.pipeline} in {alert.environment}. {alert.message}"
    body = {"delivery_id": delivery_id, "title": alert.title, "text": text}
    body |= to_jsonable_python(alert, exclude={"send_error"})
    headers = {"Idempotency-Key": delivery_id}
    try:
        # The answer's body is not read, since the timeout would start again with each of its bytes.
        with httpx.stream("POST", url, json=body, headers=headers, timeout=_TIMEOUT_S) as answer:
            refusal = f"It answered with the status {answer.status_code}."
            return None if answer.is_success else refusal, True
    except httpx.TimeoutException:
        return f"It did not answer within {_TIMEOUT_S} seconds.", False
    except httpx.HTTPError as error:
        return f"It cannot be reached ({type(error).__name__}).", False


def _is_web_address(url: str) -> bool:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)
