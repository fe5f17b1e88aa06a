import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowtailor.diagnostics import RowtailorError
from tests.support.pipeline import values
from tests.support.saved import INT, MONEY, TEXT, Table, apply, column, struct

ROW = "transforms:\n- {type: Shape, as: row, deletes: drop}\n"
FLAGGED = {"key": 4, "__deleted": "true"}


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize(
    ("deletes", "expected"),
    [
        ("flag", [FLAGGED]),
        ("flag_and_tombstone", [FLAGGED, None]),
        ("tombstone", [None]),
        ("drop", []),
    ],
)
def test_a_delete_and_its_tombstone_are_one_delete(deletes, expected, has_schemas):
    spec = f"""
values: {{decimals: text}}
transforms:
- {{type: Keep, rules: {{column: id, is: 4}}}}
- {{type: Shape, as: row, deletes: {deletes}}}
- {{type: RenameFields, fields: {{id: key}}}}
- {{type: Flatten}}
"""
    events = apply(spec, *Table(has_schemas=has_schemas).delete(id=4))
    assert values(events) == expected
    assert all(event["key"] == {"id": 4} for event in events)


def test_a_null_key_stays_null_and_heartbeats_are_not_rows():
    table = Table()
    heartbeat = {"destination": "__debezium-heartbeat.shop", "key": None, "value": {"ts_ms": 17}}
    keyless = table.insert(id=1) | {"key": None}
    events = apply("", table.tombstone({"id": 4}), keyless, heartbeat, keyless)
    assert [event["key"] for event in events] == [{"id": 4}, None, None]


def test_flatten_takes_a_null_struct_and_leaves_a_list():
    table = Table(addr=struct(city=TEXT, zip=TEXT), tags=column("array", items=TEXT))
    (event,) = apply(ROW + "- {type: Flatten}", table.insert(id=1, addr=None, tags=["a", "b"]))
    assert event["value"] == {"id": 1, "addr.city": None, "addr.zip": None, "tags": ["a", "b"]}


def test_without_a_schema_flatten_finds_a_clash_in_the_event():
    record = Table(has_schemas=False).insert(id=1, a={"b": 1}, a_b=2)
    with pytest.raises(RowtailorError, match='two fields "a_b"'):
        apply(ROW + "- {type: Flatten, delimiter: _}", record)


def test_a_table_that_keeps_its_envelope_takes_no_field_change():
    spec = "transforms: [{type: Shape, as: row, tables: other}, {type: Flatten}]"
    with pytest.raises(RowtailorError, match="items keep their envelope"):
        apply(spec, Table().insert(id=1))


def test_rows_that_are_already_unwrapped_keep_their_deletes():
    records = [{"id": 5, "__deleted": "false"}, {"id": 6, "__deleted": "true"}]
    assert values(apply("", *records)) == records
    assert values(apply("transforms: [{type: Shape, as: row}]", *records)) == records
    assert values(apply(ROW, *records)) == [{"id": 5}]


def test_a_mongodb_document_becomes_a_row():
    source = {"connector": "mongodb", "db": "lab", "collection": "pets"}
    record = {"after": '{"legs": 4, "nan": NaN, "secret": 1}', "source": source, "op": "c"}
    (event,) = apply("columns: {exclude: lab.pets.secret}\n" + ROW, record)
    assert (event["destination"], event["value"]) == ("shop.lab.pets", {"legs": 4, "nan": "NaN"})


def test_the_schema_that_is_written_is_that_of_the_shaped_event():
    spec = "values: {decimals: text}\nsink: {type: stdout, schemas: true}\n" + ROW
    spec += "- {type: RenameFields, fields: {fee: cost}}"
    (event,) = apply(spec, Table(fee=MONEY).insert(id=1, fee="ELM="))
    assert event["value"]["payload"] == {"id": 1, "cost": "42.75"}
    assert event["value"]["schema"]["fields"] == [
        {"type": "int32", "optional": False, "field": "id"},
        {"type": "string", "optional": True, "field": "cost"},
    ]


names = st.text(min_size=1).filter(lambda name: "${" not in name and name != "id")


@given(st.lists(names, min_size=2, max_size=2, unique=True), st.booleans())
def test_any_name_stays_a_name_in_the_generated_code(pair, has_schemas):
    old, new = ('"' + "".join(f"\\U{ord(letter):08x}" for letter in name) + '"' for name in pair)
    table = Table(has_schemas=has_schemas)
    table.row["fields"].append(INT | {"field": pair[0]})
    spec = f"""{ROW}- {{type: Keep, rules: {{column: {old}, is: 7}}}}
- {{type: RenameFields, fields: {{{old}: {new}}}}}"""
    records = [table.record("c", after={"id": 1, pair[0]: cell}) for cell in (7, 8)]
    assert values(apply(spec, *records)) == [{"id": 1, pair[1]: 7}]
