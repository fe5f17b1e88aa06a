"""A mirror and hidden columns, from the wizard to a promotion."""

from playwright.sync_api import expect

from rowtailor.console.core import drafts, environments, versions
from rowtailor.console.core.spec_text import to_data
from tests.support.console import ORDERS
from tests.support.database import fresh_database
from tests.support.pipeline import wait_until


def fill_in(tab, place, database):
    source = database.source
    keys = ("host", "port", "database", "user", "password")
    for key in keys:
        tab.at(f"{place}.{key}").locator("input").fill(str(source[key]))


def rows_in(mirror, table):
    exists = mirror.execute("SELECT to_regclass(%s)", [table])[0][0]
    return exists and mirror.execute(f"SELECT id, contact FROM {table}")


def test_a_promotion_asks_for_its_own_mirror(postgres, database, team, log_in):
    environments.put_environment(team.admin, "production", needs_approval=False)
    database.execute(f"{ORDERS}; INSERT INTO orders VALUES (1, 'dev@example.com', '4111')")
    team.create(database)
    with fresh_database(postgres) as production, fresh_database(postgres) as mirror:
        production.execute(f"{ORDERS}; INSERT INTO orders VALUES (2, 'live@example.com', '4111')")
        tab = log_in("editor")
        tab.open("/pipelines/shop/edit?step=transform")
        tab.page.get_by_text("Exclude or mask columns").click()
        tab.see('"card"', tab.page.locator("[data-delivered]"))
        tab.page.get_by_label("Include only").click()
        for column in ("id", "email"):
            tab.page.get_by_role("option", name=f"public.orders.{column}").click()
        tab.page.keyboard.press("Escape")
        expect(tab.page.locator("[data-delivered]")).not_to_contain_text('"card"')
        tab.click("Next: Sink")
        tab.pick("Type", "Tables in a database")
        tab.pick("Kind of database", "PostgreSQL")
        fill_in(tab, "sink", mirror)
        tab.at("sink").get_by_text("More options").click()
        tab.fill(Schema="dev")
        tab.click("Adopt tables that are not its own")
        tab.click("Next: Review")
        tab.see("No problems found.")
        tab.click("Deploy")
        tab.arrive("/pipelines/shop?environment=development")
        assert to_data(drafts.get_draft(team.editor, "shop").text)["sink"]["adopt"] is True
        wait_until(lambda: rows_in(mirror, "dev.orders"), step_s=0.1)

        tab.open("/pipelines/shop/deploy?version=1&environment=production")
        for label in ("Host", "Database", "Schema"):
            expect(tab.at("sink").get_by_label(label, exact=True)).to_have_value("")
        fill_in(tab, "source", production)
        fill_in(tab, "sink", mirror)
        tab.at("sink").get_by_text("More options").click()
        expect(tab.control("Adopt tables that are not its own")).not_to_be_checked()
        tab.fill(Schema="dev")
        tab.click("Review")
        tab.see('"shop" in development already writes orders there.', tab.card("Preflight"))
        expect(tab.control("Promote")).to_be_disabled()
        tab.fill(Schema="live")
        tab.click("Review")
        tab.see("No problems found.")
        tab.click("Promote")
        tab.arrive("/pipelines/shop?environment=production")

        live = wait_until(lambda: rows_in(mirror, "live.orders"), step_s=0.1)
        assert live == [(2, "live@example.com")]
        assert rows_in(mirror, "dev.orders") == [(1, "dev@example.com")]
        assert "adopt" not in versions.get_version(team.viewer, "shop", 2).proposal.text
