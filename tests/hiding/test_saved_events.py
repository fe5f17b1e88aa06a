"""Hiding in files and topics, whose tables become known as they come."""

import json
from hashlib import sha256

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from tests.hiding.search import SECRET, files_with_secret, save
from tests.support.pipeline import rowtailor
from tests.support.saved import INT, TEXT, Table, apply, rows

EMAIL = "columns: {exclude: [public.users.email]}\n"
SSN = "columns: {exclude: [public.items.ssn]}\n"


def unwrapped(destination, **row):
    return {"destination": destination, "key": {"id": 1}, "value": {"id": 1, **row}}


def item(**row):
    return Table(**dict.fromkeys(row, TEXT)).insert(id=1, **row)


@pytest.fixture
def run(tmp_path):
    """Adds events to a file source, runs, and gives the rows that have been delivered so far."""

    def run_on(text, *records):
        save(tmp_path / "in.jsonl", *records)
        ends = "source: {type: file, paths: in.jsonl}\nsink: {type: file, path: out.jsonl}\n"
        run_pipeline(parse_spec(f"name: shop\n{ends}{text}", folder=tmp_path))
        lines = (tmp_path / "out.jsonl").read_text().splitlines()
        return [json.loads(line)["value"]["after"] for line in lines]

    yield run_on
    assert files_with_secret(tmp_path, "in.jsonl") == []


@pytest.mark.parametrize("topic", ["users", "cdc.users", "eu.cdc.users", "db.public.users"])
def test_rows_that_name_no_table_are_matched_by_the_end_of_their_destination(topic):
    others = unwrapped("cdc.orders", email="shown")
    events = apply(EMAIL, unwrapped(topic, email=SECRET), others)
    assert [event["value"] for event in events] == [{"id": 1}, others["value"]]


def test_the_pipelines_own_destinations_tell_their_schema():
    records = [unwrapped(f"shop.{schema}.users", email="a") for schema in ("public", "archive")]
    assert ["email" in event["value"] for event in apply(EMAIL, *records)] == [False, True]


@pytest.mark.parametrize(
    "topic", ["cdc.user", "cdc.Users", "cdc_users", "cdc.users_v2", "all", "shop.cdc.users"]
)
def test_a_destination_that_nearly_matches_an_unused_pattern_stops_the_run(topic):
    with pytest.raises(RowtailorError, match="hides-nothing"):
        apply(EMAIL, unwrapped(topic, email=SECRET))


@pytest.mark.parametrize(
    "spec",
    [
        "columns: {exclude: [public.items.snn]}",
        "columns: {exclude: [public.items.taxes]}",
        "columns: {exclude: [public.item.ssn]}",
        "columns: {exclude: [pubilc.items.ssn]}",
        "columns: {exclude: [shop.public.items.ssn]}",
        "columns: {exclude: ['*.*.SSN']}",
        "columns: {exclude: ['*.*.sssn']}",
        "columns: {include: [public.itmes.id]}",
        "transforms: [{type: Shape}, {type: RemoveFields, field_pointers: [snn]}]",
        "transforms: [{type: Shape}, {type: RemoveFields, field_pointers: [SSN]}]",
        "transforms: [{type: Shape}, {type: RemoveFields, tables: itms, field_pointers: [ssn]}]",
    ],
)
def test_a_typo_stops_before_the_first_event(run, spec):
    with pytest.raises(RowtailorError, match="hides-nothing"):
        run(spec, item(ssn=SECRET))


@pytest.mark.parametrize("pattern", ["*.*.ssn, *.*.note", r".*\.ssn", "a.b.c[].d", "a.b.**.ssn"])
def test_a_pattern_in_another_tools_syntax_is_refused(pattern):
    with pytest.raises(RowtailorError, match="invalid-value"):
        apply(f"columns: {{exclude: '{pattern}'}}")


def test_a_short_name_is_no_typo_of_every_word_like_it(run):
    assert run("columns: {exclude: ['*.*.dob', '*.*.pin']}", item(job="a", pan="b"))


def test_apply_ends_by_naming_the_patterns_that_never_matched(caplog):
    apply(EMAIL, item(note=""))
    assert '"public.users.email" matched no event' in caplog.text


def test_rows_that_leave_out_their_nulls_stop_the_run_and_are_never_mixed_up(run):
    table = Table(has_schemas=False)
    records = table.insert(id=1, city="Oslo"), table.insert(id=2, ssn=SECRET)
    with pytest.raises(RowtailorError, match=r"Hide public\.items\.city too"):
        run(SSN, *records)
    listed = "columns: {exclude: public.items.ssn, include: [items.*, items.city]}"
    assert run(listed) == [{"id": 1, "city": "Oslo"}, {"id": 2}]


def test_a_column_that_went_before_the_hidden_one_came_is_delivered(run):
    assert run(SSN, item(fax="7"), item(), item(ssn=SECRET))[0] == {"id": 1, "fax": "7"}


def test_a_pattern_may_wait_for_its_table(run):
    assert run(EMAIL, item(email="shown")) == [{"id": 1, "email": "shown"}]


def test_a_column_may_come_later_in_the_files_and_go_again(run):
    records = item(note="a"), item(note="b", ssn=SECRET)
    assert run(SSN, *records) == [{"id": 1, "note": "a"}, {"id": 1, "note": "b"}]
    assert len(run(SSN, item(note="c"))) == 3
    assert run(SSN, item(note="d", town="Oslo"))[-1] == {"id": 1, "note": "d", "town": "Oslo"}


@pytest.mark.parametrize(
    "later",
    [
        {"tax_id": SECRET, "note": ""},
        {"old": SECRET, "note": "", "ssn": ""},
        {"note": SECRET, "ssn": ""},
    ],
    ids=["renamed", "replaced", "swapped"],
)
def test_a_column_that_may_be_the_hidden_one_stops_the_run(run, later):
    first, name = item(ssn=SECRET, note=""), next(iter(later))
    with pytest.raises(RowtailorError, match="hidden-column-moved"):
        apply(SSN, first, item(**later))
    for records in ([first, item(**later)], []):
        with pytest.raises(RowtailorError, match=f"Hide public.items.{name} too"):
            run(SSN + "on_drift: warn", *records)
    shown = run(f"columns: {{exclude: [items.ssn, items.{name}]}}")[-1]
    assert shown == ({"id": 1} if name == "note" else {"id": 1, "note": ""})


def test_a_new_column_in_front_of_a_hidden_one_is_shown_once_it_is_listed(run):
    with pytest.raises(RowtailorError, match=r"include: \[public.items.\*, public.items.age\]"):
        run(SSN, item(ssn=SECRET), item(age="40", ssn=""))
    listed = "columns: {exclude: public.items.ssn, include: [public.items.*, public.items.age]}"
    assert run(listed)[-1] == {"id": 1, "age": "40"}


@pytest.mark.parametrize(
    "spec",
    [
        "columns: {exclude: [public.items.tax_id]}",
        "columns: {exclude: ['*.*.tax_id']}",
        "transforms: [{type: Shape}, {type: RemoveFields, field_pointers: [tax_id]}]",
    ],
)
def test_apply_takes_an_old_name_for_the_one_that_the_spec_hides(tmp_path, spec):
    save(tmp_path / "in.jsonl", item(ssn=SECRET, note="a"), item(tax_id=SECRET, note="b"))
    (tmp_path / "shop.yaml").write_text(f"name: shop\n{spec}")
    result = rowtailor("apply", tmp_path / "shop.yaml", tmp_path / "in.jsonl")
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 2)
    assert SECRET not in result.stdout + result.stderr


def test_a_first_tombstone_does_not_show_a_hidden_key():
    tombstone = {"destination": "shop.public.users", "key": {"email": SECRET}, "value": None}
    assert apply(EMAIL + "keys: {public.users: [uid]}", tombstone) == []
    with pytest.raises(RowtailorError, match="rows would share a key"):
        apply(EMAIL, tombstone)
    with pytest.raises(RowtailorError, match="do not say which table"):
        apply(EMAIL, {"key": {"email": SECRET}, "value": None})


def test_headers_keep_no_copy_of_a_hidden_value():
    copies = {"ssn": "old", "__ssn": "old", "owner": SECRET, "row": {"ssn": "old"}}
    headers = {"trace": "7", "__debezium.oldkey": f"Struct(ssn={SECRET})", **copies}
    (event,) = apply(SSN, item(ssn=SECRET) | {"headers": headers})
    assert event["headers"] == {"trace": "7"}


def test_a_key_that_is_a_bare_hidden_value_stops_the_run():
    with pytest.raises(RowtailorError, match='bare value of "ssn"'):
        apply(SSN, item(ssn=SECRET) | {"key": SECRET})
    assert apply(SSN, item(ssn=SECRET) | {"key": 1})[0]["key"] == 1


@pytest.mark.parametrize("key", [SECRET, 123456789])
def test_a_bare_key_in_a_first_tombstone_stops_the_run(key):
    tombstone = item(ssn=SECRET) | {"key": key, "value": None}
    with pytest.raises(RowtailorError, match="no row has come yet"):
        apply(SSN, tombstone)
    assert apply("", tombstone)[0]["key"] == key
    assert apply(SSN, item(ssn=SECRET) | {"key": 1}, tombstone | {"key": 1})[-1]["key"] == 1


def test_a_bare_key_is_no_dead_letter_since_its_tombstone_would_show_it(run):
    row = item(ssn=SECRET) | {"key": SECRET}
    with pytest.raises(RowtailorError, match="bare value"):
        run(SSN + "on_error: dead_letter", row, row | {"value": None})


def test_an_allow_list_leaves_headers_that_are_no_columns():
    records = Table(ssn=TEXT).delete(id=1, ssn=SECRET)
    headers = {"headers": {"trace": "7", "ssn": SECRET}}
    events = apply("columns: {include: items.id}", *(each | headers for each in records))
    assert [event["headers"] for event in events] == [{"trace": "7"}] * 2


def test_a_swap_does_not_get_past_an_allow_list():
    records = item(ssn=SECRET, note=""), item(note=SECRET, ssn="")
    with pytest.raises(RowtailorError, match="a second time"):
        apply("columns: {include: [items.id, items.note]}", *records)


def test_the_statement_that_mysql_logged_is_left_out():
    record = Table(has_schemas=False, connector="mysql", ssn=TEXT).insert(id=1, ssn=SECRET)
    record["value"]["source"]["query"] = f"INSERT INTO items VALUES (1, '{SECRET}')"
    assert SECRET not in json.dumps(apply(SSN, record))


def test_include_keeps_the_flag_of_an_unwrapped_delete():
    record = unwrapped("shop.public.users", email=SECRET, __deleted="true")
    (event,) = apply("columns: {include: [public.users.id]}", record)
    assert event["value"] == {"id": 1, "__deleted": "true"}


def test_include_exclude_and_mask_work_together():
    spec = "columns: {include: [items.id, items.a*], exclude: items.a2, mask: {items.a1: redact}}"
    record = Table(a1=INT, a2=INT, a3=INT, b=INT).insert(id=1, a1=1, a2=2, a3=3, b=4)
    assert rows(spec, record) == [{"id": 1, "a1": 0, "a3": 3}]


DOCUMENT = {
    "_id": 1,
    "profile": {"ssn": SECRET, "name": "Kim"},
    "cards": [{"number": SECRET, "kind": "visa"}, [{"number": SECRET}], None],
}
UPDATE = {
    "updatedFields": json.dumps(
        {"profile.ssn": SECRET, "cards.0": DOCUMENT["cards"][0], "cards.3.number": SECRET}
    ),
    "removedFields": ["profile.ssn", "profile.town"],
    "truncatedArrays": None,
}


def document(content=DOCUMENT):
    source = {"connector": "mongodb", "db": "shop", "collection": "users"}
    value = {"after": json.dumps(content), "updateDescription": UPDATE, "source": source, "op": "u"}
    return {"destination": "shop.shop.users", "key": {"id": "1"}, "value": value}


@pytest.mark.parametrize(
    "columns",
    [
        "exclude: [shop.users.profile.ssn, shop.users.cards.number]",
        "exclude: [users.profile.ssn, '*.*.cards.*.num*', shop.users.cards.number]",
        "include: [shop.users._id, shop.users.profile.name, shop.users.cards.kind]",
    ],
)
def test_hiding_reaches_nested_fields_and_what_an_update_set(columns):
    (event,) = apply(f"columns: {{{columns}}}", document())
    cards = [{"kind": "visa"}, [{}], None]
    assert event["value"]["after"] == {"_id": 1, "profile": {"name": "Kim"}, "cards": cards}
    update = event["value"]["updateDescription"]
    assert json.loads(update["updatedFields"]) == {"cards.0": {"kind": "visa"}}
    assert "profile.ssn" not in update["removedFields"]


def test_nested_fields_are_masked():
    masks = "{shop.users.profile.ssn: hash, shop.users.cards.number: redact}"
    (event,) = apply(f"columns: {{mask: {masks}, salt: pepper}}", document())
    after = event["value"]["after"]
    assert after["profile"]["ssn"] == sha256(f"pepper{SECRET}".encode()).hexdigest()
    assert after["cards"][0] == {"number": "", "kind": "visa"}
    assert SECRET not in json.dumps(event)


def test_a_nested_field_in_another_letter_case_stops_the_run():
    with pytest.raises(RowtailorError, match="only by letter case"):
        apply("columns: {exclude: shop.users.profile.SSN}", document())


def test_a_collection_in_another_letter_case_stops_the_run():
    with pytest.raises(RowtailorError, match="only by letter case"):
        apply("columns: {exclude: [shop.users.cards, SHOP.Users.profile]}", document())


def test_an_unwrapped_document_is_hidden_in_too():
    record = unwrapped("shop.shop.users", profile=DOCUMENT["profile"])
    (event,) = apply("columns: {exclude: shop.users.profile.ssn}", record)
    assert event["value"] == {"id": 1, "profile": {"name": "Kim"}}
    record["value"]["profile"] = json.dumps(DOCUMENT["profile"])
    with pytest.raises(RowtailorError, match="holds JSON as text"):
        apply("columns: {exclude: shop.users.profile.ssn}", record)
