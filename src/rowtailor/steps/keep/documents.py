"""A rule on MongoDB's documents, in which a field may be nested, absent, or of any type."""

from base64 import b64decode
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from rowtailor.events.event import Json
from rowtailor.events.temporal import MILLISECOND, to_datetime
from rowtailor.events.types import TEXT, FieldType
from rowtailor.events.unavailable import UNAVAILABLE, Unavailable
from rowtailor.steps.keep.operands import READERS
from rowtailor.steps.keep.rules import Rule, Verdict

_JSON = FieldType("string", "io.debezium.data.Json")
_TIMESTAMP = FieldType("string", "io.debezium.time.ZonedTimestamp")
_UUID = FieldType("string", "io.debezium.data.Uuid")


def to_document_test(rule: Rule, *, is_whole: bool) -> Verdict:
    """The test takes the top field of the rule's path. A whole document's absent field is null."""
    path = rule.column.split(".")[1:]
    as_json, as_typed = rule.test_for(_JSON)[0], _to_typed_test(rule)
    is_item = None
    if rule.operator == "contains":
        is_item = _to_typed_test(Rule.model_validate({"column": rule.column, "is": rule.operand}))

    def holds(top: Any) -> bool | Unavailable:
        if isinstance(top, Unavailable) and not is_whole:
            return top
        value = _at(None if top is UNAVAILABLE else top, path)
        if is_item and isinstance(value, list) and any(map(is_item, value)):
            return True
        verdict = as_typed(value)
        return as_json(_to_plain(value)) if verdict is None else verdict

    return holds


def _to_typed_test(rule: Rule) -> Callable[[Json], bool | Unavailable | None]:
    """The test gives None unless the value is an ObjectId, a date or a UUID."""
    as_text, as_time, as_uuid = (_or_mismatch(rule, each) for each in (TEXT, _TIMESTAMP, _UUID))

    def holds(value: Json) -> bool | Unavailable | None:
        match value:
            case {"$oid": str(text)}:
                return as_text(text)
            case {"$date": int(milliseconds)}:
                return as_time(to_datetime(milliseconds * MILLISECOND))
            case {"$date": str(text)} if moment := _parse(READERS["timestamp"], text):
                return as_time(moment)  # An `_id` has it as text.
            case {"$binary": str(data), "$type": "04"} if uuid := _parse(_parse_uuid, data):
                return as_uuid(uuid)
        return None

    return holds


def _parse_uuid(data: str) -> UUID:
    return UUID(bytes=b64decode(data))


def _parse(parser: Callable[[str], Any], text: str) -> Any:
    """None if it is malformed. MongoDB stores bytes of any length under a UUID's subtype."""
    try:
        return parser(text)
    except ValueError:
        return None


def _or_mismatch(rule: Rule, type_: FieldType) -> Verdict:
    """A value of another type than the rule's equals nothing, and has no place in its order."""
    test, problem = rule.test_for(type_)
    return (lambda value: not rule.wants_a_match) if problem else test


def _at(value: Json, path: Sequence[str]) -> Json:
    """A path through a list gives the list of what its items have there."""
    if not path:
        return value
    if isinstance(value, list):
        found = (_at(item, path) for item in value)
        lists = (each if isinstance(each, list) else [each] for each in found if each is not None)
        return [item for each in lists for item in each]
    return _at(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def _to_plain(value: Json) -> Any:
    match value:
        case {"$numberDecimal": str(text)}:
            return Decimal(text)
        case {"$oid": str(text)}:
            return text
        case list():
            return list(map(_to_plain, value))
    return value
