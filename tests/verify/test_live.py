"""A change that is on its way is never reported, and a repair never undoes one."""

import random
import signal
import threading
from contextlib import contextmanager

import pytest

from tests.support.pipeline import wait_until
from tests.verify.copies import SALT

HASHED = {"columns": {"mask": {"public.items.id": "hash"}, **SALT}}
BOTH_KEYS = pytest.mark.parametrize("spec", [{}, HASHED], ids=["plain", "hashed"])


@contextmanager
def writing(database):
    """Rows up to 20 are hot, and some of them come and go with the same values."""
    is_done, choice = threading.Event(), random.Random(1).choice
    statements = (
        "UPDATE items SET ratio = 1 - ratio WHERE id <= 10",
        "DELETE FROM items WHERE id BETWEEN 11 AND 20",
        "INSERT INTO items (id) SELECT generate_series(11, 20) ON CONFLICT DO NOTHING",
        "INSERT INTO items (id) SELECT max(id) + 1 FROM items",
        "INSERT INTO visits VALUES (1)",
    )

    def write():
        with database.connect() as connection:
            while not is_done.wait(0.003):
                connection.execute(choice(statements))

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def differences(copy, **options):
    return {place: n for place, n in copy.findings(**options).items() if place[1] != "pending"}


@pytest.mark.extended
def test_under_writes_only_planted_differences_are_reported_and_they_are_repaired(copy, items):
    copy.database.execute("CREATE TABLE visits (n int); ALTER TABLE visits REPLICA IDENTITY FULL")
    copy.catch_up()
    copy.plant("UPDATE items SET id = -1 WHERE id = 30", "UPDATE items SET a = 'x' WHERE id = 31")
    planted = {("items", kind): 1 for kind in ("missing", "extra", "different")}
    with copy.running(), writing(copy.database):
        assert differences(copy) == planted
        assert differences(copy, repairs=True) == planted
        wait_until(lambda: differences(copy) == {})
    copy.catch_up()
    assert copy.findings() == {}


@BOTH_KEYS
def test_a_stopped_pipelines_backlog_is_told_from_differences(in_sqlite, items, spec):
    copy = in_sqlite
    copy.write(**spec).catch_up()
    copy.plant("UPDATE items SET b = 'x' WHERE a = 'a30'", "INSERT INTO items (id) VALUES (-1)")
    copy.database.execute("""
        UPDATE items SET a = 'new' WHERE id = 1; DELETE FROM items WHERE id = 2;
        INSERT INTO items (id) VALUES (60); UPDATE items SET id = 61 WHERE id = 3
    """)
    report = copy.verify()["items"]
    assert (report.missing, report.extra, report.different, report.pending) == (0, 1, 1, 5)
    assert "not running" in report.notes[0]
    assert copy.database.execute("SELECT 1 FROM pg_replication_slots WHERE NOT temporary") == [(1,)]

    copy.database.execute("TRUNCATE items")
    assert copy.findings() == {("items", "pending"): 51}


@pytest.mark.extended
def test_it_ends_while_the_pipeline_hangs(in_sqlite, items):
    copy = in_sqlite
    copy.catch_up()
    with copy.running() as process:
        process.send_signal(signal.SIGSTOP)
        copy.database.execute("UPDATE items SET a = 'new' WHERE id = 1")
        report = copy.verify(wait_s=0.2)["items"]
    assert (report.differences, report.pending) == (0, 1)
    assert report.notes == ["The pipeline did not catch up within 0.2 s."]


def test_a_table_that_awaits_its_first_snapshot_is_pending(in_sqlite, items):
    copy = in_sqlite
    copy.catch_up()
    copy.database.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    report = copy.verify("pets")["pets"]
    assert (report.differences, report.pending) == (0, 1)
    assert "snapshot" in report.notes[0]


@BOTH_KEYS
def test_an_old_repair_leaves_newer_rows_alone(in_sqlite, items, spec):
    copy = in_sqlite
    copy.write(**spec).catch_up()
    copy.plant("CREATE TABLE old AS SELECT * FROM items WHERE a = 'a1'")
    copy.database.execute("CREATE SCHEMA s; CREATE TABLE s.old AS SELECT * FROM items WHERE id = 1")
    copy.database.execute("DELETE FROM items WHERE id = 1")
    copy.catch_up()
    copy.plant("INSERT INTO items SELECT * FROM old", "DELETE FROM items WHERE a IN ('a2', 'a3')")
    assert copy.findings(repairs=True) == {("items", "extra"): 1, ("items", "missing"): 2}

    copy.database.execute("""
        INSERT INTO items TABLE s.old;
        UPDATE items SET a = 'newer' WHERE id = 2; DELETE FROM items WHERE id = 3
    """)
    copy.catch_up()
    stored = {row[1] for row in copy.mirror.tuples()}
    assert stored & {"a1", "a2", "a3", "newer"} == {"a1", "newer"}
    assert copy.findings() == {}
