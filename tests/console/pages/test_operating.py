"""Several sinks, verify and repair, a fix in production, and a schema file, in Chromium."""

import re
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from rowtailor.analysis.schemas import discover_schemas
from rowtailor.console.core import deployments, drafts, environments, recovery, secrets, versions
from rowtailor.console.core.connections import Connection, connection_in
from rowtailor.console.core.console import Instance
from rowtailor.console.core.spec_text import to_data
from rowtailor.formats.schema_file import to_schema_file
from rowtailor.spec.load import validate_spec
from tests.support.console import HERE, ORDERS
from tests.support.pipeline import wait_until


def deploy(team, *which):
    seen = versions.preflight(team.editor, "shop", *which).fingerprint
    return versions.deploy(team.editor, "shop", *which, seen=seen)


def test_two_sinks_are_built_watched_verified_and_repaired(database, team, log_in):
    def in_mirror(sql):
        file = team.console.files(Instance(*HERE)) / "mirror.db"
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as mirror:
            return mirror.execute(sql).fetchall()

    database.execute(f"{ORDERS}; INSERT INTO orders VALUES (1, 'a'), (2, 'b')")
    team.create(database)
    tab = log_in("editor")
    delivered = tab.page.locator("[data-delivered]")
    tab.open("/pipelines/shop/edit?step=sink")
    tab.click("Add another sink")
    tab.fill(Name="copy")
    tab.click("Add")
    copy = tab.card("Sink copy")
    tab.pick("Type", "Tables in a database", copy)
    tab.pick("Kind of database", "SQLite", copy)
    tab.fill(copy, Path="mirror.db")
    tab.click("Transform")
    tab.pick("Steps for", "The sink main")
    tab.click("main has steps of its own")
    tab.click("Add a routing step")
    tab.click(re.compile("^Route"))
    tab.fill(To="orders.{{ record.id }}")
    tab.see("orders.42", delivered)
    tab.pick("For the sink", "copy")
    tab.see("shop.public.orders", delivered)
    tab.click("Review")
    tab.see("sink copy: public.orders")
    tab.click("Deploy")
    tab.see("Running")
    tab.click("Events")
    tab.see("Events match the preview")

    wait_until(lambda: len(in_mirror("SELECT id FROM orders")) == 2)
    in_mirror("UPDATE orders SET contact = 'wrong' WHERE id = 2")
    tab.click("Verify")
    tab.page.get_by_label("Table (all, if empty)").press("Enter")
    tab.see("The mirror differs in 1 row.")
    tab.see("different: id=2")
    tab.see("columns: contact (1)")
    tab.click("Repair")
    tab.click("Repair", tab.page.get_by_role("dialog"))
    tab.see("Asked for the repair of 1 row.")
    wait_until(lambda: in_mirror("SELECT contact FROM orders WHERE id = 2") == [("b",)])

    tab.click("Overview")
    tab.click("Pause")
    tab.see("Paused")
    recovery.resnapshot(team.editor, *HERE, "public.orders", "copy")
    tab.see("public.orders", tab.card("To be read again"))
    tab.open("/pipelines/shop?environment=production")
    tab.see("Not deployed in production")


def test_production_is_mended_in_the_console_and_the_draft_stays(database, team, log_in):
    environments.put_environment(team.admin, "production", needs_approval=False)
    database.execute(f"{ORDERS}; INSERT INTO orders VALUES (1, 'a')")
    draft = team.create(database)
    deploy(team)
    deployments.pause(team.editor, *HERE)
    deploy(team, 1, "production", Connection(connection_in(draft.text).source))
    tab = log_in("editor")
    tab.open("/pipelines/shop/events?environment=production")
    tab.see("Events match the preview.")
    tab.click("Overview")
    database.execute("ALTER TABLE orders RENAME email TO mail")
    tab.click("Fix")
    tab.see("You are editing version 2, which runs in production.")
    tab.pick("Field", "mail")
    tab.see('"contact"', tab.page.locator("[data-delivered]"))
    tab.reload()
    tab.click("Review")
    tab.see("Deploy: production")
    tab.click("Deploy")
    tab.arrive("/pipelines/shop?environment=production")
    fixed = to_data(versions.get_version(team.viewer, "shop", 3).proposal.text)
    assert fixed["transforms"][1]["fields"] == {"mail": "contact"}
    assert drafts.get_draft(team.editor, "shop") == draft

    tab.click("Pause")
    tab.see("Paused")
    database.execute("SELECT pg_drop_replication_slot('rowtailor_shop_production')")
    tab.click("Resume")
    error = tab.card("Last error")
    expect(error).to_contain_text(re.compile(r"At \d{4}.*Use “Start over”", re.S))
    tab.see("Failed")
    tab.click("Start over", error)
    tab.click("Start over", tab.page.get_by_role("dialog"))
    tab.see("Running")
    tab.see("The pipeline has gone on since.")


def test_lake_sinks_are_built_and_their_snapshot_is_watched(database, team, log_in):
    database.execute(f"{ORDERS}; INSERT INTO orders SELECT generate_series(1, 50000); ANALYZE")
    team.create(database)
    team.edit({("source", "snapshot_rows_per_second"): 100})
    tab = log_in("admin")
    tab.open("/pipelines/shop/edit?step=sink")
    tab.pick("Type", "Kafka")
    tab.fill(Brokers="broker.invalid")
    tab.pick("Format", "Avro")
    tab.click("Set Registry")
    tab.fill(URL="https://registry.invalid:8081")
    tab.click("Allow it", tab.at("sink.registry.url"))
    tab.fill(tab.at("sink.registry"), User="cdc", Password="hunter2")
    wait_until(lambda: "SECRET_SHOP_SINK_PASSWORD" in secrets.load_secrets(team.console))
    stored = secrets.load_secrets(team.console)["SECRET_SHOP_SINK_PASSWORD"]
    assert stored.hosts == ["registry.invalid:8081"]

    tab.pick("Type", "Parquet")
    expect(tab.at("sink.brokers")).to_have_count(0)
    tab.fill(Path="log")
    tab.click("Add another sink")
    tab.fill(Name="lake")
    tab.page.keyboard.press("Enter")
    tab.pick("Type", "Iceberg", tab.card("Sink lake"))
    tab.see("current rows", tab.card("Sink lake"))
    tab.fill(tab.card("Sink lake"), Path="lake")
    tab.click("Review")
    tab.see("No problems found.")
    tab.click("Deploy")
    tab.see(re.compile(r"of about 50,000 rows"), tab.card("Snapshot"))
    tab.see("public.orders", tab.card("Snapshot"))
    expect(tab.card("Snapshot").get_by_role("progressbar")).to_be_visible()


def test_an_uploaded_schema_file_gives_a_preview(database, team, log_in):
    database.execute(ORDERS)
    spec = validate_spec({"name": "shop", "source": database.source | {"tables": "public.orders"}})
    content = to_schema_file(discover_schemas(spec))
    team.create(database)
    team.edit({("source", "type"): "sqlserver"})
    tab = log_in("editor")
    tab.open("/pipelines/shop/edit?step=tables")
    for sent, answer in ((b"{}", "This file is not a schema file"), (content, "has 1 table.")):
        with tab.page.expect_file_chooser() as chooser:
            tab.click("Upload a schema file")
        chooser.value.set_files({"name": "a.json", "mimeType": "text/json", "buffer": sent})
        tab.see(answer)
    tab.click("Transform")
    tab.see('"contact"', tab.page.locator("[data-delivered]"))
    tab.fill(**{"New name": "card"})
    tab.click("Review")
    tab.see("checked against the uploaded schema file")
    tab.see("Blocked by preflight.")
