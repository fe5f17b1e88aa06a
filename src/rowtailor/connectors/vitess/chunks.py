"""Vitess's chunks. The shards are read one after another, each in the order of the primary key."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from threading import Lock
from typing import Any

import msgspec
from msgspec.structs import replace as changed

from rowtailor.capture.chunks import BadRequest, Chunk, ReadAgain, TableChanged, TableSnapshot
from rowtailor.capture.latest_images import LatestImageChunks
from rowtailor.capture.watermarks import UNSEEN_COMMIT, Read
from rowtailor.connectors.debezium.chunked import Place
from rowtailor.connectors.vitess import catalog, vgtids
from rowtailor.connectors.vitess.catalog import Table
from rowtailor.connectors.vitess.client import Client, Refused
from rowtailor.connectors.vitess.vgtids import Vgtid
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import SNAPSHOT, Event
from rowtailor.events.table import TableSchema

_RETRY_S = 0.05

_Part = tuple[str, Any, int]
"""A shard, the rows that were read from it, and how many of them to send."""


class VitessChunks(LatestImageChunks[Event]):
    """VGTIDs have no total order, so a point is the number of a watermark that was taken.

    A snapshot's `after` is a shard and a key in it. Its `until` is the greatest key that this shard
    had when its turn came.
    """

    def __init__(
        self,
        client: Client,
        shards: Sequence[str],
        tables: Mapping[str, Table],
        start: Vgtid,
        *,
        schemas: Sequence[TableSchema],
        snapshots: Sequence[TableSnapshot],
        rows_per_second: int | None,
    ) -> None:
        super().__init__(schemas, snapshots, rows_per_second, has_stream=True)
        self._client, self._shards, self._tables, self._delivered = client, shards, tables, start
        self._marks: deque[tuple[int, Vgtid]] = deque()
        """The watermarks that the stream has yet to pass."""
        self._lock, self._last_mark = Lock(), 0
        self._relations: dict[tuple[str, str], Any] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._marks)

    def point_of(self, place: Place) -> int:
        self._delivered = vgtids.from_offset(place.offset)
        return self.read_low_watermark()

    def read_low_watermark(self) -> int:
        while self._marks and vgtids.covers(self._delivered, self._marks[0][1]):
            self.point = self._marks.popleft()[0]
        return self.point

    def read_high_watermark(self) -> int:
        with self._lock:
            self._last_mark += 1
            self._marks.append((self._last_mark, self._client.read_gtids(self._shards)))
            return self._last_mark

    def take(self, snapshot: TableSnapshot, most_rows: int, wait_s: float) -> Chunk | None:
        self.read_low_watermark()  # A quiet stream has passed a new watermark already.
        return super().take(snapshot, most_rows, wait_s)

    def id_of(self, row: Event) -> Hashable:
        return msgspec.json.encode(row.key)

    def note(self, batch: Batch) -> None:
        super().note(batch)
        for event in batch.events if self._watched_from else ():
            if event.value:
                image = event if event.value["after"] else None
                self.note_image(event.table.name, self.id_of(event), image)

    def _layout_of(self, name: str) -> tuple[str, ...]:
        columns = (f"{each.name} {each.database_type}" for each in self._tables[name].key)
        return *self._shards, *columns

    def plan(self, snapshots: Sequence[TableSnapshot]) -> list[TableSnapshot]:
        counts, planned = catalog.count_rows(self._client, self._shards), []
        for each in snapshots:
            is_stale = each.layout and each.layout != self._layout_of(each.table)
            snapshot = each.rewound() if is_stale else each
            rows = None if snapshot.request else counts.get(snapshot.table) or None
            planned.append(changed(snapshot, estimated_rows=rows))
        return planned

    def to_query(self, read: Read[list[Event]]) -> Callable[[], None]:
        return partial(self._read, read, self._delivered)

    def _read(self, read: Read[list[Event]], delivered: Vgtid) -> None:
        snapshot, table = read.snapshot, self._tables[read.snapshot.table]
        if not table.key:
            raise BadRequest("The table has no primary key.")
        # A commit is in the log before queries see it.
        executed = self._client.read_gtids(self._shards)
        if not vgtids.covers(executed, {s: g for s, g in delivered.items() if s in executed}):
            raise ReadAgain(UNSEEN_COMMIT, _RETRY_S)
        try:
            parts, progress = (self._read_keys if read.keys else self._read_shards)(read, table)
        except Refused as error:
            if snapshot.request:
                raise BadRequest(str(error)) from None
            raise
        read.progress = changed(progress, layout=self._layout_of(snapshot.table))
        read.high = self.read_high_watermark()
        for shard, rows, count in parts:
            read.put(count, partial(self._to_events, snapshot.table, shard, rows, count))

    def _read_keys(
        self, read: Read[list[Event]], table: Table
    ) -> tuple[list[_Part], TableSnapshot]:
        try:
            sql = table.select([table.among(read.keys)], len(read.keys))
        except ValueError:
            raise BadRequest("The table has got another primary key.") from None
        parts: list[_Part] = []
        for shard in self._shards:
            rows, keys, _ = self._client.read_rows(shard, sql, len(table.columns), may_cut=False)
            parts += [(shard, rows, len(keys))] if keys else []
        return parts, changed(read.snapshot, keys=read.snapshot.keys[len(read.keys) :])

    def _read_shards(
        self, read: Read[list[Event]], table: Table
    ) -> tuple[list[_Part], TableSnapshot]:
        progress, room = read.snapshot, read.most_rows
        first, *after = progress.after or self._shards[:1]
        parts: list[_Part] = []
        for shard in self._shards[self._shards.index(first) :]:
            low, high = (after, progress.until) if shard == first else (None, None)
            if not (high := high or self._read_last_key(shard, table)):
                continue
            # One row more tells whether this chunk has the table's last.
            sql = table.select([table.above(low), table.up_to(high), progress.where], room + 1)
            rows, keys, is_cut_short = self._client.read_rows(shard, sql, len(table.columns))
            if count := min(len(keys), room):
                parts.append((shard, rows, count))
                progress = changed(progress, after=(shard, *keys[count - 1]), until=high)
                room -= count
            if is_cut_short or count < len(keys):
                return parts, progress
        return parts, changed(progress, is_scanned=True)

    def _read_last_key(self, shard: str, table: Table) -> tuple[str, ...] | None:
        return next(map(tuple, self._client.query(shard, table.select_last_key())), None)

    def _to_events(self, name: str, shard: str, rows: Any, count: int) -> list[Event]:
        if (name, shard) not in self._relations:
            self._relations[name, shard] = describe(self._client, shard, self._tables[name])
        events = self._client.to_batch(self._relations[name, shard], rows, self._delivered).events
        return list(events[:count])

    def require_current(self, read: Read[list[Event]]) -> None:
        name = read.snapshot.table
        table = self._tables[name]
        if any(
            catalog.read_tables(self._client, s, table.name).get(name) != table
            for s in self._shards
        ):
            raise TableChanged(name)
        super().require_current(read)

    def to_records(
        self, read: Read[list[Event]], rows: list[Event], stages: Sequence[str]
    ) -> Sequence[RecordBatch]:
        return Batch.from_events(list(map(_as_snapshot, rows, stages))).records

    def has_rows(self, table: str) -> bool:
        if not self._tables[table].key:
            return True
        sql = self._tables[table].select((), 1)
        return any(self._client.query(shard, sql) for shard in self._shards)


def describe(client: Client, shard: str, table: Table) -> Any:
    types = [each.database_type for each in table.columns]
    return client.describe(shard, table.name, table.select_nothing(), types)


def _as_snapshot(event: Event, stage: str) -> Event:
    """The event may be a change that has taken the place of a row."""
    assert event.value is not None
    value: dict[str, Any] = event.value | {"before": None, "op": SNAPSHOT}
    value |= {"transaction": None} if "transaction" in value else {}
    value |= {"source": value["source"] | {"snapshot": stage}} if value.get("source") else {}
    return changed(event, value=value, op=SNAPSHOT, headers=None)
