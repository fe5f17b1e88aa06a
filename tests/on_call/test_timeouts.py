"""The connectors that tell silence by a timeout of their driver, with its default."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from tests.on_call.harness import ids_in, running, write_spec
from tests.support.http import receiving
from tests.support.kafka import throwaway_kafka
from tests.support.mongodb import mongodb, mongodb_database  # noqa: F401
from tests.support.opensearch import throwaway_opensearch
from tests.support.redis import throwaway_redis
from tests.support.s3 import throwaway_s3
from tests.support.saved import Table

pytestmark = pytest.mark.proof
FILE = {"type": "file", "path": "out.jsonl"}


@contextmanager
def _sink(name, folder, proxy_to):
    if name == "http":
        with receiving() as server:
            proxy = proxy_to(server.server_port)
            yield proxy, {"type": "http", "url": f"http://127.0.0.1:{proxy.port}/hook"}
    elif name == "redis":
        with throwaway_redis(folder) as server:
            yield (proxy := proxy_to(server.port)), server.sink | {"port": proxy.port}
    elif name == "opensearch":
        with throwaway_opensearch() as client:
            proxy = proxy_to(urlsplit(str(client.base_url)).port)
            yield proxy, {"type": "opensearch", "url": f"http://127.0.0.1:{proxy.port}"}
    else:
        with throwaway_s3(folder / "s3") as server:
            proxy = proxy_to(server.port)
            s3 = server.options | {"endpoint": f"http://127.0.0.1:{proxy.port}"}
            yield (
                proxy,
                {"type": "parquet", "path": "s3://lake/x", "s3": s3, "flush": {"every": "1s"}},
            )


def _has_delivered(run, count):
    inserts = run.value("table_events_total", table="public.t", operation="insert")
    return inserts == count and run.value("lag_seconds") < 0.5


def _first_row(database, run):
    run.until(lambda: database.execute("SELECT 1 FROM pg_replication_slots WHERE active"))
    database.execute("INSERT INTO t VALUES (1)")
    run.until(lambda: _has_delivered(run, 1))


def _source(database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    return database.source | {"tables": "public.t", "snapshot": "never"}


@pytest.mark.parametrize("name", ["http", "redis", "opensearch", "s3"])
def test_a_sink(database, tmp_path, proxy_to, name):
    with (
        _sink(name, tmp_path, proxy_to) as (proxy, sink),
        running(write_spec(tmp_path, source=_source(database), sink=sink)) as run,
    ):
        _first_row(database, run)
        proxy.cut()
        proxy.strand()
        database.execute("INSERT INTO t VALUES (2)")
        run.until(lambda: run.outages, timeout_s=60)
        assert run.health() == ("outage", 200, 503) and run.value("lag_seconds") > 10
        proxy.heal()
        run.until(lambda: _has_delivered(run, 2))


def test_kafka_as_a_source_and_as_a_sink(database, tmp_path):
    """Its clients go where the broker says, and not to a proxy. A paused broker is as silent."""
    (folder := tmp_path / "reader").mkdir()
    with throwaway_kafka() as kafka:
        cluster, items = {"type": "kafka", "brokers": kafka.address}, Table()

        def send(id_):
            record = items.insert(id=id_)
            kafka.send("in.public.items", [(record["key"], record["value"])])

        kafka.create("in.public.items")
        with (
            running(write_spec(tmp_path, source=_source(database), sink=cluster)) as writer,
            running(write_spec(folder, source=cluster | {"topics": "in.*"}, sink=FILE)) as reader,
        ):
            _first_row(database, writer)
            send(1)
            reader.until(
                lambda: ids_in(folder / "out.jsonl") == {1} and reader.value("lag_seconds") < 1
            )
            with kafka.frozen():
                database.execute("INSERT INTO t VALUES (2)")
                writer.until(lambda: writer.outages and reader.outages, timeout_s=60)
            send(2)
            writer.until(lambda: _has_delivered(writer, 2))
            reader.until(lambda: ids_in(folder / "out.jsonl") == {1, 2})


def test_mongodb(mongodb_database, tmp_path, proxy_to):  # noqa: F811
    database, out = mongodb_database, tmp_path / "out.jsonl"
    database.db.t.insert_one({"_id": 1})
    proxy = proxy_to(database.server.port)
    source = database.source | {"port": proxy.port, "tables": f"{database.name}.t"}
    with running(write_spec(tmp_path, source=source, sink=FILE)) as run:
        run.until(lambda: ids_in(out) == {1})
        proxy.cut()
        proxy.strand()
        database.db.t.insert_one({"_id": 2})
        run.until(lambda: run.outages, timeout_s=60)
        proxy.heal()
        run.until(lambda: ids_in(out) == {1, 2} and run.value("lag_seconds") < 1)


@pytest.mark.parametrize("mistake", [{"password": "mistaken"}, {"replica_set": "mistaken"}])
def test_a_mistake_about_mongodb_fails_at_once(mongodb_database, tmp_path, mistake):  # noqa: F811
    source = mongodb_database.source | {"tables": f"{mongodb_database.name}.t"} | mistake
    with pytest.raises(RowtailorError, match="Cannot connect"):
        run_pipeline(write_spec(tmp_path, source=source, sink=FILE), should_stop=lambda: True)
