"""One change, and the names of the operations."""

from collections.abc import Callable
from typing import Any

import msgspec

from rowtailor.diagnostics import EventError
from rowtailor.events.table import TableSchema

Json = Any
Row = dict[str, Json]

INSERT = "c"
UPDATE = "u"
DELETE = "d"
SNAPSHOT = "r"
TRUNCATE = "t"
MESSAGE = "m"
TOMBSTONE = "x"

OPERATIONS = {
    "insert": INSERT,
    "update": UPDATE,
    "delete": DELETE,
    "snapshot": SNAPSHOT,
    "truncate": TRUNCATE,
}

# The two halves of a key change name each other in these headers.
NEW_KEY_HEADER = "__debezium.newkey"
OLD_KEY_HEADER = "__debezium.oldkey"

DELETED_FLAG = "__deleted"

MAX_BATCH_EVENTS = 10_000

SetAside = Callable[[str, bytes, EventError], None]
"""Receives the location, the bytes and the error of a record that cannot be read."""


class Event(msgspec.Struct, gc=False):
    """One record of a batch, for code that needs it whole."""

    destination: str
    key: Json
    value: Row | None
    headers: Row | None
    op: str
    table: TableSchema
    envelope: Row | None = None
    """In the row shape: the envelope that the row was taken from, without its images."""
    place: str | None = None
    id: str | None = None
    """The id that a sink gave the event. It stays the same when the event is written again."""
