"""The `kafka` sink."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn
from uuid import uuid4

from rowtailor.connectors.kafka.cluster import Cluster
from rowtailor.connectors.kafka.sink.clashes import to_loop_problem
from rowtailor.connectors.kafka.writer import GroupSource, Writer
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.protocols import Refusal, Sink, Source
from rowtailor.events.table import TableSchema
from rowtailor.formats.writer import KafkaRecord, Misfit, Serializer, to_kafka_records

log = logging.getLogger(__name__)

_FRESH_S = 1
_HEADER_FRAMING_BYTES = 10


@dataclass(frozen=True, slots=True)
class _Topic:
    name: str
    limit_bytes: int
    is_compacted: bool
    seen_at_s: float

    def takes(self, records: Sequence[KafkaRecord]) -> bool:
        _, keys, values, headers = zip(*records, strict=True)
        largest = sum(max(map(len, filter(None, each)), default=0) for each in (keys, values))
        has_needed_keys = all(keys) or not self.is_compacted
        # Checking the columns is much quicker, and nearly always settles it.
        if largest <= self.limit_bytes and has_needed_keys and not any(headers):
            return True
        return not any(map(self.problem_with, records))

    def problem_with(self, record: KafkaRecord) -> tuple[str, str] | None:
        """Why the broker would refuse this record, and the fix."""
        _, key, value, headers = record
        size = len(key or b"") + len(value or b"")
        for name, text in headers or ():
            size += len(name.encode()) + len(text or b"") + _HEADER_FRAMING_BYTES
        if size > self.limit_bytes:
            return (
                f"An event has {size:,} bytes, and {self.name} takes {self.limit_bytes:,}.",
                "Raise the topic's max.message.bytes, or exclude the large column.",
            )
        if self.is_compacted and key is None:
            return (
                f"An event has no key, and the topic {self.name} is compacted.",
                "Give the table a key under `keys`, and leave truncates out with a Keep step.",
            )
        return None


class KafkaSink(Sink):
    """Checks records against their topics first, since a broker's refusal aborts a transaction."""

    def __init__(
        self,
        cluster: Cluster,
        topic_of: Callable[[str, TableSchema], str],
        create_topic: Callable[[str], None],
        compression: str,
        serializers: tuple[Serializer, Serializer],
        on_close: Callable[[], None],
    ) -> None:
        """`serializers` are those of the keys and of the values."""
        self._cluster, self._cluster_id = cluster, cluster.id
        self._topic_of = lru_cache(maxsize=4096)(topic_of)
        self._create_topic = create_topic
        self._compression, self._serializers, self._on_close = compression, serializers, on_close
        self._writer = Writer(cluster, compression)
        self._source: GroupSource | None = None
        """The source, if it reads this very cluster."""
        self._topics: dict[str, _Topic] = {}

    def attach(self, source: Source) -> None:
        if not isinstance(source, GroupSource):
            return
        if source.cluster.id != self._cluster_id:
            log.warning("The sink is on another cluster, so events may repeat after a crash.")
            return
        # The group's generation shuts out a worker that is thought dead, so the id can be new.
        transaction_id = f"{source.group}.{uuid4().hex}"
        self._writer = Writer(self._cluster, self._compression, transaction_id)
        self._source, source.writer = source, self._writer

    def write(self, batch: Batch) -> None:
        """Hands the records to the producer, whose own threads send them."""
        try:
            with self._rewound_on_outage():
                encoded = list(map(self._encode, batch.records))
        except Misfit:
            self._refuse_first_misfit(batch)
        records = batch.in_commit_order([records for records, _ in encoded])
        if not all(fits for _, fits in encoded):
            for index, record in enumerate(records):
                if problem := self._topics[record[0]].problem_with(record):
                    self._writer.send(records[:index])
                    self.flush()
                    raise Refusal(batch.events[index], *problem)
        self._writer.send(records)

    def flush(self) -> None:
        """A transaction is committed by the source, together with its position."""
        if not self._writer.is_transactional:
            with self._rewound_on_outage():
                self._writer.commit()

    def rewind(self) -> None:
        """Look the topics up again, since a producer only times out on one that was deleted."""
        self._topics.clear()

    def close(self) -> None:
        self._writer.close()
        self._on_close()

    def _refuse_first_misfit(self, batch: Batch) -> NoReturn:
        """A column's encoder does not know the row at fault, so the batch is halved to find it."""
        events, start, stop = batch.events, 0, batch.size
        while stop - start > 1:
            middle = (start + stop) // 2
            is_earlier = self._misfit_in(batch.slice(start, middle))
            start, stop = (start, middle) if is_earlier else (middle, stop)
        misfit = self._misfit_in(batch.slice(start, stop))
        assert misfit is not None
        self.write(batch.slice(0, start))
        self.flush()
        raise Refusal(events[start], misfit.message, misfit.fix)

    def _misfit_in(self, batch: Batch) -> Misfit | None:
        try:
            for records in batch.records:
                self._encode(records)
        except Misfit as misfit:
            return misfit
        return None

    @contextmanager
    def _rewound_on_outage(self) -> Iterator[None]:
        try:
            yield
        except Outage:
            self.rewind()
            raise

    def _encode(self, batch: RecordBatch) -> tuple[list[KafkaRecord], bool]:
        """Gives the records, and whether their topic takes them all."""
        name = self._topic_of(batch.destination, batch.table)
        records = to_kafka_records(batch, name, *self._serializers)
        topic = self._topics.get(name) or self._prepare(name)
        if topic.takes(records):
            return records, True
        # Someone may have changed the topic's settings since, as a refusal advises.
        is_stale = time.monotonic() - topic.seen_at_s > _FRESH_S
        return records, is_stale and self._describe(name).takes(records)

    def _prepare(self, name: str) -> _Topic:
        if self._source is not None and self._source.reads(name):
            raise RowtailorError(*to_loop_problem(name))
        if name not in self._cluster.topics():
            self._create_topic(name)
            log.info("Created the topic %s.", name)
        return self._describe(name)

    def _describe(self, name: str) -> _Topic:
        settings = self._cluster.topic_settings(name)
        limit = self._writer.fit(settings)
        is_compacted = "compact" in settings.get("cleanup.policy", "")
        self._topics[name] = _Topic(name, limit, is_compacted, time.monotonic())
        return self._topics[name]
