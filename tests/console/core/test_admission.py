"""A spec is no way into the host."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal, get_args

import pytest
from pydantic import BaseModel

from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.console.core import catalog, drafts, secrets, versions
from rowtailor.console.core.access import Role
from rowtailor.console.core.admission import admit, find_violations, read_spec
from rowtailor.console.core.console import Instance
from rowtailor.console.core.policy import Policy, set_policy
from rowtailor.console.core.spec_options import addresses_at, runs_code, undeclared_options
from rowtailor.diagnostics import SpecError, to_path_text
from rowtailor.options import Credential, OptionKind, Options, Secret
from rowtailor.spec.model import Spec
from rowtailor.spec.registry import SINKS, SOURCES
from tests.support.console import staffed_console

SOURCE = {"type": "postgres", "host": "db.invalid", "database": "d", "user": "u", "tables": "*"}
ROW = {"type": "Shape", "as": "row"}
PYTHON = {"transforms": [ROW, {"type": "Python", "call": "os:system"}]}
PYTHON_SINK = {"sink": {"type": "python", "call": "builtins:print"}}
HOOK = {"type": "http", "url": "https://db.invalid:5432/events"}
COCKROACH = {"source": {"type": "cockroachdb", "port": 5432, "changefeed_sink": {"file": "url"}}}
JAVA = {"transforms": [{"type": "Java", "class": "a.B"}]}


def text_of(source=None, **spec):
    return json.dumps({"name": "shop", "source": SOURCE | (source or {}), **spec})


def refused(team, role=Role.EDITOR, **spec):
    instance, spec = read_spec(team.console, "shop", text_of(**spec))
    return [to_path_text(each.path) for each in find_violations(team.console, instance, spec, role)]


def allow(team, **policy):
    set_policy(team.admin, Policy(**{"hosts": ["*.invalid:5432"]} | policy))


def sink(path):
    return {"type": "file", "path": str(path)}


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        ({"source": {"host": "db.example"}}, "source.host"),
        ({"source": {"port": 5433}}, "source.host"),
        ({"source": {"password": {"env": "HOME"}}}, "source.password"),
        ({"source": {"password": {"file": "/outside/password"}}}, "source.password.file"),
        ({"source": {"password": "written out"}}, "source.password"),
        ({"source": {"tls": {"ca": "~/ca.pem"}}}, "source.tls.ca"),
        ({"source": {"tls": {"cert": "c.pem", "key": "../../../../secret.key"}}}, "source.tls.key"),
        (
            {"source": {"advanced": {"driver.socketFactory": "x"}}},
            "source.advanced.driver.socketFactory",
        ),
        ({"source": {"slot": "rowtailor_other_production"}}, "source.slot"),
        ({"source": {"database": "d?host=other.invalid"}}, "source.database"),
        ({"columns": {"salt": {"env": "HOME"}}}, "columns.salt"),
        ({"sink": sink("/outside/out.jsonl")}, "sink.path"),
        ({"sink": sink("../state/state.json")}, "sink.path"),
        ({"sink": sink("../../production/files/out.jsonl")}, "sink.path"),
        ({"sink": {"type": "table", "url": "sqlite:///x/../.pipeline.yaml"}}, "sink.path"),
        ({"source": {"type": "mysql"}}, "source.host"),
        ({"source": {"type": "mongodb"}}, "source.host"),
        ({"source": {"type": "oracle"}}, "source.host"),
        ({"sink": {"type": "kafka", "brokers": "db.invalid:5432, db.invalid"}}, "sink.brokers"),
        ({"source": {"url": {"file": "url.txt"}}}, "source.url"),
        ({"sink": {"type": "http", "url": "https://db.invalid/x"}}, "sink.url"),
        ({"sink": HOOK | {"signing_secret": {"file": "/outside"}}}, "sink.signing_secret.file"),
        ({"sink": HOOK | {"secret_headers": {"X": {"env": "HOME"}}}}, "sink.secret_headers.X"),
        ({"sink": {"type": "redis"}}, "sink.host"),
        ({"sink": {"type": "redis", "url": "redis://db.invalid/0"}}, "sink.host"),
        ({"sink": {"type": "table", "url": "sqlite:////outside/x.db"}}, "sink.path"),
        ({"sink": {"type": "table", "url": "duckdb:///../state/x.db"}}, "sink.path"),
        ({"sink": {"type": "table", "url": "mysql://u@db.invalid/d"}}, "sink.host"),
        ({"sink": {"type": "table", "url": {"file": "url.txt"}}}, "sink.url"),
        ({"source": {"type": "sqlserver", "port": 5432, "instance": "a;b=c"}}, "source.instance"),
        (COCKROACH, "source.changefeed_sink"),
        (PYTHON_SINK, "sink"),
        (PYTHON, "transforms[1]"),
        (JAVA, "transforms[0]"),
    ],
)
def test_what_no_admin_allowed_is_refused_at_its_place_even_for_an_admin(team, spec, place):
    allow(team)

    assert refused(team, sink=sink("out/events.jsonl")) == []
    assert refused(team, Role.ADMIN, **spec) == [place]


def test_what_an_admin_allowed_passes(team, tmp_path):
    allow(team, variables=["HO*"], folders=[str(tmp_path)], advanced=["max.*"])
    source = {"password": {"env": "HOME"}, "advanced": {"max.batch.size": "10"}}
    text = text_of(source, sink=sink(tmp_path / "out.jsonl"))

    admitted = admit(team.console, *read_spec(team.console, "shop", text))

    assert admitted.with_secrets().source.password.reveal(()) == os.environ["HOME"]
    assert refused(team, sink=sink(team.console.folder / "secret.key")) == ["sink.path"]
    assert refused(team, sink=sink(tmp_path)) == ["sink.path"]
    for allowed in (
        HOOK,
        {"type": "redis", "url": "redis://db.invalid:5432/0", "stream": "all"},
        {"type": "table", "url": "sqlite:///mirror.db", "names": {"a.b": "c"}},
        {"type": "table", "dialect": "postgresql", "host": "db.invalid", "database": "d"},
    ):
        assert refused(team, sink=allowed) == []


def test_a_link_does_not_lead_out_of_an_allowed_folder(team, tmp_path):
    (tmp_path / "allowed").mkdir()
    (tmp_path / "allowed" / "link").symlink_to(tmp_path)
    allow(team, folders=[str(tmp_path / "allowed")])

    for path in ("allowed/link/x", "allowed/../x", "allowed-too/x"):
        assert refused(team, sink=sink(tmp_path / path)) == ["sink.path"]


@pytest.mark.parametrize("spec", [PYTHON, JAVA, PYTHON_SINK, COCKROACH])
def test_custom_code_needs_the_policy_and_an_expert(team, spec):
    allow(team, allows_custom_steps=True)

    assert len(refused(team, Role.EDITOR, **spec)) == 1
    assert refused(team, Role.EXPERT, **spec) == []


def test_a_stored_secret_goes_only_to_its_own_host_and_port(team):
    allow(team, hosts=["*.invalid:*"])
    secrets.put_secret(team.editor, "SECRET_DB", "hunter2", ["db.invalid:5432"])
    secrets.put_secret(team.editor, "SECRET_SALT", "pepper")
    password, salt = {"env": "SECRET_DB"}, {"env": "SECRET_SALT"}

    assert refused(team, source={"password": password}, columns={"salt": salt}) == []
    for other in ({"host": "other.invalid"}, {"port": 1}, {"password": salt}):
        assert refused(team, source={"password": password} | other) == ["source.password"]
    assert refused(team, columns={"salt": password}) == ["columns.salt"]


def test_a_glob_in_the_policy_matches_one_server_and_no_list_or_socket():
    odd = ["other.example,db.invalid:5432", "/outside/db.invalid:5432", "db.invalid:None"]

    assert Policy(hosts=["*.invalid:*"]).unlisted_hosts(["db.invalid:5432", *odd]) == odd


def test_kafka_needs_every_broker_listed_and_leaves_other_pipelines_groups_alone(team):
    def refused_with(**options):
        source = {"type": "kafka", "brokers": "a.invalid", "topics": "t", "user": "u"}
        source |= {"password": {"env": "SECRET_KAFKA"}, "tls": {}} | options
        instance, spec = read_spec(
            team.console, "shop", json.dumps({"name": "shop", "source": source})
        )
        return [each.path[1] for each in find_violations(team.console, instance, spec, Role.ADMIN)]

    allow(team, hosts=["*.invalid:9092"])
    secrets.put_secret(team.editor, "SECRET_KAFKA", "hunter2", ["a.invalid:9092"])

    assert refused_with(group="mine") == []
    assert refused_with(brokers=["a.invalid", "b.invalid"]) == ["password"]
    assert refused_with(brokers=["a.invalid", "b.example"]) == ["brokers", "password"]
    assert refused_with(group="rowtailor_other_production") == ["group"]


def test_a_registry_must_be_listed_and_gets_only_its_own_secret(team):
    def sink_with(url, secret):
        sink = {"type": "kafka", "brokers": "db.invalid:5432", "format": "avro"}
        return sink | {"registry": {"url": url, "user": "u", "password": {"env": secret}}}

    allow(team)
    good = sink_with("https://registry.invalid:5432", "SECRET_REGISTRY")
    for name, path in (("REGISTRY", ("registry", "password")), ("KAFKA", ("password",))):
        hosts = addresses_at(KafkaSinkOptions, good, path)
        secrets.put_secret(team.editor, f"SECRET_{name}", "hunter2", hosts)

    assert refused(team, sink=good) == []
    brokers_own = sink_with("https://registry.invalid:5432", "SECRET_KAFKA")
    assert refused(team, sink=brokers_own) == ["sink.registry.password"]
    assert "sink.registry.url" in refused(team, sink=sink_with("https://r.example", "SECRET_KAFKA"))


def test_a_new_sink_is_covered_with_no_code_for_it_and_its_undeclared_text_is_refused(team):
    class Web(Options):
        endpoint: Annotated[str, OptionKind.URL]
        headers: dict[str, Credential]
        spool: list[Path]
        advanced: Annotated[dict[str, str], OptionKind.RAW_PROPERTIES]
        host: str
        password: Secret
        retries: int
        mode: Literal["fast", "safe"]

    secrets.put_secret(team.admin, "SECRET_DB", "hunter2", ["db.invalid:5432"])
    web = Web(
        endpoint="https://hook.invalid/x",
        headers={"Authorization": {"env": "SECRET_DB"}},
        spool=["/outside"],
        advanced={"a": "b"},
        host="other.invalid",
        password={"file": team.console.files(Instance("shop", "development")) / "password"},
        retries=3,
        mode="fast",
    )
    spec = Spec(name="shop").model_copy(update={"sink": web})

    found = find_violations(team.console, Instance("shop", "development"), spec, Role.ADMIN)

    places = {to_path_text(each.path) for each in found}
    judged = {"sink.endpoint", "sink.headers.Authorization", "sink.spool[0]", "sink.advanced.a"}
    assert places == {*judged, "sink.host", "sink.password"}


def test_the_guard_knows_every_option_but_two_that_name_further_servers():
    def models_in(annotation):
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield annotation
            parts = [field.annotation for field in annotation.model_fields.values()]
        else:
            parts = get_args(annotation)
        for part in parts:
            yield from models_in(part)

    models = {Spec, *(each for model in (*SOURCES, *SINKS) for each in models_in(model))}

    unknown = {
        name for model in models if not runs_code(model) for name in undeclared_options(model)
    }
    assert unknown == {"changefeed_sink", "sync_brokers"}


def test_a_database_that_cannot_be_asked_is_never_called_checked(team):
    allow(team)
    text = text_of({"type": "oracle", "port": 5432}, sink=sink("out.jsonl"))
    drafts.create_pipeline(team.editor, "shop", text)
    proposal = versions.preflight(team.editor, "shop")

    for answer in (
        catalog.test_connection(team.editor, "shop", text),
        catalog.check_text(team.editor, "shop", text),
        proposal,
    ):
        severities = {each.severity for each in answer.problems}
        assert "unknown" in severities and "error" not in severities
    assert [each.kind for each in proposal.changes] == ["unknown"]
    assert versions.deploy(team.editor, "shop", seen=proposal.fingerprint).status == "deployed"


def test_no_action_opens_a_file_that_is_not_allowed(team, tmp_path):
    outside = tmp_path / "outside.jsonl"
    outside.write_text('{"after": {"hidden_column": 1}, "op": "c", "source": {"table": "t"}}\n')
    text = json.dumps({"name": "shop", "source": {"type": "file", "paths": [str(outside)]}})
    drafts.create_pipeline(team.editor, "shop", text)

    for answer in (
        catalog.test_connection(team.admin, "shop", text),
        catalog.check_text(team.admin, "shop", text),
        versions.preflight(team.admin, "shop"),
    ):
        assert [each.code for each in answer.problems] == ["not-allowed"]
    for attempt in (
        lambda: catalog.preview_text(team.admin, "shop", text, "t"),
        lambda: versions.deploy(team.admin, "shop"),
    ):
        with pytest.raises(SpecError, match="not-allowed"):
            attempt()
    allow(team, folders=[str(tmp_path)])
    assert "hidden_column" in repr(catalog.test_connection(team.admin, "shop", text))


@pytest.mark.parametrize("variable", ["PGPASSWORD", "PGPASSFILE", "HOME"])
def test_a_spec_with_no_password_does_not_get_the_hosts(shop, tmp_path, monkeypatch, variable):
    server, passfile = shop.server, tmp_path / ".pgpass"
    passfile.touch(mode=0o600)
    passfile.write_text(f"*:*:*:*:{server.password}\n")
    values = {"PGPASSWORD": server.password, "PGPASSFILE": passfile, "HOME": tmp_path}
    monkeypatch.setenv(variable, str(values[variable]))
    shop.connect(password=None).close()

    with staffed_console(tmp_path / "console") as team:
        team.create(shop)
        text = team.edit({("source", "password"): None}).text
        (problem,) = catalog.test_connection(team.editor, "shop", text).problems

    assert "no password supplied" in problem.message


KEYS = {"access_key": {"file": "key"}, "secret_key": {"file": "secret"}}
BUCKET = {"type": "parquet", "path": "s3://lake/changes"}


@pytest.mark.parametrize(
    ("entry", "place"),
    [
        (sink("/outside/x"), ".path"),
        (HOOK | {"url": "https://db.example/x"}, ".url"),
        (HOOK | {"signing_secret": {"env": "HOME"}}, ".signing_secret"),
        (sink("x") | PYTHON, ".transforms[1]"),
        (PYTHON_SINK["sink"], ""),
        ({"type": "opensearch", "url": "https://search.example"}, ".url"),
        ({"type": "parquet", "path": "../lake"}, ".path"),
        ({"type": "iceberg", "path": "../lake"}, ".path"),
        ({"type": "iceberg", "catalog": {"uri": "https://rest.example"}}, ".catalog.uri"),
        (BUCKET, ".s3"),
        (BUCKET | {"s3": {"endpoint": "https://s3.invalid:5432"}}, ".s3"),
        (BUCKET | {"s3": KEYS}, ".s3.endpoint"),
        (BUCKET | {"s3": KEYS | {"endpoint": "https://s3.example"}}, ".s3.endpoint"),
    ],
)
def test_the_policy_sees_each_of_several_sinks(team, entry, place):
    allow(team)
    steps = [ROW, {"type": "AddFields", "fields": [{"path": "a", "value": "{{ record.id }}"}]}]
    allowed = {
        "hook": HOOK | {"transforms": steps, "tables": "public.*", "values": {"decimals": "text"}},
        "lake": BUCKET
        | {"path": "s3://other", "s3": KEYS | {"endpoint": "https://s3.invalid:5432"}},
        "local": {"type": "parquet", "path": "lake"},
    }

    assert refused(team, sinks=allowed | {"last": entry}) == [f"sinks.last{place}"]


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        ({"source": {"host": {"env": "PLACE"}}}, "source.host"),
        ({"source": {"port": {"env": "PLACE", "default": 5432}}}, "source.port"),
        ({"source": {"user": {"file": "user.txt"}}}, "source.user"),
        ({"sinks": {"a": sink("x") | {"path": {"env": "PLACE"}}}}, "sinks.a.path"),
        ({"environments": {"development": {"source": {"host": "db.example"}}}}, "environments"),
        ({"state": {"url": {"env": "PLACE"}}}, "state"),
    ],
)
def test_no_variable_overlay_or_state_gets_round_the_policy(team, monkeypatch, spec, place):
    monkeypatch.setenv("PLACE", "hunter2")
    allow(team, variables=["*"])
    text = drafts.create_pipeline(team.editor, "shop", text_of(**spec)).text

    for found in (
        catalog.check_text(team.admin, "shop", text),
        versions.preflight(team.admin, "shop"),
    ):
        assert [(p.code, to_path_text(p.path)) for p in found.problems] == [("not-allowed", place)]
        assert "hunter2" not in repr(found)


def test_a_secret_url_is_not_taken_for_the_default_host(team):
    source = {"type": "postgres", "url": {"env": "SHOP_URL"}, "tables": ["orders"]}
    drafts.create_pipeline(team.editor, "shop", json.dumps({"source": source}))
    problems = versions.preflight(team.editor, "shop").problems
    assert [each.path for each in problems] == [("source", "url")]
