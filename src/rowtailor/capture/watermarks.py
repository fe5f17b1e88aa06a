"""Chunks for a database whose changes carry whole rows, and whose queries have no place in its log.

A chunk's query sees every change before a low watermark, and none after a high one. The chunk goes
out once the stream has passed the high one, with each row that has changed since the low one
replaced by its latest image. It does no harm if the query had seen that change already.
"""

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace as changed

from rowtailor.capture.chunks import Chunk, ChunkReader, KeyChange, Piece, ReadAgain, TableSnapshot
from rowtailor.capture.state import Key
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.table import TableSchema

Rows = TypeVar("Rows", bound=Sequence[Any])
"""Some of a table's rows, in a form that the database chooses."""

UNSEEN_COMMIT = "a commit that queries do not see yet"
_RETRY_S = 0.05
_IDLE_S = 0.1
_MOST_KEYS = 500
_THREADS = 3


class Position(NamedTuple):
    place: Any
    """The stream's own position. None is the stored one."""
    snapshots: tuple[TableSnapshot, ...] | None = None


class Patches(Protocol[Rows]):
    def apply(self, rows: Rows) -> Rows:
        """The rows as they are after the changes. Those that are gone are left out."""

    def rest(self) -> Rows:
        """The rows that the changes have left, and that took the place of none that was read."""


@dataclass(eq=False)
class Read(Generic[Rows]):
    """One query. Its thread sets the fields from `high` on, and calls `put`."""

    snapshot: TableSnapshot
    most_rows: int
    keys: Sequence[Key]
    """If there are any, only these rows are read."""
    low: int
    high: int = 0
    progress: TableSnapshot | None = None
    """The snapshot after this read, with its `layout`."""
    is_whole: bool = False
    """Whether it reads the table to its end, and is delivered in several chunks."""
    parts: deque[tuple[int, Callable[[], Rows]]] = field(default_factory=deque)
    is_cancelled: bool = False
    on_cancel: Callable[[], None] = lambda: None
    patches: Patches[Rows] | None = None
    has_news: Event = field(default_factory=Event)
    future: Future[None] | None = None

    def put(self, count: int, to_rows: Callable[[], Rows]) -> None:
        self.parts.append((count, to_rows))
        if self.is_whole:
            self.has_news.set()


class WatermarkChunks(ChunkReader, Generic[Rows]):
    """A point is a place in the database's log, as a number that grows."""

    def __init__(
        self,
        schemas: Sequence[TableSchema],
        snapshots: Sequence[TableSnapshot],
        rows_per_second: int | None,
        *,
        has_stream: bool,
    ) -> None:
        self.schemas: Mapping[str, TableSchema] = {each.name: each for each in schemas}
        self.tables, self.rows_per_second = self.schemas.keys(), rows_per_second
        self.snapshots = tuple(snapshots)
        """The unfinished ones, as of the last position."""
        self.has_stream = has_stream
        self.point = 0
        """How far the stream is delivered."""
        self._reads: dict[str, Read[Rows]] = {}
        self._watched_from: dict[str, int] = {}
        self._changed: set[str] = set()
        self._threads: ThreadPoolExecutor | None = None
        self._is_wanted = False
        self._forget_at = 0.0

    @abstractmethod
    def point_of(self, place: Any) -> int: ...

    @abstractmethod
    def read_low_watermark(self) -> int:
        """A point before which every query from now on sees all changes. It never goes back."""

    @abstractmethod
    def read_high_watermark(self) -> int:
        """A point after every change that any query has seen so far."""

    @abstractmethod
    def watch(self, tables: Collection[str]) -> None:
        """Keep the stream's changes to these tables from now on, until `close`."""

    @abstractmethod
    def forget_before(self, point: int) -> None: ...

    @abstractmethod
    def to_query(self, read: Read[Rows]) -> Callable[[], None]:
        """Give the work of the read's thread. This and that may raise `ReadAgain`."""

    @abstractmethod
    def require_current(self, read: Read[Rows]) -> None:
        """Raise `ReadAgain` or `TableChanged` if the table was altered since `to_query`."""

    @abstractmethod
    def to_patches(self, read: Read[Rows]) -> Patches[Rows]:
        """The changes that the read may not have seen, up to `point`. It may raise `ReadAgain`."""

    @abstractmethod
    def to_records(
        self, read: Read[Rows], rows: Rows, stages: Sequence[str]
    ) -> Sequence[RecordBatch]: ...

    def note(self, batch: Batch) -> None:
        """Call it with each of the stream's batches, before that is delivered."""
        if self._watched_from:
            self._changed.update(each.table.name for each in batch.records)

    def stream_wait_s(self) -> float:
        """How long an idle stream may wait for changes without holding up a chunk."""
        is_wanted, self._is_wanted = self._is_wanted, False
        if not self._reads or any(each.high > self.point for each in self._reads.values()):
            return _IDLE_S
        return 0 if is_wanted else _IDLE_S / 10

    def unfinished(self) -> list[TableSnapshot]:
        return list(self.snapshots)

    def to_position(
        self, position: Position | None, snapshots: tuple[TableSnapshot, ...]
    ) -> Position:
        self.snapshots = snapshots
        return Position(position and position.place, snapshots)

    def follow(self, position: Position) -> tuple[Collection[str], Sequence[KeyChange]]:
        self.point = self.point_of(position.place)
        if self._watched_from and time.monotonic() >= self._forget_at:
            lows = (each.low for each in self._reads.values() if each.patches is None)
            self.forget_before(min((self.read_low_watermark(), *lows)))
            self._forget_at = time.monotonic() + _IDLE_S
        tables, self._changed = self._changed, set()
        return tables, ()

    def start(self, snapshot: TableSnapshot, most_rows: int, *, is_ahead: bool) -> None:
        keys = snapshot.keys[: min(most_rows, _MOST_KEYS)] if snapshot.is_scanned else ()
        if self.has_stream and snapshot.table not in self._watched_from:
            tables = {snapshot.table, *(each.table for each in self.snapshots)}
            self.watch(tables := tables - self._watched_from.keys())
            self._watched_from |= dict.fromkeys(tables, self.read_high_watermark())
        low = self.read_low_watermark() if self.has_stream else 0
        read = self._reads[snapshot.id] = Read(snapshot, most_rows, keys, low)
        self._threads = self._threads or ThreadPoolExecutor(_THREADS, "rowtailor-chunks")
        try:
            if low < self._watched_from.get(snapshot.table, 0):
                raise ReadAgain(UNSEEN_COMMIT, _RETRY_S)
            read.future = self._threads.submit(self.to_query(read))
        except ReadAgain as again:
            read.future = Future()
            read.future.set_exception(again)
        read.future.add_done_callback(lambda _: read.has_news.set())

    def take(self, snapshot: TableSnapshot, most_rows: int, wait_s: float) -> Chunk | None:
        read, self._is_wanted = self._reads[snapshot.id], True
        assert read.future is not None
        if not (read.future.done() or (read.is_whole and len(read.parts) > 1)):
            read.has_news.wait(wait_s)
            read.has_news.clear()
        has_ended = read.future.done()
        # The last part waits for the end, so that its last row can be marked.
        if not (has_ended or (read.is_whole and len(read.parts) > 1)):
            return None
        failure = read.future.exception() if has_ended else None
        if isinstance(failure, ReadAgain | Outage):
            raise failure
        # The cause of a failure may be a change of the table that the stream has yet to show.
        if failure and self.has_stream and not read.high:
            read.high = self.read_high_watermark()
        if self.has_stream and self.point < read.high:
            return None
        self.require_current(read)
        if failure:
            raise failure
        return self._to_chunk(read, snapshot, has_ended, most_rows)

    def _to_chunk(
        self, read: Read[Rows], snapshot: TableSnapshot, has_ended: bool, most_rows: int
    ) -> Chunk:
        assert read.progress is not None
        patches = read.patches = read.patches or self.to_patches(read)
        parts, count = [], 0
        while len(read.parts) > (not has_ended) and not (read.is_whole and count >= most_rows):
            rows, to_rows = read.parts.popleft()
            parts.append(patches.apply(to_rows()))
            count += rows
        is_last = has_ended and not read.parts
        # A mirror takes a row for stale unless it comes after the snapshot's beginning.
        if is_last and not snapshot.request and (read.is_whole or snapshot.layout is None):
            parts.append(patches.rest())
        done = read.progress
        after = changed(snapshot, layout=done.layout, after=done.after, until=done.until)
        after = changed(after, is_scanned=is_last and done.is_scanned, keys=done.keys)
        if is_last:
            del self._reads[snapshot.id]
        pieces = self._to_pieces(read, [*filter(len, parts)], after.is_done and after.has_changed)
        return Chunk(after, self.schemas[snapshot.table], pieces, bool(read.keys), not is_last)

    def _to_pieces(self, read: Read[Rows], parts: list[Any], splits_last: bool) -> Iterator[Piece]:
        if splits_last and parts and (count := len(parts[-1])) > 1:
            parts[-1:] = parts[-1][: count - 1], parts[-1][count - 1 :]
        return (Piece(len(rows), partial(self.to_records, read, rows)) for rows in parts)

    def first_to_hold(self, table: str, records: RecordBatch, is_holding: bool) -> int | None:
        return records.numbers[0] if records.table.name == table else None

    def is_first_snapshot(self, table: str) -> bool:
        """The position may as well wait, since the server keeps no log for it."""
        return False

    def cancel(self, id_: str) -> None:
        if (read := self._reads.pop(id_, None)) and read.future:
            read.is_cancelled = True
            read.future.cancel()
            read.on_cancel()

    def close(self) -> None:
        for id_ in list(self._reads):
            self.cancel(id_)
        if self._threads:
            self._threads.shutdown()
        self._threads, self._watched_from = None, {}
