"""The pages that take a reader from a clone to a first pipeline."""

import json
import shutil
import sysconfig
from configparser import ConfigParser
from pathlib import Path

import pytest

from rowtailor.demo.postgres import throwaway_postgres
from rowtailor.spec.load import load_spec
from tests.manual.page import ROOT, follows, to_events
from tests.manual.shop import PASSWORD, SALE, SPEC, open_shop, saved_sale, values_of
from tests.support.database import Database
from tests.support.debian import ensure_program


@pytest.fixture
def clone(page, tmp_path):
    """The page's folder as a clone. pip finds the dependencies there already, which saves minutes.

    tests/install has them installed from nothing.
    """
    shutil.copytree(ROOT / "src", page.folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "Makefile"):
        shutil.copy(ROOT / name, page.folder)
    (libraries := tmp_path / "libraries").mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "rowtailor" not in path.name and path.name.partition("-")[0] != "pip":
            (libraries / path.name).symlink_to(path)
    page.variables["PYTHONPATH"] = str(libraries)


@pytest.fixture
def unprepared_server():
    """As PostgreSQL is when it has just been installed, but for an ordinary user."""
    with throwaway_postgres({"fsync": "off"}) as server:
        del server.settings["wal_level"]
        server.restart()
        Database(server, "postgres").execute(f"CREATE ROLE shop_owner LOGIN PASSWORD '{PASSWORD}'")
        yield server


@follows("README.md")
def test_readme(page, clone, unprepared_server):
    server = unprepared_server
    page.put_on_path(server.bin_dir)
    page.run("make setup")
    assert '"__op":"d"' in page.run("make demo").stdout
    page.run("activate")
    assert page.shell("command -v rowtailor").stdout == f"{page.folder}/.venv/bin/rowtailor\n"

    shop = open_shop(page, server, "shop_owner")
    shop.execute(SALE)
    answers = ["localhost", server.port, "shop", "shop_owner", PASSWORD, ""]
    sql = page.run(
        "rowtailor init", status=1, typed="".join(f"{each}\n" for each in answers)
    ).stdout
    page.variables["PGPASSWORD"] = server.password
    psql = f"psql -h {server.host} -p {server.port} -U {server.user} -v ON_ERROR_STOP=1 shop"
    page.shell(psql, typed=f"SET ROLE NONE;\n{sql}")
    server.restart()
    page.stand_ins["PASSWORD=..."] = f"PASSWORD={PASSWORD}"
    page.run("export SHOP_PASSWORD")
    assert "Delivered: insert." in page.run("rowtailor preview").stdout
    assert page.run("rowtailor check").stderr == "No problems found.\n"
    with page.running(page.take("sh", "rowtailor run")) as wait_for:
        wait_for('"total":"42.75".*"__op":"r"')
        shop.execute("DELETE FROM orders")
        wait_for('"__op":"d"')
        assert "being read" in page.run("rowtailor status").stdout
    page.run("rowtailor reset", typed="y\n")
    assert shop.execute("SELECT slot_name FROM pg_replication_slots") == []

    page.write("shop.yaml", page.take("yaml"))
    page.write("raw.yaml", SPEC.replace("shop", "raw", 1) + "sink: {type: stdout, schemas: true}")
    sent, delivered = json.loads(page.take("json")), json.loads(page.take("json"))
    assert page.catch_up() == page.catch_up("raw.yaml") == []
    shop.execute(SALE)
    assert page.catch_up() == [delivered]
    (event,) = page.catch_up("raw.yaml")
    assert event["value"]["payload"]["after"] == sent
    page.write("events.jsonl", json.dumps(event))
    assert values_of(to_events(page.run("rowtailor apply").stdout)) == [delivered["value"]]


@follows("docs/quickstart.md")
def test_quickstart(page, shop):
    ensure_program("sqlite3")
    page.put_on_path(shop.server.bin_dir)
    shop.execute("DROP TABLE orders")
    page.stand_ins["user:password"] = f"cdc:{PASSWORD}"
    page.run("export SHOP_URL")
    shop.execute(page.take("sql"))
    page.write("shop.yaml", page.take("yaml"))
    assert "Delivered: insert." in page.run("rowtailor preview").stdout
    assert page.run("rowtailor check").stderr == "No problems found.\n"
    page.run_console("rowtailor run")
    page.run("psql")
    page.run_console("rowtailor run")

    page.write("shop.yaml", page.read("shop.yaml").partition("transforms:")[0] + page.take("yaml"))
    page.run("rowtailor reset")
    page.run("rowtailor run")
    page.run_console("sqlite3")
    page.run_console("rowtailor verify")
    page.run("rowtailor reset")
    assert shop.execute("SELECT slot_name FROM pg_replication_slots") == []


@follows("docs/install.md")
def test_install(page, clone, tmp_path):
    page.shell(
        "git init && git add . && git -c user.name=a -c user.email=a@example.com commit -m a"
    )
    page.stand_ins = {
        "git+URL": f"git+file://localhost{page.folder}",
        **{f"{parent}/rowtailor": tmp_path / parent[1:] for parent in ("/opt", "/etc", "/var/lib")},
        "%i": "shop",
    }
    page.run("-m venv")
    for words in ("in a clone", "with extras", "with no clone"):
        for installed in tmp_path.glob("opt/lib/*/site-packages/rowtailor*"):
            shutil.rmtree(installed)
        assert "Successfully installed rowtailor-" in page.run(words).stdout

    unit = ConfigParser(interpolation=None)
    unit.read_string(page.take("ini"))
    page.write("../etc/events.jsonl", saved_sale())
    page.write("../etc/shop.yaml", "name: shop\nsource: {type: file, paths: events.jsonl}")
    assert len(to_events(page.shell(unit["Service"]["ExecStart"]).stdout)) == 1
    assert (tmp_path / "var/lib/shop/state.json").exists()


@follows("docs/postgres.md")
def test_postgres(page, unprepared_server):
    server = unprepared_server
    admin, shop = Database(server, "postgres"), open_shop(page, server, "shop_owner")
    admin.execute("REVOKE CREATE ON DATABASE shop FROM shop_owner")
    shop.execute(f"{SALE}; CREATE TABLE audit_log (what text)")
    page.write("shop.yaml", SPEC.replace("public.orders", "public.*"))

    def problems():
        return page.shell("rowtailor check shop.yaml", status=1).stderr

    assert "wal_level" in problems()
    admin.execute(page.take("sql", "wal_level"))
    server.restart()
    assert "REPLICATION" in problems()
    admin.execute(page.take("sql", "ALTER ROLE shop_owner"))
    assert "has no replica identity" in page.shell("rowtailor check shop.yaml").stderr
    shop.execute(page.take("sql", "REPLICA IDENTITY FULL"))
    with page.running("rowtailor run shop.yaml") as wait_for:
        wait_for("Streaming from")
        shop.execute("INSERT INTO audit_log VALUES ('streamed')")
        wait_for("streamed")
        page.run_console("rowtailor status")

    admin.execute("ALTER DATABASE shop RESET role")
    page.stand_ins["'...'"] = f"'{PASSWORD}'"
    shop.execute(page.take("sql", "CREATE ROLE cdc"))
    shop.execute(page.take("sql", "pg_create_logical_replication_slot"))
    page.variables["SHOP_URL"] = page.variables["SHOP_URL"].replace("shop_owner", "cdc")
    named = SPEC.replace("tables:", "publication: shop, slot: shop, tables:")
    page.write("other/shop.yaml", named)
    shop.execute("DELETE FROM orders")
    assert page.catch_up("other/shop.yaml")[-1]["key"] == {"id": 7}


@follows("docs/spec.md")
def test_spec(page, shop):
    shop.execute("""
        ALTER TABLE orders ADD internal_note text;
        INSERT INTO orders VALUES (1, 'a@example.com', '4000', 120, NULL, 'x');
        INSERT INTO orders (id, total) VALUES (2, 5);
        CREATE TABLE audit_log (actor text, at int);
        ALTER TABLE audit_log REPLICA IDENTITY FULL;
        INSERT INTO audit_log VALUES ('kim', 9);
    """)
    page.variables["SHOP_PASSWORD"] = PASSWORD
    page.write("salt.txt", "pepper\n")
    page.write("shop.yaml", page.take("yaml", "version: 1"))
    page.catch_up()
    audited, order = to_events(page.read("out/shop.jsonl"))
    assert audited["key"] == {"actor": "kim", "at": 9}
    assert len(order["value"].pop("card")) == 64
    assert order["value"] == {
        "id": 1,
        "contact": "a@example.com",
        "total": "120.00",
        "ship_on": None,
        "__deleted": "false",
        "__op": "r",
        "__table": "orders",
    }

    page.write("stages.yaml", page.take("yaml", "environments:"))
    sinks = [load_spec(page.folder / "stages.yaml", env=n).sink for n in ("dev", "production")]
    assert [sink.type for sink in sinks] == ["file", "table"]

    for words, typed in [("rowtailor init", f"{page.variables['SHOP_URL']}\n\n"), ("--url", "")]:
        (page.folder / "shop.yaml").unlink()
        assert "It passes `check`" in page.run(words, typed=typed).stderr


@follows("examples/README.md")
def test_examples(page, shop):
    """tests/test_examples.py runs the pipelines of its table."""
    shop.execute("DROP TABLE orders")
    shutil.copy(ROOT / "examples/shop.sql", page.folder)
    page.put_on_path(shop.server.bin_dir)
    page.stand_ins["user:password"] = f"cdc:{PASSWORD}"
    page.run("export SHOP_URL")
    page.run("psql")
    assert shop.execute("SELECT id FROM customers") == [(1,)]
