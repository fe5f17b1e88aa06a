"""Airbyte's steps in a spec, where rows have a schema and the rules are strict."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from rowtailor.diagnostics import EventError
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.events.unavailable import MARKER
from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import parse_spec
from tests.steps.orders import (
    COLUMNS,
    KEY_ONLY,
    ORDER,
    ROW_SHAPE,
    add,
    codes,
    plan_for,
    remove,
    run,
    table,
)


def only(*names, **extra):
    return table({name: COLUMNS[name] for name in ("id", *names)} | extra)


def lift(path, **options):
    return {"type": "DpathFlattenFields", "field_path": path, **options}


@pytest.mark.parametrize("path", ["email", "__deleted", ["addr", "zip"]])
def test_adding_onto_a_field_is_an_error_unless_it_may_overwrite(path):
    assert codes(plan_for(add("x", path))) == ["field-clash"]
    assert codes(plan_for(add("x", path, overwrite=True))) == []


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (add("{{ record.email | upper }}", "email"), "INES@EXAMPLE.ORG"),
        (add("{{ record.get('email')[0] }}", "email"), "i"),
        (add("hidden", "email", "{{ '@' in record.email }}"), "hidden"),
        (add("hidden", "email", "{{ 'email' not in record }}"), ORDER["email"]),
    ],
)
def test_reading_a_field_implies_overwriting_it(step, expected):
    assert run(plan_for(step))["email"] == expected


def test_reading_a_sibling_does_not_imply_overwriting():
    assert codes(plan_for(add("{{ record.addr.city }}", ["addr", "zip"]))) == ["field-clash"]


def test_a_clash_that_the_schema_cannot_show_stops_the_run():
    with pytest.raises(EventError, match="overwrite"):
        run(plan_for(add(1, ["meta", "seen"])))
    with pytest.raises(EventError, match="already has"):
        run(plan_for(lift("meta"), add(1, "seen")))


def test_nested_fields_enter_the_schema():
    plan = plan_for(add("{{ record.id }}", ["a", "id"]), add("x", ["a", "list", 1]))
    assert run(plan)["a"] == {"id": 7, "list": [None, "x"]}
    made = plan.output.row.fields["a"].fields
    assert (made["id"].wire, made["list"].items) == ("int64", TEXT)


@pytest.mark.parametrize("path", [["qty", "unit"], ["weight", "unit"], ["tags", "first"]])
def test_adding_inside_a_plain_value_is_an_error(path):
    assert codes(plan_for(add("x", path))) == ["bad-path"]


def test_a_field_added_inside_a_json_column_is_plain_json():
    plan = plan_for(add("{{ record.total }}", ["meta", "total"]))
    assert json.loads(run(plan)["meta"]) == {"seen": 5, "pin": "1234", "total": 42.75}
    assert run(plan, "u", meta=MARKER)["meta"] == MARKER
    assert run(plan, "d", before=KEY_ONLY)["meta"] is None


def test_a_copy_or_constant_is_not_shared():
    steps = add("{{ record.addr }}"), add("x", ["out", "extra"]), add({"a": 1}, "fixed")
    plan = plan_for(*steps, add("{{ record.id }}", ["fixed", "id"]))
    assert run(plan)["addr"] == ORDER["addr"]
    assert run(plan)["fixed"] == {"a": 1, "id": 7}


def test_a_condition_guards_its_value_and_leaves_the_field_absent():
    step = add("{{ record.note.upper() }}", condition="{{ record.note is not none }}")
    plan = plan_for(step, add("{{ record.out is defined }}", "seen"))
    assert run(plan).keys() - ORDER.keys() == {"seen"}
    assert run(plan)["seen"] is False
    assert run(plan, note="a")["out"] == "A"
    assert run(plan, "u", note=MARKER)["out"] == MARKER


def test_a_condition_sees_the_true_value_and_the_path():
    plan = plan_for(add("{{ record.total }}", condition="{{ value > 40 and path == ['out'] }}"))
    assert run(plan)["out"] == "ELM="
    assert "out" not in run(plan, total="AQ==")
    assert run(plan, "d", before=KEY_ONLY)["out"] is None


def test_a_field_that_is_sometimes_overwritten_has_one_type():
    capped = plan_for(add(1, "total", "{{ record.total > 40 }}"))
    assert (run(capped)["total"], run(capped, total="AQ==")["total"]) == ("ZA==", "AQ==")
    worded = plan_for(add("high", "total", "{{ record.total > 40 }}"))
    assert (run(worded)["total"], run(worded, total="AQ==")["total"]) == ("high", Decimal("0.01"))
    assert worded.output.row.fields["total"] == ANY


def test_removal_follows_the_schema_into_objects_lists_and_json():
    plan = plan_for(remove("n*", ["addr", "city"], ["tags", -1], ["**", "pin"], ["**", "scale"]))
    changed = {"addr": {"zip": "0150"}, "tags": ["a", None], "meta": '{"seen":5}'}
    assert run(plan) == {name: cell for name, cell in ORDER.items() if name != "note"} | changed
    assert "note" not in plan.output.row.fields
    assert list(plan.output.row.fields["addr"].fields) == ["zip"]


def test_removal_leaves_unavailable_and_unmatched_values_as_they_are():
    plan = plan_for(remove(["tags", "*"], ["meta", "absent"]))
    assert run(plan, "u", tags=[MARKER]) == ORDER | {"tags": [MARKER]}


def test_a_removal_condition_sees_true_values_and_only_its_pointers():
    plan = plan_for(remove("id", "total", "weight", condition="{{ property > record.qty * 2 }}"))
    assert ORDER.keys() - run(plan).keys() == {"id", "total"}
    assert "total" in run(plan, "u", total=MARKER)
    plan = plan_for(remove("qty", condition="{{ property > 2 }}"))
    assert run(plan, "d", before=KEY_ONLY)["qty"] is None


@pytest.mark.parametrize("name", ["postgres_default", "postgres_no_schemas", "mongodb_default"])
@pytest.mark.parametrize(
    "step",
    [
        {"type": "FlattenFields"},
        {"type": "KeysToSnakeCase"},
        remove(["**"], condition="{{ property is none }}"),
        add("{{ record | tojson }} {{ before }}"),
    ],
    ids=lambda step: step["type"],
)
def test_steps_that_visit_every_value_handle_every_recorded_type(name, step):
    def delivered(*steps):
        spec = parse_spec(json.dumps({"name": "shop", "transforms": [ROW_SHAPE, *steps]}))
        saved = (Path(__file__).parents[1] / "corpus" / f"{name}.jsonl").open("rb")
        return [event.key for batch in apply_spec(spec, [(name, saved)]) for event in batch.events]

    assert delivered(step) == delivered() != []


def test_flatten_fields_predicts_its_names_and_expands_a_null_object():
    on = only("tags", "addr", "weight", "meta", zip=TEXT)
    plan = plan_for({"type": "FlattenFields", "flatten_lists": False}, on=on)
    names = ["id", "tags", "city", "addr.zip", "weight", "meta", "zip"]
    assert list(plan.output.row.fields) == [*names, "__deleted"]
    assert not plan.output.row.is_open
    assert run(plan)["addr.zip"] == "0150"
    assert list(run(plan, addr=None)) == names


def test_flattening_lists_opens_the_row_and_spares_an_unavailable_one():
    plan = plan_for({"type": "FlattenFields"}, on=only("tags"))
    assert run(plan) == {"id": 7, "tags.0": "a", "tags.1": "b"}
    assert run(plan, "u", tags=[MARKER]) == {"id": 7, "tags": [MARKER]}


def test_lifting_an_object_keeps_its_types_and_lineage():
    plan = plan_for(lift("addr", delete_origin_value=True), on=only("addr"))
    assert run(plan) == {"id": 7, "city": "Oslo", "zip": "0150"}
    assert run(plan, addr=None) == {"id": 7, "city": None, "zip": None}
    assert plan.steps[-1].columns["city"].origins == {"addr"}


def test_lifting_a_json_column_with_a_prefix_from_config():
    step = lift("meta", key_transformation={"prefix": "{{ config.p }}_"}, delete_origin_value=True)
    plan = plan_for(step, on=only("meta"), config={"p": "m"})
    assert run(plan) == {"id": 7, "m_seen": 5, "m_pin": "1234"}
    assert run(plan, "u", meta=MARKER) == {"id": 7, "meta": MARKER}


def test_replacing_the_row_keeps_its_metadata():
    plan = plan_for(lift("addr", replace_record=True))
    assert list(plan.output.row.fields) == ["__deleted", "city", "zip"]
    assert run(plan) == ORDER["addr"]


def test_a_clash_in_lifting_is_an_error():
    assert codes(plan_for(lift("addr"), on=only("addr", city=TEXT))) == ["field-clash"]
    with pytest.raises(EventError, match='field "id"'):
        run(plan_for(lift("meta")), meta='{"id": 1}')


def test_respelling_changes_schema_and_row_alike_and_spares_metadata():
    nested = FieldType("struct", fields={"zipCode": TEXT})
    plan = plan_for({"type": "KeysToSnakeCase"}, on=only(homeAddr=nested))
    assert run(plan, homeAddr={"zipCode": "1"}) == {"id": 7, "home_addr": {"zip_code": "1"}}
    assert list(plan.output.row.fields) == ["id", "home_addr", "__deleted"]


def test_respelling_does_not_enter_a_decimal():
    plan = plan_for({"type": "KeysReplace", "old": "e", "new": "E"}, on=only("weight"))
    assert run(plan) == {"id": 7, "wEight": ORDER["weight"]}


def test_names_that_collide_are_an_error():
    assert codes(plan_for({"type": "KeysToLower"}, on=only(ID=TEXT))) == ["field-clash"]
