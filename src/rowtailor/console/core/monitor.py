"""Polls each deployment's source for lag, retained WAL and schema changes, and updates alerts."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from threading import Event
from typing import Any

from rich.filesize import decimal

from rowtailor.analysis.schemas import captured_by, discover_schemas
from rowtailor.capture.source import SourceConnector
from rowtailor.connectors.registry import load_connector
from rowtailor.console.core.access import Role
from rowtailor.console.core.admission import admit, find_violations, spec_of
from rowtailor.console.core.alerts import Cause, Kind, load_open_alerts, update_alerts
from rowtailor.console.core.console import (
    Capture,
    Console,
    Health,
    Instance,
    Measurement,
    TableProgress,
)
from rowtailor.console.core.deployments import METRICS_RETENTION, own_dead_letters
from rowtailor.console.core.errors import NotFound, to_problems
from rowtailor.console.core.history import (
    Deployment,
    Version,
    load_deployment,
    load_deployments,
    load_schemas_of,
    load_version,
)
from rowtailor.console.core.policy import Policy, load_policy
from rowtailor.console.core.source_types import has_catalog
from rowtailor.console.core.tables import metrics, now
from rowtailor.diagnostics import Diagnostic, RowtailorError, SpecError
from rowtailor.plan.drift import find_drift
from rowtailor.runtime.progress import read_summary
from rowtailor.runtime.report import read_report
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

# Polls run in parallel, so that a server that does not answer does not hold up the others.
_PARALLEL_POLLS = 8
# Polls are spaced out, because hundreds at once would hold the GIL and stall the pages.
_GAP_S = 0.2
_SIZES = ("lag_bytes", "lag_offsets", "lag_seconds", "retained_wal_bytes")


class Monitor:
    def __init__(self, console: Console, stopping: Event | None = None) -> None:
        self._console, self._stopping = console, stopping or Event()
        self._counts: dict[tuple[Instance, int], tuple[float, int]] = {}
        """When each version's events were last counted, and how many there were."""
        self.has_polled = Event()
        """Set at the end of each round, for whoever sends the alerts."""

    def poll(self) -> None:
        console = self._console
        polls: list[Future[None]] = []
        with ThreadPoolExecutor(_PARALLEL_POLLS) as pool:
            for deployment in load_deployments(console):
                if polls and self._stopping.wait(_GAP_S):
                    break
                polls.append(pool.submit(self._poll_one, deployment.instance))
        console.store.execute(metrics.delete().where(metrics.c.at < now() - METRICS_RETENTION))
        self.has_polled.set()
        for poll in polls:
            poll.result()

    def _poll_one(self, instance: Instance) -> None:
        console = self._console
        try:
            deployment = load_deployment(console, instance)
        except NotFound:
            return  # It was undeployed since this round began.
        health = console.health.get(instance, Health())
        causes = _check_process(health)
        facts: dict[str, Any] = {}
        try:
            version = load_version(console, instance.pipeline, deployment.version)
            spec = spec_of(console, version)
            health.violates_policy = bool(find_violations(console, instance, spec, Role.EXPERT))
            spec = admit(console, instance, spec).with_secrets()
            source, settings = pipeline_of(spec, console.state(instance))
            connector = load_connector(source, settings)
            facts = connector.status()
            health.capture = _read_capture(connector, facts)
            causes |= _check_sizes(facts, load_policy(console), deployment.is_paused)
            causes["set_aside"] = _check_set_aside(facts)
            if has_catalog(source):
                causes["transform"] = _check_tables(console, version, spec)
            causes["dead_letters"] = _check_dead_letters(console, instance, spec)
            health.source_error = None
        except RowtailorError as error:
            health.source_error = str(error)
            # The process is alive, but delivers nothing while it waits for its source.
            if health.state == "running":
                causes["stopped"] = Cause(error.message)
        sizes = {name: facts.get(name) for name in _SIZES}
        health.latest = Measurement(now(), self._measure_rate(deployment), **sizes)
        console.store.add(metrics, **asdict(instance), **asdict(health.latest))
        update_alerts(console, instance, causes)

    def _measure_rate(self, deployment: Deployment) -> float:
        key = deployment.instance, deployment.version
        at_s, count = time.monotonic(), read_report(self._console.report_file(*key)).delivered
        then_s, earlier = self._counts.get(key, (0, count))
        self._counts[key] = at_s, count
        return max(count - earlier, 0) / (at_s - then_s)


def _read_capture(connector: SourceConnector[Any], facts: dict[str, Any]) -> Capture:
    state, unfinished = connector.pipeline.state, connector.snapshot_progress()
    summary = read_summary(state, unfinished)
    reading = [TableProgress(each.table, each.rows, each.estimated_rows) for each in unfinished]
    asked = {each.table for each in state.snapshot_requests()} - {each.table for each in reading}
    reading.sort(key=lambda each: -each.rows)
    return Capture(
        str(summary) if summary else None, reading, sorted(asked), facts.get("set_aside") or {}
    )


def _check_process(health: Health) -> dict[Kind, Cause | None]:
    """A process that fails at every start keeps the same alert open while it restarts."""
    if health.failures or health.state == "waiting":
        return {"stopped": Cause((health.last_error or "").partition("\n")[0])}
    return {} if health.state == "starting" else {"stopped": None}


def _check_sizes(
    facts: dict[str, Any], policy: Policy, is_paused: bool
) -> dict[Kind, Cause | None]:
    size, offsets, seconds, wal = (facts.get(name) or 0 for name in _SIZES)
    lags = {
        decimal(size): size > policy.lag_alert_bytes,
        f"{offsets:,} records": offsets > policy.lag_alert_offsets,
        f"{seconds:,} seconds": seconds > policy.lag_alert_seconds,
    }
    lag = next((words for words, is_too_much in lags.items() if is_too_much), None)
    growing = Cause(f"Its slot retains {decimal(wal)} of WAL, which fills the database's disk.")
    return {
        "lagging": Cause(f"It is {lag} behind its source.") if lag and not is_paused else None,
        "wal_growing": growing if wal > policy.wal_alert_bytes else None,
    }


def _check_set_aside(facts: dict[str, Any]) -> Cause | None:
    tables = facts.get("set_aside")
    return Cause(" ".join(tables.values())) if tables else None


def _check_dead_letters(console: Console, instance: Instance, spec: Spec) -> Cause | None:
    """Those of an earlier version may still wait. Kafka's are in a topic, which is slow to read."""
    alerted = (
        Instance(each.pipeline, each.environment)
        for each in load_open_alerts(console)
        if each.kind == "dead_letters"
    )
    is_in_topic = spec.source and spec.source.is_shared
    if spec.on_error == "dead_letter" or not is_in_topic or instance in alerted:
        for oldest in own_dead_letters(spec, console.state(instance)):
            return Cause(f"They wait to be replayed or discarded. The oldest: {oldest.reason}")
    return None


def _check_tables(console: Console, version: Version, spec: Spec) -> Cause | None:
    broken: list[Diagnostic] = []
    try:
        then, current = load_schemas_of(console, version), discover_schemas(spec)
        for own in spec.for_each_sink():
            worked = {each.name: each for each in captured_by(own, then)}
            for table in filter(own.delivers, captured_by(own, current)):
                if (old := worked.get(table.name)) and old.row.fields != table.row.fields:
                    broken += map(own.locate, find_drift(own, old, table))
    except SpecError as error:
        broken += error.diagnostics
    if not broken:
        return None
    # The wizard must show the new columns to the user who comes to fix the step.
    console.catalogs.clear()
    return Cause(f"{broken[0].message} {broken[0].fix}", to_problems(broken))
