"""What both engines are given, and what they have in common."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psycopg

from rowtailor.capture.pending import Pending
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import moment, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.identity_watch import IdentityWatch
from rowtailor.connectors.postgres.native.session import open_session
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.state import KeptState, PostgresState, to_lsn_text
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

_CONFIRM_TIMEOUT_S = 2


@dataclass(frozen=True, slots=True)
class Assignment:
    connection: Connection
    options: PostgresOptions
    pipeline: Pipeline
    kept: KeptState
    identities: IdentityWatch
    history: History
    tables: Sequence[Table]
    schemas: Sequence[TableSchema]
    """Those of the tables, as discovered."""
    metadata: set[str] | None
    """What the pipeline needs of an envelope beside its images. None stands for all."""

    @property
    def state(self) -> PostgresState:
        return self.kept.state


class Reader(ABC):
    def __init__(self, job: Assignment) -> None:
        self.job = job
        self.pending = Pending(Position(job.state.lsn, job.state.snapshotted))
        self.is_streaming = False
        """Whether every snapshot is behind it."""

    @abstractmethod
    def snapshot_only(self, tables: Sequence[Table]) -> Iterator[Batch]:
        """Read these tables, with no slot."""

    def read(self, tables: Sequence[Table]) -> Generator[Batch, None, None]:
        """Snapshot these tables, then stream every table."""
        job = self.job
        if self.pending.position.lsn is None:
            yield from self._start_slot()
            return
        if tables:
            # Changes that came again after the rows which show them would damage a mirror.
            with open_session(job.options, to_replicate=False) as connection:
                lsn = yield from moment.begin_at_new_slot(connection, job.options, None)
                replication.emit_marker(job.connection)
                replication.read_released_slot(job.connection, job.state.slot)
                yield from self._stream_until(lsn)
                yield from self._snapshot_at(lsn, connection, tables)
        replication.read_released_slot(job.connection, job.state.slot)
        yield from self._stream()

    @abstractmethod
    def _start_slot(self) -> Iterator[Batch]:
        """Make the slot, read every table in the snapshot that comes with it, and stream."""

    @abstractmethod
    def _stream(self) -> Iterator[Batch]: ...

    @abstractmethod
    def _stream_until(self, lsn: int) -> Iterator[Batch]:
        """Give the transactions that committed before this position, and nothing of a later one."""

    @abstractmethod
    def _snapshot_at(
        self, lsn: int, connection: Connection, tables: Sequence[Table]
    ) -> Iterator[Batch]:
        """Read the tables as the connection's transaction sees them, which is at this position."""

    @abstractmethod
    def confirm(self, lsn: int) -> None:
        """Tell the slot that all before this is delivered."""

    @abstractmethod
    def describe_again(self) -> None:
        """Look once more at the tables whose replica identity was in doubt."""

    def _announce_stream(self) -> None:
        self.is_streaming = True
        log.info("Streaming from %s.", to_lsn_text(self.pending.position.lsn or 0))

    @contextmanager
    def _confirming(self) -> Iterator[None]:
        """On a clean stop, wait for the last position to reach the slot."""
        start = self.job.state.lsn
        try:
            yield
        except GeneratorExit:
            if (lsn := self.job.state.lsn) is not None and lsn != start:
                # A Ctrl-C can leave the connection busy, and must not be taken for an outage.
                with suppress(psycopg.Error):
                    replication.wait_for_slot(
                        self.job.connection,
                        self.job.state.slot,
                        lambda slot: (slot.confirmed_lsn or 0) >= lsn,
                        _CONFIRM_TIMEOUT_S,
                    )
            raise
