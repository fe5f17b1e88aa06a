"""Chunks whose rows Debezium converts, so that `advanced` and Java steps apply as in the stream."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import msgspec

from rowtailor.capture.chunks import Chunk, ReadAgain, TableChanged, TableSnapshot
from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.engine import (
    Schemas,
    explaining_failures,
    java_class,
    parse_items,
    to_java_properties,
)
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.embedded import describe
from rowtailor.connectors.postgres.native import pgoutput
from rowtailor.connectors.postgres.native.chunks import PostgresChunks
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.pgoutput import UNCHANGED, Column, WithUnchanged
from rowtailor.connectors.postgres.native.recent import RecentChanges
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

_COLUMN_TYPES = """
    SELECT attname::text, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = %s AND attname = ANY (%s) ORDER BY attnum
"""
_LOCKED_RETRY_S = 0.5
_SOCKET_TIMEOUT_S = 20
_IDS = ("table_id", "column_ids", "column_versions")


class EmbeddedChunks(PostgresChunks):
    def __init__(
        self,
        context: ReaderContext,
        mappings: TableMappings,
        recent: RecentChanges,
        properties: Callable[[], AbstractContextManager[Mapping[str, str]]],
    ) -> None:
        super().__init__(context, mappings, recent)
        self._properties = properties
        sent = context.options.as_sent(context.schemas, context.pipeline.values)
        self._schemas = {schema.name: schema for schema in sent}
        self._java_resources = ExitStack()
        self._converter: tuple[Any, Batcher] | None = None
        self._relations: dict[tuple[str, ...], Any] = {}
        """What Debezium knows of a table, by its name and then those of the columns."""

    def take(self, snapshot: TableSnapshot, most_rows: int, wait_s: float) -> Chunk | None:
        cells = self._decoders[snapshot.table].mapping.cells
        if self._relation_of(self._tables[snapshot.table], cells) is None:
            raise ReadAgain("a lock on it", _LOCKED_RETRY_S)
        chunk = super().take(snapshot, most_rows, wait_s)
        return chunk and chunk._replace(table=self._schemas[snapshot.table])

    def _to_records(
        self,
        decoder: Decoder,
        columns: list[Column],
        transaction: Transaction,
        lsn: int,
        stages: Sequence[str],
    ) -> Sequence[RecordBatch]:
        # Rows that come from the stream lack the generated columns that it does not carry.
        known = {
            name: column
            for name, column in zip(decoder.mapping.cells, columns, strict=True)
            if not (isinstance(column, WithUnchanged) and UNCHANGED in column)
        }
        if (relation := self._relation_of(self._tables[decoder.table.name], list(known))) is None:
            raise TableChanged(decoder.table.name)
        rows = {"lsn": lsn, "xid": transaction.xid, "micros": transaction.micros, "stages": stages}
        text = msgspec.json.encode(rows | {"columns": list(map(list, known.values()))})
        with self._converting() as (converter, batcher):
            converted = converter.convert(relation, text)
        return batcher.to_batch(parse_items(converted), may_hold=False).records

    def _relation_of(self, table: Table, names: Sequence[str]) -> Any:
        """None while the table is locked, since Debezium's catalog queries would wait for it."""
        if self._relations.get(id_ := (table.name, *names)) is None:
            columns = self._connection.execute(_COLUMN_TYPES, [table.oid, names]).fetchall()
            message = pgoutput.to_relation(table.oid, table.schema, table.relation, columns)
            try:
                with self._converting() as (converter, _):
                    self._relations[id_] = converter.describe(message)
            finally:
                # That also explains a failure.
                if self._context.watch.is_altered(self._connection, table.oid):
                    raise TableChanged(table.name)
        return self._relations[id_]

    @contextmanager
    def _converting(self) -> Iterator[tuple[Any, Batcher]]:
        """The converter is made at first use, since it connects and sets the Java steps up."""
        has_connected = self._converter is not None
        with self._context.requiring_server(), explaining_failures(has_connected=has_connected):
            if self._converter is None:
                properties = self._java_resources.enter_context(self._properties())
                # Its queries are short and wait for no lock, so a timeout can tell silence.
                timeout = {"driver.socketTimeout": str(_SOCKET_TIMEOUT_S)}
                arguments = to_java_properties({**timeout, **properties})
                converter = java_class("PostgresRowConverter")(arguments)
                self._java_resources.callback(converter.close)
                self._converter = converter, Batcher(self._describe, lambda kind, note: None)
            yield self._converter

    def _describe(self, schemas: Schemas) -> TableSchema:
        table, read = self._tables[schemas.table], self._decoders[schemas.table].table
        is_listed = self._mappings.restriction_of(table).lists
        omitted = [name for name in table.columns if name in read.omitted or not is_listed(name)]
        schema = describe.to_table_schema(self._context, schemas, table, omitted)
        if not describe.has_columns(self._context, schema):
            return schema
        return replace(schema, **{name: getattr(read, name) for name in _IDS})

    def first_to_hold(self, table: str, records: RecordBatch, is_holding: bool) -> int | None:
        """Debezium's events have only the table's name, and do not tell if its columns changed."""
        if records.table.name != table:
            return None
        # A Java step may be a filter.
        holds_all = is_holding or records.table.is_transformed
        holds_all = holds_all or self._context.watch.is_altered(
            self._connection, self._tables[table].oid
        )
        as_read = replace(records, table=self._decoders[table].table)
        return super().first_to_hold(table, as_read, holds_all)

    def close(self) -> None:
        super().close()
        self._converter, self._relations = None, {}
        self._java_resources.close()
