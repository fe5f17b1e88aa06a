"""How far the snapshot of a table has come."""

import logging
import time

from rowtailor.connectors.postgres.catalog import Table

log = logging.getLogger(__name__)

_INTERVAL_S = 5


class SnapshotProgress:
    def __init__(self, table: Table) -> None:
        self.rows = 0
        self._table = table
        self._due_at = time.monotonic() + _INTERVAL_S

    def count(self, rows: int) -> None:
        self.rows += rows
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _INTERVAL_S
            expected = self._table.estimated_rows
            share = (
                f" of about {expected:,} ({self.rows / expected:.0%})"
                if expected > self.rows
                else ""
            )
            log.info("Snapshot of %s: %s rows%s.", self._table.name, f"{self.rows:,}", share)
