"""Ids by which a receiver can tell a change that comes again from a new one."""

from hashlib import blake2b
from uuid import uuid4

from rowtailor.connectors.sink import SinkContext
from rowtailor.events.event import TOMBSTONE, Event, Json
from rowtailor.events.jsontext import ENCODER

# These say when and how a change was read, and so differ when it is read again.
_READING_TIMES = frozenset({"__ts_ms", "__ts_us", "__ts_ns"})
_READING_METADATA = frozenset({"sequence", "snapshot", "version"})


class EventIds:
    """Is given the events of one run in order.

    A receiver drops what it takes for a repeat, so in doubt two events get different ids.
    """

    def __init__(self, context: SinkContext) -> None:
        self._pipeline = (context.pipeline, context.environment)
        self._run = uuid4().hex
        self._source: Json = None
        self._position: Json = None
        self._count = 0

    def of(self, event: Event) -> str:
        if event.id is None:
            parts = (self._pipeline, event.destination, event.op, event.key, _content_of(event))
            event.id = to_id(ENCODER.encode((*parts, self._origin_of(event))))
        return event.id

    def _origin_of(self, event: Event) -> Json:
        if event.op != TOMBSTONE:  # A tombstone has the position of the delete before it.
            envelope = event.envelope or event.value
            self._move_to(envelope.get("source") if isinstance(envelope, dict) else None)
        # The rows of a snapshot or a COPY share a position, and without a key they may be equal.
        self._count += 1
        if event.place:
            return (event.place, None if event.op == TOMBSTONE else self._position)
        return (self._position or self._run, self._count)

    def _move_to(self, source: Json) -> None:
        if source == self._source:
            return
        self._source = source
        is_position = isinstance(source, dict) and "connector" in source
        position = _without(source, _READING_METADATA) if is_position else None
        if position and position != self._position:
            self._count = 0
        elif self._position and not position:
            self._run = uuid4().hex
        self._position = position


def to_id(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()


def _content_of(event: Event) -> Json:
    if not isinstance(event.value, dict):  # It is a tombstone's, or an outbox's payload.
        return event.value
    if event.table.shape == "row":
        return _without(event.value, _READING_TIMES | event.table.varying)
    return [event.value.get(part) for part in ("before", "after", "message")]


def _without(fields: dict[str, Json], names: frozenset[str]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if name not in names}
