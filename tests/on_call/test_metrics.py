"""What the metrics and the health checks say is true."""

import math
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rowtailor.capture.source import Measurement
from rowtailor.connectors.watchdog import Watchdog
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.formats.reader import RecordReader
from rowtailor.runtime import lag, monitor
from rowtailor.runtime.dead_letters.stores import open_store
from tests.on_call.harness import Scraped, running, write_spec

IDLE = Batch([])


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_000_000.0)
    clock.time = clock.monotonic = lambda: clock.now
    for module in (lag, monitor):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(Watchdog, "active_at_s", -math.inf)
    return clock


def changes(*seconds, table="t", ops="c"):
    reader, events = RecordReader("shop"), []
    for at_s, op in zip(seconds, ops * len(seconds), strict=False):
        source = {"connector": "postgresql", "schema": "public", "table": table}
        value = {"before": {"id": 1}, "after": {"id": 1}, "op": op}
        value["source"] = source | {"ts_ms": int(at_s * 1000)}
        events.append(reader.read(f"shop.public.{table}", None, {"id": 1}, None, value, None))
    return Batch.from_events(events, object())


def idle(scraped, clock, seconds):
    for _ in range(seconds):
        clock.now += 1
        scraped.on_read(IDLE)
    return scraped.value("lag_seconds")


@pytest.mark.parametrize("ahead_s", [0, 3600, -3600])
def test_lag_is_the_age_of_the_oldest_change_whatever_the_sources_clock_says(clock, ahead_s):
    scraped = Scraped()
    scraped.on_sample(Measurement(clock.now + ahead_s, None, clock.now), 0)
    first, second = (changes(clock.now + ahead_s - age, clock.now + ahead_s - 1) for age in (9, 4))
    scraped.on_read(first)
    scraped.on_read(second)
    assert scraped.value("lag_seconds") == 9
    assert idle(scraped, clock, 20) == 29  # As while a sink gathers more.
    scraped.on_acknowledged(first.position)
    assert scraped.value("lag_seconds") == 24
    scraped.on_acknowledged(second.position)
    assert idle(scraped, clock, 31) == 0


def test_a_change_from_the_future_ages_from_when_it_was_read(clock):
    scraped = Scraped()
    scraped.on_read(changes(clock.now + 500))
    assert idle(scraped, clock, 7) == 7


def test_a_later_position_covers_the_batches_before_it(clock):
    scraped, end = Scraped(), Batch([], object())
    for batch in (replace(changes(clock.now - 60), position=None), changes(clock.now - 50), end):
        scraped.on_read(batch)
    scraped.on_acknowledged(end.position)
    assert scraped.value("lag_seconds") == 50  # More of the backlog may be unread.
    assert idle(scraped, clock, 2) == 0


def test_lag_grows_while_the_source_is_unread_or_known_to_be_behind(clock):
    scraped = Scraped()
    assert idle(scraped, clock, 2) == 0
    clock.now += 20
    assert scraped.value("lag_seconds") == 20
    scraped.on_behind(-math.inf)
    assert idle(scraped, clock, 5) == 25
    scraped.on_behind(clock.now - 3)
    assert idle(scraped, clock, 1) == 4
    scraped.on_behind(None)
    assert idle(scraped, clock, 1) == 0


def test_liveness_and_readiness_follow_the_run(clock):
    scraped = Scraped()
    assert scraped.health() == ("starting", 200, 503)
    scraped.on_standby(True)
    clock.now += 50
    assert (scraped.health(), scraped.value("lag_seconds")) == (("standby", 200, 200), 0)
    scraped.on_standby(False)
    assert (scraped.health(), scraped.value("lag_seconds")) == (("starting", 200, 503), 0)
    scraped.on_outage("source", Outage("Away."))
    scraped.on_delivered(IDLE)
    assert scraped.health() == ("outage", 200, 503)
    scraped.on_outage("source", None)
    assert scraped.health() == ("ok", 200, 200)
    clock.now += 11
    assert (scraped.health(), scraped.value("alive")) == (("stuck", 503, 503), 0)
    Watchdog.active_at_s = clock.now  # A server says that it is working on our statement.
    assert scraped.health() == ("ok", 200, 200)


def test_events_are_counted_by_operation_for_a_bounded_number_of_tables(monkeypatch):
    monkeypatch.setattr(monitor, "MOST_LABELS", 2)
    scraped = Scraped()
    for table in "abcda":
        scraped.on_delivered(changes(1, 2, 3, table=table, ops="ccu" if table == "a" else "u"))
    counts = (s for s in scraped.samples() if s.name == "rowtailor_table_events_total")
    assert {(s.labels["table"], s.labels["operation"]): s.value for s in counts} == {
        ("public.a", "insert"): 4,
        ("public.a", "update"): 2,
        ("public.b", "update"): 3,
        ("(others)", "update"): 6,
    }
    assert scraped.value("events_delivered_total", destination="(others)") == 6


def _source(database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, note text)")
    return database.source | {"tables": "public.t", "snapshot": "never"}


def _is_streaming(database):
    return database.execute("SELECT 1 FROM pg_replication_slots WHERE active")


def test_lag_and_wal_grow_while_one_of_two_sinks_is_away(database, tmp_path, quick, monkeypatch):
    def receive(events):
        if is_away:
            raise Outage("It is away.")

    is_away = True
    monkeypatch.setitem(sys.modules, "absent_receiver", SimpleNamespace(receive=receive))
    sinks = {"log": {"type": "file", "path": "out.jsonl"}}
    sinks["code"] = {"type": "python", "call": "absent_receiver:receive"}
    with running(write_spec(tmp_path, source=_source(database), sinks=sinks)) as run:
        run.until(lambda: _is_streaming(database))
        database.execute("INSERT INTO t VALUES (0)")
        run.until(lambda: run.outages and run.value("lag_seconds") > 1.5)
        database.execute("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 999) n")
        run.until(lambda: run.value("retained_wal_bytes") > 1_000_000)
        assert run.health() == ("outage", 200, 503)
        is_away = False
        inserts = {"table": "public.t", "operation": "insert"}
        run.until(lambda: run.value("table_events_total", **inserts) == 2000)
        run.until(lambda: run.value("lag_seconds") < 0.5)


def test_a_change_that_a_sink_has_only_gathered_is_not_delivered(database, tmp_path, quick):
    sink = {"type": "parquet", "path": "lake", "flush": {"every": "2s"}}
    with running(write_spec(tmp_path, source=_source(database), sink=sink)) as run:
        run.until(lambda: _is_streaming(database) and run.value("lag_seconds") < 0.3)
        database.execute("INSERT INTO t VALUES (1)")
        run.until(lambda: run.value("table_events_total", table="public.t", operation="insert"))
        run.until(lambda: run.value("lag_seconds") > 1)
        run.until(lambda: run.value("lag_seconds") < 0.3)
        assert list((tmp_path / "lake").rglob("*.parquet"))


def test_waiting_dead_letters_are_counted_until_they_are_dropped(database, tmp_path, quick):
    steps = [{"type": "Shape", "as": "row"}, {"type": "CastFields", "fields": {"note": "integer"}}]
    sink = {"type": "file", "path": "out.jsonl"}
    source = _source(database)
    spec = write_spec(tmp_path, source=source, sink=sink, transforms=steps, on_error="dead_letter")
    with running(spec) as run:
        run.until(lambda: _is_streaming(database))
        database.execute("INSERT INTO t VALUES (1, 'one'), (2, 'two'), (3, '3')")
        run.until(lambda: run.value("dead_letters_waiting") == 2)
        store = open_store(spec, None)
        store.remove([each.id for each in store.letters()][:1])
        store.close()
        run.until(lambda: run.value("dead_letters_waiting") == 1)
