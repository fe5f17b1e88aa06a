"""Writing records, alone or in one transaction with a group's position."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Protocol, runtime_checkable

from confluent_kafka import KafkaError, KafkaException, Producer

from rowtailor.connectors.kafka.cluster import (
    LARGEST_RECORD_BYTES,
    Cluster,
    Offsets,
    to_topic_partitions,
)
from rowtailor.formats.writer import KafkaRecord

_PRODUCER = {
    "enable.idempotence": True,
    # Java's choice for a key. Records without one stay in one partition, and so in order.
    "partitioner": "murmur2",
    # Short, so that a batch is on its way while the next one is decoded.
    "linger.ms": 5,
    # Closing idle connections lets a producer that `_send_offsets` has abandoned come to an end.
    "connections.max.idle.ms": 60_000,
    "allow.auto.create.topics": False,
    # Callers check a record against its topic's limit, and send one batch at a time.
    "message.max.bytes": LARGEST_RECORD_BYTES,
    "queue.buffering.max.messages": 10_000_000,
    "queue.buffering.max.kbytes": 2**31 - 1,
}
_DEFAULT_LIMIT_BYTES = 1_048_588
_FRAMING_BYTES = 200
_ABORT_TIMEOUT_S = 3
_GRACE_S = 2
_PRODUCER_ID_RETRY_S = 0.5


class Writer:
    """A producer. `send` never raises: `commit` reports any failure since the last commit.

    After a failure in a transaction, no record is delivered, or all are if only the reply was lost.
    Without a transaction, any of them may be delivered.
    """

    def __init__(
        self, cluster: Cluster, compression: str = "none", transaction_id: str | None = None
    ) -> None:
        self.is_transactional = transaction_id is not None
        self.is_busy = False
        """Whether something awaits `commit`."""
        self._cluster = cluster
        self._errors: list[KafkaError] = []
        self._producer: Producer | None = None
        self._settings: dict[str, Any] = cluster.settings | _PRODUCER
        self._settings |= {"compression.type": compression, "batch.size": 1_000_000}
        timeout_ms = int(cluster.timeout_s * 1000)
        if transaction_id:
            self._settings["transactional.id"] = transaction_id
            self._settings["transaction.timeout.ms"] = timeout_ms
            # librdkafka refuses one that is longer than the transaction's, and derives its own.
            del self._settings["socket.timeout.ms"]
        else:
            errors = self._errors
            self._settings["message.timeout.ms"] = timeout_ms
            self._settings["delivery.report.only.error"] = True
            self._settings["on_delivery"] = lambda error, message: errors.append(error)

    def fit(self, topic_settings: Mapping[str, str]) -> int:
        """Keep to a topic's limit from now on, and give the bytes that one record may have.

        The limit is on whole batches, and librdkafka does not split a refused one.
        """
        limit = int(topic_settings.get("max.message.bytes", _DEFAULT_LIMIT_BYTES))
        # Compression adds a little to what it cannot shrink.
        room = max(min(limit, LARGEST_RECORD_BYTES) * 199 // 200 - _FRAMING_BYTES, 1)
        if room < self._settings["batch.size"]:
            self._settings["batch.size"] = room
            was_busy = self.is_busy
            self.close()
            if was_busy:
                self.is_busy = True
                self._errors.append(KafkaError(KafkaError._RETRY, "it needs smaller batches"))
        return room

    def send(self, records: Sequence[KafkaRecord]) -> None:
        if self._errors or not records:
            return
        try:
            is_new, producer = self._producer is None, self._begin()
            if is_new and not self.is_transactional:
                # With no broker known, librdkafka waits before it asks again for its producer id.
                with suppress(KafkaException):
                    producer.list_topics(records[0][0], _PRODUCER_ID_RETRY_S)
            produce = producer.produce
            for topic, key, value, headers in records:
                if headers is None:
                    produce(topic, value, key)
                else:
                    produce(topic, value, key, headers=headers)
        except KafkaException as error:
            self._errors.append(error.args[0])

    def commit(self, offsets: Offsets | None = None, membership: Any = None) -> None:
        """Offsets need a transaction. Kafka refuses them if the membership is out of date."""
        try:
            if not self._errors and (self.is_busy or offsets):
                self._finish(self._begin(), offsets, membership)
        except KafkaException as error:
            self._errors.append(error.args[0])
        except SystemError as error:
            # The driver raises a fatal error, and then calls `on_delivery` without clearing it.
            if not isinstance(error.__cause__, KafkaException):
                raise
            self._errors.insert(0, error.__cause__.args[0])
        if self._errors:
            failure = self._cluster.failure(self._errors[0], "write to")
            self.close()
            raise failure
        self.is_busy = False

    def close(self) -> None:
        """Give up what is not committed. A later `send` connects anew."""
        producer, self._producer = self._producer, None
        if producer is not None and self.is_busy:
            with suppress(KafkaException, SystemError):  # Then the broker ends the transaction.
                producer.purge()
                producer.poll(0)
                if self.is_transactional:
                    producer.abort_transaction(_ABORT_TIMEOUT_S)
        self._errors.clear()
        self.is_busy = False

    def _begin(self) -> Producer:
        was_busy, self.is_busy = self.is_busy, True
        if self._producer is None:
            self._producer = Producer(self._settings)
            if self.is_transactional:
                self._producer.init_transactions(self._cluster.timeout_s)
        if self.is_transactional and not was_busy:
            self._producer.begin_transaction()
        return self._producer

    def _finish(self, producer: Producer, offsets: Offsets | None, membership: Any) -> None:
        timeout_s = self._cluster.timeout_s
        if not self.is_transactional:
            if producer.flush(timeout_s):
                raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT))
            return
        if offsets:
            self._send_offsets(producer, offsets, membership)
        producer.commit_transaction(timeout_s)

    def _send_offsets(self, producer: Producer, offsets: Offsets, membership: Any) -> None:
        """If the group's broker has left the cluster, librdkafka waits on past the timeout."""
        timeout_s, outcome = self._cluster.timeout_s, SimpleQueue[KafkaError | None]()

        def send() -> None:
            try:
                producer.send_offsets_to_transaction(
                    to_topic_partitions(offsets), membership, timeout_s
                )
                outcome.put(None)
            except KafkaException as failure:
                outcome.put(failure.args[0])  # Its traceback would keep the producer alive.

        Thread(target=send, daemon=True).start()
        try:
            error = outcome.get(timeout=timeout_s + _GRACE_S)
        except Empty:
            self._producer = None  # It is left to its thread, and the next one fences it.
            error = KafkaError(KafkaError._TIMED_OUT)
        if error is not None:
            raise KafkaException(error)


@runtime_checkable
class GroupSource(Protocol):
    """A source whose position is that of a consumer group."""

    cluster: Cluster
    group: str
    writer: Writer
    """Committed with each position. A sink on the same cluster puts its own here."""

    def reads(self, topic: str) -> bool: ...
