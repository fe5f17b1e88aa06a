"""The page on running without a disk, and its Kubernetes example."""

import os
import re
import subprocess
from contextlib import ExitStack

import httpx
from ruamel.yaml import YAML

from tests.manual.page import ROOT, follows
from tests.manual.shop import SALE
from tests.state.homes import url_of
from tests.support.pipeline import ROWTAILOR, wait_until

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


def test_two_replicas_of_the_deployment_pass_their_probes_and_hand_over(
    database, other_database, tmp_path
):
    (container,) = DEPLOYMENT["spec"]["template"]["spec"]["containers"]
    (tmp_path / "shop.yaml").write_text(CONFIG["data"]["shop.yaml"])
    arguments = " ".join(container["args"]).replace("/etc/rowtailor", str(tmp_path))
    arguments = arguments.replace("0.0.0.0", "127.0.0.1").replace("=9100", "=0").split()
    secrets = dict.fromkeys(("STATE_URL", "MIRROR_URL"), url_of(other_database))
    variables = os.environ | secrets | {"SHOP_URL": url_of(database)}
    database.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1)")

    def start(name, state):
        with (log := tmp_path / name).open("w") as file:
            pod = subprocess.Popen([ROWTAILOR, *arguments], env=variables, stderr=file)
        pods.enter_context(pod)
        pods.callback(pod.kill)
        wait_until(lambda: state in log.read_text() or pod.poll())
        port = re.search(r"port (\d+)", log.read_text())[1]
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            url = f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}"
            wait_until(lambda: httpx.get(url).status_code == 200, 10, 0.1)  # noqa: B023
        return pod

    with ExitStack() as pods:
        first = start("first", "Streaming from")
        start("second", "Standing by")
        first.terminate()
        assert first.wait() == 0
        database.execute("INSERT INTO orders VALUES (2)")
        wait_until(lambda: other_database.execute("TABLE orders")[1:], step_s=0.1)
