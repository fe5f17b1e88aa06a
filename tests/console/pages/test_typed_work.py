"""No typed work is lost, whatever a hurried user does next."""

import re

import pytest
from playwright.sync_api import expect

from rowtailor.console.core import accounts, deployments, drafts, secrets, tables, versions
from rowtailor.console.core.policy import allow_hosts
from rowtailor.console.core.spec_text import to_data
from rowtailor.demo.postgres import free_port
from tests.support.console import ORDERS, PASSWORD, STEPS
from tests.support.pipeline import wait_until

EDIT = "/pipelines/shop/edit?step="


@pytest.fixture
def shop(database, team):
    database.execute(f"{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL")
    return team.create(database)


def saved(team):
    return to_data(drafts.get_draft(team.editor, "shop").text)


def type_in(tab, label, text):
    tab.page.get_by_label(label, exact=True).press("ControlOrMeta+a")
    tab.page.keyboard.type(text)


def test_what_is_typed_outlasts_next_a_reload_and_the_session(shop, database, team, log_in):
    tab = log_in("editor")
    field = tab.page.get_by_label
    tab.open(f"{EDIT}transform")
    tab.page.get_by_text("Exclude or mask columns").click()
    type_in(tab, "Exclude", "public.orders.card")
    tab.see("Not saved yet")
    tab.click("Next: Sink")
    type_in(tab, "Path", "a/rather/long/path.jsonl")
    # Until then the browser asks before leaving, since a busy server may not have the last keys.
    expect(tab.page.locator("[data-unsaved]")).to_have_count(0)
    tab.reload()
    expect(field("Path", exact=True)).to_have_value("a/rather/long/path.jsonl")
    assert saved(team)["columns"] == {"exclude": ["public.orders.card"]}
    tab.click("Tables")
    type_in(tab, "Captured", "public.more*")
    tab.try_to_leave()
    wait_until(lambda: saved(team)["source"]["tables"] == ["public.orders", "public.more*"])
    tab.reload()

    tab.see("public.more*")
    tab.click("YAML")
    tab.page.locator(".cm-content").press("Control+End")
    tab.page.keyboard.insert_text("like_debezium: [\n# Since the last valid text.")
    tab.see("kept for you alone")
    tab.reload()
    expect(tab.page.locator(".cm-content")).to_contain_text("# Since the last valid text.")
    tab.click("Discard my text")
    tab.click("Discard")
    tab.see("Draft saved")

    wrong_port = free_port()
    allow_hosts(team.admin, [f"{database.server.host}:{wrong_port}"])
    tab.open(f"{EDIT}source")
    tab.fill(Port=wrong_port, Password=database.server.password)
    tab.click("Test connection")
    tab.see(str(wrong_port), tab.card("Source").locator("[data-tone=bad]"))
    tab.fill(Port=database.server.port)
    tab.click("Test connection")
    tab.see("Connected.")
    type_in(tab, "Password", "typed in haste")
    tab.see("Draft saved")
    tab.click("Alerts")
    tab.arrive("/alerts")
    assert (
        secrets.reveal(team.console, saved(team)["source"]["password"]["env"]) == "typed in haste"
    )
    assert len(secrets.list_secrets(team.editor)) == 2

    tab.open(f"{EDIT}sink")
    own = tables.credentials.c.id == team.editor.credential
    team.console.store.execute(tables.credentials.delete().where(~own))
    tab.fill(Path="later.jsonl")
    tab.see("only on this page")
    tab.try_to_leave()
    other = tab.page.context.new_page()
    other.goto("/login")
    other.get_by_label("Name").fill("editor")
    other.get_by_label("Password").fill(PASSWORD)
    other.keyboard.press("Enter")
    tab.see("Draft saved")
    assert saved(team)["sink"]["path"] == "later.jsonl"

    deployments.delete_pipeline(team.editor, "shop")
    new = drafts.create_pipeline(team.editor, "shop")
    tab.fill(Path="over the new one")
    tab.see("was deleted while you were editing it")
    assert drafts.get_draft(team.editor, "shop") == new
    team.console.store.execute(tables.credentials.delete().where(~own))
    tab.click("Log out")
    tab.page.wait_for_url("/login")
    assert accounts.get_me(team.editor).name == "editor"


def test_two_editors_merge_and_a_deploy_ships_what_its_author_saw(shop, team, log_in):
    first, second = log_in("editor"), log_in("expert")
    first.open(f"{EDIT}transform")
    second.open(f"{EDIT}sink")
    second.page.get_by_label("Path", exact=True).focus()
    first.page.get_by_text("Exclude or mask columns").click()
    type_in(first, "Exclude", "public.orders.card")
    first.page.keyboard.press("Tab")
    second.see("editor has changed this spec too.")
    second.fill(Path="theirs.jsonl")
    second.see("Draft saved")
    first.click("Review")
    first.see("This page now has the changes that expert made.")
    first.see("theirs.jsonl", first.card("Spec"))

    second.fill(Path="unseen.jsonl")
    first.see("expert has changed this spec too.")
    first.click("Deploy")
    first.see("Something has changed since that preflight.")
    first.click("Show the changes")
    first.see("unseen.jsonl", first.card("Spec"))
    first.control("Deploy").dblclick()
    first.arrive("/pipelines/shop?environment=development")
    (version,) = versions.list_versions(team.viewer, "shop")
    shipped = to_data(version.proposal.text)
    assert shipped["columns"] == {"exclude": ["public.orders.card"]}
    assert shipped["sink"]["path"] == "unseen.jsonl"

    second.open(f"{EDIT}transform")
    second.page.get_by_label("New name").focus()
    team.edit({("transforms", 1, "fields", "email"): "theirs", ("on_drift",): "warn"})
    second.fill(**{"New name": "mine"})
    expect(
        second.page.get_by_text("You both changed transforms[1].fields.email.")
    ).to_be_in_viewport()
    second.try_to_leave()
    second.reload()
    second.see(re.compile(r"^- +email: theirs"))
    second.click("Load theirs")
    expect(second.page.get_by_label("New name")).to_have_value("theirs")
    second.page.get_by_label("New name").focus()
    team.edit({("transforms", 1, "fields", "email"): "again", ("on_error",): "dead_letter"})
    second.fill(**{"New name": "mine"})
    second.click("Save mine over theirs")
    wait_until(lambda: saved(team)["transforms"][1]["fields"] == {"email": "mine"})
    assert (saved(team)["on_drift"], saved(team)["on_error"]) == ("warn", "dead_letter")


def test_forms_write_what_they_show_and_nothing_else(shop, team, log_in):
    shape = {"type": "Shape", "as": "row", "deletes": "drop"}
    draft = team.edit({("sink",): None, ("transforms",): shape})
    tab = log_in("editor")
    delivered = tab.page.locator("[data-delivered]")
    tab.open(f"{EDIT}sink")
    tab.see("Standard output")
    tab.click("Transform")
    tab.see("Dropped", tab.at("transforms[0]"))
    assert drafts.get_draft(team.editor, "shop") == draft
    tab.click("The full change envelope")
    tab.see('"after"', delivered)
    tab.click("Source", tab.page.get_by_label("Steps"))
    tab.pick("Type", "MySQL")
    tab.click("Transform")
    tab.click("The row after the change")
    tab.click("Source", tab.page.get_by_label("Steps"))
    tab.pick("Type", "PostgreSQL")
    wait_until(lambda: saved(team) == to_data(draft.text) | {"transforms": [shape]})

    fields = [{"path": ["n"], "value": 5}, {"path": ["l"], "value": ["a", "b"]}]
    team.edit({("transforms",): [STEPS[0], {"type": "AddFields", "fields": fields}]})
    tab.open(f"{EDIT}transform")
    values = tab.page.get_by_label("Value", exact=True)
    expect(values.nth(1)).to_have_value("[a, b]")
    values.nth(0).fill("6")
    values.nth(1).fill("[a, b, c]")
    expect(delivered).to_contain_text(re.compile(r'"n": 6,.*"l": \["a","b","c"\]', re.S))

    tab.page.get_by_text("Exclude or mask columns").click()
    tab.pick("Pick a column", "public.orders.card")
    tab.pick("Mask", "Hash")
    tab.fill(Salt="pepper")
    expect(delivered).to_contain_text(re.compile('"card": "[0-9a-f]{64}"'))

    tab.control("Add a filter").dblclick()
    tab.click("Add rule")
    tab.pick("Column", "email", tab.at("transforms[0]"))
    tab.pick("Test", "is not")
    tab.see("This rule has no value.")
    tab.fill(tab.at("transforms[0]"), Value="null")
    rules = [{"column": "email", "is_not": None}]
    wait_until(lambda: saved(team)["transforms"][0] == {"type": "Keep", "rules": rules})
    assert len(saved(team)["transforms"]) == 3
    tab.see("Draft saved")
    tab.page.go_back()
    assert tab.questions == 0
