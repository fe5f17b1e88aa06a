"""Rowtailor takes a slot over from Kafka Connect and hands it back, while writes go on."""

import json
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest
from ruamel.yaml import YAML

from tests.support.connect import Connect
from tests.support.kafka import throwaway_kafka
from tests.support.pipeline import Pipeline, rowtailor, wait_until

pytestmark = [pytest.mark.proof, pytest.mark.timeout(900)]

SETUP = """
    CREATE TABLE item (
        id int PRIMARY KEY, version int NOT NULL, price numeric(6,2), seen timestamp, day date,
        span interval, tags text[], doc jsonb);
    CREATE TABLE note (id int PRIMARY KEY, body text);
    CREATE TABLE outbox (
        id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL,
        type text NOT NULL, payload jsonb);
    ALTER TABLE item REPLICA IDENTITY FULL;
"""
ROUND = """
    INSERT INTO item VALUES ({n}, 1, 1.50, '2024-02-29 01:02:03.456789', '2024-02-29',
        '1 month 0.5 seconds', '{{a,b}}', '{{"a": 1}}');
    UPDATE item SET version = 2 WHERE id = {n};
    DELETE FROM item WHERE id = {n};
    INSERT INTO note VALUES ({n}, 'hello');
    DELETE FROM note WHERE id = {n};
    INSERT INTO outbox VALUES ('00000000-0000-0000-0000-000000000001', 'order', '{n}', 'Placed',
        '{{"total": 7, "lines": ["a"]}}');
    DELETE FROM outbox;
"""
EVENTS_PER_ROUND = {"cdc.item": 4, "shop.public.note": 2, "events.order": 1}
BY_TOPIC = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"
TRANSFORMS = {
    "predicates": "outbox,note,item",
    "predicates.outbox.type": BY_TOPIC,
    "predicates.outbox.pattern": "shop.public.outbox",
    "predicates.note.type": BY_TOPIC,
    "predicates.note.pattern": "shop.public.note",
    "transforms": "outbox,unwrap,route",
    "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
    "transforms.outbox.predicate": "outbox",
    "transforms.outbox.route.topic.replacement": "events.${routedByValue}",
    "transforms.outbox.table.expand.json.payload": "true",
    "transforms.outbox.table.fields.additional.placement": "type:header:eventType",
    "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.unwrap.predicate": "note",
    "transforms.unwrap.delete.tombstone.handling.mode": "rewrite",
    "transforms.unwrap.add.fields": "op,table",
    "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
    "transforms.route.predicate": "item",
    "transforms.route.regex": r"shop\.public\.(.*)",
    "transforms.route.replacement": "cdc.$1",
    "predicates.item.type": BY_TOPIC,
    "predicates.item.pattern": "shop.public.item",
}


def connector_for(database):
    """As many are written: it relies on the default slot and publication."""
    source = database.source
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "topic.prefix": "shop",
        "database.hostname": source["host"],
        "database.port": str(source["port"]),
        "database.dbname": source["database"],
        "database.user": "${env:DB_USER}",
        "database.password": "${env:DB_PASSWORD}",
        "table.include.list": "public.item,public.note,public.outbox",
        "time.precision.mode": "connect",
        "heartbeat.interval.ms": "1000",
        **TRANSFORMS,
    }
    for part in ("key", "value"):
        config[f"{part}.converter"] = "org.apache.kafka.connect.json.JsonConverter"
        config[f"{part}.converter.schemas.enable"] = "false"
    return {"name": "shop", "config": config}


@contextmanager
def constant_writes(database):
    done, stop = [], threading.Event()

    def write():
        with database.connect() as connection:
            for n in count(1):
                if stop.wait(0.01):
                    return
                connection.execute(ROUND.format(n=n))
                done.append(n)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield done
    finally:
        stop.set()
        thread.join()


def round_of(message):
    key = json.loads(message.key())
    return int(key["id"] if isinstance(key, dict) else key)


def shape_of(message):
    """All of a record but its round, and when and where in the log it was read."""
    value = json.loads(message.value() or "null")
    for row in (value, value.get("before"), value.get("after")) if value else ():
        if row and "id" in row:
            row["id"] = row["id"] == round_of(message)
    if value and "source" in value:
        varying = ("ts_ms", "ts_us", "ts_ns", "version", "sequence", "txId", "lsn")
        for block in (value, value["source"]):
            block |= {name: type(block[name]).__name__ for name in varying if name in block}
        # The converter's option that keeps a NULL also keeps it from filling this in.
        value["source"]["snapshot"] = value["source"]["snapshot"] or "false"
    headers = [(k, v.decode()) for k, v in message.headers() or () if "debezium.context" not in k]
    key = message.key().decode().replace(str(round_of(message)), "N")
    return json.dumps([key, value, headers])


@pytest.mark.parametrize("old_offset", ["kept", "gone"])
def test_a_consumer_sees_no_gap_and_no_other_shape(
    tmp_path, database, monkeypatch, request, old_offset
):
    database.execute(SETUP)
    monkeypatch.setenv("DB_USER", database.source["user"])
    monkeypatch.setenv("DB_PASSWORD", database.server.password)
    pipeline = Pipeline(tmp_path, database)
    request.addfinalizer(pipeline.close)
    with throwaway_kafka() as kafka:
        for topic in (*EVENTS_PER_ROUND, "__debezium-heartbeat.shop"):
            kafka.create(topic)
        connect = Connect(tmp_path, kafka)

        def wait_for_round(number):
            def has_come():
                return all(number in map(round_of, kafka.messages(t)) for t in EVENTS_PER_ROUND)

            wait_until(has_come, timeout_s=120, step_s=0.3)

        with ExitStack() as writing:
            with connect.running(connector_for(database)):
                wait_until(lambda: pipeline.slot("active", "debezium"), timeout_s=120)
                wait_until(lambda: list(kafka.messages("__debezium-heartbeat.shop")), step_s=0.3)
                done = writing.enter_context(constant_writes(database))
                wait_for_round(200)

            take_over(pipeline, kafka)
            run = pipeline.start()
            wait_for_round(len(done) + 300)
            run.terminate()
            assert run.wait(60) == 0, pipeline.log
            assert not pipeline.slot("1"), "it made a slot of its own"

            exported = pipeline.command("export", "--to", "connect")
            assert exported.returncode == 0, exported.stderr
            if old_offset == "gone":
                (connect.folder / "offsets").unlink()
            time.sleep(1)  # These writes happen while nobody reads the slot.
            with connect.running(json.loads(exported.stdout)):
                wait_for_round(len(done) + 200)
                writing.close()
                wait_for_round(done[-1])
                assert_that_an_idle_slot_moves(pipeline)

        for topic, size in EVENTS_PER_ROUND.items():
            messages = list(kafka.messages(topic))
            shapes = [shape_of(each) for each in messages[:size]]  # Debezium sent the first.
            seen = list(dict.fromkeys((round_of(each), shape_of(each)) for each in messages))
            assert {shape for _, shape in seen} == set(shapes)
            assert seen == [(n, shape) for n in done for shape in shapes]
            print(topic, len(done), "rounds,", len(messages) - len(seen), "records came twice")


def take_over(pipeline, kafka):
    imported = rowtailor("import", pipeline.folder / "connector.json")
    assert imported.returncode == 0, imported.stderr
    spec = YAML(typ="safe").load(imported.stdout)
    assert "advanced" not in spec["source"]
    assert "Java" not in [step["type"] for step in spec["transforms"]]
    spec["source"]["snapshot"] = "never"
    spec["sink"] |= {"type": "kafka", "brokers": kafka.address}
    pipeline.file.write_text(json.dumps(spec))


def assert_that_an_idle_slot_moves(pipeline):
    pipeline.database.execute("CREATE TABLE other AS SELECT generate_series(1, 1000)")
    ((end,),) = pipeline.database.execute("SELECT pg_current_wal_lsn()::text")
    wait_until(lambda: pipeline.slot(f"confirmed_flush_lsn >= '{end}'", "debezium"), step_s=0.2)
