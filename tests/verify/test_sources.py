"""What the source's tables and server may be like."""

import threading
import tracemalloc

import pytest

from rowtailor.demo.postgres import throwaway_postgres
from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.load import load_spec
from rowtailor.verify.run import verify_tables
from tests.sinks.table.mirrors import PostgresMirror, SqliteMirror
from tests.support.database import Database, fresh_database
from tests.support.pipeline import wait_until
from tests.verify.copies import Copy


@pytest.mark.parametrize("mirror", ["postgresql", "sqlite"], indirect=True)
def test_partitions_odd_names_and_a_publications_limits_are_followed(copy):
    copy.database.execute("""
        CREATE TABLE "a %s {b}" ("k%" int PRIMARY KEY, n int, "c0" text, unsent text);
        INSERT INTO "a %s {b}" SELECT n, n, n, n FROM generate_series(1, 9) n;
        CREATE TABLE parts (n int) PARTITION BY LIST (n);
        CREATE TABLE one PARTITION OF parts FOR VALUES IN (1);
        CREATE TABLE rest PARTITION OF parts DEFAULT;
        ALTER TABLE one REPLICA IDENTITY FULL; ALTER TABLE rest REPLICA IDENTITY FULL;
        INSERT INTO parts SELECT generate_series(1, 5000);
        CREATE PUBLICATION mine FOR TABLE parts, "a %s {b}" ("k%", n, c0) WHERE ("k%" > 4)
            WITH (publish_via_partition_root)
    """)
    copy.write({"publication": "mine"}).catch_up()
    assert {t: (r.rows, r.differences) for t, r in copy.verify().items()} == {
        "a %s {b}": (5, 0),
        "parts": (5000, 0),
    }
    copy.plant("DELETE FROM parts WHERE n < 3", """UPDATE "a %s {b}" SET "k%" = 1 WHERE n = 5""")
    assert copy.findings(repairs=True) == {
        ("a %s {b}", "missing"): 1,
        ("a %s {b}", "extra"): 1,
        ("parts", "missing"): 2,
    }
    copy.catch_up()
    assert copy.findings() == {}


def test_a_table_may_be_altered_before_its_turn(in_sqlite):
    copy = in_sqlite
    copy.database.execute("""
        CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
        INSERT INTO b VALUES (1)
    """)
    copy.catch_up()
    reports = verify_tables(load_spec(copy.file))
    assert next(reports).table == "public.a"
    copy.database.execute("ALTER TABLE b ADD note text")
    assert [(r.table, r.rows, r.differences) for r in reports] == [("public.b", 1, 0)]


@pytest.mark.proof
def test_memory_follows_the_largest_row_and_not_the_table(in_sqlite):
    copy = in_sqlite
    copy.database.execute("""
        CREATE TABLE docs (id int PRIMARY KEY, body text);
        INSERT INTO docs SELECT n, repeat('x', CASE WHEN n > 1500 THEN 1000000 ELSE 1 END)
        FROM generate_series(1, 1650) n
    """)
    copy.catch_up()
    tracemalloc.start()
    report = copy.verify()["docs"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (report.rows, report.differences) == (1650, 0)
    assert peak < 60_000_000


@pytest.mark.parametrize(
    ("server", "engine"),
    [
        ("oldest_postgres", "native"),
        pytest.param("newest_postgres", "debezium", marks=pytest.mark.proof),
    ],
)
def test_other_versions_and_engines(request, tmp_path, other_database, server, engine):
    with fresh_database(request.getfixturevalue(server)) as database:
        database.execute("""
            CREATE TABLE t (id int PRIMARY KEY, at timestamptz, n numeric, tags text[], i interval);
            INSERT INTO t SELECT n, now(), 1.50, '{a,NULL}', '1 mon' FROM generate_series(1, 5) n
        """)
        copy = Copy(tmp_path, database, PostgresMirror(other_database)).write({"engine": engine})
        copy.catch_up()
        assert copy.findings() == {}
        copy.plant("UPDATE t SET id = 9 WHERE id = 1")
        assert copy.findings(repairs=True) == {("t", "missing"): 1, ("t", "extra"): 1}
        copy.catch_up()
        assert copy.findings() == {}


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_a_delivered_commit_that_waits_for_a_standby_is_no_difference(tmp_path, engine):
    settings = {"synchronous_standby_names": "absent", "synchronous_commit": "local"}
    with throwaway_postgres({"fsync": "off", **settings}) as server:
        database = Database(server, "postgres")
        database.execute("CREATE TABLE t (id int PRIMARY KEY)")
        copy = Copy(tmp_path, database, SqliteMirror(tmp_path / "mirror.db"))
        copy.write({"engine": engine}).catch_up()
        insert = "SET synchronous_commit = on; INSERT INTO t VALUES (1)"
        writer = threading.Thread(target=database.execute, args=[insert])
        writer.start()
        waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        wait_until(lambda: database.execute(f"SELECT 1 {waiting}"))
        try:
            copy.catch_up()
            assert (copy.mirror.tuples("t"), database.execute("TABLE t")) == ([(1,)], [])
            assert copy.findings(repairs=True) == {("t", "pending"): 1}
        finally:
            database.execute(f"SELECT pg_cancel_backend(pid) {waiting}")
            writer.join()


def test_without_a_spare_slot_it_says_so(in_sqlite, items):
    copy = in_sqlite
    copy.catch_up()
    copy.database.execute("""
        SELECT pg_copy_logical_replication_slot('rowtailor_shop', 'filler_' || n)
        FROM generate_series(2, current_setting('max_replication_slots')::int) n
    """)
    assert copy.findings() == {}
    copy.plant("DELETE FROM items")
    with pytest.raises(RowtailorError, match="spare replication slot"):
        copy.verify()


@pytest.mark.parametrize(
    ("type_", "value"), [('extensions.citext COLLATE "C"', "letter"), ("pair", "(letter, 1)::pair")]
)
def test_no_row_is_skipped_where_a_key_has_operators_of_its_own(
    in_sqlite, monkeypatch, type_, value
):
    for name in ("_FIRST_ROWS", "_MOST_ROWS"):
        monkeypatch.setattr(f"rowtailor.verify.postgres.{name}", 2)
    copy = in_sqlite
    copy.database.execute(f"""
        CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
        CREATE TYPE pair AS (a text, b int);
        CREATE TABLE items (id {type_} PRIMARY KEY, name text);
        INSERT INTO items SELECT {value}, letter FROM unnest('{{a,b,C,d,E}}'::text[]) letter
    """)
    copy.catch_up()
    copy.plant("DELETE FROM items WHERE name = 'E'")
    assert copy.findings(repairs=True) == {("items", "missing"): 1}
    copy.catch_up()
    assert sorted(name for _, name in copy.mirror.tuples()) == [*"CEabd"]
