"""From an empty console to production and back, in Chromium, on a real PostgreSQL."""

import re

import pytest
from playwright.sync_api import expect

from rowtailor.console.core import environments
from tests.support.console import ORDERS
from tests.support.database import fresh_database

MARKUP = "<img src=x onerror=alert(1)>"
RENAME = "transforms[2]"


@pytest.fixture
def production(postgres):
    with fresh_database(postgres) as database:
        database.execute(ORDERS)
        yield database


@pytest.mark.timeout(900)
def test_the_whole_story(production, database, team, log_in):
    database.execute(f"{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL")
    database.execute("INSERT INTO orders VALUES (1, %s, '4000', 42.75), (2, 'a', 'b', 1)", [MARKUP])
    environments.put_environment(team.admin, "development", needs_approval=True)
    environments.put_environment(team.admin, "production", needs_approval=False)
    author, reviewer = log_in("admin"), log_in("editor")

    connect(author, database)
    shape(author)
    deploy_is_blocked_until_fixed(author)
    approve(author, reviewer, version=1)
    events_match(author)
    database.execute("ALTER TABLE orders RENAME email TO mail")
    fix_the_drift(author)
    approve(author, reviewer, version=2)
    database.execute("INSERT INTO orders VALUES (3, 'after@example.com', '4000', 99)")
    author.open("/pipelines/shop/events")
    author.see('"after@example.com"')
    author.see("Events match the preview.")
    author.open("/alerts")
    author.see("All is well")
    author.see("Transform needs attention")

    promote(author, production)
    roll_back(author, team)
    slots = database.execute("SELECT slot_name, database FROM pg_replication_slots")
    assert ("rowtailor_shop_development", database.name) in slots
    assert ("rowtailor_shop_production", production.name) in slots


def give_connection(tab, database, password):
    source = database.source
    tab.fill(Host=source["host"], Port=source["port"], Database=source["database"])
    tab.fill(User=source["user"], Password=password)


def connect(tab, database):
    tab.see("No pipelines yet")
    tab.click("New pipeline")
    tab.fill(Name="shop")
    tab.click("Create")
    tab.arrive("/pipelines/shop/edit*")
    give_connection(tab, database, "not the password")
    tab.click("Test connection")
    expect(tab.card("Source").locator("[data-tone=bad]")).to_contain_text("password")
    tab.fill(Password=database.server.password)
    tab.click("Test connection")
    tab.see("It has 1 table.")
    tab.click("Next: Tables")
    tab.click("public.orders")
    tab.click("Next: Transform")


def shape(tab):
    delivered = tab.page.locator("[data-delivered]")
    expect(delivered).to_contain_text(re.compile('shop.public.orders.*{"id":.*"after"', re.S))
    tab.pick("Decimals", "Exact text")
    tab.click("Add a filter")
    tab.click("Add rule")
    tab.pick("Column", "total")
    replaced = tab.page.get_by_label("Value", exact=True).element_handle()
    tab.pick("Test", "greater than")
    replaced.wait_for_element_state("hidden")
    tab.fill(Value="10")
    tab.click("The row after the change")
    expect(delivered).to_contain_text('"__deleted": "false"')
    expect(delivered).to_contain_text(re.compile(r'"total": "\d+\.\d\d"'))
    tab.click("Delete")
    expect(delivered).to_contain_text('"__deleted": "true"')

    tab.click("Add a field change")
    tab.click(re.compile("^Rename fields"))
    tab.pick("Pick a field", "email")
    tab.fill(**{"New name": "card"})
    tab.see('"card"', tab.at(f"{RENAME}.fields.email").locator("[data-tone=bad]"))
    tab.click("Next: Sink")
    tab.fill(Path="out.jsonl")


def deploy_is_blocked_until_fixed(tab):
    tab.click("Next: Review")
    tab.see("Blocked by preflight.")
    expect(tab.control("Request approval")).to_be_disabled()
    tab.click("Fix", tab.card("Preflight"))
    tab.fill(**{"New name": "contact"})
    expect(tab.page.locator("[data-delivered]")).to_contain_text('"contact"')


def approve(author, reviewer, version):
    author.click("Review")
    author.see("No problems found.")
    author.click("Request approval")
    author.arrive(f"/pipelines/shop/versions/{version}")
    author.see("Awaits approval")
    expect(author.control("Approve")).to_have_count(0)

    reviewer.open("/approvals")
    reviewer.click(f"shop, version {version}")
    consumers = reviewer.card("What changes for consumers")
    expect(consumers).to_contain_text("Additive" if version == 1 else "No changes")
    reviewer.click("Approve")
    reviewer.see("Approved by editor.")


def events_match(tab):
    tab.open("/pipelines/shop/events")
    tab.see("Events match the preview.")
    tab.see("Judged on the last 1 event")
    tab.see(f'"contact": "{MARKUP}"')
    tab.see(re.compile(r"match +value.contact +string"))
    expect(tab.page.locator("img")).to_have_count(0)


def fix_the_drift(tab):
    tab.click("Overview")
    tab.see("Transform needs attention")
    tab.click("Fix")
    tab.arrive("/pipelines/shop/edit?step=transform")
    expect(tab.at(RENAME)).to_have_class(re.compile("targeted"))
    expect(tab.at(RENAME)).to_be_in_viewport()
    tab.see('"email"', tab.at(RENAME).locator("[data-tone=warn]"))
    tab.pick("Field", "mail")
    expect(tab.page.locator("[data-delivered]")).to_contain_text('"contact"')


def promote(tab, production):
    production.execute("ALTER TABLE orders RENAME email TO mail")
    production.execute("INSERT INTO orders VALUES (1, 'live@example.com', '4000', 50)")
    tab.open("/pipelines/shop")
    tab.click("Promote")
    tab.click("To production")
    tab.arrive("/pipelines/shop/deploy*")
    give_connection(tab, production, "not the password")
    tab.click("Review")
    expect(tab.card("Preflight")).to_contain_text("password")
    tab.fill(Password=production.server.password)
    expect(tab.card("Preflight")).to_have_count(0)
    # Trying another sink keeps the source's password.
    tab.pick("Type", "Standard output", tab.at("sink"))
    expect(tab.at("sink.path")).to_have_count(0)
    tab.pick("Type", "File", tab.at("sink"))
    tab.click("Review")
    # Deletes here carry only the key, so the rule cannot judge them.
    tab.see("REPLICA IDENTITY FULL", tab.card("Preflight"))
    expect(tab.control("Promote")).to_be_disabled()
    tab.click("I have read the warnings")
    tab.click("Promote")
    tab.arrive("/pipelines/shop?environment=production")
    tab.see("Running")
    tab.click("Events")
    tab.see('"live@example.com"')


def roll_back(tab, team):
    environments.put_environment(team.admin, "development", needs_approval=False)
    team.edit({("transforms", 2, "fields", "mail"): "address"})
    tab.open("/pipelines/shop/edit?step=review")
    tab.see("Breaking")
    tab.click("Deploy")
    tab.see("Version 4")
    tab.click("Roll back")
    tab.see("Breaking")
    tab.see(re.compile(r"^\+ +mail: contact"))
    tab.click("Roll back")
    tab.see("Version 5")
    tab.click("Versions")
    expect(tab.page.get_by_role("listitem").first).to_contain_text(
        re.compile("Live.*Back to version 2", re.S)
    )
