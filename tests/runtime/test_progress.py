"""Rows done of the estimated total, the rate and the time left, on a clock that the test moves."""

import logging
import time

import pytest

from rowtailor.capture.state import PipelineState
from rowtailor.cli.progress import Progress
from rowtailor.events.batch import Batch, SnapshotProgress
from rowtailor.runtime.monitor import Monitor
from rowtailor.runtime.progress import SnapshotTracker, read_summary


class Run:
    def __init__(self, state, monkeypatch, *unfinished):
        self.now, self.summaries = 0, []
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        self.tracker = SnapshotTracker(state, unfinished, [self.summaries.append])

    def after(self, seconds, *tables):
        self.now += seconds
        progress = [SnapshotProgress(*each) for each in tables]
        self.tracker.on_delivered(Batch([], snapshot_progress=progress))
        return self.summaries[-1]


@pytest.fixture
def state(tmp_path):
    return PipelineState(tmp_path)


def test_finished_tables_count_until_all_are_done_also_after_a_restart(state, monkeypatch):
    run = Run(state, monkeypatch)
    assert str(run.after(0, ("a", 0, 900), ("b", 0, 9000))) == "0 of about 9,900 rows (0%)"
    summary = run.after(20, ("a", 1000, 900, True), ("b", 1000, 9000))
    assert str(summary) == "2,000 of about 10,000 rows (20%), 100 a second, 1 min 20 s left"
    stored = [SnapshotProgress("b", 1000, 9000)]
    assert read_summary(state, stored) == summary

    run = Run(state, monkeypatch, *stored)
    assert run.after(0, *stored) == summary
    assert run.after(10, ("b", 1010, 9000)).seconds_left == 7990
    assert run.after(1, ("b", 9000, 9000, True)) is None
    assert str(run.after(1, ("a", 0, 1000))) == "0 of about 1,000 rows (0%)"


def test_the_rate_is_that_of_the_last_minute(state, monkeypatch):
    run = Run(state, monkeypatch)
    run.after(0, ("a", 0, 10**6))
    run.after(60, ("a", 60_000, 10**6))
    assert str(run.after(60, ("a", 60_600, 10**6))).endswith("10 a second, 26 h 5 min left")
    assert run.after(60, ("a", 0, 10**6)).rows_per_second == 0


@pytest.mark.parametrize("estimate", [None, 10])
def test_no_time_is_promised_without_an_estimate_or_beyond_it(state, monkeypatch, estimate):
    run = Run(state, monkeypatch)
    run.after(0, ("a", 0, estimate))
    assert str(run.after(5, ("a", 50, estimate))) == "50 rows, 10 a second"


def test_a_table_without_statistics_counts_as_empty_until_a_row_comes(state, monkeypatch):
    run = Run(state, monkeypatch)
    assert str(run.after(0, ("a", 0, None), ("b", 0, None))) == "0 rows"
    summary = run.after(5, ("a", 50, 100))
    assert str(summary) == "50 of about 100 rows (50%), 10 a second, 5 s left"
    assert str(run.after(5, ("b", 50, None))) == "100 rows, 10 a second"


def test_the_log_and_the_metrics_show_it(state, monkeypatch, caplog):
    run = Run(state, monkeypatch)
    progress, monitor = Progress(is_live=False), Monitor("shop", None)
    run.after(0, ("public.a", 0, 1000))
    for watcher in (progress, monitor):
        watcher.on_snapshot(run.after(5, ("public.a", 250, 1000)))
    with caplog.at_level(logging.INFO):
        progress.on_delivered(Batch([]))
    assert "Snapshot of public.a: 250 of about 1,000 rows (25%), 50 a second" in caplog.text
    assert b"\nrowtailor_snapshot_remaining_seconds 30.0\n" in monitor.answer("/metrics")[2]
    monitor.on_snapshot(None)
    assert b"\nrowtailor_snapshot_tables 0.0\n" in monitor.answer("/metrics")[2]
