"""The pages on routes and on an outbox."""

from tests.manual.page import follows
from tests.support.debian import ensure_program


@follows("docs/routing.md")
def test_routing(page, shop):
    ensure_program("sqlite3")
    for name, total in (("a", 10), ("b", 20)):
        shop.execute(
            f"CREATE SCHEMA tenant_{name};"
            f" CREATE TABLE tenant_{name}.invoices (id int PRIMARY KEY, total int);"
            f" INSERT INTO tenant_{name}.invoices VALUES (1, {total})"
        )
    page.write("tenants.yaml", page.take("yaml"))
    page.run("rowtailor run")
    page.run_console("sqlite3")

    shop.execute(
        "CREATE TABLE readings (id int PRIMARY KEY); INSERT INTO readings VALUES (1);"
        "CREATE TABLE readings_1 (PRIMARY KEY (id)) INHERITS (readings);"
        "INSERT INTO readings_1 VALUES (1)"
    )
    page.write("sensors.yaml", page.take("yaml"))
    page.shell("rowtailor run sensors.yaml --until-caught-up")
    merged = page.shell('sqlite3 sensors.db "SELECT child, id FROM all_readings ORDER BY 1"')
    assert merged.stdout.split() == ["readings|1", "readings_1|1"]

    shop.execute("ALTER TABLE orders ADD region text")
    page.write("regions.yaml", page.take("yaml"))
    refusal, sql = page.shell("rowtailor check regions.yaml", status=1), page.take("sql")
    assert sql.strip() in refusal.stdout + refusal.stderr
    shop.execute(sql)
    shown = page.run("rowtailor preview").stdout
    assert 0 < shown.index("delete to orders.eu") < shown.index("insert to orders.us")


@follows("docs/outbox.md")
def test_outbox(page, shop):
    shop.execute(page.take("sql"))
    page.write("events.yaml", page.take("yaml"))
    page.run("rowtailor run")
    shop.execute(page.take("sql"))
    page.run_console("rowtailor run")
