"""The alert rules, the dashboard and the manual name the metrics that exist."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from ruamel.yaml import YAML

from rowtailor.capture.source import Measurement
from rowtailor.demo.postgres import free_port
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.programs import install
from rowtailor.runtime import sink_times
from rowtailor.runtime.monitor import serving
from tests.on_call.harness import Scraped
from tests.on_call.test_metrics import changes
from tests.support.pipeline import wait_until

ROOT = Path(__file__).parents[2]
ALERTS, DASHBOARD = (ROOT / "examples/monitoring" / n for n in ("alerts.yaml", "dashboard.json"))
RULES = YAML(typ="safe").load(ALERTS)["groups"][0]["rules"]
QUERIES = [t["expr"] for p in json.loads(DASHBOARD.read_text())["panels"] for t in p["targets"]]
GUIDE = (ROOT / "docs/on-call.md").read_text()


@pytest.fixture
def troubled():
    """A monitor for which every metric has a value, and every alert but one a reason."""
    monitor = Scraped(stuck_after_s=-1)
    monitor.on_delivered(changes(1))
    monitor.on_delivered(Batch([], passed_over={"heartbeat": 1}))
    monitor.on_read(changes(1))
    monitor.on_outage("sink", Outage("Away."))
    monitor.on_sample(Measurement(None, 10**11), 3)
    monitor.on_tables_set_aside(["public.t"])
    monitor.on_sink_times({"log": 1}, "log")
    return monitor


def names_in(text):
    return set(re.findall(r"\b(?:rowtailor|process)_\w+\b(?!\*)", text))


def test_every_metric_and_label_in_the_examples_exists(troubled):
    samples, text = troubled.samples(), ALERTS.read_text() + DASHBOARD.read_text()
    assert len(names_in(text)) > 10
    assert names_in(text) <= {each.name for each in samples}
    for query, legend in [
        *((each["expr"], each["annotations"]["summary"]) for each in RULES),
        *((each, "") for each in QUERIES),
    ]:
        known = {n for each in samples if each.name in names_in(query) for n in each.labels}
        used = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*used, *re.findall(r"\$labels\.(\w+)", legend)} <= known | {"instance"}, query


def test_the_guide_has_every_metric_and_every_alert(troubled):
    names = {each.name for each in troubled.samples() if not each.name.endswith("_created")}
    assert names_in(GUIDE) == {each for each in names if each.startswith("rowtailor_")}
    assert set(re.findall(r"`(Rowtailor\w+)`", GUIDE)) == {each["alert"] for each in RULES}


@pytest.mark.proof
def test_prometheus_raises_the_alerts_and_answers_the_dashboard(troubled, tmp_path):
    standby, port = Scraped(), free_port()
    standby.on_standby(True)
    with serving(troubled, "127.0.0.1", 0) as first, serving(standby, "127.0.0.1", 0) as second:
        targets = [{"targets": [f"127.0.0.1:{each}" for each in (first, second)]}]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "rowtailor", "static_configs": targets}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
        program = install("prometheus", ["prometheus"]) / "bin" / "prometheus"
        server = subprocess.Popen([program, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path)
        web = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False)

        def raised():
            assert server.poll() is None
            with suppress(httpx.TransportError, json.JSONDecodeError):
                alerts = web.get("/alerts").json()["data"]["alerts"]
                assert "error" not in json.dumps([each["annotations"] for each in alerts])
                return {each["labels"]["alertname"] for each in alerts}

        def has_series(query):
            answer = web.get("/query", params={"query": query.replace("$instance", ".*")})
            return answer.raise_for_status().json()["data"]["result"]

        try:
            expected = {r["alert"] for r in RULES} - {"RowtailorDown", "RowtailorOnlyStandbys"}
            wait_until(lambda: raised() == expected, step_s=0.5)
            wait_until(lambda: all(map(has_series, QUERIES)), step_s=0.5)
            troubled.on_standby(True)
            wait_until(lambda: "RowtailorOnlyStandbys" in raised(), step_s=0.5)
        finally:
            web.close()
            server.kill()
            server.wait()


def test_a_process_that_takes_over_again_goes_on_counting_its_sinks_time(monkeypatch):
    monitor, now = Scraped(), [0]
    monkeypatch.setattr(sink_times, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for turn in ([5, 2], [1]):
        times = sink_times.SinkTimes(None, [monitor.on_sink_times])
        for seconds in turn:
            with times.waiting_for("log"):
                now[0] += seconds
    assert [s.value for s in monitor.samples() if s.name == "rowtailor_sink_seconds_total"] == [8]
