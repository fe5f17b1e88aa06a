"""What SIGINT and SIGTERM do to a run."""

import faulthandler
import os
import signal
import threading
import time

from rowtailor.cli.output import log

DEADLINE_S: float = 20
"""Kubernetes kills a process 30 seconds after it has asked it to stop."""
_LAST_RESORT_S = 3
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    """The first signal lets the batch finish, up to a deadline. The second ends the process.

    Either way nothing is lost, since a position is stored only after its events are durable.
    """

    def __init__(self) -> None:
        self.is_made = False
        # A handler runs only once the main thread is back in Python, which a driver may prevent.
        # The interpreter writes to this pipe at once.
        self._signals, written = os.pipe()
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written, warn_on_full_buffer=False)
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
        for number in _SIGNALS:
            signal.signal(number, self._make)
        threading.Thread(target=self._enforce, name="rowtailor-stop", daemon=True).start()

    def _make(self, *_: object) -> None:
        self.is_made = True
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        _exit_without_python()

    def _enforce(self) -> None:
        while not self.is_made:
            (number,) = os.read(self._signals, 1)
            self.is_made |= number in _SIGNALS and signal.getsignal(number) == self._make
        _exit_without_python()
        time.sleep(DEADLINE_S)
        log.error(
            "Still busy %d s after it was asked to stop, so it ends now. The next run sends what"
            " was not acknowledged.",
            DEADLINE_S,
        )
        os._exit(1)


def _exit_without_python() -> None:
    """For when other code keeps the interpreter's lock, or the log cannot be written."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    faulthandler.dump_traceback_later(DEADLINE_S + _LAST_RESORT_S, file=nowhere, exit=True)
