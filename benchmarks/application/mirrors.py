"""The workload into a second PostgreSQL server, by Rowtailor and by a subscription."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from psycopg.sql import quote

from benchmarks.application.workload import CREATE_OTHER_TABLES, Workload
from benchmarks.harness import Usage, peak_mib_of, wait_for
from benchmarks.orders import CREATE_ORDERS, PUBLICATION, SERVER_SETTINGS, conninfo_of, login_of
from rowtailor.demo.postgres import Postgres, throwaway_postgres

MIRROR_SETTINGS = SERVER_SETTINGS | {
    "wal_level": "replica",
    "shared_buffers": "512MB",
    "max_wal_size": "8GB",
    # By default the server starts a subscription's worker at most once in five seconds.
    "wal_retrieve_retry_interval": "10ms",
}
_DATABASE = "mirror"
_LEAVE_CURRENT_ROWS = """
DELETE FROM {0} WHERE _valid_to IS NOT NULL;
ALTER TABLE {0} DROP _valid_from, DROP _valid_to, DROP _rowtailor_stamp
"""


@dataclass(frozen=True)
class Mirrors:
    workload: Workload
    server: Postgres

    def run_rowtailor(self, **sections: Any) -> Usage:
        with self._checked_database():
            return self._run("current", **sections)

    def run_history(self) -> Usage:
        with self._checked_database(), self.server.connect(_DATABASE) as mirror:
            usage = self._run("history")
            for table, changes in self.workload.changes_by_table.items():
                ((versions,),) = mirror.execute(f"SELECT count(*) FROM {table}")
                # The first order is inserted and updated in one transaction.
                if versions != (wanted := sum(changes.values()) - (table == "orders")):
                    sys.exit(f"The history of {table} has {versions:,} versions, not {wanted:,}.")
                mirror.execute(_LEAVE_CURRENT_ROWS.format(table))
        return usage

    def _run(self, mode: str, **sections: Any) -> Usage:
        sink = {"type": "table", "dialect": "postgresql", "database": _DATABASE, "mode": mode}
        sink |= login_of(self.server)
        return self.workload.run_rowtailor(transforms=[], sink=sink, **sections)

    def run_subscription(self) -> Usage:
        """From CREATE SUBSCRIPTION until the last transaction can be read in the mirror."""
        source = quote(conninfo_of(self.workload.shop.server))
        last_order = f"SELECT 1 FROM orders WHERE id = {self.workload.transactions}"
        with (
            self._checked_database(),
            self.workload.slot_copy() as slot,
            self.server.connect(_DATABASE) as mirror,
        ):
            mirror.execute(f"{CREATE_ORDERS}; {CREATE_OTHER_TABLES}")
            began = time.perf_counter()
            mirror.execute(f"""
                CREATE SUBSCRIPTION peer CONNECTION {source} PUBLICATION {PUBLICATION} WITH (
                    slot_name = '{slot}', create_slot = false, copy_data = false,
                    binary = true, synchronous_commit = off
                )
            """)
            wait_for(lambda: mirror.execute(last_order).fetchone(), "the subscription's last row")
            seconds = time.perf_counter() - began
            ((worker,),) = mirror.execute("SELECT pid FROM pg_stat_subscription")
            usage = Usage(seconds, peak_mib_of(worker))
            mirror.execute("DROP SUBSCRIPTION peer")
        return usage

    @contextmanager
    def _checked_database(self) -> Iterator[None]:
        """An empty database, which must equal the source at the end of the block."""
        shop = self.workload.shop
        with self.server.connect() as connection:
            connection.execute(f"CREATE DATABASE {_DATABASE}")
            connection.execute("CHECKPOINT")
            yield
            expect_same_rows(shop.server, self.server, _DATABASE, shop.tables)
            connection.execute(f"DROP DATABASE {_DATABASE} WITH (FORCE)")


def expect_same_rows(
    source: Postgres, mirror: Postgres, database: str, tables: tuple[str, ...]
) -> None:
    with source.connect() as original, mirror.connect(database) as copy:
        for table in tables:
            digest = f"SELECT count(*), md5(string_agg(t::text, '' ORDER BY id)) FROM {table} t"
            wanted, found = (side.execute(digest).fetchone() for side in (original, copy))
            if found != wanted:
                sys.exit(
                    f"The mirror's {found[0]:,} rows of {table} differ from "
                    f"the source's {wanted[0]:,}."
                )


@contextmanager
def mirror_server(workload: Workload) -> Iterator[Mirrors]:
    """A server apart from the source, so that a mirror's writes do not lengthen the log."""
    with throwaway_postgres(MIRROR_SETTINGS) as server:
        yield Mirrors(workload, server)
