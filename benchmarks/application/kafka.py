"""The workload into Kafka, by Rowtailor and by Debezium in a Kafka Connect worker."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from benchmarks.application.workload import Workload
from benchmarks.engine import connector_properties
from benchmarks.harness import Bench, Command, Usage, peak_mib_of, running, wait_for
from benchmarks.orders import NAME
from benchmarks.peers import JavaProgram, build_jar, write_properties
from tests.support.kafka import Kafka, throwaway_kafka
from tests.support.maven import maven_jars
from tests.support.registry import throwaway_registry

Contender = Callable[[int], Usage]
Settings = dict[str, object]

BROKER_FLAGS = ("-Xmx1g", "-XX:+UseSerialGC")
_ARTIFACTS = (
    "org.apache.kafka:connect-runtime:4.3.0",
    "io.debezium:debezium-connector-postgres:3.6.3.Final",
)
_AVRO_DATA = "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final"
_AVRO_PREFIX_BYTES = 5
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
    """In JSON without schemas: Rowtailor's medians, then Connect's."""
    worker = JavaProgram(_MAIN_CLASS, maven_jars(*_ARTIFACTS), _FLAGS, bench.directory)
    with throwaway_kafka(BROKER_FLAGS) as kafka:
        connect = _connect(kafka, workload, worker, {})
        usages = bench.race(rowtailor=_rowtailor(kafka, workload, "ours", {}), connect=connect)
        _expect_same_records(kafka, workload, json.loads)
    return usages


def race_avro(bench: Bench, workload: Workload) -> list[Usage]:
    """Rowtailor's medians in Avro, then in JSON with schemas, then Connect's in Avro."""
    jars, folder = maven_jars(*_ARTIFACTS, _AVRO_DATA), bench.directory / "avro"
    folder.mkdir()
    worker = JavaProgram(
        _MAIN_CLASS, [build_jar("AvroConverter", jars, folder), *jars], _FLAGS, folder
    )
    converters = dict.fromkeys(("key.converter", "value.converter"), "AvroConverter")
    with throwaway_kafka(BROKER_FLAGS) as kafka, throwaway_registry() as registry:
        avro = {"format": "avro", "registry": {"url": registry.url}}
        usages = bench.race(
            avro=_rowtailor(kafka, workload, "ours", avro),
            json=_rowtailor(kafka, workload, "json", {"schemas": True}),
            connect=_connect(kafka, workload, worker, converters),
        )
        _expect_same_records(kafka, workload, lambda part: part[_AVRO_PREFIX_BYTES:])
    return usages


def _rowtailor(kafka: Kafka, workload: Workload, name: str, options: Settings) -> Contender:
    def run(lap: int) -> Usage:
        topics = _Topics(kafka, workload, f"{name}{lap}")
        sink = {"type": "kafka", "brokers": kafka.address, "topic": topics.prefix + ".{table}"}
        usage = workload.run_rowtailor(sink=sink | options)
        topics.expect_every_change()
        return usage

    return run


def _connect(kafka: Kafka, workload: Workload, worker: JavaProgram, more: Settings) -> Contender:
    def run(lap: int) -> Usage:
        topics = _Topics(kafka, workload, f"peer{lap}")
        with _worker_arguments(kafka, workload, topics.prefix, more) as arguments:
            usage = _run_worker(worker.command(*arguments), topics, workload.changes)
        topics.expect_every_change()
        return usage

    rehearsal = _Topics(kafka, workload, "rehearsal")
    with _worker_arguments(kafka, workload, rehearsal.prefix, more) as arguments:
        worker.rehearse(*arguments, run=lambda command: _run_worker(command, rehearsal, 1))
    return run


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
def _worker_arguments(
    kafka: Kafka, workload: Workload, prefix: str, more: Settings
) -> Iterator[list[Path]]:
    folder = workload.shop.directory
    offsets = folder / f"{prefix}.offsets"
    worker = _WORKER | {"bootstrap.servers": kafka.address, "offset.storage.file.filename": offsets}
    with workload.slot_copy() as slot:
        connector = connector_properties(workload.shop, slot, "no_data") | {"topic.prefix": prefix}
        yield [
            write_properties(folder / "worker.properties", worker | more),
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


def _expect_same_records(kafka: Kafka, workload: Workload, read: Callable[[bytes], object]) -> None:
    """Compare the first lap's topics."""
    for table in workload.shop.tables:
        topics = kafka.messages(f"ours0.{table}"), kafka.messages(f"peer0.{table}")
        for mine, theirs in zip(*topics, strict=True):
            for ours, peers in ((mine.key(), theirs.key()), (mine.value(), theirs.value())):
                if ours != peers and read(ours) != read(peers):
                    sys.exit(
                        f"Record {mine.offset()} of {table} differs.\nOurs: {ours}\nPeer: {peers}"
                    )
