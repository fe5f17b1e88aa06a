"""The pages on checking a pipeline and keeping it going."""

import json

import httpx

from rowtailor.demo.postgres import free_port
from tests.manual.page import assert_shows, follows, to_events
from tests.manual.shop import AS_ROWS, SALE, SOURCE, SPEC, values_of
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.debian import ensure_program


@follows("docs/preview-and-check.md")
def test_preview_and_check(page, shop):
    shop.execute(
        "DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY, email text, note text)"
    )
    page.write("shop.yaml", SPEC)
    page.run("rowtailor discover")
    assert json.loads(page.read("schemas.json")) == json.loads(page.take("json"))
    assert page.run("rowtailor check").stderr == "No problems found.\n"

    spec = page.take("yaml")
    page.write("shop.yaml", spec)
    page.run_console("rowtailor preview")
    page.write("shop.yaml", spec.replace("email", "emial"))
    checked = page.shell("rowtailor check shop.yaml --schemas schemas.json")
    assert_shows(page.take("text") + "1 warning.\n", checked.stderr)


@follows("docs/ci.md")
def test_ci(page, shop):
    ensure_program("jq")
    shop.execute(
        "DROP TABLE orders; CREATE TABLE orders (id int PRIMARY KEY, status text, email text)"
    )
    shop.execute("ALTER TABLE orders REPLICA IDENTITY FULL")
    spec = page.take("yaml")
    page.write("shop.yaml", spec.replace("{email: contact}", "{email: mail}"))
    assert_shows(page.take("text"), page.shell("rowtailor test shop.yaml", status=1).stdout)
    page.shell(
        "git init && git add . && git -c user.name=a -c user.email=a@example.com commit -m a"
    )
    page.shell("git update-ref refs/remotes/origin/main HEAD")

    page.write("shop.yaml", spec + SOURCE)
    for words in ("discover shop.yaml", "> report.json", "jq -e", "git show", "rowtailor check"):
        page.run(words)
    assert page.run("rowtailor test").stdout.endswith("2 passed, 0 failed.\n")
    page.run("review old.yaml", status=1)
    assert "| **Breaking** | public.orders | mail |" in page.read("review.md")

    shop.execute("ALTER TABLE orders RENAME email TO address")
    page.write("scratch.yaml", SPEC)
    page.run("discover scratch.yaml")
    assert '"address"' in page.run("--new-schemas", status=1).stdout
    page.run("rowtailor schema")
    assert "transforms" in json.loads(page.read("rowtailor.schema.json"))["properties"]


@follows("docs/schema-changes.md")
def test_schema_changes(page, shop):
    page.write("shop.yaml", page.take("yaml"))
    shop.execute("CREATE TABLE paints (id int PRIMARY KEY, colour text)")
    page.catch_up()
    shop.execute("ALTER TABLE paints RENAME colour TO shade; INSERT INTO paints VALUES (2, 'red')")
    stopped = page.shell("rowtailor run shop.yaml", status=1)
    assert_shows("...\n" + page.take("text"), stopped.stderr)


@follows("docs/hiding.md")
def test_hiding(page, shop):
    page.write("shop.yaml", page.take("yaml"))
    page.variables["SHOP_SALT"] = "pepper"
    shop.execute("""
        CREATE TABLE people (id int PRIMARY KEY, ssn text, phone text);
        CREATE TABLE visits (id int PRIMARY KEY, at int, note text);
        INSERT INTO people VALUES (1, 'private', 'private');
        INSERT INTO visits VALUES (1, 9, 'private')
    """)
    printed = page.shell("rowtailor run shop.yaml --until-caught-up").stdout
    assert (len(printed.splitlines()), "private" in printed) == (2, False)
    shop.execute("ALTER TABLE people RENAME ssn TO tax_id")
    stopped = page.shell("rowtailor run shop.yaml", status=1)
    assert page.take("text") in stopped.stderr


@follows("docs/operations.md")
def test_operations(page, shop):
    shop.execute(SALE)
    page.write("shop.yaml", SPEC)
    page.catch_up()
    with page.running("rowtailor run shop.yaml") as wait_for:
        wait_for("Streaming from")
        page.run("globs work")
        wait_for('"op":"r"')
        page.run("--where")
        wait_for('"snapshot":"incremental"')


@follows("docs/on-call.md")
def test_on_call(page, shop):
    page.write("shop.yaml", SPEC)
    page.stand_ins["9464"] = port = free_port()
    with page.running(page.take("sh", "--metrics-port")) as wait_for:
        logged = json.loads(wait_for(r".*Streaming from.*\n")[0])
        assert list(logged) == ["time", "level", "logger", "message"]
        assert httpx.get(f"http://127.0.0.1:{port}/readyz").json() == {"status": "ok", "away": []}
        assert "rowtailor_pipeline_info" in httpx.get(f"http://127.0.0.1:{port}/metrics").text


@follows("docs/dead-letters.md")
def test_dead_letters(page, shop):
    shop.execute("INSERT INTO orders (id, card) VALUES (1, 'one'), (2, 'two'), (3, '3')")
    cast = AS_ROWS.replace("row}", "row}, {type: CastFields, fields: {card: integer}}")
    page.write("shop.yaml", SPEC + cast + page.take("yaml"))
    assert [row["id"] for row in values_of(page.catch_up())] == [3]

    first, second = (line.split()[0] for line in page.run(" list ").stdout.splitlines())
    page.stand_ins = {"[ID...]": first, "ID...": second, "ID": first}
    assert json.loads(page.run(" show ").stdout)["event"]["key"] == {"id": 1}
    page.write("shop.yaml", SPEC + AS_ROWS)
    assert [row["card"] for row in values_of(to_events(page.run(" replay ").stdout))] == ["one"]
    assert page.run(" discard ").stderr == "Discarded 1 dead letter.\n"


@follows("docs/failover.md")
def test_failover(page, database):
    server = database.server
    database.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (7)")
    page.stand_ins = {
        "db1.example.com": f"{server.host}:{free_port()}",
        "db2.example.com:5433": f"{server.host}:{server.port}",
        "database: shop": f"database: {database.name}",
        "user: cdc": f"user: {server.user}",
    }
    page.variables["SHOP_PASSWORD"] = server.password
    page.write("shop.yaml", page.take("yaml"))
    assert "warning[unsafe-failover]" in page.run("rowtailor check").stderr
    page.catch_up()
    assert SqliteMirror(page.folder / "mirror.db").tuples("orders") == [(7,)]
