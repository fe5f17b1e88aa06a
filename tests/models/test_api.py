import json
import subprocess
import sys
import traceback
from datetime import date, datetime
from decimal import Decimal

import numpy
import pytest
from pydantic import ValidationError

from rowtailor.models import (
    ConnectMessageExtractor,
    ConversionConfig,
    DebeziumEventModel,
    DebeziumPayloadModel,
    DebeziumRecord,
    DebeziumSchema,
    DebeziumSchemaModel,
    EventError,
    extract_all,
    records_from_batch,
)
from rowtailor.models.schemas import parse_schema
from tests.models import records as r
from tests.models.inserted import TOKEN
from tests.models.records import Record, array, change, column, decoded, recorded_events, struct

read = DebeziumEventModel.from_json_record
FEE = change({"fee": r.MONEY}, key='{"id": 7}', after={"fee": "ELM="}, ts_ms=5, source={"db": "x"})


def test_importing_the_models_loads_neither_java_nor_numpy():
    check = "import sys, rowtailor.models; print({'jpype', 'numpy', 'psycopg'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_read_event_equals_one_built_by_hand():
    schema = json.loads(FEE.value())["schema"]
    payload = DebeziumPayloadModel(
        op="c", after={"fee": Decimal("42.75")}, ts_ms=5, source={"db": "x"}
    )
    event = read(FEE)
    assert event.key_dict == {"id": 7}
    assert event == DebeziumEventModel(
        destination=r.DESTINATION, key='{"id": 7}', schema=schema, payload=payload
    )
    assert event.schema is event.event_schema
    assert isinstance(event.schema, DebeziumSchemaModel)
    assert [field.field for field in event.schema.fields] == ["before", "after", "op"]


def test_a_subclass_keeps_its_own_fields():
    class Tagged(DebeziumEventModel):
        tag: str = "new"

    event = Tagged.from_json_record(FEE)
    assert (type(event), event.tag, event.payload) == (Tagged, "new", read(FEE).payload)


def test_extractor_and_record_give_the_events_parts():
    extractor = ConnectMessageExtractor(FEE)
    assert (extractor.destination, extractor.partition) == (r.DESTINATION, None)
    assert (extractor.op, extractor.ts_ms, extractor.source) == ("c", 5, {"db": "x"})
    assert (extractor.before, extractor.after) == (None, {"fee": Decimal("42.75")})
    assert (extractor.raw_key, extractor.schema) == (FEE.key(), json.loads(FEE.value())["schema"])
    record = DebeziumRecord.from_extractor(extractor)
    assert (record.schema.type, record.schema.name, len(record.schema.fields)) == (
        "struct",
        None,
        3,
    )
    assert DebeziumSchema().fields == []


@pytest.mark.parametrize("op", "cudrt")
def test_each_operation_has_its_test_and_its_current_row(op):
    record = DebeziumRecord("t", op, {"n": 1}, {"n": 2}, None)
    tests = (record.is_create, record.is_update, record.is_delete, record.is_snapshot)
    assert [test() for test in (*tests, record.is_truncate)] == [op == each for each in "cudrt"]
    payload = DebeziumEventModel.from_record(record).payload
    assert payload.current_row == record.get_current_state() == {"n": 1 if op == "d" else 2}
    flags = (payload.is_insert, payload.is_update, payload.is_delete, payload.is_truncate)
    assert flags == (op in "cr", op == "u", op == "d", op == "t")


@pytest.mark.parametrize(
    ("destination", "names"),
    [
        ("a.shop.public.orders", ("orders", "public", "public.orders")),
        ("public.orders", ("orders", "public", "public.orders")),
        ("orders", ("orders", "", "orders")),
    ],
)
def test_names_come_from_the_destination(destination, names):
    event = DebeziumEventModel.from_dict(destination, None, {"op": "t"})
    assert (event.table_name, event.schema_name, event.namespace) == names


@pytest.mark.parametrize(
    ("key", "fields", "text"),
    [
        ('{"b": 2, "a": "x"}', ["id"], "2|x"),
        ('{"schema": null, "payload": {"id": 7}}', None, "7"),
        ('{"schema": "s", "payload": "p"}', None, "s|p"),
        ('{"payload": 1.50}', None, "1.50"),
        ("plain", None, "plain"),
        ("null-island", None, "null-island"),
        ("null", ["id"], "1"),
        ('"quoted"', None, "quoted"),
        (None, ["id", "kind"], "1|cat"),
        (None, ["id", "missing"], None),
        (None, None, None),
    ],
)
def test_the_primary_key_is_text(key, fields, text):
    event = DebeziumEventModel.from_dict("t", key, {"op": "d", "before": {"id": 1, "kind": "cat"}})
    assert event.extract_primary_key(fields) == text


def test_a_keys_values_are_typed():
    event = recorded_events("postgres_default", ".typed_key")[0]
    assert event.key_dict == {"u": TOKEN, "day": date(2024, 2, 29), "amount": Decimal("1.50")}
    assert event.extract_primary_key() == f"{TOKEN}|2024-02-29|1.50"


def test_json_dumps_are_exact():
    columns = {
        "fee": r.MONEY,
        "raw": column("bytes"),
        "big": r.TEXT,
        "at": r.NANOS,
        "f": column("double"),
    }
    row = {"fee": "/wY=", "raw": "/wA=", "big": "__debezium_unavailable_value", "at": 1, "f": "NaN"}
    dumped = json.loads(read(change(columns, after=row)).model_dump_json())["payload"]["after"]
    assert dumped == row | {"fee": "-2.50", "at": "1970-01-01T00:00:00.000000001Z"}


def test_the_config_reaches_into_arrays_maps_structs_and_keys():
    config = ConversionConfig(numeric_mode="numpy", tz_aware=False)
    counts = {"type": "map", "keys": r.TEXT, "values": column("double")}
    type_ = struct(ids=array(r.INT), counts=counts, at=r.MICROS, fee=r.MONEY, doc=r.JSON_TEXT)
    encoded = {"ids": [1, None], "counts": {"a": 1.5}, "at": 0, "fee": "ELM=", "doc": "[1]"}
    value = decoded(type_, encoded, config)
    cells = (*value["ids"], value["counts"]["a"], value["fee"], value["doc"][0])
    assert list(map(type, cells)) == [numpy.int64, type(None), numpy.float64, Decimal, int]
    assert value["at"] == datetime(1970, 1, 1)
    event = recorded_events("postgres_default", ".numbers", config)[0]
    assert type(event.key_dict["id"]) is numpy.int64
    assert json.loads(event.model_dump_json())["payload"]["after"]["i8"] == 2**63 - 1


def test_an_unknown_numeric_mode_is_refused():
    with pytest.raises(ValueError, match='"native" or "numpy"'):
        ConversionConfig(numeric_mode="pandas")


def test_a_schema_is_parsed_once_and_a_new_one_takes_effect():
    old = change({"fee_once": r.MONEY}, after={"fee_once": "ELM="})
    new = change({"fee_once": column("bytes", r.DECIMAL, scale="3")}, after={"fee_once": "ELM="})
    parsed = parse_schema.cache_info().misses
    fees = [str(read(record).payload.after["fee_once"]) for record in (old, old, new, new, old)]
    assert fees == ["42.75", "42.75", "4.275", "4.275", "42.75"]
    assert parse_schema.cache_info().misses == parsed + 2


@pytest.mark.parametrize(
    "spell",
    [
        lambda value: value,
        lambda value: json.dumps(value).encode(),
        lambda value: json.dumps(value, indent=2) + "\n",
        lambda value: json.dumps(value, sort_keys=True),
        lambda value: r.to_text(value | {"more": {"payload": 1}}),
    ],
)
def test_any_spelling_of_a_value_gives_the_same_event(spell):
    expected, record = read(FEE), Record(spell(json.loads(FEE.value())), FEE.key())
    assert [read(record), read(record)] == [expected, expected]


@pytest.mark.parametrize("text", ["null", '{"schema":null,"payload":null}'])
def test_a_record_that_is_no_row_change_gives_none(text):
    assert read(Record(text)) is None


def _with(type_, value):
    return change({"cell": type_}, after={"cell": value}).value()


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ('{"op": "c", "after": {"s3cret"', "value"),
        (FEE.value()[:-1], "value"),
        (b'{"op": "\xff"}', "value"),
        ("", "value"),
        ('["s3cret"]', "value"),
        ('{"op": "s3cret"}', "op"),
        ('{"op": ["c"]}', "op"),
        ('{"id": 5, "name": "s3cret", "__deleted": "false"}', "op"),
        ('{"op": "c", "after": ["s3cret"]}', "after"),
        ('{"op": "c", "after": "s3cret"}', "after"),
        ('{"op": "c", "ts_ms": "s3cret"}', "ts_ms"),
        ('{"op": "c", "source": "s3cret"}', "source"),
        ('{"schema": {"fields": 1}, "payload": {"op": "c"}}', "schema"),
        (_with(column("bytes", r.DECIMAL), "ELM="), "cell"),
        (_with(r.MONEY, "s3cret!"), "cell"),
        (_with(r.UUID_TEXT, "s3cret"), "cell"),
        (_with(r.INT, "s3cret"), "cell"),
        (_with(r.INT, True), "cell"),
        (_with(r.INT, 2**31), "cell"),
        (_with(r.TEXT, 5), "cell"),
        (_with(column("boolean"), 1), "cell"),
        (_with(struct(inner=array(r.DATE)), {"inner": ["s3cret"]}), "inner"),
    ],
)
@pytest.mark.parametrize("call", [lambda batch: read(*batch), extract_all, records_from_batch])
def test_bad_input_names_destination_and_field_but_no_value(value, field, call):
    with pytest.raises(EventError, match=rf'^{r.DESTINATION}: .*field "{field}"') as caught:
        call([Record(value)])
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_a_bad_key_names_destination_and_field():
    key = r.to_text({"schema": struct(day=r.DATE), "payload": {"day": "soon"}})
    with pytest.raises(EventError, match='pets: field "key": field "day"'):
        read(Record(FEE.value(), key)).extract_primary_key()


def test_an_unknown_op_is_refused_when_building_by_hand():
    with pytest.raises(EventError, match=r'^a\.b: field "payload\.op"'):
        DebeziumEventModel.from_dict("a.b", None, {"op": "z"})
    with pytest.raises(ValidationError):
        DebeziumPayloadModel(op="z")
