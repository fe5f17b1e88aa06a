"""`rowtailor run`."""

import gc
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from rowtailor.cli.arguments import Env, SpecFile, StateDir, load_deployment
from rowtailor.cli.output import log, log_as_json, to_failure_text
from rowtailor.cli.progress import Progress
from rowtailor.cli.stop import StopRequest
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.runtime.report import Reporter
from rowtailor.runtime.run import run_pipeline
from rowtailor.runtime.sampler import sampling
from rowtailor.runtime.watcher import Watcher
from rowtailor.spec.model import Spec


def run(
    spec_file: SpecFile,
    until_caught_up: Annotated[
        bool,
        typer.Option(
            "--until-caught-up", help="End once all that was committed before now is delivered."
        ),
    ] = False,
    standby: Annotated[
        bool,
        typer.Option("--standby", help="Wait while another process runs it, and then take over."),
    ] = False,
    state_dir: StateDir = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Keep a count, the last events and the last error here, as JSON."
        ),
    ] = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="PORT", help="Serve /metrics, /healthz and /readyz."
        ),
    ] = None,
    metrics_host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address that --metrics-port listens on.")
    ] = "127.0.0.1",
    stuck_after: Annotated[
        int,
        typer.Option(
            min=1, metavar="SECONDS", help="/healthz fails once one step has taken this long."
        ),
    ] = 60,
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="With json, one object a line.")
    ] = "text",
    env: Env = None,
) -> None:
    """Capture, shape and deliver, from where it last stopped.

    Example: rowtailor run shop.yaml --until-caught-up
    """
    stop = StopRequest()
    if log_format == "json":
        log_as_json()

    reporter = None if report is None else Reporter(report)
    watchers: list[Watcher] = [reporter] if reporter else []
    try:
        with ExitStack() as resources:
            spec = load_deployment(spec_file, env)
            if metrics_port is not None:
                address = metrics_host, metrics_port
                watchers.append(_serve_metrics(spec, state_dir, address, stuck_after, resources))
            start = partial(
                run_pipeline, spec, state_dir, until_caught_up=until_caught_up, standby=standby
            )
            _run(spec, start, stop, watchers, may_be_live=log_format == "text")
    except Exception as error:
        if reporter:
            reporter.end(error=to_failure_text(error))
        raise
    if reporter:
        reporter.end(is_finished=not stop.is_made)


def _serve_metrics(
    spec: Spec,
    state_dir: Path | None,
    address: tuple[str, int],
    stuck_after_s: int,
    resources: ExitStack,
) -> Watcher:
    from rowtailor.runtime.monitor import Monitor, serving  # It needs the metrics extra.

    monitor = Monitor(spec.name, spec.environment, stuck_after_s)
    port = resources.enter_context(serving(monitor, *address))
    resources.enter_context(sampling(spec, state_dir, monitor.on_sample))
    log.info("Serving /metrics, /healthz and /readyz on %s, port %d.", address[0], port)
    return monitor


def _run(
    spec: Spec,
    start: Callable[..., None],
    stop: StopRequest,
    watchers: Sequence[Watcher],
    *,
    may_be_live: bool,
) -> None:
    # JPype runs Python's collector after each of Java's collections. Frozen objects are skipped.
    gc.freeze()
    gc.set_threshold(100_000)
    with Progress(is_live=may_be_live and _has_screen_to_itself(spec)) as progress:
        start(should_stop=lambda: stop.is_made, watchers=[progress, *watchers])


def _has_screen_to_itself(spec: Spec) -> bool:
    """Events on the same terminal would garble the live line, even through a pipe such as jq."""
    if not sys.stderr.isatty() or stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        return False
    prints = any(isinstance(each.sink, StdoutOptions) for each in spec.for_each_sink())
    return not (prints and sys.stdout.isatty())
