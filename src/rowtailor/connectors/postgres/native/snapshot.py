"""Every row of some tables, by COPY, as of one moment."""

import time
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace

import psycopg
from psycopg import sql

from rowtailor.connectors.postgres import snapshot_point
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.mappings import TableMappings
from rowtailor.connectors.postgres.native.progress import SnapshotProgress
from rowtailor.connectors.postgres.native.rows import take_columns, to_records
from rowtailor.connectors.postgres.native.session import read_copy_data, run_command
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.published import from_name
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch


class Snapshot:
    def __init__(
        self,
        connection: Connection,
        mappings: TableMappings,
        metadata: Collection[str] | None,
        lsn: int,
    ) -> None:
        """The connection's transaction has begun, and sees all that committed before `lsn`."""
        self._connection = connection
        self._mappings = mappings
        self._metadata = metadata
        self._lsn = lsn

    def batches(self, tables: Sequence[Table], position: Position) -> Iterator[Batch]:
        """Yield the tables' rows. Each table's last batch has `position`, with that table added."""
        try:
            yield from self._lock(tables)
            filled = [table for table in tables if self._has_rows(table)]
            micros = time.time_ns() // 1000
            xid = fetch_value(
                self._connection, "SELECT txid_snapshot_xmax(txid_current_snapshot())"
            )
            transaction = Transaction(xid, micros)
            for table in tables:
                mapping = self._mappings.of_table(self._connection, table, self._lsn)
                decoder = Decoder(mapping, self._metadata)
                yield Batch([], snapshots_begun=[mapping.table])
                last = Batch([])
                if table in filled:
                    first = "first" if table is filled[0] else "first_in_data_collection"
                    end = "last" if table is filled[-1] else "last_in_data_collection"
                    last = yield from self._copy(table, decoder, transaction, first, end)
                position = Position(position.lsn, position.snapshotted | {table.name: table.oid})
                yield replace(last, position=position, snapshots_ended=[mapping.table])
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
            raise Outage(snapshot_point.TABLE_CHANGED) from error

    def _lock(self, tables: Sequence[Table]) -> Iterator[Batch]:
        names = ", ".join(map(from_name, tables))
        yield from run_command(self._connection, f"LOCK TABLE {names} IN ACCESS SHARE MODE")
        snapshot_point.require_unchanged(self._connection, tables)

    def _rows_of(self, table: Table) -> str:
        return self._mappings.restriction_of(table).rows_of(table)

    def _has_rows(self, table: Table) -> bool:
        query = f"SELECT EXISTS (SELECT FROM {self._rows_of(table)})".encode()
        return bool(fetch_value(self._connection, query))

    def _copy(
        self, table: Table, decoder: Decoder, transaction: Transaction, first: str, last: str
    ) -> Generator[Batch, None, Batch]:
        """Yield a table's batches, and return the last one instead of yielding it.

        `first` and `last` are the values of `source.snapshot` for the first and the last row.
        """
        columns = sql.SQL(", ").join(map(sql.Identifier, decoder.mapping.cells)).as_string()
        query = f"COPY (SELECT {columns} FROM {self._rows_of(table)}) TO STDOUT"
        yield from run_command(self._connection, query)
        progress = SnapshotProgress(table)
        held: list[memoryview] = []
        while True:
            lines, _, has_ended = read_copy_data(self._connection)
            # A row is held until it is known not to be the last.
            lines[:0] = held
            held = [] if has_ended or not lines else [lines.pop()]
            stages = ["true"] * len(lines)
            if lines and not progress.rows:
                stages[0] = first
            if has_ended and (stages[-1] != "first" or last == "last"):
                stages[-1] = last
            progress.count(len(lines))
            cells = take_columns(lines, len(decoder.mapping.cells))  # type: ignore[arg-type]
            records = [to_records(decoder, cells, stages, transaction, self._lsn)] if stages else []
            if has_ended:
                return Batch(records)
            yield Batch(records, has_more=bool(records))
