"""Inputs that broke other tools. NULL for a default needs the engine: see test_live.py."""

import decimal
import time as clock
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from rowtailor.models import (
    INFINITY,
    NEGATIVE_INFINITY,
    UNAVAILABLE,
    ConnectMessageExtractor,
    ConversionConfig,
    DebeziumEventModel,
    DebeziumRecord,
    extract_all,
    records_from_batch,
)
from tests.models import records as r
from tests.models.records import Record, array, change, column, decoded, recorded_events

MARKER = "__debezium_unavailable_value"


def test_a_decimal_is_an_amount_and_its_scale_is_never_guessed():
    assert repr(decoded(r.MONEY, "ELM=")) == "Decimal('42.75')"
    bare = DebeziumEventModel.from_json_record(Record('{"op": "c", "after": {"fee": "ELM="}}'))
    assert bare.payload.after == {"fee": "ELM="}


@pytest.mark.parametrize(
    ("type_", "encoded", "text"),
    [
        (r.MONEY, "/wY=", "-2.50"),
        (r.MONEY, "gA==", "-1.28"),
        (r.MONEY, "AIA=", "1.28"),
        (
            column("struct", "io.debezium.data.VariableScaleDecimal"),
            {"scale": 4, "value": "erc="},
            "3.1415",
        ),
        (
            column("bytes", r.DECIMAL, scale="3"),
            "BhY+ZlvrfKai4aZCRMs=",
            "123456789012345678901234567890.123",
        ),
    ],
)
def test_decimals_keep_their_sign_and_digits_under_any_context(type_, encoded, text):
    with decimal.localcontext(prec=2):
        assert str(decoded(type_, encoded)) == text


@pytest.mark.parametrize("mode", ["native", "numpy"])
def test_an_unsigned_bigint_does_not_go_negative_where_its_type_is_known(mode):
    unsigned = column("int64", **{"__debezium.source.column.type": "BIGINT UNSIGNED"})
    assert decoded(unsigned, -2, ConversionConfig(mode)) == 18446744073709551614
    assert decoded(column("int64"), -2, ConversionConfig(mode)) == -2


def test_a_date_counts_days():
    assert decoded(array(r.DATE), [20156, -1]) == [date(2025, 3, 9), date(1969, 12, 31)]


def test_the_unit_comes_from_the_schema_alone():
    assert decoded(r.MILLIS, 221845392000000) == datetime(9000, 1, 1, tzinfo=UTC)
    assert decoded(r.MILLIS, 44582400000) == datetime(1971, 6, 1, tzinfo=UTC)


@pytest.fixture(params=["JST-9", "CST6CDT,M3.2.0,M11.1.0"], ids=["Tokyo", "Chicago"])
def local_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        clock.tzset()
        yield
    clock.tzset()


@pytest.mark.parametrize("op", ["r", "u"])
def test_a_zoneless_timestamp_keeps_its_wall_clock_in_any_zone(local_zone, op):
    naive = ConversionConfig(tz_aware=False)
    assert str(decoded(r.MILLIS, 1741487400000, op=op)) == "2025-03-09 02:30:00+00:00"
    assert str(decoded(r.MILLIS, 1741487400000, naive, op)) == "2025-03-09 02:30:00"
    assert str(decoded(r.ZONED, "2025-03-09T04:30:00+02:00", naive, op)) == "2025-03-09 02:30:00"


@pytest.mark.parametrize(
    ("type_", "markers"),
    [
        (r.ZONED, ["infinity", "-infinity"]),
        (r.MICROS, [9223372036825200000, -9223372036832400000]),
        (r.MICROS, [2**63 - 1, -(2**63)]),
        (r.NANOS, [2**63 - 1, -(2**63)]),
    ],
)
@pytest.mark.parametrize("tz_aware", [True, False])
def test_infinite_timestamps_are_explicit(type_, markers, tz_aware):
    high, low = decoded(array(type_), markers, ConversionConfig(tz_aware=tz_aware))
    assert high is INFINITY
    assert low is NEGATIVE_INFINITY


def test_a_time_outside_one_day_is_a_duration():
    times = decoded(
        array(column("int64", "io.debezium.time.MicroTime")), [108900000000, -54 * 10**8]
    )
    assert times == [timedelta(hours=30, minutes=15), timedelta(minutes=-90)]


def test_a_zero_date_is_1970_in_the_snapshot_and_in_the_stream():
    events = recorded_events("mysql_default", ".zero_dates")
    assert {(event.payload.op, event.payload.after["dt_nn"]) for event in events} == {
        (op, datetime(1970, 1, 1, tzinfo=UTC)) for op in "rc"
    }


def test_an_unchanged_toast_value_need_not_overwrite_data():
    columns = {"id": r.INT, "essay": r.TEXT, "stars": r.INT}
    update = change(columns, "u", after={"id": 1, "essay": MARKER, "stars": 3})
    row = DebeziumEventModel.from_json_record(update).payload.after
    sent = {name: value for name, value in row.items() if value is not UNAVAILABLE}
    assert {"id": 1, "essay": "long", "stars": 2} | sent == {"id": 1, "essay": "long", "stars": 3}


@pytest.mark.parametrize(
    ("type_", "marker"),
    [
        (column("bytes"), b64encode(MARKER.encode()).decode()),
        (array(r.UUID_TEXT), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        (array(r.INT), list(MARKER.encode())),
        (array(r.TEXT), [MARKER]),
        (r.JSON_TEXT, MARKER),
        (r.JSON_TEXT, r.to_text({MARKER: MARKER})),
        ({"type": "map", "keys": r.TEXT, "values": r.TEXT}, {MARKER: MARKER}),
    ],
)
def test_every_toast_marker_is_unavailable(type_, marker):
    assert decoded(type_, marker) is UNAVAILABLE
    assert decoded(type_, marker, ConversionConfig("numpy")) is UNAVAILABLE


def test_a_null_is_not_replaced_by_the_schemas_default():
    assert decoded(r.TEXT | {"default": "bronze"}, None) is None


@pytest.mark.parametrize("name", [None, ""])
def test_a_delete_passes_without_its_required_columns(name):
    @dataclass
    class Pet:
        id: int
        name: str
        fee: Decimal

    columns = {"id": r.INT, "name": r.TEXT | {"optional": False}}
    event = DebeziumEventModel.from_json_record(
        change(columns, "d", before={"id": 4, "name": name})
    )
    assert event.row_as(Pet) == Pet(4, name, None)


def test_an_invented_uuid_or_document_is_unavailable():
    delete = recorded_events("postgres_default", ".ident_default")[-1].payload
    assert (delete.op, delete.before["u"], delete.before["doc"]) == ("d", UNAVAILABLE, UNAVAILABLE)


def test_a_delete_and_its_tombstone_are_one_delete():
    batch = [change({"id": r.INT}, "d", '{"id":4}', before={"id": 4}), Record(None, '{"id":4}')]
    assert [record.op for record in records_from_batch(batch)] == ["d"]
    assert DebeziumEventModel.from_json_record(batch[1]) is None
    assert DebeziumRecord.from_java_record(batch[1]) is None
    assert ConnectMessageExtractor(batch[1]).key_dict == {"id": 4}


def test_a_null_key_stays_null():
    batch = [Record(None), change({"id": r.INT}, after={"id": 1})]
    [extractor], [record] = extract_all(batch), records_from_batch(batch)
    event = DebeziumEventModel.from_json_record(batch[1])
    keys = (extractor.raw_key, extractor.key_dict, record.key, event.key, event.key_dict)
    assert keys == (None,) * 5
    assert event.extract_primary_key() is None


@pytest.mark.parametrize(
    ("op", "headers", "is_the_text"),
    [
        ("r", None, True),
        ("c", [], True),
        ("c", [("other", b"1")], True),
        ("c", [("__debezium.oldkey", b'{"id":1}')], False),
        ("c", None, False),
        ("u", [], False),
    ],
)
def test_the_placeholders_text_is_kept_where_every_value_is_sent(op, headers, is_the_text):
    text = "__debezium_unavailable_value"
    record = change({"body": r.TEXT}, op, after={"body": text})
    if headers is not None:
        record.headers = lambda: headers
    event = DebeziumEventModel.from_json_record(record)
    assert event.payload.after == {"body": text if is_the_text else UNAVAILABLE}
