"""Tells a change that comes again from a new one, so that a history gains no version by a replay.

Each version has a stamp of the last change to it. A change is a repeat only if it is older than
that both by its position and by its time, since either alone can go backward: a clock may be set
back, and a server's log may start anew. A change that lacks one of the two gets a mark instead.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import msgspec

from rowtailor.connectors.mirror.commits import TIME_DIGITS, Commit, now
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.modes import STAMP

# What the stamp's transaction has done to the version.
OPENED, CLOSED = "O", "C"
KEPT = "K"
"""The transaction has left the version's values as they were."""
SEALED = "S"
"""A snapshot or a repair has come after the transaction."""

NEWEST_IN_SQL = f"substr({STAMP}, 1, {TIME_DIGITS})"
EFFECT_AT = TIME_DIGITS + 2


class Stamp(msgspec.Struct, gc=False):
    newest: int
    """No earlier change to the row has a later time. Without a position, when it was applied."""
    position: int | None
    transaction: str
    effect: str = OPENED
    lacks_values: bool = False
    """Whether the version has nulls in place of large values that the mirror never had."""

    def to_text(self, has_ended: object = False) -> str:
        gap, position = "?" if self.lacks_values else " ", self.position
        newest, effect = str(self.newest).zfill(TIME_DIGITS), CLOSED if has_ended else self.effect
        return f"{newest}{gap}{effect}{self.transaction} {'' if position is None else position}"

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """A row that the user has written has no stamp."""
        if not text:
            return cls(0, None, "", SEALED)
        transaction, _, position = text[EFFECT_AT:].rpartition(" ")
        newest, gap, effect = int(text[:TIME_DIGITS]), text[TIME_DIGITS], text[TIME_DIGITS + 1]
        return cls(newest, int(position) if position else None, transaction, effect, gap == "?")

    def is_continued_by(self, transaction: str) -> bool:
        return transaction == self.transaction != "" and self.effect != SEALED

    def is_past(self, commit: Commit) -> bool:
        """The row's last transaction is applied again, since only a part of it may be there."""
        if commit.time > self.newest or commit.position is None or self.position is None:
            return False
        if commit.transaction == self.transaction:
            return self.effect == SEALED and commit.position <= self.position
        return commit.position < self.position


def was_opened_by(database: Database, transaction: str) -> str:
    """As a condition in SQL."""
    text = f"{OPENED}{transaction} "
    return f"substr({STAMP}, {EFFECT_AT}, {len(text)}) = {database.literal(text)}"


class Pass:
    """The changes since the source last started from its stored position."""

    def __init__(self, *, is_in_order: bool = True) -> None:
        self.began_at, self._is_in_order = now(), is_in_order
        self._newest: dict[str, int] = {}
        self.with_deletes: set[str] = set()
        """The destinations that have had a delete, and whose tombstones therefore say nothing."""

    def newest_times(self, destination: str, times: Sequence[int]) -> Sequence[int]:
        """For each of these commit times, the latest one so far.

        A transaction that inserts a row and deletes it again leaves no stamp. So after the clock
        was set back, the next stamp has to cover that transaction's time.
        """
        if not self._is_in_order:
            return times
        _, *newest = accumulate(times, max, initial=self._newest.get(destination, 0))
        self._newest[destination] = newest[-1]
        return newest

    def has_written(self, stamp: Stamp) -> bool:
        """If so, the row's later changes must follow, even if they have marks."""
        return stamp.position is None and stamp.newest >= self.began_at

    @property
    def has_written_in_sql(self) -> str:
        return f"{NEWEST_IN_SQL} >= '{self.began_at:0{TIME_DIGITS}}'"
