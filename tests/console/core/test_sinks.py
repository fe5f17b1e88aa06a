"""A sink belongs to one deployment. The source is saved events, so no server is needed."""

import json
import socket

import pytest

from rowtailor.console.core import (
    catalog,
    deployments,
    drafts,
    environments,
    proposals,
    secrets,
    tables,
    templates,
    versions,
)
from rowtailor.console.core.connections import Connection, is_private
from rowtailor.console.core.console import Instance
from rowtailor.console.core.policy import Policy, set_policy
from rowtailor.console.core.spec_text import to_data
from rowtailor.diagnostics import RowtailorError, SpecError

SOURCE = {"paths": ["in.jsonl"]}
KAFKA = {"type": "kafka", "brokers": "127.0.0.1:1"}
REDIS = {"type": "redis", "host": "127.0.0.1", "port": 1}
HOOK = {"type": "http", "url": "http://127.0.0.1:1/events"}


@pytest.fixture
def shared(team, tmp_path, monkeypatch):
    """A folder that every pipeline may write."""
    # No server is behind these sinks. `test_preflight.py` tries the logins of real ones.
    monkeypatch.setattr(proposals, "try_sink_logins", lambda *_, **__: [])
    (folder := tmp_path / "shared").mkdir()
    set_policy(team.admin, Policy(hosts=["127.0.0.1:*", "localhost:*"], folders=[str(folder)]))
    environments.put_environment(team.admin, "production", needs_approval=False)
    return folder


def create(team, name, sink, table="orders"):
    record = {"op": "c", "after": {"id": 1}, "source": {"schema": "public", "table": table}}
    for environment in ("development", "production"):
        (folder := team.console.files(Instance(name, environment))).mkdir(parents=True)
        (folder / "in.jsonl").write_text(json.dumps({"key": {"id": 1}, "value": record}) + "\n")
    spec = {"source": {"type": "file", **SOURCE}, "sink": sink}
    drafts.create_pipeline(team.editor, name, json.dumps(spec))


def deploy(team, name, *which):
    seen = versions.preflight(team.editor, name, *which).fingerprint
    return versions.deploy(team.editor, name, *which, seen=seen)


def promote(team, sink=None):
    return deploy(team, "shop", 1, "production", Connection(SOURCE, sink))


def sink_of(version):
    return to_data(version.proposal.text)["sink"]


def mirror(file, **options):
    return {"type": "table", "url": f"sqlite:///{file}", **options}


def log(file):
    return {"type": "file", "path": str(file)}


@pytest.mark.parametrize(
    "sinks_in",
    [
        lambda folder: (log(folder / "a"), log(folder / "x/../a"), log(folder / "b")),
        lambda folder: (
            mirror(folder / "a"),
            {"type": "table", "dialect": "sqlite", "path": str(folder / "a"), "adopt": True},
            mirror(folder / "b"),
        ),
        lambda _: (
            KAFKA,
            KAFKA | {"brokers": "localhost:1,localhost:2"},
            KAFKA | {"topic": "live.{destination}"},
        ),
        lambda _: (
            REDIS,
            {"type": "redis", "url": "redis://127.0.0.1:1/0"},
            REDIS | {"database": 1},
        ),
        lambda _: (HOOK, HOOK | {"batch_size": 5}, HOOK | {"url": "http://127.0.0.1:1/live"}),
    ],
    ids=["file", "mirror", "kafka", "redis", "http"],
)
def test_a_promotion_needs_a_sink_of_its_own_and_then_keeps_it(team, shared, sinks_in):
    first, respelt, other = sinks_in(shared)
    create(team, "shop", first)
    deploy(team, "shop")
    deployments.pause(team.editor, "shop", "development")

    with pytest.raises(RowtailorError, match="no sink in production"):
        promote(team)
    for same in (first, respelt):
        with pytest.raises(SpecError, match='"shop" in development already writes'):
            promote(team, same)

    assert sink_of(promote(team, other)) == other
    assert sink_of(promote(team)) == other
    assert sink_of(deploy(team, "shop", 1, "production")) == other


def test_the_api_promotes_no_sink(team, shared, client):
    create(team, "shop", mirror(shared / "a"))
    deploy(team, "shop")
    client.headers["Authorization"] = f"Bearer {team.token('editor')}"
    own = client.get("/api/v1/pipelines/shop/environments/development/connection").json()

    for connection, words in [({"source": SOURCE}, "no sink"), (own, "already writes")]:
        body = {"version": 1, "environment": "production", "connection": connection}
        answer = client.post("/api/v1/pipelines/shop/deploy", json=body)
        assert (answer.status_code, words in answer.text) == (422, True)


def test_a_relative_path_travels_and_adopt_never_does(team, shared):
    create(team, "shop", mirror("mirror.db", adopt=True))
    first = deploy(team, "shop")
    templates.save_template(team.editor, "orders", "shop")

    promoted, rolled_back = promote(team), deploy(team, "shop", 1)
    copy = drafts.create_pipeline(team.editor, "copy", first.proposal.text)
    started = templates.start_from_template(team.editor, "orders", "outlet")

    assert sink_of(first)["adopt"] is True
    for text in (promoted.proposal.text, rolled_back.proposal.text, copy.text, started.text):
        assert to_data(text)["sink"] == mirror("mirror.db")
    assert sink_of(promote(team, mirror("mirror.db", adopt=True)))["adopt"] is True
    assert sink_of(promote(team)) == mirror("mirror.db")


def test_each_deployment_runs_a_spec_that_names_its_environment(team, shared):
    create(team, "shop", mirror("mirror.db"))
    first = deploy(team, "shop")
    with_connection = deploy(team, "shop", None, None, Connection(SOURCE))

    named = [
        to_data(v.proposal.text)["environment"] for v in (first, with_connection, promote(team))
    ]

    assert named == ["development", "development", "production"]


@pytest.mark.parametrize(
    ("sink", "kept"),
    [
        ({"type": "table", "url": "postgresql://db.invalid/dw", "schema": "dev"}, {}),
        ({"type": "table", "url": "sqlite:////srv/mirror.db", "adopt": True}, {}),
        ({"type": "file", "path": "../out.jsonl", "schemas": True}, {"schemas": True}),
        (KAFKA | {"password": {"env": "SECRET_DEV"}, "partitions": 3}, {"partitions": 3}),
        (HOOK | {"headers": {"X-Tenant": "dev"}}, {}),
        ({"type": "python", "call": "a:b", "options": {"index": "dev"}}, {"call": "a:b"}),
    ],
)
def test_a_template_says_how_its_sink_writes_but_not_where(team, sink, kept):
    text = drafts.create_pipeline(team.editor, "shop", json.dumps({"sink": sink})).text
    saved = templates.save_template(team.editor, "new", "shop")
    team.console.store.add_named(tables.templates, "old", description="", text=text, author="a")

    from_old = templates.start_from_template(team.editor, "old", "outlet")

    for each in (saved, from_old):
        assert to_data(each.text)["sink"] == {"type": sink["type"], **kept}


@pytest.mark.parametrize(
    ("sink_in", "table", "is_refused"),
    [
        (lambda folder: mirror(folder / "a"), "orders", True),
        (lambda folder: mirror(folder / "a"), "ORDERS", True),
        (lambda folder: mirror(folder / "a"), "users", False),
        (lambda folder: log(folder / "a"), "users", True),
        (lambda _: KAFKA, "orders", False),
        (lambda _: KAFKA | {"topic": "{table}"}, "orders", True),
        (lambda _: KAFKA | {"topic": "events"}, "users", True),
        (lambda _: REDIS | {"stream": "events"}, "users", True),
        (lambda _: HOOK, "orders", False),
    ],
)
def test_two_pipelines_share_a_server_but_no_table_topic_or_file(
    team, shared, sink_in, table, is_refused
):
    create(team, "shop", sink_in(shared))
    deploy(team, "shop")
    create(team, "outlet", sink_in(shared), table)

    problems = versions.preflight(team.editor, "outlet").problems

    errors = [each.code for each in problems if each.severity == "error"]
    assert errors == ["sink-not-owned"] * is_refused


def test_a_rollback_or_an_approval_takes_no_sink_that_another_has_since_taken(team, shared):
    environments.put_environment(team.admin, "production", needs_approval=True)
    create(team, "shop", log(shared / "a"))
    deploy(team, "shop")
    team.edit({("sink",): log(shared / "b")})
    deploy(team, "shop")
    pending = promote(team, log(shared / "a"))
    create(team, "outlet", log(shared / "a"))
    deploy(team, "outlet")

    with pytest.raises(SpecError, match='"outlet" in development already writes'):
        deploy(team, "shop", 1)
    with pytest.raises(SpecError, match='"outlet" in development already writes'):
        versions.approve(team.expert, "shop", pending.number)


def test_no_action_connects_to_a_mirror_that_the_policy_or_its_secret_does_not_allow(team, shared):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"127.0.0.1:{server.getsockname()[1]}"
        secrets.put_secret(team.admin, "SECRET_OTHER", "a password", ["127.0.0.1:1"])
        sink = {"type": "table", "url": f"postgresql://cdc@{address}/dw"}
        create(team, "shop", sink)

        for hosts, login in [([], {}), ([address], {"password": {"env": "SECRET_OTHER"}})]:
            set_policy(team.admin, Policy(hosts=hosts))
            text = team.edit({("sink",): sink | login}).text
            catalog.test_connection(team.editor, "shop", text)
            catalog.preview_text(team.editor, "shop", text, "public.orders")
            checked = catalog.check_text(team.editor, "shop", text)
            for answer in (checked, versions.preflight(team.editor, "shop")):
                assert "not-allowed" in [each.code for each in answer.problems]

        with pytest.raises(BlockingIOError):
            server.accept()


def test_each_of_several_sinks_has_one_deployment_and_its_steps_travel(team, shared):
    def create_with(name, **sinks):
        create(team, name, log("unused"))
        team.edit({("sink",): None, ("sinks",): sinks}, name)

    steps = {"transforms": [{"type": "Shape", "as": "row"}]}
    create_with("shop", own=log("out.jsonl"), copy=mirror(shared / "a", adopt=True) | steps)
    first = deploy(team, "shop")
    assert {change.sink for change in first.proposal.changes} == {"own", "copy"}
    create_with("outlet", own=log("out.jsonl"), other=mirror(shared / "a"))
    (conflict,) = versions.preflight(team.editor, "outlet").problems
    assert conflict.path == ("sinks", "other")
    assert "already writes orders" in conflict.message

    with pytest.raises(RowtailorError, match="no sink copy in production"):
        promote(team)
    connection = Connection(SOURCE, sinks={"copy": mirror(shared / "b")})
    deploy(team, "shop", 1, "production", connection)
    team.edit({("sinks", "copy", "transforms", 0, "deletes"): "tombstone"})
    promoted = deploy(team, "shop", deploy(team, "shop").number, "production")
    assert to_data(promoted.proposal.text)["sinks"] == {
        "own": log("out.jsonl"),
        "copy": mirror(
            shared / "b", transforms=[steps["transforms"][0] | {"deletes": "tombstone"}]
        ),
    }
    template = templates.save_template(team.editor, "both", "shop").text
    assert str(shared) not in template
    assert "adopt" not in template


def test_a_bucket_is_no_private_sink():
    assert is_private({"type": "parquet", "path": "lake"})
    assert not is_private({"type": "parquet", "path": "s3://lake/changes"})
