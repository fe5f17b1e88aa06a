"""The guide to copying a database."""

from tests.manual.page import ROOT, assert_shows, follows
from tests.manual.shop import SALE
from tests.support.debian import ensure_program
from tests.support.opensearch import throwaway_opensearch


@follows("docs/copy-and-prove.md")
def test_copy_and_prove(page, shop):
    for program in ("jq", "sqlite3"):
        ensure_program(program)
    shop.execute("DROP TABLE orders;" + (ROOT / "examples" / "shop.sql").read_text())
    page.write("shop.yaml", page.take("yaml"))
    for words in ("export", "rowtailor check", "rowtailor run"):
        page.run(words)
    page.run_console("rowtailor verify")

    page.run("sqlite3")
    command, _, shown = page.take("console").partition("\n")
    assert_shows(shown, page.shell(command.removeprefix("$ "), status=1).stdout)
    assert "Removed 1 extra row" in page.run("--repair").stderr
    assert page.run("rowtailor verify").stdout.count("equal") == 2
    for words in ("rowtailor run", "proof.json", "jq -e", "rowtailor reset"):
        page.run(words)


@follows("docs/history.md")
def test_history_tables(page, shop):
    ensure_program("sqlite3")
    shop.execute("DROP TABLE orders;" + (ROOT / "examples" / "shop.sql").read_text())
    page.write("shop.yaml", page.take("yaml"))
    for words in ("rowtailor run", "psql", "rowtailor run"):
        page.run(words)
    page.run_console("sqlite3")


@follows("docs/several-sinks.md")
def test_several_sinks(page, shop):
    page.write("shop.yaml", page.take("yaml"))
    for command in ("check", "preview", "run"):
        page.run(f"rowtailor {command}")
    assert "in copy:" in page.run("rowtailor verify").stdout
    assert "Asked for a snapshot" in page.run("rowtailor resnapshot").stderr
    assert "slowest sink" in page.run("rowtailor status").stdout


@follows("docs/lake.md")
def test_a_lake(page, shop):
    shop.execute("DROP TABLE orders;" + (ROOT / "examples" / "shop.sql").read_text())
    page.write("shop.yaml", page.take("yaml"))
    page.run("rowtailor run")
    assert ".parquet" in page.run("ls changes").stdout
    page.write("current.py", page.take("python"))
    assert "status" in page.shell("python current.py").stdout


@follows("docs/search.md")
def test_a_search_index(page, shop):
    ensure_program("curl")
    shop.execute(SALE)
    with throwaway_opensearch() as server:
        page.stand_ins["localhost:9200"] = server.base_url.netloc.decode()
        page.write("shop.yaml", page.take("yaml"))
        page.run("rowtailor run")
        assert '"total":"42.75"' in page.run("curl").stdout
