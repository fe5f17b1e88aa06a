"""An outbox's JSON payload as an object, with the schema that Debezium would infer for it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import reduce

import msgspec

from rowtailor.events.event import Json
from rowtailor.events.jsontext import parse_json
from rowtailor.events.types import TEXT, FieldType

_NULL = FieldType("bytes")
"""Debezium's type for a null that it keeps."""
_NUMBERS = ("int32", "int64", "double")


class _Mixed(Exception):
    """No schema describes this value, since a list holds several kinds of item."""


def expand(text: Json, name: str, keeps: Collection[str]) -> tuple[Json, FieldType] | None:
    """None for what Debezium leaves as it is. `name` is that of the payload's column."""
    if not (isinstance(text, str) and text.startswith(("{", "["))):
        return None
    try:
        value = parse_json(text)
        type_ = _type_of(value, name, keeps)
        return (_fitted(value, type_), type_) if type_ else None
    except (msgspec.DecodeError, UnicodeError, RecursionError, _Mixed):
        return None


def _type_of(value: Json, name: str | None, keeps: Collection[str]) -> FieldType | None:
    """None for a value that is left out."""
    match value:
        case None:
            return _NULL if "nulls" in keeps else None
        case bool():
            return FieldType("boolean")
        case int() if -(2**63) <= value < 2**63:
            return FieldType("int32" if -(2**31) <= value < 2**31 else "int64")
        case int() | float() | Decimal():
            return FieldType("double")
        case []:
            return FieldType("array", items=TEXT) if "empty_lists" in keeps else None
        case list():
            return FieldType("array", items=_type_of_items(value, name, keeps))
        case dict():
            prefix = f"{name}." if name else ""
            types = {key: _type_of(member, prefix + key, keeps) for key, member in value.items()}
            return FieldType("struct", name, fields={k: t for k, t in types.items() if t})
    return TEXT


def _type_of_items(items: Sequence[Json], name: str | None, keeps: Collection[str]) -> FieldType:
    present = [each for each in items if each is not None] or [None]
    types = [_type_of(each, name if type(each) is dict else None, keeps) for each in present]
    if types[0] is None or len({each.wire for each in types if each}) > 1:
        raise _Mixed
    return reduce(_holding_both, filter(None, types))


def _holding_both(one: FieldType, other: FieldType) -> FieldType:
    if _NULL in (one, other):
        return other if one == _NULL else one
    if one.wire in _NUMBERS and other.wire in _NUMBERS:
        return max(one, other, key=lambda each: _NUMBERS.index(each.wire))
    if one.wire != other.wire:
        raise _Mixed
    if one.items and other.items:
        return replace(one, items=_holding_both(one.items, other.items))
    both = {n: _holding_both(one.fields.get(n, each), each) for n, each in other.fields.items()}
    return one.with_fields({**one.fields, **both})


def _fitted(value: Json, type_: FieldType) -> Json:
    """The value with exactly the fields of its type."""
    if isinstance(value, dict):
        return {name: _fitted(value.get(name), each) for name, each in type_.fields.items()}
    if isinstance(value, list):
        return [_fitted(each, type_.items) for each in value] if type_.items else None
    return value
