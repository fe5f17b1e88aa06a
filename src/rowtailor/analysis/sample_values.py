"""Realistic sample values for a table's columns, made from their names and types alone."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.codecs import codec_for
from rowtailor.events.decimals import fixed_scale
from rowtailor.events.event import Json
from rowtailor.events.jsontext import parse_json
from rowtailor.events.types import ANY, DECIMAL_TEXT, FieldType
from rowtailor.steps.keep.operands import Mismatch, read_value
from rowtailor.steps.keep.rules import Rule

# Each pair is a new value, and the old value that an update replaces.
_TEXTS_BY_NAME = {
    "e_?mail|contact": ("ines@example.com", "i.holm@example.org"),
    "first_?name": ("Ines", "Agnes"),
    "last_?name|surname": ("Holm", "Berg"),
    "user_?name|login|actor": ("iholm", "iberg"),
    "name|customer|author": ("Ines Holm", "Ines Berg"),
    "phone|mobile": ("+1 202 555 0143", "+1 202 555 0188"),
    "url|link|website": ("https://example.com/a", "https://example.com/b"),
    "status|state": ("active", "pending"),
    "country": ("NO", "SE"),
    "currency": ("EUR", "USD"),
    "city": ("Oslo", "Bergen"),
    "zip|post_?code|postal": ("0150", "5003"),
    "address|street": ("12 Harbour Road", "3 Mill Lane"),
    "card": ("4111111111111111", "4242424242424242"),
    "colou?r": ("red", "blue"),
    "sku|code|id": ("A-1042", "A-1041"),
    "note|comment|description": ("Leave at the door", "Ring twice"),
}
_TEXTS_BY_TYPE = {
    "Interval": ("P0Y0M3DT4H5M6S", "P0Y0M1DT0H0M0S"),
    "Xml": ("<note>new</note>", "<note>old</note>"),
    "Ltree": ("shop.books", "shop.music"),
    "Tsvector": ("'book':1", "'music':1"),
    "inet": ("192.0.2.7", "192.0.2.8"),
    "cidr": ("192.0.2.0/24", "198.51.100.0/24"),
    "macaddr": ("02:00:00:aa:bb:cc", "02:00:00:aa:bb:cd"),
    **dict.fromkeys(("int4range", "int8range", "numrange"), ("[1,10)", "[1,5)")),
    **dict.fromkeys(("daterange", "tsrange", "tstzrange"), ("[2025-03-09,)", "[2025-03-08,)")),
}
_TIMESTAMP = datetime(2025, 3, 9, 14, 30, 15, tzinfo=UTC)
_BY_KIND: dict[str, Sequence[Any]] = {
    "boolean": (True, False),
    "integer": (42, 41),
    "float": (12.5, 11.5),
    "bytes": (b"\x01", b"\x02"),
    "uuid": tuple(UUID(f"0b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b0{n}") for n in (5, 4)),
    "date": (date(2025, 3, 9), date(2025, 3, 8)),
    "time": (time(14, 30, 15), time(9, 0)),
    "timestamp": (_TIMESTAMP, _TIMESTAMP - timedelta(days=1)),
    "duration": (timedelta(minutes=90), timedelta(hours=1)),
    "json": ({"size": "M", "tags": ["gift"]}, {"size": "S", "tags": []}),
    "geometry": tuple(
        {"type": "Point", "coordinates": [x, 59.5], "x": x, "y": 59.5} for x in (10.5, 5.5)
    ),
}
_INCREMENTS: dict[str, Any] = {
    "integer": 1,
    "decimal": 1,
    "float": 1,
    "date": timedelta(1),
    "timestamp": timedelta(1),
}


def sample_cell(
    name: str, type_: FieldType, database_type: str = "", *, is_old: bool = False
) -> Json:
    """An encoded value for a column. `is_old` gives another, for the row before an update."""
    codec = codec_for(type_)
    match codec.kind:
        case "list":
            return [sample_cell(name, type_.items or ANY, database_type, is_old=is_old)]
        case "object" if type_.keys:
            key = sample_cell("key", type_.keys)
            item = sample_cell(name, type_.items or ANY, is_old=is_old)
            return {key: item} if isinstance(key, str) else [[key, item]]
        case "object":
            return {n: sample_cell(n, each, is_old=is_old) for n, each in type_.fields.items()}
        case "decimal":
            return codec.encode(_decimal(type_, is_old))
        case "any" if name == "id" or name.endswith("_id"):
            return _BY_KIND["integer"][is_old]
        case "text" | "set" | "any":
            return _text(name, type_, database_type, is_old)
    return codec.encode(_BY_KIND[codec.kind][is_old])


def with_column_precision(cell: Json, database_type: str) -> Json:
    """PostgreSQL's `timestamptz` comes with as many digits of a second as its column has."""
    if isinstance(cell, list):
        return [with_column_precision(item, database_type) for item in cell]
    column = re.match(r"timestamp(?:\((\d)\))? with time zone", database_type)
    moment = column and re.fullmatch(r"(.*T[\d:]{8})\.?(\d*)Z", str(cell))
    if not (column and moment):
        return cell
    digits = int(column[1] or 6)
    return f"{moment[1]}.{moment[2].ljust(digits, '0')[:digits]}".rstrip(".") + "Z"


def _decimal(type_: FieldType, is_old: bool) -> Decimal:
    scale = int(type_.parameters.get("scale", 2))
    digits = int(type_.parameters.get("connect.decimal.precision", scale + 2))
    if scale >= 1024:  # Debezium reports a negative PostgreSQL scale as 2048 plus that scale.
        return Decimal(4 - is_old).scaleb(2048 - scale)
    unscaled = ("3925" if is_old else "4275").ljust(scale + 2, "0")[: min(digits, scale + 2)]
    return Decimal(f"{unscaled}E{-scale}")


def _text(name: str, type_: FieldType, database_type: str, is_old: bool) -> str:
    if allowed := type_.parameters.get("allowed"):
        return re.split(r"(?<!\\),(?! )", allowed)[-is_old]
    kind = (type_.name or "").rpartition(".")[2] or database_type.removesuffix("[]")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower()
    by_name = (
        texts
        for pattern, texts in _TEXTS_BY_NAME.items()
        if re.search(f"(^|_)({pattern})s?$", words)
    )
    text = (_TEXTS_BY_TYPE.get(kind) or next(by_name, (f"some {name}", f"old {name}")))[is_old]
    if limited := re.match(r"character( varying)?\((\d+)\)", database_type):
        length = int(limited[2])
        return text[:length] if limited[1] else text[:length].ljust(length)
    return text


def parse_cell(name: str, type_: FieldType, text: str) -> Json:
    """Parse what a user typed, the way a rule's value is parsed. Lists and objects are JSON."""
    codec = codec_for(type_)
    if text == "null":
        return None
    try:
        if codec.kind == "any":
            with suppress(ValueError):
                return parse_json(text)
            return text
        if codec.kind == "list":
            items = parse_json(text)
            texts = [
                item if isinstance(item, str) else json.dumps(item, default=float) for item in items
            ]
            return [parse_cell(name, type_.items or ANY, item) for item in texts]
        is_json = codec.kind in ("json", "object", "geometry")
        return _encode(type_, parse_json(text) if is_json else read_value(text, codec.kind))
    except (Mismatch, ArithmeticError, TypeError, ValueError):
        raise RowtailorError(
            f'"{text}" does not fit the column "{name}", which holds {codec.kind} values.',
            "Write numbers plainly, times as ISO 8601, bytes as hex, lists as JSON, or null.",
        ) from None


def _encode(type_: FieldType, value: Any) -> Json:
    codec = codec_for(type_)
    is_whole = codec.kind == "integer" and isinstance(value, Decimal) and not value % 1
    if type_.name == DECIMAL_TEXT and "scale" in type_.parameters:
        # The database pads a decimal to the column's scale.
        scaled = fixed_scale(type_)
        value = scaled.read(scaled.write(value)) if value.is_finite() else value
    return codec.encode(int(value) if is_whole else value)


def passing_cell(cell: Json, type_: FieldType, rules: Sequence[Rule]) -> Json:
    """A value that passes the rules if one can be found, so that the sample is not dropped."""
    tests = [test for test, problem in (rule.test_for(type_) for rule in rules) if not problem]
    decode = codec_for(type_).decode
    for candidate in (cell, *_candidates(type_, rules), *([None] if type_.optional else ())):
        with suppress(EventError):
            value = None if candidate is None else decode(candidate)
            if all(test(value) for test in tests):
                return candidate
    return cell


def _candidates(type_: FieldType, rules: Sequence[Rule]) -> Iterator[Json]:
    kind = codec_for(type_).kind
    for rule in rules:
        for operand in rule.operand if isinstance(rule.operand, list) else [rule.operand]:
            with suppress(RowtailorError, Mismatch, ArithmeticError):
                if kind == "list":
                    yield [parse_cell(rule.column, type_.items or ANY, str(operand))]
                yield parse_cell(rule.column, type_, str(operand))
                for sign in (1, -1) if kind in _INCREMENTS else ():
                    yield _encode(type_, read_value(operand, kind) + sign * _INCREMENTS[kind])
