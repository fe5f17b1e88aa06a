"""Rows are delivered whatever their columns are named, and Debezium's own records are counted."""

import io
import json
from itertools import combinations

import pytest

from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.engine import Schemas
from rowtailor.diagnostics import EventError
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.types import FieldType, to_schema_block
from rowtailor.models import DebeziumEventModel
from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import parse_spec
from tests.models.records import Record
from tests.support.saved import TEXT, Table, read_corpus, struct

SOURCE = {"version": "1.9.8.Final", "connector": "mysql", "name": "my", "db": "shop", "ts_ms": 1}
MARKER = {"status": "BEGIN", "id": "7", "event_count": None, "data_collections": None, "ts_ms": 1}
ROWS = [
    {"id": 1, "aggregate_type": "order", "additional_data": "x"},
    {"id": "a", "type": "b", "aggregate_type": "c", "additional_data": {"d": 1}, "timestamp": 1},
    {"id": 1, "source": "crm", "ddl": "x"},
    {"source": {"system": "crm"}, "ddl": "x", "historyRecord": "y"},
    {"id": 1, "status": "END", "event_count": 3, "data_collections": "a,b"},
    MARKER,
    {"ts_ms": 1},
    {"op": "m", "after": None},
    {"op": "add", "before": 1, "after": 2},
    {"id": 1, "op": "d", "before": "old", "after": None, "source": "crm", "ts_ms": 1},
    {"id": 1, "op": "u", "before": {"a": 1}, "after": {"a": 2}},
    {"id": 1, "op": "m", "source": {"system": "crm"}, "message": {"prefix": "a"}},
    {"id": 1, "after": "x", "source": {"system": "crm"}},
    {"id": 1, "specversion": "1.0", "type": "io.debezium.x"},
    {"schema": "public", "payload": None},
    {"schema": "public", "payload": {"a": 1}},
    {"id": 1, "destination": "Oslo", "key": "k", "value": "v"},
    {"topic": "a", "partition": 0, "offset": 5},
    {"key": "rate", "value": {"scale": 1, "value": "GQ=="}},
]


def read(*records, spec=""):
    content = "".join(json.dumps(record) + "\n" for record in records).encode()
    streams, counts = [("events", io.BytesIO(content))], PassedOver()
    batches = apply_spec(parse_spec(f"name: shop\n{spec}"), streams, passed_over=counts)
    return [event for batch in batches for event in batch.events], counts


def on(destination, value, key=None):
    return {"destination": destination, "key": key, "value": value}


def named(name, payload):
    block = struct(**dict.fromkeys(payload, TEXT)) | {"name": name}
    return {"schema": block, "payload": payload}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(row))
def test_a_row_is_a_row_whatever_its_columns(row):
    typed = named("shop.public.transaction.Value", row)
    for saved in (row, on("shop.public.jobs", row), on("jobs", row), on("shop.transaction", typed)):
        [event], counts = read(saved)
        assert (event.value, event.table.shape, counts) == (row, "row", {})


def test_no_pair_or_triple_of_telling_names_loses_a_row():
    names = [
        *("op", "after", "before", "source", "ddl", "ts_ms", "status", "schema", "payload", "key"),
        *("value", "destination", "historyRecord", "event_count", "data_collections", "message"),
    ]
    rows = [
        {"id": 1} | dict.fromkeys(chosen, cell)
        for size in (2, 3)
        for chosen in combinations(names, size)
        for cell in ("m", "c", 1)
    ]
    events, counts = read(*rows)
    assert ([event.value for event in events], counts) == (rows, {})


@pytest.mark.parametrize("row", ROWS[:-5], ids=lambda row: "-".join(row))
def test_the_models_refuse_an_unwrapped_row_rather_than_skip_it(row):
    with pytest.raises(EventError, match='field "op"'):
        DebeziumEventModel.from_json_record(Record(json.dumps(row)))


def without_schemas(record):
    return record | {n: record[n] and record[n]["payload"] for n in ("key", "value")}


@pytest.mark.parametrize("database", ["postgres", "mysql"])
@pytest.mark.parametrize(
    "save",
    [
        lambda record: record,
        without_schemas,
        lambda record: record["value"],
        lambda record: record | {"destination": "all"},
    ],
    ids=["whole", "no schemas", "no topics", "renamed topics"],
)
def test_recorded_control_records_are_counted_by_kind(database, save):
    records = [each for each in read_corpus(f"{database}_control_records.jsonl") if each["value"]]
    topics = [record["destination"] for record in records]
    endings = {
        "notification": "notifications",
        "heartbeat": ("heartbeat.pg", "heartbeat.my"),
        "transaction_marker": ".transaction",
        "logical_message": ".message",
    }
    expected = {kind: sum(t.endswith(end) for t in topics) for kind, end in endings.items()}
    events, counts = read(*map(save, records))
    assert counts == {kind: count for kind, count in expected.items() if count}
    assert len(events) == sum(".lab." in topic for topic in topics)


FLINK = {"source": SOURCE, "historyRecord": '{"ddl": "DROP TABLE t"}'}


@pytest.mark.parametrize(
    ("saved", "kind"),
    [
        (named("io.debezium.connector.mysql.SchemaChangeValue", FLINK), "schema_change"),
        (FLINK, "schema_change"),
        ({"source": SOURCE, "databaseName": "shop", "ddl": "DROP TABLE t"}, "schema_change"),
        ({"source": {"server": "my"}, "position": {"pos": 4}, "ddl": "x"}, "schema_change"),
        (on("__debezium-heartbeat.pg", {"ts_ms": 1, "added": "x"}), "heartbeat"),
        (on("pulse", {"ts_ms": 1}, {"serverName": "pg"}), "heartbeat"),
        (on("pg.transaction", MARKER | {"added": "x"}), "transaction_marker"),
        (on("pg-signal", {"type": "execute-snapshot", "data": {}}, "pg"), "signal"),
        (None, "null"),
    ],
)
def test_debeziums_own_record_is_passed_over(saved, kind):
    assert read(saved) == ([], {kind: 1})
    if saved and "destination" not in saved:
        assert DebeziumEventModel.from_json_record(Record(json.dumps(saved))) is None


def test_the_models_know_a_heartbeat_by_its_destination():
    record = Record('{"ts_ms": 1}', topic="__debezium-heartbeat.shop")
    assert DebeziumEventModel.from_json_record(record) is None


def test_a_bare_heartbeat_is_known_only_among_envelopes(caplog):
    envelope = Table(has_schemas=False).insert(id=1)["value"]
    events, counts = read({"ts_ms": 1}, envelope, {"ts_ms": 2}, MARKER)
    assert [event.value for event in events] == [{"ts_ms": 1}, envelope]
    assert counts == {"heartbeat": 1, "transaction_marker": 1}
    assert "delivered as rows" in caplog.text


def test_a_row_that_may_be_a_tombstone_stops_the_run():
    with pytest.raises(EventError, match="--format values"):
        read({"id": 1, "destination": "Oslo", "key": "k", "value": None})


def test_a_row_that_a_java_step_unwrapped_is_no_envelope():
    columns = dict.fromkeys(("before", "after", "op"), FieldType("string"))
    block = json.dumps(to_schema_block(FieldType("struct", "pg.public.t.Value", fields=columns)))
    schemas = Schemas(
        stream=0,
        destination="pg.public.t",
        table="public.t",
        key_block=None,
        value_block=block,
        is_transformed=True,
    )
    assert to_table_schema(schemas, "postgresql").shape == "row"
