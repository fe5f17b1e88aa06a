"""Export and import of the sources other than PostgreSQL."""

import json

import pytest

from rowtailor.diagnostics import SpecError
from rowtailor.interop.exporting import export_spec
from rowtailor.interop.importing import import_config
from rowtailor.spec.load import parse_spec

LOGIN = {"host": "db", "port": 7, "user": "cdc", "password": {"env": "PASSWORD"}}
SOURCES = {
    "mysql": {**LOGIN, "tls": {"mode": "require"}, "snapshot": "only"},
    "mongodb": {**LOGIN, "auth_source": "lab", "replica_set": "rs0", "tls": {}},
    "oracle": {**LOGIN, "database": "CDB", "pdb": "PDB", "snapshot": "never"},
    "sqlserver": {**LOGIN, "database": "d", "instance": "two", "tls": {"mode": "require"}},
    "cockroachdb": {**LOGIN, "database": "d", "changefeed_sink": {"env": "SINK"}, "tls": {}},
    "vitess": {**LOGIN, "database": "lab", "shard": "-80", "snapshot": "never"},
    "spanner": {
        "project": "p",
        "instance": "i",
        "database": "d",
        "change_stream": "all",
        "sync_brokers": "kafka:9092",
        "host": "emulator",
        "port": 9010,
        "tables": ["pets"],
    },
}


def spec_of(kind, source=None, **spec):
    source = {"type": kind, "tables": ["lab.pets", "lab.toy_*"], **SOURCES[kind], **(source or {})}
    return parse_spec(json.dumps({"name": "shop", "source": source, **spec}))


def exported(spec):
    return json.loads(export_spec(spec, "connect").text)["config"]


@pytest.mark.parametrize("target", ["server", "connect"])
@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_comes_back_as_it_was(kind, target):
    spec = spec_of(kind, {"advanced": {"max.batch.size": "9"}}, columns={"exclude": "lab.pets.x"})
    converted = export_spec(spec, target)
    imported = import_config(converted.text)
    assert not converted.has_gaps
    assert not imported.has_gaps, imported.text
    again = parse_spec(imported.text)
    assert (again.source, again.columns) == (spec.source, spec.columns)


def test_an_export_avoids_mysqls_traps_too():
    config = exported(spec_of("mysql", {"database": "lab", "tables": ["pets", "crm.*"]}))
    assert config["bigint.unsigned.handling.mode"] == "precise"
    assert config["enable.time.adjuster"] == "false"
    assert config["table.include.list"] == r"lab\.pets,crm\..*"
    assert config["database.include.list"] == "lab,crm"


def test_what_debezium_cannot_do_for_mongodb_is_named():
    spec = spec_of(
        "mongodb",
        {"tls": {"ca": "ca.pem"}},
        columns={"mask": {"lab.pets.x": "redact"}},
        transforms=[{"type": "Shape", "as": "row"}],
    )
    gaps = [each.path for each in export_spec(spec).diagnostics if each.is_error]
    assert gaps == [("source", "tls"), ("columns", "mask"), ("transforms", 0)]


def test_a_password_in_a_connection_string_is_not_copied():
    config = exported(spec_of("mongodb")) | {"mongodb.connection.string": "mongodb://u:sesame@db/"}
    imported = import_config(json.dumps(config))
    assert "sesame" not in imported.text
    assert parse_spec(imported.text).source.url.env == "MONGODB_CONNECTION_STRING"


@pytest.mark.parametrize(
    ("kind", "source", "words"),
    [
        ("mysql", {"advanced": {"enable.time.adjuster": "true"}}, "cannot be set here"),
        ("mongodb", {"advanced": {"capture.mode": "change_streams"}}, "cannot be set here"),
        ("mongodb", {"tls": {"mode": "prefer"}}, "verify_full or verify_ca"),
        ("vitess", {"tls": {}}, "Choose disable"),
        ("vitess", {"snapshot": "only"}, "snapshot"),
        ("sqlserver", {"tls": {"cert": "c.pem", "key": "k.pem"}}, "client certificate"),
        ("spanner", {"project": None}, "Spanner needs `project`"),
    ],
)
def test_what_a_connector_lacks_or_needs_is_refused(kind, source, words):
    with pytest.raises(SpecError, match=words):
        export_spec(spec_of(kind, source))
