"""Drift, on saved events."""

import json

import pytest

from rowtailor.plan.plan import SchemaMismatch, StepFailure
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from tests.support.saved import INT, TEXT, Table, apply

NOT_RED = "transforms: [{type: Keep, rules: [{column: colour, is_not: red}]}]\n"
MANY = "transforms: [{type: Keep, rules: [{column: qty, greater_than: 5}]}]\n"
FIRST = Table(colour=TEXT, qty=INT).insert(id=1, colour="blue", qty=9)
RENAMED = Table(shade=TEXT, qty=INT).insert(id=2, shade="red", qty=9)
RETYPED = Table(colour=TEXT, qty=TEXT).insert(id=2, colour="blue", qty="1")


@pytest.fixture
def run(tmp_path):
    """Adds events to the source, runs, and gives the ids that have been delivered so far."""

    def run_on(text, *records):
        with (tmp_path / "in.jsonl").open("a") as saved:
            saved.writelines(json.dumps(record) + "\n" for record in records)
        ends = "source: {type: file, paths: in.jsonl}\nsink: {type: file, path: out.jsonl}\n"
        run_pipeline(parse_spec(f"name: shop\n{ends}{text}", folder=tmp_path))
        lines = (tmp_path / "out.jsonl").read_text().splitlines()
        return [json.loads(line)["key"]["id"] for line in lines]

    return run_on


@pytest.mark.parametrize(
    ("text", "changed", "said"),
    [(NOT_RED, RENAMED, 'renamed to "shade"'), (MANY, RETYPED, "can never match")],
)
def test_drift_stops_each_run_unless_the_spec_says_warn(run, caplog, text, changed, said):
    assert run(text, FIRST) == [1]
    for records in ([changed], []):
        with pytest.raises(SchemaMismatch, match=said):
            run(text, *records)
    assert run(text + "on_drift: warn") == [1, 2]
    assert said in caplog.text


def test_an_added_column_or_an_old_warning_stops_nothing(run):
    wider = Table(shade=TEXT, qty=INT, note=TEXT).insert(id=3, shade="red", qty=1, note="")
    assert run(NOT_RED, RENAMED) == [2]
    assert run(NOT_RED, wider) == [2, 3]


def test_a_clash_stops_even_a_run_that_only_warns(run):
    text = "on_drift: warn\ntransforms: [{type: Shape}, {type: RenameFields, fields: {qty: shade}}]"
    with pytest.raises(SchemaMismatch, match="already has"):
        run(text, FIRST, RENAMED)


@pytest.mark.parametrize("pattern", ["items.colour", "*.*.colour"])
def test_a_masked_column_may_go_but_not_return_by_another_name(run, pattern):
    text = f"columns: {{mask: {{'{pattern}': redact}}}}"
    assert run(text, FIRST, Table(qty=INT).insert(id=2, qty=1), FIRST) == [1, 2, 1]
    with pytest.raises(SchemaMismatch, match='renamed to "shade"'):
        run(text, RENAMED)


@pytest.mark.parametrize(
    ("columns", "guess"),
    [
        ({"shade": TEXT, "count": INT, "note": TEXT}, "shade"),
        ({"qty": INT, "note": TEXT, "color": TEXT}, "color"),
        ({"qty": INT, "note": TEXT}, None),
    ],
)
def test_a_rename_is_guessed_from_place_type_and_name(run, columns, guess):
    with pytest.raises(SchemaMismatch) as stop:
        run(NOT_RED, FIRST, Table(**columns).insert(id=2, **dict.fromkeys(columns)))
    (diagnostic,) = stop.value.diagnostics
    assert (diagnostic.fix.split('"')[1] if "renamed" in diagnostic.fix else None) == guess


def test_apply_reports_drift_and_lets_no_row_past_a_broken_rule(caplog):
    with pytest.raises(StepFailure, match="cannot be judged"):
        apply(NOT_RED, FIRST, RENAMED)
    assert 'renamed to "shade"' in caplog.text
    assert len(apply(NOT_RED + "on_drift: warn", FIRST, RENAMED)) == 2


def test_a_new_type_that_breaks_no_rule_is_still_mentioned(run, caplog):
    assert run("", FIRST, RETYPED) == [1, 2]
    assert '"qty" of public.items has changed from integer to text' in caplog.text
