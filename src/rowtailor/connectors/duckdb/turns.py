"""DuckDB lets one process have a file, so the pipeline and a reader take turns.

A reader asks for its turn by locking a file beside the database.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_READERS_TURN_S, _WRITERS_TURN_S = 1.5, 0.5
_LONGEST_WAIT_S = 5
_POLL_INTERVAL_S = 0.02


class Turns:
    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f"{database.name}.reader")
        self._lock = FileLock(self._path, thread_local=False)
        self._began_at = 0.0

    def give_way(self, close: Callable[[], None]) -> None:
        """The writer calls this between its transactions."""
        if time.monotonic() - self._began_at < _WRITERS_TURN_S or not self._path.exists():
            return
        if not self._take(0):
            close()
            self._take(_LONGEST_WAIT_S)
            self._began_at = time.monotonic()
        self.end()

    def ask(self, close: Callable[[], None]) -> None:
        """A reader calls this before each transaction. The file may still be taken for a moment."""
        if self._lock.is_locked and time.monotonic() - self._began_at > _READERS_TURN_S:
            close()
            self.end()
            time.sleep(3 * _POLL_INTERVAL_S)
        if not self._lock.is_locked:
            self._take(_LONGEST_WAIT_S)

    def begin(self) -> None:
        """The reader has opened the file."""
        self._began_at = time.monotonic()

    def end(self) -> None:
        self._lock.release(force=True)

    def _take(self, timeout_s: float) -> bool:
        # A timeout is an OSError too. Without the lock, a reader waits for an idle moment.
        with suppress(OSError):
            self._lock.acquire(timeout_s, _POLL_INTERVAL_S)
        return self._lock.is_locked
