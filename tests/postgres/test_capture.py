"""What a run delivers, on a real server through the real engine."""

import json
import signal

import pytest

from tests.support.pipeline import ROW, changes, values, wait_until


def test_snapshot_then_stream_then_resume_without_repeats(pipeline, database, pets):
    (first,) = pipeline.catch_up()
    assert first["destination"] == "shop.public.pets"
    assert (first["key"], first["value"]["after"]) == ({"id": 1}, {"id": 1, "name": "Rex"})
    assert first["value"]["op"] == "r"

    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    database.execute("UPDATE pets SET name = 'Max' WHERE id = 1")
    database.execute("UPDATE pets SET id = 3 WHERE id = 2")
    database.execute("TRUNCATE pets")
    events = pipeline.catch_up()
    assert changes(events) == [
        *(("c", {"id": 2}), ("u", {"id": 1})),
        *(("d", {"id": 2}), (None, {"id": 2}), ("c", {"id": 3})),
        ("t", None),
    ]
    assert events[2]["headers"] == {"__debezium.newkey": {"id": 3}}
    assert events[2]["value"]["before"] == {"id": 2, "name": None}
    assert pipeline.catch_up() == []


# tests/sources/test_contract.py has these two for the native engine.
@pytest.mark.parametrize("engine", ["debezium"])
def test_empty_tables_end_and_are_not_snapshotted_twice(pipeline, database):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
    assert pipeline.catch_up() == []
    database.execute("INSERT INTO pets VALUES (1)")
    assert changes(pipeline.catch_up()) == [("c", {"id": 1})]


@pytest.mark.parametrize("engine", ["debezium"])
def test_snapshot_never_starts_from_now(pipeline, database, pets):
    pipeline.write(source={"snapshot": "never"})
    assert pipeline.catch_up() == []
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    assert changes(pipeline.catch_up()) == [("c", {"id": 2})]


def test_snapshot_only_ends_by_itself_and_leaves_nothing_on_the_server(pipeline, database, pets):
    database.execute("CREATE TABLE keyless AS SELECT 1 AS n")
    result = pipeline.write(source={"snapshot": "only"}, sink={"type": "stdout"}).command("run")
    assert result.returncode == 0, result.stderr
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert changes(events) == [("r", None), ("r", {"id": 1})]
    assert pipeline.slot("slot_name") is None
    assert database.execute("SELECT * FROM pg_publication") == []
    assert pipeline.command("run").stdout == ""


def test_null_is_not_replaced_by_the_default(pipeline, database):
    database.execute("CREATE TABLE members (id int PRIMARY KEY, tier text DEFAULT 'bronze')")
    database.execute("INSERT INTO members VALUES (1, NULL)")
    rename = {"type": "RenameFields", "fields": {"tier": "level"}}
    pipeline.write(transforms=[ROW, rename, {"type": "Flatten"}]).catch_up()
    database.execute("INSERT INTO members VALUES (2, NULL)")
    pipeline.catch_up()
    assert [row["level"] for row in values(pipeline.events())] == [None, None]


def test_a_rule_does_not_swallow_a_key_only_delete(pipeline, database, pets):
    keep = {"type": "Keep", "rules": [{"column": "name", "is": "Rex"}]}
    pipeline.write(transforms=[keep, ROW]).catch_up()
    database.execute("DELETE FROM pets")
    assert values(pipeline.catch_up()) == [{"id": 1, "name": None, "__deleted": "true"}]


def test_deletes_from_before_a_change_of_replica_identity_are_kept(pipeline, database, pets):
    keep = {"type": "Keep", "rules": [{"column": "name", "is": "Rex"}]}
    pipeline.write(transforms=[keep]).catch_up()
    database.execute("DELETE FROM pets; ALTER TABLE pets REPLICA IDENTITY FULL")
    assert changes(pipeline.catch_up()) == [("d", {"id": 1}), (None, {"id": 1})]

    database.execute("INSERT INTO pets VALUES (2, 'Tom'), (3, 'Rex'); DELETE FROM pets")
    events = pipeline.catch_up()
    assert changes(events) == [("c", {"id": 3}), ("d", {"id": 3}), (None, {"id": 3})]
    assert events[1]["value"]["before"] == {"id": 3, "name": "Rex"}


def test_a_changed_message_key_is_a_delete_and_an_insert(pipeline, database, pets):
    database.execute("ALTER TABLE pets REPLICA IDENTITY FULL")
    pipeline.write(keys={"public.pets": ["name"]}).catch_up()
    database.execute("UPDATE pets SET name = 'Max'")
    rex, max_ = {"name": "Rex"}, {"name": "Max"}
    assert changes(pipeline.catch_up()) == [("d", rex), (None, rex), ("c", max_)]


def test_a_schema_change_in_mid_stream_gets_a_new_plan(pipeline, database, pets):
    pipeline.write(values={"decimals": "text"}, transforms=[ROW | {"deletes": "drop"}]).catch_up()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    database.execute(
        "ALTER TABLE pets ADD fee numeric(6, 2); INSERT INTO pets VALUES (3, 'Ada', 4.5)"
    )
    database.execute("INSERT INTO pets VALUES (4, 'Nan', 'NaN')")
    assert values(pipeline.catch_up()) == [
        {"id": 2, "name": "Tom"},
        {"id": 3, "name": "Ada", "fee": "4.50"},
        {"id": 4, "name": "Nan", "fee": "NAN"},
    ]


def test_the_metadata_that_steps_read_is_all_there(pipeline, database, pets):
    shape = ROW | {"metadata": ["db", "transaction.total_order", "ts_us"], "deletes": "drop"}
    add = {"type": "AddFields", "fields": [{"path": ["from"], "value": "{{ source.schema }}"}]}
    pipeline.write(transforms=[shape]).catch_up()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    pipeline.write(transforms=[shape, add]).catch_up()
    snapshot, insert = values(pipeline.events())
    assert (snapshot["__db"], snapshot["__transaction_total_order"]) == (database.name, None)
    assert (insert["from"], insert["__transaction_total_order"]) == ("public", 1)
    assert insert["__ts_us"] > snapshot["__ts_us"]


def test_a_partitioned_table_arrives_once_under_its_parents_name(pipeline, database):
    database.execute("""
        CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (10);
        CREATE TABLE parts_high PARTITION OF parts FOR VALUES FROM (10) TO (20);
        INSERT INTO parts VALUES (1), (11)
    """)
    pipeline.catch_up()
    database.execute("INSERT INTO parts VALUES (2)")
    pipeline.catch_up()
    assert [(event["destination"], event["key"]["id"]) for event in pipeline.events()] == [
        ("shop.public.parts", id_) for id_ in (1, 11, 2)
    ]


def test_rows_of_an_inheriting_table_are_not_its_parents(pipeline, database, pets):
    database.execute("CREATE TABLE cats () INHERITS (pets); INSERT INTO cats VALUES (2, 'Tom')")
    assert changes(pipeline.write("public.pets").catch_up()) == [("r", {"id": 1})]
    database.execute("UPDATE cats SET name = 'Max'")


def test_awkward_names_stay_names(pipeline, database):
    database.execute("""
        CREATE SCHEMA "Mixed Case";
        CREATE TABLE "Mixed Case"."a, b (größe)" ("Id" int PRIMARY KEY, "x.y" text, "it's" text);
        CREATE TABLE "Mixed Case"."A, B (größe)" (id int PRIMARY KEY);
        INSERT INTO "Mixed Case"."a, b (größe)" VALUES (1, 'hidden', 'shown');
        INSERT INTO "Mixed Case"."A, B (größe)" VALUES (9)
    """)
    table = "Mixed Case.a, b (größe)"
    pipeline.write(table, columns={"exclude": [f"{table}.x.y"]}).catch_up()
    database.execute("""UPDATE "Mixed Case"."a, b (größe)" SET "it's" = 'again'""")
    pipeline.catch_up()
    assert [value["after"] for value in values(pipeline.events())] == [
        {"Id": 1, "it's": "shown"},
        {"Id": 1, "it's": "again"},
    ]


def test_only_the_users_own_messages_come_and_only_when_asked_for(pipeline, database, pets):
    pipeline.catch_up()
    database.execute("SELECT pg_logical_emit_message(true, 'app', 'unasked')")
    assert pipeline.catch_up() == []
    database.execute("SELECT pg_logical_emit_message(true, 'app', 'hello')")
    (event,) = pipeline.write(source={"messages": True}, transforms=[ROW]).catch_up()
    assert event["destination"] == "shop.message"
    assert event["value"]["message"] == {"prefix": "app", "content": "aGVsbG8="}


def test_a_table_that_comes_to_match_is_published_and_snapshotted(pipeline, database, pets):
    process = pipeline.start_streaming()
    database.execute("CREATE TABLE toys (id int PRIMARY KEY); INSERT INTO toys VALUES (7)")
    wait_until(lambda: len(pipeline.events()) == 2)
    database.execute("INSERT INTO toys VALUES (8)")
    wait_until(lambda: ("c", {"id": 8}) in changes(pipeline.events()))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert changes(pipeline.events())[:2] == [("r", {"id": 1}), ("r", {"id": 7})]
