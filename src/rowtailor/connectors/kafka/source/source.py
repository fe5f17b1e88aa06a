"""The `kafka` source."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from confluent_kafka import KafkaError, Message

from rowtailor.capture.source import Pipeline, Preflight
from rowtailor.connectors.kafka.cluster import Offsets, OffsetWithMetadata, metadata_of, position_of
from rowtailor.connectors.kafka.source.member import Member
from rowtailor.connectors.kafka.source.messages import parse_place, to_event, to_place
from rowtailor.connectors.kafka.source.mirror_check import DELIVERED, MirrorCheck
from rowtailor.connectors.kafka.source.topics import Topics
from rowtailor.connectors.kafka.writer import Writer
from rowtailor.connectors.sink import OffsetStore
from rowtailor.diagnostics import EventError, Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import MAX_BATCH_EVENTS, TRUNCATE, Event
from rowtailor.formats.placeholders import PlaceholderReader

_LONGEST_REFRESH_S = 15
_PROGRESS_INTERVAL_S = 0.5


@dataclass(frozen=True, slots=True)
class Position:
    offsets: Offsets
    generation: object
    """The membership under which the records were read."""


class KafkaSource:
    def __init__(
        self, topics: Topics, pipeline: Pipeline, preflight: Preflight, *, until_caught_up: bool
    ) -> None:
        self.topics = topics
        self.cluster, self.group, self.reads = topics.cluster, topics.group, topics.reads
        self.writer = Writer(self.cluster, "zstd")
        self.member: Member | None = None
        self._reader = topics.new_reader()
        self._reader.placeholders = PlaceholderReader(has_headers=topics.keeps_headers)
        self._pipeline, self._set_aside = pipeline, pipeline.set_aside
        self._end_offsets: Offsets | None = None
        """With `until_caught_up`, the end offsets that the group has yet to reach."""
        self._next_progress_s = 0.0
        self._mirror: MirrorCheck | None = None
        try:
            if until_caught_up:
                self._end_offsets = self.cluster.ends(topics.partitions())
            preflight(topics.last_worked(), list(topics.missing()))
        except Outage as outage:
            if pipeline.waits_at_start:
                raise
            raise RowtailorError(outage.message, outage.fix) from outage

    def copy_offsets_to(self, store: OffsetStore) -> bool:
        self._mirror = MirrorCheck(self.topics, store)
        return self._mirror.check_group()

    def batches(self) -> Generator[Batch, None, None]:
        refresh_s, refresh_at_s = min(self.cluster.timeout_s / 2, _LONGEST_REFRESH_S), 0.0
        try:
            with closing(Member(self.topics)) as self.member, closing(self.writer):
                while not self._is_caught_up():
                    if time.monotonic() >= refresh_at_s:
                        # This also detects an outage, which librdkafka would not report.
                        self.member.subscribe()
                        if self._mirror:
                            self._mirror.check(self.member.positions)
                        refresh_at_s = time.monotonic() + refresh_s
                    yield from self._to_batches(self.member.take(MAX_BATCH_EVENTS))
        finally:
            self.member = None

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, Position) and self.member is not None
        offsets = position.offsets
        if self._mirror:
            self._mirror.advance(self.member.positions, offsets)
        if self._mirror or not self._pipeline.is_for_mirror:
            offsets = {
                p: OffsetWithMetadata(n, metadata_of(n) or DELIVERED) for p, n in offsets.items()
            }
        if self.writer.is_transactional:
            self.writer.commit(offsets, position.generation)
        else:
            self.writer.commit()
            self.member.commit(offsets)
        self.member.positions |= offsets
        self._reach(offsets)

    def _is_caught_up(self) -> bool:
        """Whether the whole group has reached the end offsets, with other workers' partitions."""
        if self._end_offsets and time.monotonic() >= self._next_progress_s:
            self._reach(self.cluster.committed(self.group, self._end_offsets))
            self._next_progress_s = time.monotonic() + _PROGRESS_INTERVAL_S
        return self._end_offsets == {}

    def _reach(self, offsets: Offsets) -> None:
        if self._end_offsets:
            self._end_offsets = {
                p: end for p, end in self._end_offsets.items() if offsets.get(p, 0) < end
            }

    def _to_batches(self, messages: Sequence[Message]) -> Iterator[Batch]:
        """Yields one batch. If a record cannot be read, it ends there, and the error follows."""
        events: list[Event] = []
        offsets: Offsets = {}
        failure = None
        try:
            self._read(messages, events, offsets)
        except EventError as error:
            failure = error
        before = partial(self._position_before, messages)
        position, passed_over = self._to_position(offsets), self._reader.passed_over.take()
        records = self._reader.to_records(events)
        assert self.member is not None
        notes = set(map(metadata_of, self.member.positions.values())) - {"", DELIVERED}
        yield Batch(records, position, position_before=before, passed_over=passed_over, notes=notes)
        if failure is not None:
            raise failure

    def _read(self, messages: Sequence[Message], events: list[Event], offsets: Offsets) -> None:
        reader, keeps_headers = self._reader, self.topics.keeps_headers
        for message in messages:
            topic, partition, offset = position_of(message)
            if (fault := message.error()) is not None:
                if fault.code() != KafkaError._PARTITION_EOF:
                    raise self.cluster.failure(fault, f"read {topic or self.group} from")
                # Move past transaction markers, which take offsets and are never delivered.
                offsets[topic, partition] = offset
                continue
            place = to_place(topic, partition, offset)
            try:
                event = to_event(message, reader, keeps_headers)
            except EventError as error:
                placed = EventError(f"{place}: {error.message}", error.fix)
                if self._set_aside is None:
                    raise placed from error
                self._set_aside(place, message.value() or b"", placed)
                event = None
            if event is not None:
                event.place = place
                if event.op == TRUNCATE:
                    self._require_order(event, topic)
                events.append(event)
            offsets[topic, partition] = offset + 1

    def _require_order(self, truncate: Event, topic: str) -> None:
        """A mirror would lose newer rows that it has read from the other partitions already."""
        filters = self._pipeline.mirror_filters_of(truncate.table)
        if not any("truncate" in each.kinds for each in filters):
            return
        count = sum(name == topic for name, _ in self.topics.partitions())
        if count > 1:
            raise EventError(
                f"{truncate.place}: This truncate has no order among the rows in the topic's"
                f" {count} partitions, so the mirror cannot tell which of them it removes.",
                "Leave truncates out with a Keep step's `operations`, and delete the older rows"
                " from the mirror yourself. Or give a table that is truncated one partition.",
            )

    def _position_before(
        self, messages: Sequence[Message], event: Event, note: str
    ) -> Position | None:
        failed = parse_place(event.place or "")
        offsets: Offsets = {}
        for position in (position_of(each) for each in messages if each.error() is None):
            if position == failed:
                break
            offsets[position[:2]] = position[2] + 1
        if note:
            assert self.member is not None
            offsets[failed[:2]] = OffsetWithMetadata(failed[2], note)
            return Position(offsets, self.member.generation)
        return self._to_position(offsets)

    def _to_position(self, offsets: Offsets) -> Position | None:
        assert self.member is not None
        known = self.member.positions
        moved = {p: offset for p, offset in offsets.items() if offset > known.get(p, offset)}
        return Position(moved, self.member.generation) if moved else None
