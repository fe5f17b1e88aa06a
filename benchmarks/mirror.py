"""A snapshot into a PostgreSQL mirror, against one `psql` piping COPY into another."""

import shlex
from collections.abc import Iterator

from benchmarks.application.mirrors import MIRROR_SETTINGS, expect_same_rows
from benchmarks.harness import ROWTAILOR, Bench, Command, Usage, timed
from benchmarks.orders import CREATE_ORDERS, TABLE, empty_shop, login_of, psql, write_spec
from benchmarks.report import Row, peak_row, speed_row
from rowtailor.demo.postgres import throwaway_postgres

ROWS = 1_000_000


def measure(bench: Bench) -> Iterator[Row]:
    rows = bench.size(ROWS)
    with empty_shop(bench) as shop, throwaway_postgres(MIRROR_SETTINGS) as mirror:
        shop.load(rows, per_transaction=10_000)

        def load(command: Command, preparation: str = "") -> Usage:
            with mirror.connect() as connection:
                connection.execute(
                    f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {preparation}"
                )
                connection.execute("CHECKPOINT")
            usage = timed(command)
            expect_same_rows(shop.server, mirror, "postgres", shop.tables)
            return usage

        def snapshot(lap: int) -> Usage:
            (folder := bench.directory / f"lap{lap}").mkdir()
            sink = {"type": "table", "dialect": "postgresql", "database": "postgres"}
            spec = write_spec(
                folder / "spec.yaml",
                environment=folder.name,
                source=shop.source,
                transforms=[],
                sink=sink | login_of(mirror),
            )
            return load([ROWTAILOR, "run", spec, "--until-caught-up"])

        ends = (
            psql(shop.server, f"COPY {TABLE} TO STDOUT"),
            psql(mirror, f"COPY {TABLE} FROM STDIN"),
        )
        pipe = " | ".join(shlex.join(map(str, end)) for end in ends)
        ours, peer = bench.race(
            rowtailor=snapshot, copy=lambda _: load(["sh", "-c", pipe], CREATE_ORDERS)
        )
    title = f"snapshot of {rows:,} rows to a PostgreSQL mirror"
    yield speed_row(title, ours, "COPY", peer)
    yield peak_row(title, ours)
