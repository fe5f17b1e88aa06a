import json
from contextlib import contextmanager
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from urllib.parse import quote

import pytest

from rowtailor.connectors.redis import RedisSinkOptions
from rowtailor.demo.postgres import free_port
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.testing.contract import Delivering, LogContract, Target
from tests.support.certificates import client_tls
from tests.support.redis import throwaway_redis


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with throwaway_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


class Streams(Target):
    failure = Outage

    def __init__(self, server):
        self.sink = server.sink
        self._server = server

    def events(self, table):
        entries = entries_of(self._server, table.destination)
        return [(json.loads(entry[b"key"]), json.loads(entry[b"value"])) for entry in entries]

    @contextmanager
    def away(self):
        self._server.kill()
        try:
            yield
        finally:
            self._server.start()


class TestContract(LogContract):
    @pytest.fixture
    def target(self, server):
        return Streams(server)


def entries_of(server, stream):
    return [fields for _, fields in server.client.xrange(stream)]


def write_one(sink):
    pipeline = Delivering(sink)
    pipeline.write([pipeline.table().insert(1, "private")])
    return pipeline.table().destination


def failure_of(sink):
    with pytest.raises(RowtailorError) as failure:
        write_one(sink)
    assert "private" not in str(failure.value)
    assert "s3cret" not in str(failure.value)
    return failure.value


def test_a_server_that_can_lose_entries_is_noticed(tmp_path, caplog):
    with throwaway_redis(tmp_path) as server:
        options = RedisSinkOptions.model_validate(server.sink)
        assert options.inspect(None, []) == []
        lossy = {"appendfsync": "everysec", "maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}
        for setting in lossy.items():
            server.client.config_set(*setting)
        assert len(options.inspect(None, [])) == 2
        write_one(server.sink)
    assert "a crash loses some" in caplog.text
    assert "deletes whole streams" in caplog.text


def test_one_stream_can_take_every_table_with_headers_and_schemas(server):
    pipeline = Delivering(server.sink | {"stream": 'all "the" changes', "schemas": True})
    items, notes = pipeline.table(), pipeline.table("notes")
    events = [items.insert(1, "a"), notes.insert(2, "b")]
    events[1].headers = {"__debezium.oldkey": {"id": 1}}
    pipeline.write(events)
    first, second = entries_of(server, 'all "the" changes')
    assert list(first) == [b"destination", b"key", b"value"]
    assert second[b"destination"].decode() == notes.destination
    assert json.loads(second[b"headers"]) == events[1].headers
    assert json.loads(second[b"key"])["schema"]["fields"][0]["field"] == "id"


@pytest.mark.parametrize("stream", ["{table}", "cdc:{destination}", "{{ source.table }}"])
def test_a_placeholder_in_the_stream_is_refused(stream):
    with pytest.raises(ValueError, match="Nothing is filled in"):
        RedisSinkOptions(type="redis", stream=stream)
    assert RedisSinkOptions(type="redis", stream="{shop}:changes").stream == "{shop}:changes"


def test_a_stream_is_trimmed_only_when_asked(server):
    pipeline = Delivering(server.sink | {"max_length": 200})
    items = pipeline.table()
    pipeline.write([items.insert(id_, "a") for id_ in range(1000)])
    assert 200 <= server.client.xlen(items.destination) <= 300


@pytest.mark.parametrize(
    ("setting", "code"), [("maxmemory", "OOM"), ("min-replicas-to-write", "NOREPLICAS")]
)
def test_a_server_that_takes_no_writes_for_now_is_an_outage(server, setting, code):
    server.client.config_set(setting, 1)
    try:
        failure = failure_of(server.sink)
    finally:
        server.client.config_set(setting, 0)
    assert type(failure) is Outage
    assert code in failure.message


def test_a_primary_that_became_a_replica_is_left(server):
    pipeline = Delivering(server.sink)
    events = [pipeline.table().insert(1, "a")]
    with pipeline.open() as sink:
        sink.write(events)
        connections = server.client.info()["total_connections_received"]
        server.client.replicaof("127.0.0.1", free_port())
        try:
            with pytest.raises(Outage, match="READONLY"):
                sink.write(events)
        finally:
            server.client.replicaof("NO", "ONE")
        sink.write(events)
    assert server.client.info()["total_connections_received"] == connections + 1


def test_a_port_that_is_not_redis_is_named(server):
    class WebServer(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            self.rfile.read()

    with TCPServer(("127.0.0.1", 0), WebServer) as web:
        Thread(target=web.handle_request, daemon=True).start()
        failure = failure_of(server.sink | {"port": web.server_address[1]})
    assert (type(failure), failure.fix) == (RowtailorError, "Check its `port`.")


def test_what_waiting_cannot_mend_stops_with_its_cause(server):
    server.client.set("taken", "text")
    server.client.execute_command("ACL", "SETUSER", "reader", "on", ">s3cret", "~*", "+@read")
    rights = ("~*", "+multi", "+xadd")
    server.client.execute_command("ACL", "SETUSER", "queuer", "on", ">s3cret", *rights)
    for options, cause in [
        ({"password": "s3cret but wrong"}, "refused the login"),
        ({"password": None}, "refused the login"),
        ({"user": "reader", "password": "s3cret"}, "forbids"),
        ({"user": "queuer", "password": "s3cret"}, "forbids"),
        ({"host": "localhost..", "password": None}, "`host`"),
        ({"stream": "taken"}, "no stream"),
        ({"database": 99}, "`database` exists"),
    ]:
        failure = failure_of(server.sink | options)
        assert type(failure) is RowtailorError
        assert cause in str(failure)


def test_the_rights_that_the_docs_name_are_enough(server):
    rights = ("~shop_*", "+multi", "+xadd", "+exec")
    server.client.execute_command("ACL", "SETUSER", "writer", "on", ">s3cret", *rights)
    assert server.client.xlen(write_one(server.sink | {"user": "writer", "password": "s3cret"}))


def test_tls_verifies_the_server_and_presents_a_certificate(server):
    sink = server.sink | {"host": "localhost", "port": server.tls_port}
    tls = client_tls(server.folder)
    assert server.client.xlen(write_one(sink | {"tls": tls})) == 1
    stranger = client_tls(server.folder, ca="other.pem")
    assert "certificate" in failure_of(sink | {"tls": stranger}).message
    assert "mismatch" in failure_of(sink | {"tls": tls, "host": "127.0.0.1"}).message


def test_a_url_stands_for_the_parts(server, monkeypatch):
    login = f":{quote(server.password)}@localhost"
    monkeypatch.setenv("REDIS_URL", f"redis://{login}:{server.port}/0")
    assert server.client.xlen(write_one({"type": "redis", "url": {"env": "REDIS_URL"}})) == 1
    encrypted = {"type": "redis", "url": f"rediss://{login}:{server.tls_port}"}
    assert "certificate" in failure_of(encrypted).message
    assert server.client.xlen(write_one(encrypted | {"tls": client_tls(server.folder)})) == 1
