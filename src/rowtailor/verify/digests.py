"""Sets of rows that are too large for memory. Only a 64-bit digest of each row is written."""

import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import merge
from itertools import groupby, repeat
from operator import itemgetter

from rowtailor.diagnostics import RowtailorError

_RUN = 1 << 18
"""How many digests are in memory at a time."""
_WIDTH = 8


def to_digests(rows: Iterable[object]) -> Iterator[int]:
    """Python hashes a text with SipHash, under a key that is drawn anew for each process."""
    return map(hash, map(repr, rows))


class Digests:
    """A multiset of digests. Add all of them before you iterate, which gives them in order.

    They are written in runs to a temporary file without a name, and sorted only if they are needed.
    """

    def __init__(self) -> None:
        self.total = 0
        """Their sum. Multisets with equal sums are equal, but for a chance of one in 2**64."""
        self._buffer = array("q")
        self._runs: list[range] = []
        self._file = tempfile.SpooledTemporaryFile(_RUN)  # noqa: SIM115

    def add(self, rows: Iterable[object]) -> None:
        digests = array("q", to_digests(rows))
        self.total += sum(digests)
        self._buffer += digests
        if len(self._buffer) >= _RUN:
            start = self._runs[-1].stop if self._runs else 0
            self._runs.append(range(start, start + len(self._buffer)))
            self._write(start, self._buffer)
            self._buffer = array("q")

    def __iter__(self) -> Iterator[int]:
        for run in self._runs:
            self._write(run.start, array("q", sorted(self._read(run))))
        return merge(sorted(self._buffer), *map(self._read_slowly, self._runs))

    def close(self) -> None:
        self._file.close()

    def _read_slowly(self, run: range) -> Iterator[int]:
        step = max(_RUN // len(self._runs), 64)
        for start in range(0, len(run), step):
            yield from self._read(run[start : start + step])

    def _read(self, places: range) -> Iterable[int]:
        with _explaining_errors():
            self._file.seek(places.start * _WIDTH)
            return array("q", self._file.read(len(places) * _WIDTH))

    def _write(self, place: int, digests: "array[int]") -> None:
        with _explaining_errors():
            self._file.seek(place * _WIDTH)
            self._file.write(digests.tobytes())


def counted(*multisets: Digests) -> Iterator[tuple[int, list[int]]]:
    """Each digest, and how often it is in each of the multisets."""
    tagged = (zip(each, repeat(place)) for place, each in enumerate(multisets))
    for digest, found in groupby(merge(*tagged), itemgetter(0)):
        counts = [0] * len(multisets)
        for _, place in found:
            counts[place] += 1
        yield digest, counts


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RowtailorError(
            f"Cannot use a temporary file: {error.strerror}.",
            "Set TMPDIR to a folder with room for 16 bytes for each row of the largest table.",
        ) from error
