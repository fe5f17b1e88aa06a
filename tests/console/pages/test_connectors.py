"""Sources and sinks other than PostgreSQL and files, from the wizard to delivered rows."""

import json
from contextlib import suppress

import duckdb
import pytest

from rowtailor.console.core import drafts, policy
from rowtailor.console.core.console import Instance
from tests.support.console import HERE, ORDERS
from tests.support.http import receiving
from tests.support.kafka import throwaway_kafka
from tests.support.mongodb import MongoDbDatabase, throwaway_mongodb
from tests.support.pipeline import wait_until

pytestmark = pytest.mark.proof


@pytest.fixture(scope="module")
def kafka():
    with throwaway_kafka() as kafka:
        yield kafka


def start(team, log_in, user, source_type):
    drafts.create_pipeline(team.editor, "shop")
    tab = log_in(user)
    tab.open("/pipelines/shop/edit")
    tab.pick("Type", source_type)
    return tab


def deploy(tab):
    tab.click("Review")
    tab.see("No problems found.")
    tab.click("Deploy")
    tab.see("Running")


def in_duckdb(team, sql):
    file = team.console.files(Instance(*HERE)) / "shop.duckdb"
    with suppress(duckdb.Error), duckdb.connect(file, read_only=True) as mirror:
        return mirror.execute(sql).fetchall()


def with_schema(op, id_, email):
    """A record as Debezium writes it to a topic."""
    fields = [{"field": "id", "type": "int32"}, {"field": "email", "type": "string"}]
    row = {"type": "struct", "fields": fields, "optional": True}
    names = [{"field": name, "type": "string"} for name in ("schema", "table")]
    parts = [row | {"field": "before"}, row | {"field": "after"}, {"field": "op", "type": "string"}]
    parts.append({"field": "source", "type": "struct", "fields": names})
    source = {"schema": "public", "table": "orders"}
    change = {"op": op, "before": None, "after": {"id": id_, "email": email}, "source": source}
    key = {"schema": {"type": "struct", "fields": fields[:1]}, "payload": {"id": id_}}
    return key, {"schema": {"type": "struct", "fields": parts}, "payload": change}


def test_kafka_to_duckdb(kafka, team, log_in):
    topic = kafka.create("db.public.orders")
    kafka.send(topic, [with_schema("c", 1, "old"), with_schema("c", 2, "b")])
    tab = start(team, log_in, "admin", "Kafka")
    tab.fill(Brokers=kafka.address, Topics="db.*")
    tab.click("Test connection")
    tab.click("Allow it")
    tab.click("Test connection")
    tab.see("It has 1 table.")
    tab.click("Transform")
    tab.see('"email"', tab.page.locator("[data-delivered]"))
    tab.click("Next: Sink")
    tab.pick("Type", "Tables in a database")
    tab.pick("Kind of database", "DuckDB")
    tab.fill(Path="shop.duckdb")
    deploy(tab)

    kafka.send(topic, [with_schema("u", 1, "new")])
    query = "SELECT id, email FROM orders ORDER BY id"
    wait_until(lambda: in_duckdb(team, query) == [(1, "new"), (2, "b")], step_s=0.3)
    tab.click("Events")
    tab.see("Events match the preview.")


def test_postgres_to_kafka_and_http(kafka, database, team, log_in):
    database.execute(f"{ORDERS}; INSERT INTO orders VALUES (1, 'a@example.com')")
    team.create(database)
    with receiving() as receiver:
        policy.allow_hosts(team.admin, [kafka.address, f"127.0.0.1:{receiver.server_port}"])
        tab = log_in("editor")
        tab.open("/pipelines/shop/edit?step=sink")
        tab.pick("Type", "Kafka")
        tab.fill(Brokers=kafka.address)
        tab.click("Add another sink")
        tab.fill(Name="hook")
        tab.click("Add")
        hook = tab.card("Sink hook")
        tab.pick("Type", "HTTP", hook)
        # The secret comes first, so it must follow the URL that is typed later.
        headers = tab.at("sinks.hook.secret_headers")
        tab.fill(headers, **{"New name": "Authorization"})
        tab.click("Add", headers)
        tab.fill(hook, Value="Bearer hunter2", URL=receiver.url)
        receiver.answer = lambda _: 503
        tab.click("Review")
        tab.see("A truncate is sent as one record", tab.card("Preflight"))
        tab.click("I have read the warnings")
        tab.click("Deploy")

        tab.see("503", tab.card("Last error"))
        receiver.answer = lambda _: 200
        (event,) = wait_until(lambda: receiver.accepted)
        tab.see("The pipeline has gone on since.")
    assert event["value"]["contact"] == "a@example.com"
    assert receiver.requests[-1].headers["Authorization"] == "Bearer hunter2"
    assert "hunter2" not in drafts.get_draft(team.editor, "shop").text
    ((key, value),) = wait_until(lambda: kafka.events("shop.public.orders"))
    assert (key, value["contact"]) == ({"id": 1}, "a@example.com")


def test_mongodb_to_a_file(team, log_in):
    with throwaway_mongodb() as server:
        shop = MongoDbDatabase(server, "shop").db
        orders = shop.create_collection("orders", changeStreamPreAndPostImages={"enabled": True})
        orders.insert_one({"_id": 1, "email": "a@example.com", "card": "4111"})
        tab = start(team, log_in, "admin", "MongoDB")
        tab.fill(Host=server.host, Port=server.port, Database="shop")
        tab.fill(User=server.user, Password=server.password)
        tab.click("Test connection")
        tab.see("It has 1 table.")
        tab.click("Next: Tables")
        tab.click("shop.orders")
        tab.click("Next: Transform")
        tab.click("The row after the change")
        tab.see("Real rows may have fields that are not shown here.")
        tab.page.get_by_text("Exclude or mask columns").click()
        tab.fill(Exclude="shop.orders.card")
        tab.click("Next: Sink")
        tab.fill(Path="out.jsonl")
        deploy(tab)

        orders.insert_one({"_id": 2, "email": "b@example.com", "card": "4222"})
        tab.click("Events")
        tab.see('"b@example.com"')
        tab.click("Overview")
        tab.click("Pause")
        tab.see("Paused")
    lines = (team.console.files(Instance(*HERE)) / "out.jsonl").read_text().splitlines()
    rows = [json.loads(line)["value"] for line in lines]
    assert {row["email"] for row in rows} == {"a@example.com", "b@example.com"}
    assert not any("card" in row for row in rows)
