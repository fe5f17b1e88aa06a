"""Avro's binary encoding, a column at a time.

Each column becomes pieces of bytes, and one `join` for each row puts them together. fastavro needs
a dict for each record and looks its schema up for each value, which takes several times as long.
"""

import struct
from array import array
from binascii import a2b_base64
from collections.abc import Iterable, Sequence
from itertools import chain, groupby, islice, repeat
from typing import Any

import numpy

from rowtailor.events.arrays import Array, Fields, StructArray, to_struct, to_values
from rowtailor.events.decimals import fixed_scale
from rowtailor.events.types import FieldType
from rowtailor.events.unavailable import MARKER, Placeholder
from rowtailor.formats.avro.schemas import DECIMAL, has_text_keys, is_null_first
from rowtailor.formats.writer import Misfit

Pieces = list[bytes | Sequence[bytes]]
"""A column's bytes from left to right. Each piece is the same for all rows, or has one for each."""

_BRANCHES = (b"\0", b"\2")
_END_OF_BLOCKS = b"\0"
_ARRAY_CODES = {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
_FLOATS = {"float": struct.Struct("<f").pack, "double": struct.Struct("<d").pack}
_BOOLEANS = {False: b"\0", True: b"\1"}
_FEWEST_FOR_NUMPY = 24
_VALUE_ERRORS = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError)


class UnexpectedNull(Misfit):
    def __init__(self, path: tuple[str, ...]) -> None:
        super().__init__(*_misfit(path, "is null, and its schema does not allow that").args)
        self.path = path


def encode_records(type_: FieldType, values: Array, prefix: bytes = b"") -> list[bytes | None]:
    """A key or a value for each row, after `prefix`. A null stays None, as in Kafka."""
    if type_.wire == "bytes" and not type_.optional:
        # Confluent's serializer writes such a value without its length.
        cells = to_values(values)
        return [None if cell is None else prefix + _to_bytes(type_, cell) for cell in cells]
    if type_.wire == "struct":
        return _join_groups(type_, to_struct(values), (), prefix, None)
    cells = to_values(values)
    present = [cell for cell in cells if cell is not None]
    encoded = iter(_join([prefix, *_encode(type_, present, ())], len(present)))
    return [None if cell is None else next(encoded) for cell in cells]


def _join(pieces: Pieces, size: int) -> Sequence[bytes]:
    columns: list[Iterable[bytes]] = []
    for is_constant, run in groupby(pieces, lambda piece: type(piece) is bytes):
        alike: Any = run
        columns += [repeat(b"".join(alike), size)] if is_constant else alike
    return list(map(b"".join, zip(*columns, strict=True))) if columns else [b""] * size


def _encode(type_: FieldType, column: Array, path: tuple[str, ...]) -> Pieces:
    if not len(column):
        return [()]
    if type_.wire == "struct":
        return _encode_structs(type_, to_struct(column), path)
    cells = to_values(column)
    # Most of an envelope is the same in every row. Floats are left out, since 0.0 == -0.0.
    first = cells[0]
    is_constant = first is cells[-1] or (type(first) in (str, int) and first == cells[-1])
    if (
        is_constant
        and type_.wire not in _FLOATS
        and cells[1:2]
        and cells.count(first) == len(cells)
    ):
        return [_join(_encode(type_, [first], path), 1)[0]]
    try:
        return [_mark_of_value(type_), *_encode_plain(type_, cells, path)]
    except Misfit:
        raise
    except _VALUE_ERRORS:
        pass  # Looking for nulls and placeholders only now keeps the usual column quick.
    present = [_unwrap(type_, cell, path) for cell in cells if cell is not None]
    null = _encode_null(type_, path) if len(present) < len(cells) else b""
    try:
        pieces = [_mark_of_value(type_), *_encode_plain(type_, present, path)]
    except Misfit:
        raise
    except _VALUE_ERRORS:
        raise _misfit(path, f"holds a value that is no {type_.wire}") from None
    encoded = iter(_join(pieces, len(present)))
    return [[null if cell is None else next(encoded) for cell in cells]]


def _mark_of_value(type_: FieldType) -> bytes:
    return _BRANCHES[is_null_first(type_)] if type_.optional else b""


def _encode_null(type_: FieldType, path: tuple[str, ...]) -> bytes:
    if not type_.optional:
        raise UnexpectedNull(path)
    return _BRANCHES[not is_null_first(type_)]


def _unwrap(type_: FieldType, cell: Any, path: tuple[str, ...]) -> Any:
    """An unavailable value is spelled as Debezium spells it, which only some types can hold."""
    if type(cell) is not Placeholder:
        return cell
    if cell.spelling != MARKER or type_.wire == "string":
        return cell.spelling
    if type_.wire == "bytes" and type_.name is None:
        return MARKER.encode()
    raise Misfit(
        f'The database did not send "{".".join(path)}", and Avro cannot say so in its type.',
        "Set the table's REPLICA IDENTITY to FULL, or leave the column out.",
    )


def _encode_plain(type_: FieldType, cells: Sequence[Any], path: tuple[str, ...]) -> Pieces:
    """Raises one of `_VALUE_ERRORS` for a null, a placeholder or a value of another type."""
    if code := _ARRAY_CODES.get(type_.wire):
        return [_to_varints(array(code, cells))]
    if pack := _FLOATS.get(type_.wire):
        return [list(map(pack, map(float, cells)))]
    if type_.wire == "boolean":
        return [list(map(_BOOLEANS.__getitem__, cells))]
    if type_.wire == "string":
        return _with_lengths(list(map(str.encode, cells)))
    if type_.wire == "bytes":
        try:
            return _with_lengths(list(map(_from_base64, cells)))
        except TypeError:
            return _with_lengths([_to_bytes(type_, cell) for cell in cells])
    return _encode_collections(type_, cells, path)


def _from_base64(text: str) -> bytes:
    return a2b_base64(str.encode(text), strict_mode=True)


def _to_bytes(type_: FieldType, cell: Any) -> bytes:
    if type_.name == DECIMAL and not isinstance(cell, str):  # JsonConverter's NUMERIC format
        cell = fixed_scale(type_).write(cell)
    return cell if type(cell) is bytes else _from_base64(cell)


def _with_lengths(contents: Sequence[bytes]) -> Pieces:
    try:
        return [list(map(_SMALL_VARINTS.__getitem__, map(len, contents))), contents]
    except IndexError:
        return [_to_varints(array("q", map(len, contents))), contents]


def _encode_collections(type_: FieldType, cells: Sequence[Any], path: tuple[str, ...]) -> Pieces:
    """All rows' items are encoded as one column, and each row then gets one block of them."""
    assert type_.items is not None
    if not set(map(type, cells)) <= {dict if has_text_keys(type_) else list, type_.keys and dict}:
        raise TypeError
    if type_.keys is None:
        items = list(chain.from_iterable(cells))
        pieces = _encode(type_.items, items, path)
    else:
        items = [pair for cell in cells for pair in (cell.items() if type(cell) is dict else cell)]
        pieces = _encode(type_.keys, [key for key, _ in items], path)
        pieces += _encode(type_.items, [value for _, value in items], path)
    encoded = iter(_join(pieces, len(items)) if items else ())
    sizes = map(len, cells)
    blocks = [_to_varint(n) + b"".join(islice(encoded, n)) if n else b"" for n in sizes]
    return [blocks, _END_OF_BLOCKS]


def _encode_structs(type_: FieldType, column: StructArray, path: tuple[str, ...]) -> Pieces:
    if column.is_uniform:
        return _encode_fields(type_, column.groups[0].fields, len(column), path)
    has_nulls = sum(len(group.rows) for group in column.groups) + len(column.others) < len(column)
    null = _encode_null(type_, path) if has_nulls else b""
    if not column.groups and not column.others:
        return [null]
    return [_join_groups(type_, column, path, b"", null)]


def _join_groups(
    type_: FieldType, column: StructArray, path: tuple[str, ...], prefix: bytes, null: bytes | None
) -> list[Any]:
    for cell in column.others.values():
        _unwrap(type_, cell, path)
        raise _misfit(path, "holds a value that is no struct")

    def join_rows(fields: Fields, size: int) -> Sequence[bytes]:
        return _join([prefix, *_encode_fields(type_, fields, size, path)], size)

    rows = column.build(join_rows)
    return rows if column.is_uniform else [null if row is None else row for row in rows]


def _encode_fields(type_: FieldType, fields: Fields, size: int, path: tuple[str, ...]) -> Pieces:
    for name in fields.keys() - type_.fields.keys():
        raise _misfit((*path, name), "is not in the event's schema")
    pieces: Pieces = [_mark_of_value(type_)]
    for name, member in type_.fields.items():
        pieces += _encode(member, fields.get(name) or [None] * size, (*path, name))
    return pieces


def _misfit(path: tuple[str, ...], problem: str) -> Misfit:
    subject = f'The field "{".".join(path)}"' if path else "The event"
    return Misfit(
        f"{subject} {problem}, so it cannot be written as Avro.",
        "Give the field a type that fits with CastFields, or remove it.",
    )


def _to_varint(number: int) -> bytes:
    """Zigzag puts the sign in the lowest bit. Each byte has 7 bits, and a flag if more follow."""
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    encoded.append(rest)
    return bytes(encoded)


_SMALL_VARINTS = list(map(_to_varint, range(4096)))


def _to_varints(numbers: "array[int]") -> Sequence[bytes]:
    if len(numbers) < _FEWEST_FOR_NUMPY:
        return list(map(_to_varint, numbers))
    signed = numpy.asarray(numbers).astype(numpy.int64)
    rest = ((signed << 1) ^ (signed >> 63)).view(numpy.uint64)
    width = max(1, -(-int(rest.max()).bit_length() // 7))
    shifted = rest[:, None] >> numpy.arange(0, 7 * width, 7, dtype=numpy.uint64)
    grid = shifted.astype(numpy.uint8) | (shifted > 0x7F).view(numpy.uint8) << 7
    # Read as text, a row loses its trailing zero bytes. Only the number 0 needs one of them.
    encoded: list[bytes] = grid.view(f"S{width}").ravel().tolist()
    return encoded if rest.all() else [each or b"\0" for each in encoded]
