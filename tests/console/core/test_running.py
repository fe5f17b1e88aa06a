"""Real pipelines, under a real `rowtailor serve` or under a supervisor that the test turns."""

import json
import signal
import subprocess
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rowtailor.console.core import (
    alerts,
    deployments,
    drafts,
    recovery,
    samples,
    secrets,
    verification,
    versions,
)
from rowtailor.console.core.console import Health, Instance
from rowtailor.console.core.errors import NotFound
from rowtailor.console.core.policy import allow_hosts, get_policy, set_policy
from rowtailor.demo.postgres import free_port
from rowtailor.runtime.report import LONGEST_TEXT, SAMPLE_SIZE
from tests.support.console import HERE, ORDERS, STEPS
from tests.support.pipeline import ROWTAILOR, rowtailor, wait_until

INSTANCE = Instance("shop", "development")


@pytest.fixture
def webhook():
    """Refuses its first request and those while it `is_away`, and keeps the others."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            refuses, server.was_asked = server.is_away or not server.was_asked, True
            bodies.extend([] if refuses else [body])
            self.send_response(503 if refuses else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.was_asked, server.is_away, server.bodies = False, False, bodies
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def insert(shop, first, last=None):
    rows = "SELECT n, repeat('@', n), '4111', 1.5 FROM generate_series(%s::int, %s) n"
    shop.execute(f"INSERT INTO orders {rows}", [first, last or first])


def delivered_ids(team):
    file = team.console.files(INSTANCE) / "out.jsonl"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [key["id"] for line in lines if (key := json.loads(line)["key"])]


def runs_under(console):
    return [each for each in psutil.Process(console.pid).children() if "run" in each.cmdline()]


def test_events_match_then_a_migration_breaks_a_step_and_a_fix_clears_it(
    team, shop, turned, webhook
):
    alerts.set_webhook(team.admin, f"http://127.0.0.1:{webhook.server_port}/token")
    secrets.put_secret(team.editor, "SECRET_SALT", "pepper")
    team.create(shop, columns={"mask": {"*.*.card": "hash"}, "salt": {"env": "SECRET_SALT"}})
    insert(shop, 1)
    versions.deploy(team.editor, "shop")
    turned.until_event(1)
    assert turned.poll() == {}

    insert(shop, 2, 1500)
    events = turned.until_event(1500)
    assert len(events) == SAMPLE_SIZE
    assert {event.verdict for event in events} == {"match"}
    assert ("value", "contact") in [field.path for field in events[0].fields]
    assert events[0].value["contact"] == "@" * LONGEST_TEXT + "…"
    assert len(events[0].value["card"]) == 64
    turned.poll()
    before, after = deployments.read_metrics(team.viewer, *HERE)
    assert before.events_per_s == 0 < after.events_per_s
    assert None not in (after.lag_bytes, after.retained_wal_bytes)

    shop.execute("ALTER TABLE orders ADD COLUMN note text")
    insert(shop, 1501)
    widened = turned.until_event(1501)[0]
    odd = [(field.path, field.verdict) for field in widened.fields if field.verdict != "match"]
    assert (widened.verdict, odd) == ("different", [(("value", "note"), "unexpected")])
    assert turned.poll() == {}

    shop.execute("ALTER TABLE orders RENAME email TO mail")
    idle = turned.poll()["transform"]
    assert turned.overview.state == "running"
    assert idle.title == "Transform needs attention"
    assert ("transforms", 1) in [problem.path[:2] for problem in idle.problems]
    assert '"mail"' in idle.message

    insert(shop, 1502)
    turned.until_state("failed")
    assert "email" in turned.overview.last_error
    assert turned.poll().keys() == turned.poll().keys() == {"transform", "stopped"}

    team.edit({("transforms", 1, "fields"): {"mail": "contact"}})
    assert [each.field for each in versions.deploy(team.editor, "shop").proposal.changes] == [
        "note"
    ]
    assert [event.verdict for event in turned.until_event(1502)] == ["match"]
    assert turned.poll() == {}
    assert sorted(set(delivered_ids(team))) == list(range(1, 1503))
    assert [body["kind"] for body in webhook.bodies] == ["transform", "stopped"]
    assert all(each.cleared_at for each in alerts.list_alerts(team.viewer, with_cleared=True))

    policy = get_policy(team.viewer)
    set_policy(team.admin, policy.model_copy(update={"hosts": []}))
    turned.poll()
    turned.until_state("failed")
    assert "not-allowed" in turned.overview.last_error

    deployments.pause(team.editor, *HERE)
    turned.until_state("paused")
    set_policy(team.admin, policy.model_copy(update={"wal_alert_bytes": 1, "lag_alert_bytes": 1}))
    insert(shop, 1503)
    assert turned.poll().keys() == {"wal_growing"}
    deployments.resume(team.editor, *HERE)
    assert turned.poll().keys() == {"wal_growing", "lagging"}

    deployments.pause(team.editor, *HERE)
    deployments.undeploy(team.admin, *HERE)
    deployments.delete_pipeline(team.editor, "shop")
    assert shop.execute("SELECT * FROM pg_replication_slots WHERE database = %s", [shop.name]) == []


def test_a_pipeline_that_cannot_start_is_retried_ever_later_under_one_alert(
    team, shop, turned, monkeypatch, caplog
):
    team.create(shop)
    versions.deploy(team.editor, "shop")
    secrets.delete_secret(team.admin, "SECRET_SHOP")
    clock = iter(range(1000))
    monkeypatch.setattr("rowtailor.console.core.supervisor.monotonic", lambda: next(clock))

    for _ in range(200):
        turned.supervisor.reconcile()

    waits = [record.args[-1] for record in caplog.records if "Retrying" in record.msg]
    assert waits[:8] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert len(waits) < 10
    assert turned.poll()["stopped"].id == turned.poll()["stopped"].id


def test_a_source_that_is_away_fires_an_alert_and_keeps_the_others(team, shop, turned):
    team.create(shop)
    versions.deploy(team.editor, "shop")
    team.console.health[INSTANCE] = Health("running", version=1)
    shop.execute("DROP TABLE orders")
    assert turned.poll().keys() == {"transform"}

    shop.server.stop()
    assert turned.poll().keys() == {"transform", "stopped"}
    assert "Cannot connect" in turned.overview.last_error

    shop.server.start()
    shop.execute(ORDERS)
    assert (turned.poll(), turned.overview.last_error) == ({}, None)


def test_a_table_that_is_set_aside_fires_an_alert_until_it_is_mended(team, shop, turned):
    team.create(shop)
    versions.deploy(team.editor, "shop")
    insert(shop, 1)
    turned.until_event(1)
    shop.execute("ALTER TABLE orders REPLICA IDENTITY NOTHING")
    assert "public.orders" in wait_until(lambda: turned.poll().get("set_aside"), step_s=1).message
    assert [*turned.overview.capture.set_aside] == ["public.orders"]
    shop.execute("ALTER TABLE orders REPLICA IDENTITY DEFAULT")
    wait_until(lambda: turned.poll() == {}, step_s=1)


def test_a_dead_letter_is_shown_and_replayed_and_a_table_is_sent_again(team, shop, turned):
    def letters():
        return recovery.list_dead_letters(team.viewer, *HERE)

    steps = [STEPS[0], {"type": "CastFields", "fields": {"email": "integer"}}]
    columns = {"mask": {"*.*.card": "redact"}}
    team.create(shop, transforms=steps, columns=columns, on_error="dead_letter")
    shop.execute("INSERT INTO orders VALUES (1, 'one', '4111'), (2, 'two', '4111'), (3, '3', '')")
    versions.deploy(team.editor, "shop")
    turned.until_event(3)

    first, second = letters()
    assert (first.table, first.cause, first.can_be_replayed) == ("public.orders", "step", True)
    assert turned.poll().keys() == {"dead_letters"}
    row = recovery.show_dead_letter(team.editor, *HERE, first.id).event["value"]["after"]
    assert (row["email"], row["card"]) == ("one", "")
    assert recovery.discard_dead_letters(team.editor, *HERE, [second.id]) == 1
    with pytest.raises(NotFound):
        recovery.show_dead_letter(team.editor, *HERE, second.id)

    team.edit({("transforms", 1): None})
    versions.deploy(team.editor, "shop")
    turned.until_state("running")
    assert recovery.replay_dead_letters(team.editor, *HERE) == [first.id]
    turned.until(lambda: not letters())
    assert (set(delivered_ids(team)), turned.poll()) == ({1, 3}, {})

    assert recovery.list_captured_tables(team.editor, *HERE) == ["public.orders"]
    assert recovery.resnapshot(team.editor, *HERE, "*") == ["public.orders"]
    turned.until(lambda: 2 in delivered_ids(team))


def test_a_sink_that_is_away_fires_an_alert_until_it_is_back(team, shop, turned, webhook):
    address = f"127.0.0.1:{webhook.server_port}"
    allow_hosts(team.admin, [address])
    team.create(shop, sink={"type": "http", "url": f"http://{address}/events"})
    insert(shop, 1)
    webhook.is_away = True
    versions.deploy(team.editor, "shop")

    turned.until_state("waiting")
    assert "503" in turned.poll()["stopped"].message

    webhook.is_away = False
    turned.until_event(1)
    turned.until_state("running")
    assert turned.poll() == {}


def test_a_pipeline_of_files_finishes_and_is_not_started_again(team, turned):
    folder = team.console.files(INSTANCE)
    folder.mkdir(parents=True)
    saved = {"op": "c", "after": {"id": 1}, "source": {"schema": "public", "table": "orders"}}
    (folder / "in.jsonl").write_text(json.dumps({"key": {"id": 1}, "value": saved}) + "\n")
    spec = {
        "source": {"type": "file", "paths": "in.jsonl"},
        "sink": {"type": "file", "path": "out.jsonl"},
    }
    drafts.create_pipeline(team.editor, "shop", json.dumps(spec))
    versions.deploy(team.editor, "shop")

    turned.until_state("finished")
    turned.supervisor.reconcile()

    assert (turned.overview.state, delivered_ids(team), turned.poll()) == ("finished", [1], {})


def test_nothing_is_lost_when_the_console_or_its_pipeline_is_killed(team, shop, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "not for pipelines")
    port = free_port()
    options = ["--port", str(port), "--data-dir", str(team.console.folder)]
    headers = {"Authorization": f"Bearer {team.token('editor')}"}
    api = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1/pipelines/shop", headers=headers)

    def state():
        with suppress(httpx.TransportError):
            return [each["state"] for each in api.get("/environments").json()]

    def events():
        return api.get("/environments/development/events").json()

    def serve():
        console = subprocess.Popen([ROWTAILOR, "serve", *options])
        cleanup.callback(console.wait)
        cleanup.callback(console.terminate)
        wait_until(lambda: state() is not None, step_s=0.1)
        return console

    def run_of(console):
        wait_until(lambda: state() == ["running"], step_s=0.1)
        (run,) = runs_under(console)
        cleanup.callback(lambda: run.is_running() and run.kill())
        return run

    def expect(last):
        wait_until(lambda: set(delivered_ids(team)) == set(range(1, last + 1)))

    with api, ExitStack() as cleanup:
        team.create(shop, transforms=[])
        insert(shop, 1, 10)
        first = serve()
        assert api.post("/deploy").json()["status"] == "deployed"
        run = run_of(first)
        expect(10)
        assert "HOST_SECRET" not in run.environ()
        assert shop.server.password not in " ".join(run.cmdline())

        first.kill()
        first.wait()
        insert(shop, 11, 20)
        expect(20)
        second = serve()
        wait_until(lambda: state() == ["running"], step_s=0.1)
        assert runs_under(second) == []
        own_origin = {"Origin": f"http://127.0.0.1:{port}"}
        socket_url = f"ws://127.0.0.1:{port}/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
        with connect(socket_url, additional_headers=headers | own_origin) as socket:
            assert "sid" in socket.recv()
        for wrong in (own_origin, headers | {"Origin": "http://elsewhere.invalid"}):
            with pytest.raises(InvalidStatus, match="403"):
                cleanup.enter_context(connect(socket_url, additional_headers=wrong))

        run.kill()
        insert(shop, 21, 30)
        expect(30)
        restarted = run_of(second)
        assert "without a word" in api.get("/environments").json()[0]["last_error"]
        shop.execute("UPDATE orders SET id = id + (id = 30)::int WHERE id IN (1, 30)")
        shop.execute("TRUNCATE orders")
        wait_until(lambda: events()[0]["op"] == "t", step_s=0.1)
        assert {(each["op"], each["verdict"]) for each in events()} == {
            (op, "match") for op in "rcudxt"
        }
        third = rowtailor("serve", "--port", 0, "--data-dir", team.console.folder)
        assert (third.returncode, "Another console" in third.stderr) == (1, True)

        second.send_signal(signal.SIGTERM)
        assert second.wait(60) == 0
        assert not restarted.is_running()
    logs = [file.read_text() for file in team.console.home(INSTANCE).glob("log*")]
    assert "Delivered" in "".join(logs)
    assert shop.server.password not in "".join(logs)


def test_a_lake_and_a_mirror_match_their_preview_and_their_own_review(team, shop, turned):
    shop.execute("INSERT INTO orders VALUES (1, 'a', NULL, 1.5)")
    sinks = {
        "log": {"type": "parquet", "path": "log"},
        "copy": {"type": "table", "dialect": "sqlite", "path": "copy.db"},
    }
    merge = {"type": "Merge", "into": "sales"}
    team.create(shop, transforms=[merge], sink=None, sinks=sinks)
    versions.deploy(team.editor, "shop")

    events = turned.until(lambda: samples.list_events(team.viewer, *HERE))
    assert {event.verdict for event in events} == {"match"}
    assert versions.preflight(team.editor, "shop").changes == []

    verification.verify(team.editor, *HERE)
    comparison = team.console.verify_runs[INSTANCE].process
    versions.deploy(team.editor, "shop")
    assert comparison.poll() is not None
