"""Makes a connection to MySQL fail when it goes silent. See `connectors/watchdog.py`."""

import io
import socket
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import pymysql
from pymysql.constants import CR

from rowtailor.connectors import watchdog
from rowtailor.connectors.watchdog import SILENT, Watchdog, new_session_name
from rowtailor.diagnostics import RowtailorError

LogIn = Callable[[], "pymysql.Connection[Any]"]
"""Makes a connection that has `timeouts`."""

_WAITING_FOR_CLIENT = (
    *("Sending to client", "Receiving from client"),
    *("Writing to net", "Reading from net"),  # MariaDB's words.
)
_FIND = "SELECT id, command, state FROM information_schema.processlist WHERE id = IS_USED_LOCK(%s)"

_abandoned = defaultdict[str, set[str]](set)
"""By server, the sessions that we have closed and that may still hold locks."""


def timeouts() -> dict[str, Any]:
    """The driver's arguments. They hold for the login, and until the connection is watched."""
    return dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), watchdog.ASK_AFTER_S)


class Session:
    """A session as another connection sees it. It is found by a lock that it holds."""

    def __init__(self, title: str, log_in: LogIn) -> None:
        self._title, self._log_in = title, log_in
        self._name = new_session_name("rowtailor")
        self.naming_sql = f"DO GET_LOCK('{self._name}', 0)"
        self.is_named = True

    def is_working(self, may_end: bool) -> bool:
        try:
            with closing(self._log_in()) as second, second.cursor() as cursor:
                cursor.execute(_FIND, [self._name])
                found = cursor.fetchall()
                if any(kind != "Sleep" and at not in _WAITING_FOR_CLIENT for _, kind, at in found):
                    return True
                if may_end:
                    _end(second, self._name)
                return not self.is_named
        except pymysql.Error as error:
            # A server that turns a second connection away is there, and may well be working.
            code = error.args[0]
            return isinstance(code, int) and code > 0 and not CR.CR_ERROR_FIRST <= code < 3000
        except (OSError, RowtailorError):
            return False

    def note_closed(self) -> None:
        if Watchdog.has_seen_silence():
            _abandoned[self._title].add(self._name)


def watch(connection: Any, title: str, log_in: LogIn) -> Session:
    """From now on, a statement takes as long as the server works on it."""
    for name in list(_abandoned[title]):
        _end(connection, name)
        _abandoned[title].discard(name)
    session = Session(title, log_in)
    try:
        connection.query(session.naming_sql)
    except pymysql.Error:  # Each kind of Galera cluster refuses such locks with another error.
        if not connection.open:
            raise
        session.is_named = False
    # The driver has no way to wait on after a timeout, so it gets another socket.
    connection._rfile.close()
    connection._sock = _Socket(connection._sock, Watchdog(title, session.is_working), session)
    connection._rfile = io.BufferedReader(connection._sock)
    return session


def _end(connection: "pymysql.Connection[Any]", name: str) -> None:
    # It may end by itself in between.
    with connection.cursor() as cursor, suppress(pymysql.OperationalError):
        cursor.execute(_FIND, [name])
        for id_, *_ in cursor.fetchall():
            cursor.execute(f"KILL {int(id_)}")


class _Socket(io.RawIOBase):
    """What the driver uses of a socket."""

    def __init__(self, link: socket.socket, watching: Watchdog, session: Session) -> None:
        self._link, self._watchdog, self._session = link, watching, session
        link.settimeout(watchdog.ASK_AFTER_S / 10)

    def settimeout(self, timeout_s: float | None) -> None:
        pass

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._wait_for(self._link.recv_into, buffer)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._wait_for(self._link.send, rest[: 1 << 16]) :]

    def close(self) -> None:
        if not self.closed:
            self._session.note_closed()
        self._link.close()
        super().close()

    def _wait_for(self, move: Callable[[Any], int], buffer: Any) -> int:
        self._watchdog.reset()
        while True:
            try:
                return move(buffer)
            except TimeoutError as error:
                if error.errno:  # It is the system's, which has given the connection up.
                    raise
            if self._watchdog.is_silent():
                raise ConnectionAbortedError(SILENT)
