"""A spec's `type: Python` step."""

import json
import sys
from itertools import count

import pytest

from rowtailor.compiler.custom import describe_exception
from rowtailor.diagnostics import EventError
from rowtailor.events.unavailable import MARKER
from tests.steps.orders import KEY_ONLY, ORDER, add, codes, plan_for, run

SOURCE = """
from rowtailor.transformations import RecordTransformation

class Price(RecordTransformation):
    def __init__(self, factor):
        self.factor = factor

    def transform(self, record, config=None, stream_state=None, stream_slice=None):
        total = record["total"]
        record["gross"] = total and total * self.factor + config["fee"]

def nothing(record):
    return dict(record)

def double(record):
    record["total"] *= 2
    record["tags"].append("c")

def drop(record, name):
    del record[name]

def fail(record):
    int(record["email"])
"""
_numbers = count()


@pytest.fixture
def module(tmp_path, monkeypatch):
    name = f"own_steps_{next(_numbers)}"
    (tmp_path / f"{name}.py").write_text(SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return name


@pytest.fixture
def plan_with(module, tmp_path):
    def make(name, *later, is_preview=False, **options):
        step = {"type": "Python", "call": f"{module}:{name}", **options}
        return plan_for(step, *later, folder=tmp_path, is_preview=is_preview, config={"fee": 1})

    return make


def test_a_class_gets_options_config_and_true_values(plan_with):
    later = add("{{ record.gross > record.total }}")
    plan = plan_with("Price", later, options={"factor": 2}, output={"gross": "decimal"})
    assert run(plan) == ORDER | {"gross": "86.50", "out": True}
    assert run(plan, "d", before=KEY_ONLY)["gross"] is None
    assert not plan.output.row.is_open


def test_what_a_step_leaves_alone_is_delivered_as_it_came(plan_with):
    unsent = {"note": MARKER, "tags": [MARKER]}
    assert run(plan_with("nothing"), "u", **unsent) == ORDER | unsent


@pytest.mark.parametrize("declared", [{}, {"output": {}}])
def test_a_changed_column_keeps_its_encoding(plan_with, declared):
    assert run(plan_with("double", **declared)) == ORDER | {"total": "IWY=", "tags": list("abc")}


def test_without_output_the_schema_is_unknown(plan_with):
    plan = plan_with("nothing", add("{{ record.anything }}"))
    assert plan.output.row.is_open
    assert [each.code.severity for each in plan.diagnostics] == ["unknown"]


def test_later_templates_still_see_the_true_values_of_untouched_columns(plan_with):
    plan = plan_with("nothing", add("{{ record.total * 2 }} {{ record.due }}"))
    assert run(plan)["out"] == "85.50 2025-03-09"


def test_a_step_is_held_to_what_it_declares(plan_with):
    with pytest.raises(EventError, match=r'"gross".*does not declare'):
        run(plan_with("Price", options={"factor": 2}, output={}))
    with pytest.raises(EventError, match='removed "qty"'):
        run(plan_with("drop", options={"name": "qty"}, output={}))
    assert "qty" not in run(plan_with("drop", options={"name": "qty"}, output={}, removes="qty"))


def test_an_exception_is_placed_in_the_user_s_code_and_not_in_python_s():
    with pytest.raises(ValueError, match="Expecting") as raised:
        json.loads("secret")
    assert describe_exception(raised.value).startswith("JSONDecodeError at test_python.py:")


def test_its_exception_names_step_and_position_but_no_value(plan_with, module):
    with pytest.raises(EventError) as failure:
        run(plan_with("fail"))
    for part in ("transforms[1] (Python)", f"{module}:fail", "ValueError", "LSN", f"{module}.py:"):
        assert part in str(failure.value)
    assert ORDER["email"] not in str(failure.value)


@pytest.mark.parametrize(("name", "said"), [("Absent", "cannot be imported"), ("Price", "factor")])
def test_a_step_that_cannot_be_set_up_says_why(plan_with, name, said):
    with pytest.raises(EventError, match=said):
        run(plan_with(name))


def test_neither_planning_nor_previewing_imports_it(plan_with, module):
    plan_with("fail")
    preview = plan_with("fail", output={"gross": "decimal"}, is_preview=True)
    assert run(preview, tap=lambda *seen: None) == ORDER | {"gross": None}
    assert codes(preview) == ["custom-step"]
    assert module not in sys.modules
