"""A program that follows a release's manual keeps working."""

from typing import Literal

import pytest
from pydantic import create_model

from tests.compatibility.shown import shown
from tests.compatibility.surface import RECORD, broken, current_facts, object_facts, schema_facts


def test_nothing_that_the_manual_showed_is_removed_or_changed():
    recorded = RECORD.read_text("utf-8").splitlines()
    kinds = {fact.split()[0] for fact in recorded}
    assert kinds == {"python", "command", "spec", "route", "diagnostic"}
    assert broken(recorded, current_facts()) == []


@pytest.mark.parametrize(
    ("later", "is_break"),
    [
        (lambda spec, limit=1, more=None: None, False),
        (lambda spec=None, limit=1: None, False),
        (lambda spec: None, True),
        (lambda path, limit=1: None, True),
        (lambda spec, limit=2: None, True),
        (lambda spec, *, limit=1: None, True),
        (lambda spec, more=None, limit=1: None, True),
        (lambda spec, limit=1, *, more: None, True),
    ],
)
def test_the_record_tells_an_added_argument_from_a_changed_one(later, is_break):
    recorded = list(object_facts("f", lambda spec, limit=1: None))
    assert bool(broken(recorded, object_facts("f", later))) == is_break


@pytest.mark.parametrize(
    ("later", "is_break"),
    [
        ({"mode": (Literal["a", "b", "c"] | None, None), "more": (int, 0)}, False),
        ({"mode": (Literal["a"], ...)}, True),
        ({"kind": (Literal["a", "b"], ...)}, True),
        ({"mode": (Literal["a", "b"], ...), "more": (int, ...)}, True),
    ],
)
def test_the_record_tells_an_added_key_from_a_changed_one(later, is_break):
    def facts(fields):
        schema = create_model("Options", **fields).model_json_schema()
        return list(schema_facts("spec", schema, schema))

    assert bool(broken(facts({"mode": (Literal["a", "b"], ...)}), facts(later))) == is_break


def test_only_what_the_manual_shows_as_code_is_recorded():
    page = "`stream` takes `state_dir`, and no limit.\n```sh\napi POST /pipelines/shop/deploy\n```"
    kept = [
        "python rowtailor.stream requires: argument 1",
        "python rowtailor.stream(state_dir) is a keyword",
        "route POST /pipelines/{pipeline}/deploy requires:",
    ]
    left_out = [
        "python rowtailor.stream(limit) is a keyword",
        "python rowtailor.models.Inner",
        "route POST /pipelines requires: a body",
        "route POST /pipelines/{pipeline}/deploy <body>.note",
    ]
    assert shown(kept + left_out, [page]) == kept
