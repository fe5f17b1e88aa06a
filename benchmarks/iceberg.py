"""Whether the cost of an Iceberg commit follows the size of the change, and not of the table."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import ROWTAILOR, Bench, Usage, timed
from benchmarks.orders import empty_shop, write_spec
from benchmarks.report import Row, memory_row, speed_row

_UPDATES = 1000


def measure(bench: Bench) -> Iterator[Row]:
    sizes = {"small": bench.size(1_000_000), "large": bench.size(10_000_000)}
    with empty_shop(bench) as shop:

        def run(table: str) -> Usage:
            return timed([ROWTAILOR, "run", bench.directory / f"{table}.yaml", "--until-caught-up"])

        def update(table: str, lap: int) -> Usage:
            step = max(sizes[table] // _UPDATES, 1)
            ids = f"SELECT generate_series({lap + 1}, {sizes[table]}, {step})"
            shop.execute(f"UPDATE {table} SET note = 'changed' WHERE id IN ({ids})")
            return run(table)

        for table, rows in sizes.items():
            values = f"id, md5(id::text) AS note FROM generate_series(1, {rows}) id"
            shop.execute(f"CREATE TABLE {table} AS SELECT {values}")
            shop.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        shop.execute("VACUUM ANALYZE")
        shop.execute("CHECKPOINT")
        snapshots = {}
        for table in sizes:
            source = shop.source | {"tables": [f"public.{table}"]}
            sink = {"type": "iceberg", "path": "lake"}
            write_spec(
                bench.directory / f"{table}.yaml",
                name=table,
                transforms=[],
                source=source,
                sink=sink,
            )
            snapshots[table] = run(table)
        small, large = bench.race(**{table: partial(update, table) for table in sizes})
    work, peer = f"an Iceberg table of {sizes['large']:,} rows", f"One of {sizes['small']:,}"
    yield speed_row(f"{_UPDATES:,} updates to {work}", large, peer, small, at_least=0.5)
    yield memory_row(f"the snapshot of {work}", snapshots["large"], peer, snapshots["small"], 1.25)
