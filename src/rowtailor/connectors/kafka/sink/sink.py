"""The `kafka` sink."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from operator import attrgetter
from uuid import uuid4

from rowtailor.connectors.kafka.cluster import Cluster
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions, to_loop_problem
from rowtailor.connectors.kafka.sink.wire import TableWire, size_of
from rowtailor.connectors.kafka.writer import GroupSource, Record, Writer
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.event import Event
from rowtailor.events.protocols import Refusal, Sink, Source

log = logging.getLogger(__name__)

_FRESH_S = 1


@dataclass(frozen=True, slots=True)
class _Topic:
    name: str
    room_bytes: int
    is_compacted: bool
    seen_at_s: float

    def first_misfit(self, records: Sequence[Record]) -> int | None:
        lacks_key = self.is_compacted and any(record[1] is None for record in records)
        if not lacks_key and max(map(size_of, records)) <= self.room_bytes:
            return None
        return next(index for index, record in enumerate(records) if self.objection(record))

    def objection(self, record: Record) -> tuple[str, str] | None:
        if (size := size_of(record)) > self.room_bytes:
            return (
                f"An event has {size:,} bytes, and {self.name} takes {self.room_bytes:,}.",
                "Raise the topic's max.message.bytes, or exclude the large column.",
            )
        if self.is_compacted and record[1] is None:
            return (
                f"An event has no key, and the topic {self.name} is compacted.",
                "Give the table a key under `keys`, and leave truncates out with a Keep step.",
            )
        return None


class KafkaSink(Sink):
    """It refuses what a topic would, since a broker's refusal would spoil a whole transaction."""

    def __init__(self, options: KafkaSinkOptions, cluster: Cluster) -> None:
        self._options = options
        self._cluster = cluster
        self._cluster_id = cluster.id
        self._writer = Writer(cluster, options.compression)
        self._source: GroupSource | None = None
        """The source, if it reads this very cluster."""
        self._topics: dict[str, _Topic] = {}
        self._wire_of = lru_cache(maxsize=4096)(partial(TableWire, with_schemas=options.schemas))
        self._topic_of = lru_cache(maxsize=4096)(options.topic_of)

    def attach(self, source: Source) -> None:
        if not isinstance(source, GroupSource):
            return
        if source.cluster.id != self._cluster_id:
            log.warning("The sink is on another cluster, so events may repeat after a crash.")
            return
        # The group's generation shuts out a worker that is thought dead, so the id can be new.
        transaction_id = f"{source.group}.{uuid4().hex}"
        self._writer = Writer(self._cluster, self._options.compression, transaction_id)
        self._source, source.writer = source, self._writer

    def write(self, batch: Batch) -> None:
        try:
            self._write(batch.events)
        except Outage:
            self.rewind()
            raise

    def rewind(self) -> None:
        """Look at the topics again. To a producer, one that was deleted only times out."""
        self._topics.clear()

    def close(self) -> None:
        self._writer.close()

    def _write(self, events: Sequence[Event]) -> None:
        records: list[Record] = []
        for (destination, table), group in groupby(events, attrgetter("destination", "table")):
            run, name = list(group), self._topic_of(destination, table)
            encoded = self._wire_of(table).to_records(name, run)
            topic = self._topics.get(name) or self._prepare(name)
            misfit = topic.first_misfit(encoded)
            if misfit is not None and time.monotonic() - topic.seen_at_s > _FRESH_S:
                topic = self._describe(name)  # Someone may have followed the fix.
                misfit = topic.first_misfit(encoded)
            records += encoded[:misfit]
            if misfit is not None and (objection := topic.objection(encoded[misfit])):
                self._send(records)
                raise Refusal(run[misfit], *objection)
        self._send(records)

    def _send(self, records: Sequence[Record]) -> None:
        if records:
            self._writer.send(records)
            if not self._writer.is_transactional:
                self._writer.commit()

    def _prepare(self, name: str) -> _Topic:
        if self._source is not None and self._source.reads(name):
            raise RowtailorError(*to_loop_problem(name))
        if name not in self._cluster.topics():
            self._cluster.create_topic(name, self._options.partitions, self._options.replicas, {})
            log.info("Created the topic %s.", name)
        return self._describe(name)

    def _describe(self, name: str) -> _Topic:
        settings = self._cluster.topic_settings(name)
        room = self._writer.fit(settings)
        is_compacted = "compact" in settings.get("cleanup.policy", "")
        self._topics[name] = _Topic(name, room, is_compacted, time.monotonic())
        return self._topics[name]
