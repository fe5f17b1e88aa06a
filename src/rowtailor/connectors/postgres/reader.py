"""The interface of PostgreSQL's two engines, which read the stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from rowtailor.capture.loop import Batches
from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.position import Position

_CONFIRM_TIMEOUT_S = 2


class Reader(ABC):
    def __init__(self, context: ReaderContext) -> None:
        self.context = context
        self._start_at(context.state.lsn)

    @property
    def lsn(self) -> int:
        """How far the reader has come, which may be ahead of the stored position."""
        return self.pending.position.lsn or 0

    @property
    def recent_xids(self) -> tuple[int, ...]:
        return ()

    @abstractmethod
    def stream(self, until_lsn: int | None) -> Batches:
        """The changes after the stored position. Only Debezium's snapshots need an `until_lsn`."""

    @abstractmethod
    def confirm(self, lsn: int) -> None:
        """Tell the slot that all before this LSN is delivered, if the stream is open."""

    @abstractmethod
    def describe_again(self) -> None:
        """Rebuild the schemas of the tables whose replica identity was unknown until now."""

    def _start_at(self, lsn: int | None) -> None:
        self.pending = Pending(Position(lsn, self.context.state.snapshotted))

    @contextmanager
    def _confirming_on_close(self) -> Iterator[None]:
        """On a clean stop, wait until the slot shows the last confirmed position."""
        context, start = self.context, self.context.state.lsn
        try:
            yield
        except GeneratorExit:
            if (lsn := context.state.lsn) is not None and lsn != start:
                # A Ctrl-C can leave the connection busy, and must not be taken for an outage.
                with suppress(psycopg.Error):
                    replication.wait_for_slot(
                        context.connection,
                        context.state.slot,
                        lambda slot: (slot.confirmed_lsn or 0) >= lsn,
                        _CONFIRM_TIMEOUT_S,
                    )
            raise
