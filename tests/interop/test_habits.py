"""An imported spec gives the nulls and fillers that its connector gave."""

import json
import sqlite3
from contextlib import closing

import pytest

from rowtailor.analysis.preview import preview_table
from rowtailor.events.types import FieldType
from rowtailor.interop.exporting import export_spec
from rowtailor.interop.importing import import_config
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec, validate_spec
from tests.interop.test_conversion import imported
from tests.interop.test_defaults import AVRO, data_of
from tests.support.pipeline import ROW
from tests.support.shop import ID, spec_of, table_of

ALL = ["null_transaction", "filled_deletes", "null_as_default"]


@pytest.mark.parametrize(
    ("properties", "habits"),
    [
        ({}, ALL),
        ({"provide.transaction.metadata": "true"}, ALL[1:]),
        ({"value.converter.replace.null.with.default": "false"}, ALL[:2]),
        (AVRO | {"value.converter.ignore.default.for.nullables": "true"}, ALL[:2]),
    ],
)
def test_the_habits_are_imported_and_survive_an_export(properties, habits):
    spec = parse_spec(imported(**properties).text)
    back = parse_spec(import_config(export_spec(spec, "connect").text).text)
    assert spec.like_debezium == back.like_debezium == habits


def test_a_kafka_sink_gets_the_connectors_settings_for_new_topics():
    properties = {
        "topic.creation.default.partitions": "6",
        "topic.creation.default.replication.factor": "-1",
        "producer.override.compression.type": "lz4",
        "value.converter.connect.meta.data": "true",
    }
    sink = data_of(imported(**AVRO, **properties))["sink"]
    assert (sink["partitions"], sink.get("replicas"), sink["compression"]) == (6, None, "lz4")


def test_preview_shows_the_fillers():
    table = table_of({"id": ID, "count": FieldType("int32", optional=False)}, identity=["id"])
    delete, _ = preview_table(spec_of(like_debezium=ALL), table, "delete").events
    assert delete.value["before"]["count"] == 0


def test_logs_get_the_habits_and_neither_rules_nor_mirrors_do(tmp_path, database):
    def log(name, *steps):
        path = str(tmp_path / name)
        return {"type": "file", "path": path, "schemas": True, "transforms": list(steps)}

    def read(name):
        lines = (tmp_path / name).read_text().splitlines()
        return [value for each in lines if (value := json.loads(each)["value"])]

    database.execute("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, s text DEFAULT 'new')")
    is_new = {"type": "Keep", "operations": "insert", "rules": {"column": "s", "is": "new"}}
    sinks = {
        "envelopes": log("envelopes"),
        "rows": log("rows", ROW | {"metadata": "transaction.id"}),
        "new": log("new", is_new),
        "mirror": {"type": "table", "url": f"sqlite:///{tmp_path}/mirror.db"},
    }
    source = database.source | {"tables": "public.t"}
    spec = validate_spec({"name": "shop", "source": source, "like_debezium": ALL, "sinks": sinks})
    run_pipeline(spec, tmp_path / "state", until_caught_up=True)
    database.execute("INSERT INTO t VALUES (1, 5, NULL), (2, 6, 'new'); DELETE FROM t WHERE id = 2")
    run_pipeline(spec, tmp_path / "state", until_caught_up=True)

    images = [{"id": id_, "n": n, "s": "new"} for id_, n in ((1, 5), (2, 6), (2, 0))]
    envelopes = [each["payload"] for each in read("envelopes")]
    assert [each["after"] or each["before"] for each in envelopes] == images
    assert [each["transaction"] for each in envelopes] == [None] * 3
    columns = read("envelopes")[0]["schema"]["fields"][0]["fields"]
    assert [each["optional"] for each in columns] == [False, False, True]
    assert [each["payload"] for each in read("rows")] == [
        image | {"__deleted": flag, "__transaction_id": None}
        for image, flag in zip(images, ("false", "false", "true"), strict=True)
    ]
    assert [each["payload"]["after"]["id"] for each in read("new")] == [2]
    with closing(sqlite3.connect(tmp_path / "mirror.db")) as mirror:
        assert mirror.execute("SELECT * FROM t").fetchall() == [(1, 5, None)]
