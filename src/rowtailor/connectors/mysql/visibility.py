"""Up to where in the log queries see every commit. A commit is in the log before they see it."""

import time
from collections import deque
from typing import NamedTuple

from rowtailor.connectors.mysql import binlog
from rowtailor.connectors.mysql.connection import Connection

SETTLE_S = 1.0
"""Without GTIDs nothing tells that a commit has ended, so it is given this long."""
_SAMPLE_S = 0.1
SNAPSHOT_POSITION = r"SHOW STATUS LIKE 'binlog\_snapshot\_%'"
_SEMI_SYNC = "SHOW GLOBAL STATUS WHERE Variable_name RLIKE '^Rpl_semi.*(wait_sessions|(yes|no)_tx)'"


class _End(NamedTuple):
    point: int
    seen_at: float
    committing: str
    """The GTIDs that were logged and not yet committed then."""


class Visibility:
    def __init__(self, connection: Connection, *, has_gtids: bool) -> None:
        self._connection, self._has_gtids = connection, has_gtids
        self._ends: deque[_End] = deque()
        self._point = self._acknowledged = 0

    def read_point(self) -> int:
        if self._connection.is_mariadb:
            (_, file), (_, position) = sorted(self._connection.query(SNAPSHOT_POSITION))
            return binlog.to_point({"file": file, "pos": position})
        ends, now = self._ends, time.monotonic()
        if not ends or now - ends[-1].seen_at >= _SAMPLE_S:
            point = binlog.to_point(binlog.read_end(self._connection))
            if point > (ends[-1].point if ends else self._point):
                ends.append(_End(point, time.monotonic(), self._read_committing()))
        while ends and self._has_ended(ends[0]):
            self._point = ends.popleft().point
        return self._point

    def _read_committing(self) -> str:
        if not self._has_gtids:
            return ""
        ((owned,),) = self._connection.query("SELECT @@global.gtid_owned")
        # Each is followed by the thread that owns it, as in uuid:5#12:6#13.
        return ",".join(
            ":".join(part.partition("#")[0] for part in each.strip().split(":"))
            for each in owned.split(",")
            if each
        )

    def _has_ended(self, end: _End) -> bool:
        if not self._has_gtids:
            return time.monotonic() - end.seen_at >= SETTLE_S and not self._is_stalled()
        if not end.committing:
            return True
        sql = "SELECT GTID_SUBSET(%s, GTID_SUBTRACT(%s, %s))"
        owned = self._read_committing()
        return bool(self._connection.query(sql, end.committing, end.committing, owned)[0][0])

    def _is_stalled(self) -> bool:
        """Whether commits wait for a semi-synchronous replica, and none has ended lately."""
        counts = [(name, int(value)) for name, value in self._connection.query(_SEMI_SYNC)]
        earlier = self._acknowledged
        self._acknowledged = sum(count for name, count in counts if name.endswith("_tx"))
        is_waiting = any(count for name, count in counts if name.endswith("_sessions"))
        is_stalled = is_waiting and (self._acknowledged == earlier or not earlier)
        if is_stalled:  # Those that were logged meanwhile get their time once it goes on.
            latest = self._ends[-1]._replace(seen_at=time.monotonic())
            self._ends.clear()
            self._ends.append(latest)
        return is_stalled
