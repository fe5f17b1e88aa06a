"""`rowtailor apply` against Kafka Connect's converter and transforms."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmarks.engine import CONNECT_JARS, Engine
from benchmarks.harness import ROWTAILOR, Bench, Usage, expect_lines, expect_same_json_lines, timed
from benchmarks.orders import empty_shop, write_spec
from benchmarks.peers import JavaPeer
from benchmarks.report import Row, speed_row

EVENTS = 250_000
_FLAGS = ["-XX:+UseSerialGC"]


def record_events(bench: Bench, events: int) -> Path:
    """Have Debezium itself write the input: 70% inserts, 25% updates and 5% deletes.

    Each delete is followed by its tombstone, which is not counted.
    """
    updates, deletes = events // 4, events // 20
    path = bench.directory / f"{events}-events.jsonl"
    with empty_shop(bench) as shop:
        engine = Engine(shop)
        shop.create_slot("recording")
        shop.load(events - updates - deletes)
        shop.execute(f"UPDATE orders SET status = 'shipped' WHERE id <= {updates}")
        shop.execute(f"DELETE FROM orders WHERE id <= {deletes}")
        engine.save("recording", events + deletes, path)
    return path


def apply_spec(source: Path, output: Path) -> Usage:
    return timed([ROWTAILOR, "apply", write_spec(source.with_name("spec.yaml")), source], output)


def _first_lines(source: Path, count: int) -> Path:
    sample = source.with_name("sample.jsonl")
    with source.open("rb") as lines:
        sample.write_bytes(b"".join(islice(lines, count)))
    return sample


def measure(bench: Bench) -> Iterator[Row]:
    events = bench.size(EVENTS)
    source = record_events(bench, events)
    java = JavaPeer("Transforms", CONNECT_JARS, _FLAGS, bench.directory)
    java.rehearse(_first_lines(source, 100))
    our_output, peer_output = bench.directory / "ours.jsonl", bench.directory / "peer.jsonl"
    ours, peer = bench.race(
        rowtailor=lambda _: apply_spec(source, our_output),
        connect=lambda _: timed(java.command(source), peer_output),
    )
    expect_lines(our_output, events)
    expect_same_json_lines(our_output, peer_output)
    yield speed_row(f"apply, {events:,} events", ours, "Kafka Connect", peer, at_least=5)
