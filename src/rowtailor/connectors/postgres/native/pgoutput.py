"""The messages of pgoutput, version 1, each still inside the header of its XLogData message.

A message that is cut or malformed raises one of `MALFORMED`.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Final

import msgspec

Cell = str | int
"""A value's text, NULL or UNCHANGED."""
NULL: Final = ord("n")
UNCHANGED: Final = ord("u")
_TEXT, _NEW = ord("t"), ord("N")

BEGIN, COMMIT, ORIGIN, RELATION, TYPE = b"BCORY"
INSERT, UPDATE, DELETE, TRUNCATE, MESSAGE = b"IUDTM"

MALFORMED = (ValueError, IndexError, struct.error)

read_header = struct.Struct(">xQ16xBIB").unpack_from
"""The LSN and the kind. For a row: its table's OID, and the tag of its first tuple."""
_BODY = 26
FIRST_TUPLE: Final = 31
_read_begin = struct.Struct(f">{_BODY}xQqI").unpack
read_commit = struct.Struct(f">{_BODY}xxQQ8x").unpack
"""Where the commit's record starts, and where it ends."""
_MICROS_TO_2000 = 946_684_800_000_000

_SHORT_TEXT = b"t\0\0"
_SHORT = 1 << 16
_MSGPACK_TEXT, _MSGPACK_COUNT, _MSGPACK_ARRAY = b"\xdb\0\0", b"\xcd", b"\xdd"
_unpack_cells: Callable[[bytes], list[Cell]] = msgspec.msgpack.Decoder(list[Cell]).decode
_read_count = struct.Struct(">H").unpack_from
_read_length = struct.Struct(">xI").unpack_from


class WithUnchanged(list[str | int | None]):
    """A column in which some cells are UNCHANGED."""


Column = Sequence[str | None] | WithUnchanged


@dataclass(frozen=True, slots=True)
class RelationColumn:
    name: str
    type_oid: int
    modifier: int
    is_in_identity: bool


@dataclass(frozen=True, slots=True)
class Relation:
    """A table as it was when the changes that follow were made."""

    oid: int
    schema: str
    relation: str
    identity_kind: str
    """As in pg_class: `d` for the primary key, `i` for an index, `f` for full, `n` for none."""
    columns: tuple[RelationColumn, ...]

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.relation}"


def read_columns(tuples: Sequence[memoryview | bytes]) -> list[Column]:
    """The columns of many tuples of one table, with None for NULL."""
    columns, texts = _read_cells(tuples)
    others = len(columns) * len(tuples) - texts
    for place, column in enumerate(columns):
        if others and not _is_text(column):
            column = columns[place] = [None if cell is NULL else cell for cell in column]
            others -= column.count(None)
            if others and (unchanged := column.count(UNCHANGED)):
                columns[place], others = WithUnchanged(column), others - unchanged
    if others:
        raise ValueError  # A tag that MessagePack knows, and pgoutput does not.
    return columns


def _is_text(column: Sequence[Cell]) -> bool:
    return {*map(type, column)} == {str}


def read_row(data: memoryview | bytes) -> list[Cell]:
    return _read_long_tuple(data) if len(data) >= _SHORT else _unpack([data])[0][1:]


def _read_cells(tuples: Sequence[memoryview | bytes]) -> tuple[list[Any], int]:
    """Gives the cells of each column, and how many of them are text."""
    if max(map(len, tuples)) >= _SHORT:
        rows = list(map(_read_long_tuple, tuples))
        return list(zip(*rows, strict=True)), sum(type(c) is str for row in rows for c in row)
    cells, texts = _unpack(tuples)
    step = len(cells) // len(tuples)
    if cells[::step].count(step - 1) != len(tuples):
        raise ValueError
    return [cells[place::step] for place in range(1, step)], texts


def _unpack(tuples: Sequence[memoryview | bytes]) -> tuple[list[Cell], int]:
    """Gives each tuple's count and then its cells, all in one list, and how many are text.

    A tuple is nearly MessagePack: a 16-bit count, then for each cell a tag and a 32-bit length, or
    a lone tag that reads as a small integer. So msgspec parses it once the text tags are swapped.
    Text holds no zero byte, so in a short tuple nothing else looks like one.
    """
    length = len(tuples) * (_read_count(tuples[0])[0] + 1)
    sent = _MSGPACK_COUNT.join([_MSGPACK_ARRAY + length.to_bytes(4), *tuples])
    try:
        cells = _unpack_cells(sent.replace(_SHORT_TEXT, _MSGPACK_TEXT))
    except ValueError:  # A SQL_ASCII database may send bytes that are not UTF-8.
        cells = [cell for row in map(_read_long_tuple, tuples) for cell in (len(row), *row)]
    return cells, sent.count(_SHORT_TEXT)


def _read_long_tuple(data: memoryview | bytes) -> list[Cell]:
    view, ends = memoryview(data), _cell_ends(data)
    if ends[-1] != len(data):
        raise ValueError
    return [
        str(view[start + 5 : end], "utf-8", "surrogateescape")
        if view[start] == _TEXT
        else view[start]
        for start, end in pairwise(ends)
    ]


def _cell_ends(data: memoryview | bytes) -> list[int]:
    """For the tuple that starts the data: where its count ends, and then each of its cells."""
    place = 2
    ends = [place]
    for _ in range(_read_count(data)[0]):
        if (tag := data[place]) not in (_TEXT, NULL, UNCHANGED):
            raise ValueError
        place += 5 + _read_length(data, place)[0] if tag == _TEXT else 1
        ends.append(place)
    return ends


def split_old_and_new(data: memoryview) -> tuple[memoryview, memoryview]:
    end = _cell_ends(data)[-1]
    if data[end] != _NEW:
        raise ValueError
    return data[:end], data[end + 1 :]


def to_tuple(cells: Sequence[Cell]) -> bytes:
    parts = [len(cells).to_bytes(2)]
    for cell in cells:
        if isinstance(cell, str):
            text = cell.encode(errors="surrogateescape")
            parts += b"t", len(text).to_bytes(4), text
        else:
            parts.append(bytes([cell]))
    return b"".join(parts)


def read_begin(message: memoryview) -> tuple[int, int, int]:
    """The position of the commit's record, its time in microseconds from 1970, and the xid."""
    lsn, micros, xid = _read_begin(message)
    return lsn, micros + _MICROS_TO_2000, xid


def read_commit_time(body: bytes) -> int:
    """From a commit without its header, as SQL gives it."""
    return int.from_bytes(body[-8:], signed=True) + _MICROS_TO_2000


def read_origin(message: memoryview) -> tuple[str, int]:
    cursor = _Cursor(message, _BODY)
    (lsn,), name = cursor.take("Q"), cursor.name()
    cursor.end()
    return name, lsn


def read_relation(message: memoryview) -> Relation:
    cursor = _Cursor(message, _BODY)
    (oid,), schema, relation = cursor.take("I"), cursor.name(), cursor.name()
    identity_kind, count = cursor.take("BH")
    columns = []
    for _ in range(count):
        (flags,), name, (type_oid, modifier) = cursor.take("B"), cursor.name(), cursor.take("Ii")
        columns.append(RelationColumn(name, type_oid, modifier, bool(flags & 1)))
    cursor.end()
    return Relation(oid, schema, relation, chr(identity_kind), tuple(columns))


def to_relation(
    oid: int, schema: str, relation: str, columns: Sequence[tuple[str, int, int]]
) -> bytes:
    """A Relation message without the header. Each column is its name, type OID and modifier."""
    names = f"{schema}\0{relation}\0".encode()
    described = (f"\0{name}\0".encode() + struct.pack(">Ii", *type_) for name, *type_ in columns)
    return b"".join([b"R", oid.to_bytes(4), names, b"d", len(columns).to_bytes(2), *described])


def read_truncate(message: memoryview) -> tuple[int, ...]:
    count, _options = _Cursor(message, _BODY).take("IB")
    return struct.unpack(f">{count}I", message[_BODY + 5 :])


def read_message(message: memoryview) -> tuple[bool, str, bytes]:
    """Whether a logical message is part of a transaction, its prefix, and its content."""
    cursor = _Cursor(message, _BODY)
    (flags, _lsn), prefix, content = cursor.take("BQ"), cursor.name(), cursor.counted()
    cursor.end()
    return bool(flags & 1), prefix, content


class _Cursor:
    def __init__(self, message: memoryview, place: int) -> None:
        self._data = bytes(message)
        self.place = place

    def take(self, layout: str) -> tuple[int, ...]:
        numbers = struct.unpack_from(f">{layout}", self._data, self.place)
        self.place += struct.calcsize(f">{layout}")
        return numbers

    def name(self) -> str:
        start, self.place = self.place, self._data.index(0, self.place) + 1
        return self._data[start : self.place - 1].decode()

    def counted(self) -> bytes:
        start = self.place + 4
        self.place = start + int.from_bytes(self._data[self.place : start])
        return self._data[start : self.place]

    def end(self) -> None:
        if self.place != len(self._data):
            raise ValueError
