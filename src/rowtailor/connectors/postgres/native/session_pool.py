"""The connections that read chunks. Each is opened when all the others are busy."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.native.session import open_session
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import RowtailorError

MOST_SESSIONS = min(os.cpu_count() or 1, 4)
"""One thread converts all rows, so more would only wait."""


class SessionPool:
    def __init__(self, options: PostgresOptions) -> None:
        self._options = options
        self._turns = threading.Semaphore(MOST_SESSIONS)
        self._lock = threading.Lock()
        self._connecting = threading.Lock()
        self._open: dict[Connection, ExitStack] = {}
        self._idle: list[Connection] = []
        self._is_closed = False

    @contextmanager
    def borrow(self, is_spoiled: Callable[[], bool]) -> Iterator[Connection]:
        """Wait for a connection. It is closed afterwards if it `is_spoiled`."""
        connection = None
        while connection is None:
            self._turns.acquire()
            connection = self._take()
        try:
            yield connection
        finally:
            with self._lock:
                if self._is_closed or connection.closed or is_spoiled():
                    self._open.pop(connection).close()
                else:
                    self._idle.append(connection)
            self._turns.release()

    def _take(self) -> Connection | None:
        """None if the server has no room for another. That turn is never given back."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
        with self._connecting:
            resources = ExitStack()
            try:
                session = open_session(self._options, to_replicate=False)
                connection = resources.enter_context(session)
            except RowtailorError:
                if self._open:
                    return None
                self._turns.release()
                raise
            self._open[connection] = resources
            return connection

    def close(self) -> None:
        """A connection that is in use is closed when it comes back."""
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._open.pop(self._idle.pop()).close()
