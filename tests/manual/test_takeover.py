"""The guide to taking over from Debezium, on a slot as a stopped connector leaves it."""

import json

from tests.manual.page import follows, to_events
from tests.manual.shop import PASSWORD, SALE


@follows("docs/takeover.md")
def test_takeover(page, shop):
    shop.execute(SALE)
    shop.execute("CREATE PUBLICATION dbz_publication FOR TABLE orders")
    shop.execute("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    shop.execute("UPDATE orders SET total = 3 WHERE id = (SELECT min(id) FROM orders)")
    connector = json.loads(page.take("json"))
    connector["config"]["database.port"] = str(shop.server.port)
    page.write("connector.json", json.dumps(connector))
    page.variables["SHOP_PASSWORD"] = PASSWORD
    page.run("rowtailor import")
    spec = page.read("shop.yaml").replace("source:\n", "source:\n  snapshot: never\n")
    page.write("shop.yaml", spec)
    assert "cdc.orders" in page.run("rowtailor preview").stdout
    page.run("rowtailor check")
    events = to_events(page.run("rowtailor run").stdout)
    assert [(each["destination"], each["value"]["op"]) for each in events] == [("cdc.orders", "u")]
    page.run("rowtailor export")
    assert json.loads(page.read("back.json"))["config"]["slot.name"] == "debezium"
