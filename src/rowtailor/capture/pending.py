"""Batches that end where a transaction ends."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from rowtailor.events.batch import Batch, RecordBatch, coalesce
from rowtailor.events.passed_over import PassedOver

P = TypeVar("P")
"""A source's position."""

_MOST_HELD = 2000


class Pending(Generic[P]):
    """The records that an engine has read and not yet handed on."""

    def __init__(self, start: P, *, skips_empty: bool = False) -> None:
        """With `skips_empty`, a transaction without a record or a message has no position."""
        self._skips_empty, self._last_end = skips_empty, 0
        self.position = start
        """The latest position that the engine has reached."""
        self.next_number = 0
        self._records: list[RecordBatch] = []
        self.passed_over = PassedOver()
        self._checkpoints: list[tuple[int, P]] = []
        self.is_between_transactions = True
        """Whether the records handed on so far end at the end of a transaction."""

    def add(
        self, records: Sequence[RecordBatch], checkpoints: Sequence[tuple[int, P]], next_number: int
    ) -> None:
        if self._skips_empty and checkpoints:
            starts = [self._last_end, *(end for end, _ in checkpoints)]
            self._last_end = starts[-1]
            pairs = zip(checkpoints, starts, strict=False)
            checkpoints = [each for each, start in pairs if each[0] != start]
        self._records = coalesce([*self._records, *records])
        self._checkpoints += checkpoints
        self.next_number = next_number
        if checkpoints:
            self.position = checkpoints[-1][1]

    def take(self, *, may_hold: bool) -> Batch:
        """Hand on the records of whole transactions.

        With `may_hold`, the start of a transaction waits for its end, so that a clean stop repeats
        nothing.
        """
        records, checkpoints = self._records, self._checkpoints
        if checkpoints:
            halves = [each.split(checkpoints[-1][0]) for each in records]
            ready, held = ([each for half in halves if (each := half[n])] for n in (0, 1))
        elif may_hold and sum(map(len, records)) < _MOST_HELD:
            ready, held = [], records
        else:
            ready, held = records, []
        if checkpoints or ready:
            self.is_between_transactions = bool(checkpoints)
        self._records, self._checkpoints = held, []
        position = self.position if checkpoints else None
        return Batch(ready, position, checkpoints, passed_over=self.passed_over.take())
