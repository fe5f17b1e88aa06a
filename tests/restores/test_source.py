"""Failovers and restores of the source, on real standbys."""

import json
from contextlib import ExitStack

import pytest

from rowtailor.demo.postgres import throwaway_postgres
from rowtailor.diagnostics import SpecError
from tests.sinks.table.mirrors import SqliteMirror
from tests.support import standby as standbys
from tests.support.database import Database, newest_bin_dir
from tests.support.pipeline import rowtailor, wait_until
from tests.support.standby import copy_data, follow, promote, spare_server, value_of
from tests.verify.copies import Copy

LOG = {"type": "file", "path": "out.jsonl"}


@pytest.fixture
def pair():
    """A primary with a table, and a server that can follow it."""
    with ExitStack() as servers:
        primary = servers.enter_context(
            throwaway_postgres({"fsync": "off"}, bin_dir=newest_bin_dir())
        )
        Database(primary, "postgres").execute("CREATE TABLE t (id int PRIMARY KEY)")
        insert(primary, 1, 10)
        yield primary, servers.enter_context(spare_server(primary))


def insert(server, first, last):
    with server.connect() as connection:
        for id_ in range(first, last + 1):
            connection.execute(f"INSERT INTO t VALUES ({id_})")


def pipeline_of(folder, *servers, source=None, **spec):
    folder.mkdir(exist_ok=True)
    hosts = {"host": [each.host for each in servers], "port": [each.port for each in servers]}
    copy = Copy(folder, Database(servers[0], "postgres"), SqliteMirror(folder / "mirror.db"))
    return copy.write((hosts if servers[1:] else {}) | (source or {}), **spec)


def assert_equal(copy, server):
    assert copy.mirror.tuples("t") == Database(server, "postgres").execute("TABLE t ORDER BY 1")


def warnings_of(copy):
    done = rowtailor("check", copy.file)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def sync_slots(standby, *copies):
    """The standby keeps a copy only once the slot has passed the standby's own beginning."""

    def is_synced():
        for copy in copies:
            copy.database.execute("SELECT pg_log_standby_snapshot()")
            copy.catch_up()
        return standbys.count_synced_slots(standby) == len(copies)

    wait_until(is_synced, step_s=0.2)


@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_a_running_pipeline_goes_on_at_the_promoted_standby(pair, tmp_path, engine):
    primary, standby = pair
    copy = pipeline_of(tmp_path, primary, standby, source={"engine": engine}, sink=LOG)
    copy.catch_up()
    follow(standby, primary, syncs_slots=True)
    standbys.wait_for_standbys(primary, "standby")

    def events():
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    def has_synced_slot():
        value_of(primary, "SELECT pg_log_standby_snapshot()")
        return standbys.count_synced_slots(standby)

    with copy.running():
        wait_until(has_synced_slot, step_s=0.3)
        insert(primary, 11, 20)
        wait_until(lambda: len(events()) == 20)
        primary.stop("immediate")
        promote(standby)
        copy.database = Database(standby, "postgres")
        insert(standby, 21, 30)
        wait_until(lambda: len(events()) >= 30)
    found = [(each["value"]["op"], each["key"]["id"]) for each in events()]
    assert found == [("r" if id_ <= 10 else "c", id_) for id_ in range(1, 31)]


def test_a_standby_that_was_behind_mends_a_mirror_and_stops_other_sinks_for_good(pair, tmp_path):
    primary, standby = pair
    follow(standby, primary, syncs_slots=True)
    mirrored = pipeline_of(tmp_path / "a", primary, standby)
    logged = pipeline_of(tmp_path / "b", primary, standby, sink=LOG, name="log")
    sync_slots(standby, mirrored, logged)
    standby.stop()
    insert(primary, 11, 30)
    for copy in (mirrored, logged):
        assert copy.catch_up() == 20
        copy.database = Database(standby, "postgres")
    primary.stop("immediate")
    standby.start()
    promote(standby)
    for first in (100, 200):  # The second time, the new log has grown past the stored position.
        with pytest.raises(SpecError, match="was promoted or restored") as stop:
            logged.catch_up()
        assert "rowtailor reset" in stop.value.diagnostics[0].fix
        insert(standby, first, first + 99)
    assert "warning[read-again]" in warnings_of(mirrored)
    mirrored.catch_up()
    assert_equal(mirrored, standby)
    assert mirrored.catch_up() == 0


def test_a_mirror_that_was_given_more_than_its_position_says_is_read_again(pair, tmp_path):
    primary, standby = pair
    follow(standby, primary, syncs_slots=True)
    copy = pipeline_of(tmp_path, primary, standby)
    sync_slots(standby, copy)
    standbys.wait_for_replay(standby, primary)
    standby.stop()
    state = (copy.state / "state.json").read_bytes()
    insert(primary, 11, 12)
    copy.catch_up()
    (copy.state / "state.json").write_bytes(state)  # As after a kill before it was stored.
    primary.stop("immediate")
    standby.start()
    promote(standby)
    copy.database = Database(standby, "postgres")
    copy.catch_up()
    assert_equal(copy, standby)


def test_a_server_that_is_restored_from_its_files_is_told_from_one_that_crashed(pair, tmp_path):
    server, backup = pair
    mirrored = pipeline_of(tmp_path / "a", server)
    logged = pipeline_of(tmp_path / "b", server, sink=LOG, name="log")
    assert (mirrored.catch_up(), logged.catch_up()) == (10, 10)
    copy_data(server, backup)
    insert(server, 11, 20)
    assert (mirrored.catch_up(), logged.catch_up()) == (10, 10)
    server.restart("immediate")
    insert(server, 21, 21)
    assert (mirrored.catch_up(), logged.catch_up()) == (1, 1)
    copy_data(backup, server)
    insert(server, 100, 600)
    for _ in range(2):
        with pytest.raises(SpecError, match="was restored"):
            logged.catch_up()
    mirrored.catch_up()
    assert_equal(mirrored, server)


@pytest.mark.parametrize(
    ("spec", "is_mended"),
    [
        ({}, True),
        ({"source": {"on_rewrite": "stop"}}, False),
        ({"transforms": [{"type": "Keep", "operations": ["snapshot", "insert"]}]}, False),
    ],
)
def test_a_mirror_whose_slot_is_gone_is_read_again_if_that_is_wanted(in_sqlite, spec, is_mended):
    copy, database = in_sqlite.write(**spec), in_sqlite.database
    database.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    copy.catch_up()
    database.execute("UPDATE t SET id = 3 WHERE id = 1")
    database.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    if is_mended:
        copy.catch_up()
    else:
        with pytest.raises(SpecError, match="was dropped"):
            copy.catch_up()
    assert copy.mirror.tuples("t") == ([(2,), (3,)] if is_mended else [(1,), (2,)])


@pytest.mark.parametrize(
    ("source", "setup"),
    [
        ({"removed_partitions": "keep"}, "DROP TABLE low"),
        ({"publication": "appends"}, "DELETE FROM t WHERE id = 1"),
    ],
)
def test_a_lost_slot_leaves_the_rows_that_a_mirror_is_meant_to_keep(in_sqlite, source, setup):
    copy, database = in_sqlite.write(source | {"tables": "public.t"}), in_sqlite.database
    database.execute("""
        CREATE TABLE t (id int) PARTITION BY LIST (id); ALTER TABLE t REPLICA IDENTITY FULL;
        CREATE TABLE low PARTITION OF t FOR VALUES IN (1); ALTER TABLE low REPLICA IDENTITY FULL;
        CREATE TABLE high PARTITION OF t DEFAULT; ALTER TABLE high REPLICA IDENTITY FULL;
        CREATE PUBLICATION appends FOR TABLE t
            WITH (publish = 'insert', publish_via_partition_root);
        INSERT INTO t VALUES (1), (2)
    """)
    copy.catch_up()
    database.execute(setup)
    copy.catch_up()
    database.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    with pytest.raises(SpecError, match="was dropped"):
        copy.catch_up()
    assert copy.mirror.tuples("t") == [(1,), (2,)]


def test_an_old_primary_that_comes_back_does_not_overwrite_the_mirror(pair, tmp_path):
    primary, standby = pair
    follow(standby, primary, syncs_slots=False)
    copy = pipeline_of(tmp_path, primary, standby)
    copy.catch_up()
    standbys.wait_for_replay(standby, primary)
    primary.stop("immediate")
    promote(standby)
    copy.database = Database(standby, "postgres")
    insert(standby, 11, 12)
    copy.catch_up()
    primary.start()
    with pytest.raises(SpecError, match="former primary"):
        copy.catch_up()
    assert_equal(copy, standby)
    primary.stop("immediate")
    insert(standby, 13, 13)
    assert copy.catch_up() == 1


def test_check_says_what_a_safe_failover_still_needs(pair, tmp_path):
    primary, standby = pair
    copy = pipeline_of(tmp_path, primary)
    assert "failover" not in warnings_of(copy)
    copy.catch_up()
    with primary.connect(replication="database") as connection:  # As an earlier release made it.
        connection.execute("ALTER_REPLICATION_SLOT rowtailor_shop (FAILOVER false)")
    follow(standby, primary, syncs_slots=False)
    assert "synchronized_standby_slots" in warnings_of(copy)
    copy = pipeline_of(tmp_path, standby, primary)
    copy.database = Database(primary, "postgres")
    assert "Set sync_replication_slots = on, hot_standby_feedback = on." in warnings_of(copy)
    standby.settings |= {"sync_replication_slots": "on", "hot_standby_feedback": "on"}
    standby.restart()
    standbys.wait_for_standbys(primary, "standby")
    assert "has no usable copy" in warnings_of(copy)
    sync_slots(standby, copy)
    assert "failover" not in warnings_of(copy)
    standby.stop()
    assert "No change is sent until a standby reads the slot standby" in warnings_of(copy)
