"""`{env:}` and `{file:}` in place of a single value."""

import json

import pytest

from rowtailor.diagnostics import SpecError
from rowtailor.spec.load import load_spec, parse_spec
from tests.support.pipeline import rowtailor
from tests.support.shop import spec_text, write_spec


def test_a_variable_stands_for_any_single_value(tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "6543")
    monkeypatch.setenv("WHO", "007")
    monkeypatch.setenv("ON", "True")
    (tmp_path / "table").write_text("public.a\n")
    source = {
        "host": {"env": "NOT_SET", "default": "db"},
        "port": {"env": "PORT", "default": 1},
        "user": {"env": "WHO"},
        "messages": {"env": "ON"},
        "tables": [{"file": "table"}, {"file": "absent", "default": "b"}],
        "password": {"env": "NOT_SET"},
    }
    options = {"source": source, "name": {"env": "WHO"}, "config": {"mine": {"env": "WHO"}}}
    spec = load_spec(write_spec(tmp_path / "shop.yaml", **options))
    source = spec.source
    assert (source.host, source.port, source.user, source.messages) == ("db", 6543, "007", True)
    assert (source.tables, source.password.env) == (["public.a", "b"], "NOT_SET")
    assert (spec.name, spec.config) == ("007", {"mine": {"env": "WHO"}})


@pytest.mark.parametrize(
    ("port", "said"), [(None, "PORT is not set"), ("five", "port"), ('{"env": "PORT"}', "port")]
)
def test_a_variable_that_does_not_fit_is_located(tmp_path, monkeypatch, port, said):
    monkeypatch.delenv("PORT", raising=False)
    if port:
        monkeypatch.setenv("PORT", port)
    with pytest.raises(SpecError, match=said) as caught:
        load_spec(write_spec(tmp_path / "shop.yaml", source={"port": {"env": "PORT"}}))
    assert [(each.path, each.line) for each in caught.value.diagnostics] == [
        (("source", "port"), 1)
    ]


def test_a_spec_that_is_not_the_users_own_file_reads_no_variable(monkeypatch):
    monkeypatch.setenv("WHO", "hush")
    with pytest.raises(SpecError) as caught:
        parse_spec(spec_text({"user": {"env": "WHO"}}))
    assert "hush" not in str(caught.value)


def test_an_export_keeps_the_connections_variables(tmp_path):
    source = {"user": {"env": "NOT_SET"}, "port": {"env": "NOR_THIS"}}
    done = rowtailor("export", write_spec(tmp_path / "shop.yaml", source=source), "--to", "connect")
    config = json.loads(done.stdout)["config"]
    assert (config["database.user"], config["database.port"]) == (
        "${env:NOT_SET}",
        "${env:NOR_THIS}",
    )


def test_a_secret_takes_a_default_and_stays_unread(tmp_path, monkeypatch):
    sink = {"type": "table", "url": {"env": "MIRROR", "default": "sqlite:///dev.db"}}
    source = {"password": {"env": "WORD", "default": ""}}
    path = write_spec(tmp_path / "shop.yaml", source=source, sink=sink)
    spec = load_spec(path)
    assert (spec.sink.dialect, spec.source.password.reveal(())) == ("sqlite", "")
    monkeypatch.setenv("MIRROR", "duckdb:///real.db")
    monkeypatch.setenv("WORD", "hunter2")
    spec = load_spec(path)
    assert (spec.sink.url.env, spec.source.password.env) == ("MIRROR", "WORD")
    with pytest.raises(SpecError, match="default"):
        parse_spec(path.read_text())
