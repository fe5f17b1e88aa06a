"""Whether a row has changed since one of its records, as the topic itself tells."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from confluent_kafka import Message

from rowtailor.connectors.kafka.cluster import Offsets, Partition, position_of
from rowtailor.connectors.kafka.source.messages import key_of, parse_place, to_event, to_place
from rowtailor.connectors.kafka.source.topics import Topics
from rowtailor.diagnostics import EventError
from rowtailor.events.event import DELETE, TRUNCATE
from rowtailor.events.jsontext import ENCODER
from rowtailor.formats.reader import RecordReader


def still_newest(topics: Topics, ops: Mapping[str, str], undelivered: Collection[str]) -> set[str]:
    """The places, of those in `ops`, that no later record of their row follows.

    Later records at `undelivered` places do not count. A place that Kafka has dropped is left out.
    """
    starts: Offsets = {}
    for topic, number, offset in map(parse_place, ops):
        starts[topic, number] = min(offset, starts.get((topic, number), offset))
    known = topics.cluster.topics()
    starts = {p: offset for p, offset in starts.items() if p in known.get(p[0], ())}
    reader = topics.new_reader()
    newest: dict[Partition, dict[bytes | None, list[str]]] = defaultdict(dict)
    for message in topics.cluster.read(topics.group, starts, topics.cluster.ends(starts)):
        position, row = position_of(message), _row_of(message, reader)
        place, by_row = to_place(*position), newest[position[:2]]
        if place not in undelivered:
            by_row.pop(b"", None)
            if row is None and _is_truncate(message, reader):
                by_row.clear()
            elif row is not None and row in by_row:
                is_tombstone = message.value() is None
                by_row[row] = [at for at in by_row[row] if is_tombstone and ops[at] == DELETE]
        if ops.get(place) == TRUNCATE:
            # A truncate affects every row, and has no order against other partitions.
            if len(known[position[0]]) == 1:
                by_row.setdefault(b"", []).append(place)
        elif place in ops:
            by_row.setdefault(row, []).append(place)
    return {at for by_row in newest.values() for places in by_row.values() for at in places}


def _row_of(message: Message, reader: RecordReader) -> bytes | None:
    try:
        key = key_of(message, reader)[1]
    except EventError:
        return message.key()
    return None if key is None else ENCODER.encode(key)


def _is_truncate(message: Message, reader: RecordReader) -> bool:
    try:
        event = to_event(message, reader, keeps_headers=False)
    except EventError:
        return False
    return event is not None and event.op == TRUNCATE
