"""The capture loop, and the interface that each database implements for it.

The loop checks the database and streams, with the chunks of any snapshots in between. Where
Debezium takes the snapshots, they are a part of the stream. The loop starts over when the
tables change. After an `Outage`, the feed waits and calls `batches` again, which reconnects.
"""

import logging
import time
from abc import abstractmethod
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from itertools import count
from typing import Any

from rowtailor.capture.chunks import ChunkReader, TableChanged
from rowtailor.capture.cipher import KeyCipher
from rowtailor.capture.snapshots import Snapshots
from rowtailor.capture.source import AnyOptions, Preflight, SourceConnector
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Source
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)

Batches = Generator[Batch, None, None]

POLL_INTERVAL_S = 5
_IDLE_S = 0.01


class Database(SourceConnector[AnyOptions]):
    """What the loop needs from a database. The methods are listed in the order of their calls.

    A *position* is what a batch carries and `store` saves. A *point* is a place in the database's
    log. The loop looks into neither. Each snapshot and stream starts from the stored position,
    because the loop first waits until all earlier batches are acknowledged.
    """

    has_chunks = False
    """Whether snapshots come from `open_chunks`, and not with the stream."""
    is_between_transactions = True
    """Whether the stream can stop now without having delivered only a part of a transaction."""
    must_start_over = False
    """Whether the stream's last batch is of no use until the tables have been checked again."""
    has_connected = False
    """Whether this run has reached it before. If so, a replica at its address may be a failover."""

    @cached_property
    def cipher(self) -> KeyCipher:
        return KeyCipher(self.pipeline.columns.salt)

    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        return CaptureLoop(self, preflight, until_caught_up=until_caught_up)

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        with self.connected():
            return self.check(to_run=False)

    @abstractmethod
    def connected(self, *, may_be_away: bool = False) -> AbstractContextManager[None]:
        """Hold a connection for the methods below. See `to_connect_error` for `may_be_away`."""

    @abstractmethod
    def check(self, *, to_run: bool) -> tuple[list[TableSchema], list[Diagnostic]]:
        """Read the captured tables' schemas, and find every problem. This changes nothing."""

    @abstractmethod
    def prepare(self, metadata: set[str] | None) -> object | None:
        """Set up capture of the tables just checked. `metadata` is what the preflight gave.

        Gives the position to start from, if that is not the stored one.
        """

    def open_chunks(self) -> Generator[Batch, None, ChunkReader]:
        """It may first yield idle batches, and one with the position to start from."""
        raise NotImplementedError

    def snapshot(self) -> Batches:
        """Without chunks, and for `snapshot: only`: every row, unless that has been delivered."""
        raise NotImplementedError

    @abstractmethod
    def stream(self) -> Batches:
        """The changes after the stored position."""

    @abstractmethod
    def position_text(self) -> str | None:
        """The stored position, as people read it."""

    def read_log_end(self) -> Any:
        """A point after everything that is committed now, or None if the database cannot tell."""

    def has_reached(self, position: Any, point: Any) -> bool:
        """Whether a position covers all changes before a point. None means the stored position."""
        return False

    def keep_alive(self) -> None:
        """Called every few seconds while streaming."""

    def is_outdated(self) -> bool:
        """Whether the catalog has changed so that capture must be checked and prepared again."""
        return False

    @abstractmethod
    def store(self, position: Any) -> None:
        """Save an acknowledged position durably, and then tell the server if it needs to know."""


class CaptureLoop:
    """The `Source` of every database."""

    def __init__(self, database: Database[Any], preflight: Preflight, *, until_caught_up: bool):
        self._database = database
        self._state = database.pipeline.state
        self._preflight = preflight
        self._until_caught_up = until_caught_up
        self._snapshots: Snapshots | None = None
        """It is true while any snapshot is unfinished."""
        self._unacknowledged: object | None = None
        """The last position that was handed out, until it is acknowledged."""

    def batches(self) -> Batches:
        self._unacknowledged = None
        database = self._database
        with database.connected(
            may_be_away=database.has_connected or database.pipeline.waits_at_start
        ):
            try:
                with closing(self._capture()) as batches:
                    for batch in batches:
                        if batch.position is not None:
                            self._unacknowledged = batch.position
                        yield batch
            finally:
                database.has_connected = True

    def acknowledge(self, position: object) -> None:
        self._database.store(position)
        if self._snapshots is not None:
            self._snapshots.acknowledge(position)
        if position is self._unacknowledged:
            self._unacknowledged = None

    def _capture(self) -> Batches:
        database = self._database
        for start in count():
            if start:
                yield Batch([], is_rewound=True)
            yield from self._prepare()
            with ExitStack() as resources:
                if database.has_chunks:
                    reader = yield from database.open_chunks()
                    yield from self._wait_for_acknowledgement()
                    self._snapshots = resources.enter_context(
                        closing(Snapshots(reader, self._state, database.cipher))
                    )
                    yield from self._snapshots.start()
                elif database.options.snapshot == "only":
                    yield from database.snapshot()
                if database.options.snapshot == "only":
                    if not (yield from self._read_chunks_alone()):
                        continue
                    log.info("The snapshot is delivered. `rowtailor reset` makes way for another.")
                    return
                end = database.read_log_end()
                is_caught_up = yield from self._stream(end if self._until_caught_up else None)
            is_asked = database.has_chunks and self._state.snapshot_requests()
            if is_caught_up and not (database.is_outdated() or is_asked):
                return

    def _prepare(self) -> Batches:
        database = self._database
        tables, problems = database.check(to_run=True)
        tables = database.options.as_sent(tables, database.pipeline.values)
        if (start := database.prepare(self._preflight(tables, problems))) is not None:
            yield Batch([], position=start)
            yield from self._wait_for_acknowledgement()

    def _read_chunks_alone(self) -> Generator[Batch, None, bool]:
        """Gives False if capture must start over."""
        while self._snapshots:
            if self._snapshots.is_paused:
                time.sleep(_IDLE_S)
            if not (yield from self._with_chunks(Batch([]))):
                return False
        yield from self._wait_for_acknowledgement()
        return True

    def _stream(self, end: Any) -> Generator[Batch, None, bool]:
        """Stream up to a point, or with None for ever. Gives False if capture must start over."""
        database, snapshots, position, is_current = self._database, self._snapshots, None, True
        next_poll, is_announced = time.monotonic() + POLL_INTERVAL_S, self._announce()
        with closing(database.stream()) as batches:
            for batch in batches:
                is_current = not database.must_start_over and (yield from self._with_chunks(batch))
                if not is_current:
                    break
                if not (is_announced or snapshots):
                    yield from self._wait_for_acknowledgement()
                    is_announced = self._announce()
                position = batch.position or position
                # A table that is read whole may end inside a transaction, which has no position.
                may_end = snapshots is None or (snapshots.is_between_transactions and not snapshots)
                if end is not None and may_end and database.has_reached(position, end):
                    break
                if time.monotonic() >= next_poll:
                    # The query also reveals a server that is gone, which a stream may not notice.
                    if self._must_start_over():
                        is_current = False
                        break
                    database.keep_alive()
                    next_poll = time.monotonic() + POLL_INTERVAL_S
            # The stream is still open, so that the server hears of the last position too.
            yield from self._wait_for_acknowledgement()
        return is_current

    def _with_chunks(self, batch: Batch) -> Generator[Batch, None, bool]:
        """Gives False if capture must start over."""
        try:
            yield from [batch] if self._snapshots is None else self._snapshots.around(batch)
        except TableChanged:
            yield from self._wait_for_acknowledgement()
            return False
        return True

    def _announce(self) -> bool:
        """Say that only changes follow, if that is so."""
        if not self._snapshots:
            log.info("Streaming from %s.", self._database.position_text() or "the start")
        return not self._snapshots

    def _must_start_over(self) -> bool:
        database, snapshots = self._database, self._snapshots
        is_stale = database.is_outdated()
        is_in_table = snapshots is not None and snapshots.is_in_table
        return is_stale and database.is_between_transactions and not is_in_table

    def _wait_for_acknowledgement(self) -> Batches:
        while self._unacknowledged is not None:
            time.sleep(_IDLE_S)
            yield Batch([], is_awaited=True)
