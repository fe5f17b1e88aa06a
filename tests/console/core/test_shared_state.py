"""What several people share: drafts, secrets, environments, the webhook and the audit log."""

import json
import sqlite3
from contextlib import closing, suppress

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine, text

from rowtailor.console.core import (
    accounts,
    alerts,
    audit,
    deployments,
    drafts,
    edits,
    environments,
    secrets,
    store,
    tables,
    versions,
)
from rowtailor.console.core.console import Instance
from rowtailor.console.core.errors import Conflict, NotLoggedIn, RateLimited
from rowtailor.console.core.policy import get_policy
from tests.support.console import PASSWORD, staffed_console, url_of
from tests.support.http import receiving


def create_from_file(team, **spec):
    record = {"op": "c", "after": {"id": 1}, "source": {"schema": "public", "table": "orders"}}
    for environment in ("development", "production"):
        (folder := team.console.files(Instance("shop", environment))).mkdir(parents=True)
        (folder / "in.jsonl").write_text(json.dumps({"key": {"id": 1}, "value": record}) + "\n")
    spec |= {"source": {"type": "file", "paths": "in.jsonl"}, "sink": {"type": "file", "path": "1"}}
    drafts.create_pipeline(team.editor, "shop", json.dumps(spec))


def deploy(team, **which):
    seen = versions.preflight(team.editor, "shop", **which).fingerprint
    return versions.deploy(team.editor, "shop", **which, seen=seen)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_database_of_0002_is_migrated_with_its_drafts(kind, tmp_path, database):
    url = url_of(database) if kind == "postgresql" else f"sqlite:///{tmp_path}/old.db"
    engine, config = create_engine(url.replace("postgresql:", "postgresql+psycopg:")), Config()
    config.set_main_option("script_location", str(store._MIGRATIONS))
    with engine.begin() as config.attributes["connection"]:
        command.upgrade(config, "0002")
        row = "('shop', 'name: shop', 7, 'ines', '2025-03-09 14:30:15')"
        config.attributes["connection"].execute(text(f"INSERT INTO pipelines VALUES {row}"))
    engine.dispose()

    with staffed_console(tmp_path / "console", url) as team:
        old = drafts.get_draft(team.editor, "shop")
        assert (old.text, old.revision, old.author) == ("name: shop", 7, "ines")
        assert drafts.save_draft(team.editor, "shop", "name: shop\n", 7, old.id).revision == 8
        edits.keep_edit(team.editor, "shop", old.text, "[")
        assert edits.get_edit(team.editor, "shop").text == "["


def test_a_new_pipeline_of_an_old_name_takes_no_edit_of_the_old_one(team):
    old = drafts.create_pipeline(team.editor, "shop")
    edits.keep_edit(team.editor, "shop", old.text, "password: [hunter2")
    assert edits.get_edit(team.admin, "shop") is None
    with closing(sqlite3.connect(team.console.folder / "console.db")) as database:
        assert "hunter2" not in str(database.execute("SELECT * FROM edits").fetchall())

    deployments.delete_pipeline(team.editor, "shop")
    new = drafts.create_pipeline(team.editor, "shop")
    with pytest.raises(Conflict, match="was deleted"):
        drafts.save_draft(team.editor, "shop", "name: shop", old.revision, old.id)
    assert drafts.get_draft(team.editor, "shop") == new
    assert edits.get_edit(team.editor, "shop") is None


def test_a_typed_secret_replaces_only_ones_own_that_no_version_names(team):
    def add(actor, value):
        return secrets.add_secret(actor, "SECRET_A", value, replaces="SECRET_A").name

    assert [add(team.editor, "pep"), add(team.editor, "pepper")] == ["SECRET_A"] * 2
    assert add(team.admin, "other") == "SECRET_A_2"
    create_from_file(team, columns={"salt": {"env": "SECRET_A"}})
    deploy(team)
    assert add(team.editor, "later") == "SECRET_A_3"
    assert secrets.reveal(team.console, "SECRET_A") == "pepper"
    secrets.add_secret(team.admin, "SECRET_B", "hunter2", ["half.typ:5432"])
    assert get_policy(team.admin).hosts == []


def test_each_rollback_goes_one_version_further_back(team):
    def previous():
        return deployments.list_overviews(team.viewer, "shop")[0].deployment.previous_version

    create_from_file(team)
    for path in "123":
        team.edit({("sink", "path"): path})
        deploy(team)
    assert [deploy(team, version=previous()).proposal.from_version for _ in range(2)] == [2, 1]
    assert previous() is None


def test_an_environment_is_added_once_and_its_requests_go_with_it(team):
    with pytest.raises(Conflict, match="already exists"):
        environments.add_environment(team.admin, "production", needs_approval=False)
    create_from_file(team, environment="production")
    assert deploy(team) == versions.list_approvals(team.viewer)[0]

    environments.delete_environment(team.admin, "production")
    assert versions.list_approvals(team.viewer) == []
    assert versions.get_version(team.viewer, "shop", 1).status == "rejected"


def test_a_webhooks_failure_is_shown_and_a_repeat_has_the_same_id(team):
    drafts.create_pipeline(team.editor, "shop")
    row = {"pipeline": "shop", "environment": "development", "message": "", "problems": []}
    for kind in ("lagging", "stopped"):
        team.console.store.add(tables.alerts, **row, kind=kind)
    with receiving() as receiver:
        alerts.set_webhook(team.admin, receiver.url)
        receiver.answer = lambda _: 503
        alerts.send_new_alerts(team.console)
        assert "503" in alerts.get_webhook(team.admin).error
        receiver.answer = lambda _: 200
        alerts.send_new_alerts(team.console)

    first, other, again, _ = (json.loads(each.body)["delivery_id"] for each in receiver.requests)
    assert first == again == receiver.requests[0].headers["Idempotency-Key"] != other
    assert alerts.get_webhook(team.admin).error is None


def test_the_audit_log_is_complete_and_true(team, client):
    def news():
        entries = audit.read_audit_log(team.admin)[::-1]
        fresh, seen[:] = entries[len(seen) :], entries
        return [(each.action, each.outcome, each.details) for each in fresh]

    create_from_file(team)
    seen = []
    news()
    for path in "234":
        team.edit({("sink", "path"): path})
    deploy(team)
    deployed = {"pipeline": "shop", "environment": "development", "version": 1}
    assert news() == [
        ("save_draft", "done", {"pipeline": "shop"}),
        ("deploy", "done", deployed | {"status": "deployed"}),
    ]

    token = accounts.create_token(team.viewer, "ci")
    accounts.revoke_token(team.viewer, token.id)
    assert [details["token_id"] for *_, details in news()] == [token.id] * 2
    for _ in range(3):
        client.get("/api/v1/me", headers={"Authorization": f"Bearer {token.token}"})
    accounts.change_password(team.viewer, PASSWORD, "another long password")
    assert [each[:2] for each in news()] == [
        ("use_token", "denied"),
        ("check_password", "done"),
        ("change_password", "done"),
    ]
    for _ in range(7):
        with suppress(NotLoggedIn, RateLimited):
            accounts.log_in(team.console, "expert", "wrong")
    assert [each[0] for each in news()] == [*["log_in"] * 5, "log_in_too_soon"]
