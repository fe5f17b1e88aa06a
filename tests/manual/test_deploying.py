"""The page on running without a disk, and its Kubernetes example."""

import re

from ruamel.yaml import YAML

from tests.manual.page import ROOT, follows
from tests.manual.shop import SALE
from tests.state.homes import url_of
from tests.support.pipeline import wait_until

CONFIG, DEPLOYMENT = YAML(typ="safe").load_all(ROOT / "examples/kubernetes/shop.yaml")


@follows("docs/deploy.md")
def test_deploy(page, shop, database):
    page.variables["MIRROR_URL"] = url_of(database)
    spec = page.take("yaml")
    assert spec == CONFIG["data"]["shop.yaml"]
    page.write("shop.yaml", re.sub("state: .*\n", "", spec))
    page.catch_up()
    page.write("shop.yaml", spec)
    page.run("export STATE_URL")
    page.run("move-state")
    page.shell("rm -r .rowtailor")
    page.run("--until-caught-up")
    assert "snapshot done yes" in page.run("rowtailor status").stdout
    with page.running(page.take("sh", "--standby")) as wait_for:
        wait_for("Streaming from")
        shop.execute(SALE)
        wait_until(lambda: database.execute("SELECT 1 FROM pg_tables WHERE tablename = 'orders'"))
        wait_until(lambda: database.execute("TABLE orders"), step_s=0.1)
    assert [each.name for each in page.folder.iterdir() if each.is_dir()] == []
