"""Values as PostgreSQL reads them, columns as the text of an array, and rows as CSV."""

import re
from binascii import a2b_base64
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from rowtailor.connectors.mirror.database import refused_row
from rowtailor.connectors.mirror.types import MOST_DIGITS, ColumnType
from rowtailor.connectors.mirror.values import SqlRow, SqlValue, Write
from rowtailor.events.jsontext import ENCODER
from rowtailor.events.postgres_texts import BoundedList
from rowtailor.events.temporal import EPOCH
from rowtailor.events.types import DECIMAL_TEXT, FieldType

CSV_OPTIONS = r"FORMAT csv, NULL 'null', ESCAPE E'\\'"

_ESCAPES = {rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t", rb"\b": b"\b", rb"\f": b"\f"}
_CONTROL = re.compile(rb"\\u00(..)")
_FAR_YEAR = re.compile(r"([+-]\d+|0000)(.*)")
_TICKS = {
    "io.debezium.time.MicroTimestamp": timedelta(microseconds=1),
    "io.debezium.time.Timestamp": timedelta(milliseconds=1),
}


def to_array_text(values: Sequence[SqlValue]) -> bytes:
    """A JSON array is nearly one of PostgreSQL's, and is written much faster."""
    return _unescaped(b"{%b}" % ENCODER.encode(values)[1:-1])


def to_csv(rows: Sequence[SqlRow]) -> bytes:
    """JSON arrays without their brackets are nearly CSV, in the dialect of `CSV_OPTIONS`."""
    return _unescaped(ENCODER.encode_lines(rows).replace(b"]\n[", b"\n")[1:-2])


def _unescaped(text: bytes) -> bytes:
    if b"\\" not in text:
        return text
    # PostgreSQL escapes only the quote and the backslash. A NUL stands in for that meanwhile.
    text = text.replace(rb"\\", b"\0")
    if rb"\u0000" in text:
        raise refused_row("PostgreSQL", "a text holds a NUL character")
    if rb"\ud" in text:  # Half of a surrogate pair.
        raise refused_row("PostgreSQL", "a text is not valid Unicode")
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    text = _CONTROL.sub(lambda match: bytes.fromhex(match[1].decode()), text)
    return text.replace(b"\0", rb"\\")


def with_shortcut(convert: Write, field: FieldType, type_: ColumnType) -> Write:
    """Spare the commonest values their way through Python's types. `convert` takes the others."""
    if field.name == "io.debezium.time.ZonedTimestamp":
        return _zoned_timestamp(convert)
    if field.name in _TICKS:
        return _counted_timestamp(convert, _TICKS[field.name])
    if field.name == "org.apache.kafka.connect.data.Decimal" and type_.kind == "decimal":
        scale = int(field.parameters["scale"])
        return _unscaled_decimal(convert, f"e{-scale}") if scale <= MOST_DIGITS else convert
    if field.name == DECIMAL_TEXT and type_.kind == "decimal" and type_.is_exact:
        return lambda text: text if type(text) is str and text[-1:].isdigit() else convert(text)
    return convert


def _zoned_timestamp(convert: Write) -> Write:
    def quickly(text: Any) -> SqlValue:
        is_usual = type(text) is str and 20 <= len(text) <= 27 and "1" < text < "9"
        return text if is_usual and text[-1] == "Z" else convert(text)

    return quickly


def _counted_timestamp(convert: Write, tick: timedelta) -> Write:
    def quickly(count: Any) -> SqlValue:
        try:
            return EPOCH + tick * count if type(count) is int else convert(count)
        except OverflowError:
            return convert(count)

    return quickly


def _unscaled_decimal(convert: Write, exponent: str) -> Write:
    def quickly(text: Any) -> SqlValue:
        try:
            if digits := a2b_base64(text, strict_mode=True):
                return f"{int.from_bytes(digits, signed=True)}{exponent}"
        except (TypeError, ValueError):
            pass
        return convert(text)

    return quickly


def with_era(text: str) -> str:
    """ISO's year 0 is PostgreSQL's 1 BC."""
    if text[0] not in "+-0" or not (match := _FAR_YEAR.fullmatch(text)):
        return text
    year = int(match[1])
    return f"{year}{match[2]}" if year > 0 else f"{1 - year:04}{match[2]} BC"


def write_array(write: Write, delimiter: str, items: list[Any]) -> str:
    def spell(item: Any) -> str:
        if item is None:
            return "NULL"
        if type(item) is list:
            return write_array(write, delimiter, item)
        return '"' + str(write(item)).replace("\\", "\\\\").replace('"', '\\"') + '"'

    bounds = f"{items.bounds}=" if isinstance(items, BoundedList) else ""
    return bounds + "{" + delimiter.join(map(spell, items)) + "}"
