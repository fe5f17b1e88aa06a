"""The lock of a pipeline whose state is in PostgreSQL.

It is an advisory lock, so it is free as soon as its holder's process dies. The server also ends a
session that has been silent for `LEASE_S`, which frees the lock of a holder that is paused or cut
off. That holder may not know, so each holder takes a higher fencing number, and writes check it.
"""

import threading
import time
from contextlib import suppress
from hashlib import blake2b

from rowtailor.capture.state_store import Locked, LockLost
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.state import SCHEMA
from rowtailor.connectors.state.database import StateDatabase
from rowtailor.diagnostics import Outage, RowtailorError

LEASE_S = 5
WRITER = "rowtailor state "
"""With the fencing number after it, the `application_name` of a holder's other connection."""

_TRY = "SELECT pg_try_advisory_lock(%(key)s)"
_END_EARLIER_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity, {SCHEMA}.pipelines
    WHERE name = %(pipeline)s AND application_name = '{WRITER}' || fence AND usename = session_user
"""
# The clock keeps the number rising even if the state is restored from a backup, or made anew.
_RAISE_FENCE = f"""
    INSERT INTO {SCHEMA}.pipelines AS stored
    SELECT %(pipeline)s, extract(epoch FROM now()) * 1000000 WHERE pg_try_advisory_lock(%(key)s)
    ON CONFLICT (name) DO UPDATE SET fence = greatest(stored.fence + 1, excluded.fence)
    RETURNING fence
"""
# On a new connection this takes the lock again, unless there has been another holder meanwhile.
_RENEW = f"""
    SELECT pg_try_advisory_lock(%(key)s) FROM {SCHEMA}.pipelines
    WHERE name = %(pipeline)s AND fence = %(fence)s
"""
IS_HELD = """
    SELECT true FROM pg_locks
    WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint, objsubid) = (%(key)s, 1)
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def to_lock_key(pipeline: str) -> int:
    return int.from_bytes(blake2b(f"rowtailor {pipeline}".encode(), digest_size=8).digest()) >> 1


def connect_for_lease(login: Login) -> StateDatabase:
    return StateDatabase(login, LEASE_S, {"idle_session_timeout": f"{LEASE_S}s"})


class Lease:
    """Making one takes the lock, or raises `Locked`. A thread renews it until `release`."""

    def __init__(self, database: StateDatabase, pipeline: str) -> None:
        self._database, self._pipeline = database, pipeline
        self._values: dict[str, object] = {"pipeline": pipeline, "key": to_lock_key(pipeline)}
        self._turn, self._has_ended = threading.Lock(), threading.Event()
        self._valid_until = time.monotonic() + LEASE_S
        self.fence = self._values["fence"] = self._take()
        threading.Thread(target=self._keep, name="rowtailor-lease", daemon=True).start()

    def require(self) -> None:
        """Raises `LockLost`, or an `Outage` while the database cannot tell."""
        if self._has_ended.is_set() or time.monotonic() >= self._valid_until:
            self._renew()

    def lose(self) -> LockLost:
        self._has_ended.set()
        self._valid_until = 0
        return LockLost(
            f"Another process has taken {self._pipeline} over, so this one has stopped writing.",
            "Leave it to that process. With --standby, this one would wait for its next turn.",
        )

    def release(self) -> None:
        is_held = time.monotonic() < self._valid_until
        self.lose()
        with self._turn, suppress(RowtailorError):
            self._valid_until = 0
            if is_held:  # Closing alone would free it a moment later.
                self._database.run("SELECT pg_advisory_unlock_all()", {})
        self._database.close()

    def _take(self) -> int:
        run, values = self._database.run, self._values
        if run(_TRY, values, creates=True) == [(True,)]:
            run(_END_EARLIER_WRITER, values)
            if raised := run(_RAISE_FENCE, values):
                return int(raised[0][0])
        raise Locked(
            f"Another Rowtailor process is running {self._pipeline}, with the state in"
            f" {self._database.title}.",
            "Stop it first, or wait for it with `run --standby`.",
        )

    def _keep(self) -> None:
        while not self._has_ended.wait(LEASE_S / 5):
            with suppress(RowtailorError):  # The next `require` meets the same failure.
                self._renew()

    def _renew(self) -> None:
        with self._turn:
            if self._has_ended.is_set():
                raise self.lose()
            # The server starts counting later than this, so we never outlast it.
            valid_until = time.monotonic() + LEASE_S
            try:
                answer = self._database.run(_RENEW, self._values)
            except RowtailorError:
                self._valid_until = 0
                raise
            if not answer:
                self._database.close()
                raise self.lose()
            self._valid_until = valid_until if answer[0][0] else 0
            if not answer[0][0]:
                raise Outage(f"Another session has the pipeline's lock in {self._database.title}.")
