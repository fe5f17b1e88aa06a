"""Hidden columns that turn up in another table, of saved events that show no rename."""

import pytest

from tests.hiding.search import SECRET
from tests.hiding.test_moves import FIRST, change, document, from_mysql, runs, stops  # noqa: F401
from tests.hiding.test_saved_events import SSN, run  # noqa: F401

USERS = "columns: {exclude: [shop.users.ssn]}"
COMMON = {"name": "Kim", "created_at": "2024-01-01"}


@pytest.fixture
def deliver(request):
    return request.getfixturevalue("runs")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("first", "number", "row"),
    [
        ({"city": "Oslo", "age": 40}, 2, {"tax": f"{SECRET}!", "city": "Rome", "age": 7}),
        (COMMON, 2, {"tax": f"{SECRET}2", **COMMON}),
        (COMMON, 1, {"tax": SECRET, "name": "Lee"}),
        ({}, 2, {"tax": f"{SECRET}2"}),
        ({"city": "Oslo", "age": 40}, 1, {"tax": SECRET, "town": "Oslo", "years": 41}),
        ({"city": "Oslo", "age": 40}, 1, {"ssn": SECRET, "a": 1}),
        ({"city": "Oslo", "age": 40}, 2, {"ssn": f"{SECRET}2", "a": 1}),
    ],
    ids=[
        *("other columns", "format", "row", "nothing else", "every name"),
        *("name and row", "name and format"),
    ],
)
def test_a_table_that_is_renamed_with_its_columns_stops_the_run(deliver, first, number, row, order):
    records = [from_mysql(1, ssn=SECRET, **first), from_mysql(number, table="folk", **row)]
    name = f"public.folk.{next(iter(row))}"
    stops(deliver, SSN, name, *records[::order])
    assert dict([("id", number), *[*row.items()][1:]]) in deliver(SSN.replace("]", f", {name}]"))


def test_the_other_columns_tell_after_the_old_tables_events_are_gone(deliver, tmp_path):
    deliver(SSN, FIRST)
    (tmp_path / "in.jsonl").unlink()
    for stored in tmp_path.rglob("state.json"):
        stored.unlink()
    renamed = from_mysql(2, table="folk", tax=SECRET, city="Rome", age=7)
    stops(deliver, SSN, "public.folk.tax", renamed)


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize(
    "row",
    [{"sku": "hat-7", **COMMON}, {"email": "sales@x.org", "vat": 1}, {"stock": 7, **COMMON}],
)
def test_a_table_that_shares_only_common_columns_stops_nothing(deliver, has_schemas, row):
    first = change({"email": f"{SECRET}@x.org", **COMMON, "note": ""}, has_schemas=has_schemas)
    other = change(row | {"note": ""} if "vat" not in row else row, "more", has_schemas=has_schemas)
    assert deliver("columns: {exclude: items.email}", first, other)[-1].items() >= row.items()


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize(
    ("first", "number", "content"),
    [
        ({"city": "Oslo"}, 2, {"tax": f"{SECRET}!", "city": "Rome"}),
        (COMMON, 2, {"tax": f"{SECRET}2", **COMMON}),
        (COMMON, 1, {"tax": SECRET, "a": 1, "b": 2}),
        (COMMON, 2, {"ssn": f"{SECRET}2", "a": 1, "b": 2}),
    ],
    ids=["other fields", "format", "document", "name and format"],
)
def test_a_collection_that_is_renamed_with_its_fields_stops_the_run(
    deliver, first, number, content, is_restarted
):
    records = [document({"ssn": SECRET, **first}, "c")]
    if is_restarted:
        deliver(USERS, records.pop())
    name = f"shop.folk.{next(iter(content))}"
    stops(deliver, USERS, name, *records, document(content, "c", collection="folk", id_=number))
    shown = dict([("_id", number), *[*content.items()][1:]])
    assert deliver(USERS.replace("]", f", {name}]"))[-1] == shown


def test_a_collection_that_shares_only_common_fields_stops_nothing(deliver):
    other = document({"sku": "hat-7", **COMMON}, "c", collection="products")
    assert "hat-7" in deliver(USERS, document({"ssn": SECRET, **COMMON}, "c"), other)[-1]


def test_a_copy_of_a_collection_may_come_before_the_original(deliver):
    kim = {"ssn": SECRET, **COMMON}
    records = document(kim, "c", collection="backup"), document(kim, "c")
    stops(deliver, USERS, "shop.backup.ssn", *records)
