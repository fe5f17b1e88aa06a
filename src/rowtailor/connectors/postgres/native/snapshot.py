"""Every row of some tables, by COPY, as of one moment."""

import re
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import psycopg
from psycopg import sql

from rowtailor.connectors.postgres import snapshot_point
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.native.columns import ROWS_AT_ONCE, Column, WithNulls
from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.layouts import Layouts
from rowtailor.connectors.postgres.native.progress import SnapshotProgress
from rowtailor.connectors.postgres.native.session import read_copy_data, run_command
from rowtailor.connectors.postgres.position import Position
from rowtailor.connectors.postgres.published import from_name
from rowtailor.diagnostics import Outage
from rowtailor.events.event import SNAPSHOT, Batch, Event

_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_NULL = "\\N"


class Snapshot:
    def __init__(
        self, connection: Connection, layouts: Layouts, metadata: Collection[str] | None, lsn: int
    ) -> None:
        """The connection's transaction has begun, and sees all that committed before `lsn`."""
        self._connection = connection
        self._layouts = layouts
        self._metadata = metadata
        self._lsn = lsn

    def batches(self, tables: Sequence[Table], position: Position) -> Iterator[Batch]:
        """The batch that ends a table has a position: this one, with the tables read so far."""
        try:
            yield from self._lock(tables)
            filled = [table for table in tables if self._has_rows(table)]
            micros = time.time_ns() // 1000
            xid = fetch_value(
                self._connection, "SELECT txid_snapshot_xmax(txid_current_snapshot())"
            )
            transaction = Transaction(xid, micros, micros // 1000, is_snapshot=True)
            for table in tables:
                layout = self._layouts.of_table(self._connection, table, self._lsn)
                decoder = Decoder(layout, transaction, self._metadata)
                yield Batch([], snapshots_begun=[layout.table])
                last = Batch([])
                if table in filled:
                    last = yield from self._copy(table, decoder, table is filled[0])
                    if table is filled[-1]:
                        _mark(last.events[-1], "last")
                position = Position(position.lsn, position.snapshotted | {table.name: table.oid})
                yield replace(last, position=position, snapshots_ended=[layout.table])
        except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
            raise Outage(snapshot_point.TABLE_CHANGED) from error

    def _lock(self, tables: Sequence[Table]) -> Iterator[Batch]:
        names = ", ".join(map(from_name, tables))
        yield from run_command(self._connection, f"LOCK TABLE {names} IN ACCESS SHARE MODE")
        snapshot_point.require_unchanged(self._connection, tables)

    def _rows_of(self, table: Table) -> str:
        return self._layouts.restriction_of(table).rows_of(table)

    def _has_rows(self, table: Table) -> bool:
        query = f"SELECT EXISTS (SELECT FROM {self._rows_of(table)})".encode()
        return bool(fetch_value(self._connection, query))

    def _copy(
        self, table: Table, decoder: Decoder, is_first: bool
    ) -> Generator[Batch, None, Batch]:
        """Give the last batch back unsent. A row is held until it is known not to be the last."""
        columns = sql.SQL(", ").join(map(sql.Identifier, decoder.layout.cells)).as_string()
        query = f"COPY (SELECT {columns} FROM {self._rows_of(table)}) TO STDOUT"
        yield from run_command(self._connection, query)
        progress = SnapshotProgress(table)
        held: list[Event] = []
        while True:
            lines, _, has_ended = read_copy_data(self._connection)
            events = held.copy()
            for start, end in pairwise(_cuts(len(lines), is_start=not held)):
                events += self._to_events(decoder, lines[start:end])
            if lines and not held:
                _mark(events[0], "first" if is_first else "first_in_data_collection")
            progress.count(len(lines))
            if has_ended:
                if not (is_first and progress.rows == 1):
                    _mark(events[-1], "last_in_data_collection")
                return Batch(events)
            held = events[-1:]
            yield Batch(events[:-1])

    def _to_events(self, decoder: Decoder, lines: Sequence[memoryview]) -> list[Event]:
        width = len(decoder.layout.cells)
        cells = b"".join(lines).decode().replace("\n", "\t").split("\t")
        columns = [_to_column(cells[place:-1:width]) for place in range(width)]
        try:
            return decoder.to_events(SNAPSHOT, columns, self._lsn, len(lines))
        except Exception as error:
            blames = (decoder.blame(row, self._lsn) for row in zip(*columns, strict=False))
            raise next(filter(None, blames), error) from error


def _cuts(rows: int, is_start: bool) -> list[int]:
    """The first row and the last may get a mark, so each is an event of its own."""
    return sorted({0, *range(1 if is_start else 0, rows, ROWS_AT_ONCE), max(rows - 1, 0), rows})


def _to_column(cells: list[str]) -> Column:
    if not (backslashes := "".join(cells).count("\\")):
        return cells
    column = WithNulls([None if cell == _NULL else cell for cell in cells])
    if backslashes == column.count(None):
        return column
    return WithNulls([cell and _ESCAPE.sub(_unescape, cell) for cell in column])


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPED[escape[1]]


def _mark(event: Event, stage: str) -> None:
    source = (event.value or {})["source"]
    if "snapshot" in source:
        source["snapshot"] = stage
