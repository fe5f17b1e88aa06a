"""One Kafka cluster: its topics, its groups, and ranges of its records."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any, Self, cast

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    OffsetSpec,
)
from confluent_kafka.cimpl import NewTopic

from rowtailor.connectors.kafka.failures import is_permanent, to_failure

Partition = tuple[str, int]
Offsets = dict[Partition, int]
Request = Callable[..., Mapping[Any, Future[Any]]]

LARGEST_RECORD_BYTES = 100_000_000

_LONGEST_CONNECT_S = 10
_POLL_S = 0.05
_PAUSE_S = 0.25
_FIRST_WAIT_S = 3.0
_NEVER_S = 3600
_RETRIABLE_ERRORS = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
)
# Errors arrive as results and events, so librdkafka's own log goes to a queue that is never read.
_CLIENT = {
    "client.id": "rowtailor",
    "log_level": 0,
    "log.queue": True,
    "reconnect.backoff.max.ms": 2000,
}
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
    "check.crcs": True,
    # To unpack zstd, librdkafka triples a buffer until it is large enough, up to this size.
    "receive.message.max.bytes": 3 * LARGEST_RECORD_BYTES,
    # With the default, a second passes before a full queue is filled up again.
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "fetch.max.bytes": 2**24,
    "queued.max.messages.kbytes": 40_000,
}


class OffsetWithMetadata(int):
    """Kafka stores a short text beside each committed offset."""

    metadata: str

    def __new__(cls, offset: int, metadata: str) -> Self:
        made = super().__new__(cls, offset)
        made.metadata = metadata
        return made


def metadata_of(offset: int) -> str:
    return offset.metadata if isinstance(offset, OffsetWithMetadata) else ""


def to_topic_partitions(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(*each, offset, metadata_of(offset)) for each, offset in offsets.items()]


def position_of(message: Message) -> tuple[str, int, int]:
    """Topic, partition and offset. The news that a partition has ended has them too."""
    return cast(tuple[str, int, int], (message.topic(), message.partition(), message.offset()))


def positions_of(consumer: Consumer, partitions: list[TopicPartition], timeout_s: float) -> Offsets:
    """Where the consumer's group stands. An offset is negative if it has none."""
    found = consumer.committed(partitions, timeout_s) if partitions else []
    if error := next((each.error for each in found if each.error), None):
        raise KafkaException(error)
    return {(p.topic, p.partition): OffsetWithMetadata(p.offset, p.metadata or "") for p in found}


class Cluster:
    def __init__(self, broker: str, settings: Mapping[str, Any], timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._name = f"Kafka at {broker}"
        self.settings: dict[str, Any] = {**_CLIENT, **settings}
        # A request that gets no answer in this time makes the client connect anew.
        self.settings["socket.timeout.ms"] = int(min(max(timeout_s, 30), 300) * 1000)
        self._errors: deque[KafkaError] = deque(maxlen=20)
        self._offset_readers: dict[str, Consumer] = {}

    def failure(self, error: KafkaError, attempt: str) -> Exception:
        return to_failure(error, f"{attempt} {self._name}")

    @contextmanager
    def explained(self, attempt: str) -> Iterator[None]:
        """`attempt` stands between "Cannot" and the cluster's name."""
        try:
            yield
        except KafkaException as error:
            raise self.failure(error.args[0], attempt) from error

    @cached_property
    def _admin(self) -> AdminClient:
        with self.explained("connect to"):
            settings: dict[str, Any] = self.settings | {"error_cb": self._errors.append}
            return AdminClient(settings)

    @cached_property
    def id(self) -> str | None:
        return self._metadata().cluster_id

    def consumer(self, group: str, settings: Mapping[str, Any]) -> Consumer:
        return Consumer({**self.settings, **_CONSUMER, "group.id": group, **settings})

    def topics(self) -> dict[str, list[Partition]]:
        return {
            name: [(name, number) for number in sorted(topic.partitions)]
            for name, topic in self._metadata().topics.items()
        }

    def _metadata(self) -> ClusterMetadata:
        """A request only times out, so the cause is taken from the client's error callback."""
        self._admin.poll(0)
        self._errors.clear()
        deadline_s = time.monotonic() + min(self.timeout_s, _LONGEST_CONNECT_S)
        wait_s = 0.5
        while True:
            try:
                return self._admin.list_topics(timeout=wait_s)
            except KafkaException as error:
                self._admin.poll(0)
                reported = [e for e in self._errors if e.code() != KafkaError._ALL_BROKERS_DOWN]
                permanent = next(filter(is_permanent, reported), None)
                wait_s = min(wait_s * 2, deadline_s - time.monotonic())
                if permanent or wait_s <= 0:
                    cause = permanent or (reported[-1] if reported else error.args[0])
                    self._disconnect()
                    raise self.failure(cause, "connect to") from error

    def _disconnect(self) -> None:
        """A client may hold on to a broker that is gone, or to its old leader epochs."""
        vars(self).pop("_admin", None)
        self._offset_readers.clear()

    def create_topic(
        self, name: str, partitions: int | None, replicas: int | None, settings: dict[str, str]
    ) -> None:
        """What is not given is the brokers' default. A topic that exists is left alone."""
        topic = NewTopic(name, partitions or -1, replicas or -1, config=settings)
        attempt = f"create the topic {name} on"
        self._ask(attempt, AdminClient.create_topics, [topic], KafkaError.TOPIC_ALREADY_EXISTS)
        # The brokers learn of a new topic a moment after the controller.
        deadline_s = time.monotonic() + self.timeout_s
        while name not in self.topics() and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)

    def topic_settings(self, name: str) -> dict[str, str]:
        """Empty, if this user may not see them."""
        topic = ConfigResource(ConfigResource.Type.TOPIC, name)
        denied = KafkaError.TOPIC_AUTHORIZATION_FAILED
        found = self._ask(f"describe {name} on", AdminClient.describe_configs, [topic], denied)
        return {setting: entry.value for setting, entry in found.get(topic, {}).items()}

    def starts(self, partitions: Iterable[Partition]) -> Offsets:
        return self._offsets(partitions, "earliest", IsolationLevel.READ_UNCOMMITTED)

    def ends(self, partitions: Iterable[Partition], *, is_settled: bool = False) -> Offsets:
        """With `is_settled`, they stop at the first transaction that is still open."""
        level = IsolationLevel.READ_COMMITTED if is_settled else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(partitions, "latest", level)

    def _offsets(self, partitions: Iterable[Partition], end: str, level: IsolationLevel) -> Offsets:
        wanted = {TopicPartition(*each): getattr(OffsetSpec, end)() for each in partitions}
        request = partial(AdminClient.list_offsets, isolation_level=level)
        found = self._ask("list offsets on", request, wanted) if wanted else {}
        return {(p.topic, p.partition): each.offset for p, each in found.items()}

    def committed(self, group: str, partitions: Iterable[Partition]) -> Offsets:
        """Uses a consumer, because the admin client crashes if the group's coordinator moved."""
        wanted = [TopicPartition(*each) for each in partitions]

        def ask(wait_s: float) -> Offsets:
            if group not in self._offset_readers:
                uncommitted = {"isolation.level": "read_uncommitted"}
                self._offset_readers[group] = self.consumer(group, uncommitted)
            try:
                found = positions_of(self._offset_readers[group], wanted, wait_s)
            except KafkaException:
                # The request only times out. An authorization error arrives through `poll`.
                if (event := self._offset_readers[group].poll(0)) is not None:
                    raise KafkaException(event.error()) from None
                raise
            return {partition: offset for partition, offset in found.items() if offset >= 0}

        return self._retry(f"read the position of the group {group} on", ask)

    def count_members(self, group: str) -> int:
        attempt, missing = f"describe the group {group} on", KafkaError.GROUP_ID_NOT_FOUND
        found = self._ask(attempt, AdminClient.describe_consumer_groups, [group], missing)
        return len(found[group].members) if found else 0

    def delete_group(self, group: str) -> None:
        attempt, missing = f"delete the group {group} on", KafkaError.GROUP_ID_NOT_FOUND
        self._ask(attempt, AdminClient.delete_consumer_groups, [group], missing)

    def _ask(
        self, attempt: str, request: Request, subjects: object, harmless: int | None = None
    ) -> dict[Any, Any]:
        """The results of an admin request, or none if it fails with the `harmless` error code."""

        def ask(wait_s: float) -> dict[Any, Any]:
            # librdkafka aborts the process if it finds a group's broker after its own timeout.
            futures = request(self._admin, subjects, request_timeout=_NEVER_S)
            if wait(futures.values(), wait_s).not_done:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            return {subject: future.result() for subject, future in futures.items()}

        return self._retry(attempt, ask, harmless)

    def _retry(
        self, attempt: str, ask: Callable[[float], dict[Any, Any]], harmless: int | None = None
    ) -> dict[Any, Any]:
        """Retry until the timeout while leaders or coordinators move, with longer waits."""
        deadline_s, wait_s = time.monotonic() + self.timeout_s, _FIRST_WAIT_S
        while True:
            try:
                return ask(max(min(wait_s, deadline_s - time.monotonic()), _PAUSE_S))
            except KafkaException as failure:
                if (error := failure.args[0]).code() == harmless:
                    return {}
            self._disconnect()
            if error.code() not in _RETRIABLE_ERRORS or time.monotonic() + _PAUSE_S >= deadline_s:
                raise self.failure(error, attempt)
            time.sleep(_PAUSE_S)
            wait_s *= 2

    def read(self, group: str, starts: Offsets, ends: Offsets) -> Iterator[Message]:
        """The committed records between these offsets. The group is neither joined nor moved."""
        left = {partition: start for partition, start in starts.items() if start < ends[partition]}
        if not left:
            return
        reader = self.consumer(group, {"auto.offset.reset": "earliest"})
        with self.explained("read from"), closing(reader):
            reader.assign(to_topic_partitions(left))
            while left:
                # An open transaction holds a reader up until it times out.
                if (message := reader.poll(2 * self.timeout_s)) is None:
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                topic, number, offset = position_of(message)
                if not error and offset < ends[topic, number]:
                    yield message
                if offset + (not error) >= ends[topic, number] and (topic, number) in left:
                    del left[topic, number]
                    reader.pause([TopicPartition(topic, number)])
