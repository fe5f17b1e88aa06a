"""Which table a saved record is given, and whether its name counts as a guess."""

import json
from dataclasses import replace

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.types import FieldType
from rowtailor.formats.lines import parse_line
from rowtailor.formats.reader import RecordReader
from tests.support.saved import apply


def typed(name, payload):
    fields = [{"field": field, "type": "string", "optional": True} for field in payload]
    return {"schema": {"type": "struct", "name": name, "fields": fields}, "payload": payload}


def change(table, key, op="c", destination="all"):
    images = {"before": key, "after": None} if op == "d" else {"before": None, "after": key}
    source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": table}
    return record(destination, key, {**images, "source": source, "op": op})


def record(destination, key, value):
    return {"destination": destination, "key": key, "value": value}


def tables_of(*records):
    reader = RecordReader("shop")
    events = [reader.read(*parse_line(json.dumps(each).encode())) for each in records]
    return [event.table for event in events]


ROW = {"id": "1"}


@pytest.mark.parametrize(
    ("saved", "name", "is_guessed"),
    [
        (change("users", ROW), "public.users", False),
        (record("cdc.users", None, typed("shop.public.users.Value", ROW)), "public.users", False),
        (record("people", typed("shop.public.users.Key", ROW), ROW), "public.users", False),
        (record("people", typed("shop.public.users.Key", ROW), None), "public.users", False),
        (record(None, typed("shop.public.users.Key", ROW), None), "public.users", False),
        (record("all", ROW, {"__table": "users", "__schema": "public"}), "public.users", False),
        (record("all", ROW, {"__source_table": "u", "__source_schema": "s"}), "s.u", False),
        (record("all", ROW, {"__table": "u", "__db": "d", "__connector": "mysql"}), "d.u", False),
        (record("my.d.u", ROW, {"__table": "u", "__db": "d"}), "d.u", False),
        (record("all", {"__dbz__physicalTableIdentifier": "pg.s.u"}, ROW), "s.u", False),
        # The database may be PostgreSQL's, whose tables go by their schema.
        (record("all", ROW, {"__table": "u", "__db": "d"}), "d.u", True),
        (record("pg.public.u", ROW, {"__table": "u", "__db": "d"}), "public.u", True),
        (record("pg.public.all", ROW, {"__table": "users"}), "users", True),
        (record("db.public.users", ROW, ROW), "public.users", True),
        (record("db.public.users", ROW, None), "public.users", True),
        (record("shop.public.users", ROW, ROW), "public.users", False),
        (record("cdc.users", ROW, typed("cdc.users.Value", ROW)), "users", True),
        (record("users", ROW, ROW), "", True),
        (ROW, "", True),
    ],
)
def test_a_name_is_a_guess_unless_the_record_tells_it(saved, name, is_guessed):
    [table] = tables_of(saved)
    assert (table.name, table.is_name_guessed) == (name, is_guessed)


@pytest.mark.parametrize("destination", ["all", None])
def test_a_tombstone_among_several_tables_is_told_by_its_key(destination):
    email = {"email": "kim@example.com"}
    *_, by_fields, by_delete, unknown, ambiguous = tables_of(
        change("users", email, destination=destination),
        change("orders", ROW, "d", destination),
        change("items", ROW, destination=destination),
        record(destination, email, None),
        record(destination, ROW, None),
        record(destination, {"phone": "555"}, None),
        record(destination, {"id": "2"}, None),
    )
    assert (by_fields.name, by_delete.name) == ("public.users", "public.orders")
    for table, fields in ((unknown, ["phone"]), (ambiguous, ["id"])):
        assert (table.name, table.is_name_guessed, table.is_partial) == ("", True, True)
        assert list(table.key.fields) == fields


def test_a_tombstone_whose_key_schema_names_another_table_is_of_that_table():
    _, tombstone = tables_of(
        record("all", typed("pg.public.orders.Key", ROW), typed("pg.public.orders.Value", ROW)),
        record("all", typed("pg.public.users.Key", ROW), None),
    )
    assert (tombstone.name, tombstone.is_name_guessed) == ("public.users", False)


@pytest.mark.parametrize("destination", ["shop.public.__", None])
def test_tables_whose_names_give_one_destination_are_never_merged(destination):
    records = [change(name, ROW, destination=destination) for name in ("注文", "顧客")]
    assert [table.name for table in tables_of(*records)] == ["public.注文", "public.顧客"]
    with pytest.raises(RowtailorError, match="destination-clash"):
        apply("", *records)


def test_a_schema_file_gives_each_such_table_its_own_types():
    supplied = [
        replace(table, is_typed=True).with_columns({"id": FieldType(wire)})
        for name, wire in {"注文": "int32", "顧客": "string"}.items()
        for table in tables_of(change(name, ROW))
    ]
    reader = RecordReader("shop")
    reader.schemas.supply(supplied)
    event = reader.read(*parse_line(json.dumps(change("注文", ROW)).encode()))
    assert event.table.row.fields["id"].wire == "int32"


def test_a_schema_whose_name_is_no_text_is_an_unreadable_record():
    with pytest.raises(RowtailorError, match="schema block"):
        tables_of(record("all", typed(7, ROW), ROW))
