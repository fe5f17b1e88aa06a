"""The console's rewording of advice, and the text of a field that takes any value."""

import pytest

from rowtailor.capture.checks import START_OVER
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.console.pages.advice import for_console
from rowtailor.console.pages.yaml_values import parse_value, to_typed
from rowtailor.options import to_yaml_value


@pytest.mark.parametrize(
    ("advice", "reworded"),
    [
        (START_OVER, "Use “Start over” to take a new snapshot."),
        (
            "Run `rowtailor resnapshot SPEC public.t`, and then the pipeline. To go on, wait.",
            "Use “Snapshot again” for public.t. To go on, wait.",
        ),
        (
            "Make room on its disk, or choose a writable one with --state-dir.",
            "Make room on its disk.",
        ),
        (
            ".pipeline.yaml:7: error[not-allowed]: source.host: Not listed.\n  fix: Use another.",
            "source.host: Not listed.\nUse another.",
        ),
        ("Mend that, and run again. Nothing is lost.", "Mend that. Nothing is lost."),
        ("Mend the step. --debug shows its traceback.", "Mend the step."),
    ],
)
def test_advice_names_the_consoles_own_way(advice, reworded):
    assert for_console(advice) == reworded


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        *(("6", 6), ('"6"', "6"), ("true", True), ("null", None), ('"null"', "null")),
        *(("[a, b, 1]", ["a", "b", 1]), ("{a: [1]}", {"a": [1]}), ("[a,", "[a,"), ('""', "")),
        *((each, each) for each in ("{{ record.id }}", "a: b", "5 # five", " x", "2024-01-01")),
    ],
)
def test_a_typed_value_keeps_its_yaml_type_and_is_shown_as_typed(typed, value):
    stored = to_data(rewrite("", {("value",): parse_value(typed)}))["value"]

    assert to_yaml_value(stored) == value
    assert type(to_yaml_value(stored)) is type(value)
    assert to_typed(stored) == typed
