"""MongoDB's chunks. Each is one query on the index of `_id`, and holds no cursor open."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace as changed
from pymongo.errors import OperationFailure

from rowtailor.capture.chunks import BadRequest, ReadAgain, TableChanged, TableSnapshot
from rowtailor.capture.latest_images import LatestImageChunks
from rowtailor.capture.watermarks import Read
from rowtailor.connectors.debezium.chunked import Place
from rowtailor.connectors.mongodb import oplog
from rowtailor.connectors.mongodb.catalog import Catalog
from rowtailor.connectors.mongodb.connection import is_transient
from rowtailor.connectors.mongodb.rows import Row, RowReader, among, compared, parse_filter
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

_PLAN_KILLED = 175
"""The server's answer if a collection is dropped or renamed under a query."""


class MongoDbChunks(LatestImageChunks[Row]):
    def __init__(
        self,
        catalog: Catalog,
        open_reader: Callable[[], RowReader],
        ids: dict[str, str],
        schemas: Sequence[TableSchema],
        snapshots: Sequence[TableSnapshot],
    ) -> None:
        """`ids` has the collections' UUIDs as they were checked."""
        options = catalog.options
        rate, has_stream = options.snapshot_rows_per_second, options.snapshot != "only"
        super().__init__(schemas, snapshots, rate, has_stream=has_stream)
        self._catalog, self._open_reader, self._ids = catalog, open_reader, ids
        self._reader: RowReader | None = None

    def point_of(self, place: Place) -> int:
        return max(self.point, oplog.point_of(place.offset))

    def read_high_watermark(self) -> int:
        return oplog.read_end(self._catalog.client)

    def id_of(self, row: Row) -> str:
        return row.id

    def plan(self, snapshots: Sequence[TableSnapshot]) -> list[TableSnapshot]:
        return list(map(self._plan, snapshots))

    def _plan(self, snapshot: TableSnapshot) -> TableSnapshot:
        if snapshot.layout and snapshot.layout != (self._ids[snapshot.table],):
            snapshot = snapshot.rewound()
        if snapshot.request:
            return snapshot
        return changed(snapshot, estimated_rows=self._catalog.count(snapshot.table) or None)

    def to_query(self, read: Read[list[Row]]) -> Callable[[], None]:
        self._reader = self._reader or self._open_reader()
        return partial(self._read, read, self._reader)

    def _read(self, read: Read[list[Row]], reader: RowReader) -> None:
        snapshot = changed(read.snapshot, layout=(self._ids[read.snapshot.table],))
        try:
            if read.keys:
                rows, has_more = reader.read(snapshot.table, [among(read.keys)], len(read.keys) + 1)
                done = {(row.key,) for row in rows} if has_more else set(read.keys)
                snapshot = changed(snapshot, keys=tuple(k for k in snapshot.keys if k not in done))
            else:
                rows, snapshot = _read_range(reader, snapshot, read.most_rows)
        except OperationFailure as error:
            if error.code == _PLAN_KILLED:
                raise ReadAgain("a drop or a rename of it", 0) from None
            if snapshot.request and not is_transient(error):
                raise BadRequest(f"The server answers with error {error.code}.") from None
            raise
        read.high, read.progress = self.read_high_watermark(), snapshot
        read.put(len(rows), lambda: rows)

    def require_current(self, read: Read[list[Row]]) -> None:
        name = read.snapshot.table
        if self._catalog.read_id(name) != self._ids[name]:
            raise TableChanged(name)
        super().require_current(read)

    def to_records(
        self, read: Read[list[Row]], rows: list[Row], stages: Sequence[str]
    ) -> Sequence[RecordBatch]:
        assert self._reader is not None
        return self._reader.to_records(read.snapshot.table, rows, stages, self.point or read.high)

    def has_rows(self, table: str) -> bool:
        return bool(self._catalog.collection(table).count_documents({}, limit=1))

    def close(self) -> None:
        super().close()
        if self._reader:
            self._reader.close()
        self._reader = None


def _read_range(
    reader: RowReader, snapshot: TableSnapshot, limit: int
) -> tuple[list[Row], TableSnapshot]:
    def read_last() -> list[Row]:
        return reader.read(snapshot.table, [{}], 1, is_reversed=True)[0]

    until = snapshot.until or next(((row.key,) for row in read_last()), None)
    bounds = compared("$gt", snapshot.after), compared("$lte", until)
    rows, has_more = reader.read(snapshot.table, [*bounds, parse_filter(snapshot.where)], limit)
    if snapshot.after and not (rows or snapshot.request):
        rows = read_last()  # The rest is gone, and a row must be the last.
    after = (rows[-1].key,) if rows else snapshot.after
    is_last = after == until or not has_more
    return rows, changed(snapshot, after=after, until=until, is_scanned=is_last)
