"""Holds batches, in order, while the large values that their updates lack are read again."""

import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rowtailor.connectors.postgres import replication
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.reselect.rows import read_rows, running_among
from rowtailor.connectors.postgres.reselect.tracker import (
    NeededColumns,
    TrackedRow,
    Tracker,
    Update,
)
from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import Batch, to_records
from rowtailor.events.event import UPDATE, Event, Json
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import Placeholder

log = logging.getLogger(__name__)

MOST_HELD_EVENTS = 100_000
MOST_HELD_BYTES = 200 * 2**20
"""Past either limit, the oldest updates are released without their values."""
MOST_BYTES = 16 * 2**20
"""The limit on the large values in one query, and in one released batch."""
_MOST_KEYS = 5_000


@dataclass(slots=True)
class _Held:
    batch: Batch
    """The batch without its records. Its checkpoints are indices into `events`."""
    events: Sequence[Event]
    updates: dict[int, Update]
    """The waiting updates, by the `id` of their events."""
    size_bytes: int


class Window:
    def __init__(self, connection: Connection, needed_columns: NeededColumns) -> None:
        self._connection = connection
        self._needed_columns = needed_columns
        self._tracker = Tracker(needed_columns)
        self._held: deque[_Held] = deque()
        self._held_events = self._held_bytes = 0
        self._is_between_transactions = True
        self._lsn = 0
        self._has_warned = False

    @property
    def is_empty(self) -> bool:
        return not self._held

    def needs_values(self, batch: Batch) -> bool:
        for records in batch.records:
            if UPDATE in records.ops or records.headers:
                for name in self._needed_columns(records.table):
                    cells = to_values(to_struct(records.after).field(name))
                    if Placeholder in map(type, cells):
                        return True
        return False

    def add(self, batch: Batch) -> Iterator[Batch]:
        """Gives the batches that are ready, or an empty one, so that the caller can stop."""
        if batch.records or batch.position is not None:
            self._hold(batch)
            batch = Batch([])
        if self._is_between_transactions:
            self._resolve_read_rows()
        if (count := self._count_ready()) is None:
            yield batch
        while count is not None:
            yield self._release(count)
            count = self._count_ready()

    def release_all(self) -> Iterator[Batch]:
        while (count := self._count_ready(may_wait=False)) is not None:
            yield self._release(count)

    def _hold(self, batch: Batch) -> None:
        # Avoid the cached `batch.events`: the reader holds the batch, and would keep every value.
        events = batch.in_commit_order([records.to_events() for records in batch.records])
        checkpoints = [(bisect_left(batch.numbers, n), each) for n, each in batch.checkpoints]
        batch = replace(batch, records=(), checkpoints=checkpoints, has_more=False)
        updates = self._tracker.follow(events)
        if self._tracker.has_merged:
            # A restart between an update and the change that took over its values would lose them.
            for held in self._held:
                held.batch = replace(held.batch, position=None, checkpoints=())
            batch = replace(batch, checkpoints=())
        size = sum(_text_size(event.value) for event in events)
        self._held.append(_Held(batch, events, {id(each.event): each for each in updates}, size))
        self._held_events += len(events)
        self._held_bytes += size
        self._is_between_transactions = batch.position is not None
        if isinstance(batch.position, Position):
            self._lsn = batch.position.lsn or 0

    def _resolve_read_rows(self) -> None:
        """Accept the values of each read once the stream has shown all changes before it."""
        for row in self._tracker.waiting_rows:
            if row.read_before_lsn is not None:
                is_latest = row.reading is not None and row.reading.xid == row.xid
                if is_latest or self._lsn >= row.read_before_lsn:
                    row.resolve(row.reading.values if row.reading else {})

    def _count_ready(self, *, may_wait: bool = True) -> int | None:
        """How many events of the first batch can go on, or None. Reads the values they need."""
        if not self._held:
            return None
        first, size = self._held[0], 0
        is_full = self._held_events > MOST_HELD_EVENTS or self._held_bytes > MOST_HELD_BYTES
        may_wait &= not is_full
        # Inside a transaction, a later change may still alter the row, so wait for its end.
        may_read = self._is_between_transactions or not may_wait
        for count, event in enumerate(first.events):
            if size >= MOST_BYTES:
                return count
            if (update := first.updates.get(id(event))) and update.missing:
                if may_read and update.row.read_before_lsn is None:
                    may_read = self._read(update.row)
                if update.missing and may_wait:
                    return None
                if update.missing and is_full:
                    self._warn_of_limit(event.table)
            size += self._size_of(event)
        return len(first.events)

    def _size_of(self, event: Event) -> int:
        names = self._needed_columns(event.table)
        after = names and event.value and event.value["after"]
        return sum(len(str(after[name])) for name in names) if after else 0

    def _read(self, first: TrackedRow) -> bool:
        """Read this row and the next ones of its table. False if queries cannot see it yet."""
        others = [
            row
            for row in self._tracker.waiting_rows
            if row.schema is first.schema and row.read_before_lsn is None and row is not first
        ]
        rows = [first, *others[:_MOST_KEYS]]
        running = running_among(self._connection, {row.xid for row in rows})
        if first.xid in running:
            return False
        rows = [row for row in rows if row.xid not in running]
        names = sorted({name for row in rows for name in row.lacking})
        keys = [row.key for row in rows]
        readings = read_rows(self._connection, first.schema, names, keys, MOST_BYTES)
        if readings is None:
            for row in rows:
                row.resolve({})
            return True
        lsn = None
        for row, reading in zip(rows, readings, strict=False):
            if (
                reading is not None
                and reading.xid == row.xid
                and (self._is_between_transactions or reading.is_from_first_command)
            ):
                row.resolve(reading.values)
            else:
                lsn = lsn or replication.emit_marker(self._connection)
                row.reading, row.read_before_lsn = reading, lsn
        return True

    def _warn_of_limit(self, table: TableSchema) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "An update of %s goes on without a large value: over %s later events, or %s MiB of"
                " them, would have to be held to learn whether the value has changed since.",
                *(table.name, f"{MOST_HELD_EVENTS:,}", MOST_HELD_BYTES // 2**20),
            )

    def _release(self, count: int) -> Batch:
        held = self._held[0]
        events, held.events = held.events[:count], held.events[count:]
        if held.events:
            batch, held.batch = _split(held.batch, count)
        else:
            batch = self._held.popleft().batch
            self._held_bytes -= held.size_bytes
        self._held_events -= count
        if not self._held:
            self._tracker = Tracker(self._needed_columns)
        superseded = set()
        for number, event in enumerate(events):
            if update := held.updates.pop(id(event), None):
                update.missing.clear()  # The event is released, so nothing may change it any more.
                if update.is_superseded:
                    superseded.add(number)
        records = [replace(each, superseded=superseded) for each in to_records(events)]
        return replace(batch, records=records)


def _text_size(value: Json) -> int:
    if isinstance(value, dict | list):
        return sum(map(_text_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0


def _split(batch: Batch, count: int) -> tuple[Batch, Batch]:
    """The first `count` events of a batch from the stream, and the rest."""
    reached = [each for each in batch.checkpoints if each[0] <= count]
    later = [(max(at - count, 0), position) for at, position in batch.checkpoints]
    position = reached[-1][1] if reached and reached[-1][0] == count else None
    head = Batch([], position, reached)
    return head, replace(batch, checkpoints=later)
