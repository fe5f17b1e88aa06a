"""What PostgreSQL's two engines share. Each reads the stream in its own way."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import psycopg

from rowtailor.capture.chunks import ChunkReader
from rowtailor.capture.loop import Batches
from rowtailor.capture.pending import Pending
from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.native.chunks import PostgresChunks
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.connectors.postgres.native.session import run_command
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.state import Commit
from rowtailor.events.batch import Batch

log = logging.getLogger(__name__)

_CONFIRM_TIMEOUT_S = 2


class Reader(ABC):
    _recent: RecentChanges
    _chunks: PostgresChunks
    last_marker = 0
    """The LSN of the latest marker that was committed for the stream to bring."""
    needs_marker = False
    """Whether only a marker can show that the stream is not silent."""

    def __init__(self, context: ReaderContext) -> None:
        self.context = context
        self._start_at(context.state.lsn)
        self._mappings = TableMappings(
            context.connection,
            context.options,
            context.pipeline,
            context.history,
            self._identity_at,
            lambda oid: context.state.keys.get(oid, []),
        )

    @property
    def lsn(self) -> int:
        """How far the reader has come, which may be ahead of the stored position."""
        return self.pending.position.lsn or 0

    @property
    def recent_xids(self) -> tuple[int, ...]:
        return tuple(self._recent.xids)

    @property
    def last_commit(self) -> Commit | None:
        return self._recent.last_commit

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        context = self.context
        if context.state.lsn is None and context.options.snapshot != "only":
            log.info("Creating the slot %s. This waits for open transactions.", context.state.slot)
            query = replication.slot_sql(context.connection, context.state.slot)
            result = yield from run_command(context.connection, query)
            lsn = int(result.get_value(0, 0) or b"")
            yield Batch([], Position(lsn, context.state.snapshotted, context.state.snapshots))
        return self._chunks

    @abstractmethod
    def stream(self) -> Batches:
        """The changes after the stored position."""

    @abstractmethod
    def confirm(self, lsn: int) -> None:
        """Tell the slot that all before this LSN is delivered, if the stream is open."""

    @abstractmethod
    def describe_again(self) -> None:
        """Rebuild the schemas of the tables whose replica identity was unknown until now."""

    def _start_at(self, lsn: int | None) -> None:
        # Storing a position may be a transaction of this very database. PostgreSQL 14, or a
        # publication of all tables, would send it back, and its position would be stored in turn.
        may_echo = self.context.pipeline.state.store.fence is not None
        self.pending = Pending(Position(lsn, self.context.state.snapshotted), skips_empty=may_echo)

    def _identity_at(self, table: Table, lsn: int) -> frozenset[str] | None:
        if not self.context.watch.is_identity_known_at(table, lsn):
            return None
        return frozenset(table.columns if table.identity is None else table.identity)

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
