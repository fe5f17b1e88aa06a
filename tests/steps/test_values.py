import json

import pytest

from tests.support.saved import (
    MONEY,
    UNAVAILABLE,
    Table,
    apply,
    apply_to_bytes,
    column,
    read_corpus,
    rows,
)

ALL_FORMATS = "values: {decimals: text, timestamps: iso, binary: hex}\n"
VARIABLE = column("struct", "io.debezium.data.VariableScaleDecimal")
HUGE = "BhY+ZlvrfKai4aZCRMs="


def time_type(name, wire="int64"):
    return column(wire, f"io.debezium.time.{name}")


@pytest.mark.parametrize(
    ("type_", "encoded", "expected"),
    [
        (MONEY, "ELM=", "42.75"),
        (MONEY, "/wY=", "-2.50"),
        (MONEY, "gA==", "-1.28"),
        (MONEY, "AIA=", "1.28"),
        (VARIABLE, {"scale": 4, "value": "erc="}, "3.1415"),
        (MONEY | {"parameters": {"scale": "3"}}, HUGE, "123456789012345678901234567890.123"),
        (time_type("Date", "int32"), 20156, "2025-03-09Z"),
        (time_type("Date", "int32"), -1, "1969-12-31Z"),
        (time_type("Timestamp"), 221845392000000, "9000-01-01T00:00:00Z"),
        (time_type("Timestamp"), 44582400000, "1971-06-01T00:00:00Z"),
        (time_type("MicroTimestamp"), 9223372036825200000, "infinity"),
        (time_type("MicroTimestamp"), -9223372036832400000, "-infinity"),
        (time_type("NanoTimestamp"), 2**63 - 1, "infinity"),
        (time_type("ZonedTimestamp", "string"), "-infinity", "-infinity"),
        (time_type("MicroTime"), 108900000000, "30:15:00Z"),
        (time_type("MicroTime"), -5400000000, "-01:30:00Z"),
        pytest.param(
            column("bytes"),
            "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
            UNAVAILABLE,
            id="unavailable",
        ),
        (column("array", items=MONEY), ["ELM=", None], ["42.75", None]),
        (MONEY, None, None),
    ],
)
def test_a_format_is_exact(type_, encoded, expected):
    table = Table(cell=type_)
    assert rows(ALL_FORMATS, table.update(id=1, cell=encoded)) == [{"id": 1, "cell": expected}]


@pytest.mark.parametrize(
    ("values", "recorded", "tables"),
    [
        ("{timestamps: iso}", "postgres_time_isostring", ("times", "arrays")),
        ("{timestamps: connect}", "postgres_time_connect", ("times", "arrays")),
        ("{binary: hex}", "postgres_binary_hex", ("texts", "bits", "arrays", "toasted", "spatial")),
        ("{decimals: number}", "postgres_decimal_double", ("numbers", "arrays", "typed_key")),
        ("{decimals: text}", "postgres_decimal_string", ("arrays", "typed_key")),
    ],
)
def test_a_format_gives_what_debeziums_mode_gives(values, recorded, tables):
    def summary(events):
        chosen = [e for e in events if e["destination"].rpartition(".")[2] in tables and e["value"]]
        # That recording also has intervals as text.
        found = [(e["key"], {**(e["value"]["after"] or {}), "iv": None}) for e in chosen]
        return sorted(found, key=lambda pair: (list(pair[1]), str(pair[0])))

    ours = apply(f"values: {values}", *read_corpus("postgres_default.jsonl"))
    assert summary(ours) == summary(apply("", *read_corpus(f"{recorded}.jsonl"))) != []


def test_intervals_in_microseconds_are_debeziums():
    def intervals(events):
        afters = (e["value"]["after"] for e in events if e["value"] and e["value"].get("after"))
        return sorted(row["iv"] for row in afters if row.get("iv") is not None)

    ours = apply("values: {intervals: micros}", *read_corpus("postgres_time_isostring.jsonl"))
    assert intervals(ours) == intervals(apply("", *read_corpus("postgres_default.jsonl"))) != []


def test_a_decimal_as_a_number_keeps_every_digit():
    record = Table(cell=MONEY).insert(id=1, cell=HUGE)
    line = apply_to_bytes("values: {decimals: number}", json.dumps(record).encode())
    assert b'"cell":1234567890123456789012345678901.23}' in line
    assert apply_to_bytes("", line) == line


def test_an_absent_column_stays_absent():
    assert rows(ALL_FORMATS, Table(cell=MONEY).insert(id=1)) == [{"id": 1}]


def test_without_a_schema_nothing_is_guessed(caplog):
    record = Table(has_schemas=False).insert(id=1, fee="ELM=", day=20156)
    assert rows(ALL_FORMATS, record) == [{"id": 1, "fee": "ELM=", "day": 20156}]
    assert "Save the events with their schemas" in caplog.text
