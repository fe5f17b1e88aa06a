"""A silent connection is made anew within a minute, and a slow statement is left alone."""

from contextlib import closing

import pymysql
import pytest

from rowtailor.connectors import watchdog
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.mysql import mirror as mysql_mirror
from rowtailor.connectors.mysql.connection import connect as connect_to_mysql
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.postgres.mirror import Postgres
from rowtailor.connectors.postgres.watched import WatchedConnection
from rowtailor.diagnostics import Outage
from tests.on_call.harness import ids_in, running, write_spec
from tests.support.console import url_of
from tests.support.database import fresh_database

TABLE = "CREATE TABLE t (id int PRIMARY KEY)"
FILE = {"type": "file", "path": "out.jsonl"}
PLAIN = {"tls": {"mode": "disable"}}


def behind(proxy, database, tables="public.t", **options):
    return database.source | {"port": proxy.port, "tables": tables, **options}


@pytest.mark.parametrize(
    ("engine", "silent"),
    [
        *(("native", "stream"), ("native", "network"), ("debezium", "stream")),
        pytest.param("debezium", "network", marks=pytest.mark.proof),
    ],
)
def test_postgres_as_a_source(database, tmp_path, proxy_to, timeouts, engine, silent, monkeypatch):
    if (engine, timeouts) == ("debezium", "quick"):
        monkeypatch.setattr(watchdog, "ASK_AFTER_S", 1.5)  # The engine needs time to start.
    database.execute(f"{TABLE}; INSERT INTO t VALUES (1)")
    proxy, out = proxy_to(database.server.port), tmp_path / "out.jsonl"
    spec = write_spec(tmp_path, source=behind(proxy, database, engine=engine), sink=FILE)
    with running(spec) as run:
        run.until(lambda: ids_in(out) == {1})
        database.execute("INSERT INTO t VALUES (2)")
        run.until(lambda: ids_in(out) == {1, 2})
        run.outages.clear()
        if silent == "network":
            proxy.cut()
        proxy.strand(b"START_REPLICATION" if silent == "stream" else b"")
        database.execute("INSERT INTO t VALUES (3)")
        run.until(lambda: run.outages)
        assert run.outages[0][0] == "source" and "silent" in run.outages[0][1]
        proxy.heal()
        # The server itself would keep the slot for the old reader for 60 s.
        run.until(lambda: ids_in(out) == {1, 2, 3}, timeout_s=20)
        assert not any("being read" in message for _, message in run.outages)
        run.until(lambda: run.value("lag_seconds") < 1 and run.health() == ("ok", 200, 200))


def test_an_idle_stream_is_not_silent(database, tmp_path, quick, monkeypatch):
    asked, is_silent = [], watchdog.Watchdog.is_silent
    monkeypatch.setattr(watchdog.Watchdog, "is_silent", lambda w: asked.append(1) or is_silent(w))
    database.execute(TABLE)
    with running(
        write_spec(tmp_path, source=database.source | {"tables": "public.t"}, sink=FILE)
    ) as run:
        run.until(lambda: len(asked) > 25)  # Each comes after a tenth of a second without bytes.
        assert run.outages == []


def test_a_chunk_of_postgres(database, tmp_path, proxy_to, timeouts):
    database.execute(f"{TABLE}; INSERT INTO t VALUES (1)")
    proxy = proxy_to(database.server.port)
    proxy.strand_next(b"COPY (")
    with running(write_spec(tmp_path, source=behind(proxy, database), sink=FILE)) as run:
        run.until(lambda: ids_in(tmp_path / "out.jsonl") == {1})
        assert "silent" in run.outages[0][1]
        database.execute("SET lock_timeout = 10000; ALTER TABLE t ADD a int")


def test_a_chunk_of_mysql_and_then_its_stream(mysql_database, tmp_path, proxy_to, timeouts):
    database, out = mysql_database, tmp_path / "out.jsonl"
    database.execute(f"{TABLE}; INSERT INTO t VALUES (1)")
    proxy = proxy_to(database.server.port)
    proxy.strand_next(b"`t`.`id`")
    source = behind(proxy, database, f"{database.name}.t", **PLAIN)
    with running(write_spec(tmp_path, source=source, sink=FILE)) as run:
        run.until(lambda: run.outages)
        run.until(lambda: ids_in(out) == {1})
        database.execute("SET lock_wait_timeout = 10; ALTER TABLE t COMMENT 'unlocked'")
        database.execute("INSERT INTO t VALUES (2)")
        run.until(lambda: ids_in(out) == {1, 2})
        run.outages.clear()
        proxy.strand()
        database.execute("INSERT INTO t VALUES (3)")
        run.until(lambda: run.outages)
        run.until(lambda: ids_in(out) == {1, 2, 3})


@pytest.fixture
def postgres_target(postgres):
    with fresh_database(postgres) as target:
        yield target, url_of(target)


def _mirrors_through_silence(database, target, url, folder, proxy):
    """The COMMIT is lost, so the old session keeps the row's lock."""
    database.execute(f"{TABLE}; INSERT INTO t VALUES (1)")
    url = url.replace(f":{target.server.port}/", f":{proxy.port}/")
    sink = {"type": "table", "url": url, **PLAIN}
    source = database.source | {"tables": "public.t"}
    with running(write_spec(folder, source=source, sink=sink)) as run:
        inserted = {"table": "public.t", "operation": "insert"}
        run.until(lambda: run.value("events_delivered_total", destination="shop.public.t"))
        with target.connect() as holder, closing(holder.cursor()) as cursor:
            cursor.execute("BEGIN")
            cursor.execute("INSERT INTO t (id) VALUES (2)")
            database.execute("INSERT INTO t VALUES (2)")
            # It waits for that lock for longer than it takes to give up a silent connection.
            run.until(lambda: run.value("lag_seconds") > 3.5 * watchdog.ASK_AFTER_S)
            assert (run.outages, run.health()) == ([], ("ok", 200, 200))
            proxy.strand()
            cursor.execute("ROLLBACK")
        run.until(lambda: run.value("table_events_total", **inserted) == 1)
        assert run.outages[0][0] == "sink" and "silent" in run.outages[0][1]
        run.until(lambda: run.value("lag_seconds") < 1)
    assert [int(id_) for (id_,) in target.execute("SELECT id FROM t ORDER BY id")] == [1, 2]


def test_a_postgres_mirror(database, postgres_target, tmp_path, proxy_to, timeouts):
    target, url = postgres_target
    _mirrors_through_silence(database, target, url, tmp_path, proxy_to(target.server.port))


def test_a_mysql_mirror(database, mysql_database, tmp_path, proxy_to, timeouts):
    target, proxy = mysql_database, proxy_to(mysql_database.server.port)
    _mirrors_through_silence(database, target, target.url, tmp_path, proxy)


def _login(database):
    server = database.server
    return Login(server.host, server.port, database.name, server.user, server.password, None)


def _takes_over_from_an_abandoned_transaction(database, kind):
    database.execute(TABLE)
    old, new = kind(_login(database)), kind(_login(database))
    with closing(old), closing(new), pytest.raises(Outage), old.transaction():
        old.run("INSERT INTO t VALUES (1)")
        with new.transaction():
            new.run("INSERT INTO t VALUES (1)")
    assert list(database.execute("SELECT count(*) FROM t")) == [(1,)]


def test_a_transaction_that_an_earlier_process_left_in_postgres_is_ended(database, monkeypatch):
    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0.2)
    _takes_over_from_an_abandoned_transaction(database, Postgres)


def test_a_transaction_that_an_earlier_process_left_in_mysql_is_ended(mysql_database, monkeypatch):
    monkeypatch.setattr(mysql_mirror, "ABANDONED_AFTER_S", 1)
    _takes_over_from_an_abandoned_transaction(mysql_database, mysql_mirror.MySql)


def test_a_slow_statement_goes_on_where_no_second_connection_is_allowed(database, monkeypatch):
    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0.1)
    with closing(Postgres(_login(database))) as mirror, mirror.transaction():
        with database.server.connect() as admin:
            admin.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS false")
        assert mirror.run("SELECT 1 FROM pg_sleep(0.8)") == [(1,)]


@pytest.mark.parametrize("rename", ["{} - 10.0.0.1:5000", "Supavisor"])
def test_a_slow_statement_goes_on_behind_a_pooler_that_renames_it(database, monkeypatch, rename):
    connect = WatchedConnection.connect

    def through_pooler(application_name, **arguments):
        return connect(application_name=rename.format(application_name), **arguments)

    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0.1)
    monkeypatch.setattr(WatchedConnection, "connect", through_pooler)
    with closing(Postgres(_login(database))) as mirror, mirror.transaction():
        assert mirror.run("SELECT 1 FROM pg_sleep(0.8)") == [(1,)]


def test_mysql_keeps_a_mirror_connected_between_batches(mysql_database):
    with closing(mysql_mirror.MySql(_login(mysql_database))) as mirror:
        with mirror.transaction(in_background=True):
            pass
        assert mirror.run("SELECT @@wait_timeout = @@global.wait_timeout") == [("1",)]


def test_a_mysql_cluster_may_refuse_named_locks(mysql_database, monkeypatch):
    query = pymysql.Connection.query

    def as_percona_cluster(connection, sql, *rest):
        refusal = "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1105"
        return query(connection, refusal if "GET_LOCK" in str(sql) else sql, *rest)

    monkeypatch.setattr(pymysql.Connection, "query", as_percona_cluster)
    with connect_to_mysql(MySqlOptions(**mysql_database.source, tables="*")) as connection:
        assert not connection.is_named and connection.query("SELECT 1")[0][0] == 1


def test_a_watchdog_that_sees_no_bytes_waits_longer_each_time(monkeypatch):
    monkeypatch.setattr(watchdog, "ASK_AFTER_S", 0)

    def questions():
        guard = watchdog.Watchdog("a slow link", lambda may_end: False, sees_bytes=False)
        return next(count for count in range(1, 100) if guard.is_silent())

    assert [questions() for _ in range(3)] == [2, 4, 8]
