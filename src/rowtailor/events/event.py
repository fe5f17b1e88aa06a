"""One change, a batch of them, and the two ends of a pipeline."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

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

MAX_BATCH_EVENTS = 10_000

SetAside = Callable[[str, bytes, EventError], None]
"""Takes the place, the content and the fault of a record that cannot be read."""


class Event(msgspec.Struct, gc=False):
    """A change, with its values in Debezium's JSON encoding."""

    destination: str
    key: Json
    value: Row | None
    headers: Row | None
    op: str
    """What happened. A delete that is delivered with a null value is still a DELETE."""
    table: TableSchema
    envelope: Row | None = None
    """After shaping, the envelope that the value was taken from."""
    place: str | None = None
    """The file and line of a saved event, or its topic, partition and offset."""
    count: int = 1
    """The rows that it stands for. Only those who ask for bundles see more than one."""


@dataclass(frozen=True, slots=True)
class Batch:
    events: list[Event]
    position: object | None = None
    """Where the source resumes without a gap once these events are durable, if anywhere."""
    checkpoints: Sequence[tuple[int, object]] = ()
    """The same inside the batch: a count of events, and the position after them."""
    snapshots_begun: Sequence[TableSchema] = ()
    """The tables whose every row is about to be sent, starting with this batch."""
    snapshots_ended: Sequence[TableSchema] = ()
    """The tables whose every row has been sent, with this batch. Its position records that."""
    position_before: Callable[[Event], object] | None = None
    """In place of `checkpoints`, for a source that can resume at any of its events."""
    is_rewound: bool = False
    """Whether the source starts again from its stored position, with this batch."""
    passed_over: Mapping[str, int] = field(default_factory=dict)
    """How many records, such as Debezium's heartbeats, were read and left out, by kind."""


class Refusal(EventError):
    """A sink cannot take this event, and never will. All events before it are durable."""

    def __init__(self, event: Event, message: str, fix: str = "") -> None:
        super().__init__(message, fix)
        self.event = event


class Source(Protocol):
    def batches(self) -> Generator[Batch, None, None]:
        """Yield batches in order, from the stored position.

        An idle source yields an empty batch several times a second, so that its caller can stop.
        It may wait in that way until its last position is acknowledged.
        After an `Outage`, calling this again repeats whatever was not acknowledged.
        """

    def acknowledge(self, position: object) -> None:
        """Store a batch's position durably. That batch and all earlier ones are delivered.

        After an `Outage`, the caller starts over with `batches`.
        """


class Sink(Protocol):
    def write(self, events: Sequence[Event]) -> None:
        """Deliver events in order. They are durable on return, and may come again after a crash.

        After an `Outage`, the same call is made again. A `Refusal` blames one event.
        """

    def attach(self, source: Source) -> None:
        """Meet the source, before the first write.

        A sink that can commit the source's position together with its events arranges that here.
        Its writes are then durable once they are acknowledged.
        """
        return

    def rewind(self) -> None:
        """The source starts again from its stored position."""
        return

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        """Every row of these tables follows. The schemas are the shaped ones.

        A snapshot that is interrupted begins again, and does not end first.
        """
        return

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        """A row that was not written since `begin_snapshot` is no longer in the source."""
        return

    def close(self) -> None: ...
