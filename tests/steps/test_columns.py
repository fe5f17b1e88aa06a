import json
from hashlib import sha256

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.support.saved import (
    INT,
    MONEY,
    TEXT,
    UNAVAILABLE,
    Table,
    apply,
    column,
    read_corpus,
    rows,
)


def hashed(text):
    return sha256(f"pepper{text}".encode()).hexdigest()


def masks(**methods):
    mask = {f"public.items.{name}": method for name, method in methods.items()}
    return f"columns: {json.dumps({'mask': mask, 'salt': 'pepper'})}\n"


@pytest.fixture(params=[True, False], ids=["with schemas", "without"])
def table(request):
    return Table(has_schemas=request.param, card=TEXT, pin=INT)


def test_an_excluded_column_is_in_neither_image(table):
    update = table.update({"id": 1, "card": "old", "pin": 1}, id=1, card="new", pin=2)
    (event,) = apply("columns: {exclude: [public.items.ca*, other.table.pin]}", update)
    assert event["value"]["before"] == {"id": 1, "pin": 1}
    assert event["value"]["after"] == {"id": 1, "pin": 2}


def test_masks_leave_null_and_unavailable_as_they_are(table):
    records = [table.update(id=1, card=card, pin=1234) for card in ("4111", None, UNAVAILABLE)]
    for method, masked, pin in (("hash", hashed("4111"), hashed(1234)), ("redact", "", 0)):
        assert rows(masks(card=method, pin=method), *records) == [
            {"id": 1, "card": card, "pin": pin} for card in (masked, None, UNAVAILABLE)
        ]


@pytest.mark.parametrize(
    ("type_", "marker"),
    [
        (column("bytes"), "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="),
        (column("array", items=TEXT), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]),
        (column("array", items=INT), list(UNAVAILABLE.encode())),
        (column("array", items=TEXT), [UNAVAILABLE]),
        (column("map", keys=TEXT, values=TEXT), {UNAVAILABLE: UNAVAILABLE}),
        (column("string", "io.debezium.data.Json"), f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}'),
    ],
)
def test_every_form_of_the_marker_is_unavailable(type_, marker):
    update = Table(big=type_).update(id=1, big=marker)
    assert rows(masks(big="hash"), update) == [{"id": 1, "big": UNAVAILABLE}]
    assert rows("transforms: [{type: Keep, rules: {column: big, is_not_empty: true}}]", update)


def test_a_hashed_key_is_hashed_in_keys_tombstones_and_headers(table):
    headers = {"headers": {"__debezium.newkey": {"id": 2}}}
    delete, tombstone = (record | headers for record in table.delete(id=1))
    for events in (apply(masks(id="hash"), delete, tombstone), apply(masks(id="hash"), tombstone)):
        assert events
        for event in events:
            assert event["key"] == {"id": hashed(1)}
            assert event["headers"] == {"__debezium.newkey": {"id": hashed(2)}}


def test_equal_amounts_have_one_hash_whatever_their_scale():
    table = Table(two=MONEY, one=MONEY | {"parameters": {"scale": "1"}})
    record = table.insert(id=1, two="AJY=", one="Dw==")
    assert rows(masks(two="hash", one="hash"), record) == [
        {"id": 1, "two": hashed("1.5"), "one": hashed("1.5")}
    ]


@pytest.mark.parametrize(
    "spec",
    [
        "columns: {exclude: public.items.id}",
        masks(id="redact"),
        masks(card="redact") + "keys: {public.items: card}",
    ],
)
def test_hiding_a_key_column_is_an_error(table, spec):
    with pytest.raises(RowtailorError, match="rows would share a key"):
        apply(spec, table.insert(id=1, card="x"))


def test_a_mask_on_a_misspelt_column_is_an_error(table):
    with pytest.raises(RowtailorError, match='Did you mean "card"'):
        apply(masks(cadr="redact"), table.insert(id=1, card="4111"))


def test_a_mask_is_not_passed_over_for_rows_that_name_no_table():
    with pytest.raises(RowtailorError, match="do not say which table"):
        apply(masks(card="redact"), {"id": 1, "card": "4111"})


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize("columns", ["exclude: '*.*.card'", "mask: {'*.*.card': redact}"])
def test_a_hidden_field_does_not_show_in_what_a_mongodb_update_set(columns, has_schemas):
    record = next(
        each
        for each in read_corpus("mongodb_pre_image.jsonl")
        if each["value"] and each["value"]["payload"]["op"] == "u"
    )
    envelope = record["value"]["payload"]
    envelope["before"] = json.dumps(json.loads(envelope["before"]) | {"card": {"private": "old"}})
    envelope["updateDescription"] = {
        "updatedFields": '{"card.number": "private", "cards": 2}',
        "removedFields": ["card.private", "note"],
        "truncatedArrays": [{"field": "card.private", "size": 1}],
    }
    record["value"] = record["value"] if has_schemas else envelope
    assert "private" in json.dumps(apply("", record))
    (event,) = apply(f"columns: {{{columns}}}", record)
    update = event["value"]["updateDescription"]
    assert update == {
        "updatedFields": '{"cards":2}',
        "removedFields": ["note"],
        "truncatedArrays": [],
    }
    assert "private" not in json.dumps(event)


def saved_document():
    source = {"connector": "mongodb", "db": "public", "collection": "items"}
    value = {"after": '{"_id": "ann@example.org", "id": "7"}', "source": source, "op": "c"}
    return {"destination": Table.destination, "key": {"id": '"ann@example.org"'}, "value": value}


def test_the_id_in_a_saved_mongodb_key_is_the_documents_underscore_id():
    (event,) = apply(masks(_id="hash"), saved_document())
    assert event["value"]["after"]["_id"] == hashed("ann@example.org")
    assert json.loads(event["key"]["id"]) == hashed("ann@example.org")
    with pytest.raises(RowtailorError, match="rows would share a key"):
        apply(masks(_id="redact"), saved_document())


@pytest.mark.parametrize(("method", "masked"), [("hash", hashed(7)), ("redact", "")])
def test_a_documents_own_id_field_is_no_part_of_its_key(method, masked):
    (event,) = apply(masks(id=method), saved_document())
    assert (event["key"], event["value"]["after"]["id"]) == (saved_document()["key"], masked)
