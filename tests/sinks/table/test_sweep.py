"""Stale rows go in steps of bounded size, between changes and across restarts."""

import base64
import json

import pytest

from rowtailor.connectors.mirror import sink as sink_module
from rowtailor.connectors.mirror import sweep
from rowtailor.connectors.mirror.metadata import seen_name_of, stale_name_of
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.testing.contract import Delivering
from tests.sinks.table.events import LONG, Table
from tests.sinks.table.test_snapshots import ITEMS, snapshot
from tests.support.saved import INT, MONEY, TEXT, column


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(sweep, "ROWS_PER_RANGE", 2)
    monkeypatch.setattr(sink_module, "_SWEEP_S", 0)


def ids(target):
    return [row[0] for row in target.tuples()]


def run_until(saved, condition):
    spec, state = validate_spec(saved.spec), saved.folder / "state"
    run_pipeline(spec, state, until_caught_up=True, should_stop=condition)


def test_changes_are_written_between_the_steps_and_are_not_swept(target):
    pipeline = Delivering(target.sink)
    items = pipeline.table()
    pipeline.write([items.insert(n, "old") for n in range(1, 11)])
    with pipeline.open() as sink:
        sink.begin_snapshot([items.schema])
        assert target.tuples(seen_name_of("items")) == []
        sink.write([items.snapshot(3, "read")])
        sink.end_snapshot([items.schema])
        assert ids(target) == list(range(3, 11))
        sink.write([items.update(9, "streamed"), *(items.insert(n, "new") for n in (0, 11))])
        assert ids(target) == [0, 3, *range(5, 12)]
        while sink.sweep():
            pass
    assert target.tuples() == [(0, "new"), (3, "read"), (9, "streamed"), (11, "new")]


def test_a_stopped_sweep_goes_on_from_its_place(saved):
    saved.run([ITEMS.insert(n) for n in range(1, 11)])
    saved.add(snapshot(1, 9))
    run_until(saved, lambda: 2 not in ids(saved.target))
    assert 8 in ids(saved.target)
    saved.target.query("INSERT INTO items VALUES (0)")  # A sweep from the start would remove it.
    assert ids(saved.run(ITEMS.insert(12))) == [0, 1, 9, 12]


def test_the_end_of_a_snapshot_that_comes_again_does_not_end_its_sweep(in_sqlite):
    in_sqlite.run([ITEMS.insert(n) for n in range(1, 21)])
    in_sqlite.add(snapshot(1, 2, 4))
    run_until(in_sqlite, lambda: 4 in ids(in_sqlite.target))
    assert 20 in ids(in_sqlite.target)
    assert ids(in_sqlite.run(snapshot(1, 2, 4)[1:])) == [1, 2, 4]


def encoded(content):
    return base64.b64encode(content).decode()


KEYS = {
    "text": (TEXT, ["", " ", "a", "A", "a ", "é", "it's", "back\\slash", "%s ?", "z"]),
    "long": (LONG, [2**62 + n for n in range(10)]),
    "decimal": (MONEY, [encoded((10**24 + n).to_bytes(12)) for n in range(10)]),
    "bytes": (column("bytes"), [encoded(bytes([n * 28, 0, 39])) for n in range(10)]),
    "float": (column("double"), [n / 7 for n in range(-5, 5)]),
    "time": (column("int64", "io.debezium.time.MicroTimestamp"), [10**15 + n for n in range(10)]),
}


@pytest.mark.parametrize("kind", KEYS)
def test_every_kind_of_key_is_swept(saved, kind):
    type_, values = KEYS[kind]
    if saved.target.dialect in ("sqlite", "duckdb"):
        values = values + {"text": ["a\0", "a\0b", "a\0c"]}.get(kind, [])
    table = Table(key=("part", "code"), n=INT, part=INT, code=type_)
    rows = [(n, n // len(values), value) for n, value in enumerate(values * 2)]
    kept = rows[1::3]
    stages = ["first", *["true"] * (len(kept) - 2), "last"]
    saved.run(
        [table.insert(*row) for row in rows],
        [table.snapshot(stage, *row) for stage, row in zip(stages, kept, strict=True)],
    )
    found = saved.target.query("SELECT n FROM items ORDER BY n")
    assert [row["n"] for row in found] == [row[0] for row in kept]


def test_a_snapshot_that_format_1_left_unfinished_is_swept(saved):
    first, last = snapshot(1, 4)
    target = saved.run([ITEMS.insert(n) for n in range(1, 6)], first, ITEMS.update(3))
    state = json.loads(target.query("SELECT layout FROM _rowtailor_tables")[0]["layout"])
    del state["sweep"]
    for statement in (
        f"UPDATE _rowtailor_tables SET layout = '{json.dumps(state)}'",
        f"DROP TABLE {seen_name_of('items')}",
        f"CREATE TABLE {stale_name_of('items')} AS SELECT id FROM items WHERE id IN (2, 4, 5)",
    ):
        target.query(statement)
    assert ids(saved.run(last)) == [1, 3, 4]
