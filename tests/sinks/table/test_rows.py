"""Unavailable values, key changes, deletes, tables without a key, and events that come again."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowtailor.events.protocols import Refusal
from rowtailor.testing.contract import Delivering
from tests.sinks.table.events import LONG, VISITS, Table, to_events
from tests.support.saved import INT, TEXT, UNAVAILABLE, column

ESSAYS = Table(essay=TEXT, stars=INT)


@pytest.mark.parametrize(
    ("keep", "rows"),
    [
        ({"rules": {"column": "state", "is": "open"}}, []),
        ({"when": "{{ record.state == 'open' }}"}, []),
        ({"rules": {"column": "state", "is": "open"}, "on_leave": "drop"}, [(1, "open")]),
        (
            {"rules": {"column": "state", "is": "open"}, "operations": ["insert", "update"]},
            [(1, "open")],
        ),
        ({"when": "{{ op != 'u' and op != 'update' }}"}, [(1, "open")]),
    ],
)
def test_a_row_that_stops_matching_a_filter_leaves_by_default(in_sqlite, keep, rows):
    items = Table(state=TEXT)
    in_sqlite.sections["transforms"] = [{"type": "Keep", **keep}]
    assert in_sqlite.run(items.insert(1, "open"), items.update(1, "shut")).tuples() == rows


def test_an_unavailable_value_leaves_the_stored_one_alone(saved):
    saved.run(ESSAYS.insert(1, "long", 2), ESSAYS.insert(2, "other", 2))
    mirror = saved.run(
        ESSAYS.update(1, UNAVAILABLE, 3),
        ESSAYS.update(2, "newer", 3),
        ESSAYS.update(2, UNAVAILABLE, 4),
    )
    assert mirror.tuples() == [(1, "long", 3), (2, "newer", 4)]


def test_a_value_that_was_never_seen_is_null_and_said_to_be(in_sqlite, caplog):
    in_sqlite.run(ESSAYS.insert(1, "of a deleted row", 1))
    mirror = in_sqlite.run(ESSAYS.delete(1), ESSAYS.update(1, UNAVAILABLE, 2))
    assert mirror.tuples() == [(1, None, 2)]
    assert "REPLICA IDENTITY FULL" in caplog.text


@pytest.mark.parametrize("parted_at", [0, 1, 2])
def test_a_value_moves_with_its_key_across_a_crash(saved, parted_at):
    scans = Table(essay=TEXT, scan=column("bytes"))
    move = scans.move(1, 2, UNAVAILABLE, "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==")
    saved.run(scans.insert(1, "it's \\ long", "AP8="))
    saved.run(move[:parted_at])
    mirror = saved.run(move[parted_at:], scans.insert(1, "another", None))
    assert mirror.tuples() == [(1, "another", None), (2, "it's \\ long", b"\0\xff")]


def test_a_value_moves_when_the_insert_overtakes_the_delete(in_sqlite):
    *delete, insert = ESSAYS.move(1, 2, UNAVAILABLE, 5)
    in_sqlite.run(ESSAYS.insert(1, "long", 1))
    in_sqlite.run(insert)
    assert in_sqlite.run(delete).tuples() == [(2, "long", 5)]


def test_a_swap_of_keys_that_comes_again_is_not_undone(target):
    swap = [ESSAYS.move(old, new, UNAVAILABLE, 0) for old, new in ((1, 9), (2, 1), (9, 2))]
    events = to_events([record for move in swap for record in move])
    pipeline = Delivering(target.sink)
    pipeline.write(to_events([ESSAYS.insert(1, "A", 0), ESSAYS.insert(2, "B", 0)]), events)
    pipeline.write(events[:4], events[4:])
    assert target.tuples() == [(1, "B", 0), (2, "A", 0)]


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_batching_and_any_replay_give_the_source(sqlite, data):
    for file in sqlite.path.parent.iterdir():
        file.unlink()
    rows, transactions = {0: "first"}, [[ESSAYS.insert(0, "first", 0)]]
    steps = st.tuples(st.sampled_from("mmmuuwdt"), st.integers(0, 3), st.integers(0, 3))
    for turn, (action, id_, other) in enumerate(
        data.draw(st.lists(steps, min_size=8, max_size=25))
    ):
        if id_ not in rows or action == "w":
            write = ESSAYS.update if id_ in rows else ESSAYS.insert
            rows[id_] = f"text {turn}"
            transactions.append([write(id_, rows[id_], 0)])
        elif action == "m" and other not in rows:
            rows[other] = rows.pop(id_)
            transactions.append(ESSAYS.move(id_, other, UNAVAILABLE, 0))
        elif action == "d":
            del rows[id_]
            transactions.append(ESSAYS.delete(id_))
        elif action == "t" and other == 0:
            rows.clear()
            transactions.append([ESSAYS.truncate()])
        else:
            transactions.append([ESSAYS.update(id_, UNAVAILABLE, 0)])
    events = to_events([record for transaction in transactions for record in transaction])
    pipeline, acknowledged = Delivering(sqlite.sink), 0
    for is_last in (False, False, True):
        end = len(events) if is_last else data.draw(st.integers(acknowledged, len(events)))
        size, sent = data.draw(st.integers(1, 12)), events[acknowledged:end]
        with pipeline.open() as sink:
            for start in range(0, len(sent), size):
                sink.write(sent[start : start + size])
        acknowledged = data.draw(st.integers(acknowledged, end))
    assert sqlite.tuples() == [(id_, rows[id_], 0) for id_ in sorted(rows)]


@pytest.mark.parametrize("deletes", ["flag", "flag_and_tombstone", "tombstone"])
def test_rows_are_deleted_moved_and_truncated_in_the_row_shape(in_sqlite, deletes):
    in_sqlite.sections["transforms"] = [{"type": "Shape", "deletes": deletes}]
    in_sqlite.run(ESSAYS.insert(9, "old", 0), ESSAYS.truncate())
    move = ESSAYS.move(1, 3, UNAVAILABLE, 1)
    in_sqlite.run(ESSAYS.insert(1, "a", 0), ESSAYS.insert(2, "b", 0), ESSAYS.delete(2), move[:1])
    mirror = in_sqlite.run(move[1:])
    assert mirror.query("SELECT * FROM items") == [{"id": 3, "essay": "a", "stars": 1}]


def test_the_key_keeps_its_column_when_its_field_is_renamed(in_sqlite):
    rename = {"type": "RenameFields", "fields": {"id": "number"}}
    in_sqlite.sections["transforms"] = [{"type": "Shape"}, rename]
    mirror = in_sqlite.run(ESSAYS.insert(1, "a", 0), ESSAYS.insert(2, "b", 0), ESSAYS.delete(1))
    assert mirror.query("SELECT * FROM items") == [{"id": 2, "number": 2, "essay": "b", "stars": 0}]


def test_text_keys_differ_by_case_and_spaces(saved):
    table = Table(key=("code", "part"), code=TEXT, part=TEXT)
    codes = ["a", "A", "a ", "á", ""]
    saved.run([table.insert(code, "x") for code in codes])
    mirror = saved.run(table.delete("A", "x"), table.update("a", "x"))
    assert set(mirror.tuples()) == {(code, "x") for code in codes if code != "A"}


def test_a_null_key_is_refused_and_the_rows_before_it_are_kept(saved):
    with pytest.raises(Refusal, match='key has no value for "id"'):
        saved.run(ESSAYS.insert(1, "a", 0), ESSAYS.insert(None, "b", 0), ESSAYS.insert(3, "c", 0))
    assert saved.target.tuples() == [(1, "a", 0)]


def test_a_table_without_a_key_is_appended_to_once(saved):
    twin = VISITS.insert("home")
    saved.run(VISITS.insert("old"), VISITS.truncate(), twin)
    saved.run(twin, VISITS.update("cart"), VISITS.delete())
    assert saved.run_again().tuples("visits") == [("cart",), ("home",), ("home",)]


def test_equal_rows_at_one_log_position_are_counted_across_batches(sqlite):
    copied = [VISITS.insert("home")] * 5
    with Delivering(sqlite.sink).open() as sink:
        first = to_events(copied[:2])
        sink.write(first)
        sink.write(first)
        sink.write(to_events(copied[2:4]))
        assert len(sqlite.tuples("visits")) == 4
        sink.rewind()
        sink.write(to_events(copied))
    assert len(sqlite.tuples("visits")) == 5


def test_two_workers_share_a_mirror(target):
    pipeline, wide = Delivering(target.sink), Table(essay=TEXT, stars=LONG, more=INT)
    *delete, insert = ESSAYS.move(1, 2, UNAVAILABLE, 0)
    with pipeline.open() as one, pipeline.open() as other:
        for worker, records in (
            (other, ESSAYS.delete(9)),
            (one, [ESSAYS.insert(9, "truncated", 0)]),
            (other, [ESSAYS.truncate(), ESSAYS.insert(1, "long", 0)]),
            (one, [*delete, wide.insert(3, "", 2**40, 1)]),
            (other, [insert, wide.insert(4, "", 2**41, 1)]),
        ):
            worker.write(to_events(records))
    assert target.tuples() == [(2, "long", 0, None), (3, "", 2**40, 1), (4, "", 2**41, 1)]


def test_marks_are_kept_for_a_day(in_sqlite):
    mirror = in_sqlite.run(VISITS.insert("old"))
    mirror.query("UPDATE _rowtailor_marks SET made_at = made_at - 100000")
    in_sqlite.run(VISITS.insert("new"))
    of_events = "SELECT mark FROM _rowtailor_marks WHERE made_at IS NOT NULL"
    assert len(mirror.query(of_events)) == 2
    in_sqlite.run(VISITS.insert("newer"))
    assert len(mirror.query(of_events)) == 2
