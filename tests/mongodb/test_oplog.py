"""A change stream shows only what a majority has, so without one it stands still."""

from types import SimpleNamespace

import pytest

from rowtailor.connectors.mongodb import oplog
from rowtailor.diagnostics import Outage


class QuietStream:
    """It has no changes. Each poll takes a second, and moves its time on by `step`."""

    def __init__(self, step):
        self.step, self.polls = step, 0

    def try_next(self):
        self.polls += 1
        self.resume_token = {"_data": f"82{1 + self.polls * self.step:016X}"}


def changes_of(stream, monkeypatch):
    monkeypatch.setattr(oplog, "monotonic", lambda: stream.polls)
    monkeypatch.setattr(oplog, "sleep", lambda seconds: None)
    return oplog.Changes(SimpleNamespace(watch=lambda *_: stream), 1, {})


def test_a_stream_that_stands_still_is_an_outage(monkeypatch):
    with pytest.raises(Outage, match="No majority"):
        list(changes_of(QuietStream(step=0), monkeypatch).until(100))


def test_a_stream_that_moves_may_take_any_time(monkeypatch):
    stream = QuietStream(step=1)
    assert list(changes_of(stream, monkeypatch).until(100)) == []
    assert stream.polls == 99
