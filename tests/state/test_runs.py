"""Pipelines with their state in PostgreSQL. Each folder stands for another machine."""

import json
import logging
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from typer.testing import CliRunner

import rowtailor
from rowtailor.capture import loop
from rowtailor.capture.state_store import LockLost
from rowtailor.cli import app
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.state.lease import LEASE_S
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.runtime.move_state import move_state
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.state.homes import spec_in, state_of, take_over, url_of
from tests.support.database import fresh_database
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.pipeline import ROW, wait_until

PETS = "CREATE TABLE pets (id int PRIMARY KEY, age text); INSERT INTO pets VALUES (1, '1')"
OUR_SLOTS = "pg_replication_slots WHERE database = current_database()"


def ids_in(file):
    lines = file.read_text().splitlines() if file.exists() else ()
    return [json.loads(line)["key"]["id"] for line in lines]


def sections_for(database, folder, **source):
    sink = {"type": "file", "path": str(folder / "out.jsonl")}
    return {"source": database.source | {"tables": "*.*", **source}, "sink": sink}


@contextmanager
def running(spec, **options):
    stop, failures = threading.Event(), []

    def run():
        try:
            run_pipeline(spec, should_stop=stop.is_set, **options)
        except Exception as error:
            failures.append(error)

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        assert not failures


def test_every_command_works_on_a_machine_that_has_never_run_it(database, postgres, tmp_path):
    database.execute(PETS)
    machines = (tmp_path / f"machine{n}" for n in range(100))

    def command(*words, status=0):
        (folder := next(machines)).mkdir()
        (file := folder / "shop.yaml").write_text(json.dumps(spec))
        if words == ("run",):
            run_pipeline(load_spec(file), until_caught_up=True)
            result = None
        else:
            result = CliRunner().invoke(app, [str(file) if w == "SPEC" else w for w in words])
            assert result.exit_code == status, (result.output, result.exception)
        assert list(folder.iterdir()) == [file]
        return result and result.stdout

    with fresh_database(postgres) as mirror:
        mirror.execute("CREATE TABLE pets (id int PRIMARY KEY, age text CHECK (age <> 'bad'))")
        spec = {
            "name": "shop",
            "source": database.source | {"tables": "*.*"},
            "state": {"url": url_of(mirror)},
            "sink": {"type": "table", "url": url_of(mirror)},
            "on_error": "dead_letter",
        }
        command("run")
        database.execute("INSERT INTO pets VALUES (2, 'bad'), (3, '3')")
        command("run")
        assert json.loads(command("status", "SPEC", "--json"))["snapshot_done"]
        assert "public.pets" in command("dead-letters", "list", "SPEC")
        mirror.execute("ALTER TABLE pets DROP CONSTRAINT pets_age_check")
        command("dead-letters", "replay", "SPEC")
        command("verify", "SPEC")

        mirror.execute("UPDATE pets SET age = 'wrong' WHERE id = 1; INSERT INTO pets VALUES (9)")
        command("verify", "SPEC", "--repair", status=1)
        command("run")
        command("verify", "SPEC")

        mirror.execute("UPDATE pets SET age = 'wrong' WHERE id = 3")
        command("resnapshot", "SPEC", "public.pets")
        command("run")
        assert mirror.execute("TABLE pets ORDER BY id") == [(1, "1"), (2, "bad"), (3, "3")]

        command("reset", "SPEC", "--yes")
        assert json.loads(command("status", "SPEC", "--json"))["position"] is None


@pytest.mark.parametrize(
    ("server", "publishes_all", "engine"),
    [
        ("postgres", False, "native"),
        ("postgres", True, "native"),
        ("oldest_postgres", False, "native"),
        ("oldest_postgres", True, "debezium"),
    ],
)
def test_state_in_the_source_is_not_captured_and_feeds_no_loop(
    request, server, publishes_all, engine, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.05)
    with fresh_database(request.getfixturevalue(server)) as database:
        database.execute(PETS)
        database.execute("CREATE TABLE filler (id int PRIMARY KEY)")
        source = {"engine": engine, "exclude_tables": "public.filler"}
        source |= {"publication": "everything"} if publishes_all else {}
        database.execute(
            "CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)"
        )
        spec = spec_in(tmp_path, database, **sections_for(database, tmp_path, **source))
        version = "SELECT xmin::text FROM _rowtailor_state.files WHERE name = 'state.json'"

        def is_at_rest():
            before = database.execute(version)
            time.sleep(1.2 if engine == "debezium" else 0.5)
            return database.execute(version) == before

        with running(spec):
            wait_until(lambda: ids_in(tmp_path / "out.jsonl"))
            database.execute("INSERT INTO pets VALUES (2)")
            wait_until(lambda: ids_in(tmp_path / "out.jsonl")[1:])
            wait_until(is_at_rest, timeout_s=15)
            # The slot still lets go of what other tables write.
            ((start,),) = database.execute("SELECT pg_current_wal_lsn()::text")
            database.execute("INSERT INTO filler SELECT generate_series(1, 5000)")
            passed = "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn - %s > 300000"
            wait_until(lambda: database.execute(passed, [start]), timeout_s=15, step_s=0.1)
        run_pipeline(spec, until_caught_up=True)
        assert ids_in(tmp_path / "out.jsonl") == [1, 2]


def test_a_state_database_that_is_away_is_waited_for(database, postgres, tmp_path, caplog):
    database.execute(PETS)
    caplog.set_level(logging.INFO)
    with fresh_database(postgres) as home, postgres.connect() as admin:
        spec = spec_in(tmp_path, home, **sections_for(database, tmp_path))
        refuse = f"ALTER DATABASE {home.name} ALLOW_CONNECTIONS "
        admin.execute(refuse + "false")
        with pytest.raises(Outage, match="state's database"):
            run_pipeline(spec, until_caught_up=True)
        with running(spec):
            for id_ in (1, 2):
                wait_until(lambda: "Retrying" in caplog.text)
                admin.execute(refuse + "true")
                wait_until(lambda: id_ in ids_in(tmp_path / "out.jsonl"))  # noqa: B023
                wait_until(lambda: "database is back" in caplog.text)
                caplog.clear()
                admin.execute(refuse + "false")
                query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
                admin.execute(query, [home.name])
                database.execute("INSERT INTO pets VALUES (%s)", [id_ + 1])
            wait_until(lambda: "Retrying" in caplog.text)  # It can be stopped meanwhile.
        admin.execute(refuse + "true")
        run_pipeline(spec, until_caught_up=True)
    assert set(ids_in(tmp_path / "out.jsonl")) == {1, 2, 3}
    assert postgres.password not in caplog.text


def test_a_directory_moves_whole_and_is_never_passed_over(database, postgres, tmp_path):
    database.execute(f"{PETS}; INSERT INTO pets VALUES (2, 'old')")
    sections = sections_for(database, tmp_path)
    cast = {"type": "CastFields", "fields": {"age": "integer"}}
    sections |= {"transforms": [ROW, cast], "on_error": "dead_letter"}
    sections["sinks"] = {"log": sections.pop("sink")}
    before, after = spec_in(tmp_path, **sections), spec_in(tmp_path, database, **sections)
    run_pipeline(before, until_caught_up=True)
    state_of(before).request_snapshot("public.pets", where="id = 1")
    letters = list(list_dead_letters(before))
    others = {"history.jsonl": b"{}", "sinks/log/iceberg/_rowtailor/1/shop@/t@1-0-a.staged": b"\0"}
    for name, content in others.items():
        state_of(before).store.write(name, content)
    with pytest.raises(RowtailorError, match="rowtailor move-state"):
        run_pipeline(after, until_caught_up=True)

    move_state(after, None)
    old = state_of(before).path
    files = {str(each.relative_to(old)): each.read_bytes() for each in old.rglob("*.json")}
    assert (
        dict(database.execute("SELECT name, content FROM _rowtailor_state.files")) == files | others
    )
    assert len(letters) == 1
    assert list(list_dead_letters(after)) == letters
    database.execute("INSERT INTO pets VALUES (3, '3')")
    run_pipeline(after, until_caught_up=True)
    assert sorted(ids_in(tmp_path / "out.jsonl")) == [1, 1, 3]

    with pytest.raises(RowtailorError, match="has moved to PostgreSQL"):
        run_pipeline(before, until_caught_up=True)
    with fresh_database(postgres) as empty, pytest.raises(RowtailorError, match="another database"):
        run_pipeline(spec_in(tmp_path, empty, **sections), until_caught_up=True)
    (old / "moved.json").unlink()
    with pytest.raises(RowtailorError, match="has another position"):
        move_state(after, None)


def test_saved_files_are_not_read_again_after_a_move(database, tmp_path):
    row = {"before": None, "op": "c", "source": {"schema": "public", "table": "pets"}}
    lines = (json.dumps({"key": {"id": n}, "value": row | {"after": {"id": n}}}) for n in (1, 2))
    sink, elsewhere = {"type": "file", "path": "out.jsonl"}, tmp_path / "var" / "lib" / "a" / "b"
    (tmp_path / "events.jsonl").write_text(next(lines) + "\n")
    run_pipeline(spec_in(tmp_path, sink=sink), elsewhere, until_caught_up=True)
    move_state(spec_in(tmp_path, database, sink=sink), elsewhere)
    with (tmp_path / "events.jsonl").open("a") as file:
        print(next(lines), file=file)
    run_pipeline(spec_in(tmp_path, database, sink=sink), until_caught_up=True)
    assert ids_in(tmp_path / "out.jsonl") == [1, 2]


def test_a_standby_waits_for_a_directorys_lock(database, tmp_path, caplog):
    database.execute(PETS)
    caplog.set_level(logging.INFO)
    spec = spec_in(tmp_path, **sections_for(database, tmp_path))
    with state_of(spec).store.locked():
        with running(spec, standby=True):  # It can be stopped while it waits.
            wait_until(lambda: "Standing by" in caplog.text)
        caplog.clear()
        (standby := running(spec, standby=True)).__enter__()
        wait_until(lambda: "Standing by" in caplog.text)
        assert not ids_in(tmp_path / "out.jsonl")
    try:
        assert wait_until(lambda: ids_in(tmp_path / "out.jsonl")) == [1]
    finally:
        standby.__exit__(None, None, None)


def test_mysqls_schema_history_goes_with_the_position(database, mysql_database, tmp_path):  # noqa: F811
    db, out = mysql_database, tmp_path / "out.jsonl"
    db.execute(
        "CREATE TABLE pets (id int PRIMARY KEY, name text); INSERT INTO pets VALUES (1, 'a')"
    )
    sections = sections_for(db, tmp_path, tables=f"{db.name}.pets")
    run_pipeline(spec_in(tmp_path / "a", database, **sections), until_caught_up=True)
    db.execute("INSERT INTO pets VALUES (2, 'b'); ALTER TABLE pets ADD age int AFTER id")
    db.execute("INSERT INTO pets VALUES (3, 9, 'c')")
    run_pipeline(spec_in(tmp_path / "b", database, **sections), until_caught_up=True)
    rows = [json.loads(line)["value"]["after"] for line in out.read_text().splitlines()]
    assert rows == [
        {"id": 1, "name": "a"},
        {"id": 2, "name": "b"},
        {"id": 3, "age": 9, "name": "c"},
    ]
    assert not list(tmp_path.glob("[ab]/*"))


def test_a_run_that_is_no_standby_stops_after_a_takeover(database, tmp_path):
    database.execute(PETS)
    sections = sections_for(database, tmp_path)
    other = state_of(spec_in(tmp_path / "other", database, **sections))
    with ExitStack() as held:

        def after_the_snapshot(batch):
            if batch.records:
                take_over(database, other, held)
                database.execute("INSERT INTO pets VALUES (2)")
                time.sleep(LEASE_S / 3)  # Until it has tried to renew its lease.

        with pytest.raises(LockLost):
            run_pipeline(spec_in(tmp_path, database, **sections), on_delivered=after_the_snapshot)
    assert ids_in(tmp_path / "out.jsonl") == [1]
    spec = {"name": "shop", "state": {"url": url_of(database)}, **sections}
    with rowtailor.stream(spec) as batches:
        assert [event.payload.current_row["id"] for event in next(batches)] == [2]


@pytest.mark.extended
def test_a_debezium_that_has_the_slot_is_left_reading(database, tmp_path):
    database.execute(PETS)
    spec = spec_in(tmp_path, database, **sections_for(database, tmp_path))
    run_pipeline(spec, until_caught_up=True)
    ((slot,),) = database.execute(f"SELECT slot_name FROM {OUR_SLOTS}")
    options = f"proto_version '1', publication_names '{slot}'"
    theirs = {"replication": "database", "application_name": "Debezium Streaming"}
    wait_until(lambda: database.execute(f"SELECT 1 FROM {OUR_SLOTS} AND NOT active"))
    with closing(psycopg.connect(url_of(database), **theirs)) as debezium:
        debezium.pgconn.exec_(f"START_REPLICATION SLOT {slot} LOGICAL 0/0 ({options})".encode())
        with pytest.raises(RowtailorError, match="being read"):
            run_pipeline(spec, until_caught_up=True)
        readers = database.execute(f"SELECT active_pid FROM {OUR_SLOTS}")
        assert readers == [(debezium.info.backend_pid,)]


def test_a_holder_that_was_cut_off_ends_no_reader_after_a_takeover(database, tmp_path, monkeypatch):
    old, new = (spec_in(tmp_path / n, database, **sections_for(database, tmp_path)) for n in "ab")
    ended = []
    monkeypatch.setattr(replication, "end_own_reader", lambda *_, **__: ended.append(1))
    with ExitStack() as held:
        held.enter_context(state_of(old).store.locked())
        connector = load_connector(*pipeline_of(old))
        connector._may_be_cut_off = True
        take_over(database, state_of(new), held)
        with pytest.raises(LockLost):  # A write is the quickest way for it to find out.
            state_of(old).write_file("note.json", b"{}")
        with pytest.raises(LockLost), connector.connected():
            pass
    assert not ended
