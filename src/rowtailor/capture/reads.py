"""Decides which snapshot's chunk is taken next, and which small tables are read ahead of it."""

import logging
import time
from collections.abc import Iterable
from itertools import islice, takewhile

from rowtailor.capture.chunks import ChunkReader, ReadAgain, TableSnapshot

log = logging.getLogger(__name__)

MOST_AHEAD = 8
_STALE_S = 2
"""A chunk that waits for its turn keeps the later changes to its table in memory."""
_QUIET_WAIT_S = 5


class Reads:
    """A snapshot is in it from the start of its chunk's query until that chunk is taken."""

    def __init__(self, reader: ChunkReader) -> None:
        self._reader = reader
        self.next: str | None = None
        """The id of the snapshot whose chunk is taken next."""
        self._started_at: dict[str, float] = {}
        self._paused_until: dict[str, float] = {}
        self._waits: dict[str, tuple[float, float]] = {}
        """When a snapshot's chunks began to fail, and for how long they had at the last try."""

    def __contains__(self, id_: str) -> bool:
        return id_ in self._started_at

    def start(self, snapshots: Iterable[TableSnapshot], most_rows: int) -> None:
        """Chunks are taken in the order of these, except while one of them is paused."""
        now = time.monotonic()
        if self.next is None:
            due = (each for each in snapshots if self._paused_until.get(each.id, 0) <= now)
            # A limit on the rate is there to spare the server.
            first = list(islice(due, 1 if self._reader.rows_per_second else 1 + MOST_AHEAD))
            wanted = list(takewhile(lambda each: _is_small(each, most_rows), first)) or first[:1]
            for place, snapshot in enumerate(wanted):
                self.next = self.next or snapshot.id
                if snapshot.id not in self:
                    self._started_at[snapshot.id] = now
                    self._reader.start(snapshot, most_rows, is_ahead=place > 0)
            if wanted[1:]:
                return
        for id_, started_at in list(self._started_at.items()):
            if id_ != self.next and now - started_at > _STALE_S:
                self.cancel(id_)

    def finish(self, id_: str) -> None:
        self.next = None
        self._started_at.pop(id_, None)
        self._waits.pop(id_, None)

    def cancel(self, id_: str) -> None:
        if self._started_at.pop(id_, None) is not None:
            self._reader.cancel(id_)
        if self.next == id_:
            self.next = None

    def pause(self, snapshot: TableSnapshot, again: ReadAgain) -> None:
        now = time.monotonic()
        since, last_s = self._waits.get(snapshot.id, (now, 0))
        self._waits[snapshot.id] = since, (waited_s := now - since)
        self._paused_until[snapshot.id] = now + max(again.pause_s, min(waited_s / 10, 1))
        if last_s <= _QUIET_WAIT_S < waited_s:
            log.info("The snapshot of %s waits for %s.", snapshot.table, again.reason)


def _is_small(snapshot: TableSnapshot, most_rows: int) -> bool:
    is_unbegun = snapshot.layout is None and not snapshot.request
    return is_unbegun and (snapshot.estimated_rows or 0) < most_rows
