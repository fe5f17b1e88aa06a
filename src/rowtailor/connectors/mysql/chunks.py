"""MySQL's chunks. Each is one query in a transaction of its own, and locks no row."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pymysql
from msgspec.structs import replace as changed

from rowtailor.capture.chunks import BadRequest, ReadAgain, TableChanged, TableSnapshot
from rowtailor.capture.spool import Spool
from rowtailor.capture.watermarks import UNSEEN_COMMIT, Read, WatermarkChunks
from rowtailor.compiler.step import Hiding
from rowtailor.connectors.debezium.chunked import Place
from rowtailor.connectors.mysql import binlog, catalog
from rowtailor.connectors.mysql.connection import quoted_table
from rowtailor.connectors.mysql.context import Context
from rowtailor.connectors.mysql.history import Record
from rowtailor.connectors.mysql.queries import Queries
from rowtailor.connectors.mysql.rows import (
    IS_BUSY,
    MOST_BYTES,
    Rows,
    ServerError,
    abort,
    to_texts,
)
from rowtailor.connectors.mysql.visibility import SNAPSHOT_POSITION, Visibility
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

_RETRY_S = 0.1
_PAGE_ROWS = 2000
_BEGIN = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
_QUIET_MOMENT = "a moment without writes to it. With LOCK TABLES on it, `source.user` need not wait"


@dataclass(slots=True)
class _Target:
    """A table under one definition."""

    definition: Record
    relation: Any


class _Patches:
    def __init__(self, java: Any) -> None:
        self._java = java

    def apply(self, rows: Rows) -> Rows:
        return Rows(self._java.apply(rows.structs))

    def rest(self) -> Rows:
        return Rows(self._java.rest())


class MySqlChunks(WatermarkChunks[Rows]):
    def __init__(
        self, context: Context, schemas: Sequence[TableSchema], snapshots: Sequence[TableSnapshot]
    ) -> None:
        options = context.options
        rate, has_stream = options.snapshot_rows_per_second, options.snapshot != "only"
        super().__init__(schemas, snapshots, rate, has_stream=has_stream)
        self._context, self._connection = context, context.connection
        self._visibility = Visibility(context.connection, has_gtids=context.has_gtids)
        self._status = binlog.status_statement(context.connection)
        self._offset = context.route.resume if context.route else binlog.read_end(self._connection)
        self.point = 0 if context.route and context.route.is_by_gtids else self._point()
        self._sizes: dict[str, catalog.Size] = {}
        self._targets: dict[str, _Target] = {}
        self._read_as: dict[str, _Target] = {}
        """By a snapshot's id, the definition that its current read goes by."""
        self._contended: set[str] = set()

    def _point(self) -> int:
        return binlog.to_point(self._offset)

    def point_of(self, place: Place) -> int:
        self._offset = place.offset
        return self._point()

    def read_low_watermark(self) -> int:
        return self._visibility.read_point()

    def read_high_watermark(self) -> int:
        return binlog.to_point(binlog.read_end(self._connection))

    def watch(self, tables: Collection[str]) -> None:
        for name in tables:
            self._context.recent.watch(name)

    def forget_before(self, point: int) -> None:
        self._context.recent.forgetBefore(point)

    def plan(self, snapshots: Sequence[TableSnapshot]) -> list[TableSnapshot]:
        self._sizes |= catalog.read_sizes(self._connection, {each.table for each in snapshots})
        return list(map(self._plan, snapshots))

    def _plan(self, snapshot: TableSnapshot) -> TableSnapshot:
        queries = self._queries_of(snapshot)
        if snapshot.layout and (snapshot.layout != queries.layout or not queries.index):
            snapshot = snapshot.rewound()
        if snapshot.request and snapshot.where is None and not queries.index:
            # Its rows cannot be read one by one.
            snapshot = TableSnapshot(snapshot.table, sinks=snapshot.sinks)
        size = self._sizes.get(snapshot.table)
        if snapshot.request or size is None:
            return snapshot
        return changed(snapshot, estimated_rows=size.rows or None)

    def _queries_of(self, snapshot: TableSnapshot) -> Queries:
        table, pipeline = self._context.tables[snapshot.table], self._context.pipeline
        # The key's values go into the state directory, where only a salt can keep them hidden.
        hiding = pipeline.hiding_in(table.name)
        is_hidden = not pipeline.columns.salt and any(hiding(n) >= Hiding.HIDDEN for n in table.key)
        # One query finds the few rows of a repair, where ranges would go through the whole table.
        if table.index is None or is_hidden or (snapshot.is_repair and snapshot.where):
            return Queries(table, (), None)
        return Queries(table, table.key, table.index)

    def to_query(self, read: Read[Rows]) -> Callable[[], None]:
        context, name = self._context, read.snapshot.table
        definition = context.history.tables.get(name)
        if definition is None or name in context.history.unconfirmed:
            raise ReadAgain("the stream to reach its latest definition", _RETRY_S)
        if context.history.columns_of(name) != list(context.tables[name].columns):
            raise ReadAgain("the stream to reach a change of its columns", _RETRY_S)
        target = self._targets.get(name)
        if target is None or target.definition is not definition:
            relation = context.rows.relation_of(definition)
            target = self._targets[name] = _Target(definition, relation)
        self._read_as[read.snapshot.id] = target
        return partial(self._read, read, self._queries_of(read.snapshot), target.relation)

    def _read(self, read: Read[Rows], queries: Queries, relation: Any) -> None:
        try:
            with self._context.rows.session() as session:
                read.on_cancel = partial(abort, session)
                if not read.is_cancelled:
                    work = self._read_in_order if queries.index else self._read_whole
                    work(session, read, queries, relation)
                read.on_cancel = lambda: None
                if read.is_cancelled:
                    raise ReadAgain("its turn", 0)
        except ServerError as error:
            if error.code in IS_BUSY:
                raise ReadAgain("a lock on it", _RETRY_S) from None
            if read.snapshot.request:
                raise BadRequest(f"The server answers with error {error.code}.") from None
            raise

    def _read_in_order(
        self, session: Any, read: Read[Rows], queries: Queries, relation: Any
    ) -> None:
        snapshot, name = changed(read.snapshot, layout=queries.layout), queries.table.name
        size = self._sizes.get(name, catalog.Size(0, 0, ""))
        # To stop a query at the limit of bytes takes a new connection, so aim below that limit.
        limit = max(min(read.most_rows, MOST_BYTES * 3 // 4 // max(size.row_bytes, 1)), 1)
        session.query(_BEGIN)
        if read.keys:
            keys = read.keys[:limit]
            session.open(queries.rows([queries.among(keys)]))
            snapshot, limit = changed(snapshot, keys=snapshot.keys[len(keys) :]), len(keys) + 1
        else:
            until = snapshot.until or next(map(to_texts, session.query(queries.last_key())), None)
            bounds = queries.compared(">", snapshot.after), queries.compared("<=", until)
            session.open(queries.rows([*bounds, snapshot.where], limit))
            snapshot = changed(snapshot, until=until)
            if snapshot.after and not (session.hasNext() or snapshot.request):
                session.open(queries.last_row())  # The rest is gone, and a row must be the last.
                limit = 2  # With a limit of one, that row would look like a full chunk.
        columns = len(queries.table.columns)
        page = session.next(columns, limit, 2**30 if read.keys else MOST_BYTES, False)
        count, is_cut_short = int(page.rows()), bool(session.hasNext())
        if count:
            self._sizes[name] = size._replace(row_bytes=len(page.cells()) // count)
        if not read.keys:
            after = to_texts(page.keys()[0]) if count else snapshot.after
            is_last = after == snapshot.until or not (is_cut_short or count == limit)
            snapshot = changed(snapshot, after=after, is_scanned=is_last)
        if is_cut_short:
            abort(session)
        with self._context.rows.session() if is_cut_short else nullcontext(session) as free:
            read.high = self._read_end(free)
            free.query("ROLLBACK")
        rows = self._context.rows.convert(relation, page.cells())
        read.progress = snapshot
        read.put(count, lambda: rows)

    def _read_end(self, session: Any) -> int:
        file, position, *_ = to_texts(session.query(self._status)[0])
        return binlog.to_point({"file": file, "pos": position})

    def _read_whole(self, session: Any, read: Read[Rows], queries: Queries, relation: Any) -> None:
        """Equal rows cannot be told apart, so it must be known exactly which changes the query saw.

        MariaDB tells. Otherwise there must be none between the watermarks, which a short lock makes
        sure of if the table is busy.
        """
        table, sql = queries.table, queries.rows([read.snapshot.where])
        size = self._sizes.get(table.name)
        if self._connection.is_mariadb and size and size.engine == "InnoDB":
            session.query(_BEGIN)
            (_, file), (_, pos) = sorted(map(to_texts, session.query(SNAPSHOT_POSITION)))
            read.low = read.high = binlog.to_point({"file": file, "pos": pos})
            session.open(sql)
        else:
            with self._context.rows.session() as other:
                is_locked = table.name in self._contended and _lock(other, table.name)
                session.query(_BEGIN)
                session.open(sql)
                read.high = self._read_end(other)
                if is_locked:
                    read.low = read.high
                    other.query("UNLOCK TABLES")
        read.progress = changed(read.snapshot, layout=queries.layout, is_scanned=True, keys=())
        read.is_whole = True
        spool = Spool(self._context.pipeline.state.scratch, MOST_BYTES)

        def take() -> Rows:
            return self._context.rows.convert(relation, spool.take()[0][0])

        while session.hasNext():
            rows = min(read.most_rows, _PAGE_ROWS)
            page = session.next(len(table.columns), rows, MOST_BYTES // 4, False)
            spool.put(bytes(memoryview(page.cells())), count := int(page.rows()))
            read.put(count, take)

    def require_current(self, read: Read[Rows]) -> None:
        context, name = self._context, read.snapshot.table
        if not self.has_stream:
            if catalog.read_create_statement(self._connection, name) != context.defined_by[name]:
                raise TableChanged(name)
        elif self._read_as[read.snapshot.id].definition is not context.history.tables.get(name):
            raise ReadAgain("the stream to reach its latest definition", 0)

    def to_patches(self, read: Read[Rows]) -> _Patches:
        recent, table = self._context.recent, self._context.tables[read.snapshot.table]
        if not table.key and recent.hasAny(table.name, read.low, read.high):
            self._contended.add(table.name)
            raise ReadAgain(_QUIET_MOMENT, _RETRY_S)
        if (patches := recent.patches(table.name, table.key, read.low, self.point)) is None:
            raise ReadAgain(UNSEEN_COMMIT, _RETRY_S)
        return _Patches(patches)

    def to_records(
        self, read: Read[Rows], rows: Rows, stages: Sequence[str]
    ) -> Sequence[RecordBatch]:
        relation = self._targets[read.snapshot.table].relation
        return self._context.rows.to_records(relation, rows, stages, self._offset)

    def has_rows(self, table: str) -> bool:
        self._connection.query("SET lock_wait_timeout = 1")
        has_rows = True
        with suppress(pymysql.DatabaseError):
            has_rows = bool(self._connection.query(f"SELECT 1 FROM {quoted_table(table)} LIMIT 1"))
        self._connection.query("SET lock_wait_timeout = DEFAULT")
        return has_rows

    def close(self) -> None:
        super().close()
        self._targets, self._read_as = {}, {}
        self._context.end_snapshots()


def _lock(session: Any, table: str) -> bool:
    """Waits for the transactions that have written to it. Gives False without the privilege."""
    import jpype

    try:
        session.query(f"LOCK TABLES {quoted_table(table)} READ")
    except jpype.JException as error:
        if error.getErrorCode() in IS_BUSY:
            raise ReadAgain("the transactions that write to it", 10 * _RETRY_S) from None
        return False
    return True
