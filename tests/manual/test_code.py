"""The pages on steps, and those with Python."""

import json
import re
from io import BytesIO

from rowtailor.runtime.apply import apply_spec
from rowtailor.spec.load import parse_spec
from tests.manual.page import ROOT, assert_shows, examples_in, follows, to_events
from tests.manual.shop import SALE, SOURCE, SPEC, envelope_of, values_of
from tests.models import records


def applied(page, row):
    return values_of(
        to_events(page.shell("rowtailor apply shop.yaml", typed=envelope_of(row)).stdout)
    )


def applied_in_process(spec, row):
    batches = apply_spec(parse_spec(spec), [("example", BytesIO(envelope_of(row).encode()))])
    return [event.value for batch in batches for event in batch.events]


@follows("docs/steps.md")
def test_steps(page, shop):
    module = next(examples_in(ROOT / "docs/custom-steps.md"))
    page.write("my_steps.py", module.text)
    while page.left:
        step = page.take("yaml")
        noted = dict(re.findall(r"^# (\w+): +(.*)", step, re.MULTILINE))
        row = json.loads(noted["in"])
        shape = "" if "type: Shape" in step else "- {type: Shape, deletes: drop}\n"
        spec = f"name: shop\nconfig: {noted.get('config', '{}')}\ntransforms:\n{step}{shape}"
        page.write("shop.yaml", spec + SOURCE)
        if "type: Java" in step:
            shop.execute("DROP TABLE orders; CREATE TABLE orders (qty int PRIMARY KEY)")
            shop.execute("INSERT INTO orders VALUES (%(qty)s), (1000)", row)
            *rows, witness = values_of(page.catch_up())
            assert witness == {"qty": 1000}
        else:
            rows = applied(page, row) if "my_steps" in step else applied_in_process(spec, row)
        assert rows == ([] if noted["out"] == "nothing" else [json.loads(noted["out"])]), step


@follows("docs/templates.md")
def test_templates(page):
    page.write("shop.yaml", "name: shop\n" + page.take("yaml"))
    row, shown = to_events(page.take("json"))
    assert applied(page, row) == [shown]


@follows("docs/custom-steps.md")
def test_custom_steps(page):
    page.write("my_steps.py", page.take("python"))
    page.write("shop.yaml", page.take("yaml"))
    row = {"name": "Ines Holm", "total": 100}
    assert applied(page, row) == [row | {"__deleted": "false", "short": "I.H.", "gross": "125.00"}]


@follows("docs/airbyte.md")
def test_airbyte(page):
    exec(page.take("python", "from_manifest"), names := {})
    exec(page.take("python", "AddedFieldDefinition"), names)
    assert names["record"] == {"zip": "01234", "shop": "north", "labels": {"zip": "01234"}}


@follows("docs/python.md")
def test_python(page, shop, capsys):
    shop.execute(f"{SALE}; ALTER TABLE orders DROP email, DROP card")
    page.write("shop.yaml", SPEC)
    for words in ("current_row", "asyncio", "snapshots=True", "row_as"):
        page.write("example.py", page.take("python", words))
        assert_shows(page.take("text"), page.shell("python example.py").stdout)
        page.shell("rowtailor reset shop.yaml --yes")

    exec(page.take("python", "Handler"), names := {})
    change = records.change({"total": records.MONEY}, "r", after={"total": "ELM="})
    names["Handler"]().handleJsonBatch([change, records.Record(None)])
    assert_shows(page.take("text"), capsys.readouterr().out)


@follows("docs/testing.md")
def test_testing(page):
    page.write("shop.yaml", page.take("yaml"))
    page.write("totals.py", page.take("python", "totals.py"))
    page.write("test_totals.py", page.take("python", "test_totals.py"))
    assert "2 passed" in page.run("pytest").stdout
