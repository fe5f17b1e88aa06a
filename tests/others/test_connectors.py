"""No server of these kinds can be installed. Each connector loads, and meets a closed port."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing
from typing import ClassVar, Literal

import pytest
from jpype import JClass

from rowtailor.connectors.debezium import connector, engine
from rowtailor.connectors.debezium.engine import java_class
from rowtailor.connectors.debezium.jars import to_jar_files
from rowtailor.connectors.debezium.jvm import debezium_jars, start_jvm
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.others.options import OtherDatabaseOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.vitess.client import FETCHED_JARS
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.programs import install
from rowtailor.spec.load import load_spec, parse_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.jdk import ensure_jdk
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.support.pipeline import rowtailor

LOGIN = {"database": "lab", "user": "cdc", "password": "sesame"}
SHORT_WAITS = {
    "oracle": {},
    "sqlserver": {"driver.loginTimeout": 1},
    "cockroachdb": {"connection.max.retries": 1},
    "spanner": {
        f"kafka.internal.client.{wait}.timeout.ms": 1000 for wait in ("request", "default.api")
    },
}


@pytest.fixture
def closed_port():
    """Ours for the length of the test, and not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def loopback_only(tmp_path, closed_port):
    """An environment in which Java resolves no other name, and Google's libraries ask nobody."""
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    return os.environ | {
        "JAVA_TOOL_OPTIONS": f"-Djdk.net.hosts.file={tmp_path / 'hosts'}",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": f"127.0.0.1:{closed_port}",
        "CLOUDSDK_CONFIG": str(tmp_path),
        "GOOGLE_APPLICATION_CREDENTIALS": "",
        "GOOGLE_CLOUD_DISABLE_DIRECT_PATH": "true",
        "SPANNER_DISABLE_BUILTIN_METRICS": "true",
    }


def write_spec(folder, kind, port):
    own = {
        "cockroachdb": {**LOGIN, "changefeed_sink": f"kafka://127.0.0.1:{port}"},
        "spanner": {
            "project": "p",
            "instance": "i",
            "database": "lab",
            "change_stream": "all",
            "sync_brokers": f"127.0.0.1:{port}",
        },
    }
    place = {"type": kind, "host": "127.0.0.1", "port": port, "tables": "lab.pets"}
    source = {**place, **own.get(kind, LOGIN), "advanced": SHORT_WAITS[kind]}
    (folder / "shop.yaml").write_text(json.dumps({"name": "shop", "source": source}))
    return folder / "shop.yaml"


@pytest.mark.parametrize("kind", SHORT_WAITS)
def test_the_connector_gets_as_far_as_the_network(tmp_path, kind, closed_port, loopback_only):
    # CockroachDB's connector needs it.
    loopback_only["JAVA_HOME"] = str(install("jdk", ["openjdk 21.*"]) / "lib" / "jvm")
    spec = write_spec(tmp_path, kind, closed_port)
    # Maven, unlike the connector, has to find its repository.
    to_jar_files(pipeline_of(load_spec(spec))[0].fetched_jars)
    # `run` would wait for the server.
    command = [sys.executable, "-c", "import rowtailor, sys; list(rowtailor.stream(sys.argv[1]))"]
    result = subprocess.run([*command, spec], env=loopback_only, capture_output=True, text=True)
    assert result.returncode == 1
    assert "never been run against a real" in result.stderr
    assert f"at 127.0.0.1:{closed_port}: Connection refused" in result.stderr
    # The failure that this message stands for is the connector's own, and is about the network.
    (cause,) = re.findall(
        r"^rowtailor\S+: (?:Debezium's engine stopped|Lost).*", result.stderr, re.M
    )
    assert re.search("refused|Unable to connect|Timed out", cause), cause
    assert "sesame" not in result.stderr


def test_vitess_names_a_server_that_does_not_answer(tmp_path, closed_port):
    ensure_jdk()
    source = {"type": "vitess", "host": "127.0.0.1", "port": closed_port, **LOGIN}
    spec = parse_spec(json.dumps({"name": "shop", "source": source}))
    with pytest.raises(RowtailorError, match=f"at 127.0.0.1:{closed_port}: .*refused"):
        load_connector(*pipeline_of(spec, tmp_path)).discover()


def test_what_these_sources_cannot_do_is_said(tmp_path, closed_port):
    spec = write_spec(tmp_path, "oracle", closed_port)
    assert "--schemas FILE" in rowtailor("discover", spec).stderr
    assert "when it has caught up" in rowtailor("run", spec, "--until-caught-up").stderr
    report = json.loads(rowtailor("check", spec, "--json").stdout)
    assert [each["code"] for each in report["diagnostics"]] == ["unproven-source"]


@pytest.mark.parametrize("kind", ["oracle", "sqlserver"])
def test_the_connector_finds_its_own_snapshot_locks(tmp_path, kind):
    """Debezium looks for them once it has connected, so a closed port does not show this."""
    ensure_jdk()
    start_jvm()
    options = pipeline_of(load_spec(write_spec(tmp_path, kind, 1)))[0]
    urls = [
        JClass("java.net.URI")(jar.as_uri()).toURL() for jar in debezium_jars(options.shipped_jars)
    ]
    loader = JClass("java.net.URLClassLoader")(urls, java_class("Bridge").class_.getClassLoader())
    locks = JClass("java.util.ServiceLoader").load(
        JClass("io.debezium.snapshot.spi.SnapshotLock"), loader
    )
    config = JClass("io.debezium.config.Configuration").from_(
        {"connector.class": options.connector_class}
    )
    is_own = JClass("io.debezium.discriminator.ConnectorDiscriminator").isForCurrentConnector
    own = [str(each.getClass().getName()) for each in locks if is_own(config, each.getClass())]
    assert own
    assert all(f".{kind}." in name for name in own)


class PlainMySql(OtherDatabaseOptions):
    """The one connector of their kind that has a server here."""

    type: Literal["mysql"]
    connector_class: ClassVar = MySqlOptions.connector_class
    property_names: ClassVar = MySqlOptions.property_names
    fixed_properties: ClassVar = MySqlOptions.fixed_properties | {"database.server.id": "77"}
    has_history: ClassVar = True


def test_the_loop_that_runs_them_resumes_without_a_gap(tmp_path, request):
    ensure_jdk()
    db = request.getfixturevalue("mysql_database")
    db.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    spec = parse_spec(json.dumps({"name": "shop", "source": db.source}))
    options = PlainMySql(**db.source, tables=f"{db.name}.pets")

    def run_until(last, *, acknowledges_last):
        pipeline, seen = pipeline_of(spec, tmp_path)[1], []
        with pipeline.state.store.locked():
            source = load_connector(options, pipeline).open(lambda *_: None, until_caught_up=False)
            with closing(source.batches()) as batches:
                for batch in batches:
                    seen += [(event.op, event.key["id"]) for event in batch.events]
                    if last in seen and not acknowledges_last:
                        return seen
                    if batch.position:
                        source.acknowledge(batch.position)
                        if last in seen and batch.position.is_snapshot_done:
                            return seen
        raise AssertionError("the stream ended")

    assert run_until(("r", 1), acknowledges_last=True) == [("r", 1)]
    db.execute("ALTER TABLE pets ADD legs int; UPDATE pets SET id = 2")
    key_change = [("d", 1), ("x", 1), ("c", 2)]
    assert run_until(("c", 2), acknowledges_last=False) == key_change
    assert run_until(("c", 2), acknowledges_last=True) == key_change
    assert load_connector(options, pipeline_of(spec, tmp_path)[1]).status()["snapshot_done"]


@pytest.mark.parametrize(("status", "is_final"), [("UNKNOWN", True), ("UNAVAILABLE", False)])
def test_a_stream_that_is_refused_again_and_again_stops(tmp_path, monkeypatch, status, is_final):
    ensure_jdk()
    start_jvm()
    urls = [JClass("java.net.URI")(jar.as_uri()).toURL() for jar in to_jar_files(FETCHED_JARS)]
    statuses = JClass("io.grpc.Status", loader=JClass("java.net.URLClassLoader")(urls))
    failure = getattr(statuses, status).withDescription("no such table").asRuntimeException()

    def fail(*arguments):
        raise engine._explain(failure, has_connected=True)

    source = load_connector(*pipeline_of(load_spec(write_spec(tmp_path, "oracle", 1)), tmp_path))
    monkeypatch.setattr(connector, "Engine", fail)
    monkeypatch.setattr(source, "_require_server", lambda: None)
    are_retried = []
    for _ in range(connector.MOST_REFUSALS):
        with pytest.raises(RowtailorError, match="no such table") as caught, source._engine({}):
            pass
        are_retried.append(isinstance(caught.value, Outage))
    assert are_retried == [True] * (connector.MOST_REFUSALS - 1) + [not is_final]
