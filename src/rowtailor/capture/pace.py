"""How large a snapshot's chunks are, and when the next one may be read."""

import time

MOST_ROWS = 20_000
"""A kill repeats at most one chunk."""
_FEWEST_ROWS = 500
TARGET_S = 0.3
"""The stream waits while a chunk is delivered."""
_GROWTH = 4
_MOST_CREDIT_S = 0.2


class Pace:
    def __init__(self, rows_per_second: int | None) -> None:
        self.rows_per_second = rows_per_second
        self._rows = 2 * _FEWEST_ROWS
        self._due_at = time.monotonic()

    @property
    def most_rows(self) -> int:
        allowed = int(self.rows_per_second * TARGET_S) if self.rows_per_second else MOST_ROWS
        return max(min(self._rows, allowed, MOST_ROWS), 1)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def count(self, rows: int, delivery_s: float) -> None:
        # The time of a few rows is mostly that of the flush, and says little about a full chunk.
        if delivery_s > TARGET_S or rows >= self._rows / _GROWTH:
            fitting = int(rows * TARGET_S / max(delivery_s, 1e-6))
            self._rows = max(min(fitting, self._rows * _GROWTH, MOST_ROWS), _FEWEST_ROWS)
        if self.rows_per_second:
            start = max(self._due_at, time.monotonic() - delivery_s - _MOST_CREDIT_S)
            self._due_at = start + rows / self.rows_per_second
