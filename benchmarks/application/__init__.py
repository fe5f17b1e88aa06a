"""An application's traffic: small transactions that mix tables, inserts and updates."""

from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.application import files, kafka, lakes, latency, state
from benchmarks.application.mirrors import mirror_server
from benchmarks.application.workload import TRANSACTIONS, Workload, with_application_tables
from benchmarks.engine import Engine
from benchmarks.harness import Bench, Usage
from benchmarks.orders import empty_shop
from benchmarks.report import MOST_MIB, Row, peak_row, speed_row

PARTS = (
    *("file", "template", "mirror", "history", "sinks", "parquet", "iceberg"),
    *("kafka", "avro", "state", "latency"),
)

# These parts share one race, so that they share their peers' runs: the title, peer and target.
_RACED = {
    "file": ("to a file", "pg_recvlogical", 0.9),
    "template": ("to a file, with a cast and a template", "pg_recvlogical", 0.8),
    "mirror": ("to a PostgreSQL mirror", "CREATE SUBSCRIPTION", 0.6),
    "history": ("to PostgreSQL with `mode: history`", "mirror", 0.6),
    "sinks": ("to three files", "file", 0.5),
    "parquet": ("to Parquet", "file", 1),
    "iceberg": ("to Iceberg", "file", 0.6),
}
_MOST_MIB = {"parquet": 500, "iceberg": 500}


def measure(bench: Bench) -> Iterator[Row]:
    with empty_shop(bench) as shop:
        shop = with_application_tables(shop)
        engine = Engine(shop)
        engine.rehearse()
        workload = Workload(shop, bench.size(TRANSACTIONS))
        workload.fill()
        if parts := list(filter(bench.wants, _RACED)):
            yield from _race(bench, workload, engine, parts)
        if bench.wants("kafka"):
            ours, peer = kafka.race(bench, workload)
            title = f"{workload.transactions:,} transactions to Kafka"
            yield speed_row(title, ours, "Debezium in Kafka Connect", peer, at_least=3)
            yield peak_row(title, ours)
        if bench.wants("avro"):
            ours, as_json, peer = kafka.race_avro(bench, workload)
            title = f"{workload.transactions:,} transactions to Kafka in Avro"
            yield speed_row(title, ours, "Rowtailor in JSON with schemas", as_json, at_least=1)
            yield speed_row(title, ours, "Debezium in Kafka Connect", peer, at_least=2)
            yield peak_row(title, ours)
        if bench.wants("state"):
            yield from state.measure(bench, workload)
        # This comes last, because it adds transactions to the log.
        if bench.wants("latency"):
            yield from latency.measure(bench, workload)


def _race(bench: Bench, workload: Workload, engine: Engine, parts: list[str]) -> Iterator[Row]:
    def receive_undecoded(_: int) -> Usage:
        with workload.slot_copy() as slot:
            return workload.shop.receive_undecoded(slot)

    def run_engine(_: int) -> Usage:
        with workload.slot_copy() as slot:
            return engine.stream(slot, workload.changes)

    with ExitStack() as stack:
        has_mirror = not {"mirror", "history"}.isdisjoint(parts)
        mirrors = stack.enter_context(mirror_server(workload)) if has_mirror else None
        contenders = {
            "file": lambda _: files.run(workload, has_template=False),
            "template": lambda _: files.run(workload, has_template=True),
            "sinks": lambda _: files.run_three(workload),
            "parquet": lambda _: lakes.run_parquet(workload),
            "iceberg": lambda _: lakes.run_iceberg(workload),
            "pg_recvlogical": receive_undecoded,
            "mirror": lambda _: mirrors.run_rowtailor(),
            "history": lambda _: mirrors.run_history(),
            "CREATE SUBSCRIPTION": lambda _: mirrors.run_subscription(),
            "Debezium": run_engine,
        }
        needed = {*parts, *(_RACED[part][1] for part in parts), "Debezium"}
        entered = {name: run for name, run in contenders.items() if name in needed}
        usages = dict(zip(entered, bench.race(**entered), strict=True))
    for part in parts:
        sink, peer, target = _RACED[part]
        title = f"{workload.transactions:,} transactions {sink}"
        yield speed_row(title, usages[part], peer, usages[peer], at_least=target)
        yield speed_row(title, usages[part], "Debezium", usages["Debezium"])
        yield peak_row(title, usages[part], _MOST_MIB.get(part, MOST_MIB))
