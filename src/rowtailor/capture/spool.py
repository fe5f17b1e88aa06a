"""The rows that a query has read and the sink has yet to take."""

import os
from collections import deque
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rowtailor.capture.held import no_room


class Spool:
    """One thread puts and another takes. A table that is read whole spills into a nameless file,
    so that its transaction does not wait for the sink."""

    def __init__(self, folder: Path | None, most_bytes: int) -> None:
        """Without a folder, all stays in memory, and it is the query that stops at `most_bytes`."""
        self._folder, self.most_bytes = folder, most_bytes
        self._pieces: deque[tuple[bytes | tuple[int, int], int]] = deque()
        self._file: IO[bytes] | None = None
        self.rows = self.size = 0
        """How much has been put in all."""
        self.most_rows = 1
        """Of any one piece."""

    def __len__(self) -> int:
        return len(self._pieces)

    def put(self, lines: bytes, count: int) -> None:
        is_kept = self._folder is None or self.size < self.most_bytes
        self._pieces.append((lines if is_kept else self._write(lines), count))
        self.most_rows = max(self.most_rows, count)
        self.rows, self.size = self.rows + count, self.size + len(lines)

    def take(self) -> tuple[list[bytes], int]:
        """The next lines and their count. They are in a list, so that the caller can free them."""
        lines, count = self._pieces.popleft()
        if isinstance(lines, bytes):
            return [lines], count
        assert self._file is not None
        return [os.pread(self._file.fileno(), *lines)], count

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _write(self, lines: bytes) -> tuple[int, int]:
        try:
            self._file = self._file or TemporaryFile(dir=self._folder)  # noqa: SIM115
            offset = self._file.tell()
            self._file.write(lines)
            self._file.flush()
        except OSError as error:
            raise no_room(self._folder, error) from error
        return len(lines), offset
