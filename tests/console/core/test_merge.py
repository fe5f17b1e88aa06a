"""Two edits of one spec."""

import pytest

from rowtailor.console.core.merge import merge_texts
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import to_path_text

BASE = """\
name: shop
source:
  tables: [a, b]
transforms:
  - {type: Keep, when: one}
  - {type: Keep, when: two}
sink:
  type: file
  path: out
"""
EXCLUDE, TABLES, STEPS = ("columns", "exclude"), ("source", "tables"), ("transforms",)


def merged(mine, theirs, winner="mine"):
    text, clashes = merge_texts(BASE, rewrite(BASE, mine), rewrite(BASE, theirs), winner)
    return to_data(text), [*map(to_path_text, clashes)]


@pytest.mark.parametrize(
    ("mine", "theirs", "both"),
    [
        ({EXCLUDE: ["x"]}, {("sink", "path"): "new"}, None),
        ({EXCLUDE: ["x"]}, {("columns", "mask"): {"y": "redact"}}, None),
        ({("sink", "path"): None}, {("sink", "schemas"): True}, None),
        ({(*STEPS, 0, "when"): "1"}, {(*STEPS, 0, "match"): "any"}, None),
        ({(*STEPS, 1, "when"): "2"}, {STEPS: lambda s: s.insert(0, {"type": "Shape"})}, None),
        ({(*STEPS, 1, "when"): "2"}, {(*STEPS, 0): None}, None),
        ({EXCLUDE: ["x"]}, {EXCLUDE: ["y"]}, {EXCLUDE: ["y", "x"]}),
        ({TABLES: ["b"]}, {TABLES: ["a", "b", "c"]}, {TABLES: ["b", "c"]}),
    ],
)
def test_edits_to_different_fields_both_stand(mine, theirs, both):
    assert merged(mine, theirs) == (to_data(rewrite(BASE, both or mine | theirs)), [])


@pytest.mark.parametrize(
    ("mine", "theirs", "place"),
    [
        ({("sink", "path"): "mine"}, {("sink", "path"): "theirs"}, "sink.path"),
        ({("sink", "path"): 1}, {("sink", "path"): True}, "sink.path"),
        ({("sink", "schemas"): True}, {("sink",): {"type": "stdout"}}, "sink"),
        ({(*STEPS, 1, "when"): "2"}, {(*STEPS, 1): None}, "transforms[1]"),
    ],
)
def test_one_field_clashes_and_the_winner_takes_only_that(mine, theirs, place):
    own, other = {EXCLUDE: ["x"]}, {("on_drift",): "warn"}
    for winner, kept in (("mine", mine), ("theirs", theirs)):
        expected = to_data(rewrite(BASE, kept | own | other))
        assert merged(mine | own, theirs | other, winner) == (expected, [place])


def test_an_edit_never_lands_on_another_step_that_was_moved_to_its_place():
    for index, when in enumerate(("one", "two")):
        data, clashes = merged(
            {(*STEPS, index, "match"): "any"}, {STEPS: lambda s: s.insert(0, s.pop())}
        )
        assert [step["when"] for step in data["transforms"] if "match" in step] == [when]
        assert clashes or len(data["transforms"]) == 2


def test_both_sides_keep_their_comments():
    mine, theirs = f"# Mine.\n{BASE}", BASE.replace("out", "new  # Theirs.")
    assert merge_texts(BASE, mine, theirs, "mine") == (f"# Mine.\n{theirs}", [])


@pytest.mark.parametrize(
    ("mine", "theirs"), [("bcad", "bcda"), ("bcad", "bcd"), ("bcad", "xbcd"), ("ab", "bad")]
)
def test_a_step_that_one_moves_and_the_other_changes_is_a_clash(mine, theirs):
    def spec(names):
        return rewrite("", {STEPS: [{"type": "Keep", "when": name} for name in names]})

    for winner, kept in (("mine", mine), ("theirs", theirs)):
        text, clashes = merge_texts(spec("abcd"), spec(mine), spec(theirs), winner)
        assert clashes
        assert to_data(text) == to_data(spec(kept))


def test_a_null_survives_a_merge_that_cannot_go_by_lines():
    text, clashes = merge_texts("a: {b: 1}", "a: {b: 2}", "a: {b: 1, is: null}", "mine")
    assert (to_data(text), clashes) == (to_data("a: {b: 2, is: null}"), [])
