"""Which tables may share a Kafka topic. It needs no broker."""

import json
from dataclasses import replace

import pytest

from rowtailor.diagnostics import Code
from rowtailor.events.table import TableSchema
from rowtailor.events.types import OPEN_STRUCT, TEXT, FieldType
from rowtailor.plan.preflight import check_tables
from rowtailor.spec.load import parse_spec


def table(name, key="id", prefix="shop", **facts):
    key_type = key and FieldType("struct", f"{prefix}.{name}.Key", fields={key: TEXT})
    return replace(TableSchema(name, f"{prefix}.{name}", key_type, OPEN_STRUCT, "row"), **facts)


def clashes(tables, **options):
    sink = {"type": "kafka", "brokers": "localhost:1", **options}
    found = check_tables(parse_spec(json.dumps({"name": "shop", "sink": sink})), tables)
    return [each.message for each in found if each.code is Code.DESTINATION_CLASH]


USERS, ORDERS = table("public.users"), table("public.orders")
UNTYPED = [replace(each, is_typed=False) for each in (USERS, ORDERS)]


@pytest.mark.parametrize(
    ("tables", "options", "cause"),
    [
        ([USERS, ORDERS], {"topic": "all"}, "keys look alike"),
        (UNTYPED, {"topic": "all", "schemas": True}, "keys look alike"),
        ([USERS, table("public.users", prefix="eu")], {"topic": "{table}"}, "keys look alike"),
        ([table("public.注文"), table("public.顧客", "no")], {"topic": "{table}"}, "both go to"),
        ([table("a.b_c"), table("a_b.c", None)], {}, "dots and underscores"),
    ],
)
def test_tables_that_would_be_mixed_are_an_error(tables, options, cause):
    [message] = clashes(tables, **options)
    assert cause in message


@pytest.mark.parametrize(
    ("tables", "options"),
    [
        ([USERS, ORDERS], {}),
        ([USERS, ORDERS], {"topic": "all", "schemas": True}),
        ([USERS, table("public.orders", "order_id"), table("public.log", None)], {"topic": "all"}),
        ([USERS, replace(USERS)], {"topic": "all"}),
        ([USERS, table("public.people", former_names=("public.users",))], {"topic": "all"}),
        ([replace(each, destination="routed") for each in (USERS, ORDERS)], {}),
    ],
    ids=["own topics", "named keys", "other keys", "new schema", "renamed", "routed before"],
)
def test_tables_that_stay_apart_are_accepted(tables, options):
    assert clashes(tables, **options) == []
