"""A sink that is away is waited for."""

import json
import time

import pytest

from rowtailor.connectors.file.source import FileConnector
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Sink
from rowtailor.runtime import retry as outages
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec


class Stage(Sink):
    """A source of two batches and their sink, which fail as often as `failures` says."""

    def __init__(self, spec):
        self.calls, self.failures, self.retry_after_s = [], {}, 0
        self._reader, self._done = spec.source.record_reader("shop"), 0

    def call(self, name):
        self.calls.append(name)
        if self.failures.get(name):
            self.failures[name] -= 1
            raise Outage(f"Cannot {name}.", retry_after_s=self.retry_after_s)
        return self

    def batches(self):
        for number in range(self._done + 1, 3):
            self.call("read")
            event = self._reader.read("shop.public.t", None, {"id": 1}, None, {"id": 1}, None)
            tables = [event.table] if number == 1 else []
            yield Batch.from_events([event], number, snapshots_begun=tables, snapshots_ended=tables)

    def acknowledge(self, position):
        self.call("acknowledge")
        self._done = position

    def write(self, batch):
        if batch.records:
            self.call("write")

    def begin_snapshot(self, tables):
        self.call("begin")

    def end_snapshot(self, tables):
        self.call("end")

    def close(self):
        self.call("close")


CALM = ["open", "read", "begin", "write", "end", "acknowledge", "read", "write", "acknowledge"]


@pytest.fixture
def spec():
    return validate_spec({"name": "shop", "source": {"type": "file", "paths": ["unread"]}})


@pytest.fixture
def stage(spec, monkeypatch):
    stage = Stage(spec)
    monkeypatch.setattr(FileConnector, "open", lambda *_, **__: stage)
    monkeypatch.setattr(StdoutOptions, "open", lambda *_: stage.call("open"))
    monkeypatch.setattr(outages, "FIRST_RETRY_S", 0.001)
    return stage


@pytest.mark.parametrize("call", ["open", "begin", "write", "end"])
def test_the_call_is_repeated_while_the_source_waits(spec, stage, tmp_path, caplog, call):
    stage.failures[call] = 3
    run_pipeline(spec, tmp_path)
    at = CALM.index(call)
    assert stage.calls == [*CALM[:at], *[call] * 3, *CALM[at:], "close"]
    assert caplog.text.count(f"Cannot {call}. Retrying in") == 3


def test_a_position_that_is_not_stored_makes_its_batch_come_again(spec, stage, tmp_path):
    stage.failures["acknowledge"] = 1
    delivered = []
    run_pipeline(spec, tmp_path, on_delivered=lambda batch: delivered.extend(batch.events))
    assert stage.calls == [*CALM[:6], *CALM[1:], "close"]
    assert len(delivered) == 2


def test_waits_double_up_to_a_limit_or_are_as_long_as_the_sink_asks(caplog):
    backoff = outages.Backoff("sink", lambda side, outage: None)
    for asked_s in (0, 0, 0, 0, 0, 0, 0, 90.5):
        backoff.wait_out(Outage("Away.", retry_after_s=asked_s))
    waits = [json.loads(message.split()[-2]) for message in caplog.messages]
    assert waits == [1, 2, 4, 8, 16, 30, 30, 91]


def test_a_stop_ends_the_wait_and_acknowledges_nothing(spec, stage, tmp_path):
    stage.failures["write"], stage.retry_after_s = 1, 3600
    stop_at = time.monotonic() + 0.3
    run_pipeline(
        spec, tmp_path, should_stop=lambda: "write" in stage.calls and time.monotonic() > stop_at
    )
    assert stage.calls == [*CALM[:4], "close"]
