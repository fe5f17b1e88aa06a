import json

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.support.pipeline import changes
from tests.support.saved import (
    FULL_IDENTITY,
    INT,
    MONEY,
    TEXT,
    UNAVAILABLE,
    Table,
    apply,
    column,
)

ONE = {"id": 1}
items = Table(state=TEXT | {"optional": False}, qty=INT)


def keep(options):
    return f"transforms: [{{type: Keep, {options}}}]\n"


OPEN = "rules: [{column: state, is: open}]"
DATE = column("int32", "io.debezium.time.Date")
MOMENT = column("string", "io.debezium.time.ZonedTimestamp")
UUID = "0b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b05"


@pytest.mark.parametrize(
    ("type_", "rule", "passing", "failing"),
    [
        (TEXT, "is: paid", ["paid"], ["Paid", None]),
        (TEXT, "is: null", [None], [""]),
        (TEXT, "is: 007", ["007"], ["7"]),
        (TEXT, "is: no", ["no"], ["false"]),
        (TEXT, "is_not: paid", ["open", None], ["paid"]),
        (TEXT, "is_one_of: [1.10, b]", ["1.10", "b"], ["1.1"]),
        (TEXT, "is_not_one_of: a", ["b"], ["a"]),
        (TEXT, "contains: ai", ["paid"], ["open", None]),
        (TEXT, "starts_with: p", ["paid"], ["open"]),
        (TEXT, "ends_with: 'n'", ["open"], ["paid"]),
        (TEXT, "is_empty: true", ["", None], [" "]),
        (TEXT, "is_empty: false", ["a"], [""]),
        (INT, "is_not_empty: true", [0], [None]),
        (INT, "at_least: 5", [5, 6], [4, None]),
        (INT, "less_than: 4.5", [4], [5]),
        (INT, "is: '7'", [7], [8]),
        (column("int64"), "is: 9007199254740993", [2**53 + 1], [2**53]),
        (MONEY, "greater_than: 42.74", ["ELM="], ["/wY=", "ELI="]),
        (MONEY, "is: 1.28", ["AIA="], ["gA=="]),
        (column("double"), "at_most: 0.1", [0.1, "-Infinity"], [0.2, "NaN"]),
        (column("boolean"), "is: no", [False], [True, None]),
        (DATE, "greater_than: 2025-03-08", [20156, -2147472692], [20155, -2147472691]),
        (MOMENT, "at_least: 2024-01-01", ["2024-01-01T00:00:00Z"], ["2023-12-31T23:59:59.9Z"]),
        (MOMENT, "is: 2024-01-01T02:00:00+02:00", ["2024-01-01T00:00:00Z"], ["infinity"]),
        (column("int64", "io.debezium.time.MicroTime"), "at_least: '12:00'", [864 * 10**8], [0]),
        (column("string", "io.debezium.data.Uuid"), f"is: {UUID.upper()}", [UUID], [None]),
        (column("array", items=INT), "contains: 2", [[1, 2]], [[], [22]]),
        (column("string", "io.debezium.data.Json"), "is: {a: 1}", ['{"a": 1}'], ["{}", "1"]),
    ],
)
@pytest.mark.parametrize("formats", ["", "values: {decimals: number, timestamps: iso}\n"])
def test_rules_see_true_values_whatever_the_format(type_, rule, passing, failing, formats):
    table = Table(cell=type_)
    records = [table.insert(id=id_, cell=cell) for id_, cell in enumerate(passing + failing)]
    kept = apply(formats + keep(f"rules: [{{column: cell, {rule}}}]"), *records)
    assert [event["key"]["id"] for event in kept] == list(range(len(passing)))


def test_all_rules_must_hold_unless_any_is_asked_for():
    rules = "rules: [{column: state, is: open}, {column: qty, at_least: 5}]"
    cases = [("open", 5), ("open", 0), ("shut", 5), ("shut", 0)]
    records = [items.insert(id=1, state=state, qty=qty) for state, qty in cases]
    assert len(apply(keep(rules), *records)) == 1
    assert len(apply(keep(f"{rules}, match: any"), *records)) == 3


def test_operations_are_kept_by_name_and_a_tombstone_goes_with_its_delete():
    records = [items.record("r", after=ONE), items.insert(id=1), items.update(id=1)]
    records += [*items.delete(id=1), items.record("t")]
    assert changes(apply(keep("operations: [snapshot, update]"), *records)) == [
        ("r", ONE),
        ("u", ONE),
    ]
    assert changes(apply(keep("operations: [delete, truncate]"), *records)) == [
        *(("d", ONE), (None, ONE), ("t", None))
    ]
    assert len(apply(keep("operations: insert, tables: other.*"), *records)) == 6


def test_rules_leave_a_truncate_alone():
    assert changes(apply(keep(OPEN), items.record("t"))) == [("t", None)]


@pytest.mark.parametrize("invented", [None, ""])
def test_a_key_only_delete_is_kept(invented):
    events = apply(keep(OPEN), *items.delete(id=1, state=invented))
    assert changes(events) == [("d", ONE), (None, ONE)]


def test_a_whole_delete_is_judged_on_the_row_before():
    def deletes(table):
        return [*table.delete(id=2, state="shut"), *table.delete(id=1, state="open")]

    kept = [("d", ONE), (None, ONE)]
    assert changes(apply(FULL_IDENTITY + keep(OPEN), *deletes(items))) == kept
    assert changes(apply(keep(OPEN), *deletes(Table(connector="mysql", state=TEXT)))) == kept


def test_a_row_that_leaves_the_filter_is_deleted():
    records = [items.insert(id=1, state="open"), items.update(id=1, state="shut")]
    records += [items.update(id=1, state="open")]
    events = apply(keep(f"{OPEN}, on_leave: delete"), *records)
    assert changes(events) == [("c", ONE), ("d", ONE), (None, ONE), ("u", ONE)]
    assert events[1]["value"]["before"] == {"id": 1, "state": None}
    assert events[1]["value"]["after"] is None
    assert changes(apply(keep(OPEN), *records)) == [("c", ONE), ("u", ONE)]


def test_a_row_that_was_already_outside_is_not_deleted_again():
    update = items.update({"id": 1, "state": "shut"}, id=1, state="gone")
    assert apply(keep(f"{OPEN}, on_leave: delete"), update) == []


def test_a_rule_on_a_column_that_another_table_may_have_warns_and_drops_nothing(caplog):
    assert apply(keep("rules: [{column: region, is: north}]"), items.insert(id=1, state="shut"))
    assert 'no column "region"' in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        "rules: [{column: stat, is: open}]",
        "when: '{{ record.State != 1 }}'",
        "tables: items, when: '{{ record.stat != 1 }}'",
    ],
)
def test_a_rule_on_a_misspelt_column_stops(options):
    with pytest.raises(RowtailorError, match='Did you mean "state"'):
        apply(keep(options), items.insert(id=1, state="shut"))


LARGE = items.update(id=1, state=UNAVAILABLE, qty=5)
SHUT = items.insert(id=1, state="shut", qty=5)


@pytest.mark.parametrize(
    ("more", "options", "record", "cause"),
    [
        ("", "rules: {column: state, starts_with: o}", LARGE, '"state" that was not sent'),
        ("", f"rules: {{column: state, is_not: {'x' * 21}}}", LARGE, "was not sent"),
        ("", "when: '{{ record.state[0] == 0 }}'", LARGE, "was not sent"),
        ("", "when: '{{ before.qty != record.qty }}'", LARGE, "was not sent"),
        ("columns: {exclude: items.state}", OPEN, SHUT, "excluded column"),
        ("columns: {mask: {items.state: redact}}", OPEN, SHUT, "is masked"),
        ("", "rules: {column: qty, is: five}", SHUT, "can never match"),
        ("", "rules: {column: qty, is_not_one_of: [5, five]}", SHUT, "can never match"),
    ],
)
def test_an_event_that_cannot_be_judged_fails_unless_the_step_says_otherwise(
    more, options, record, cause
):
    with pytest.raises(RowtailorError, match=cause) as failure:
        apply(keep(options) + more, record)
    assert "on_unknown" in str(failure.value)
    assert apply(keep(f"{options}, on_unknown: drop") + more, record) == []
    assert len(apply(keep(f"{options}, on_unknown: keep") + more, record)) == 1


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("rules: [{column: state, contains: o}, {column: qty, is: 6}]", 0),
        ("rules: [{column: state, contains: o}, {column: qty, is: 5}], match: any", 1),
        ("when: '{{ record.qty == 5 or record.state[0] == 0 }}'", 1),
        (OPEN, 0),
        ("rules: {column: state, is_not_one_of: [shut, null]}", 1),
        ("rules: {column: state, is_empty: true}", 0),
        ("rules: {column: state, is_not_empty: true}", 1),
        ("tables: items, when: '{{ record.tier is not defined }}'", 1),
    ],
)
def test_what_can_be_decided_without_the_value_is(options, count):
    assert len(apply(keep(options), LARGE)) == count


@pytest.mark.parametrize("state", ["shut", None])
def test_a_delete_that_may_be_of_a_row_outside_shows_only_its_key(state):
    records = [*items.delete(id=1, state=state, qty=7), *items.delete(id=2, state="open", qty=8)]
    outside, _, inside, _ = apply(keep(OPEN), *records)
    assert outside["value"]["before"] == {"id": 1, "state": None, "qty": None}
    assert inside["value"]["before"] == {"id": 2, "state": "open", "qty": 8}


def test_the_delete_of_a_row_that_left_shows_no_row_from_outside():
    update = items.update({"id": 1, "state": None, "qty": 7}, id=1, state="shut", qty=8)
    delete, _ = apply(keep(f"{OPEN}, on_leave: delete"), update)
    assert delete["value"]["before"] == {"id": 1, "state": None, "qty": None}


def test_without_a_key_no_row_from_outside_stands_in_for_it():
    def keyless(record):
        return record | {"key": None}

    with pytest.raises(RowtailorError, match="no key for its delete"):
        apply(keep(f"{OPEN}, on_leave: delete"), keyless(items.update(id=1, state="shut")))
    untyped = Table(has_schemas=False)
    with pytest.raises(RowtailorError, match="replica_identity: full"):
        apply(keep(OPEN), keyless(untyped.delete(id=1, state="shut", qty=7)[0]))
    assert len(apply(keep(OPEN), keyless(untyped.delete(id=1, state="")[0]))) == 1


def test_without_a_key_the_schema_tells_which_values_of_a_delete_are_real():
    table = Table(state=TEXT | {"default": "new"}, tier=TEXT | {"default": "basic"})
    whole, _ = table.delete(id=1, state="shut", tier="gold")
    invented, _ = table.delete(id=2, state="new", tier="basic")
    (delivered,) = apply(keep(OPEN), whole["value"], invented["value"])
    assert delivered["value"]["before"]["id"] == 2
    assert apply(keep("when: '{{ record.region == 1 }}'"), whole["value"]) == []


def unwrapped(**row):
    return {"destination": "shop.public.items", "key": {"id": row["id"]}, "value": row}


def test_an_unwrapped_delete_that_shows_only_its_key_is_still_a_delete():
    metadata = {"__deleted": "true", "__op": "d"}
    (event,) = apply(keep(OPEN), unwrapped(id=1, state="shut", **metadata))
    assert event["value"] == {"id": 1, "state": None, **metadata}
    assert len(apply(keep(OPEN), {"id": 1, "state": None, **metadata})) == 1


def test_an_unwrapped_row_that_leaves_the_filter_is_marked_as_deleted():
    update = unwrapped(id=1, state="shut", __deleted="false", __op="u")
    delete, _ = apply(keep(f"{OPEN}, on_leave: delete"), update)
    assert delete["value"] == {"id": 1, "state": None, "__deleted": "true", "__op": "d"}


def test_a_row_that_names_no_table_must_have_the_column():
    with pytest.raises(RowtailorError, match='no column "region"'):
        apply(keep("rules: [{column: region, is: north}]"), {"id": 1, "state": "shut"})


def document_change(op, before=None, after=None):
    source = {"connector": "mongodb", "db": "shop", "collection": "items"}
    images = {"before": before and json.dumps(before), "after": after and json.dumps(after)}
    details = {"updateDescription": {"updatedFields": '{"pin": "hush"}'} if op == "u" else None}
    value = {"op": op, "source": source, **images, **details}
    return {"destination": "shop.shop.items", "key": {"id": "1"}, "value": value}


@pytest.mark.parametrize("before", [None, {"_id": 1, "state": "shut"}])
def test_an_update_without_its_document_cannot_be_judged(before):
    with pytest.raises(RowtailorError, match="without its document"):
        apply(keep(OPEN), document_change("u", before))
    assert apply(keep("when: '{{ source.db == \"shop\" }}'"), document_change("u", before))


def test_the_delete_of_a_document_shows_only_its_id():
    document = {"_id": 1, "id": "hush", "state": "shut"}
    changes_ = document_change("u", after=document), document_change("d", document)
    left, _, deleted = apply(keep(f"{OPEN}, on_leave: delete"), *changes_)
    assert "hush" not in json.dumps([left, deleted])
    assert left["value"]["before"]["_id"] == deleted["value"]["before"]["_id"] == 1


OID, UUID4 = "650000000000000000000001", "00000000-0000-4000-8000-000000000001"
DOCUMENTS = [
    {"_id": 1, "a": {"b": 5}, "tags": [{"name": "x"}, {"name": "y"}], "at": {"$date": 86_400_000}},
    {"_id": 2, "a": {"b": "five"}, "fee": {"$numberDecimal": "42.75"}, "at": "soon"},
    {"_id": 3, "a": 7, "fee": 3, "owner": {"$oid": OID}, "gone": True},
    {
        "_id": 4,
        "owner": {"$binary": "AAAAAAAAQACAAAAAAAAAAQ==", "$type": "04"},
        "at": {"$date": "2020-01-01T00:00:00Z"},
    },
]


@pytest.mark.parametrize(
    ("rule", "ids"),
    [
        ("column: a.b, greater_than: 4", [1]),
        ("column: a.b, is: five", [2]),
        ("column: a.b, is: null", [3, 4]),
        ("column: gone, is_not: true", [1, 2, 4]),
        ("column: tags.name, contains: y", [1]),
        ("column: tags, is_empty: true", [2, 3, 4]),
        ("column: fee, at_least: 42.75", [2]),
        ("column: at, less_than: 1970-01-03", [1]),
        ("column: at, at_most: 2020-01-01", [1, 4]),
        ("column: at, is_not: soon", [1, 3, 4]),
        (f"column: owner, is: {OID}", [3]),
        (f"column: owner, is: {UUID4}", [4]),
    ],
)
def test_rules_see_nested_absent_and_typed_fields_of_documents(rule, ids):
    inserts = (document_change("c", after=each) for each in DOCUMENTS)
    kept = apply(keep(f"rules: [{{{rule}}}]"), *inserts)
    assert [each["value"]["after"]["_id"] for each in kept] == ids


@pytest.mark.parametrize(
    ("operand", "value", "malformed"),
    [
        (
            UUID4,
            {"$binary": "AAAAAAAAQACAAAAAAAAAAQ==", "$type": "04"},
            {"$binary": "AAAA", "$type": "04"},
        ),
        ("1970-01-02", {"$date": 86_400_000}, {"$date": "soon"}),
        ("2020-01-01T01:00:00+01:00", {"$date": "2020-01-01T00:00:00Z"}, {"$date": ""}),
    ],
)
def test_a_date_or_uuid_matches_in_a_list_too_and_a_malformed_one_never(operand, value, malformed):
    values = [value, malformed, [1, malformed, value], [malformed], [{"b": value}]]
    inserts = [document_change("c", after={"_id": n, "a": each}) for n, each in enumerate(values)]

    def kept(rule):
        events = apply(keep(f'rules: [{{{rule}: "{operand}"}}]'), *inserts)
        return [each["value"]["after"]["_id"] for each in events]

    assert kept("column: a, is") == [0]
    assert kept("column: a, is_not") == [1, 2, 3, 4]
    assert [each for each in kept("column: a, contains") if each] == [2]
    assert kept("column: a.b, contains") == [4]


@pytest.mark.parametrize(
    "columns", ["exclude: items.a.b", "include: items._id", "mask: {items.a.b: redact}"]
)
def test_a_hidden_field_of_a_document_does_not_pass_for_null(columns):
    spec = f"columns: {{{columns}}}\n" + keep("rules: [{column: a.b, is_not: 5}]")
    with pytest.raises(RowtailorError, match=r"excluded|masked"):
        apply(spec, document_change("c", after=DOCUMENTS[0]))


def test_a_delete_without_a_row_is_judged_by_what_it_has():
    assert apply(keep("when: '{{ source.db != \"shop\" }}'"), document_change("d")) == []
    assert len(apply(keep(OPEN), document_change("d"))) == 1


def test_the_delete_of_a_row_that_left_does_not_quote_the_statement():
    update = Table(has_schemas=False, connector="mysql").update(id=1, state="hush")
    update["value"]["source"]["query"] = "UPDATE items SET state = 'hush'"
    events = apply(keep(f"{OPEN}, on_leave: delete"), update)
    assert changes(events)[0] == ("d", {"id": 1})
    assert "hush" not in json.dumps(events)


def test_a_comparison_that_no_longer_fits_the_column_stops_and_names_it():
    records = [items.insert(id=1, qty=9), Table(qty=TEXT).insert(id=2, qty="nine")]
    with pytest.raises(RowtailorError) as failure:
        apply(keep("rules: [{column: qty, greater_than: 5}]"), *records)
    for part in ("public.items", "events.jsonl:2", "LSN 0/1000", "transforms[0] (Keep)", '"qty"'):
        assert part in str(failure.value)
    assert "nine" not in str(failure.value)


def test_without_a_schema_rules_read_plain_values_and_refuse_to_guess():
    table = Table(has_schemas=False)
    records = [table.insert(id=1, qty=9, fee="42.75"), table.insert(id=2, qty=1, fee="9.00")]
    for rule in ("column: qty, greater_than: 5", "column: fee, greater_than: 10"):
        assert changes(apply(keep(f"rules: [{{{rule}}}]"), *records)) == [("c", ONE)]
    for rule in ("fee, greater_than: 10", "fee, is: 42.75", "day, at_least: 2025-01-01"):
        with pytest.raises(RowtailorError, match="with their schemas"):
            apply(keep(f"rules: [{{column: {rule}}}]"), table.insert(id=1, fee="ELM=", day=20156))


def test_the_placeholders_text_is_the_users_own_in_an_insert_but_not_in_a_key_change():
    insert, (delete, _) = items.insert(id=1, state=UNAVAILABLE), items.delete(id=2, state="open")
    spec = "transforms: [{type: Keep, rules: {column: state, starts_with: __deb}}]"
    assert len(apply(spec, insert)) == 1
    for key_change in ([insert | {"headers": {"__debezium.oldkey": {"id": 2}}}], [delete, insert]):
        with pytest.raises(RowtailorError, match="was not sent"):
            apply(spec, *key_change)
