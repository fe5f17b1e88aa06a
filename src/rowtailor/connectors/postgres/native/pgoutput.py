"""The messages of pgoutput, version 1, each still inside the header of its XLogData message.

A message that is cut or malformed raises one of `MALFORMED`.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Final, Literal

import msgspec

from rowtailor.connectors.postgres.native.columns import Column, WithNulls

Cell = str | int
"""A value's text, NULL or UNCHANGED."""
NULL: Final = ord("n")
UNCHANGED: Final = ord("u")
_TEXT, _NEW = ord("t"), ord("N")

BEGIN, COMMIT, ORIGIN, RELATION, TYPE = b"BCORY"
INSERT, UPDATE, DELETE, TRUNCATE, MESSAGE = b"IUDTM"

MALFORMED = (ValueError, IndexError, struct.error)

read_header = struct.Struct(">xQ16xBIB").unpack_from
"""The position and the kind. For a row: its relation, and the tag of its first tuple."""
_BODY = 26
FIRST_TUPLE: Final = 31
read_signature = itemgetter(slice(_BODY - 1, FIRST_TUPLE))
"""The same but for the position. Inserts into one table have equal ones."""
_read_start = struct.Struct(">cQ").unpack_from
_first_tuple_on = itemgetter(slice(FIRST_TUPLE, None))
_MICROS_TO_2000 = 946_684_800_000_000

_SHORT_TEXT, _MSGPACK_TEXT, _MSGPACK_ARRAY = b"t\0\0", b"\xdb\0\0", b"\xdc"
_SHORT = 1 << 16
_unpack_cells: Callable[[bytes], list[Any]]
_unpack_cells = msgspec.msgpack.Decoder(list[str | Literal[110, 117]]).decode
_unpack_rows = msgspec.msgpack.Decoder(list[list[str | Literal[110]]]).decode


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


def read_last_tuple(message: memoryview, start: int) -> list[Cell]:
    """Read the tuple that ends a message.

    A tuple is nearly MessagePack: a 16-bit count, then for each cell a tag and a 32-bit length, or
    a lone tag that reads as a small integer. So msgspec parses it once the text tags are swapped.
    Text holds no zero byte, so in a short message nothing else looks like one.
    """
    if len(message) >= _SHORT:
        cursor = _Cursor(message, start)
        cells = cursor.cells()
        cursor.end()
        return cells
    sent = _MSGPACK_ARRAY + message[start:]
    cells = _unpack_cells(sent.replace(_SHORT_TEXT, _MSGPACK_TEXT))
    others = len(cells) - sent.count(_SHORT_TEXT)
    if others and others != cells.count(NULL) and others != sum(type(c) is int for c in cells):
        raise ValueError  # A tag that MessagePack knows, and pgoutput does not.
    return cells


def read_new_rows(messages: Sequence[memoryview]) -> tuple[Sequence[int], list[Column]]:
    """The positions and the columns of many messages that hold one tuple each, in the same way.

    It also fails on the rare sound ones that have a long or an unchanged value.
    """
    starts, lsns = zip(*map(_read_start, messages), strict=True)
    count = _MSGPACK_ARRAY + len(messages).to_bytes(2)
    sent = _MSGPACK_ARRAY.join([b"", *map(_first_tuple_on, messages)])
    rows = _unpack_rows(count + sent.replace(_SHORT_TEXT, _MSGPACK_TEXT))
    columns: list[Any] = list(zip(*rows, strict=True))
    others = len(columns) * len(rows) - sent.count(_SHORT_TEXT)
    for place, column in enumerate(columns if others else ()):
        try:
            "".join(column)
        except TypeError:
            columns[place] = WithNulls([cell if type(cell) is str else None for cell in column])
            others -= columns[place].count(None)
    if others or set(starts) != {b"w"}:
        raise ValueError
    return lsns, columns


def read_old_and_new(message: memoryview) -> tuple[list[Cell], list[Cell]]:
    cursor = _Cursor(message, FIRST_TUPLE)
    old = cursor.cells()
    if cursor.take("B") != (_NEW,):
        raise ValueError
    return old, read_last_tuple(message, cursor.place)


def read_begin(message: memoryview) -> tuple[int, int, int]:
    """The position of the commit's record, its time in microseconds from 1970, and the xid."""
    lsn, micros, xid = struct.unpack(">QqI", message[_BODY:])
    return lsn, micros + _MICROS_TO_2000, xid


def read_commit(message: memoryview) -> tuple[int, int]:
    """Where the commit's record starts, and where it ends."""
    start, end = struct.unpack(">xQQ8x", message[_BODY:])
    return start, end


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

    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for _ in range(self.take("H")[0]):
            tag = self._data[self.place]
            self.place += 1
            if tag not in (_TEXT, NULL, UNCHANGED):
                raise ValueError
            cells.append(self.counted().decode() if tag == _TEXT else tag)
        return cells

    def end(self) -> None:
        if self.place != len(self._data):
            raise ValueError
