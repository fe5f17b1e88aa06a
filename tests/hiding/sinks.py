"""Every sink as a fixture, with a way to read all that it holds."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import pytest

from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.database import fresh_database
from tests.support.http import receiving
from tests.support.kafka import throwaway_kafka
from tests.support.mysql import fresh_mysql_database
from tests.support.redis import throwaway_redis


@dataclass
class Sink:
    options: dict
    read: Callable[[], object]

    @property
    def text(self):
        return repr(self.read())


def _mirror(mirror, where_tables_are):
    def read():
        names = mirror.query(f"SELECT {where_tables_are}")
        return [mirror.query(f"SELECT * FROM {mirror.quote(*each.values())}") for each in names]

    return Sink(mirror.sink, read)


_TABLES = "table_name FROM information_schema.tables WHERE table_schema ="


@pytest.fixture
def file_sink(tmp_path):
    path = tmp_path / "out.jsonl"
    return Sink({"type": "file", "path": path.name, "schemas": True}, path.read_bytes)


@pytest.fixture
def stdout_sink(capsysbinary):
    written = []

    def read():
        written.append(capsysbinary.readouterr())
        return written

    return Sink({"type": "stdout"}, read)


@pytest.fixture
def python_sink(monkeypatch):
    received, module = [], ModuleType("user_code")
    module.receive = lambda events: received.extend(each.model_dump() for each in events)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return Sink({"type": "python", "call": "user_code:receive"}, lambda: received)


@pytest.fixture
def http_sink():
    with receiving() as receiver:
        options = {"type": "http", "url": receiver.url}
        yield Sink(
            options, lambda: [(each.headers.items(), each.body) for each in receiver.requests]
        )


@pytest.fixture
def sqlite_sink(tmp_path):
    return _mirror(SqliteMirror(tmp_path / "m.db"), "name FROM sqlite_master WHERE type = 'table'")


@pytest.fixture
def duckdb_sink(tmp_path):
    return _mirror(DuckDbMirror(tmp_path / "m.duckdb"), f"{_TABLES} current_schema()")


@pytest.fixture
def postgresql_sink(postgres):
    with fresh_database(postgres) as database:
        yield _mirror(PostgresMirror(database), f"{_TABLES} current_schema()")


@pytest.fixture
def mysql_sink(shared_mysql):
    with fresh_mysql_database(shared_mysql) as database:
        yield _mirror(MySqlMirror(database), f"{_TABLES} database()")


@pytest.fixture
def redis_sink(tmp_path_factory):
    with throwaway_redis(tmp_path_factory.mktemp("redis")) as server:
        client = server.client
        yield Sink(server.sink, lambda: [client.xrange(key) for key in client.scan_iter()])


@pytest.fixture(scope="module")
def broker():
    with throwaway_kafka() as kafka:
        yield kafka


@pytest.fixture
def kafka_sink(broker):
    def topics():
        return {name for name in broker.admin.list_topics(timeout=60).topics if name[:2] != "__"}

    def read():
        messages = (each for topic in topics() - of_others for each in broker.messages(topic))
        return [(each.key(), each.value(), each.headers()) for each in messages]

    of_others = topics()
    return Sink({"type": "kafka", "brokers": broker.address}, read)
