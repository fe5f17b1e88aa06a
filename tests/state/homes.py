"""Specs whose state is in a test's database."""

import json

from rowtailor.capture.state_store import Locked
from rowtailor.spec.load import parse_spec
from rowtailor.spec.pipeline import pipeline_of


def url_of(database, port=None):
    server = database.server
    login = f"{server.user}:{server.password}"
    return f"postgresql://{login}@{server.host}:{port or server.port}/{database.name}"


def spec_in(folder, database=None, **sections):
    """A folder stands for a machine. Without a database, the state is in a directory there."""
    folder.mkdir(exist_ok=True)
    spec = {"name": "shop", "source": {"type": "file", "paths": "events.jsonl"}}
    spec |= {"state": {"url": url_of(database)}} if database else {}
    return parse_spec(json.dumps(spec | sections), folder=folder)


def state_of(spec):
    return pipeline_of(spec)[1].state


def end_lease(database):
    """What the server does to a holder that has been silent for too long."""
    database.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks JOIN pg_stat_activity USING (pid)"
        " WHERE locktype = 'advisory' AND datname = current_database()"
        " AND application_name = 'rowtailor state'"
    )


def take_over(database, state, held):
    """The holder may be quick enough to take its lock again, and then it is tried once more."""
    while True:
        end_lease(database)
        try:
            return held.enter_context(state.store.locked())
        except Locked:
            continue
