"""The metrics that have to be asked for. They matter most while the run waits, so a thread asks."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import TypeVar

from rowtailor.capture.source import Measurement
from rowtailor.connectors.registry import load_connector
from rowtailor.runtime.dead_letters.stores import open_store
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

log = logging.getLogger(__name__)

T = TypeVar("T")
OnSample = Callable[[Measurement | None, int | None], None]
"""Receives the source's answer, and how many dead letters wait. None stands for no answer."""

INTERVAL_S: float = 15
_REST_FACTOR = 50
"""A topic of dead letters is read to be counted. That gets at most this part of a processor."""


@contextmanager
def sampling(spec: Spec, state_dir: Path | None, on_sample: OnSample) -> Iterator[None]:
    options, pipeline = pipeline_of(spec, state_dir)
    connector, has_ended = load_connector(options, pipeline), Event()
    may_have_letters = spec.on_error == "dead_letter" or not options.is_shared
    stores = [open_store(each, state_dir) for each in spec.for_each_sink() if may_have_letters]

    def sample() -> None:
        with ExitStack() as resources:
            for store in stores:
                resources.enter_context(closing(store))
            wait_s = 0.0
            while not has_ended.wait(wait_s):
                measured, started_s = _unless_failing(connector.measure), time.thread_time()
                on_sample(measured, _unless_failing(lambda: sum(s.count_waiting() for s in stores)))
                wait_s = max(INTERVAL_S, _REST_FACTOR * (time.thread_time() - started_s))

    thread = Thread(target=sample, name="rowtailor-sampler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join(1)


def _unless_failing(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except Exception:  # The run itself reports whatever keeps it from its work.
        log.debug("A metric is unknown.", exc_info=True)
        return None
