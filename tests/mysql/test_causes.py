"""A table stores one cause of missed changes, however many it has had."""

from itertools import product
from types import SimpleNamespace

import pytest

from rowtailor.connectors.debezium.chunked import Place
from rowtailor.connectors.mysql.causes import CAUSES, combined
from rowtailor.connectors.mysql.stream import Follower


def test_a_combined_cause_asks_for_all_that_either_does():
    width = ("mirrors", "copies", "all").index
    for names in product(CAUSES, repeat=2):
        causes, both = [CAUSES[name] for name in names], CAUSES[combined(*names)]
        assert width(both.concerns) == max(width(each.concerns) for each in causes), names
        assert both.recurs == all(each.recurs for each in causes), names


@pytest.mark.parametrize(
    "causes", [("statement", "filled"), ("filled", "statement"), ("incident", "retyped")]
)
def test_an_alteration_does_not_hide_a_lost_write(causes):
    context = SimpleNamespace(
        history=SimpleNamespace(tables={}),
        tables={},
        connection=SimpleNamespace(server="one"),
        options=SimpleNamespace(select=list),
    )
    follower = Follower(
        context, Place({}, "one", 0, {}), 0, (), print, lambda name, its: {name: its[0]}, set
    )
    for place, cause in enumerate(causes):
        follower.on_mark({"file": "log.000001", "pos": place}, {"missed": {"shop.pets": cause}})
    left = CAUSES[follower.place.missed["shop.pets"]]
    assert (left.concerns, left.recurs) == ("all", False)
