"""Compares a deployment's mirrors with its source, by running `rowtailor verify`.

It has a process of its own, since it reads every row and runs the spec's custom steps.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Lock

import msgspec

from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.console import Console, Instance, VerifyRun
from rowtailor.console.core.errors import Conflict
from rowtailor.console.core.history import load_deployment, load_live_version
from rowtailor.console.core.processes import start_command
from rowtailor.console.core.tables import now
from rowtailor.diagnostics import RowtailorError
from rowtailor.verify.report import TableReport

_LOG_LINES = 20
_LOG_PREFIX = re.compile(r"^\S+ (INFO|WARNING) ")
_starting = Lock()


@dataclass(frozen=True, slots=True)
class Verification:
    started_at: datetime
    table: str | None
    """The name or glob that was asked for. None for all tables."""
    is_repair: bool
    is_running: bool
    tables: list[TableReport] | None
    """None while it runs, and if it has failed."""
    log: str
    """Its last lines, with its progress or its error."""


class _Output(msgspec.Struct):
    tables: list[TableReport]


@action(Role.EDITOR, changes=True)
def verify(
    actor: Actor, pipeline: str, environment: str, table: str | None = None, repair: bool = False
) -> None:
    """Start to compare one table, or all. With `repair`, the pipeline mends what differs."""
    console, instance = actor.console, Instance(pipeline, environment)
    version = load_live_version(console, instance)
    options = ["--json", *["--repair"] * repair, *(["--", table] if table else [])]
    output, log = _files_of(console, instance, version.number)
    with _starting:
        if earlier := console.verify_runs.get(instance):
            if earlier.version == version.number and earlier.process.poll() is None:
                raise Conflict("A comparison is under way.", "Wait for it, or stop it.")
            earlier.stop()
        try:
            process = start_command(console, version, "verify", *options, log=log, output=output)
        except OSError as error:
            cause = f"Cannot start the comparison: {error.strerror}."
            raise RowtailorError(cause, "Check the disk of the console's host.") from error
        console.verify_runs[instance] = VerifyRun(process, version.number, table, repair, now())


@action(Role.VIEWER)
def get_verification(actor: Actor, pipeline: str, environment: str) -> Verification | None:
    """The last comparison of the live version since the console started."""
    live = load_deployment(actor.console, Instance(pipeline, environment))
    run = actor.console.verify_runs.get(live.instance)
    if run is None or run.version != live.version:
        return None
    is_running = run.process.poll() is None
    output, log = _files_of(actor.console, live.instance, run.version)
    try:
        lines = log.read_text("utf-8", errors="replace").splitlines()[-_LOG_LINES:]
    except OSError:
        return None
    try:
        tables = msgspec.json.decode(output.read_bytes(), type=_Output).tables
    except (OSError, msgspec.DecodeError):
        tables = None
    tables = None if is_running else tables
    lines = [_LOG_PREFIX.sub("", line) for line in lines]
    return Verification(
        run.started_at, run.table, run.is_repair, is_running, tables, "\n".join(lines)
    )


@action(Role.EDITOR, changes=True)
def stop_verification(actor: Actor, pipeline: str, environment: str) -> None:
    """Stop a comparison. The repairs that it has asked for are still made."""
    actor.console.stop_verifying(Instance(pipeline, environment))


def _files_of(console: Console, instance: Instance, version: int) -> tuple[Path, Path]:
    """They hold keys of rows, so they are named like the report that the next deploy removes."""
    report = console.report_file(instance, version)
    return report.with_suffix(".verify"), report.with_suffix(".log")
