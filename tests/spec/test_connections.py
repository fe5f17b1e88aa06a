"""What a spec, its URLs and the environment say about TLS, before any connection is made."""

import json
import os
import ssl

import pytest

from rowtailor.connectors.postgres.libpq import default_settings, tls_settings
from rowtailor.diagnostics import SpecError
from rowtailor.interop.exporting import export_spec
from rowtailor.interop.importing import import_config
from rowtailor.spec.load import parse_spec
from rowtailor.spec.pipeline import pipeline_of

SYSTEM = ssl.get_default_verify_paths().cafile or "system"
PASSWORD = {"password": "hunter2"}
KAFKA = {"type": "kafka", "brokers": "localhost:9092", "user": "cdc", **PASSWORD}
PLAIN = {"tls": {"mode": "disable"}}


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def spec_of(**parts):
    return parse_spec(json.dumps({"name": "shop", **parts}))


def source_of(query, type_="postgres", **more):
    url = f"{type_}://cdc:hunter2@db/shop?{query}"
    return spec_of(source={"type": type_, "url": url, "tables": "orders", **more}).source


@pytest.mark.parametrize(
    ("variables", "query", "mode", "root"),
    [
        ({}, "", None, None),
        ({"PGSSLMODE": "verify-full"}, "", "verify-full", None),
        ({"PGSSLMODE": "disable"}, "", "disable", None),
        ({"PGREQUIRESSL": "1"}, "", "require", None),
        ({"PGSSLMODE": "verify-full"}, "sslrootcert=/ca.pem", "verify-full", "/ca.pem"),
        ({"PGSSLMODE": "verify-full"}, "sslmode=require", "verify-full", SYSTEM),
        ({"PGSSLMODE": "require"}, "sslmode=prefer", "require", None),
        ({"PGSSLMODE": "require"}, "channel_binding=require", "require", None),
        ({"PGSSLMODE": "disable"}, "sslmode=require", "require", None),
        ({"PGSSLMODE": "verify-full"}, "sslmode=disable", "disable", None),
        ({"PGSSLROOTCERT": "/ca.pem"}, "sslmode=verify-full", "verify-full", "/ca.pem"),
        ({"PGSSLROOTCERT": "system"}, "", "verify-full", SYSTEM),
        ({}, "sslrootcert=system", "verify-full", SYSTEM),
        ({}, "sslmode=verify-ca", "verify-ca", None),
        ({}, "sslmode=require&sslrootcert=/ca.pem", "verify-ca", "/ca.pem"),
        ({}, "sslmode=allow", "prefer", None),
        ({}, "ssl=true", "verify-full", SYSTEM),
        ({}, "SSLMode=REQUIRE&ssl=true&sslmode=require", "require", None),
    ],
)
def test_libpq_gets_the_stricter_of_url_and_environment(monkeypatch, variables, query, mode, root):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = default_settings() | tls_settings(source_of(query).written_tls)
    assert (settings.get("sslmode"), settings.get("sslrootcert")) == (mode, root)


def test_a_service_file_counts_as_the_environment_does(monkeypatch, tmp_path):
    service = "[shop]\nsslmode=verify-ca\nchannel_binding=require\nssl_min_protocol_version=tlsv1.1"
    (tmp_path / ".pg_service.conf").write_text(service)
    monkeypatch.setenv("PGSERVICE", "shop")
    query = "sslmode=require&channel_binding=prefer&ssl_min_protocol_version=TLSv1.3"
    assert tls_settings(source_of(query).written_tls) == {
        "sslmode": "verify-ca",
        "channel_binding": "require",
        "ssl_min_protocol_version": "TLSv1.3",
    }


def test_the_users_own_root_certificate_comes_before_the_systems(tmp_path):
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").touch()
    assert tls_settings(source_of("sslmode=verify-full").written_tls) == {"sslmode": "verify-full"}


@pytest.mark.parametrize(
    ("type_", "query", "mode"),
    [
        ("mysql", "ssl-mode=VERIFY_IDENTITY", "verify_full"),
        ("mysql", "ssl_verify_cert=true&ssl_ca=ca.pem", "verify_ca"),
        ("mysql", "ssl_verify_cert=true&ssl_verify_identity=True", "verify_full"),
        ("mysql", "ssl-mode=REQUIRED&ssl-ca=ca.pem", "verify_ca"),
        ("mysql", "useSSL=false", "disable"),
        ("mongodb", "tls=true&tlsCAFile=ca.pem", "verify_full"),
    ],
)
def test_other_drivers_parameters_are_heeded(type_, query, mode):
    assert source_of(query, type_).tls.effective_mode == mode


@pytest.mark.parametrize(
    ("type_", "query", "cause"),
    [
        ("postgres", "sslmode=verify-full&sslmode=disable", "two different values for `mode`"),
        ("postgres", "sslmode=verify-full&ssl=false", "two different values for `mode`"),
        ("postgres", "ssl=true&sslmode=prefer", "at least `require`"),
        ("postgres", "sslrootcert=system&sslmode=verify-ca", "at least `verify_full`"),
        ("postgres", "sslmode=", "value of parameter 1"),
        ("postgres", "ssl", "value of parameter 1"),
        ("postgres", "application_name=x;sslmode=require", "value of parameter 1"),
        ("postgres", "channel_binding=always", "not one of"),
        ("postgres", "user=other", "two different values for `user`"),
        ("postgres", "sslmode=require&host=other", "parameter 2 after the ? of `url` (`host`)"),
        ("mysql", "ssl-mode=REQUIRED&ssl_verify_identity=true", "at least `verify_full`"),
        ("mysql", "ssl-mode=VERIFY_CA", "without `ca`"),
        ("mysql", "channel_binding=require", "Only a connection to PostgreSQL"),
        ("mysql", "schema=other", "(`schema`)"),
        ("mongodb", "tls=true&tlsInsecure=true", "(`tlsInsecure`)"),
        ("mongodb", "tls=true&ssl=false", "at least `require`"),
    ],
)
def test_a_parameter_that_is_not_heeded_is_refused(monkeypatch, type_, query, cause):
    url = f"{type_}://cdc:hunter2@db/shop?{query}"
    monkeypatch.setenv("URL", url)
    for written in (url, {"env": "URL"}):
        with pytest.raises(SpecError) as failure:
            pipeline_of(spec_of(source={"type": type_, "url": written, "tables": "orders"}))
        assert "hunter2" not in str(failure.value)
        assert cause in str(failure.value) or (written != url and "no valid" in str(failure.value))


def test_a_urls_schema_is_that_of_the_tables_that_name_none():
    source = source_of("schema=sales", tables=["orders", "audit.log"])
    assert source.tables == ["sales.orders", "audit.log"]


@pytest.mark.parametrize(
    ("sink", "allowance"),
    [
        (KAFKA, PLAIN),
        (KAFKA, {"tls": {}}),
        (KAFKA, {"sasl": "scram-sha-512"}),
        ({"type": "redis", "host": "cache", **PASSWORD}, PLAIN),
        ({"type": "redis", "host": "cache", **PASSWORD}, {"host": "::1"}),
        ({"type": "redis", "url": "redis://:hunter2@cache"}, {"url": "rediss://:hunter2@cache"}),
        ({"type": "redis", "url": "rediss://cache", **PLAIN}, {"tls": {}}),
        ({"type": "redis", "url": "rediss://cache?ssl=false"}, {"url": "rediss://cache"}),
        ({"type": "http", "url": "http://me:hunter2@hooks/a"}, PLAIN),
        ({"type": "http", "url": "http://hooks/a?api_key=hunter2"}, {"url": "http://hooks/a?b=1"}),
        ({"type": "http", "url": "http://hooks", "headers": {"X-Api-Key": "hunter2"}}, PLAIN),
        (
            {"type": "http", "url": "http://hooks", "secret_headers": {"A": "hunter2"}},
            {"url": "http://127.0.0.1:8000"},
        ),
        *(
            (sink | {"tls": {"mode": "verify_ca"}}, {"tls": {"mode": "verify_ca", "ca": "system"}})
            for sink in (
                KAFKA,
                {"type": "redis"},
                {"type": "http", "url": "https://hooks"},
                {"type": "table", "url": "mysql://db/shop"},
            )
        ),
    ],
)
def test_an_unsafe_connection_must_be_asked_for(sink, allowance):
    with pytest.raises(SpecError, match="insecure-connection") as failure:
        spec_of(sink=sink)
    assert "hunter2" not in str(failure.value)
    assert spec_of(sink=sink | allowance).sink.type == sink["type"]


def test_a_scheme_that_says_more_than_a_drivers_name_is_refused():
    with pytest.raises(SpecError, match="must start with redis://"):
        spec_of(sink={"type": "redis", "url": "redis+tls://cache"})


def test_an_export_keeps_the_urls_demands_or_is_refused():
    def exported(query):
        url = f"postgres://cdc@db/shop?{query}"
        return export_spec(spec_of(source={"type": "postgres", "url": url, "tables": "a.b"})).text

    query = "sslrootcert=system&channel_binding=require"
    assert "driver.channelBinding=require" in exported(query)
    assert parse_spec(import_config(exported(query)).text).source.tls == source_of(query).tls
    with pytest.raises(SpecError, match="cannot heed `sslcrl`"):
        exported("sslmode=verify-full&sslcrl=revoked.pem")
