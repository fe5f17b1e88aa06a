"""A first copy into a PostgreSQL mirror, and `verify` of that mirror."""

import json
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from psycopg.sql import quote

from benchmarks.application.mirrors import MIRROR_SETTINGS, expect_same_rows
from benchmarks.harness import ROWTAILOR, Bench, Usage, peak_mib_of, timed, wait_for
from benchmarks.orders import (
    CREATE_ORDERS,
    PUBLICATION,
    TABLE,
    Shop,
    conninfo_of,
    empty_shop,
    login_of,
    write_spec,
)
from benchmarks.report import Row, peak_row, speed_row
from rowtailor.demo.postgres import Postgres, throwaway_postgres

PARTS = ("snapshot", "verify", "tables")
ROWS = 1_000_000
TABLES = 2_000
ROWS_PER_TABLE = 10

_HASHED_EMAIL = {"mask": {f"{TABLE}.email": "hash"}, "salt": "pepper"}


@dataclass(frozen=True)
class Copying:
    """The source, and a second server whose `postgres` database is the mirror."""

    shop: Shop
    mirror: Postgres

    @contextmanager
    def pipeline(self, **sections: Any) -> Iterator[Path]:
        """The spec of a pipeline that has never run, into an empty mirror."""
        self._empty_mirror()
        sink = {"type": "table", "dialect": "postgresql", "database": "postgres"}
        spec = write_spec(
            self.shop.directory / "spec.yaml",
            source=self.shop.source,
            transforms=[],
            sink=sink | login_of(self.mirror),
            **sections,
        )
        yield spec
        timed([ROWTAILOR, "reset", spec, "--yes"])

    def snapshot(self, **sections: Any) -> Usage:
        with self.pipeline(**sections) as spec:
            return _run(spec)

    def subscribe(self) -> Usage:
        """From CREATE SUBSCRIPTION until its copy is committed, into a table that is there."""
        self._empty_mirror(CREATE_ORDERS)
        source = quote(conninfo_of(self.shop.server))
        is_copied = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate IN ('f', 's', 'r')"
        is_ready = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'"
        worker = "SELECT pid FROM pg_stat_subscription WHERE relid IS NULL AND pid IS NOT NULL"
        with self.mirror.connect() as mirror:
            began = time.perf_counter()
            # Before version 16, `binary` does not apply to the first copy.
            mirror.execute(f"""
                CREATE SUBSCRIPTION peer CONNECTION {source} PUBLICATION {PUBLICATION}
                WITH (copy_data = true, binary = true, synchronous_commit = off)
            """)
            wait_for(lambda: mirror.execute(is_copied).fetchone(), "the subscription's copy")
            seconds = time.perf_counter() - began
            wait_for(lambda: mirror.execute(is_ready).fetchone(), "the subscription's stream")
            ((pid,),) = mirror.execute(worker)
            usage = Usage(seconds, peak_mib_of(pid))
            mirror.execute("DROP SUBSCRIPTION peer")
        return usage

    def dump(self) -> Usage:
        self._empty_mirror()
        programs, quietly = self.mirror.bin_dir, ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
        ends = (
            [programs / "pg_dump", "--no-publications", conninfo_of(self.shop.server)],
            [programs / "psql", *quietly, "--single-transaction", "-f-", conninfo_of(self.mirror)],
        )
        pipe = " | ".join(shlex.join(map(str, end)) for end in ends)
        return timed(["bash", "-o", "pipefail", "-c", pipe])

    def checked(self, usage: Usage, tables: tuple[str, ...] = (TABLE,)) -> Usage:
        expect_same_rows(self.shop.server, self.mirror, "postgres", tables)
        return usage

    def _empty_mirror(self, preparation: str = "") -> None:
        with self.mirror.connect("template1") as connection:
            connection.execute("DROP DATABASE postgres WITH (FORCE)")
            connection.execute("CREATE DATABASE postgres TEMPLATE template0")
        with self.mirror.connect() as connection:
            connection.execute(preparation)
            connection.execute("CHECKPOINT")


def measure(bench: Bench) -> Iterator[Row]:
    # One transaction of the peer's makes all the small tables, and holds a lock on each.
    settings = MIRROR_SETTINGS | {"max_locks_per_transaction": "512"}
    with empty_shop(bench) as shop, throwaway_postgres(settings) as mirror:
        copying, rows = Copying(shop, mirror), bench.size(ROWS)
        if bench.wants("snapshot") or bench.wants("verify"):
            shop.load(rows, per_transaction=10_000)
        if bench.wants("snapshot"):
            yield from _snapshot(bench, copying, rows)
        if bench.wants("verify"):
            yield _verify(bench, copying, rows, "with no step", at_least=3)
            yield _verify(bench, copying, rows, "with a hash", at_least=1, columns=_HASHED_EMAIL)
        if bench.wants("tables"):
            shop.execute("DROP TABLE orders")
            yield from _small_tables(bench, Copying(replace(shop, tables=("public.*",)), mirror))


def _run(spec: Path) -> Usage:
    return timed([ROWTAILOR, "run", spec, "--until-caught-up"])


def _snapshot(bench: Bench, copying: Copying, rows: int) -> Iterator[Row]:
    ours, peer = bench.race(
        rowtailor=lambda _: copying.checked(copying.snapshot()),
        subscription=lambda _: copying.checked(copying.subscribe()),
    )
    title = f"snapshot of {rows:,} rows to a PostgreSQL mirror"
    yield speed_row(title, ours, "CREATE SUBSCRIPTION", peer, at_least=0.6)
    yield peak_row(title, ours)


def _verify(
    bench: Bench, copying: Copying, rows: int, kind: str, at_least: float, **sections: Any
) -> Row:
    def verify(_: int) -> Usage:
        report = bench.directory / "verify.json"
        with copying.pipeline(**sections) as spec:
            _run(spec)
            usage = timed([ROWTAILOR, "verify", spec, "--json"], report)  # A difference fails it.
        (table,) = json.loads(report.read_text())["tables"]
        if table["rows"] != rows:
            sys.exit(f"`verify` compared {table['rows']:,} rows of {rows:,}.")
        return usage

    ours, peer = bench.race(verify=verify, snapshot=lambda _: copying.snapshot(**sections))
    return speed_row(f"verify of {rows:,} rows, {kind}", ours, "our snapshot", peer, at_least)


def _small_tables(bench: Bench, copying: Copying) -> Iterator[Row]:
    tables = tuple(f"small_{number}" for number in range(bench.size(TABLES)))
    with copying.shop.server.connect() as connection:
        for table in tables:
            connection.execute(f"""
                CREATE TABLE {table} (id int PRIMARY KEY, label text, at timestamptz);
                INSERT INTO {table} SELECT n, 'row ' || n, now()
                FROM generate_series(1, {ROWS_PER_TABLE}) AS n
            """)
        connection.execute("VACUUM ANALYZE")
    ours, peer = bench.race(
        rowtailor=lambda _: copying.checked(copying.snapshot(), tables),
        pg_dump=lambda _: copying.checked(copying.dump(), tables),
    )
    title = f"{len(tables):,} tables of {ROWS_PER_TABLE} rows to a PostgreSQL mirror"
    yield speed_row(title, ours, "pg_dump piped to psql", peer)
    yield peak_row(title, ours)
