"""A connection to PostgreSQL that fails when it goes silent. See `connectors/watchdog.py`."""

import math
from collections import defaultdict
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

from rowtailor.connectors import watchdog
from rowtailor.connectors.watchdog import SILENT, Watchdog, new_session_name

T = TypeVar("T")

MIRROR = "rowtailor mirror"
_ABANDONED_AFTER = 6
"""In units of `ASK_AFTER_S`: how long a mirror's session may wait for its client and block us."""

_IS_WORKING = """
    SELECT bool_or(
        coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')
        OR state_change > now() - %(recent_s)s * interval '1s'
    ) FROM pg_stat_activity WHERE {}
"""
_END = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = session_user AND {}"
_NAMED = "application_name ^@ ANY (%(names)s::text[])"  # PgBouncer may append the client's address.
_SECOND = "rowtailor watchdog"
_HAS_ITS_NAME = f"SELECT WHERE starts_with(current_setting('application_name'), '{_SECOND}')"
# What a process that has ended has left behind a proxy. Nothing else would end its transaction.
_ABANDONED_BLOCKERS = f"""
    pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE {_NAMED})
    AND starts_with(application_name, '{MIRROR}') AND wait_event_type = 'Client'
    AND state_change < now() - %(abandoned_s)s * interval '1s'
"""

_abandoned = defaultdict[tuple[str, int, str], set[str]](set)
"""By host, port and user, the sessions that we have closed and that may still hold locks."""


class WatchedConnection(psycopg.Connection[Any]):
    watchdog: Watchdog
    _name: str | None = None
    _login: tuple[str, int, str]
    _arguments: dict[str, Any]

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        return super().wait(self._watched(gen), *args, **options)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this several times a second, with whether the socket is ready."""
        self.watchdog.reset()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                self.note_wait(has_moved=bool(ready))
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def note_wait(self, *, has_moved: bool) -> None:
        """Code that waits on the socket itself calls this after each short wait."""
        if has_moved:
            self.watchdog.reset()
        elif self.watchdog.is_silent():
            self.close()
            raise psycopg.OperationalError(SILENT)

    def close(self) -> None:
        if self._name and Watchdog.has_seen_silence():
            _abandoned[self._login].add(self._name)
        self._name = None
        super().close()

    def _is_working(self, may_end: bool) -> bool:
        try:
            with closing(_open(self._arguments)) as second:
                if not second.execute(_HAS_ITS_NAME).rowcount:
                    return True  # A pooler replaces the names, so the session cannot be found.
                values = {"names": [self._name]}
                abandoned_s = _ABANDONED_AFTER * watchdog.ASK_AFTER_S
                second.execute(
                    _END.format(_ABANDONED_BLOCKERS), values | {"abandoned_s": abandoned_s}
                )
                if not (is_working := is_any_working(second, _NAMED, **values)) and may_end:
                    second.execute(_END.format(_NAMED), values)
                return is_working
        except psycopg.Error as error:
            # A server that turns a second connection away is there, and may well be working.
            return error.sqlstate is not None or "FATAL:" in str(error)


def connect(name: str, **arguments: Any) -> WatchedConnection:
    """As `psycopg.connect`, in autocommit. The `application_name` starts with `name`."""
    arguments |= {"autocommit": True, "application_name": (name := new_session_name(name))}
    connection = WatchedConnection.connect(**arguments)
    info = connection.info
    connection._name, connection._login = name, (info.host, info.port, info.user)
    connection._arguments = arguments | {
        "host": info.host,
        "hostaddr": info.hostaddr or None,
        "port": info.port,
        "application_name": _SECOND,
        "replication": None,
        "connect_timeout": math.ceil(watchdog.ASK_AFTER_S),
        "prepare_threshold": None,
    }
    connection.watchdog = Watchdog(f"PostgreSQL at {info.host}", connection._is_working)
    # A replication connection takes no parameters.
    if not arguments.get("replication") and (names := list(_abandoned[connection._login])):
        with suppress(psycopg.ProgrammingError):
            connection.execute(_END.format(_NAMED), {"names": names})
        _abandoned[connection._login].difference_update(names)
    return connection


def is_any_working(connection: psycopg.Connection[Any], condition: str, **values: object) -> bool:
    """Whether a session that meets a condition has more to do than to wait for its client."""
    values["recent_s"] = watchdog.ASK_AFTER_S / 2
    row = connection.execute(_IS_WORKING.format(condition), values).fetchone()
    return bool(row and row[0])


def _open(arguments: dict[str, Any]) -> WatchedConnection:
    connection = WatchedConnection.connect(**arguments)
    connection.watchdog = Watchdog("PostgreSQL", lambda may_end: False, denials=1)
    return connection
