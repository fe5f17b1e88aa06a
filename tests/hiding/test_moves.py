"""Hidden columns and fields that move in saved events, which have no ids to follow."""

import json

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.hiding.search import SECRET
from tests.hiding.test_saved_events import SSN, run, unwrapped  # noqa: F401
from tests.support.saved import INT, TEXT, Table, apply, rows

MOVED = "hidden-column-moved"


def change(row, table="items", **options):
    types = {name: INT if isinstance(cell, int) else TEXT for name, cell in row.items()}
    record = Table(**options, **types).update(id=1, **row)
    envelope = record["value"].get("payload", record["value"])
    envelope["source"]["table"] = table
    return record | {"destination": f"shop.public.{table}"}


def document(content, op="u", removed=None, collection="users", id_=1, **written):
    """An update if it has removed or written fields, and otherwise a replace."""
    update = {"removedFields": removed, "updatedFields": json.dumps(written)}
    value = {
        "after": json.dumps({"_id": id_, **content}),
        "updateDescription": update if removed or written else None,
        "source": {"connector": "mongodb", "db": "shop", "collection": collection},
        "op": op,
    }
    return {"destination": f"shop.shop.{collection}", "key": {"id": str(id_)}, "value": value}


@pytest.fixture
def runs(request):
    return request.getfixturevalue("run")


def stops(runs, spec, name, *records):
    """It stops again in the next run, though that has forgotten every value."""
    for each in (records, ()):
        with pytest.raises(RowtailorError, match=f"Hide {name} too"):
            runs(spec, *each)


@pytest.mark.parametrize("has_schemas", [True, False])
def test_a_new_column_from_mysql_may_be_the_hidden_one(runs, has_schemas):
    mysql = {"connector": "mysql", "has_schemas": has_schemas}
    runs(SSN, change({"ssn": SECRET, "note": "a"}, **mysql))
    stops(runs, SSN, "public.items.old", change({"ssn": "", "note": "b", "old": SECRET}, **mysql))
    assert runs("columns: {exclude: [items.ssn, items.old]}")[-1] == {"id": 1, "note": "b"}


@pytest.mark.parametrize(("connector", "cell"), [("postgresql", "Oslo"), ("mysql", 7)])
def test_a_new_column_that_cannot_be_the_hidden_one_is_delivered(connector, cell):
    records = (change(row, connector=connector) for row in ({"ssn": ""}, {"ssn": "", "a": cell}))
    assert rows(SSN, *records)[-1] == {"id": 1, "a": cell}


def test_an_unwrapped_row_stops_at_a_new_column_that_is_named_after_the_hidden_one():
    first = unwrapped("shop.public.items", ssn="a")
    assert apply(SSN, first, unwrapped("shop.public.items", ssn="a", town="b"))
    with pytest.raises(RowtailorError, match=MOVED):
        apply(SSN, first, unwrapped("shop.public.items", ssn="", ssn_old=SECRET))


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize(
    ("first", "later"),
    [("ssn note", "note ssn"), ("note ssn", "ssn note"), ("ssn town note", "note town")],
)
def test_the_order_of_fields_shows_which_has_the_hidden_values(runs, has_schemas, first, later):
    runs(SSN, change(dict.fromkeys(first.split(), "a"), has_schemas=has_schemas))
    moved = dict.fromkeys(later.split(), "b") | {"note": SECRET}
    stops(runs, SSN, "public.items.note", change(moved, has_schemas=has_schemas))


def test_the_values_show_a_swap_where_fields_are_sorted(runs):
    both = {"note": "a", "ssn": SECRET}, {"note": SECRET, "ssn": "a"}
    stops(runs, SSN, "public.items.note", *(change(row, has_schemas=False) for row in both))
    assert runs("columns: {exclude: [items.ssn, items.note]}")[-1] == {"id": 1}


def test_a_value_that_a_shown_column_has_had_all_along_stops_nothing():
    both = {"login": "kim@x", "ssn": "kim@x"}, {"login": "kim@x", "ssn": SECRET}
    assert len(rows(SSN, *(change(row, has_schemas=False) for row in both))) == 2


def test_older_events_lose_a_column_that_the_spec_now_hides_by_its_later_name(runs):
    old, new = {"ssn": SECRET, "note": "a"}, {"ssn": "open", "note": "a", "old": SECRET}
    runs(SSN, change(old, connector="mysql"))
    records = (change(row, connector="mysql") for row in (old, new))
    later = [{"id": 1, "note": "a"}, {"id": 1, "ssn": "open", "note": "a"}]
    assert runs("columns: {exclude: '*.*.old'}", *records)[1:] == later


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_a_renamed_or_copied_table_stops_the_run(runs, has_schemas, order):
    row = {"ssn": SECRET, "note": "a"}
    records = [change(row, table, has_schemas=has_schemas) for table in ("items", "archive")]
    stops(runs, SSN, "public.archive.ssn", *records[::order])
    assert runs("columns: {exclude: '*.*.ssn'}")[-2:] == [{"id": 1, "note": "a"}] * 2


def test_a_like_table_is_shown_once_it_has_been_listed(runs):
    runs(SSN, change({"ssn": SECRET}), change({"b": "", "c": ""}, "other"))
    stops(runs, SSN, "public.like.ssn", change({"ssn": "a"}, "like"))
    runs("columns: {exclude: items.ssn, include: [public.like.*, public.like.ssn]}")
    assert runs(SSN, change({"ssn": "b"}, "like"))[-1] == {"id": 1, "ssn": "b"}


USERS = "columns: {exclude: [shop.users.ssn, shop.users.profile.pin, shop.users.vault]}"
KIM = {"name": "Kim", "ssn": SECRET, "profile": {"pin": SECRET + "2", "town": "Oslo"}}
NO_SSN = {"name": "Kim", "profile": KIM["profile"]}


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("tax_id", document(NO_SSN | {"tax_id": SECRET}, removed=["ssn"], tax_id=SECRET)),
        ("name", document(NO_SSN | {"name": SECRET}, removed=["ssn"], name=SECRET)),
        ("name", document(NO_SSN | {"name": SECRET})),
        ("ids.tax", document(NO_SSN | {"ids": {"tax": SECRET}})),
        ("bio.pin", document({"bio": KIM["profile"]}, removed=["profile"], bio=KIM["profile"])),
        (
            "profile.code",
            document(KIM | {"profile": {"code": SECRET + "2"}}, profile={"code": SECRET + "2"}),
        ),
        ("tax_id", document(KIM | {"tax_id": SECRET}, tax_id=SECRET)),
    ],
    ids=[
        *("renamed", "onto another", "replaced onto another", "replaced"),
        *("parent renamed", "parent set", "copied first"),
    ],
)
def test_a_field_that_moves_in_a_document_stops_the_run(runs, name, record, is_restarted):
    first = [document(KIM, "c")]
    if is_restarted:
        runs(USERS, first.pop())
    stops(runs, USERS, f"shop.users.{name}", *first, record)
    assert len(runs(USERS.replace("]", f", shop.users.{name}]"))) > 1


def test_a_rename_stops_the_run_though_no_earlier_event_has_shown_the_field(runs):
    vault = {"a": SECRET, "b": SECRET}
    stops(
        runs, USERS, "shop.users.safe.a", document({"safe": vault}, removed=["vault"], safe=vault)
    )


def test_ordinary_changes_to_documents_stop_nothing(runs):
    records = [
        document(KIM, "c"),
        document({"name": "Lee", "nickname": "L"}, "c", id_=2),
        document({"name": "Lee", "hobby": "chess"}, id_=2),
        document(KIM | {"city": "Rome"}, city="Rome"),
        document(NO_SSN | {"status": "erased"}, removed=["ssn"], status="erased"),
        document({"ssn": "a", "at": 1, "by": "b"}, "c", collection="audits"),
        document(KIM, "c", id_=3),
    ]
    runs(USERS, *records)
    erased = NO_SSN | {"erased_at": {"$date": 1}}
    assert len(runs(USERS, document(erased, id_=3, removed=["ssn"], erased_at={"$date": 1}))) == 8


def test_a_field_that_may_be_the_hidden_one_is_shown_once_it_has_been_listed(runs):
    runs(USERS, document(KIM, "c"))
    unseen = document({"state": "x"}, removed=["ssn"], id_=2, state="x")
    stops(runs, USERS, "shop.users.state", unseen)
    listed = USERS.replace("}", ", include: [shop.users.*, shop.users.state]}")
    assert runs(listed)[-1] == {"_id": 2, "state": "x"}


def test_a_copy_of_a_collection_stops_the_run(runs):
    runs(USERS, document(KIM, "c"))
    stops(runs, USERS, "shop.backup.profile.pin", document(KIM, "c", collection="backup"))
    assert len(runs("columns: {exclude: ['*.*.ssn', '*.*.profile.pin']}")) == 2


@pytest.mark.parametrize("update", ["junk", {"removedFields": [1]}, {"updatedFields": "{"}])
def test_a_damaged_update_is_an_error_of_its_event(update):
    record = document(KIM)
    record["value"]["updateDescription"] = update
    with pytest.raises(RowtailorError, match=r"events\.jsonl:1"):
        apply(USERS, record)


def from_mysql(number, before=None, table="items", **row):
    """An insert, or an update if it has a row before."""
    types = {name: INT if isinstance(cell, int) else TEXT for name, cell in row.items()}
    before = before and {"id": number, **row, **before}
    record = Table(connector="mysql", **types).record(
        "u" if before else "c", before, {"id": number, **row}
    )
    record["value"]["payload"]["source"]["table"] = table
    return record | {"destination": f"shop.public.{table}"}


FIRST = from_mysql(1, ssn=SECRET, city="Oslo", age=40)
OLDER = {"age": 39}


@pytest.mark.parametrize(
    "record",
    [
        from_mysql(1, OLDER, city="Oslo", ssn=SECRET, age=40),
        from_mysql(2, city="Rome", ssn=SECRET, age=40),
        from_mysql(2, age=40, ssn=f"{SECRET}!", city="Rome"),
        from_mysql(2, n=1, ssn=f"{SECRET}!", city="Rome", age=40),
        from_mysql(1, {"town": None}, ssn=SECRET, city="Oslo", age=40, town="Bergen"),
        from_mysql(2, ssn=SECRET, city="Rome", age=40, town="Bergen"),
        from_mysql(1, OLDER, ssn=SECRET, town="Oslo", age=40),
        from_mysql(1, OLDER, city="Oslo", age=40),
        from_mysql(2, city="Rome", age=40),
        from_mysql(1, {"n": None}, city="Oslo", age=40, n=1),
    ],
    ids=[
        *("moved, old row", "moved, new row", "number moved", "number added"),
        *("text added, old row", "text added, new row", "other renamed"),
        *("dropped, old row", "dropped, new row", "dropped and added"),
    ],
)
def test_a_change_that_types_or_values_show_to_be_harmless_loses_and_stops_nothing(runs, record):
    shown = {n: cell for n, cell in record["value"]["payload"]["after"].items() if n != "ssn"}
    assert runs(SSN, FIRST, record) == [{"id": 1, "city": "Oslo", "age": 40}, shown]


@pytest.mark.parametrize(
    "record",
    [
        from_mysql(1, OLDER, city=SECRET, age=40),
        from_mysql(2, city=SECRET, age=40),
        from_mysql(2, city=None, age=40),
    ],
    ids=["old row", "new row", "no value"],
)
def test_a_hidden_column_that_takes_a_dropped_ones_name_stops_the_run(runs, record):
    stops(runs, SSN, "public.items.city", FIRST, record)
    assert runs("columns: {exclude: [items.ssn, items.city]}")[-1].keys() == {"id", "age"}


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize("first", [f"{SECRET}-1", f"{SECRET}-2"], ids=["value", "format"])
def test_the_values_show_a_taken_name_in_postgresql_too(runs, has_schemas, first):
    runs(SSN, change({"ssn": first, "city": "Oslo"}, has_schemas=has_schemas))
    stops(runs, SSN, "public.items.city", change({"city": f"{SECRET}-1"}, has_schemas=has_schemas))


@pytest.mark.parametrize("later", [{"city": "7 Hills", "n": 1}, {"city": "7 Hills", "ssn": None}])
def test_a_listed_column_is_delivered_in_older_and_later_events(runs, later):
    with pytest.raises(RowtailorError, match=r"include: \[public.items.\*, public.items.city\]"):
        runs(SSN, from_mysql(1, ssn=SECRET, city="Oslo"), from_mysql(2, **later))
    more = ", items.n" * ("n" in later)
    listed = f"columns: {{exclude: items.ssn, include: [items.*, items.city{more}]}}"
    assert [row["city"] for row in runs(listed)[-2:]] == ["Oslo", "7 Hills"]


def test_a_shown_column_is_not_dropped_because_a_hidden_one_has_its_place(runs):
    runs("columns: {exclude: items.pin}", change({"pin": SECRET, "age": 1, "fax": "7"}))
    records = ({"pin": SECRET, "age": 1, "fax": "8"}, {"pin": SECRET, "age": 1, "ssn": SECRET})
    both = "columns: {exclude: [items.pin, items.ssn]}"
    stops(runs, both, "public.items.fax", *map(change, records))
    assert runs(both.replace("}", ", include: [items.*, items.fax]}"))[1]["fax"] == "8"


@pytest.mark.parametrize(
    ("table", "name", "row"),
    [
        ("folk", "ssn", {"ssn": SECRET, "age": 40}),
        ("folk", "ssn", {"ssn": SECRET, "town": "Oslo", "age": 40}),
        ("folk", "ssn", {"ssn": SECRET, "city": "", "age": 40, "a": 1, "b": 2, "c": 3}),
        ("_items_gho", "ssn", {"ssn": SECRET, "city": "Oslo"}),
        ("_items_new", "tax_id", {"tax_id": SECRET, "city": "Oslo", "age": 40}),
    ],
)
def test_a_table_that_is_renamed_and_altered_stops_the_run(runs, table, name, row):
    stops(runs, SSN, f"public.{table}.{name}", FIRST, from_mysql(2, table=table, **row))
    assert runs(f"columns: {{exclude: [items.ssn, {table}.{name}]}}")[-1]["id"] == 2


@pytest.mark.parametrize("row", [{"name": "Hat"}, {"name": "Hat", "price": 5}])
def test_another_table_may_have_the_key_and_the_name_of_a_hidden_column(runs, row):
    records = change({"name": SECRET, "city": "Oslo"}), change(row, table="products")
    delivered = runs("columns: {exclude: items.name}", *records)
    assert delivered == [{"id": 1, "city": "Oslo"}, {"id": 1, **row}]


def test_values_tell_a_first_run_that_a_hidden_column_is_not_the_dropped_one(runs):
    records = from_mysql(1, fax="555-0100"), from_mysql(1, {"ssn": None}, ssn=SECRET)
    stops(runs, SSN, "public.items.fax", *records)
    listed = "columns: {exclude: items.ssn, include: [items.*, items.fax]}"
    assert runs(listed) == [{"id": 1, "fax": "555-0100"}, {"id": 1}]


SIDE_BY_SIDE = [{"ssn": SECRET, "fax": "a"}, {"ssn": SECRET, "fax": "b", "tel": "c"}]
SIDE_BY_SIDE += [{"ssn": SECRET, "tel": "d"}]


def test_a_dropped_column_is_not_lost_for_a_hidden_one_that_stood_beside_it(runs):
    hiding = "columns: {exclude: [items.ssn, items.tel]}"
    stops(runs, hiding, "public.items.fax", *map(change, SIDE_BY_SIDE))
    listed = hiding.replace("}", ", include: [items.*, items.fax]}")
    assert runs(listed) == [{"id": 1, "fax": "a"}, {"id": 1, "fax": "b"}, {"id": 1}]


def test_a_dropped_column_does_not_get_the_name_of_one_that_stood_beside_it(runs):
    spec = "columns: {exclude: items.ssn, include: [items.*, items.tel]}"
    assert runs(spec, *map(change, SIDE_BY_SIDE))[0] == {"id": 1, "fax": "a"}


def test_a_listed_name_is_not_shown_once_a_hidden_value_has_moved_into_it(runs):
    listed = USERS.replace("}", ", include: [shop.users.*, shop.users.name]}")
    runs(listed, document(KIM, "c"), document({"name": "Lee", "ssn": "open-1"}, "c", id_=2))
    stops(runs, listed, "shop.users.name", document({"name": "open-1"}, id_=2))
    with pytest.raises(RowtailorError, match=r"name under `columns.include` a second time"):
        runs(listed)
    twice = listed.replace("name]", "name, shop.users.name]")
    assert runs(twice)[-1] == {"_id": 2, "name": "open-1"}


def test_the_values_show_a_new_last_column_of_an_unwrapped_row_to_be_the_hidden_one(runs):
    rows = {"ssn": SECRET}, {"ssn": None, "old": SECRET}
    stops(runs, SSN, "public.items.old", *(unwrapped("shop.public.items", **row) for row in rows))


def test_a_swap_that_leaves_the_schema_as_it_was_shows_in_a_row_that_comes_again(runs):
    runs(SSN, FIRST)
    stops(runs, SSN, "public.items.city", from_mysql(1, OLDER, ssn="Oslo", city=SECRET, age=40))


def test_the_format_shows_a_new_last_column_of_an_unwrapped_row_to_be_the_hidden_one(runs):
    later = unwrapped("shop.public.items", id=2, ssn=None, old=f"{SECRET}2") | {"key": {"id": 2}}
    stops(runs, SSN, "public.items.old", unwrapped("shop.public.items", ssn=SECRET), later)


@pytest.mark.parametrize(("op", "name"), [("c", "tax"), ("u", "name")], ids=["insert", "replace"])
def test_the_format_shows_a_move_in_a_document_that_was_never_seen(runs, op, name):
    runs(USERS, document(KIM, "c"), document({"name": "Lee"}, "c", id_=2))
    stops(runs, USERS, f"shop.users.{name}", document({name: f"{SECRET}7"}, op, id_=3))


def test_a_date_does_not_have_the_format_of_any_number_with_dashes(runs):
    first, later = {"ssn": "123-45-6789"}, {"born": "1990-01-01"}
    assert runs(USERS, document(first, "c"), document(later, "c", id_=2))[-1] == {"_id": 2, **later}


@pytest.mark.parametrize("update", [{}, {"removed": ["ssn"], "name": f"{SECRET}7"}])
def test_a_listed_name_is_not_shown_once_it_has_the_format_of_the_hidden_values(runs, update):
    listed = USERS.replace("}", ", include: [shop.users.*, shop.users.name]}")
    runs(listed, document(KIM, "c"))
    stops(runs, listed, "shop.users.name", document({"name": f"{SECRET}7"}, id_=2, **update))
