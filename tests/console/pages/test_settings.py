"""The admin's pages in Chromium, and what a viewer gets in their place."""

import re

import httpx
from playwright.sync_api import expect

from rowtailor.console.core import accounts, drafts, environments, policy, secrets


def test_an_admin_manages_the_console_and_a_viewer_does_not(team, log_in):
    tab = log_in("admin")
    tab.open("/settings/users")
    tab.click("Add user")
    tab.fill(Name="ines", Password="short")
    tab.click("Add")
    tab.see("This password is too short.")
    tab.fill(Password="a much longer one")
    tab.click("Add")
    tab.click("Remove ines")
    tab.click("Remove")
    expect(tab.control("Remove ines")).to_have_count(0)

    tab.open("/settings/environments")
    tab.click("Add environment")
    tab.fill(Name="staging")
    tab.click("Someone other than the author must approve")
    tab.click("Save")
    expect(tab.control("Change staging")).to_be_visible()
    assert environments.Environment("staging", True) in environments.list_environments(team.admin)

    tab.open("/settings/secrets")
    tab.click("Store a secret")
    tab.fill(Name="SECRET_SALT", Value="coarse pepper")
    tab.click("Store")
    expect(tab.control("Replace SECRET_SALT")).to_be_visible()
    assert secrets.reveal(team.console, "SECRET_SALT") == "coarse pepper"

    tab.open("/settings/policy")
    tab.fill(**{"Lag alert bytes": "soon"})
    tab.click("Save policy")
    tab.see("Write a whole number.", tab.at("policy.lag_alert_bytes"))
    tab.fill(**{"Lag alert bytes": "5000"})
    tab.click("Allows custom steps")
    tab.click("Save policy")
    tab.see("The policy is saved.")
    assert policy.get_policy(team.admin) == policy.Policy(
        lag_alert_bytes=5000, allows_custom_steps=True
    )

    tab.open("/settings/tokens")
    tab.click("New token")
    tab.fill(**{"What it is for": "deploys", "Days until it ends (empty for never)": 0})
    tab.click("Create")
    tab.see("A token lasts 1 to 3,650 days.")
    tab.fill(**{"Days until it ends (empty for never)": ""})
    tab.click("Create")
    tab.see("Never")
    bearer = {"Authorization": f"Bearer {tab.page.get_by_text(re.compile('^rt_')).inner_text()}"}
    me = httpx.URL(tab.page.url).join("/api/v1/me")
    assert httpx.get(me, headers=bearer).json()["name"] == "admin"
    tab.click("Revoke deploys")
    tab.click("Revoke")
    tab.see("No tokens")
    assert httpx.get(me, headers=bearer).status_code == 401

    tab.open("/settings/audit")
    tab.see("SECRET_SALT")
    assert "pepper" not in tab.page.content()

    drafts.create_pipeline(team.editor, "shop")
    viewer = log_in("viewer")
    viewer.see("shop")
    expect(viewer.control("New pipeline")).to_have_count(0)
    settings = (
        f"/settings/{name}" for name in ("users", "environments", "secrets", "policy", "audit")
    )
    for path in (*settings, "/pipelines/shop/edit", "/pipelines/shop/deploy?version=1"):
        viewer.open(path)
        viewer.see("This page needs the role")
    assert viewer.page.goto("/nothing").status == 404
    viewer.see("There is nothing at this address.")
    viewer.open("/")
    viewer.click("Log out")
    viewer.page.wait_for_url("/login")


def test_dialogs_cancel_and_no_form_overwrites_what_it_did_not_show(team, log_in):
    tab = log_in("admin")
    dialog = tab.page.get_by_role("dialog")
    tab.click("Import YAML")
    tab.page.get_by_label("Spec", exact=True).fill("name: pasted")
    tab.page.mouse.click(5, 400)
    tab.try_to_leave()
    expect(tab.page.get_by_label("Spec", exact=True)).to_have_value("name: pasted")
    tab.click("Cancel")
    expect(dialog).to_have_count(0)

    tab.open("/settings/environments")
    tab.click("Add environment")
    tab.fill(Name="production")
    tab.click("Save")
    tab.see("already exists")
    tab.click("Cancel")
    environments.put_environment(team.admin, "development", needs_approval=True)
    tab.click("Change development")
    tab.click("Save")
    tab.see("Someone has changed this")
    assert all(each.needs_approval for each in environments.list_environments(team.admin))

    tab.open("/settings/users")
    accounts.set_role(team.admin, "expert", "viewer")
    tab.click("Change expert")
    tab.see("revokes their tokens")
    tab.click("Save")
    tab.see("Someone has changed this")

    secrets.put_secret(team.editor, "SECRET_A", "old")
    tab.open("/settings/secrets")
    tab.click("Store a secret")
    tab.fill(Name="SECRET_A", Value="new", **{"May be sent to (host:port)": "db.invalid:1"})
    tab.click("Store")
    tab.see("editor stored it for no host.")
    assert secrets.reveal(team.console, "SECRET_A") == "old"
    tab.click("Replace")
    expect(dialog).to_have_count(0)
    assert secrets.load_secrets(team.console)["SECRET_A"].hosts == ["db.invalid:1"]

    tab.open("/settings/policy")
    changed = policy.get_policy(team.admin).model_copy(update={"lag_alert_seconds": 7})
    policy.set_policy(team.admin, changed)
    policy.allow_hosts(team.admin, ["theirs.invalid:1"])
    tab.fill(Hosts="mine.invalid:1")
    tab.fill(**{"Lag alert seconds": 8, "New URL": "https://hook.invalid/x"})
    tab.click("Set webhook")
    tab.see("posted once to hook.invalid")
    tab.try_to_leave()
    tab.click("Save policy")
    tab.see("someone has changed Lag alert seconds to 7")
    tab.click("Save policy")
    tab.see("The policy is saved.")
    stored = policy.get_policy(team.admin)
    assert stored.hosts == ["db.invalid:1", "theirs.invalid:1", "mine.invalid:1"]
    assert stored.lag_alert_seconds == 8

    tab.open("/settings/tokens")
    tab.click("New token")
    tab.fill(**{"What it is for": "deploys"})
    tab.control("Create").dblclick()
    tab.see("Copy this token now.")
    tab.open("/settings/audit?before=abc")
    tab.see("There is nothing at this address.")
    assert len(accounts.list_tokens(team.admin)) == 1
