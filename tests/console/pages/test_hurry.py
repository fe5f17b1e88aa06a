"""A hurried user follows an alert's advice without leaving the console, in Chromium."""

import re

from playwright.sync_api import expect

from rowtailor.console.core import drafts, policy, versions
from rowtailor.console.core.spec_text import to_data
from tests.support.console import ORDERS, STEPS
from tests.support.http import receiving


def test_a_table_that_is_set_aside_is_left_out_from_its_alert(database, team, log_in):
    database.execute(f"{ORDERS}; CREATE TABLE logs (line text)")
    team.create(database, transforms=STEPS[:1])
    team.edit({("source", "tables"): ["public.*"]})
    versions.deploy(team.editor, "shop", seen=versions.preflight(team.editor, "shop").fingerprint)
    tab = log_in("admin")
    tab.open("/pipelines/shop")
    tab.see("public.logs", tab.card("Tables that are set aside"))
    tab.click("Choose the tables")
    tab.arrive("/pipelines/shop/edit?step=tables*")
    tab.click("public.logs")
    tab.see("public.logs", tab.at("source.exclude_tables"))
    tab.reload()
    expect(tab.control("public.orders")).to_be_checked()
    expect(tab.control("public.logs")).not_to_be_checked()

    tab.click("Next: Transform")
    tab.click("Add a routing step")
    tab.control(re.compile("^Route")).dblclick()
    tab.fill(To="all")
    tab.click("Next: Sink")
    tab.pick("Type", "HTTP")
    with receiving() as receiver:
        tab.fill(URL=receiver.url)
        tab.click("Review")
        note = tab.page.get_by_label("Note for the history")
        note.fill("Without the logs")
        tab.click("Allow it", tab.card("Preflight"))
        tab.see("No problems found.")
        tab.click("Deploy")
        tab.arrive("/pipelines/shop?environment=development")
        tab.see("Running")
        expect(tab.page.get_by_text("public.logs")).to_have_count(0)

    spec = to_data(drafts.get_draft(team.editor, "shop").text)
    assert spec["source"]["exclude_tables"] == ["public.logs"]
    assert [step["type"] for step in spec["transforms"]] == ["Route", "Shape"]
    assert versions.get_version(team.viewer, "shop", 2).note == "Without the logs"
    assert f"127.0.0.1:{receiver.server_port}" in policy.get_policy(team.admin).hosts
