"""CastFields is exact. One module and one list entry put it everywhere that a step belongs."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowtailor.console.pages.form_schema import by_type, schema_of
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.types import ANY, TEXT, FieldType
from rowtailor.spec.registry import TRANSFORMS
from tests.steps.orders import COLUMNS, KEY_ONLY, add, codes, plan_for, run, table
from tests.support import saved, shop
from tests.support.pipeline import ROW, rowtailor
from tools.step_reference import PAGE

MICROS = FieldType("int64", "io.debezium.time.MicroTimestamp")
TYPES = COLUMNS | {"at": MICROS, "flag": FieldType("boolean"), "raw": FieldType("bytes"), "x": ANY}


def cast(**fields):
    return {"type": "CastFields", "fields": fields}


def result(column, cell, to, **sections):
    plan = plan_for(cast(**{column: to}), on=table(TYPES), **sections)
    return run(plan, **{column: cell})[column]


@pytest.mark.parametrize(
    ("column", "cell", "to", "expected"),
    [
        ("id", 2**63 - 1, "string", "9223372036854775807"),
        ("total", "/wY=", "string", "-2.50"),
        ("weight", {"scale": 10, "value": "AQ=="}, "string", "0.0000000001"),
        ("ratio", 0.1, "string", "0.1"),
        ("due", 20156, "string", "2025-03-09"),
        ("at", 1741487400000001, "string", "2025-03-09T02:30:00.000001Z"),
        ("flag", True, "string", "true"),
        ("meta", '{"a":  1.10}', "string", '{"a":  1.10}'),
        ("tags", ["a", None], "string", '["a",null]'),
        ("note", " 007 ", "integer", 7),
        ("note", "-9223372036854775808", "integer", -(2**63)),
        ("note", "1.2e3", "integer", 1200),
        ("total", "ASw=", "integer", 3),
        ("ratio", 2.0**62, "integer", 2**62),
        ("flag", True, "integer", 1),
        ("meta", "12", "integer", 12),
        ("x", "12", "integer", 12),
        (
            "note",
            "1234567890123456789012345678901.10",
            "decimal",
            "1234567890123456789012345678901.10",
        ),
        ("ratio", 0.1, "decimal", "0.1"),
        ("ratio", "NaN", "decimal", "NAN"),
        ("total", "ELM=", "number", Decimal("42.75")),
        ("note", "No", "boolean", False),
        ("qty", 1, "boolean", True),
        ("note", "2025-03-09", "date", 20156),
        ("at", 20156 * 86_400_000_000, "date", 20156),
        ("note", "infinity", "timestamp", "infinity"),
        ("note", "2025-03-09 02:30:00.123456789", "timestamp", "2025-03-09T02:30:00.123456789Z"),
        ("note", "2025-03-09 02:30:00+01", "timestamp", "2025-03-09T02:30:00+01:00"),
        ("due", 20156, "timestamp", "2025-03-09T00:00:00Z"),
        ("meta", "null", "integer", None),
        ("note", None, "integer", None),
    ],
)
def test_a_value_is_cast_exactly(column, cell, to, expected):
    found = result(column, cell, to)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("column", "cell", "to"),
    [
        *(("note", text, "integer") for text in ("", "1_000", "1,000", "0x1F", "4.5", "NaN")),
        *(("note", text, "decimal") for text in ("twelve", "1e999999999", "sNaN", "١٢")),
        ("note", str(2**63), "integer"),
        ("total", "ELM=", "integer"),
        ("meta", "[0, [7], 0]", "decimal"),
        ("note", "maybe", "boolean"),
        ("qty", 2, "boolean"),
        ("note", "09/03/2025", "date"),
        ("note", "2025-02-30", "date"),
        ("at", 1741487400000000, "date"),
        ("x", 20156, "date"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_that_does_not_quote_it(column, cell, to):
    with pytest.raises(RowtailorError, match=f'column "{column}": the value is not') as failure:
        result(column, cell, to)
    assert len(str(cell)) < 3 or str(cell) not in str(failure.value)


@given(st.decimals(allow_nan=False, allow_infinity=False, places=30))
def test_every_digit_survives(number):
    text = format(number, "f")
    assert result("note", text, "decimal") == text
    assert result("note", text, "number") == number


def test_results_follow_the_value_formats_and_later_steps_see_the_new_type():
    assert result("note", "2025-03-09", "date", values={"timestamps": "iso"}) == "2025-03-09Z"
    assert result("note", "1.5", "decimal", values={"decimals": "number"}) == Decimal("1.5")
    plan = plan_for(cast(note="integer"), add("{{ record.note + 1 }}"))
    assert run(plan, note="41")["out"] == 42


def test_what_the_database_did_not_send_is_not_cast():
    plan = plan_for(cast(note="integer", email="integer", id="string"), on=table(identity=None))
    assert run(plan, "u", note=saved.UNAVAILABLE, email="1")["note"] == saved.UNAVAILABLE
    deleted = run(plan, "d", before=KEY_ONLY | {"id": 0})
    assert (deleted["id"], deleted["email"]) == ("0", None)


def test_a_cast_that_can_never_work_is_found_beforehand():
    plan = plan_for(cast(due="integer", qty="date", raw="string", nope="date"), on=table(TYPES))
    assert codes(plan) == ["invalid-value"] * 3 + ["missing-column"]


class TestItShowsUp:
    @pytest.fixture
    def command(self, tmp_path):
        schemas = tmp_path / "schemas.json"
        shop.write_schemas(schemas, shop.table_of(shop.COLUMNS | {"qty": TEXT}))
        shop.write_spec(tmp_path / "plain.yaml", transforms=[ROW])
        shop.write_spec(tmp_path / "cast.yaml", transforms=[ROW, cast(qty="integer")])
        shop.write_spec(tmp_path / "wrong.yaml", transforms=[ROW, cast(day="boolean")])
        return lambda *arguments: rowtailor(*arguments, "--schemas", schemas, cwd=tmp_path)

    def test_in_run(self, tmp_path):
        record = saved.Table(qty=saved.TEXT).insert(id=1, qty="12")
        (tmp_path / "events.jsonl").write_text(json.dumps(record))
        source = {"type": "file", "paths": ["events.jsonl"]}
        spec = {"name": "shop", "source": source, "transforms": [ROW, cast(qty="integer")]}
        (tmp_path / "shop.yaml").write_text(json.dumps(spec))
        ran = rowtailor("run", tmp_path / "shop.yaml", "--until-caught-up")
        assert json.loads(ran.stdout)["value"]["qty"] == 12

    def test_in_preview_with_a_sample_that_fits(self, command):
        shown = command("preview", "cast.yaml", "--json")
        assert shown.returncode == 0, shown.stdout + shown.stderr
        assert "CastFields" in shown.stdout
        assert '"qty":42' in "".join(shown.stdout.split())

    def test_in_preflight(self, command):
        (found,) = json.loads(command("check", "wrong.yaml", "--json").stdout)["diagnostics"]
        assert (found["severity"], found["path"]) == ("error", "transforms[1].fields.day")

    def test_in_review(self, command):
        reviewed = command("review", "plain.yaml", "cast.yaml", "--json")
        changes = json.loads(reviewed.stdout)["changes"]
        assert {(each["kind"], each["field"]) for each in changes} == {("breaking", "qty")}

    def test_in_export(self, command, tmp_path):
        exported = rowtailor("export", tmp_path / "cast.yaml")
        assert exported.returncode == 1
        assert "nothing for CastFields" in exported.stderr

    def test_in_the_wizard(self):
        fields = schema_of(by_type(TRANSFORMS)["CastFields"])["properties"]["fields"]
        assert fields["x-picks"] == "field"
        assert "integer" in fields["values"]["enum"]

    def test_in_the_docs(self):
        assert "## CastFields" in PAGE.read_text("utf-8")
