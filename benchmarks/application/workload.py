"""The application's tables and transactions, and the log that they leave."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.harness import ROWTAILOR, Usage, timed
from benchmarks.orders import INSERT_ORDERS, PUBLICATION, TABLE, Shop, write_spec

TRANSACTIONS = 200_000
CHANGES_PER_TRANSACTION = 5
STOCK_ROWS = 5000
MASTER_SLOT = "master"

CREATE_OTHER_TABLES = """
CREATE TABLE items (
    id bigint PRIMARY KEY,
    order_id bigint NOT NULL,
    product_id int NOT NULL,
    quantity int NOT NULL,
    price numeric(12, 2) NOT NULL
);
CREATE TABLE stock (
    id int PRIMARY KEY,
    name text NOT NULL,
    quantity int NOT NULL,
    updated_at timestamptz NOT NULL
)
"""
_FILL_STOCK = f"""
INSERT INTO stock
SELECT n, 'Product ' || n, 1000000, '2026-01-01 00:00Z' FROM generate_series(1, {STOCK_ROWS}) AS n
"""
# The first order has no earlier one, so it updates itself.
_CREATE_PROCEDURE = f"""
CREATE PROCEDURE place_order(placed bigint) LANGUAGE plpgsql AS $$
DECLARE
    product int := 1 + mod(placed * 7919, {STOCK_ROWS});
    earlier bigint := 1 + mod(abs(hashint8(placed)::bigint), greatest(placed - 1, 1));
    placed_at timestamp := timestamp '2026-01-02' + placed * interval '1.234567 s';
BEGIN
    {INSERT_ORDERS % ("placed", "placed")};
    INSERT INTO items VALUES
        (2 * placed - 1, placed, product, 1 + mod(placed, 3), mod(placed * 31, 20000) / 100.0),
        (2 * placed, placed, 1 + mod(product, {STOCK_ROWS}), 1, mod(placed * 37, 20000) / 100.0);
    UPDATE stock SET quantity = quantity - 1, updated_at = placed_at WHERE id = product;
    UPDATE orders SET status = 'shipped', updated_at = placed_at WHERE id = earlier;
END $$
"""


def with_application_tables(shop: Shop) -> Shop:
    shop.execute(CREATE_OTHER_TABLES)
    shop.execute(_CREATE_PROCEDURE)
    shop.execute(f"ALTER PUBLICATION {PUBLICATION} ADD TABLE items, stock")
    return replace(shop, tables=(TABLE, "public.items", "public.stock"))


@dataclass(frozen=True)
class Workload:
    """One log, which every contender reads through its own copy of the master slot."""

    shop: Shop
    transactions: int

    @property
    def changes_by_table(self) -> dict[str, dict[str, int]]:
        """How many inserts (`c`) and updates (`u`) each table has in the log."""
        return {
            "orders": {"c": self.transactions, "u": self.transactions},
            "items": {"c": 2 * self.transactions},
            "stock": {"c": STOCK_ROWS, "u": self.transactions},
        }

    @property
    def changes(self) -> int:
        return STOCK_ROWS + CHANGES_PER_TRANSACTION * self.transactions

    def fill(self) -> None:
        self.shop.create_slot(MASTER_SLOT)
        # The stock's rows are in the log too, so that a mirror can start empty, with no snapshot.
        self.shop.execute(_FILL_STOCK)
        self.shop.execute(f"""
            DO $$ BEGIN FOR placed IN 1..{self.transactions} LOOP
                CALL place_order(placed); COMMIT;
            END LOOP; END $$
        """)
        # Otherwise the first contender pays for the server's housekeeping.
        self.shop.execute("VACUUM ANALYZE")
        self.shop.execute("CHECKPOINT")

    @contextmanager
    def slot_copy(self) -> Iterator[str]:
        slot = f"copy_{uuid4().hex}"
        self.shop.execute(f"SELECT pg_copy_logical_replication_slot('{MASTER_SLOT}', '{slot}')")
        yield slot
        # The server may not have noticed yet that the reader has gone.
        of_slot = f"FROM pg_replication_slots WHERE slot_name = '{slot}'"
        self.shop.execute(f"SELECT pg_terminate_backend(active_pid, 60000) {of_slot}")
        self.shop.execute(f"SELECT pg_drop_replication_slot(slot_name) {of_slot}")

    def write_spec(self, slot: str, **sections: Any) -> Path:
        """A spec in a folder of its own, so that it starts with no stored state."""
        folder = Path(tempfile.mkdtemp(dir=self.shop.directory))
        reading = {"slot": slot, "publication": PUBLICATION, "snapshot": "never"}
        return write_spec(folder / "spec.yaml", source=self.shop.source | reading, **sections)

    def run_rowtailor(self, **sections: Any) -> Usage:
        with self.slot_copy() as slot:
            return timed([ROWTAILOR, "run", self.write_spec(slot, **sections), "--until-caught-up"])
