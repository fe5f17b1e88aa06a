"""PostgreSQL as the source of `verify`. Each statement is a transaction of its own."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, cast
from uuid import uuid4

import psycopg
from psycopg import sql

from rowtailor.capture.cipher import KeyCipher
from rowtailor.capture.pending import Pending
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres import catalog, discovery, replication, set_aside
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.layout import EXTEND_SEARCH_PATH, read_layouts
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.recent import Visibility
from rowtailor.connectors.postgres.native.rows import take_columns, to_names, to_records
from rowtailor.connectors.postgres.native.session import (
    open_session,
    read_copy_data,
    run_command,
    to_copy_command,
)
from rowtailor.connectors.postgres.native.stream import Stream
from rowtailor.connectors.postgres.native.walsender import Walsender
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.published import from_name
from rowtailor.connectors.postgres.state import REQUESTED, PostgresState, load_state
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema
from rowtailor.verify.source import Chunk, Key, KeyRange, MetadataFor

_FIRST_ROWS, _MOST_ROWS = 1000, 16_000
_MOST_BYTES = 8 << 20
_ROWS_A_PAGE = 100
_VISIBLE_WITHIN_S = 1
_ALL_KEYS = KeyRange()
_PAGES = """
    SELECT max(pg_relation_size(coalesce(relid, root))) / current_setting('block_size')::int
    FROM CAST(%s::oid AS regclass) AS root LEFT JOIN pg_partition_tree(root) ON true
"""
_EXTEND_SEARCH_PATH = f"SELECT {EXTEND_SEARCH_PATH.format(is_local=False)}"


@contextmanager
def open_postgres(
    options: PostgresOptions, pipeline: Pipeline, lock_timeout_s: int
) -> Iterator["PostgresSource"]:
    if options.advanced or pipeline.engine_steps:
        raise RowtailorError(
            "`verify` reads rows without Debezium, so it cannot repeat Java steps or `advanced`.",
            "Use the built-in steps and options in their place.",
        )
    with open_session(options, to_replicate=False) as connection:
        connection.execute(f"SET lock_timeout = '{lock_timeout_s}s'".encode())
        yield PostgresSource(connection, options, pipeline)


class PostgresSource:
    def __init__(self, connection: Connection, options: PostgresOptions, pipeline: Pipeline):
        self.connection, self.options, self.pipeline = connection, options, pipeline
        self.state = load_state(options, pipeline)
        self.has_stream = options.snapshot != "only"
        if self.has_stream and replication.read_slot(connection, self.state.slot) is None:
            raise RowtailorError(
                f"The slot {self.state.slot} does not exist, so the pipeline has not started yet.",
                "Run `rowtailor run` first.",
            )
        if self.has_stream and pipeline.state.load(PostgresState) is None:
            raise RowtailorError(
                f"The pipeline has started, but its state is not in {pipeline.state.store.place}.",
                "Give the --state-dir that `rowtailor run` has.",
            )
        known = catalog.read_table_names(connection)
        oids = set_aside.select_tables(options, pipeline.state, known)
        tables, history = catalog.read_tables(connection, oids), History(connection, pipeline.state)
        schemas = discovery.read_schemas(connection, options, pipeline, tables, history)
        self.schemas: Sequence[TableSchema] = options.as_sent(schemas, pipeline.values)
        self.mappings = TableMappings(connection, options, pipeline, history, _identity_of)
        self._tables = {table.name: table for table in tables}
        publication = replication.read_publication(connection, self.state.publication)
        self.skipped_operations = set(publication.skipped_operations if publication else ())

    def table(self, name: str, metadata_for: MetadataFor) -> "PostgresTable":
        return PostgresTable(self, self._tables[name], metadata_for)

    def is_pipeline_running(self) -> bool:
        slot = replication.read_slot(self.connection, self.state.slot)
        return slot is not None and slot.reader_pid is not None

    def wait_for_pipeline(self, timeout_s: float) -> bool:
        """The pipeline confirms a position to its slot only after it has stored it."""
        if not self.is_pipeline_running():
            return False
        end = replication.emit_marker(self.connection)

        def has_passed(slot: replication.Slot) -> bool:
            return (slot.confirmed_lsn or 0) >= end

        slot = replication.wait_for_slot(self.connection, self.state.slot, has_passed, timeout_s)
        return slot is not None and has_passed(slot)


def _identity_of(table: catalog.Table, lsn: int) -> frozenset[str]:
    return frozenset(table.columns if table.identity is None else table.identity)


class _TooLarge(Exception):
    """Its argument is the number of rows that have filled a chunk."""


class PostgresTable:
    def __init__(
        self, source: PostgresSource, table: catalog.Table, metadata_for: MetadataFor
    ) -> None:
        self.source, self.table, self._connection = source, table, source.connection
        self._connection.execute("RESET search_path")
        self._lsn = replication.replayed_lsn(self._connection)
        mapping = source.mappings.of_tables(self._connection, [table], self._lsn)[table.name]
        self.schema, self._metadata = mapping.table, metadata_for(mapping.table)
        self._decoder, self._hash = Decoder(mapping, self._metadata), list[str]()
        key = list(self.schema.key.fields if self.schema.key else ())
        self.key: Sequence[str] = key if self._prepare_ranges(key) else []
        keys = source.pipeline.keys.items()
        chosen = next((names for pattern, names in keys if self.schema.matches(pattern)), ())
        self._found_by = self.key or [name for name in chosen if name in mapping.cells] or key
        self.skipped_operations = source.skipped_operations
        self._row_filter = source.mappings.restriction_of(table).row_filter or "true"
        self._rows = _FIRST_ROWS
        """How many rows to ask for. It follows their size."""

    def _prepare_ranges(self, key: Sequence[str]) -> bool:
        """Gives whether the table can be read in ranges of this key.

        Without its own operators a `citext` is compared as text, so the ranges would skip rows.
        """
        for layout in read_layouts(self._connection, [self.table.oid]).values():
            for each in layout.keys:
                if each.names == key and not any(each.casts):
                    others = ", ".join(set(each.schemas) - {"pg_catalog"})
                    self._connection.execute(_EXTEND_SEARCH_PATH, [others])
                    return True
        return False

    def with_hash(self, expression: str, columns: Collection[str]) -> "PostgresTable":
        """The same table, read with a hash in place of some columns."""
        narrow, mapping = copy(self), self._decoder.mapping
        kept = {n: c for n, c in mapping.conversions.items() if n not in columns}
        mapping = replace(mapping, cells=list(kept), conversions=kept)
        narrow._decoder, narrow._hash = Decoder(mapping, self._metadata), [expression]
        return narrow

    def rows_where(self, condition: str) -> str:
        return f"FROM {from_name(self.table)} WHERE ({self._row_filter}) AND {condition}"

    def chunks(self, keys: KeyRange = _ALL_KEYS) -> Iterator[Chunk]:
        if not self.key:
            yield from self._by_page()
            return
        while True:
            chunk, limit = self._read(partial(self._next_by_key, keys))
            if chunk is not None:
                yield chunk
            if chunk is None or len(chunk.records) < limit:
                return
            keys = keys._replace(low=chunk.key_at(-1))

    def _next_by_key(self, keys: KeyRange, rows: int) -> str:
        return f"{to_condition(self.key, keys)} ORDER BY {to_names(self.key)} LIMIT {rows}"

    def _by_page(self) -> Iterator[Chunk]:
        """A row moves to another page only by a change, which the log then shows."""
        start, end = 0, fetch_value(self._connection, _PAGES, self.table.oid)
        while start < end:
            chunk, rows = self._read(partial(_next_by_page, start))
            start += _to_pages(rows)
            if chunk is not None:
                yield chunk

    def look_up(self, keys: Sequence[Key]) -> Iterator[Chunk]:
        while keys:
            chunk, taken = self._read(partial(self._next_of, keys))
            keys = keys[taken:]
            if chunk is not None:
                yield chunk

    def _next_of(self, keys: Sequence[Key], rows: int) -> str:
        types = (self.schema.database_types[name] for name in self._found_by)
        columns = zip(zip(*keys[:rows], strict=True), types, strict=True)
        lists = (f"unnest({sql.quote(list(texts))}::text[])::{type_}" for texts, type_ in columns)
        return f"({to_names(self._found_by)}) IN (SELECT {', '.join(lists)})"

    def _read(self, to_tail: Callable[[int], str]) -> tuple[Chunk | None, int]:
        """Read as many rows as fit in memory. Also gives the number that `to_tail` was given."""
        while True:
            rows = self._rows
            try:
                lines, size = self._copy(to_tail(rows), may_stop=rows > 1)
                break
            except _TooLarge as fitting:
                self._rows = max(1, min(rows, fitting.args[0]) // 2)
        if size < _MOST_BYTES // 3:
            self._rows = min(rows * 2, _MOST_ROWS)
        return self._to_chunk(lines) if lines else None, rows

    def _copy(self, tail: str, *, may_stop: bool) -> tuple[list[bytes], int]:
        columns = ", ".join([to_names(self._decoder.mapping.cells), *self._hash])
        query = to_copy_command(self._connection, f"SELECT {columns} {self.rows_where(tail)}")
        lines: list[bytes] = []
        size = 0
        for _ in run_command(self._connection, query):
            pass
        has_ended = False
        while not has_ended:
            more, more_size, has_ended = read_copy_data(self._connection)
            lines, size = [*lines, *map(bytes, more)], size + more_size
            if may_stop and size > _MOST_BYTES:
                self._cancel_copy(has_ended)
                raise _TooLarge(len(lines))
        return lines, size

    def _cancel_copy(self, has_ended: bool) -> None:
        if not has_ended:
            self._connection.cancel_safe()
        with suppress(psycopg.errors.QueryCanceled):
            while not has_ended:
                has_ended = read_copy_data(self._connection)[2]
        while self._connection.pgconn.get_result() is not None:
            pass

    def _to_chunk(self, lines: list[bytes]) -> Chunk:
        cells, stages = list(self._decoder.mapping.cells), ["true"] * len(lines)
        columns: list[Any] = take_columns(lines, len(cells) + len(self._hash))
        hashes = columns.pop() if self._hash else ()
        records = to_records(self._decoder, columns, stages, Transaction(0, 0), self._lsn)
        return Chunk(records, [columns[cells.index(name)] for name in self._found_by], hashes)

    def run(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query.encode()).fetchall()

    def key_after(self, low: Key | None, rows: int) -> Key | None:
        """The key that lies so many rows above another, if there is one."""
        key, following = to_names(self.key), self.rows_where(to_condition(self.key, KeyRange(low)))
        texts = ", ".join(f"format('%s', {to_names([name])})" for name in self.key)
        row = f"SELECT {key} {following} ORDER BY {key} OFFSET {rows - 1} LIMIT 1"
        return next(iter(self.run(f"SELECT {texts} FROM ({row}) AS row")), None)

    @contextmanager
    def watch(self) -> Iterator["SlotCopy"]:
        with ExitStack() as resources:
            yield SlotCopy(self.source, self.table.name, resources)

    def awaits_snapshot(self) -> bool:
        source = self.source
        known_as = load_state(source.options, source.pipeline).snapshotted.get(self.table.name)
        return source.options.snapshot == "initial" and known_as not in (self.table.oid, REQUESTED)

    def request_snapshot(self, keys: Sequence[Key] | None = None) -> None:
        pipeline = self.source.pipeline
        encrypt = KeyCipher(pipeline.columns.salt).encrypt
        request = partial(pipeline.state.request_snapshot, self.table.name, encrypt=encrypt)
        layouts = read_layouts(self._connection, [self.table.oid]).values()
        read_by = (each.key_of(self.table, self.table.key.__contains__) for each in layouts)
        if keys is None or all(key and key.names == self.key for key in read_by):
            request(keys=cast(Sequence[Sequence[str]] | None, keys))
            return
        for start in range(0, len(keys), _FIRST_ROWS):
            request(where=self._next_of(keys[start:], _FIRST_ROWS), is_repair=True)


class SlotCopy:
    """Reads the changes that the pipeline has yet to confirm, from a temporary copy of its slot."""

    def __init__(self, source: PostgresSource, table: str, resources: ExitStack) -> None:
        self._source, self._table = source, table
        self.is_complete = True
        if not source.has_stream:
            return
        connection = resources.enter_context(open_session(source.options, to_replicate=True))
        name, lsn = _copy_slot(connection, source.state.slot)
        self.is_complete = _sees_all_delivered(source)
        self._sender = resources.enter_context(closing(Walsender(connection)))
        for _ in self._sender.start(name, source.state.publication, lsn):
            pass
        self._pending = Pending(Position(lsn, {}))
        self._stream = Stream(self._pending, source.mappings, None, self._sender.answer)

    def read(self) -> Iterator[RecordBatch]:
        if not self._source.has_stream:
            return
        end, pending = replication.emit_marker(self._source.connection), self._pending
        while (pending.position.lsn or 0) < end:
            self._stream.feed(self._sender.read()[0])
            yield from self._take()
        yield from self._take()
        self._sender.confirm(end)

    def _take(self) -> Iterator[RecordBatch]:
        records = self._pending.take(may_hold=False).records
        return (each for each in records if self._table in (each.table.name, each.table.later_name))


def _sees_all_delivered(source: PostgresSource) -> bool:
    """A commit that waits for a synchronous standby is in the log, but no query sees it yet."""
    xids = load_state(source.options, source.pipeline).recent_xids
    deadline = time.monotonic() + _VISIBLE_WITHIN_S
    while time.monotonic() < deadline:
        now = Visibility(fetch_value(source.connection, "SELECT pg_current_snapshot()::text"))
        if all(map(now.sees, xids)):
            return True
        time.sleep(0.05)
    return False


def _copy_slot(connection: Connection, slot: str) -> tuple[str, int]:
    name = f"rowtailor_verify_{uuid4().hex}"
    copy = f"pg_copy_logical_replication_slot('{slot}', '{name}', true)"
    try:
        return name, int(fetch_value(connection, f"SELECT lsn - '0/0' FROM {copy}".encode()))
    except psycopg.errors.ConfigurationLimitExceeded as error:
        raise RowtailorError(
            "Some rows differ. To tell whether their changes are still on their way, `verify` needs"
            " a spare replication slot for a moment, and all are in use.",
            "Drop a slot that nothing reads, or raise max_replication_slots.",
        ) from error


def to_condition(columns: Sequence[str], keys: KeyRange) -> str:
    tests = (
        f"({to_names(columns)}) {operator} ({', '.join(map(sql.quote, key))})"
        for operator, key in zip((">", "<="), keys, strict=True)
        if key is not None
    )
    return " AND ".join(tests) or "true"


def _to_pages(rows: int) -> int:
    return max(1, rows // _ROWS_A_PAGE)


def _next_by_page(start: int, rows: int) -> str:
    return f"ctid >= '({start},0)' AND ctid < '({start + _to_pages(rows)},0)'"
