"""Where a driver waits, locks or fails in a way of its own."""

import itertools
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import duckdb
import pytest

from rowtailor.capture.state import PipelineState
from rowtailor.connectors import watchdog
from rowtailor.connectors.duckdb.mirror import DuckDb
from rowtailor.connectors.sqlite.mirror import Sqlite
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal
from rowtailor.runtime.dead_letters import file_store
from rowtailor.testing.contract import Delivering
from tests.sinks.table.mirrors import DuckDbMirror, PostgresMirror
from tests.support.pipeline import wait_until


@contextmanager
def interrupted_once(is_due):
    def interrupt():
        wait_until(is_due)
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt, daemon=True).start()
        yield


def test_a_server_that_never_greets_is_an_outage(monkeypatch):
    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"mysql://mirror@127.0.0.1:{silent.getsockname()[1]}/shop"
        pipeline = Delivering({"type": "table", "url": url})
        with pipeline.open() as sink, pytest.raises(Outage, match="did not answer in time"):
            sink.write([pipeline.table().insert(1, "a")])


def test_ctrl_c_ends_the_statement_in_postgresql_too(database):
    def sleepers():
        return database.execute(
            "SELECT pid FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event = 'PgSleep'"
        )

    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, label text); INSERT INTO items VALUES (1, 'old');
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
        CREATE TRIGGER slowly AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION dawdle()
    """)
    pipeline = Delivering(PostgresMirror(database).sink | {"adopt": True})
    with pipeline.open() as sink, interrupted_once(sleepers):
        sink.write([pipeline.table().update(1, "new")])
    wait_until(lambda: not sleepers())
    assert database.execute("TABLE items") == [(1, "old")]


def test_postgresql_commits_in_the_background_and_refuses_at_the_flush(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, label varchar(3))")
    pipeline = Delivering(PostgresMirror(database).sink)
    items = pipeline.table()
    batch = Batch.from_events([items.insert(2, "b"), items.insert(3, "long"), items.insert(4, "d")])
    with pipeline.open() as flushing, database.connect() as other:
        flushing.write([items.insert(1, "a")])
        other.execute("BEGIN; LOCK items IN SHARE MODE")
        flushing.sink.write(batch)
        other.execute("COMMIT")
        flushing.prepare([])
        with pytest.raises(Refusal, match="too long") as refusal:
            flushing.flush()
    assert refusal.value.event is batch.events[1]
    assert database.execute("TABLE items ORDER BY 1") == [(1, "a"), (2, "b")]


def test_ctrl_c_in_duckdb_stays_a_keyboard_interrupt(tmp_path):
    begun = threading.Event()
    with (
        closing(DuckDb(tmp_path / "mirror.duckdb")) as mirror,
        interrupted_once(begun.is_set),
        mirror.transaction(),
    ):
        threading.Timer(0.2, begun.set).start()
        for _ in range(100):
            mirror.run("SELECT sum(n % 7) FROM range(200_000_000) AS numbers (n)")


def test_a_duckdb_file_that_the_program_has_open_stays_locked(tmp_path):
    mirror = DuckDbMirror(tmp_path / "mirror.duckdb")
    pipeline = Delivering(mirror.sink)
    with mirror.connect(), pipeline.open() as sink:
        sink.write([pipeline.table().insert(1, "a")])
        script = "import duckdb, sys; duckdb.connect(sys.argv[1])"
        other = subprocess.run(
            [sys.executable, "-c", script, mirror.path], capture_output=True, text=True, check=False
        )
    assert "set lock" in other.stderr


def test_a_duckdb_file_that_changes_while_it_is_opened_is_opened_again(tmp_path, monkeypatch):
    path, older, connect = tmp_path / "mirror.duckdb", tmp_path / "older.duckdb", duckdb.connect
    with connect(path) as writer:
        writer.execute("CREATE TABLE t AS SELECT 1 AS n")
    shutil.copy(path, older)

    def connect_behind_a_writer(*_, **options):
        monkeypatch.undo()
        with connect(path) as writer:
            writer.execute("INSERT INTO t VALUES (2)")
        return connect(older, **options)

    monkeypatch.setattr(duckdb, "connect", connect_behind_a_writer)
    with closing(DuckDb(path)) as mirror, mirror.transaction():
        assert mirror.run("SELECT count(*) FROM t") == [(2,)]


@pytest.mark.parametrize("content", ["id,label\n1,a\n", ""])
def test_another_kind_of_file_is_not_taken_for_duckdb_s(tmp_path, content):
    mirror = DuckDbMirror(tmp_path / "mirror.csv")
    mirror.path.write_text(content)
    pipeline = Delivering(mirror.sink)
    with pipeline.open() as sink, pytest.raises(RowtailorError, match="another kind of file"):
        sink.write([pipeline.table().insert(1, "a")])
    assert mirror.path.read_text() == content


def test_a_conflict_in_duckdb_is_an_outage(tmp_path):
    mirror = DuckDbMirror(tmp_path / "mirror.duckdb")
    pipeline = Delivering(mirror.sink)
    items = pipeline.table()
    with pipeline.open() as sink, mirror.connect() as other:
        sink.write([items.insert(1, "old")])
        other.execute("BEGIN; UPDATE items SET label = 'theirs'")
        with pytest.raises(Outage, match="Conflict"):
            sink.write([items.update(1, "new")])
        other.execute("COMMIT")
        sink.write([items.update(1, "new")])
    assert mirror.tuples() == [(1, "new")]


def test_a_text_that_sqlite_cannot_decode_is_not_quoted(tmp_path):
    mirror = Sqlite(tmp_path / "mirror.db")
    with pytest.raises(RowtailorError, match="column 'label'") as failure, mirror.transaction():
        mirror.run("SELECT 'secret' || CAST(x'ff' AS TEXT) AS label")
    assert "secret" not in str(failure.value)


def test_dead_letters_that_another_program_has_locked(tmp_path, monkeypatch):
    monkeypatch.setattr(file_store, "_BUSY_TIMEOUT_S", 0.05)
    with (
        closing(file_store.FileStore(PipelineState(tmp_path))) as store,
        closing(sqlite3.connect(tmp_path / "dead-letters.db")) as other,
    ):
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(RowtailorError, match="Close it in other programs"):
            store.remove(["any"])


_READER = """
import duckdb, sys
with duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "read") as mirror:
    print(*mirror.sql("SELECT count(*) FROM items").fetchall()[0])
"""


def test_another_process_opens_a_duckdb_mirror_that_is_busy(tmp_path):
    mirror = DuckDbMirror(tmp_path / "mirror.duckdb")
    pipeline = Delivering(mirror.sink)
    items, ids = pipeline.table(), itertools.count()
    with pipeline.open() as sink:
        for mode in ("read", "write", "read"):
            # Each reader comes when the pipeline has the file, and not while it is reopening it.
            sink.write([items.insert(last := next(ids), "a")])
            command = [sys.executable, "-c", _READER, mirror.path, mode]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
                while reader.poll() is None:
                    sink.write([items.insert(next(ids), "a")])
                assert reader.returncode == 0
                assert int(reader.stdout.read()) > last
    assert len(mirror.tuples()) == next(ids)
