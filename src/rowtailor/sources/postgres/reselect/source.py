"""The source that holds batches back until their updates have the values that a filter needs."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter

from msgspec.structs import astuple

from rowtailor.diagnostics import Diagnostic
from rowtailor.events.bundles import Cells, each_row
from rowtailor.events.event import INSERT, UPDATE, Batch, Event
from rowtailor.events.superseded import SupersededEvent
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import markers_for
from rowtailor.sources.postgres import replication
from rowtailor.sources.postgres.capture import PostgresSource
from rowtailor.sources.postgres.connection import Connection
from rowtailor.sources.postgres.options import PostgresOptions
from rowtailor.sources.postgres.position import Position
from rowtailor.sources.postgres.reader import Reader
from rowtailor.sources.postgres.reselect.rows import is_any_running, read_rows
from rowtailor.sources.postgres.reselect.tracker import Markers, TrackedRow, Tracker, Update
from rowtailor.sources.source import Pipeline, Preflight

# Past either limit, the oldest batch goes on without its values.
MOST_HELD_EVENTS = 100_000
_LONGEST_HOLD_S = 120

_FIXED_WIDTH = ("boolean", "int8", "int16", "int32", "int64", "float", "double")
_table_of = attrgetter("table")


class ReselectingSource(PostgresSource):
    def __init__(
        self,
        options: PostgresOptions,
        pipeline: Pipeline,
        preflight: Preflight,
        until_caught_up: bool,
    ) -> None:
        @lru_cache(maxsize=16_384)
        def markers_of(table: TableSchema) -> Markers:
            if table.shape != "envelope":
                return {}
            # A column of the replica identity comes with the old row, however large.
            names = pipeline.demand_for(table).judged_columns - (table.identity or set())
            types = {name: type_ for name, type_ in table.row.fields.items() if name in names}
            return {n: markers_for(t) for n, t in types.items() if t.wire not in _FIXED_WIDTH}

        def ask_for_xids(
            tables: Sequence[TableSchema], found: Sequence[Diagnostic]
        ) -> set[str] | None:
            metadata = preflight(tables, found)
            is_needed = metadata is not None and any(map(markers_of, tables))
            return {*(metadata or ()), "source.txId"} if is_needed else metadata

        super().__init__(options, pipeline, ask_for_xids, until_caught_up)
        self._markers_of = markers_of
        self._is_meant_to_end = until_caught_up

    def _capture(self, reader: Reader) -> Generator[Batch, None, bool]:
        window = _Window(reader.job.connection, self._markers_of)
        self._until_caught_up = self._is_meant_to_end
        with closing(super()._capture(reader)) as batches:
            while True:
                try:
                    batch = next(batches)
                except StopIteration as end:
                    # Unless it is done, capture starts again with the batches that are held.
                    yield from window.release_all() if end.value else ()
                    return bool(end.value)
                # The readers go by what has been delivered when they begin or end a snapshot.
                if batch.snapshots_begun:
                    yield from window.release_all()
                if window.is_empty and not window.needs_values(batch):
                    yield batch
                else:
                    yield from window.add(batch)
                if self._is_meant_to_end and reader.is_streaming and window.is_past_first_reading:
                    return True
                # To settle what is held may take changes from after the start of this run.
                self._until_caught_up = self._is_meant_to_end and window.is_empty


@dataclass(slots=True)
class _Held:
    batch: Batch
    updates: list[Update]
    since_s: float


class _Window:
    """The batches that wait, in order."""

    def __init__(
        self, connection: Connection, markers_of: Callable[[TableSchema], Markers]
    ) -> None:
        self._connection = connection
        self._markers_of = markers_of
        self._tracker = Tracker(markers_of)
        self._held: deque[_Held] = deque()
        self._held_events = 0
        self._first_reading_lsn: int | None = None
        self._is_between_transactions = True
        self._lsn = 0
        self.is_past_first_reading = False
        """Whether all that was committed before then has been released."""

    @property
    def is_empty(self) -> bool:
        return not self._held

    def needs_values(self, batch: Batch) -> bool:
        markers_of = self._markers_of
        if not any(map(markers_of, set(map(_table_of, batch.events)))):
            return False
        for event in batch.events:
            if event.op == UPDATE or (event.headers and event.op == INSERT):
                for name, markers in markers_of(event.table).items():
                    cell = (event.value or {})["after"][name]
                    cells = cell.values if type(cell) is Cells else (cell,)
                    if any(marker in cells for marker in markers):
                        return True
        return False

    def add(self, batch: Batch) -> Iterator[Batch]:
        """Gives the batches that are ready, or an empty one, so that the caller can stop."""
        if batch.events or batch.position is not None:
            batch = _unbundled(batch)
            updates = self._tracker.follow(batch.events)
            self._held.append(_Held(batch, updates, time.monotonic()))
            self._held_events += len(batch.events)
            self._is_between_transactions = batch.position is not None
            if isinstance(batch.position, Position):
                self._lsn = batch.position.lsn or 0
            if self._tracker.has_merged:
                self._forget_positions()
        if self._is_between_transactions:
            self._settle()
        if not self._is_first_ready():
            yield Batch([])
        while self._is_first_ready():
            yield self._release_first()

    def release_all(self) -> Iterator[Batch]:
        while self._held:
            yield self._release_first()

    def _forget_positions(self) -> None:
        """A restart between an update and the change that took over its values would lose them."""
        for held in self._held:
            position = held.batch.position if held is self._held[-1] else None
            held.batch = replace(held.batch, position=position, checkpoints=())

    def _settle(self) -> None:
        rows = self._tracker.waiting_rows
        unread = [row for row in rows if row.read_before_lsn is None]
        if unread and not is_any_running(self._connection, {row.xid for row in unread}):
            self._read(unread)
        for row in rows:
            if row.read_before_lsn is not None and row.waiting:
                is_latest = row.reading is not None and row.reading.xid == row.xid
                if is_latest or self._lsn >= row.read_before_lsn:
                    row.settle(row.reading.values if row.reading else {})
                    row.reading = row.read_before_lsn = None

    def _read(self, rows: Sequence[TrackedRow]) -> None:
        by_schema: dict[TableSchema, list[TrackedRow]] = defaultdict(list)
        for row in rows:
            by_schema[row.schema].append(row)
        for schema, some in by_schema.items():
            names = {name for row in some for update in row.waiting for name in update.missing}
            names &= schema.row.fields.keys()
            keys = [row.key for row in some]
            readings = read_rows(self._connection, schema, sorted(names), keys)
            for place, row in enumerate(some):
                if readings is None:
                    row.settle({})
                elif (reading := readings.get(place)) and reading.xid == row.xid:
                    row.settle(reading.values)
                else:
                    row.reading = reading
        if changed := [row for row in rows if row.waiting]:
            lsn = replication.emit_marker(self._connection)
            self._first_reading_lsn = self._first_reading_lsn or lsn
            for row in changed:
                row.read_before_lsn = lsn

    def _is_first_ready(self) -> bool:
        if not self._held:
            return False
        first = self._held[0]
        return (
            not any(update.missing for update in first.updates)
            or self._held_events > MOST_HELD_EVENTS
            or time.monotonic() - first.since_s > _LONGEST_HOLD_S
        )

    def _release_first(self) -> Batch:
        held = self._held.popleft()
        batch = held.batch
        self._held_events -= len(batch.events)
        for update in held.updates:
            update.missing.clear()  # The steps are about to change its event.
        if not self._held:
            self._tracker = Tracker(self._markers_of)
        if isinstance(batch.position, Position) and self._first_reading_lsn:
            self.is_past_first_reading = (batch.position.lsn or 0) >= self._first_reading_lsn
        if superseded := {id(update.event) for update in held.updates if update.is_superseded}:
            events: list[Event] = [
                SupersededEvent(*astuple(event)) if id(event) in superseded else event
                for event in batch.events
            ]
            return replace(batch, events=events)
        return batch


def _unbundled(batch: Batch) -> Batch:
    rows_before = [0, *accumulate(event.count for event in batch.events)]
    checkpoints = [(rows_before[count], position) for count, position in batch.checkpoints]
    return replace(batch, events=list(each_row(batch.events)), checkpoints=checkpoints)
