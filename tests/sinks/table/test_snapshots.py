"""Rows that a new snapshot lacks are removed, and no others."""

from contextlib import closing

import pytest

from rowtailor.connectors.sink import SinkContext
from rowtailor.events.batch import Batch, SnapshotProgress
from rowtailor.runtime.dead_letters.commands import replay_dead_letters
from rowtailor.spec.load import validate_spec
from rowtailor.testing.contract import Delivering
from rowtailor.testing.contract.harness import Flushing
from tests.sinks.table.events import LONG, VISITS, Saved, Table, to_events
from tests.support.saved import TEXT, UNAVAILABLE

ITEMS = Table()
PAGES = Table(body=TEXT, label=TEXT)


def snapshot(*ids, table=ITEMS):
    stages = ["first", *["true"] * (len(ids) - 2), "last"]
    return [table.snapshot(stage, id_) for stage, id_ in zip(stages, ids, strict=True)]


def test_a_snapshot_may_be_read_over_several_runs(saved):
    saved.run(snapshot(1, 2, 3, 4))
    for record in snapshot(1, 3, 5):
        saved.run(record)
    assert saved.target.tuples() == [(1,), (3,), (5,)]


def test_a_key_may_be_widened_during_a_snapshot(saved):
    saved.run(ITEMS.insert(1), ITEMS.insert(2), ITEMS.snapshot("first", 1))
    assert saved.run(Table(id=LONG).snapshot("last", 2**40)).tuples() == [(1,), (2**40,)]


def test_a_snapshot_that_is_interrupted_begins_again(target):
    pipeline = Delivering(target.sink)
    items = pipeline.table()
    pipeline.write([items.insert(1, "a"), items.insert(2, "b")])
    for ids in ((1, 3), (2,)):
        with pipeline.open() as sink:
            sink.begin_snapshot([items.schema])
            sink.write([items.snapshot(id_, "new") for id_ in ids])
            if ids == (2,):
                sink.write([items.insert(4, "streamed meanwhile")])
                sink.end_snapshot([items.schema])
    assert target.tuples() == [(2, "new"), (4, "streamed meanwhile")]


def test_an_empty_snapshot_makes_the_table_or_empties_it(sqlite):
    pipeline = Delivering(sqlite.sink)
    items, notes = pipeline.table(), pipeline.table("notes")
    pipeline.write([items.insert(1, "a")])
    with pipeline.open() as sink:
        sink.begin_snapshot([items.schema, notes.schema])
        sink.end_snapshot([items.schema, notes.schema])
    assert sqlite.tuples() == sqlite.tuples("notes") == []


def test_the_end_of_a_snapshot_that_comes_again_removes_nothing(sqlite):
    events, pipeline = to_events(snapshot(1, 2, 3)), Delivering(sqlite.sink)
    for start in (0, 2, 1, 0):
        pipeline.write(events[start:])
        assert sqlite.tuples() == [(1,), (2,), (3,)]


def test_a_table_that_was_dropped_is_made_again_from_the_same_events(in_sqlite):
    in_sqlite.run(snapshot(1, 2), snapshot("a", "b", table=VISITS))
    for name in ("items", "visits"):
        in_sqlite.target.query(f"DROP TABLE {name}")
    assert in_sqlite.run_again().tuples("visits") == [("a",), ("b",)]
    assert in_sqlite.run(ITEMS.snapshot("last", 1)).tuples() == [(1,)]


def test_a_last_row_that_was_read_again_is_not_taken_for_the_whole_table(in_sqlite):
    in_sqlite.run(snapshot(1, 2, 3))
    assert in_sqlite.run(ITEMS.snapshot("last", 3)).tuples() == [(1,), (2,), (3,)]


def test_each_table_ends_by_its_own_last_row(in_sqlite):
    notes, tags = Table("public.notes"), Table("public.tags")
    in_sqlite.run([table.insert(id_) for table in (ITEMS, notes, tags) for id_ in (1, 2, 3)])
    mirror = in_sqlite.run(
        ITEMS.snapshot("first", 1),
        notes.snapshot("first_in_data_collection", 1),
        notes.snapshot("last_in_data_collection", 2),
        tags.snapshot("last", 3),
    )
    assert [mirror.tuples(name) for name in ("items", "notes", "tags")] == [
        *([(1,)], [(1,), (2,)], [(3,)])
    ]


def test_the_last_row_of_one_table_ends_no_snapshot_that_is_under_way(in_sqlite):
    notes = Table("public.notes")
    in_sqlite.run([ITEMS.insert(id_) for id_ in (1, 2, 3, 4)])
    *start, last = snapshot(1, 2, 3)
    assert len(in_sqlite.run(start, snapshot(1, 2, table=notes)).tuples()) == 4
    assert in_sqlite.run(last).tuples() == [(1,), (2,), (3,)]


def test_a_moved_row_takes_no_value_from_a_stale_one(saved):
    saved.run(PAGES.insert(1, "mine", "a"), PAGES.insert(2, "stale", "b"))
    saved.run(PAGES.snapshot("first", 1, "mine", "a"))
    mirror = saved.run(PAGES.move(1, 2, UNAVAILABLE, "a"), PAGES.snapshot("last", 3, "c", "c"))
    assert mirror.tuples() == [(2, "mine", "a"), (3, "c", "c")]


@pytest.mark.parametrize(("updated", "body"), [(2, "large"), (0, None)])
def test_a_large_value_is_reported_only_if_no_chunk_brings_it(saved, caplog, updated, body):
    mirror = saved.run(
        PAGES.snapshot("first", 1, "large", "a"),
        PAGES.update(updated, UNAVAILABLE, "b"),
        PAGES.snapshot("last", 2, "large", "b"),
    )
    assert (updated, body, "b") in mirror.tuples()
    assert ("without its unchanged large values" in caplog.text) == (body is None)


def test_a_row_that_would_be_refused_without_its_large_value_waits_for_its_chunk(target, caplog):
    target.query("CREATE TABLE items (id int PRIMARY KEY, body text NOT NULL, label text)")
    early, *rows = to_events(
        [PAGES.update(1, UNAVAILABLE, "a"), PAGES.snapshot("last", 1, "large", "a")]
    )
    waiting = SnapshotProgress("public.items", 0, 1)
    with Delivering(target.sink).open() as pipeline:
        pipeline.sink.write(Batch.from_events([early], snapshot_progress=[waiting]))
        pipeline.flush()
        pipeline.begin_snapshot([early.table])
        pipeline.write(rows)
        pipeline.end_snapshot([early.table])
    assert target.tuples() == [(1, "large", "a")]
    assert "large values" not in caplog.text


def test_a_last_row_that_is_replayed_into_a_file_removes_nothing_behind_it(tmp_path, in_sqlite):
    (folder := tmp_path / "upstream").mkdir()
    upstream = Saved(folder, in_sqlite.target)
    sink = {"type": "file", "path": str(in_sqlite.file), "schemas": True}
    fragile = {"type": "Keep", "when": "{{ 1 // (3 - record.id) >= 0 }}"}
    upstream.sections = {"sink": sink, "on_error": "dead_letter", "transforms": [fragile]}
    upstream.run(snapshot(1, 2, 3), ITEMS.snapshot("last", 2))
    upstream.sections["transforms"] = []
    assert replay_dead_letters(validate_spec(upstream.spec), folder / "state", None).delivered
    assert in_sqlite.run().tuples() == [(1,), (2,), (3,)]


def test_rows_are_only_reported_where_the_first_row_was_not_seen(in_sqlite, caplog):
    in_sqlite.run(snapshot(1, 2, 3, 4))
    assert len(in_sqlite.run(snapshot(1, 2, 3)[1:]).tuples()) == 4
    assert "2 rows in the mirror of public.items may be stale" in caplog.text


def test_rows_are_only_reported_where_partitions_are_read_in_any_order(sqlite, tmp_path, caplog):
    options = validate_spec({"name": "shop", "sink": sqlite.sink}).sink
    with closing(
        Flushing(options.open(SinkContext("shop", None, tmp_path, is_in_order=False)))
    ) as sink:
        sink.write(to_events([ITEMS.insert(7), *snapshot(1, 2)]))
    assert sqlite.tuples() == [(1,), (2,), (7,)]
    assert "may be stale" in caplog.text


def test_an_incremental_snapshot_removes_nothing(in_sqlite):
    mirror = in_sqlite.run(ITEMS.insert(1), ITEMS.snapshot("incremental", 2))
    assert mirror.tuples() == [(1,), (2,)]


def test_a_last_row_that_was_refused_ends_nothing_when_it_is_replayed(in_sqlite):
    table = Table(label=TEXT)
    in_sqlite.sections["on_error"] = "dead_letter"
    in_sqlite.target.query("CREATE TABLE items (id INTEGER PRIMARY KEY, label TEXT NOT NULL)")
    last = table.snapshot("last", 2, None)
    in_sqlite.run(table.insert(9, "stale"), table.snapshot("first", 1, "a"), last)
    last["value"]["payload"]["after"]["label"] = "mended"
    assert in_sqlite.run(last).tuples() == [(1, "a"), (2, "mended")]


def test_a_snapshot_replaces_the_rows_of_a_table_without_a_key(saved):
    saved.run(snapshot("a", "b", table=VISITS), VISITS.insert("c"))
    saved.run(snapshot("a", "a", "c", table=VISITS))
    assert saved.run_again().tuples("visits") == [("a",), ("a",), ("c",)]
