"""A mirror refuses a process that still believes that it has the pipeline's lock."""

from contextlib import closing, suppress
from dataclasses import replace

import pytest

from rowtailor.capture.state_store import Fence, LockLost
from rowtailor.diagnostics import Outage
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of
from rowtailor.testing.contract.harness import Flushing, Table
from tests.support.mysql import mysql, mysql_database  # noqa: F401

ITEMS = Table("shop", "items", ("id", "label"))


def open_as(target, number, **context):
    spec = validate_spec({"name": "shop", "sink": target.sink})
    context = replace(sink_context_of(spec), fence=Fence(number, lambda: None), **context)
    return closing(Flushing(spec.sink.open(context)))


def write_through_one_outage(sink, events):
    with suppress(Outage):
        return sink.write(events)
    return sink.write(events)


def test_an_earlier_holder_writes_nothing(target):
    with open_as(target, 1) as old, open_as(target, 2) as new:
        old.write([ITEMS.insert(1, "first")])
        new.write([ITEMS.update(1, "newer")])
        with pytest.raises(LockLost):
            write_through_one_outage(old, [ITEMS.update(1, "stale")])
        with open_as(target, 1) as late, pytest.raises(LockLost):
            late.write([ITEMS.truncate()])
        new.write([ITEMS.insert(2, "more")])
    assert target.tuples() == [(1, "newer"), (2, "more")]


@pytest.mark.parametrize("target", ["postgresql", "mysql"], indirect=True)
def test_an_open_transaction_of_an_earlier_holder_is_ended(target):
    with open_as(target, 1) as old, open_as(target, 2) as new:
        old.write([ITEMS.insert(1, "first")])
        database = old.sink._database
        with pytest.raises(Outage), database.transaction(changes_tables=True):
            database.run("UPDATE items SET label = 'stale'")
            new.write([ITEMS.update(1, "newer")])
    assert target.tuples() == [(1, "newer")]


@pytest.mark.parametrize("target", ["postgresql", "mysql"], indirect=True)
def test_two_sinks_of_one_holder_share_a_mirror(target):
    notes = Table("shop", "notes", ("id", "label"))
    with open_as(target, 1, sink="a") as first, open_as(target, 1, sink="b") as second:
        for id_ in (1, 2):
            first.write([ITEMS.insert(id_, "a")])
            second.write([notes.insert(id_, "b")])
    assert (len(target.tuples()), len(target.tuples("notes"))) == (2, 2)
