"""The workload: a table of orders, and the spec that shapes it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from benchmarks.harness import ROWTAILOR, Bench, Command, Usage, expect_lines, timed, wait_for
from rowtailor.demo.postgres import Postgres, throwaway_postgres

NAME = "shop"
TABLE = "public.orders"
PUBLICATION = "peer"
SERVER_SETTINGS = {"fsync": "off", "autovacuum": "off"}
TRANSFORMS = [
    {"type": "Shape", "as": "row", "metadata": ["op", "table"]},
    {"type": "RenameFields", "fields": {"email": "contact"}},
    {"type": "AddFields", "fields": [{"path": ["pipeline"], "value": NAME}]},
]

CREATE_ORDERS = """
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id int NOT NULL,
    email text NOT NULL,
    status text NOT NULL,
    note text,
    quantity int NOT NULL,
    total numeric(12, 2) NOT NULL,
    token uuid NOT NULL,
    ship_on date,
    created_at timestamptz NOT NULL,
    updated_at timestamp NOT NULL,
    is_gift boolean NOT NULL
)
"""
INSERT_ORDERS = """
INSERT INTO orders
SELECT n, mod(n * 7919, 50000), 'customer' || mod(n * 7919, 50000) || '@example.com',
    (ARRAY['new', 'paid', 'shipped', 'returned'])[1 + mod(n, 4)],
    CASE WHEN mod(n, 3) > 0 THEN 'Leave it at the café, door ' || mod(n, 97) END,
    1 + mod(n, 9), mod(n * 104729, 10000000) / 100.0, md5(n::text)::uuid,
    date '2026-01-01' + mod(n, 365)::int,
    timestamptz '2026-01-01 00:00Z' + n * interval '1.234567 s',
    timestamp '2026-01-02' + n * interval '1.234567 s', mod(n, 11) = 0
FROM generate_series(%s::bigint, %s::bigint) AS n
"""


def write_spec(path: Path, **sections: Any) -> Path:
    path.write_text(json.dumps({"version": 1, "name": NAME, "transforms": TRANSFORMS, **sections}))
    return path


def login_of(server: Postgres) -> dict[str, Any]:
    return {key: getattr(server, key) for key in ("host", "port", "user", "password")}


def conninfo_of(server: Postgres) -> str:
    return make_conninfo(dbname="postgres", **login_of(server))


def psql(server: Postgres, sql: str) -> Command:
    return [server.bin_dir / "psql", "--no-psqlrc", conninfo_of(server), "--command", sql]


@dataclass(frozen=True)
class Shop:
    """A server of its own, with the orders table."""

    server: Postgres
    directory: Path
    tables: tuple[str, ...] = (TABLE,)

    def execute(self, sql: str) -> None:
        with self.server.connect() as connection:
            connection.execute(sql)

    def value_of(self, sql: str) -> Any:
        with self.server.connect() as connection:
            ((value,),) = connection.execute(sql)
        return value

    def create_slot(self, slot: str) -> None:
        self.execute(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")

    def insert(self, connection: Any, first: int, last: int) -> None:
        connection.execute(INSERT_ORDERS, (first, last))

    def load(self, rows: int, per_transaction: int = 100) -> None:
        with self.server.connect() as connection:
            last = f"least(low + {per_transaction - 1}, {rows})"
            connection.execute(f"""
                DO $$ BEGIN FOR low IN 1..{rows} BY {per_transaction} LOOP
                    {INSERT_ORDERS % ("low", last)}; COMMIT;
                END LOOP; END $$
            """)
        # Otherwise the first contender pays for the server's housekeeping.
        self.execute("VACUUM ANALYZE orders")
        self.execute("CHECKPOINT")

    @property
    def source(self) -> dict[str, Any]:
        """A spec's `source`."""
        captured = {"type": "postgres", "database": "postgres", "tables": list(self.tables)}
        return captured | login_of(self.server)

    def capture(
        self,
        environment: str,
        rows: int,
        *options: str | Path,
        transforms: list[Any] = TRANSFORMS,
        **source: Any,
    ) -> Usage:
        """`rowtailor run` to a file, which must get `rows` events. An environment has one slot."""
        folder = self.directory / f"{self.server.port}-{environment}"
        folder.mkdir(exist_ok=True)
        output = folder / "orders.jsonl"
        output.write_bytes(b"")
        spec = write_spec(
            folder / "spec.yaml",
            environment=environment,
            source=self.source | source,
            transforms=transforms,
            sink={"type": "file", "path": output.name},
        )
        usage = timed([ROWTAILOR, "run", spec, "--until-caught-up", *options])
        expect_lines(output, rows)
        output.unlink()
        return usage

    def receive_undecoded(self, slot: str) -> Usage:
        """`pg_recvlogical` reads the slot to the end of the log, and throws the messages away."""
        end = self.value_of("SELECT pg_current_wal_flush_lsn()::text")
        program = self.server.bin_dir / "pg_recvlogical"
        reading = ["--dbname", conninfo_of(self.server), "--slot", slot, "--endpos", end]
        options = ["--option=proto_version=1", f"--option=publication_names={PUBLICATION}"]
        output = [f"--file={os.devnull}", "--fsync-interval=0"]
        usage = timed([program, "--start", "--no-loop", *reading, *options, *output])
        has_reached_end = f"""
            SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots
            WHERE slot_name = '{slot}'
        """
        wait_for(lambda: self.value_of(has_reached_end), "pg_recvlogical's last position")
        return usage

    def copy_undecoded(self) -> Usage:
        return timed(psql(self.server, f"COPY {TABLE} TO STDOUT"))


@contextmanager
def empty_shop(bench: Bench) -> Iterator[Shop]:
    with throwaway_postgres(SERVER_SETTINGS) as server:
        shop = Shop(server, bench.directory)
        shop.execute(CREATE_ORDERS)
        shop.execute(f"CREATE PUBLICATION {PUBLICATION} FOR TABLE {TABLE}")
        yield shop
