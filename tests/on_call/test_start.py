"""A server that is away at the start is waited for. A mistake is not."""

import json
import socket
from contextlib import closing

import pytest

from rowtailor.connectors.postgres import replication
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from tests.on_call.harness import ids_in, running, write_spec
from tests.support.pipeline import wait_until
from tests.support.saved import Table

FILE = {"type": "file", "path": "out.jsonl"}
HOST = "127.0.0.1"


@pytest.fixture
def port():
    """It is ours, and refuses every connection."""
    with socket.socket() as bound:
        bound.bind((HOST, 0))
        yield bound.getsockname()[1]


def _source(type_, port):
    if type_ == "kafka":
        return {"type": type_, "brokers": f"{HOST}:{port}", "topics": "shop.*", "timeout": "2s"}
    login = {"user": "cdc", "password": "unused", "database": "shop", "tables": "shop.t"}
    return {"type": type_, "host": HOST, "port": port, **login}


def _sink(name, port):
    address, s3 = f"{HOST}:{port}", {"access_key": "a", "secret_key": "b"}
    return {
        "postgres": {"type": "table", "url": f"postgresql://cdc@{address}/copy"},
        "mysql": {"type": "table", "url": f"mysql://cdc@{address}/copy"},
        "http": {"type": "http", "url": f"http://{address}/hook"},
        "redis": {"type": "redis", "host": HOST, "port": port},
        "opensearch": {"type": "opensearch", "url": f"http://{address}"},
        "kafka": {"type": "kafka", "brokers": address, "timeout": "2s"},
        "s3": {
            "type": "parquet",
            "path": "s3://lake/x",
            "s3": s3 | {"endpoint": f"http://{address}"},
        },
    }[name]


def _is_waited_for_unless_until_caught_up(spec, side):
    with pytest.raises(RowtailorError, match=r"Cannot (connect|reach|write)"):
        run_pipeline(spec, until_caught_up=True)
    with running(spec) as run:
        run.until(lambda: run.outages)
        assert (run.outages[0][0], run.health()) == (side, ("outage", 200, 503))


def _extended(*names):
    return [pytest.param(name, marks=pytest.mark.extended) for name in names]


@pytest.mark.parametrize("type_", ["postgres", "mysql", *_extended("kafka", "mongodb")])
def test_a_source(tmp_path, port, type_, monkeypatch):
    monkeypatch.setattr("rowtailor.connectors.mongodb.connection._TIMEOUT_MS", 100)
    spec = write_spec(tmp_path, source=_source(type_, port), sink=FILE)
    _is_waited_for_unless_until_caught_up(spec, "source")


@pytest.mark.parametrize(
    "name", ["postgres", "mysql", "http", "redis", "opensearch", *_extended("kafka", "s3")]
)
def test_a_sink(tmp_path, port, name):
    (tmp_path / "in.jsonl").write_text(json.dumps(Table().insert(id=1)) + "\n")
    source = {"type": "file", "paths": ["in.jsonl"]}
    spec = write_spec(tmp_path, source=source, sink=_sink(name, port))
    _is_waited_for_unless_until_caught_up(spec, "sink")


def test_capture_begins_once_the_source_has_come(database, tmp_path, quick):
    database.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    database.server.stop()
    spec = write_spec(tmp_path, source=database.source | {"tables": "public.t"}, sink=FILE)
    with running(spec) as run:
        run.until(lambda: run.outages and run.value("lag_seconds") > 0.5)
        database.server.start()
        run.until(lambda: ids_in(tmp_path / "out.jsonl") == {1})
        assert run.health() == ("ok", 200, 200)


@pytest.mark.parametrize("key", ["password", "database", "user"])
def test_a_mistake_fails_at_once(database, tmp_path, key):
    source = database.source | {"tables": "public.t", key: "mistaken"}
    with pytest.raises(RowtailorError, match=f"source.{key}"):
        run_pipeline(write_spec(tmp_path, source=source, sink=FILE), should_stop=lambda: True)


def test_a_slot_that_the_last_run_still_seems_to_read_is_waited_for(
    database, tmp_path, quick, monkeypatch
):
    monkeypatch.setattr(replication, "read_released_slot", replication.read_slot)
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    spec = write_spec(tmp_path, source=database.source | {"tables": "public.t"}, sink=FILE)
    run_pipeline(spec, until_caught_up=True)
    wait_until(lambda: not database.execute("SELECT 1 FROM pg_replication_slots WHERE active"))
    with closing(database.connect(replication="database")) as reader:
        options = b"(proto_version '1', publication_names 'rowtailor_shop')"
        reader.pgconn.exec_(b"START_REPLICATION SLOT rowtailor_shop LOGICAL 0/0 " + options)
        with pytest.raises(RowtailorError, match="Stop that reader"):
            run_pipeline(spec, until_caught_up=True)
        with running(spec) as run:
            run.until(lambda: run.outages)
            reader.close()
            database.execute("INSERT INTO t VALUES (1)")
            run.until(lambda: ids_in(tmp_path / "out.jsonl") == {1})
