"""Avro through a real broker, with the stand-in registry."""

import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from rowtailor.analysis.check import check_spec
from rowtailor.connectors.kafka.sink.subjects import SchemaRefused
from rowtailor.diagnostics import Code, EventError
from rowtailor.formats.avro.decoder import AvroDecoder
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from tests.support.pipeline import ROW, Pipeline
from tests.support.registry import throwaway_registry
from tests.support.saved import CORPUS, INT, TEXT, Table, read_corpus

ITEMS = Table(parts=INT, note=TEXT)


@pytest.fixture
def registry():
    with throwaway_registry() as registry:
        registry.options = {"format": "avro", "registry": {"url": registry.url}}
        yield registry


def decoded(kafka, registry, topic):
    return [tuple(map(registry.decode, (m.key(), m.value()))) for m in kafka.messages(topic)]


def run(fleet):
    run_pipeline(fleet.spec, until_caught_up=True)


def test_a_connectors_topic_is_taken_over_with_its_keys_and_partitions(fleet, database, registry):
    kafka, name = fleet.kafka, fleet.name
    key_schema = {
        "connect.name": f"{name}.public.items.Key",
        "name": "Key",
        "namespace": f"{name}.public.items",
        "fields": [{"name": "id", "type": "int"}],
        "type": "record",
    }
    registry.register("another-value", "string")
    prefix = registry.register(f"{fleet.topic}-key", key_schema).to_bytes(5)
    keys = []
    for id_ in range(1, 31):
        fastavro.schemaless_writer(key := BytesIO(), key_schema, {"id": id_})
        keys.append(prefix + key.getvalue())
    kafka.send(kafka.create(fleet.topic, 5), [(key, None) for key in keys])
    database.execute("""
        CREATE TABLE items (id serial PRIMARY KEY, "Unit Price" numeric(6, 2) NOT NULL, body text,
            status text DEFAULT 'new', ratio numeric DEFAULT 1.5, tags int[], size real);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        INSERT INTO items SELECT n, n / 4.0, repeat('x', 9000), NULL, NULL, '{1,NULL}', 'Infinity'
        FROM generate_series(1, 30) AS n""")
    sink = {"type": "kafka", "brokers": kafka.address} | registry.options
    pipeline = Pipeline(fleet.folder, database).write(name=name, sink=sink)
    fleet.spec = load_spec(pipeline.file)
    run(fleet)
    database.execute("UPDATE items SET size = 2 WHERE id = 7; DELETE FROM items WHERE id = 7")
    database.execute("TRUNCATE items")
    registry.failures = [503, None]
    run(fleet)

    messages = list(kafka.messages(fleet.topic))
    places = {(each.key(), each.partition()) for each in messages if each.key()}
    assert sorted(key for key, _ in places) == sorted(keys)
    _, read, update, delete, tombstone = (
        registry.decode(each.value()) for each in messages if each.key() == keys[6]
    )
    assert read["after"] == {
        "id": 7,
        "Unit_Price": Decimal("1.75"),
        "body": "x" * 9000,
        "status": None,
        "ratio": None,
        "tags": [1, None],
        "size": float("inf"),
    }
    assert (update["after"]["size"], delete["before"]["id"], tombstone) == (2, 7, None)
    assert [registry.decode(each.value())["op"] for each in messages if not each.key()] == ["t"]

    database.execute("ALTER TABLE items ADD weight int NOT NULL")
    database.execute("""INSERT INTO items ("Unit Price", weight) VALUES (1, 5)""")
    (problem,) = (each for each in check_spec(fleet.spec) if each.is_error)
    assert problem.code is Code.INCOMPATIBLE_SCHEMA
    with pytest.raises(SchemaRefused, match=r'(?s)"weight" is new.*Give the column a default'):
        run(fleet)
    registry.level = "NONE"
    run(fleet)
    rows = [value["after"] for _, value in decoded(kafka, registry, fleet.topic) if value]
    assert [row["weight"] for row in rows if row and "weight" in row] == [5]


@pytest.mark.parametrize("steps", [[], [ROW | {"deletes": "flag"}]], ids=["envelope", "row"])
def test_not_null_columns_have_debeziums_schema_and_its_values_in_a_delete(
    fleet, database, registry, steps
):
    delete = next(
        record["value"]
        for record in read_corpus("postgres_default.jsonl")
        if record["destination"] == "pg.lab.ident_default"
        and record["value"]["payload"]["op"] == "d"
    )
    setup = (CORPUS / "postgres_setup.sql").read_text().splitlines()
    starts = ("CREATE TYPE mood", "CREATE TABLE ident_default", "INSERT INTO ident_default")
    database.execute("".join(line for line in setup if line.startswith(starts)))
    sink = {"type": "kafka", "brokers": fleet.kafka.address, "topic": fleet.topic}
    pipeline = Pipeline(fleet.folder, database)
    spec = {"name": fleet.name, "sink": sink | registry.options, "transforms": steps}
    fleet.spec = load_spec(pipeline.write(**spec).file)
    run(fleet)
    database.execute("DELETE FROM ident_default")
    run(fleet)
    read, written = [each.value() for each in fleet.kafka.messages(fleet.topic)][:2]
    assert read[:5] == written[:5]
    decoder = AvroDecoder(json.loads(registry.texts[int.from_bytes(written[:5]) - 1]))
    block, row = json.loads(decoder.block), decoder.decode(written[5:])
    if steps:
        assert (block["fields"].pop()["field"], row.pop("__deleted")) == ("__deleted", "true")
    else:
        block, row = block["fields"][0], row["before"]
    assert block["fields"] == delete["schema"]["fields"][0]["fields"]
    assert row == delete["payload"]["before"] | {"id": 1}


def test_a_generated_column_is_in_a_snapshot_and_not_in_the_stream(fleet, database, registry):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED);
        CREATE PUBLICATION theirs FOR TABLE items; INSERT INTO items VALUES (1)""")
    sink = {"type": "kafka", "brokers": fleet.kafka.address} | registry.options
    pipeline = Pipeline(fleet.folder, database)
    pipeline.write(source={"publication": "theirs"}, name=fleet.name, sink=sink)
    fleet.spec = load_spec(pipeline.file)
    run(fleet)
    database.execute("INSERT INTO items VALUES (2)")
    run(fleet)
    rows = [value["after"] for _, value in decoded(fleet.kafka, registry, fleet.topic)]
    assert rows == [{"id": 1, "twice": 2}, {"id": 2}]


@pytest.mark.parametrize("expand_json", [True, False])
def test_an_outbox_and_a_route_get_subjects_for_each_topic(fleet, database, registry, expand_json):
    name = fleet.name
    database.execute("""
        CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text NOT NULL,
            aggregateid text NOT NULL, payload jsonb NOT NULL);
        INSERT INTO outbox VALUES (1, 'order', '8', '{"total": 42.75, "lines": [{"n": 1}]}');
        CREATE TABLE items (id int PRIMARY KEY, region text NOT NULL);
        ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, 'eu'), (2, 'us')""")
    outbox = {"to": name + ".{{ record.aggregatetype }}", "expand_json": expand_json}
    steps = [
        {"type": "Outbox", "tables": "outbox", **outbox},
        {"type": "Route", "tables": "items", "to": name + ".items.{{ record.region }}"},
    ]
    sink = {"type": "kafka", "brokers": fleet.kafka.address} | registry.options
    pipeline = Pipeline(fleet.folder, database).write(name=name, sink=sink, transforms=steps)
    fleet.spec = load_spec(pipeline.file)
    assert [each for each in check_spec(fleet.spec) if each.is_error] == []
    run(fleet)
    ((key, value),) = decoded(fleet.kafka, registry, f"{name}.order")
    payload = value if expand_json else json.loads(value)
    assert (key, payload) == ("8", {"total": 42.75, "lines": [{"n": 1}]})
    assert [key for key, _ in decoded(fleet.kafka, registry, f"{name}.items.us")] == [{"id": 2}]
    assert {*registry.subjects} == {
        f"{name}.{topic}-{part}"
        for topic in ("order", "items.eu", "items.us")
        for part in ("key", "value")
    }


def test_rows_from_before_a_column_became_not_null_keep_their_nulls(fleet, database, registry):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, note text, size int)")
    sink = {"type": "kafka", "brokers": fleet.kafka.address} | registry.options
    fleet.spec = load_spec(Pipeline(fleet.folder, database).write(name=fleet.name, sink=sink).file)
    run(fleet)
    database.execute("INSERT INTO items VALUES (1); UPDATE items SET note = 'a', size = 2")
    database.execute("ALTER TABLE items ALTER note SET NOT NULL, ALTER size SET NOT NULL")
    database.execute("ALTER TABLE items ALTER size SET DEFAULT 5")
    run(fleet)
    assert [value["after"] for _, value in decoded(fleet.kafka, registry, fleet.topic)] == [
        {"id": 1, "note": None, "size": None},
        {"id": 1, "note": "a", "size": 2},
    ]


def test_the_corpus_comes_back_from_avro_as_it_went_in(fleet, registry):
    names = (
        "numbers",
        "numbers_special",
        "times",
        "arrays",
        "evolving",
        "defaults",
        "composite_key",
    )
    tables = [f"lab.{name}" for name in names]
    records = [r for r in read_corpus("postgres_default.jsonl") if r["destination"][3:] in tables]
    saved = fleet.folder / "saved.jsonl"
    lines = (CORPUS / "postgres_default.jsonl").read_text().splitlines(keepends=True)
    saved.write_text("".join(n for n in lines if json.loads(n)["destination"][3:] in tables))
    registry.level = "NONE"
    sink = {"type": "kafka", "brokers": fleet.kafka.address, "topic": fleet.name + ".{table}"}
    source = {"type": "file", "paths": saved.name}
    fleet.file.write_text(
        json.dumps({"name": "pg", "source": source, "sink": sink | registry.options})
    )
    run_pipeline(load_spec(fleet.file), until_caught_up=True)
    run(fleet.write(registry.options, {"type": "file", "path": "out.jsonl", "schemas": True}))
    events = list(map(json.loads, (fleet.folder / "out.jsonl").read_text().splitlines()))
    assert len(events) == len(records) > 30
    for table in tables:
        got, sent = (
            [(e["key"], e["value"]) for e in each if e["destination"].endswith(table)]
            for each in (events, records)
        )
        assert got == sent


def test_an_event_that_avro_cannot_hold_is_set_aside_and_the_rest_go_on(fleet, registry):
    fleet.send(*(ITEMS.insert(id=n, parts=2**40 if n == 3 else 1, note="") for n in range(6)))
    fleet.send(ITEMS.record("t"), ITEMS.insert(id=6, parts=1, note=""))
    sink = registry.options | {"key_format": "string"}
    with pytest.raises(EventError, match='"parts" holds a value that is no int32'):
        run(fleet.write(sink=sink, transforms=[ROW]))
    run(fleet.write(sink=sink, transforms=[ROW], on_error="dead_letter"))
    found = [
        (m.key(), registry.decode(m.value())["id"]) for m in fleet.kafka.messages(fleet.output)
    ]
    assert found == [(b"Struct{id=%d}" % n, n) for n in (0, 1, 2, 4, 5, 6)]
    assert len(list(list_dead_letters(fleet.spec))) == 2


def test_a_source_waits_for_its_registry_and_reads_json_beside_avro(fleet, registry):
    state = {"type": "enum", "name": "State", "symbols": ["OPEN", "PAID"]}
    day = {"type": "int", "logicalType": "date"}
    fields = [{"name": "state", "type": state}, {"name": "day", "type": day}]

    def written(schema, **row):
        fastavro.schemaless_writer(content := BytesIO(), schema, row)
        return registry.register(f"{fleet.topic}-value", schema).to_bytes(5) + content.getvalue()

    schema = {"type": "record", "name": "Row", "fields": fields}
    later = schema | {"doc": "Its id is first needed in the middle of the run."}
    records = [(b"a", written(schema, state="OPEN", day=1)), (b"b", {"state": "?", "day": 2})]
    records += [(b"c", written(later, state="PAID", day=2**31 - 1)), (b"d", b"\0\0\0\0\x63x")]
    fleet.kafka.send(fleet.kafka.create(fleet.topic), records)
    answer, failed = registry.answer, []

    def answer_and_fail_once(method, parts, schema):
        if not failed:
            failed.append(registry.failures.append(503))
        return answer(method, parts, schema)

    registry.answer = answer_and_fail_once
    with pytest.raises(EventError, match=r"\[0\]@3: It names schema 99"):
        run(fleet.write(registry.options))
    assert registry.failures == []
    assert fleet.kafka.events(fleet.output) == [
        ("a", {"state": "OPEN", "day": 1}),
        ("b", {"state": "?", "day": 2}),
        ("c", {"state": "PAID", "day": 2**31 - 1}),
    ]
