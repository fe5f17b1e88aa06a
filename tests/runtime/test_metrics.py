"""What a run shows of itself: metrics, health and logs."""

import json
import re
import subprocess

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.pipeline import ROWTAILOR, rowtailor, wait_until
from tests.support.saved import Table

RECEIVER = """
from rowtailor.diagnostics import Outage

def receive(events):
    if events[0].payload.current_row["id"] == 3:
        raise Outage("The receiver is away.", retry_after_s=3600)
"""


def test_a_run_shows_its_outage_and_stops_in_the_middle_of_it(tmp_path):
    items = Table()
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(items.insert(id=1))}\n{{oops}}\n")
    (tmp_path / "b.jsonl").write_text(f"{json.dumps(items.insert(id=3))}\n")
    (tmp_path / "receiver.py").write_text(RECEIVER)
    spec, log, report = (tmp_path / name for name in ("shop.yaml", "log.txt", "report.json"))
    spec.write_text(
        "name: shop\non_error: dead_letter\nsource: {type: file, paths: [a.jsonl, b.jsonl]}\n"
        "sink: {type: python, call: 'receiver:receive'}\n"
    )
    flags = ["--metrics-port", "0", "--log-format", "json", "--report", report]
    with log.open("w") as stderr:
        run = subprocess.Popen([ROWTAILOR, "run", spec, *flags], stderr=stderr)
    try:
        wait_until(lambda: "Retrying in 3600 s" in log.read_text() or run.poll() is not None)
        assert run.poll() is None, log.read_text()
        port = re.search(r"on 127\.0\.0\.1, port (\d+)", log.read_text())[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as web:
            health = wait_until(lambda: (got := web.get("/readyz")).is_error and got)
            assert web.get("/healthz").status_code == 200
            metrics = web.get("/metrics").text
            for kind in ("text/plain; version=0.0.4", "application/openmetrics-text"):
                answer = web.get("/metrics", headers={"Accept": kind})
                assert answer.headers["Content-Type"].startswith(kind)
        assert (health.status_code, health.json()) == (503, {"status": "outage", "away": ["sink"]})
        taken = rowtailor("run", spec, "--metrics-port", port, "--log-format", "json")
        run.terminate()
        assert run.wait(60) == 0
    finally:
        run.kill()
        run.wait()

    samples = {
        (sample.name.removeprefix("rowtailor_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
    }
    assert samples["events_delivered_total", "shop.public.items"] == 1
    assert samples["dead_letters_total", "unreadable"] == 1
    assert (samples["outage", "sink"], samples["outage", "source"]) == (1, 0)
    assert samples["retries_total", "sink"] == 1
    assert json.loads(report.read_text())["outage"].endswith("The receiver is away.")
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert {entry["level"] for entry in entries} == {"info", "warning"}
    assert taken.returncode == 1
    assert "--metrics-port" in json.loads(taken.stderr)["message"]
