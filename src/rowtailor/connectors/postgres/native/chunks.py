"""PostgreSQL's chunks: each is read under a snapshot of its own, and patched to its place.

That place is anywhere after the log's end at the time of the query. The stream has then delivered
every change that the chunk saw, and the chunk is patched with those that it did not see.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from time import time_ns
from typing import Any

import psycopg
from msgspec.structs import replace as changed

from rowtailor.capture.chunks import (
    Chunk,
    ChunkReader,
    KeyChange,
    Piece,
    ReadAgain,
    TableChanged,
    TableSnapshot,
)
from rowtailor.capture.spool import Spool
from rowtailor.compiler.step import Hiding
from rowtailor.connectors.postgres import layout, replication
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import fetch_value
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.layout import Layout, OrderedKey
from rowtailor.connectors.postgres.native import chunk_query
from rowtailor.connectors.postgres.native.chunk_query import ChunkQuery, Target
from rowtailor.connectors.postgres.native.converters import NewLabel
from rowtailor.connectors.postgres.native.decoder import Decoder, TableMapping, Transaction
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.patches import CannotPatch, Patches
from rowtailor.connectors.postgres.native.pgoutput import Column
from rowtailor.connectors.postgres.native.recent import RecentChanges, Visibility
from rowtailor.connectors.postgres.native.rows import take_columns, to_records
from rowtailor.connectors.postgres.native.session import IDLE_S
from rowtailor.connectors.postgres.native.session_pool import SessionPool
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.state import REQUESTED
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import INSERT
from rowtailor.events.table import TableSchema

_MOST_KEYS = 1000
_TABLES_MAPPED = 100
"""The catalog is asked about so many tables at once."""
_AHEAD_WAIT_S = 0.02


class PostgresChunks(ChunkReader):
    def __init__(
        self, context: ReaderContext, mappings: TableMappings, recent: RecentChanges
    ) -> None:
        self.rows_per_second = context.options.snapshot_rows_per_second
        self._context, self._mappings, self._recent = context, mappings, recent
        self._connection = context.connection
        self._tables = {table.name: table for table in context.tables}
        self.tables = self._tables.keys()
        self._names = {table.oid: table.name for table in context.tables}
        self._layouts: dict[str, Layout] = {}
        self._decoders: dict[str, Decoder] = {}
        self._row_bytes: dict[str, float] = {}
        self._unmapped: dict[str, None] = {}
        """The planned tables, in order, until they are in `_mapped`."""
        self._mapped: dict[str, TableMapping] = {}
        self._sessions = SessionPool(context.options)
        self._lsn: int | None = None
        """How far the stream is delivered. None if there is no stream."""
        self._queries: dict[str, ChunkQuery] = {}
        """By the snapshot's id."""
        self._marker = 0
        """The LSN of the last marker, which a chunk waits for until the stream has passed it."""
        self._is_wanted = False
        """Whether a chunk was asked for since the stream last waited."""
        self._patches: dict[ChunkQuery, Patches] = {}
        """Those of a table that is read whole, from its first chunk on."""
        self._snapshotted: tuple[object, dict[str, int]] = None, {}

    def stream_wait_s(self) -> float:
        """How long an idle stream may wait for a message without holding up a chunk."""
        is_wanted, self._is_wanted = self._is_wanted, False
        if not self._queries or self._marker > (self._lsn or 0):
            return IDLE_S
        return 0 if is_wanted else IDLE_S / 10

    def unfinished(self) -> list[TableSnapshot]:
        state = self._context.state
        self._lsn = None if self._context.options.snapshot == "only" else state.lsn
        due = [t for t in self._context.tables if state.snapshotted.get(t.name) != t.oid]
        # With `snapshot: never`, a table counts as read although its first snapshot has begun.
        unwanted = self._tables.keys() - {table.name for table in due}
        stored = {
            each.id: changed(each, is_scanned=True, keys=()) if each.id in unwanted else each
            for each in state.snapshots
        }
        unbegun = {t.name for t in due if t.name not in state.snapshotted} - {
            each.id for each in state.snapshots if each.layout
        }
        if self._lsn is not None:
            self._wait_for_writers(unbegun | self._context.newly_published)
        return [*stored.values(), *(TableSnapshot(t.name) for t in due if t.name not in stored)]

    def _wait_for_writers(self, names: set[str]) -> None:
        """The stream lacks what an open transaction wrote before the table was published."""
        if names and (writers := layout.read_writers(self._connection)):
            oids = (self._tables[name].oid for name in names)
            for oid, each in layout.read_layouts(self._connection, oids).items():
                self._recent.wait_for(oid, frozenset(x for n, x in writers if n in each.parts))

    def plan(self, snapshots: Sequence[TableSnapshot]) -> list[TableSnapshot]:
        oids = {self._tables[each.table].oid for each in snapshots}
        for oid, each in layout.read_layouts(self._connection, oids).items():
            self._layouts[self._names[oid]] = each
        self._recent.watch({oid: self._other_key(self._names[oid]) for oid in oids})
        self._unmapped = dict.fromkeys(each.table for each in snapshots) | self._unmapped
        return [self._plan(each) for each in snapshots]

    def _other_key(self, table: str) -> Sequence[str]:
        """The columns that order its chunks, if those are not the key of its events."""
        key = self._key_of(TableSnapshot(table)) if table in self._layouts else None
        return key.names if key and key.names != self._tables[table].key else ()

    def _plan(self, snapshot: TableSnapshot) -> TableSnapshot:
        if (found := self._layouts.get(snapshot.table)) is None:
            return snapshot  # The table is dropped, which its first chunk will find.
        key = self._key_of(snapshot)
        if snapshot.layout and not found.continues(snapshot.layout, key):
            snapshot = snapshot.rewound()
        is_by_own_key = key is not None and not self._other_key(snapshot.table)
        if snapshot.request and snapshot.where is None and not is_by_own_key:
            # Its rows cannot be read one by one.
            snapshot = TableSnapshot(snapshot.table, sinks=snapshot.sinks)
        if snapshot.request:
            return snapshot
        return changed(snapshot, estimated_rows=found.estimated_rows or None)

    def _key_of(self, snapshot: TableSnapshot) -> OrderedKey | None:
        table = self._tables[snapshot.table]
        pipeline, is_listed = self._context.pipeline, self._mappings.restriction_of(table).lists

        def may_use(column: str) -> bool:
            """Its values go into the state directory, where only a salt can keep them hidden."""
            hiding = (
                Hiding.NONE if pipeline.columns.salt else pipeline.hiding_in(table.name)(column)
            )
            if column in table.key:
                return hiding < Hiding.HIDDEN
            is_sent = is_listed(column) and column not in table.generated_columns
            return is_sent and not (hiding or pipeline.columns.excludes(table.name, column))

        # One query finds the few rows of a repair, where ranges would go through the whole table.
        is_one_query = snapshot.is_unordered or (snapshot.is_repair and snapshot.where is not None)
        if is_one_query or not all(map(is_listed, table.key)):
            return None
        return self._layouts[table.name].key_of(table, may_use)

    def to_position(
        self, position: Position | None, snapshots: tuple[TableSnapshot, ...]
    ) -> Position:
        if self._snapshotted[0] is not snapshots:
            known, due = self._context.state.snapshotted, {each.id for each in snapshots}
            self._snapshotted = (
                snapshots,
                {
                    name: REQUESTED if name in due else table.oid
                    for name, table in self._tables.items()
                    if name in known or name not in due
                },
            )
        return Position(position.lsn if position else self._lsn, self._snapshotted[1], snapshots)

    def follow(self, position: Position) -> tuple[Collection[str], Sequence[KeyChange]]:
        self._lsn, names = position.lsn, self._names
        tables = {names[oid] for oid in self._recent.take_changed(position.lsn or 0)}
        changes = self._recent.take_key_changes(position.lsn or 0)
        return tables, [KeyChange(names[oid], old, new) for oid, old, new in changes]

    def forget_seen(self) -> None:
        """Forget the transactions that every chunk from now on will see."""
        now = Visibility(fetch_value(self._connection, "SELECT pg_current_snapshot()::text"))
        seen = [each.visibility for each in self._queries.values() if each not in self._patches]
        oldest = max(filter(None, seen), key=lambda each: each.age, default=now)
        self._recent.forget(now, oldest if all(seen) else None)

    def start(self, snapshot: TableSnapshot, most_rows: int, *, is_ahead: bool) -> None:
        context, table = self._context, self._tables[snapshot.table]
        if table.name not in self._layouts:
            raise TableChanged(table.name)
        if table.name not in self._decoders:
            self._decoders[table.name] = self._make_decoder(table)
        key, row_filter = self._key_of(snapshot), self._mappings.restriction_of(table).row_filter
        target = Target(table, context.watch, self._decoders[table.name], row_filter, key)
        # Stopping a query at the limit of bytes takes a connection, so aim below that limit.
        most_bytes = chunk_query.MOST_BYTES // (4 if is_ahead else 1)
        fitting = most_bytes * 0.75 / self._row_bytes.get(table.name, 1)
        most_rows = max(min(most_rows, int(fitting)), 1)
        is_by_keys = snapshot.is_scanned or (snapshot.layout and len(snapshot.keys) >= _MOST_KEYS)
        keys = snapshot.keys[: min(most_rows, _MOST_KEYS)] if is_by_keys else ()
        spool = Spool(None if key else context.pipeline.state.scratch, most_bytes)
        awaited = self._recent.awaited(table.oid)
        query = ChunkQuery(self._sessions, target, snapshot, keys, most_rows, awaited, spool)
        self._queries[snapshot.id] = query

    def _make_decoder(self, table: Table) -> Decoder:
        """It is made before the table's first query, which notices any DDL since the checks."""
        if table.name not in self._mapped:
            names = {table.name, *islice(self._unmapped, _TABLES_MAPPED)}
            self._unmapped = {name: None for name in self._unmapped if name not in names}
            tables = [self._tables[name] for name in names - self._decoders.keys()]
            lsn = replication.log_end(self._connection)
            self._mapped |= self._mappings.of_tables(self._connection, tables, lsn)
        return Decoder(self._mapped.pop(table.name), self._context.metadata)

    def take(self, snapshot: TableSnapshot, most_rows: int, wait_s: float) -> Chunk | None:
        query, self._is_wanted = self._queries[snapshot.id], True
        if not query.wait(wait_s):
            return None
        if self._lsn is not None and self._lsn < query.log_end:
            if self._marker < query.log_end:
                # The stream shows that it has passed a place only when a later commit arrives.
                self._marker = replication.emit_marker(self._connection)
            return None
        target, spool = query.target, query.spool
        if spool.rows:
            self._row_bytes[snapshot.table] = spool.size / spool.rows
        stored = self._layouts[snapshot.table].to_stored(target.key)
        after = changed(snapshot, layout=stored)
        if target.key is None:
            return self._take_whole(query, after, most_rows)
        patches = self._read_patches(query)
        pieces = self._to_pieces(query, patches, len(spool), query.is_last and after.has_changed)
        del self._queries[snapshot.id]
        if query.keys:
            return _to_chunk_by_keys(query, after, patches, list(pieces))
        keys = snapshot.keys
        if snapshot.layout is None and not snapshot.request:
            # A mirror takes a row for stale unless it comes after the snapshot's beginning.
            keys = tuple(dict.fromkeys((*keys, *patches.new_keys(is_applied=False))))
        has_rows, first = bool(spool.rows), next(pieces, None)
        if first is None and has_rows and query.is_last:
            raise ReadAgain(chunk_query.UNSEEN_COMMIT, chunk_query.RETRY_S)  # For a last row.
        after = changed(
            after, after=query.after, until=query.until, is_scanned=query.is_last, keys=keys
        )
        return Chunk(after, target.decoder.table, chain([first] if first else [], pieces))

    def _take_whole(self, query: ChunkQuery, after: TableSnapshot, most_rows: int) -> Chunk:
        """All of its chunks are as of the place of the first."""
        spool, target, has_ended = query.spool, query.target, query.has_ended
        query.wait(0)  # It may have ended by failing.
        patches = self._patches[query] = self._patches.get(query) or self._read_patches(query)
        count = min(len(spool) - (not has_ended), max(most_rows // spool.most_rows, 1))
        is_last = has_ended and count == len(spool)
        pieces = self._to_pieces(query, patches, count)
        if is_last:
            columns, rows = patches.inserted()
            if rows and not after.request:
                pieces = chain(pieces, [self._to_piece(query, columns, rows, time_ns())])
            del self._queries[after.id], self._patches[query]
        after = changed(after, is_scanned=is_last, keys=())
        return Chunk(after, target.decoder.table, pieces, is_continued=not is_last)

    def _identity_of(self, target: Target) -> list[str]:
        """The columns by which the stream tells the old row, or none if some are not read."""
        cells, table = target.decoder.mapping.cells, target.table
        if target.key and not target.key.is_deferrable:
            return target.key.names
        if table.identity is not None:
            return table.identity if set(table.identity) <= set(cells) else []
        return [name for name in cells if name not in table.generated_columns]

    def _read_patches(self, query: ChunkQuery) -> Patches:
        table, decoder, visibility = query.target.table, query.target.decoder, query.visibility
        assert visibility is not None
        runs = self._recent.unseen(table.oid, visibility, self._lsn or 0)
        if not all(_has_same_columns(run.decoder.table, decoder.table) for run in runs):
            raise TableChanged(table.name)
        try:
            if not all(map(visibility.sees, self._recent.awaited(table.oid))):
                raise CannotPatch
            key = query.target.key.names if query.target.key else ()
            return Patches(decoder.mapping.cells, self._identity_of(query.target), key, runs)
        except CannotPatch:
            raise ReadAgain(chunk_query.UNSEEN_COMMIT, chunk_query.RETRY_S) from None

    def _to_pieces(
        self, query: ChunkQuery, patches: Patches, count: int, parts_last_row: bool = False
    ) -> Iterator[Piece]:
        now, width = time_ns(), len(query.target.decoder.mapping.cells)
        for _ in range(count):
            lines, rows = query.spool.take()
            columns: list[Any] = take_columns(lines, width)
            rows = patches.apply(columns, rows)
            if rows > 1 and parts_last_row and not query.spool:
                yield self._to_piece(query, [each[:-1] for each in columns], rows - 1, now)
                columns, rows = [each[-1:] for each in columns], 1
            if rows:
                yield self._to_piece(query, columns, rows, now)
        if query.has_ended and not query.spool:
            query.spool.close()

    def _to_piece(self, query: ChunkQuery, columns: list[Column], rows: int, now_ns: int) -> Piece:
        assert query.visibility is not None
        transaction = Transaction(query.visibility.end, now_ns // 1000)
        lsn = self._lsn or query.log_end
        decoder = query.target.decoder
        return Piece(rows, partial(self._to_records, decoder, columns, transaction, lsn))

    def _to_records(
        self,
        decoder: Decoder,
        columns: list[Column],
        transaction: Transaction,
        lsn: int,
        stages: Sequence[str],
    ) -> Sequence[RecordBatch]:
        try:
            return [to_records(decoder, columns, stages, transaction, lsn)]
        except NewLabel as new:
            raise TableChanged(decoder.table.name) from new

    def first_to_hold(self, table: str, records: RecordBatch, is_holding: bool) -> int | None:
        """An insert needs no order. Any other change must find the row that it is about."""
        read = self._decoders[table].table
        if records.table.table_id != read.table_id:
            return None
        # If a filter leaves only the last row, a consumer starts the table afresh with that one.
        is_filtered = self._context.pipeline.judged_columns(read)
        if is_holding or is_filtered or not _has_same_columns(records.table, read):
            return records.numbers[0]
        pairs = zip(records.numbers, records.ops, strict=True)
        return next((number for number, op in pairs if op != INSERT), None)

    def is_first_snapshot(self, table: str) -> bool:
        filters = self._context.pipeline.event_filters_of(self._decoders[table].table)
        is_passed = all(each.passes_snapshots for each in filters)
        return table not in self._context.state.snapshotted and is_passed

    def has_rows(self, table: str) -> bool:
        if ahead := self._queries.get(table):
            with suppress(Exception):  # Its own turn raises that again.
                ahead.wait(_AHEAD_WAIT_S)
            if ahead.spool.rows:
                return True
        found = self._tables[table]
        query = f"SELECT EXISTS (SELECT FROM {self._mappings.restriction_of(found).rows_of(found)})"
        try:
            with self._connection.transaction():
                self._connection.execute("SET LOCAL statement_timeout = '200ms'")
                return bool(fetch_value(self._connection, query.encode()))
        except psycopg.Error:
            return True

    def cancel(self, id_: str) -> None:
        if query := self._queries.pop(id_, None):
            self._patches.pop(query, None)
            query.cancel()

    def close(self) -> None:
        for id_ in reversed(list(self._queries)):  # Or each would take the last one's connection.
            self.cancel(id_)
        self._sessions.close()
        self._sessions = SessionPool(self._context.options)
        self._decoders, self._mapped, self._unmapped = {}, {}, {}
        self._recent.stop_watching()


def _to_chunk_by_keys(
    query: ChunkQuery, after: TableSnapshot, patches: Patches, pieces: list[Piece]
) -> Chunk:
    if not query.is_last:
        raise ReadAgain("fewer keys", 0)  # Their rows are large, and now that is known.
    done = {*query.keys, *patches.new_keys(is_applied=True)}
    done -= set(patches.new_keys(is_applied=False))
    if done.isdisjoint(query.keys):
        raise ReadAgain(chunk_query.UNSEEN_COMMIT, chunk_query.RETRY_S)
    after = changed(after, keys=tuple(key for key in after.keys if key not in done))
    return Chunk(after, query.target.decoder.table, iter(pieces), is_by_keys=True)


def _has_same_columns(streamed: TableSchema, read: TableSchema) -> bool:
    """The stream knows no version of a generated column that it does not carry."""
    return (
        streamed.name == read.name
        and list(streamed.database_types.items()) == list(read.database_types.items())
        and streamed.column_versions.items() <= read.column_versions.items()
    )
