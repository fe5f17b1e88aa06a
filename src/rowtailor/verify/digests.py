"""Sets of rows that are too large for memory. Only a 64-bit digest of each row is written."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rowtailor.diagnostics import RowtailorError

PARTITIONS = 1024
"""One partition is in memory at a time, so a billion rows need about 200 MB."""
_MOST_BUFFERED = 1 << 20


def to_digests(rows: Iterable[object]) -> Iterator[int]:
    """Python hashes a text with SipHash, under a key that is drawn anew for each process."""
    return map(hash, map(repr, rows))


class Digests:
    """A multiset of digests, which spills to a temporary file that has no name."""

    def __init__(self) -> None:
        self._buffers = [array("q") for _ in range(PARTITIONS)]
        self._buffered = 0
        self._spilled = [array("q") for _ in range(PARTITIONS)]
        """For each partition, the start and the size of each of its parts in the file."""
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115

    def add(self, digests: Iterable[int]) -> None:
        buffers = self._buffers
        for digest in digests:
            buffers[digest % PARTITIONS].append(digest)
            self._buffered += 1
        if self._buffered > _MOST_BUFFERED:
            self._spill()

    def partition(self, number: int) -> Counter[int]:
        digests, parts = self._buffers[number][:], self._spilled[number]
        with _explaining_errors():
            for start, size in zip(parts[::2], parts[1::2], strict=True):
                self._file.seek(start)
                digests.frombytes(self._file.read(size))
        return Counter(digests)

    def partitions(self) -> set[int]:
        """Those that are not empty."""
        return {n for n in range(PARTITIONS) if self._buffers[n] or self._spilled[n]}

    def close(self) -> None:
        self._file.close()

    def _spill(self) -> None:
        with _explaining_errors():
            for buffer, parts in zip(self._buffers, self._spilled, strict=True):
                parts.extend((self._file.seek(0, 2), self._file.write(buffer.tobytes())))
                del buffer[:]
        self._buffered = 0


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RowtailorError(
            f"Cannot use a temporary file: {error.strerror}.",
            "Set TMPDIR to a folder with room for 16 bytes for each row of the largest table.",
        ) from error
