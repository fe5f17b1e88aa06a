"""Keeps a process that has lost its pipeline's lock from writing to the mirror.

A new holder ends the transactions of the old one, and stores its own, higher, fencing number.
Every transaction checks that number, under a lock that keeps it from changing until the commit.
"""

from contextlib import suppress

from rowtailor.capture.state_store import LockLost
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.metadata import to_mark
from rowtailor.connectors.mirror.naming import OWN_PREFIX
from rowtailor.connectors.mirror.session import Fencing
from rowtailor.connectors.mirror.types import TEXT, ColumnType, Table
from rowtailor.connectors.sink import SinkContext
from rowtailor.diagnostics import Outage

FENCES = Table(
    f"{OWN_PREFIX}fences", ("pipeline",), {"pipeline": TEXT, "fence": ColumnType("integer", 64)}
)
_PATIENCE_S = 3


def fence(database: Database, context: SinkContext, *, is_repair: bool = False) -> None:
    """A repair has a connection of its own, beside the sink's."""
    if context.fence:
        kind = {"postgresql": _PostgresFence, "mysql": _MySqlFence}.get(database.dialect, _Fence)
        database.fence = kind(database, context, is_repair)


class _Fence(Fencing):
    """As it is, it serves a file, which has one writer at a time."""

    _locking_read = ""

    def __init__(self, database: Database, context: SinkContext, is_repair: bool) -> None:
        assert context.fence is not None
        self._database, self._held = database, context.fence
        self._sink, self._is_repair = context.sink, is_repair
        self._pipeline = "@".join(filter(None, (context.pipeline, context.environment)))
        self._own_row = f"{FENCES.name} WHERE pipeline = {database.literal(self._pipeline)}"

    def require(self) -> None:
        self._held.require()

    def claim(self) -> None:
        database = self._database
        with database.transaction(is_fenced=False):
            exists = database.has_table(FENCES.name)
            is_ours = exists and self._is_ours()
            self._end_other_writers(is_ours)
        if is_ours:
            return
        with database.transaction(is_fenced=False, changes_tables=not exists):
            self._exclude_other_writers()
            if not database.has_table(FENCES.name):
                database.require_privileges()
                database.create_schema()
                database.create(FENCES)
            if not self._is_ours():
                database.upsert(FENCES, list(FENCES.columns), [(self._pipeline, self._held.number)])

    def check(self) -> None:
        if not self._is_ours(self._locking_read):
            raise Outage(f"{self._database.title} has lost this run's fencing number.")

    def _is_ours(self, locking: str = "") -> bool:
        """Raises `LockLost` for a higher number."""
        rows = self._database.run(f"SELECT fence FROM {self._own_row} {locking}")
        if (stored := int(rows[0][0] or 0) if rows else 0) > self._held.number:
            raise LockLost(
                f"A later run of {self._pipeline} writes to {self._database.title}, so this one"
                " has stopped.",
                f"If there is no such run, delete the pipeline's row from {FENCES.name} there.",
            )
        return stored == self._held.number

    def _end_other_writers(self, is_ours: bool) -> None:
        """A paused process would keep the locks of its open transaction for ever."""

    def _exclude_other_writers(self) -> None:
        """Until the end of this transaction."""


class _PostgresFence(_Fence):
    """Each transaction shares an advisory lock, by which it can be found, also behind a pooler."""

    @property
    def _key(self) -> int:
        return int(to_mark("fence", self._pipeline, self._database.schema)[:15], 16)

    def check(self) -> None:
        # This costs no round trip. A write then fails as an outage, and the next claim tells why.
        self._database.send(f"SELECT pg_advisory_xact_lock_shared({self._key})")
        self._database.send(
            "SELECT set_config('transaction_read_only', 'on', true)"
            f" WHERE NOT EXISTS (SELECT FROM {self._own_row} AND fence = {self._held.number})"
        )

    def _end_other_writers(self, is_ours: bool) -> None:
        if not is_ours:
            self._database.run(
                "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
                " WHERE locktype = 'advisory' AND database = datid AND datname = current_database()"
                f" AND (classid::bigint << 32 | objid::bigint, objsubid) = ({self._key}, 1)"
                " AND pid <> pg_backend_pid() AND usename = session_user"
            )

    def _exclude_other_writers(self) -> None:
        # The second limit is for the case that this process is the one to be paused.
        for limit in ("lock_timeout", "idle_in_transaction_session_timeout"):
            self._database.send(f"SET LOCAL {limit} = '{_PATIENCE_S}s'")
        self._database.send(f"SELECT pg_advisory_xact_lock({self._key})")


class _MySqlFence(_Fence):
    """DDL commits by itself, so a writer also holds a named lock for as long as it is connected."""

    _locking_read = "LOCK IN SHARE MODE"

    def _end_other_writers(self, is_ours: bool) -> None:
        database, own = self._database, self._lock(self._is_repair)
        for lock in (own,) if is_ours else (self._lock(False), self._lock(True)):
            ((holder,),) = database.run(f"SELECT nullif(is_used_lock({lock}), connection_id())")
            if holder is not None:
                with suppress(*database.driver_errors):  # It may have ended meanwhile.
                    database.run(f"KILL {int(holder)}")
        if database.run(f"SELECT get_lock({own}, {_PATIENCE_S})") != [("1",)]:
            raise Outage(f"Another connection of this pipeline still writes to {database.title}.")

    def _lock(self, is_repair: bool) -> str:
        parts = self._pipeline, self._database.current_schema(), self._sink, is_repair
        return self._database.literal(OWN_PREFIX + to_mark("fence", *parts)[:32])
