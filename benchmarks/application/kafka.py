"""The workload into Kafka, by Rowtailor and by Debezium in a Kafka Connect worker."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.application.workload import Workload
from benchmarks.engine import connector_properties
from benchmarks.harness import Bench, Command, Usage, peak_mib_of, running, wait_for
from benchmarks.orders import NAME
from benchmarks.peers import JavaProgram, write_properties
from tests.support.kafka import Kafka, throwaway_kafka
from tests.support.maven import maven_jars

BROKER_FLAGS = ("-Xmx1g", "-XX:+UseSerialGC")
_ARTIFACTS = (
    "org.apache.kafka:connect-runtime:4.3.0",
    "io.debezium:debezium-connector-postgres:3.6.3.Final",
)
_MAIN_CLASS = "org.apache.kafka.connect.cli.ConnectStandalone"
_FLAGS = ["-XX:+UseSerialGC", "-Xms2g", "-XX:+UseTransparentHugePages"]
_WORKER = {
    "listeners": "http://127.0.0.1:0",
    # The default also scans every jar for plug-ins, which takes seconds.
    "plugin.discovery": "service_load",
    "key.converter": "org.apache.kafka.connect.json.JsonConverter",
    "key.converter.schemas.enable": "false",
    "value.converter": "org.apache.kafka.connect.json.JsonConverter",
    "value.converter.schemas.enable": "false",
    "producer.batch.size": 512 * 1024,
    "producer.linger.ms": 20,
    # Connect allows one request at a time by default. Idempotence keeps the order with five.
    "producer.enable.idempotence": "true",
    "producer.max.in.flight.requests.per.connection": 5,
}
# What `orders.TRANSFORMS` does.
_TRANSFORMS = {
    "transforms": "shape,rename,add",
    "transforms.shape.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.shape.delete.tombstone.handling.mode": "rewrite",
    "transforms.shape.add.fields": "op,table",
    "transforms.rename.type": "org.apache.kafka.connect.transforms.ReplaceField$Value",
    "transforms.rename.renames": "email:contact",
    "transforms.add.type": "org.apache.kafka.connect.transforms.InsertField$Value",
    "transforms.add.static.field": "pipeline",
    "transforms.add.static.value": NAME,
}


def race(bench: Bench, workload: Workload) -> list[Usage]:
    """Rowtailor's medians, then Connect's."""
    worker = JavaProgram(_MAIN_CLASS, maven_jars(*_ARTIFACTS), _FLAGS, bench.directory)
    with throwaway_kafka(BROKER_FLAGS) as kafka:

        def run_rowtailor(lap: int) -> Usage:
            topics = _Topics(kafka, workload, f"ours{lap}")
            sink = {"type": "kafka", "brokers": kafka.address, "topic": topics.prefix + ".{table}"}
            usage = workload.run_rowtailor(sink=sink)
            topics.expect_every_change()
            return usage

        def run_connect(lap: int) -> Usage:
            topics = _Topics(kafka, workload, f"peer{lap}")
            with _worker_arguments(kafka, workload, topics.prefix) as arguments:
                usage = _run_worker(worker.command(*arguments), topics, workload.changes)
            topics.expect_every_change()
            return usage

        rehearsal = _Topics(kafka, workload, "rehearsal")
        with _worker_arguments(kafka, workload, rehearsal.prefix) as arguments:
            worker.rehearse(*arguments, run=lambda command: _run_worker(command, rehearsal, 1))
        usages = bench.race(rowtailor=run_rowtailor, connect=run_connect)
        for table in workload.shop.tables:
            _expect_same_records(kafka, f"ours0.{table}", f"peer0.{table}")
    return usages


class _Topics:
    """One run's topics: a new one for each table, with one partition."""

    def __init__(self, kafka: Kafka, workload: Workload, prefix: str) -> None:
        self.prefix = prefix
        self._kafka = kafka
        self._expected = {
            kafka.create(f"{prefix}.public.{table}"): sum(counts.values())
            for table, counts in workload.changes_by_table.items()
        }

    def count_records(self) -> dict[str, int]:
        asked = {TopicPartition(topic, 0): OffsetSpec.latest() for topic in self._expected}
        ends = self._kafka.admin.list_offsets(asked)
        return {partition.topic: end.result().offset for partition, end in ends.items()}

    def expect_every_change(self) -> None:
        if (found := self.count_records()) != self._expected:
            sys.exit(f"The topics hold {found}, and should hold {self._expected}.")


@contextmanager
def _worker_arguments(kafka: Kafka, workload: Workload, prefix: str) -> Iterator[list[Path]]:
    folder = workload.shop.directory
    offsets = folder / f"{prefix}.offsets"
    worker = _WORKER | {"bootstrap.servers": kafka.address, "offset.storage.file.filename": offsets}
    with workload.slot_copy() as slot:
        connector = connector_properties(workload.shop, slot, "no_data") | {"topic.prefix": prefix}
        yield [
            write_properties(folder / "worker.properties", worker),
            write_properties(folder / "connector.properties", connector | _TRANSFORMS),
        ]


def _run_worker(command: Command, topics: _Topics, records: int) -> Usage:
    """From the worker's start until the broker has that many records. Its shutdown is not timed."""
    began = time.perf_counter()
    with running(command) as process:
        wait_for(
            lambda: sum(topics.count_records().values()) >= records,
            "Kafka Connect's last record",
            process,
            every_s=0.1,
        )
        return Usage(time.perf_counter() - began, peak_mib_of(process.pid))


def _expect_same_records(kafka: Kafka, ours: str, peers: str) -> None:
    for mine, theirs in zip(kafka.messages(ours), kafka.messages(peers), strict=True):
        for our_part, peer_part in ((mine.key(), theirs.key()), (mine.value(), theirs.value())):
            if our_part != peer_part and json.loads(our_part) != json.loads(peer_part):
                sys.exit(
                    f"Record {mine.offset()} of {ours} differs.\n"
                    f"Ours: {our_part.decode()}\nPeer: {peer_part.decode()}"
                )
