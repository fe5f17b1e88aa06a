"""Routed, merged and outbox events in each of the Kafka sink's formats."""

import json

import pytest

from tests.support.pipeline import Pipeline
from tests.support.registry import throwaway_registry

SETUP = """
    CREATE SCHEMA t_a; CREATE SCHEMA t_b;
    CREATE TABLE t_a.bill (id int PRIMARY KEY, region text NOT NULL);
    CREATE TABLE t_b.bill (LIKE t_a.bill INCLUDING ALL);
    ALTER TABLE t_a.bill REPLICA IDENTITY FULL; ALTER TABLE t_b.bill REPLICA IDENTITY FULL;
    CREATE TABLE outbox (
        id int PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, payload jsonb);
"""
CHANGES = """
    INSERT INTO t_a.bill VALUES (1, 'eu'); INSERT INTO t_b.bill VALUES (1, 'eu');
    UPDATE t_b.bill SET region = 'us';
    INSERT INTO outbox VALUES (1, 'order', '7', '{"total": 3}'); DELETE FROM outbox;
"""


@pytest.mark.parametrize("format_", ["avro", "string"])
def test_each_format_takes_them(kafka, database, tmp_path, format_):
    database.execute(SETUP)
    name, is_avro = f"routed_{format_}", format_ == "avro"
    steps = [
        {"type": "Merge", "tables": "t_*.bill", "into": "bills"},
        {"type": "Route", "tables": "t_*.bill", "to": "{{ destination }}.{{ record.region }}"},
        {
            "type": "Outbox",
            "tables": "outbox",
            "to": name + ".{{ record.aggregatetype }}",
            "expand_json": is_avro,
        },
    ]
    with throwaway_registry() as registry:
        sink = {"type": "kafka", "brokers": kafka.address, "format": format_}
        sink |= {"registry": {"url": registry.url}} if is_avro else {}
        pipeline = Pipeline(tmp_path, database).write("*.*", name=name, sink=sink, transforms=steps)
        assert pipeline.command("check").returncode == 0
        pipeline.catch_up()
        database.execute(CHANGES)
        pipeline.catch_up()
        decode = registry.decode if is_avro else bytes.decode
        (message,) = kafka.messages(f"{name}.order")
        payload = decode(message.value()) if is_avro else json.loads(message.value())
        assert (decode(message.key()), payload) == ("7", {"total": 3})
        (moved,) = kafka.messages(f"{name}.bills.us")
        key = {"id": 1, "tenant": "t_b"} if is_avro else "Struct{id=1,tenant=t_b}"
        assert decode(moved.key()) == key
        assert len(list(kafka.messages(f"{name}.bills.eu"))) == 4
