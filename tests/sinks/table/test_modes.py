"""`mode: history`, `mode: soft_delete` and `synced_at`, with saved and hand-made events."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.unavailable import MARKER, PLACEHOLDER
from rowtailor.testing.contract import Delivering
from tests.sinks.table.events import VISITS, Saved, Table
from tests.sinks.table.versions import TICK, at, commit, in_mode, read
from tests.support.saved import TEXT

ITEMS = Table(label=TEXT)
BOTH = pytest.mark.parametrize("mode", ["soft_delete", "history"])


@pytest.fixture
def history(tmp_path, sqlite):
    return Saved(tmp_path, in_mode(sqlite, "history"))


def snapshot(seconds, *rows):
    stages = ["first", *["true"] * (len(rows) - 2), "last"]
    return commit(seconds, *(ITEMS.snapshot(s, *row) for s, row in zip(stages, rows, strict=True)))


def test_a_snapshot_adds_versions_only_where_rows_differ(saved):
    in_mode(saved.target, "history")
    saved.run(snapshot(1, (1, "same"), (2, "old"), (3, "gone")), commit(2, ITEMS.update(2, "new")))
    saved.run(snapshot(3, (1, "same"), (2, "missed")))
    expected = [
        (1, "same", at(1), None),
        *((2, "old", at(1), at(2)), (2, "new", at(2), at(3)), (2, "missed", at(3), None)),
        (3, "gone", at(1), at(3)),
    ]
    assert read(saved.target) == expected
    assert read(saved.run_again()) == expected


def test_a_swept_row_keeps_its_values_and_the_time_of_its_first_delete(saved):
    in_mode(saved.target, "soft_delete")
    saved.run(snapshot(1, (1, "a"), (2, "b"), (3, "c"), (4, "d")), commit(2, ITEMS.delete(2)))
    saved.run(snapshot(3, (1, "a"), (4, "d")), commit(4, ITEMS.truncate(), ITEMS.insert(4, "e")))
    assert read(saved.target) == [(1, "a", at(4)), (2, "b", at(2)), (3, "c", at(3)), (4, "e", None)]


def test_events_that_are_twice_in_a_file_count_once(history):
    events = commit(1, ITEMS.insert(1, "a")) + commit(2, ITEMS.delete(1))
    events += commit(3, ITEMS.insert(1, "b")) + commit(4, ITEMS.truncate())
    events += commit(5, ITEMS.insert(1, "c"))
    history.run(events, events)
    assert read(history.run(events)) == [
        *((1, "a", at(1), at(2)), (1, "b", at(3), at(4)), (1, "c", at(5), None))
    ]


def test_events_without_times_get_that_of_their_arrival_once(history):
    began = datetime.now(UTC)
    history.run(ITEMS.insert(1, "a"), ITEMS.update(1, "b"), ITEMS.delete(1), ITEMS.insert(1, "a"))
    versions = read(history.run(ITEMS.insert(2, "x"), ITEMS.truncate(), ITEMS.insert(2, "y")))
    assert [(id_, label, end is None) for id_, label, _, end in versions] == [
        *((1, "a", False), (1, "b", False), (1, "a", False), (2, "x", False), (2, "y", True))
    ]
    assert all(began <= start < (end or datetime.now(UTC)) for *_, start, end in versions)
    assert read(history.run_again()) == versions


def test_a_source_without_positions_repeats_no_version(sqlite):
    pipeline = Delivering(in_mode(sqlite, "history").sink)
    items = pipeline.table()
    items.schema = replace(items.schema, connector="vitess")

    def events():
        made = [items.insert(1, "a"), *(items.update(1, label) for label in "bacd")]
        for event, shard_position in zip(made, "12234", strict=True):
            event.value["source"] = {"connector": "vitess", "vgtid": shard_position}
            event.value["source"]["ts_ms"] = int(at(1).timestamp() * 1000)
        return made

    pipeline.write(events()[:2], events()[2:4])
    pipeline.write(events()[:1], events()[1:])
    assert read(sqlite) == [
        (1, "a", at(1), at(1) + TICK),
        (1, "c", at(1) + TICK, at(1) + 2 * TICK),
        (1, "d", at(1) + 2 * TICK, None),
    ]


def test_a_log_that_starts_anew_is_no_repeat(history):
    changes = commit(2, ITEMS.update(1, "b"), ITEMS.update(1, "c")) + commit(3, ITEMS.delete(1))
    history.run(commit(1, ITEMS.insert(1, "a")), changes)
    assert read(history.target) == [(1, "a", at(1), at(2)), (1, "c", at(2), at(3))]


def test_a_snapshot_completes_a_version_that_lacked_a_large_value(sqlite):
    pipeline = Delivering(in_mode(sqlite, "history").sink)
    items = pipeline.table(columns=("id", "label", "body"))
    row = commit(1, items.snapshot(1, "b", "large"))  # It was read before the update, and patched.
    pipeline.write(commit(2, items.update(1, "b", PLACEHOLDER)), row)
    assert read(sqlite, "id, label, body") == [(1, "b", "large", at(2), None)]


def test_versions_of_large_rows_are_written_a_few_at_a_time(history, monkeypatch):
    monkeypatch.setattr("rowtailor.connectors.mirror.history.MOST_BYTES_READ", 2500)
    docs, body = Table(label=TEXT, body=TEXT), "x" * 1000
    history.run(commit(0, docs.insert(1, "0", body)))
    history.run(*(commit(n, docs.update(1, str(n), MARKER)) for n in range(1, 9)))
    found = read(history.target, "id, label, body")
    assert [row[1:4] for row in found] == [(str(n), body, at(n)) for n in range(9)]


@BOTH
def test_merged_tables_are_truncated_and_swept_apart(saved, mode):
    in_mode(saved.target, mode)
    merge = {"type": "Merge", "tables": ["*.items"], "into": "items", "field": "tenant"}
    saved.sections = {"transforms": [merge]}
    a, b = Table("a.items", label=TEXT), Table("b.items", label=TEXT)
    saved.run(commit(1, a.insert(1, "a"), b.insert(2, "b"), b.insert(3, "c")))
    saved.run(commit(2, a.truncate()), commit(3, b.snapshot("first", 2, "b")))
    saved.run(commit(3, b.snapshot("last", 4, "d")))
    ends = [(row[0], row[-1]) for row in read(saved.target, "id")]
    assert ends == [(1, at(2)), (2, None), (3, at(3)), (4, None)]


def test_a_routed_row_ends_where_it_leaves(history):
    route = {"type": "Route", "tables": ["public.items"], "to": "items.{{ record.label }}"}
    history.sections = {"transforms": [route]}
    (update,) = commit(2, ITEMS.update(1, "us"))
    update["value"]["payload"]["before"] = {"id": 1, "label": "eu"}
    changes = commit(1, ITEMS.insert(1, "eu")), commit(2, update), commit(3, ITEMS.truncate())
    history.run(*changes)
    history.run_again()
    assert read(history.target, table="items_eu") == [(1, "eu", at(1), at(2))]
    assert read(history.target, table="items_us") == [(1, "us", at(2), at(3))]


def test_a_text_key_is_widened_and_hashed_in_every_version(saved):
    in_mode(saved.target, "history")
    users = Table("public.users", key=("email",), email=TEXT, ssn=TEXT)
    saved.run(commit(1, users.insert("kim", "111")), commit(2, users.update("kim", "222")))
    hiding = {"exclude": ["public.users.ssn"], "mask": {"public.users.email": "hash"}}
    saved.sections = {"columns": hiding | {"salt": "pepper"}}
    found = read(saved.run(commit(3, users.delete("kim"))), "email, ssn", "users")
    assert [row[1:] for row in found] == [(None, at(1), at(2)), (None, at(2), at(3))]
    assert [len(row[0]) for row in found] == [64, 64]
    saved.sections = {"columns": hiding | {"salt": "another"}}
    with pytest.raises(RowtailorError, match="would lose those that the source no longer has"):
        saved.run(commit(4, users.insert("lee", "333")))
    assert read(saved.target, "email, ssn", "users") == found


@BOTH
@pytest.mark.parametrize(
    ("table", "cells", "message"),
    [
        (VISITS, ["/"], "has no key"),
        (Table(_Valid_From=TEXT, _deleted_at=TEXT), [1, "a", "b"], "needs that name for `mode: "),
    ],
)
def test_a_table_that_does_not_fit_the_mode_is_refused(in_sqlite, mode, table, cells, message):
    in_mode(in_sqlite.target, mode)
    with pytest.raises(RowtailorError, match=message):
        in_sqlite.run(table.insert(*cells))
    in_mode(in_sqlite.target, "current")
    assert len(in_sqlite.run().tuples(table.name.partition(".")[2])) == 1
    in_mode(in_sqlite.target, mode)
    with pytest.raises(RowtailorError, match=r"has no key|needs that name|has `mode: current`"):
        in_sqlite.run(table.insert(*cells))
    in_mode(in_sqlite.target, "current")
    in_sqlite.run()


def test_a_mirror_becomes_one_of_soft_deletes_in_place(saved):
    saved.run(commit(1, ITEMS.insert(1, "a")))
    in_mode(saved.target, "soft_delete")
    assert read(saved.run(commit(2, ITEMS.truncate()))) == [(1, "a", at(2))]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("current", "history"), ("soft_delete", "history"), ("soft_delete", "current")),
        *(("history", "current"), ("history", "soft_delete")),
    ],
)
def test_any_other_change_of_mode_is_refused_with_the_way_out(in_sqlite, old, new):
    mirror = in_mode(in_sqlite.target, old)
    rows = in_sqlite.run(commit(1, ITEMS.insert(1, "a"), ITEMS.insert(2, "b"))).tuples()
    in_mode(mirror, new)
    with pytest.raises(RowtailorError, match=rf"(?s)has `mode: {old}`.*rename the mirror's table"):
        in_sqlite.run(commit(2, ITEMS.truncate(), ITEMS.insert(1, "c")))
    mirror.query("ALTER TABLE items RENAME TO kept")
    current = "(1, 'c'" if new != "history" else "(1, 'a'"
    assert current in str(in_sqlite.run_again().tuples())
    assert mirror.tuples("kept") == rows


def test_a_history_takes_an_empty_table_with_the_right_primary_key(history):
    history.target.query(
        "CREATE TABLE items (id INTEGER, _valid_from TEXT, PRIMARY KEY (id, _valid_from))"
    )
    history.run(commit(1, ITEMS.insert(1, "a")), commit(2, ITEMS.update(1, "b")))
    assert read(history.target) == [(1, "a", at(1), at(2)), (1, "b", at(2), None)]


def test_synced_at_says_when_a_row_was_last_written(saved):
    def times(table):
        order = "SELECT * FROM (SELECT {0}, _synced_at > '{1}' AS is_new FROM {2}) AS t ORDER BY 1"
        column = "id" if table == "items" else "page"
        found = saved.target.query(order.format(column, since, table))
        return [(row[column], row["is_new"] and True) for row in found]

    saved.run(ITEMS.insert(1, "a"), ITEMS.insert(2, "b"), ITEMS.insert(3, "c"))
    saved.target.sink |= {"synced_at": True}
    saved.run(ITEMS.update(2, "x"), ITEMS.update(3, "x"), VISITS.insert("/old"))
    since = datetime.now(UTC).isoformat(" ")
    saved.run(ITEMS.update(3, MARKER), VISITS.insert("/new"))
    assert times("items") == [(1, None), (2, False), (3, True)]
    assert times("visits") == [("/new", True), ("/old", False)]
