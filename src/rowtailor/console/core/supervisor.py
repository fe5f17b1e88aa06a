"""Keeps one `rowtailor run` process going for each deployment that is not paused.

A process's command line says which version it runs. After a crash the console finds its processes
by that, so it needs no PID files, which could be out of date.
"""

import logging
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep, time

import psutil

from rowtailor.console.core.console import Console, Health, Instance
from rowtailor.console.core.history import Deployment, load_deployments, load_version
from rowtailor.console.core.processes import start_command
from rowtailor.console.core.tables import now
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.report import read_report

log = logging.getLogger(__name__)

_MAX_BACKOFF_S = 60
_STEADY_S = 30
"""Once a process has run this long, its count of failures is reset."""
_GRACE_S = 30


@dataclass(slots=True)
class _Run:
    process: psutil.Process
    version: int
    child: subprocess.Popen[bytes] | None = None
    """None if an earlier console started the process."""
    kill_at_s: float | None = None

    def has_ended(self) -> bool:
        if self.child is not None:
            return self.child.poll() is not None
        try:
            return not self.process.is_running() or self.process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def stop(self) -> None:
        """Send one SIGTERM, as a second would abort the batch. Even a kill loses no event."""
        with suppress(psutil.NoSuchProcess):
            if self.kill_at_s is None:
                self.kill_at_s = monotonic() + _GRACE_S
                self.process.terminate()
            elif monotonic() > self.kill_at_s:
                self.process.kill()


class Supervisor:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._runs = _find_runs(console)
        self._retry_at_s: dict[Instance, float] = {}

    def reconcile(self) -> None:
        """Start and stop processes to match the deployments, without waiting for any of them."""
        wanted = {each.instance: each for each in load_deployments(self._console)}
        for instance in {*wanted, *self._runs, *self._console.health}:
            if instance in self._runs:
                self._watch(instance, wanted.get(instance))
            elif instance in wanted:
                self._start_if_due(wanted[instance])
            else:
                self._console.health.pop(instance, None)

    def stop_all(self) -> None:
        while running := [run for run in self._runs.values() if not run.has_ended()]:
            for run in running:
                run.stop()
            sleep(0.05)
        for each in load_deployments(self._console):
            self._console.remove_other_reports(each.instance, each.version)

    def _watch(self, instance: Instance, wanted: Deployment | None) -> None:
        run = self._runs[instance]
        health = self._console.health.setdefault(instance, Health(version=run.version))
        has_ended = run.has_ended()
        if has_ended:
            del self._runs[instance]
        is_wanted = wanted is not None and not wanted.is_paused and wanted.version == run.version
        if run.kill_at_s or health.violates_policy or not is_wanted:
            health.state = "starting" if has_ended else "stopping"
            run.stop()
            return
        report = read_report(self._console.report_file(instance, run.version))
        is_current = report.pid == run.process.pid
        if not has_ended:
            if is_current and report.outage:
                health.last_error_at = health.last_error_at if health.state == "waiting" else now()
                health.state, health.last_error = "waiting", report.outage
            elif is_current and report.is_reading:
                health.state = "running"
                is_steady = time() - run.process.create_time() > _STEADY_S
                if is_steady or report.has_advanced:
                    health.failures = 0
        elif is_current and report.is_finished:
            health.state, health.failures = "finished", 0
        else:
            silent = "The process ended without a word, as when it is killed or out of memory."
            self._fail(instance, (is_current and report.error) or silent)

    def _start_if_due(self, wanted: Deployment) -> None:
        instance = wanted.instance
        health = self._console.health.get(instance)
        if health is None or health.version != wanted.version:
            # The deploy removed the old reports, but the old process wrote another as it stopped.
            self._console.remove_other_reports(instance, wanted.version)
            health = self._console.health[instance] = Health(version=wanted.version)
        if wanted.is_paused:
            health.state, health.failures = "paused", 0
            return
        is_waiting = health.state == "failed" and monotonic() < self._retry_at_s[instance]
        if is_waiting or health.state == "finished":
            return
        try:
            self._runs[instance] = _start(self._console, wanted)
            health.state, health.violates_policy = "starting", False
        except RowtailorError as error:
            self._fail(instance, str(error))
        except OSError as error:
            self._fail(instance, f"Cannot start its process: {error.strerror}.")

    def _fail(self, instance: Instance, error: str) -> None:
        health = self._console.health[instance]
        delay_s = min(2**health.failures, _MAX_BACKOFF_S)
        self._retry_at_s[instance] = monotonic() + delay_s
        health.state, health.last_error, health.failures = "failed", error, health.failures + 1
        health.last_error_at = now()
        log.warning(
            "%s stopped in %s. Retrying in %d s.", instance.pipeline, instance.environment, delay_s
        )


def _start(console: Console, deployment: Deployment) -> _Run:
    instance, number = deployment.instance, deployment.version
    version = load_version(console, instance.pipeline, number)
    report = str(console.report_file(instance, number))
    child = start_command(
        console, version, "run", "--report", report, log=console.home(instance) / "log"
    )
    return _Run(psutil.Process(child.pid), number, child)


def _find_runs(console: Console) -> dict[Instance, _Run]:
    runs = {}
    for process in psutil.process_iter(["cmdline", "uids"]):
        match process.info["cmdline"]:
            case [*_, "--report", str(file)] if process.info["uids"].real == os.getuid():
                report = Path(file)
                instance = Instance(report.parent.parent.name, report.parent.name)
                number = re.fullmatch(r"report-(\d+)", report.stem)
                if number and report == console.report_file(instance, int(number[1])):
                    runs[instance] = _Run(process, int(number[1]))
    return runs
