"""`rowtailor run` to a file on each engine, against Debezium's engine delivering nothing."""

from collections.abc import Iterator

from benchmarks.engine import Engine
from benchmarks.harness import Bench, Usage
from benchmarks.orders import empty_shop
from benchmarks.report import Row, peak_row, speed_row

ROWS = 1_000_000


def measure(bench: Bench) -> Iterator[Row]:
    rows = bench.size(ROWS)
    with empty_shop(bench) as shop:
        peer = Engine(shop)
        peer.rehearse()

        def capture(engine: str, slot: str, rows: int = rows) -> Usage:
            return shop.capture(f"{engine}_{slot}", rows, engine=engine)

        # Every slot is made before the load, so that all laps read the same log.
        for lap in range(bench.repeats):
            capture("native", f"stream{lap}", rows=0)
            capture("debezium", f"stream{lap}", rows=0)
            shop.create_slot(f"stream{lap}")
            shop.create_slot(f"bare{lap}")
        shop.load(rows)

        for work, run_peer, read_undecoded, embedded_target in (
            ("stream", peer.stream, lambda lap: shop.receive_undecoded(f"bare{lap}"), 0.8),
            ("snapshot", peer.snapshot, lambda _: shop.copy_undecoded(), 0.7),
        ):
            native, embedded, theirs, bare = bench.race(
                native=lambda lap, work=work: capture("native", f"{work}{lap}"),
                embedded=lambda lap, work=work: capture("debezium", f"{work}{lap}"),
                peer=lambda lap, work=work, run=run_peer: run(f"{work}{lap}", rows),
                undecoded=read_undecoded,
            )
            title = f"{work} of {rows:,} rows"
            yield speed_row(f"run, native, {title}", native, "Debezium", theirs, at_least=3)
            yield speed_row(
                f"run, debezium, {title}", embedded, "Debezium", theirs, embedded_target
            )
            yield speed_row(f"{title}, not decoded", bare, "Debezium", theirs)
            yield peak_row(f"native, {title}", native)
