"""The order of the loop's calls, on a database that is a list of numbers."""

from contextlib import nullcontext
from itertools import islice
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from rowtailor.capture import loop
from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch


class Position(NamedTuple):
    offset: int
    is_snapshotted: bool


class Numbers(loop.Database):
    """Its log has one change for each number up to `end`."""

    def __init__(self, folder):
        options = SimpleNamespace(snapshot="initial", as_sent=lambda tables, values: tables)
        pipeline = SimpleNamespace(state=PipelineState(folder), values=None, waits_at_start=False)
        super().__init__(options, pipeline)
        self.stored, self.end, self.calls = None, 3, []

    def connected(self, *, may_be_away=False):
        self.calls.append("reconnect" if may_be_away else "connect")
        return nullcontext()

    def check(self, *, to_run):
        return [], []

    def prepare(self, metadata):
        return None if self.stored else Position(0, is_snapshotted=False)

    def snapshot(self):
        self.calls.append("snapshot")
        yield Batch([], position=self.stored._replace(is_snapshotted=True))

    def stream(self):
        position = self.stored
        self.calls.append(f"stream from {position.offset}")
        while True:
            position = position._replace(offset=min(position.offset + 1, self.end))
            yield Batch([], position=position)

    def read_log_end(self):
        return self.end

    def has_reached(self, position, point):
        return (position or self.stored).offset >= point

    def store(self, position):
        self.stored = position

    position_text = identify = discover = status = lambda self: None


@pytest.fixture
def database(tmp_path):
    return Numbers(tmp_path)


def open_source(database, until_caught_up=True):
    return database.open(lambda tables, problems: None, until_caught_up=until_caught_up)


def deliver(source, batches, lag=0):
    """Acknowledge each batch once `lag` more have been read."""
    held = []
    for batch in batches:
        held.append(batch)
        if len(held) > lag and (position := held.pop(0).position):
            source.acknowledge(position)


def test_nothing_is_stored_or_read_until_the_start_is_acknowledged(database):
    batches = list(islice(open_source(database).batches(), 4))
    assert [batch.position for batch in batches] == [Position(0, False), None, None, None]
    assert (database.stored, database.calls) == (None, ["connect"])


@pytest.mark.parametrize("lag", [0, 3])
def test_a_late_acknowledgement_repeats_nothing(database, lag):
    source = open_source(database)
    deliver(source, source.batches(), lag)
    assert database.calls == ["connect", "stream from 0"]
    assert database.stored == Position(3, is_snapshotted=False)


def test_a_snapshot_alone_ends_once_it_is_acknowledged(database):
    database.options.snapshot = "only"
    source = open_source(database)
    deliver(source, source.batches(), lag=3)
    assert (database.calls[1:], database.stored) == (["snapshot"], Position(0, is_snapshotted=True))


def test_it_starts_over_only_between_transactions(database, monkeypatch):
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0)
    database.stored, database.is_between_transactions = Position(0, is_snapshotted=True), False
    database.is_outdated = lambda: True
    source = open_source(database, until_caught_up=False)
    batches = source.batches()
    deliver(source, islice(batches, 5))
    assert database.calls[1:] == ["stream from 0"]
    database.is_between_transactions = True
    assert [each.is_rewound for each in islice(batches, 2)] == [True, False]
    assert database.calls[1:] == ["stream from 0", "stream from 3"]


def test_after_an_outage_it_resumes_from_the_stored_position(database):
    database.stored = Position(0, is_snapshotted=True)
    source = open_source(database)
    batches = source.batches()
    deliver(source, islice(batches, 2), lag=1)
    with pytest.raises(Outage):
        batches.throw(Outage("The server is away."))
    deliver(source, source.batches())
    assert database.calls == ["connect", "stream from 0", "reconnect", "stream from 1"]
