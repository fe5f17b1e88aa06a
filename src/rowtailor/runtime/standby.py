"""Taking a pipeline's lock, and waiting for it or for the database that keeps it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from rowtailor.capture.state_store import Locked, LockLost, StateStore
from rowtailor.diagnostics import Outage
from rowtailor.runtime.retry import OnOutage, Stopped

log = logging.getLogger(__name__)

T = TypeVar("T")
_POLL_INTERVAL_S = 0.2
_RETRY_S = 1
"""It does not grow, since a longer wait would delay a takeover."""


def take_turns(run: Callable[[], None], *, is_standby: bool) -> None:
    """A standby that loses the lock starts from scratch, since all that it knew is out of date."""
    while True:
        try:
            return run()
        except Stopped:
            return log.info("Stopped while it was waiting.")
        except LockLost as lost:
            if not is_standby:
                raise
            log.warning("%s", lost.message)
            time.sleep(_RETRY_S)


@dataclass(frozen=True, slots=True)
class Locking:
    is_standby: bool = False
    """Whether to wait while another process has the lock."""
    waits_at_start: bool = False
    """Whether to wait for a database that has never been reached."""
    should_stop: Callable[[], bool] = lambda: False
    on_outage: OnOutage = lambda side, outage: None
    on_standby: Callable[[bool], None] = lambda is_waiting: None

    @contextmanager
    def holding(self, store: StateStore) -> Iterator[None]:
        """Raises `Stopped` if it is asked to stop while it waits, also inside the block."""
        with ExitStack() as held:

            def take() -> bool:
                try:
                    held.enter_context(store.locked(self._retry))
                except Locked:
                    if not self.is_standby:
                        raise
                    return False
                return True

            attempt = partial(self._retry, take) if self.waits_at_start else take
            if not attempt():
                log.info("Another process runs the pipeline. Standing by.")
                self.on_standby(True)
                while not self._retry(take):
                    self._sleep(_POLL_INTERVAL_S)
                log.info("Taking over.")
                self.on_standby(False)
            yield

    def _retry(self, call: Callable[[], T]) -> T:
        logged = None
        while True:
            try:
                result = call()
            except Outage as outage:
                if outage.message != logged:
                    log.warning("%s Retrying each second.", logged := outage.message)
                self.on_outage("state", outage)
                self._sleep(_RETRY_S)
                continue
            if logged:
                log.info("The state's database is back.")
                self.on_outage("state", None)
            return result

    def _sleep(self, seconds: float) -> None:
        if self.should_stop():
            raise Stopped
        time.sleep(seconds)
