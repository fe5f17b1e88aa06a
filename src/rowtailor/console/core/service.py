"""Runs the supervisor, the monitor and the webhook's posts, each on its own thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from rowtailor.console.core.alerts import send_new_alerts
from rowtailor.console.core.console import Console
from rowtailor.console.core.monitor import Monitor
from rowtailor.console.core.supervisor import Supervisor
from rowtailor.diagnostics import RowtailorError

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 10.0
_TICK_S = 0.5


@contextmanager
def supervising(console: Console, poll_interval_s: float = POLL_INTERVAL_S) -> Iterator[None]:
    """Run the deployed pipelines. At the end each finishes its batch and stops."""
    lock = FileLock(console.folder / "serve.lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        cause = f"Another console is running on {console.folder}."
        raise RowtailorError(cause, "Stop it first, or use another --data-dir.") from None
    supervisor, stopping = Supervisor(console), threading.Event()
    monitor = Monitor(console, stopping)

    def send_alerts() -> None:
        if monitor.has_polled.is_set():
            monitor.has_polled.clear()
            send_new_alerts(console)

    # The alerts have their own thread, so that a slow webhook does not hold up the polls.
    jobs = {supervisor.reconcile: _TICK_S, monitor.poll: poll_interval_s, send_alerts: _TICK_S}
    threads = [threading.Thread(target=_repeat, args=(*job, stopping)) for job in jobs.items()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
        supervisor.stop_all()
        lock.release()


def _repeat(job: Callable[[], None], interval_s: float, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            job()
        except Exception as error:
            # Keep going: the cause may be temporary, such as an outage of the console's database.
            cause = error if isinstance(error, RowtailorError) else type(error).__name__
            is_debug = log.isEnabledFor(logging.DEBUG)
            log.error("%s failed: %s", job.__qualname__, cause, exc_info=is_debug)
        stopping.wait(interval_s)
