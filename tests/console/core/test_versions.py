"""From a connection test to a rollback, on a real source. No pipeline runs here."""

import pytest

from rowtailor.console.core import audit, catalog, deployments, drafts, environments, versions
from rowtailor.console.core.connections import Connection
from rowtailor.console.core.errors import Conflict, Denied, NotFound
from rowtailor.console.core.policy import Policy, set_policy
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import RowtailorError, SpecError
from tests.support.console import ORDERS
from tests.support.database import fresh_database

RENAMES = ("transforms", 1, "fields")


def live(team):
    overviews = deployments.list_overviews(team.viewer, "shop")
    return {each.deployment.environment: each.deployment.version for each in overviews}


def test_the_wizard_connects_before_tables_are_chosen_and_previews_an_unsaved_edit(team, shop):
    shop.execute("CREATE TABLE log (line text)")
    text = team.create(shop).text
    unfinished = team.edit({("source", "tables"): None, ("transforms",): [{"type": "Ren"}]}).text

    test = catalog.test_connection(team.editor, "shop", unfinished)
    preview = catalog.preview_text(team.editor, "shop", text, "public.orders", values={"id": "9"})
    checked = catalog.check_text(team.editor, "shop", text.replace("email", "emial"))

    assert test.problems == []
    assert {each.name: each.can_be_captured for each in test.tables} == {
        "public.log": False,
        "public.orders": True,
    }
    assert preview.events[0].key == {"id": 9}
    assert list(preview.events[0].value)[:2] == ["id", "contact"]
    assert checked.tables[0].columns["total"] == "numeric(8,2)"
    assert [(each.code, each.path[:3]) for each in checked.problems] == [
        ("missing-column", RENAMES)
    ]
    with pytest.raises(NotFound):
        catalog.preview_text(team.editor, "shop", text, "public.log")


def test_a_deploy_without_seen_ships_no_one_elses_later_edit(team, shop):
    def change(path):
        draft = drafts.get_draft(team.expert, "shop")
        text = rewrite(draft.text, {("sink", "path"): path})
        drafts.save_draft(team.expert, "shop", text, draft.revision)

    def deployed_path(actor):
        return to_data(versions.deploy(actor, "shop").proposal.text)["sink"]["path"]

    def assert_refused(actor):
        with pytest.raises(Conflict, match="expert has changed the draft"):
            versions.deploy(actor, "shop")

    team.create(shop)
    versions.preflight(team.admin, "shop")
    deployments.delete_pipeline(team.expert, "shop")
    drafts.create_pipeline(team.expert, "shop", team.create(shop, name="other").text)
    change("first")
    for actor in (team.editor, team.admin, team.admin):
        assert_refused(actor)
    versions.preflight(team.admin, "shop")
    assert deployed_path(team.admin) == "first"

    team.edit({("sink", "path"): "mine"})
    change("second")
    assert_refused(team.editor)
    assert deployed_path(team.expert) == "second"
    # A job that deploys whatever the team has drafted has read nothing since its last deploy.
    change("third")
    assert deployed_path(team.admin) == "third"


def test_an_error_blocks_a_deploy_and_a_warning_must_be_seen(team, shop):
    team.create(shop)
    team.edit({RENAMES: {"email": "card"}})
    blocked = versions.preflight(team.editor, "shop")
    assert blocked.is_blocked
    with pytest.raises(SpecError, match="field-clash"):
        versions.deploy(team.editor, "shop", seen=blocked.fingerprint)

    team.edit({RENAMES: {"emial": "contact"}, ("sink",): None})
    warned = versions.preflight(team.editor, "shop")
    assert [each.code for each in warned.problems] == ["missing-column", "events-discarded"]
    for seen in (None, blocked.fingerprint):
        with pytest.raises(Conflict):
            versions.deploy(team.editor, "shop", seen=seen)
    assert versions.list_versions(team.viewer, "shop") == []

    assert versions.deploy(team.editor, "shop", seen=warned.fingerprint).proposal == warned
    assert live(team) == {"development": 1}


def test_a_version_is_reviewed_promoted_approved_and_rolled_back(any_team, shop, postgres):
    team = any_team
    team.create(shop)
    first = versions.deploy(team.editor, "shop", note="First")
    team.edit({RENAMES: {"email": "address"}, ("keys",): {"public.orders": ["id"]}})
    second = versions.deploy(team.expert, "shop")
    assert (second.number, second.author, second.proposal.replaces) == (2, "expert", 1)
    assert "-      email: contact\n+      email: address" in second.proposal.diff
    assert [(each.kind, each.field) for each in second.proposal.changes] == [
        ("breaking", "contact")
    ]
    assert versions.diff_versions(team.viewer, "shop", 2, since=1) == second.proposal.diff

    with fresh_database(postgres) as production:
        production.execute(ORDERS)
        with pytest.raises(RowtailorError, match="no connection in production"):
            versions.deploy(team.editor, "shop", 1, "production")
        connection = Connection(team.connection_to(production))
        asked = versions.deploy(team.editor, "shop", 1, "production", connection)
        assert (asked.status, asked.proposal.origin) == ("pending", "promotion")
        assert versions.list_approvals(team.viewer) == [asked]
        assert live(team) == {"development": 2}
        with pytest.raises(Denied, match="author"):
            versions.approve(team.editor, "shop", asked.number)
        team.edit({RENAMES: {"card": "slipped_in"}})
        approved = versions.approve(team.expert, "shop", asked.number, "Fine")
        assert (approved.reviewer, approved.proposal) == ("expert", asked.proposal)

        again = versions.deploy(team.editor, "shop", 2, "production")
        assert to_data(again.proposal.text)["source"]["database"] == production.name
        assert again.proposal.changes == second.proposal.changes

    back = versions.deploy(team.editor, "shop", 1)
    assert (back.proposal.origin, back.proposal.text) == ("rollback", first.proposal.text)
    assert [each.field for each in back.proposal.changes] == ["address"]
    assert live(team) == {"development": 5, "production": 3}
    assert versions.get_version(team.viewer, "shop", 1) == first
    history = repr((versions.list_versions(team.viewer, "shop"), audit.read_audit_log(team.admin)))
    assert postgres.password not in history


def test_an_approval_holds_only_for_what_was_asked(any_team, shop):
    team = any_team
    team.create(shop, environment="production")
    one, two, three = (versions.deploy(team.editor, "shop").number for _ in range(3))

    versions.reject(team.expert, "shop", one, "No")
    with pytest.raises(Conflict, match="waits for no approval"):
        versions.approve(team.expert, "shop", one)
    with pytest.raises(Conflict, match="never run"):
        versions.deploy(team.editor, "shop", one, "development")
    versions.approve(team.expert, "shop", two)
    with pytest.raises(Conflict, match="Another version went live"):
        versions.approve(team.expert, "shop", three)

    four = versions.deploy(team.editor, "shop").number
    shop.execute("ALTER TABLE orders DROP COLUMN card")
    with pytest.raises(Conflict, match="tables have changed"):
        versions.approve(team.expert, "shop", four)
    set_policy(team.admin, Policy())
    with pytest.raises(SpecError, match="not-allowed"):
        versions.approve(team.expert, "shop", four)
    assert live(team) == {"production": two}
    assert [each.number for each in versions.list_approvals(team.viewer)] == [four, three]


def test_a_draft_cannot_take_another_pipelines_name_or_an_unknown_environment(team, shop):
    team.create(shop)
    text = team.edit({("name",): "other", ("environment",): "../prod"}).text

    problems = catalog.check_text(team.editor, "shop", text).problems

    assert {each.path for each in problems} == {("name",), ("environment",)}
    with pytest.raises(NotFound):
        versions.deploy(team.editor, "shop")


def test_what_is_deployed_is_not_deleted(team, shop):
    team.create(shop)
    versions.deploy(team.editor, "shop")

    for attempt in (
        lambda: deployments.delete_pipeline(team.admin, "shop"),
        lambda: environments.delete_environment(team.admin, "development"),
        lambda: deployments.undeploy(team.admin, "shop", "development"),
    ):
        with pytest.raises(Conflict):
            attempt()
    assert drafts.get_draft(team.viewer, "shop").revision == 1
