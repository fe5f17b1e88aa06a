"""The console behind a TLS proxy, and with a webhook that is slow or fails."""

import json
from threading import Event

import httpx

from rowtailor.console.core import deployments, drafts, policy, versions
from rowtailor.demo.postgres import free_port
from tests.support.browser import Tab, served
from tests.support.console import HERE, ORDERS, PASSWORD
from tests.support.http import receiving
from tests.support.pipeline import wait_until
from tests.support.tls_proxy import tls_proxy


def test_behind_a_tls_proxy(browser, team, tmp_path):
    port = free_port()
    with (
        tls_proxy(tmp_path, port) as public,
        served(team.console.folder, more_options=[f"--public-url={public}"], port=port) as direct,
    ):
        tab, sockets = Tab(browser, public, "editor"), []
        tab.page.on("websocket", lambda each: sockets.append(each.url))
        (cookie,) = tab.page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
        tab.click("Import YAML")
        with tab.page.expect_file_chooser() as chooser:
            tab.click("Choose a file")
        spec = b"source: {type: postgres, host: from-the-file}"
        chooser.value.set_files({"name": "shop.yaml", "mimeType": "text/yaml", "buffer": spec})
        tab.page.wait_for_function("document.querySelector('textarea').value")
        tab.click("Import")
        tab.arrive(f"{public}/pipelines/shop/edit*")
        tab.fill(Database="typed")
        wait_until(lambda: "typed" in drafts.get_draft(team.editor, "shop").text)
        assert "from-the-file" in drafts.get_draft(team.editor, "shop").text
        assert sockets
        assert all(each.startswith("wss://localhost:") for each in sockets)

        # No redirect may name the address behind the proxy.
        tab.open("/alerts/?any=1")
        assert tab.page.url == f"{public}/alerts?any=1"
        tab.click("Log out")
        tab.page.wait_for_url(f"{public}/login")
        tab.page.goto("/pipelines/shop")
        tab.fill(Name="editor", Password=PASSWORD)
        tab.page.keyboard.press("Enter")
        tab.arrive(f"{public}/pipelines/shop")
        tab.page.context.close()
        assert tab.faults == []

        login = {"name": "editor", "password": PASSWORD}
        refused = httpx.post(f"{direct}/login", data=login, headers={"Origin": direct})
        assert (refused.status_code, refused.cookies) == (403, {})


def test_a_webhook_that_is_slow_or_fails_holds_nothing_up(database, team, log_in):
    def posts(kind):
        bodies = ((json.loads(each.body), each.status) for each in receiver.requests)
        return [(body["delivery_id"], status) for body, status in bodies if body["kind"] == kind]

    def measured():
        return len(deployments.read_metrics(team.viewer, *HERE))

    def hang(request):
        may_answer.wait()
        return 500

    database.execute(ORDERS)
    team.create(database)
    versions.deploy(team.editor, "shop")
    allowed = policy.get_policy(team.admin)
    policy.set_policy(team.admin, allowed.model_copy(update={"wal_alert_bytes": 1}))
    with receiving() as receiver:
        may_answer, receiver.answer = Event(), hang
        tab = log_in("admin")
        tab.open("/settings/policy")
        tab.fill(**{"New URL": receiver.url})
        tab.click("Set webhook")
        database.execute("INSERT INTO orders VALUES (1)")
        wait_until(lambda: receiver.requests)
        before = measured()
        # If each poll waited for a post to time out, the polls would never get ahead.
        wait_until(lambda: measured() - before > len(receiver.requests) + 1)
        may_answer.set()
        tab.see("It answered with the status 500.")

        # It goes on refusing the first alert, and must still get the next.
        receiver.answer = lambda request: 400 if b"wal_growing" in request.body else 200
        database.execute("ALTER TABLE orders RENAME email TO mail")
        wait_until(lambda: posts("transform"))
        tab.open("/alerts")
        tab.see("The webhook has not taken this alert. It answered with the status 400.")
        receiver.answer = lambda request: 200
        wait_until(lambda: posts("wal_growing")[-1][1] == 200)
    assert len({delivery for delivery, _ in posts("wal_growing")}) == 1
    assert len(posts("transform")) == 1
