"""The page on connections, against a server that speaks TLS."""

from tests.manual.page import follows
from tests.manual.shop import PASSWORD, SALE


@follows("docs/connections.md")
def test_connections(page, shop):
    shop.execute(SALE)
    page.variables["SHOP_PASSWORD"] = PASSWORD
    page.stand_ins["cdc@db.example.com"] = f"cdc@localhost:{shop.server.port}"
    page.stand_ins["host: db.example.com"] = f"host: localhost\n  port: {shop.server.port}"
    page.write("shop.yaml", page.take("yaml", "url:"))
    assert len(page.catch_up()) == 1
    page.write("shop.yaml", page.take("yaml", "tls:"))
    shop.execute("UPDATE orders SET total = 1")
    assert len(page.catch_up()) == 1
