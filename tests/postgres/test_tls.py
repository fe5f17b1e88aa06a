"""TLS to real servers, as the spec, its URL and libpq's environment ask for it."""

import json
import os

import pytest

from rowtailor.connectors.postgres.embedded.jdbc_tls import jdbc_tls_properties
from rowtailor.demo.postgres import throwaway_postgres
from rowtailor.programs import cache_dir
from rowtailor.spec.load import load_spec
from tests.support.certificates import write_certificates
from tests.support.database import fresh_database
from tests.support.pipeline import Pipeline, changes, rowtailor

CACHE = str(cache_dir())


def test_capture_and_mirror_verify_the_server_and_present_a_certificate(tmp_path, engine):
    write_certificates(tmp_path)
    with throwaway_postgres() as server, fresh_database(server) as database:
        database.execute("CREATE ROLE cdc LOGIN SUPERUSER; CREATE TABLE pets (id int PRIMARY KEY)")
        rules = "host all postgres 127.0.0.1/32 scram-sha-256\nhostssl all cdc 127.0.0.1/32 cert\n"
        files = {
            "ssl_ca_file": "ca.pem",
            "ssl_cert_file": "server.crt",
            "ssl_key_file": "server.key",
        }
        server.settings |= {
            "ssl": "on",
            **{
                setting: server.add_file(name, (tmp_path / name).read_text())
                for setting, name in files.items()
            },
            "hba_file": server.add_file("hba.conf", rules),
        }
        server.restart()
        tls = {"mode": "verify_full", "ca": "ca.pem", "cert": "client.crt", "key": "client.key"}
        login = {"host": "localhost", "user": "cdc", "password": None, "tls": tls}
        pipeline = Pipeline(tmp_path, database, engine)

        assert "host name" in pipeline.write(source=login | {"host": "127.0.0.1"}).failure()
        untrusted = login | {"tls": tls | {"ca": "other.pem"}}
        assert "certificate verify failed" in pipeline.write(source=untrusted).failure()
        missing = login | {"tls": tls | {"ca": "missing.pem"}}
        assert "`source.tls`" in pipeline.write(source=missing).failure()
        plain = login | {"tls": {"mode": "disable"}}
        assert "pg_hba.conf" in pipeline.write(source=plain).failure()

        pipeline.write(source=login).catch_up()
        database.execute("INSERT INTO pets VALUES (1)")
        assert changes(pipeline.catch_up()) == [("c", {"id": 1})]

        database.execute("INSERT INTO pets VALUES (2)")
        url = f"postgresql://cdc@localhost:{server.port}/{database.name}"
        sink = {"type": "table", "url": url, "tls": tls, "names": {"pets": "copies"}}
        doubting = sink | {"tls": tls | {"ca": "other.pem"}}
        assert "`sink.tls`" in pipeline.write("pets", login, sink=doubting).failure()
        pipeline.write("pets", login, sink=sink).catch_up()
        assert database.execute("TABLE copies ORDER BY 1") == [(1,), (2,)]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    write_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture(scope="module")
def guarded_server(certificates):
    """The user `cdc` needs TLS, a certificate and a password."""
    with throwaway_postgres({"fsync": "off"}) as server:
        files = {"ca": "ca.pem", "cert": "server.crt", "key": "server.key"}
        for kind, name in files.items():
            content = (certificates / name).read_text()
            server.settings[f"ssl_{kind}_file"] = server.add_file(name, content)
        rules = (
            "host all postgres 127.0.0.1/32 scram-sha-256\n"
            "hostssl all cdc 127.0.0.1/32 scram-sha-256 clientcert=verify-full\n"
        )
        server.settings |= {"ssl": "on", "hba_file": server.add_file("hba.conf", rules)}
        server.restart()
        with server.connect() as admin:
            admin.execute("CREATE ROLE cdc LOGIN SUPERUSER PASSWORD 'sesame'")
        yield server


@pytest.fixture
def guarded(guarded_server, certificates, tmp_path, monkeypatch):
    """A database on that server, and an environment with the client's certificate."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROWTAILOR_CACHE_DIR", CACHE)
    monkeypatch.setenv("PGSSLCERT", str(certificates / "client.crt"))
    monkeypatch.setenv("PGSSLKEY", str(certificates / "client.key"))
    with fresh_database(guarded_server) as database:
        database.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
        yield database


def url_of(database, query=""):
    return f"postgresql://cdc:sesame@localhost:{database.server.port}/{database.name}?{query}"


def run_from(folder, source, **variables):
    spec = {"name": "shop", "source": {"type": "postgres", "tables": "pets", **source}}
    (folder / "shop.yaml").write_text(json.dumps(spec))
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return rowtailor("run", folder / "shop.yaml", "--until-caught-up", env=environment)


def test_libpqs_variables_count_on_both_engines(guarded, certificates, tmp_path, engine):
    source = {"url": url_of(guarded), "engine": engine}
    strict = {"PGSSLMODE": "verify-full", "PGCHANNELBINDING": "require"}
    refused = run_from(tmp_path, source, **strict, PGSSLROOTCERT=certificates / "other.pem")
    assert "certificate verify failed" in refused.stderr
    trust = {"PGSSLROOTCERT": certificates / "ca.pem", "PGREQUIREAUTH": "scram-sha-256"}
    result = run_from(tmp_path, source, **strict, **trust)
    assert json.loads(result.stdout)["key"] == {"id": 1}, result.stderr


def test_a_hosted_databases_url_means_what_it_means_to_libpq(
    guarded, certificates, tmp_path, engine
):
    source = {
        "url": url_of(guarded, "sslrootcert=system&channel_binding=require"),
        "engine": engine,
    }
    assert "certificate verify failed" in run_from(tmp_path, source).stderr
    result = run_from(tmp_path, source, SSL_CERT_FILE=certificates / "ca.pem")
    assert json.loads(result.stdout)["key"] == {"id": 1}, result.stderr


def test_debezium_gets_what_libpq_resolved_or_is_refused(
    guarded, certificates, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGSSLMODE", "require")
    monkeypatch.setenv("PGSSLROOTCERT", str(certificates / "ca.pem"))
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with jdbc_tls_properties(None) as properties:
        assert properties["database.sslmode"] == "verify-ca"
        assert properties["database.sslrootcert"] == str(certificates / "ca.pem")
        assert properties["driver.channelBinding"] == "require"
    source = {"url": url_of(guarded), "engine": "debezium"}
    result = run_from(tmp_path, source, PGSSLMINPROTOCOLVERSION="TLSv1.3")
    assert "cannot heed `ssl_min_protocol_version`" in result.stderr
    assert guarded.execute("SELECT pubname FROM pg_publication") == []


def test_verify_ca_does_not_fall_back_on_the_systems_authorities(guarded, certificates, tmp_path):
    source = {"url": url_of(guarded, "sslmode=verify-ca")}
    result = run_from(tmp_path, source, SSL_CERT_FILE=certificates / "ca.pem")
    assert "Name the authority's file as `ca`" in result.stderr


def test_init_writes_the_environments_demands_into_the_spec(guarded, certificates, tmp_path):
    strict = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": str(certificates / "ca.pem")}
    url = url_of(guarded, "sslmode=require&channel_binding=require&schema=public")
    arguments = ("init", "shop.yaml", "--url", url, "--table", "pets")
    result = rowtailor(*arguments, cwd=tmp_path, env=os.environ | strict)
    assert result.returncode == 0, result.stderr
    source = load_spec(tmp_path / "shop.yaml").source
    assert (source.tls.mode, source.tls.ca) == ("verify_full", certificates / "ca.pem")
    assert (source.tls.cert.name, source.tls.libpq.channel_binding) == ("client.crt", "require")
    assert source.tables == ["public.pets"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("PGSSLMODE", "verify-full", "does not support SSL"),
        ("PGSSLMODE", "verify_full", "invalid sslmode"),
        ("PGCHANNELBINDING", "require", "channel binding"),
        ("PGREQUIREAUTH", "md5", "authentication method requirement"),
        ("PGSERVICE", "missing", "service"),
    ],
)
def test_a_server_without_tls_is_refused_where_psql_refuses_it(
    database, tmp_path, name, value, cause
):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    result = run_from(tmp_path, database.source, **{name: value})
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "PG" in result.stderr.partition("fix:")[2]


def test_a_mirror_heeds_the_environment_too(database, tmp_path):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    server = database.server
    url = f"postgresql://{server.user}:{server.password}@{server.host}:{server.port}/postgres"
    pipeline = Pipeline(tmp_path, database)
    pipeline.write(source={"tls": {"mode": "disable"}}, sink={"type": "table", "url": url})
    said = pipeline.failure(env=os.environ | {"PGSSLMODE": "verify-full"})
    assert "does not support SSL" in said
    assert "`sink.tls.mode`" in said
