"""Batches that end where a transaction ends."""

from typing import Generic, TypeVar

from rowtailor.events.bundles import count_rows
from rowtailor.events.event import Batch, Event
from rowtailor.events.passed_over import PassedOver

P = TypeVar("P")
"""A source's position."""

_MOST_HELD = 2000


class Pending(Generic[P]):
    """The events that an engine has read and not yet handed on."""

    def __init__(self, start: P) -> None:
        self.position = start
        """The latest that the engine has reached."""
        self.events: list[Event] = []
        self.passed_over = PassedOver()
        self._checkpoints: list[tuple[int, P]] = []
        self.is_between_transactions = True
        """Whether a position covers all that was handed on."""

    def reach(self, position: P) -> None:
        self.position = position
        self._checkpoints.append((len(self.events), position))

    def take(self, *, may_hold: bool) -> Batch:
        """The start of a transaction may wait for its end, so that a clean stop repeats nothing."""
        events, checkpoints = self.events, self._checkpoints
        if checkpoints:
            ready = checkpoints[-1][0]
        else:
            ready = 0 if may_hold and count_rows(events) < _MOST_HELD else len(events)
        if checkpoints or ready:
            self.is_between_transactions = bool(checkpoints)
        self.events, self._checkpoints = events[ready:], []
        position = self.position if checkpoints else None
        return Batch(events[:ready], position, checkpoints, passed_over=self.passed_over.take())
