"""MySQL and MariaDB as the source of `verify`. Rows are read and converted as a snapshot's are."""

import json
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from rowtailor.capture.chunks import TableChanged
from rowtailor.capture.pending import Pending
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.mysql import binlog, catalog
from rowtailor.connectors.mysql.connector import MySqlConnector
from rowtailor.connectors.mysql.context import Context
from rowtailor.connectors.mysql.definitions import Definitions
from rowtailor.connectors.mysql.history import History
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.mysql.queries import Queries
from rowtailor.connectors.mysql.rows import MOST_BYTES, ServerError
from rowtailor.connectors.mysql.stream import read_log
from rowtailor.connectors.mysql.visibility import SETTLE_S, Visibility
from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.table import TableSchema
from rowtailor.verify.chunked import POLL_S, ChunkedSource
from rowtailor.verify.source import Chunk, Key, KeyRange, MetadataFor

_MOST_ROWS, _MOST_KEYS = 16_000, 500
_ALL_KEYS = KeyRange()


@contextmanager
def open_mysql(
    options: MySqlOptions, pipeline: Pipeline, lock_timeout_s: int
) -> Iterator["MySqlSource"]:
    if pipeline.engine_steps or "converters" in options.advanced:
        raise RowtailorError(
            "`verify` cannot repeat Java steps, or the converters under `advanced`.",
            "Use the built-in steps and options in their place.",
        )
    connector = MySqlConnector(options, pipeline)
    with connector.connected(), ExitStack() as resources:
        connector.connection.query(f"SET lock_wait_timeout = {lock_timeout_s}")
        yield MySqlSource(connector, lock_timeout_s, resources)


class MySqlSource(ChunkedSource[MySqlConnector]):
    def __init__(self, connector: MySqlConnector, lock_timeout_s: int, resources: ExitStack):
        super().__init__(connector)
        self.lock_timeout_s, self._resources = lock_timeout_s, resources

    def table(self, name: str, metadata_for: MetadataFor) -> "MySqlTable":
        self._resources.close()  # Tables are compared one after another.
        schema = next(each for each in self.schemas if each.name == name)
        metadata = metadata_for(schema)
        context = self.connector.to_context(History(), metadata, only=[name])
        context.lock_timeout_s = self.lock_timeout_s
        self._resources.callback(context.end_snapshots)
        return MySqlTable(self, context, schema)

    def has_passed(self, state: CaptureState, point: int) -> bool:
        is_here = state.server == self.connector.connection.server
        return bool(is_here and state.offset and binlog.to_point(state.offset) >= point)


class MySqlTable:
    def __init__(self, source: MySqlSource, context: Context, schema: TableSchema) -> None:
        self.source, self.context, self.schema = source, context, schema
        table, keys = context.tables[schema.name], context.pipeline.keys.items()
        self.key: Sequence[str] = table.key if table.index else []
        self.skipped_operations: set[str] = set()
        chosen = next((names for pattern, names in keys if schema.matches(pattern)), ())
        found_by = self.key or [name for name in chosen if name in table.columns] or table.key
        self._queries = Queries(table, found_by, table.index)
        self._live = Definitions.read(context.connection, [schema.name])
        self._live.adopt(context)
        if (definition := context.history.tables.get(schema.name)) is None or (
            context.history.columns_of(schema.name) != list(table.columns)
        ):
            raise TableChanged(schema.name)
        self._relation = context.rows.relation_of(definition)
        self._rows = 1000
        """How many rows to ask for. It follows their size."""
        self._log: _Log | None = None

    def chunks(self, keys: KeyRange = _ALL_KEYS) -> Iterator[Chunk]:
        queries = self._queries
        if not self.key:
            yield from self._read(queries.rows(()))
        low = keys.low
        while self.key:
            bounds = queries.compared(">", low), queries.compared("<=", keys.high)
            limit = self._rows
            for chunk in self._read(queries.rows(bounds, limit)):
                low, limit = chunk.key_at(-1), limit - len(chunk.records)
                yield chunk
            if limit:
                return

    def look_up(self, keys: Sequence[Key]) -> Iterator[Chunk]:
        for start in range(0, len(keys), _MOST_KEYS):
            among = self._queries.among(keys[start : start + _MOST_KEYS])
            yield from self._read(self._queries.rows([among]))

    def _read(self, sql: str) -> Iterator[Chunk]:
        reader, columns = self.context.rows, len(self._queries.table.columns)
        try:
            with reader.session() as session:
                session.open(sql)
                while session.hasNext():
                    page = session.next(columns, _MOST_ROWS, MOST_BYTES, True)
                    self._require_unchanged()
                    yield self._to_chunk(page)
        except ServerError:
            self._require_unchanged()
            raise

    def _require_unchanged(self) -> None:
        name = self.schema.name
        if (
            catalog.read_create_statement(self.context.connection, name)
            != self._live.statements[name]
        ):
            raise TableChanged(name)

    def _to_chunk(self, page: Any) -> Chunk:
        reader, count = self.context.rows, int(page.rows())
        self._rows = max(min(MOST_BYTES // 2 * count // len(page.cells()), _MOST_ROWS), 1)
        rows = reader.convert(self._relation, page.cells())
        (records,) = reader.to_records(self._relation, rows, ["true"] * count, self._live.offset)
        keys = list(zip(*json.loads(str(page.keysAsJson())), strict=True))
        return Chunk(replace(records, table=self.schema, numbers=range(count)), keys)

    @contextmanager
    def watch(self) -> Iterator["_Log"]:
        with closing(_Log(self.source, self.context, self.schema.name)) as self._log:
            yield self._log

    def awaits_snapshot(self) -> bool:
        """Also where the log shows a change that will lead to one."""
        has_gap = bool(self._log and self._log.has_gap)
        return self.source.awaits_snapshot(self.schema.name) or has_gap

    def request_snapshot(self, keys: Sequence[Key] | None = None) -> None:
        encrypt, state = self.source.connector.cipher.encrypt, self.context.pipeline.state
        request = partial(state.request_snapshot, self.schema.name, encrypt=encrypt)
        if keys is None or self.key:
            request(keys=cast(Sequence[Sequence[str]] | None, keys))
            return
        for start in range(0, len(keys), _MOST_KEYS):
            request(where=self._queries.among(keys[start : start + _MOST_KEYS]), is_repair=True)


class _Log:
    """Reads the binary log from the pipeline's stored position, as the pipeline will."""

    def __init__(self, source: MySqlSource, context: Context, table: str) -> None:
        self._source, self._table = source, table
        self.is_complete, self.has_gap = True, False
        self._batches: Generator[Batch, None, None] | None = None
        if not source.has_stream:
            return
        state, self._history = self._read_stored()
        route = binlog.Log(context.connection, context.options).route_to(
            state.offset or {}, state.server
        )
        if not isinstance(route, binlog.Route):
            raise SpecError([route])
        self._point = 0 if route.is_by_gtids else binlog.to_point(route.resume)
        self.has_gap = table not in self._history.tables or table in self._history.unconfirmed
        self.is_complete = _is_visible(context, self._point)
        cascades = source.connector.cascades
        self._batches = read_log(
            replace(context, history=self._history, route=route),
            self._on_mark,
            Pending(None),
            cascades.to_settings() if cascades else [],
        )

    def _read_stored(self) -> tuple[CaptureState, History]:
        while True:
            state = self._source.read_state()
            try:
                return state, self._source.connector.files.load(state.history)
            except RowtailorError:  # The pipeline may just have replaced it.
                if self._source.read_state().history == state.history:
                    raise

    def _on_mark(self, offset: Offset, news: Mapping[str, Any]) -> object:
        self._point = binlog.to_point(offset)
        records = (json.loads(each) | {"position": offset} for each in news.get("history", ()))
        altered = [name for record in records for name in self._history.apply(record)]
        self.has_gap |= self._table in (
            *altered,
            *news.get("missed", ()),
            *news.get("undefined", ()),
        )
        return offset

    def read(self) -> Iterator[RecordBatch]:
        if self._batches is not None:
            end = self._source.connector.read_log_end()
            while self._point < end:
                yield from next(self._batches).records

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()


def _is_visible(context: Context, point: int) -> bool:
    """A commit that waits for a replica is in the log, but no query sees it yet."""
    visibility = Visibility(context.connection, has_gtids=context.has_gtids)
    deadline = time.monotonic() + 2 * SETTLE_S
    while visibility.read_point() < point:
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_S)
    return True
