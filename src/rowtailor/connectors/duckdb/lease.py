"""Lets any program open a DuckDB file that the pipeline is using.

DuckDB fails at once where another process has locked its file. With a lease on the file, Linux
holds that program's `open` back and tells the pipeline, which closes the file in time.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_POLL_INTERVAL_S, _WHILE_OPENING_S = 0.02, 0.0005
_OWN_FILES = Path("/proc/self/fdinfo")

if sys.platform == "linux":
    import fcntl

    def _take(descriptor: int) -> None:
        # The default signal would end the process. This one is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def _is_held(descriptor: int) -> bool:
        return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_WRLCK

    def _release(descriptor: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

else:

    def _take(descriptor: int) -> None:
        raise OSError

    _release = _take

    def _is_held(descriptor: int) -> bool:
        return False


class Lease:
    """For one connection. Make it just before connecting, so that no reader finds the bare lock."""

    def __init__(self, path: Path, give_way: Callable[["Lease"], None]) -> None:
        """A thread calls `give_way` repeatedly while another program waits for the file."""
        self._path, self._give_way = path, give_way
        self._descriptor: int | None = None
        self._is_opening, self._has_ended = True, threading.Event()
        self._taking = threading.Lock()
        threading.Thread(target=self._watch, name="duckdb-lease", daemon=True).start()

    @property
    def is_taken(self) -> bool:
        """It is not on another system, in some file systems, and for another user's file."""
        return self._descriptor is not None

    @property
    def is_wanted(self) -> bool:
        with suppress(OSError):
            return self._descriptor is not None and not _is_held(self._descriptor)
        return False

    def note_opened(self) -> None:
        self._is_opening = False
        self._try_taking()

    def end(self, close: Callable[[], None]) -> None:
        """The waiting program goes on once the lease has ended, so the lock has to go first."""
        with self._taking:
            self._has_ended.set()
        close()
        # The file stays open if this process has another connection to it.
        if self._descriptor is not None and self._is_of_file(self._descriptor):
            with suppress(OSError):
                _release(self._descriptor)

    def _watch(self) -> None:
        while self._is_opening and not (self.is_taken or self._has_ended.wait(_WHILE_OPENING_S)):
            self._try_taking()
        while not self._has_ended.wait(_POLL_INTERVAL_S):
            if self.is_wanted:
                self._give_way(self)
            elif not self.is_taken:  # A reader may have had the file open for a moment.
                self._try_taking()

    def _try_taking(self) -> None:
        """A lease needs the file's only descriptor, which is the one that DuckDB has locked."""
        with self._taking, suppress(OSError):
            if self.is_taken or self._has_ended.is_set():
                return
            for info in _OWN_FILES.iterdir():
                if self._is_of_file(int(info.name)) and "lock:" in info.read_text():
                    _take(int(info.name))
                    self._descriptor = int(info.name)

    def _is_of_file(self, descriptor: int) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(descriptor), self._path.stat())
        return False
