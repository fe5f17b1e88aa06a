"""MongoDB's documents as rows: each field at the top is a column."""

import re
from decimal import Decimal

from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import null_rows
from rowtailor.events.batch import RecordBatch
from rowtailor.events.documents import parse_document
from rowtailor.events.event import DELETE, TOMBSTONE, Json, Row
from rowtailor.events.temporal import MILLISECOND, to_datetime

ID = "_id"
_LIKE_JSON = r'(?s)(?![0-9a-f]{24}$)(-?\d+(\.\d+)?([eE][-+]?\d+)?|true|false|[{"].*)'


def is_like_json(id_: str) -> bool:
    """Whether a text needs quotes beside the JSON of other ids. An ObjectId's digits do not."""
    return bool(re.fullmatch(_LIKE_JSON, id_))


def without_lost_documents(records: RecordBatch) -> RecordBatch:
    """An update has no document if that was deleted before it could be looked up."""
    lacking = set(null_rows(records.after)).difference(null_rows(records.metadata))
    return records.without({row for row in lacking if records.ops[row] not in (DELETE, TOMBSTONE)})


def to_row(document: Row | str) -> Row:
    """Saved events hold a document as text, unless a step has looked inside."""
    try:
        fields = parse_document(document) if isinstance(document, str) else document
        return {name: _unwrap(value) for name, value in fields.items()}
    except (ArithmeticError, AttributeError, ValueError):
        raise EventError(
            "Its document is not Extended JSON.", "Save the events again, unedited."
        ) from None


def to_key(key: Row) -> Row:
    """Debezium's own key is `{"id": text}`, with the `_id` as JSON in the text."""
    row = to_row(f'{{"{ID}": {key["id"]}}}' if key.keys() == {"id"} else key)
    # An `_id` may be null, and a primary key may not. No `_id` has a field that starts with `$`.
    return {ID: {"$null": True}} if row == {ID: None} else row


def _unwrap(value: Json) -> Json:
    """The wrappers that have a column type of their own. Any other stays JSON."""
    match value:
        case {"$oid": str(text)}:
            return text
        case {"$numberDecimal": str(text)}:
            return Decimal(text)
        case {"$date": int(milliseconds)}:
            return to_datetime(milliseconds * MILLISECOND)
    return value
