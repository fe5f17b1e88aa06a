"""The docs of steps and templates say what the steps do."""

import json
import re

import pytest

from rowtailor.spec.registry import TRANSFORMS
from tests.steps.orders import add, plan_for, run
from tools.step_reference import PAGE, render


def page(name):
    return PAGE.with_name(name).read_text("utf-8")


def test_the_reference_is_fresh():
    assert page("steps.md") == render(), "Run: python -m tools.step_reference"


@pytest.mark.parametrize("step", TRANSFORMS)
def test_every_step_has_an_example(step):
    assert step.examples


def test_the_table_of_template_results_is_true():
    section = page("templates.md").partition("## Results in a spec")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(.*\{\{.*)` \| `(.+?)` \|", section, re.MULTILINE)
    assert len(rows) > 5
    for template, result in rows:
        assert run(plan_for(add(template.replace("\\|", "|"))))["out"] == json.loads(result)
