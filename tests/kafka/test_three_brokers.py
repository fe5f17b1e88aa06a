"""The sink on three brokers, while a partition's leader is killed."""

from collections import defaultdict
from contextlib import closing
from threading import Event, Thread

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.support.kafka import throwaway_kafka_cluster
from tests.support.pipeline import Pipeline, wait_until
from tests.support.registry import throwaway_registry

TOPIC, ROWS, PARTITIONS = "shop.public.counters", 60, 3


def partitions_of(node):
    topic = node.admin.list_topics(timeout=60).topics.get(TOPIC)
    return topic.partitions if topic else {}


def count_records(node, partition):
    asked = {TopicPartition(TOPIC, partition): OffsetSpec.latest()}
    (answer,) = node.admin.list_offsets(asked, request_timeout=60).values()
    return 0 if answer.exception() else answer.result().offset


@pytest.mark.proof
@pytest.mark.timeout(600)
def test_no_change_is_lost_or_reordered_when_a_leader_is_killed(database, tmp_path):
    database.execute(f"""
        CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL);
        INSERT INTO counters SELECT id, 0 FROM generate_series(1, {ROWS}) AS id""")
    stop, rounds = Event(), []

    def write():
        while not stop.wait(0.05):
            rounds.append(database.execute("UPDATE counters SET n = n + 1"))

    with (
        throwaway_kafka_cluster() as nodes,
        throwaway_registry() as registry,
        closing(Pipeline(tmp_path, database)) as pipeline,
    ):
        brokers = [node.address for node in nodes.values()]
        sink = {"type": "kafka", "brokers": brokers, "partitions": PARTITIONS, "replicas": 3}
        pipeline.write(sink=sink | {"format": "avro", "registry": {"url": registry.url}}).catch_up()
        process, writer = pipeline.start(), Thread(target=write)
        writer.start()
        try:
            wait_until(lambda: count_records(nodes[1], 0) > 1000, 120, 0.2)
            wait_until(lambda: len(partitions_of(nodes[1])[0].isrs) == 3, 120, 0.2)
            leader = partitions_of(nodes[1])[0].leader
            nodes.pop(leader).stop()
            survivor = next(iter(nodes.values()))
            wait_until(lambda: partitions_of(survivor)[0].leader in nodes, 120, 0.2)
            # More than was written until the election, so the same process has gone on.
            written = ROWS * (len(rounds) + 20)
            wait_until(
                lambda: sum(count_records(survivor, n) for n in range(PARTITIONS)) > written,
                180,
                0.5,
            )
        finally:
            stop.set()
            writer.join()
        assert process.poll() is None, pipeline.log_file.read_text()
        process.terminate()
        process.wait()
        pipeline.catch_up()
        counts, partitions = defaultdict(list), defaultdict(set)
        for message in survivor.messages(TOPIC):
            row = registry.decode(message.value())["after"]
            counts[row["id"]].append(row["n"])
            partitions[row["id"]].add(message.partition())
    assert len(counts) == ROWS and {len(each) for each in partitions.values()} == {1}
    for seen in counts.values():
        # A batch may come again, but no change comes before an earlier one has.
        assert list(dict.fromkeys(seen)) == list(range(len(rounds) + 1))
        assert seen[-1] == len(rounds)
