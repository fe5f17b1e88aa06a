"""What a lake costs as its tables grow larger, and more."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import ROWTAILOR, Bench, Usage, timed
from benchmarks.orders import empty_shop, write_spec
from benchmarks.report import Row, memory_row, peak_row, speed_row

PARTS = ("commit", "tables")

_UPDATES, _TABLES = 1000, 200


def measure(bench: Bench) -> Iterator[Row]:
    if bench.wants("commit"):
        yield from _commit(bench)
    if bench.wants("tables"):
        yield from _many_tables(bench)


def _many_tables(bench: Bench) -> Iterator[Row]:
    """The changes take turns among the tables, so that all of them are buffered at once."""
    with empty_shop(bench) as shop:
        names = [f"t{number}" for number in range(_TABLES)]
        for name in names:
            shop.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, note text, at timestamptz)")
        source, commands = shop.source | {"tables": ["public.t*"]}, {}
        for kind in ("parquet", "iceberg"):
            spec, sink = bench.directory / f"{kind}.yaml", {"type": kind, "path": kind}
            write_spec(spec, name=kind, transforms=[], source=source, sink=sink)
            timed(commands.setdefault(kind, [ROWTAILOR, "run", spec, "--until-caught-up"]))
        rows = bench.size(5000)
        for start in range(0, rows, 100):
            values = f"id, md5(id::text), now() FROM generate_series({start}, {start + 99}) id"
            shop.execute(";".join(f"INSERT INTO {name} SELECT {values}" for name in names))
        for kind, command in commands.items():
            title = f"{rows:,} inserts into each of {_TABLES} tables, to {kind}"
            yield peak_row(title, timed(command), 500)


def _commit(bench: Bench) -> Iterator[Row]:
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
