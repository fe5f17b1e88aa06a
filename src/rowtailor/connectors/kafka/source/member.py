"""One worker's membership of its consumer group."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from itertools import islice
from threading import Thread
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from rowtailor.connectors.kafka.cluster import Offsets, positions_of, to_topic_partitions
from rowtailor.connectors.kafka.source.topics import Topics
from rowtailor.diagnostics import to_count

log = logging.getLogger(__name__)

_IDLE_WAIT_S = 0.1
_LEAVING_S = 10
_SETTINGS = {
    # All members give up all partitions at each rebalance, and it waits for a member that holds a
    # batch, however long its sink is away. So two live workers never hold one partition.
    "group.protocol": "classic",
    "partition.assignment.strategy": "roundrobin",
    "max.poll.interval.ms": 86_400_000,
    "auto.offset.reset": "error",
    "topic.metadata.refresh.interval.ms": 60_000,
}


class Member:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics
        self.positions: Offsets = {}
        """Where the group stands in each partition that this member holds."""
        self.generation: object = None
        """The membership under which it got them."""
        session_ms = int(topics.session_timeout_s * 1000)
        timing = {
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 5),
        }
        self._consumer = topics.cluster.consumer(topics.group, _SETTINGS | timing)
        self._last_call: list[Future[Any]] = []
        self._subscribed: set[str] = set()
        self._taken: list[Message] = []
        self._failure: KafkaException | None = None

    def subscribe(self) -> None:
        """Follow the topics that match by now."""
        names = {topic for topic, _ in self._topics.partitions()}
        if names and names != self._subscribed:
            self._consumer.subscribe(sorted(names), self._on_assign, self._on_revoke)
            self._subscribed = names

    def join(self) -> None:
        """Wait until this member has its partitions, without reading from them."""
        self.subscribe()
        while self._subscribed and self.generation is None:
            for message in self.take(1):
                if (error := message.error()) and self.generation is None:
                    raise self._topics.cluster.failure(error, f"join {self._topics.group} on")

    def take(self, most: int) -> list[Message]:
        """Wait briefly for records, all of them from partitions that this member still holds."""
        self._taken = taken = []
        with self._topics.cluster.explained("read from"):
            # One at a time: `consume` could return records from before a rebalance.
            if (first := self._consumer.poll(_IDLE_WAIT_S)) is not None:
                taken.append(first)
                taken.extend(islice(iter(partial(self._consumer.poll, 0), None), most - 1))
            if self._failure is not None:
                raise self._failure
        return taken

    def commit(self, offsets: Offsets) -> None:
        cluster, partitions = self._topics.cluster, to_topic_partitions(offsets)
        commit = partial(self._consumer.commit, offsets=partitions, asynchronous=False)
        with cluster.explained("store the position on"):
            if not wait([outcome := self._in_turn(commit)], cluster.timeout_s).done:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            for each in outcome.result():
                if each.error:
                    raise KafkaException(each.error)

    def close(self) -> None:
        wait([self._in_turn(self._consumer.close)], _LEAVING_S)

    def _in_turn(self, call: Callable[[], Any]) -> Future[Any]:
        """For the calls that have no timeout, and block for as long as the broker is silent.

        One runs after the other, since closing the consumer would free what a commit still uses.
        An executor would keep the process from ending.
        """
        earlier, outcome = self._last_call, Future[Any]()

        def run() -> None:
            wait(earlier)
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        self._last_call = [outcome]
        Thread(target=run, name="rowtailor-group", daemon=True).start()
        return outcome

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        # Read it now: once evicted, a member may have no generation, and Kafka could not fence it.
        self.generation = consumer.consumer_group_metadata()
        try:
            # This waits for the last holder's open transaction.
            found = positions_of(consumer, partitions, 2 * self._topics.cluster.timeout_s)
        except KafkaException as failure:
            self._failure, found = failure, {}
        self.positions = {p: at if at >= 0 else OFFSET_BEGINNING for p, at in found.items()}
        consumer.assign(to_topic_partitions(self.positions))
        count = to_count(len(found), "partition")
        log.info("Holding %s in the group %s.", count, self._topics.group)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._taken.clear()
        self.positions = {}
