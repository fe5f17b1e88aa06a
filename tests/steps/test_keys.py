import pytest

from rowtailor.diagnostics import RowtailorError
from tests.support.pipeline import changes, values
from tests.support.saved import FULL_IDENTITY, TEXT, UNAVAILABLE, Table, apply

BY_SKU = FULL_IDENTITY + "keys: {public.items: [sku]}\n"
A, B = {"sku": "A"}, {"sku": "B"}
items = Table(sku=TEXT)
sku_change = items.update({"id": 1, "sku": "A"}, id=1, sku="B")


def test_every_operation_gets_the_chosen_key():
    records = [items.insert(id=1, sku="A"), items.update({"id": 1, "sku": "A"}, id=1, sku="A")]
    records += [*items.delete(id=1, sku="A"), items.record("t")]
    assert changes(apply(BY_SKU, *records)) == [
        ("c", A),
        ("u", A),
        ("d", A),
        (None, A),
        ("t", None),
    ]


def test_a_changed_key_is_a_delete_and_an_insert():
    events = apply(BY_SKU, sku_change)
    assert changes(events) == [("d", A), (None, A), ("c", B)]
    assert events[0]["headers"] == {"__debezium.newkey": B}
    assert events[2]["headers"] == {"__debezium.oldkey": A}


def test_both_halves_are_shaped_and_the_key_keeps_its_names():
    steps = """transforms:
      - {type: RenameFields, fields: {sku: code}}
      - {type: Shape, as: row, metadata: op}
      - {type: Keep, operations: update}
    """
    events = apply(BY_SKU + steps, sku_change)
    assert [event["key"] for event in events] == [A, B]
    assert values(events) == [
        {"id": 1, "code": "A", "__deleted": "true", "__op": "d"},
        {"id": 1, "code": "B", "__deleted": "false", "__op": "c"},
    ]


def test_a_row_that_leaves_a_filter_is_deleted_under_its_old_key():
    keep = "transforms: [{type: Keep, rules: {column: sku, is: A}, on_leave: delete}]"
    assert changes(apply(BY_SKU + keep, sku_change)) == [("d", A), (None, A)]


def test_a_column_that_the_table_lacks_is_left_out_with_a_warning(caplog):
    insert = items.insert(id=1, sku="A")
    assert changes(apply("keys: {items: [nope, sku]}", insert)) == [("c", A)]
    assert changes(apply("keys: {items: nope}", insert)) == [("c", {"id": 1})]
    assert 'no column "nope"' in caplog.text


def test_a_mirror_is_not_keyed_by_a_part_of_the_chosen_key():
    spec = "keys: {items: [nope, sku]}\nsink: {type: table, url: 'sqlite:///m.db'}"
    with pytest.raises(RowtailorError, match=r"rows would share the key \(sku\)"):
        apply(spec, items.insert(id=1, sku="A"))


def test_an_unavailable_value_is_never_a_key():
    with pytest.raises(RowtailorError, match='"sku" was not sent'):
        apply(BY_SKU, items.update(id=1, sku=UNAVAILABLE))
