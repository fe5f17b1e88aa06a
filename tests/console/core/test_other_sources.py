"""MySQL, MongoDB and Kafka under the console: from the connection test to the undeploy."""

import json
import shutil

import pytest

from rowtailor.console.core import (
    catalog,
    deployments,
    drafts,
    recovery,
    samples,
    secrets,
    versions,
)
from rowtailor.console.core.console import Instance
from rowtailor.console.core.policy import allow_hosts
from rowtailor.diagnostics import SpecError
from tests.support.console import HERE, STEPS
from tests.support.jdk import ensure_jdk
from tests.support.kafka import PASSWORD, USER, throwaway_kafka
from tests.support.mongodb import MongoDbDatabase, throwaway_mongodb
from tests.support.mysql import fresh_mysql_database, throwaway_mysql


def run_through(team, turned, source, table, lag, **spec):
    """Gives the first event's value."""
    ensure_jdk()
    spec |= {"source": source, "transforms": STEPS[:1]}
    text = drafts.create_pipeline(team.editor, "shop", json.dumps(spec)).text
    found = catalog.test_connection(team.editor, "shop", text)
    assert (found.problems, [each.name for each in found.tables]) == ([], [table])
    assert catalog.preview_text(team.editor, "shop", text, table).events

    versions.deploy(team.editor, "shop", seen=versions.preflight(team.editor, "shop").fingerprint)
    (event,) = turned.until(lambda: samples.list_events(team.viewer, *HERE))
    assert event.verdict != "different", event.fields
    turned.until(lambda: not turned.poll() and getattr(turned.overview.latest, lag) is not None)
    assert turned.overview.last_error is None
    assert recovery.list_dead_letters(team.viewer, *HERE) == []

    deployments.pause(team.editor, *HERE)
    turned.until_state("paused")
    deployments.undeploy(team.admin, *HERE)
    return event.value


def test_mysql(team, turned):
    with throwaway_mysql() as server, fresh_mysql_database(server) as shop:
        shop.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (7)")
        source = team.connection_to(shop) | {"tables": ["orders"]}

        assert run_through(team, turned, source, f"{shop.name}.orders", "lag_bytes")["id"] == 7


def test_mongodb(team, turned):
    with throwaway_mongodb() as server:
        shop = MongoDbDatabase(server, "shop")
        shop.db.orders.insert_one({"_id": 1, "total": 7})
        source = team.connection_to(shop) | {"tables": ["orders"]}

        assert run_through(team, turned, source, "shop.orders", "lag_seconds")["total"] == 7


@pytest.fixture(scope="module")
def kafka():
    with throwaway_kafka() as kafka:
        yield kafka


def test_kafka(team, turned, kafka):
    change = {"op": "c", "after": {"id": 7}, "source": {"schema": "public", "table": "orders"}}
    kafka.send(kafka.create("db.public.orders"), [({"id": 7}, change)])
    allow_hosts(team.admin, [kafka.address])
    source = {"type": "kafka", "brokers": [kafka.address], "topics": ["db.*"]}

    value = run_through(
        team, turned, source, "public.orders", "lag_offsets", on_error="dead_letter"
    )
    assert value["id"] == 7


def test_a_kafka_sinks_wrong_password_blocks_the_deploy(team, shop, kafka):
    address = f"localhost:{kafka.ports['secure']}"
    sink = {"type": "kafka", "brokers": address, "user": USER, "password": {"env": "SECRET_SINK"}}
    team.create(shop, sink=sink | {"tls": {"ca": "ca.pem"}})
    (folder := team.console.files(Instance(*HERE))).mkdir(parents=True)
    shutil.copy(kafka.folder / "ca.pem", folder)

    for password, is_blocked in (("wrong", True), (PASSWORD, False)):
        secrets.put_secret(team.admin, "SECRET_SINK", password, [address])
        proposal = versions.preflight(team.editor, "shop")
        assert proposal.is_blocked == is_blocked
        assert "sink-note" not in [each.code for each in proposal.problems]


@pytest.mark.parametrize("keep_slot", [False, True])
def test_dead_letters_in_a_topic_reach_no_later_deployment(team, turned, kafka, keep_slot):
    change = {"op": "c", "after": {"id": "x"}, "source": {"schema": "public", "table": "orders"}}
    topic = kafka.create(f"letters-{keep_slot}.public.orders")
    kafka.send(topic, [({"id": 7}, change)])
    allow_hosts(team.admin, [kafka.address])
    source = {"type": "kafka", "brokers": [kafka.address], "topics": [topic]}
    source |= {"group": topic, "dead_letter_topic": f"{topic}.letters"}
    steps = [STEPS[0], {"type": "CastFields", "fields": {"id": "integer"}}]
    spec = json.dumps({"source": source, "transforms": steps, "on_error": "dead_letter"})

    def deploy():
        drafts.create_pipeline(team.editor, "shop", spec)
        seen = versions.preflight(team.editor, "shop").fingerprint
        versions.deploy(team.editor, "shop", seen=seen)

    deploy()
    turned.until(lambda: recovery.list_dead_letters(team.viewer, *HERE))
    deployments.pause(team.editor, *HERE)
    turned.until_state("paused")
    deployments.undeploy(team.admin, *HERE, keep_slot=keep_slot)
    deployments.delete_pipeline(team.editor, "shop")

    if keep_slot:
        with pytest.raises(SpecError, match="dead letters of another deployment"):
            deploy()
    else:
        deploy()
        assert recovery.list_dead_letters(team.viewer, *HERE) == []


def test_two_deployments_with_one_topic_of_dead_letters_each_have_their_own(team, turned, kafka):
    change = {"op": "c", "after": {"id": "x"}, "source": {"schema": "public", "table": "orders"}}
    allow_hosts(team.admin, [kafka.address])
    steps = [STEPS[0], {"type": "CastFields", "fields": {"id": "integer"}}]
    for name in ("shop", "outlet"):
        source = {"type": "kafka", "brokers": [kafka.address], "dead_letter_topic": "letters"}
        source |= {"topics": [kafka.create(f"{name}.public.orders")]}
        spec = {"source": source, "transforms": steps, "on_error": "dead_letter"}
        drafts.create_pipeline(team.editor, name, json.dumps(spec))
        versions.deploy(team.editor, name, seen=versions.preflight(team.editor, name).fingerprint)

    def letters(name):
        return recovery.list_dead_letters(team.viewer, name, "development")

    kafka.send("outlet.public.orders", [({"id": 7}, change)])
    theirs = turned.until(lambda: letters("outlet"))

    assert (letters("shop"), recovery.replay_dead_letters(team.editor, *HERE)) == ([], [])
    deployments.pause(team.editor, *HERE)
    turned.until_state("paused")
    deployments.undeploy(team.admin, *HERE)
    assert letters("outlet") == theirs
