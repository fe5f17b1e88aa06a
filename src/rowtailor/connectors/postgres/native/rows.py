"""From the lines of a COPY to a record batch of snapshot rows."""

import re
from collections.abc import Iterable, Sequence

from psycopg import sql

from rowtailor.connectors.postgres.native.decoder import Decoder, Transaction
from rowtailor.connectors.postgres.native.pgoutput import Column
from rowtailor.events.arrays import StructArray
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import SNAPSHOT

_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_NULL = "\\N"


def to_names(columns: Iterable[str]) -> str:
    return sql.SQL(", ").join(map(sql.Identifier, columns)).as_string()


def to_records(
    decoder: Decoder,
    columns: Sequence[Column],
    stages: Sequence[str],
    transaction: Transaction,
    lsn: int,
) -> RecordBatch:
    """`stages` has each row's `source.snapshot`."""
    count, table = len(stages), decoder.table
    rows, ops = decoder.to_rows(columns, count), [SNAPSHOT] * count
    metadata = decoder.to_metadata(ops, [lsn] * count, [transaction] * count, None, stages)
    parts = decoder.to_keys(rows), StructArray(count), rows, metadata
    return RecordBatch(table, table.destination, range(count), ops, *parts)


def take_columns(lines: list[bytes], width: int) -> list[Column]:
    """Split COPY's lines into columns. Each copy is freed early, since a value may be huge."""
    data = b"".join(lines)
    lines.clear()
    text = data.decode(errors="surrogateescape")
    del data
    text = text.replace("\n", "\t")
    cells = text.split("\t")
    del text
    return [_to_column(cells[place:-1:width]) for place in range(width)]


def _to_column(cells: list[str]) -> Column:
    if not (backslashes := "".join(cells).count("\\")):
        return cells
    column = [None if cell == _NULL else cell for cell in cells]
    if backslashes == column.count(None):
        return column
    return [cell and _unescaped(cell) for cell in column]


def _unescaped(cell: str) -> str:
    if cell.startswith("\\\\") and cell.find("\\", 2) < 0:  # As every bytea does.
        return cell[1:]
    return _ESCAPE.sub(lambda escape: _ESCAPED[escape[1]], cell)
