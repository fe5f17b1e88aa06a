"""A console with one user of each role."""

import json
import os
from contextlib import closing, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from argon2 import PasswordHasher

from rowtailor.console.core import accounts, alerts, deployments, drafts, samples, secrets
from rowtailor.console.core.access import Actor, Role
from rowtailor.console.core.console import Console
from rowtailor.console.core.monitor import Monitor
from rowtailor.console.core.spec_text import rewrite
from rowtailor.console.core.supervisor import Supervisor
from rowtailor.console.core.tables import users
from tests.support.pipeline import wait_until

PASSWORD = "a long enough password"
HERE = ("shop", "development")
SECRET = "SECRET_SHOP"
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, email text, card text, total numeric(8, 2))"
STEPS = [{"type": "Shape", "as": "row"}, {"type": "RenameFields", "fields": {"email": "contact"}}]
_PASSWORD_HASH = PasswordHasher(time_cost=1, memory_cost=64).hash(PASSWORD)


@dataclass
class Team:
    """Each user is named for the role."""

    console: Console
    viewer: Actor
    editor: Actor
    expert: Actor
    admin: Actor

    def connection_to(self, database):
        """A spec's `source`, whose password is stored for that server."""
        server = database.server
        secrets.put_secret(self.admin, SECRET, server.password, [f"{server.host}:{server.port}"])
        return database.source | {"password": {"env": SECRET}}

    def create(self, database, name="shop", **spec):
        source = self.connection_to(database) | {"tables": ["public.orders"]}
        sink = {"type": "file", "path": "out.jsonl"}
        spec = {"source": source, "transforms": STEPS, "sink": sink} | spec
        text = rewrite("", {(key,): part for key, part in json.loads(json.dumps(spec)).items()})
        return drafts.create_pipeline(self.editor, name, text)

    def edit(self, changes, name="shop"):
        draft = drafts.get_draft(self.editor, name)
        return drafts.save_draft(self.editor, name, rewrite(draft.text, changes), draft.revision)

    def token(self, role):
        return accounts.create_token(getattr(self, role), "test").token


class Turned:
    """A supervisor and a monitor that move only while the test waits."""

    def __init__(self, team):
        self.team = team
        self.supervisor, self.monitor = Supervisor(team.console), Monitor(team.console)

    def until(self, condition):
        def turn():
            self.supervisor.reconcile()
            return condition()

        return wait_until(turn, step_s=0.1)

    @property
    def overview(self):
        return deployments.list_overviews(self.team.viewer, "shop")[0]

    def until_state(self, state):
        self.until(lambda: self.overview.state == state)

    def until_event(self, id_):
        def newest():
            events = samples.list_events(self.team.viewer, *HERE)
            return events and events[0].key == {"id": id_} and events

        events = self.until(newest)
        # The report with this event may have been written just after the supervisor's last look.
        self.supervisor.reconcile()
        return events

    def poll(self):
        self.monitor.poll()
        alerts.send_new_alerts(self.team.console)
        return {alert.kind: alert for alert in self.overview.alerts}


@contextmanager
def empty_console(folder, database_url=None):
    with patch.dict(os.environ), closing(Console(folder, database_url)) as console:
        yield console


@contextmanager
def staffed_console(folder, database_url=None):
    with empty_console(folder, database_url) as console:
        for role in Role:
            console.store.add(users, name=role, role=role, password_hash=_PASSWORD_HASH)
        sessions = [accounts.log_in(console, role, PASSWORD) for role in Role]
        yield Team(console, *(accounts.authenticate(console, each) for each in sessions))


def url_of(database):
    server = database.server
    return (
        f"postgresql://{server.user}:{server.password}@{server.host}:{server.port}/{database.name}"
    )
