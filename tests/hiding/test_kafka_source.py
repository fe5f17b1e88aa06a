"""A Kafka source stores nothing but offsets, so it learns from its topics what it needs to hide."""

import json
from contextlib import closing
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.hiding.search import SECRET, delivered, files_with_secret, run
from tests.hiding.test_moves import FIRST, OLDER, document, from_mysql
from tests.support.pipeline import Pipeline


@pytest.fixture
def runs(tmp_path, broker):
    """Sends records and runs a new worker. Gives why it stopped, or else the delivered rows."""
    name = f"shop{uuid4().hex[:8]}"

    def run_on(columns, *records, topics="*"):
        for record in records:
            topic = record["destination"].replace("shop", name, 1)
            if not broker.partitions(topic):
                broker.create(topic)
            broker.send(topic, [(record["key"], record["value"])])
        listed = [f"{name}.{each}" for each in topics.split()]
        source = {"type": "kafka", "brokers": broker.address, "topics": listed}
        sink = {"type": "file", "path": pipeline.output.name}
        spec = {"name": name, "source": source, "columns": columns, "sink": sink}
        pipeline.file.write_text(json.dumps(spec))
        return run(pipeline) or delivered(pipeline)

    with closing(Pipeline(tmp_path, SimpleNamespace())) as pipeline:
        yield run_on
    assert files_with_secret(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("users.tax", document({"name": "Kim", "tax": SECRET})),
        ("users.tax", document({"name": "Lee", "tax": f"{SECRET}-2"}, id_=2)),
        ("people.ssn", document({"name": "Kim", "ssn": SECRET}, "c", collection="people")),
    ],
    ids=["replaced", "replaced, never seen", "collection renamed"],
)
def test_a_field_that_moves_while_no_worker_runs_stops_the_next(runs, name, record):
    hiding = {"exclude": ["shop.users.ssn"]}
    assert len(runs(hiding, document({"name": "Kim", "ssn": SECRET}, "c"))) == 1
    assert f"Hide shop.{name} too" in runs(hiding, record)
    assert runs({"exclude": ["shop.users.ssn", f"shop.{name}"]})[-1].keys() == {"_id", "name"}


def test_columns_that_move_are_delivered_and_a_taken_name_stops_the_run(runs):
    hiding = {"exclude": ["public.items.ssn"]}
    runs(hiding, FIRST)
    moved = from_mysql(1, OLDER, city="Oslo", ssn=SECRET, age=40)
    assert runs(hiding, FIRST, moved) == [{"id": 1, "city": "Oslo", "age": 40}] * 3
    taken = from_mysql(1, OLDER, city=SECRET, age=40)
    assert "Hide public.items.city too" in runs(hiding, taken)


def test_a_hidden_column_may_be_dropped_while_no_worker_runs(runs):
    hiding = {"exclude": ["public.items.ssn"]}
    runs(hiding, FIRST)
    runs(hiding, from_mysql(1, OLDER, city="Oslo", age=40))
    assert runs(hiding) == [{"id": 1, "city": "Oslo", "age": 40}] * 2


def test_a_pattern_for_a_table_whose_topic_is_no_longer_listed_stops_the_run(runs):
    renamed = from_mysql(1, table="folk", ssn=SECRET, city="Oslo")
    stop = runs({"exclude": ["public.items.ssn"]}, renamed, topics="public.folk")
    assert "Write public.folk.ssn" in stop
    mended = {"exclude": ["public.items.ssn", "public.folk.ssn"]}
    assert runs(mended, topics="public.folk") == [{"id": 1, "city": "Oslo"}]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (FIRST, from_mysql(2, table="folk", ssn="open", city="Oslo", age=40), "public.folk.ssn"),
        (FIRST, from_mysql(2, table="folk", tax="open", city="Oslo", age=40), "public.folk.tax"),
        (
            document({"name": "Kim", "ssn": SECRET}, "c"),
            document({"name": "Kim", "ssn": "open"}, "c", collection="folk"),
            "shop.folk.ssn",
        ),
    ],
    ids=["table", "table and column", "collection"],
)
def test_a_topic_that_is_listed_by_name_may_be_a_renamed_tables(runs, first, second, name):
    old, new = (each["destination"].removeprefix("shop.") for each in (first, second))
    hiding, topics = {"exclude": [f"{old}.ssn"]}, f"{old} {new}"
    runs(hiding, first, topics=old)
    assert f"include: [{new}.*, {name}]" in runs(hiding, second, topics=topics)
    assert "open" in runs(hiding | {"include": [f"{new}.*", name]}, topics=topics)[-1].values()


@pytest.mark.parametrize(
    ("first", "moved", "table"),
    [
        (FIRST, from_mysql(1, OLDER, city=SECRET, age=40), "public.items"),
        (FIRST, from_mysql(2, city=f"{SECRET}2", age=40), "public.items"),
        (document({"city": "Oslo", "ssn": SECRET}, "c"), document({"city": SECRET}), "shop.users"),
    ],
    ids=["row", "format", "document"],
)
def test_a_name_that_was_confirmed_earlier_does_not_show_a_later_move(runs, first, moved, table):
    confirmed = {"exclude": [f"{table}.ssn"], "include": [f"{table}.*", f"{table}.city"]}
    assert runs(confirmed, first)[-1]["city"] == "Oslo"
    for records in ([moved], []):
        assert f"Hide {table}.city too" in runs(confirmed, *records)
    assert "city" not in runs(confirmed | {"exclude": [f"{table}.ssn", f"{table}.city"]})[-1]
