"""Chunks that are patched with the rows that the stream itself has delivered.

Once the stream has passed all that a query saw, a row's latest delivered image is right for it,
whether the query saw that change or not. So the low watermark is simply the stream's own point.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Hashable
from functools import cached_property
from typing import Generic, TypeVar

from rowtailor.capture.chunks import ReadAgain
from rowtailor.capture.watermarks import Read, WatermarkChunks

Row = TypeVar("Row")

MOST_IMAGES = 100_000
"""If more changes than this come while a chunk waits, they are dropped and it is read again."""


class _Patches(Generic[Row]):
    def __init__(self, images: dict[Hashable, Row | None], id_of: Callable[[Row], Hashable]):
        self._images, self._id_of = images, id_of

    def apply(self, rows: list[Row]) -> list[Row]:
        patched = (self._images.pop(self._id_of(row), row) for row in rows)
        return [row for row in patched if row is not None] if self._images else rows

    def rest(self) -> list[Row]:
        return [row for row in self._images.values() if row is not None]


class LatestImageChunks(WatermarkChunks[list[Row]]):
    """Each query must see every change that was delivered before it."""

    @abstractmethod
    def id_of(self, row: Row) -> Hashable: ...

    @cached_property
    def _images(self) -> deque[tuple[int, str, Hashable, Row | None]]:
        """Each with the stream's point before it, its table and its id."""
        return deque()

    @cached_property
    def _gaps(self) -> dict[str, int]:
        return {}

    def note_image(self, table: str, id_: Hashable, row: Row | None) -> None:
        """Call it for each change before that is delivered. None stands for a delete."""
        # No chunk is read before that point, however long the stream's backlog is.
        if table in self._watched_from and self.point >= self._watched_from[table]:
            self._images.append((self.point, table, id_, row))
        if len(self._images) > MOST_IMAGES:
            self._images.clear()
            self._watched_from = dict.fromkeys(self._watched_from, self.read_high_watermark())

    def note_gap(self, table: str, point: int) -> None:
        """At this point the table's rows changed without events."""
        self._gaps[table] = point

    def read_low_watermark(self) -> int:
        return self.point

    def watch(self, tables: Collection[str]) -> None:
        return

    def forget_before(self, point: int) -> None:
        while self._images and self._images[0][0] < point:
            self._images.popleft()

    def require_current(self, read: Read[list[Row]]) -> None:
        if read.low < self._watched_from.get(read.snapshot.table, 0):
            raise ReadAgain("a moment with fewer changes", 0)
        if self._gaps.get(read.snapshot.table, 0) > read.low:
            raise ReadAgain("a moment at which it is not replaced", 0)

    def to_patches(self, read: Read[list[Row]]) -> _Patches[Row]:
        name, low = read.snapshot.table, read.low
        images = {id_: row for at, table, id_, row in self._images if table == name and at >= low}
        return _Patches(images, self.id_of)

    def close(self) -> None:
        super().close()
        self._images.clear()
