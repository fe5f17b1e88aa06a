"""Arrow batches that wait for a commit. They are in a temporary file, so memory stays flat."""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from rowtailor.diagnostics import Outage


class Entry(NamedTuple):
    table: str
    schema: pa.Schema
    offset: int
    size: int


class Buffer:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._entries: list[Entry] = []
        self._marked = 0
        """So many entries come before the source's last position."""
        self._began_at = 0.0

    def __bool__(self) -> bool:
        return self._marked > 0

    @property
    def is_empty(self) -> bool:
        return not self._entries

    @property
    def size(self) -> int:
        return self._end_of(self._marked)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._began_at

    def add(self, batches: Sequence[tuple[str, pa.RecordBatch]]) -> None:
        """It takes all of them, or after an `Outage` none."""
        entries, offset = [], self._end_of(len(self._entries))
        for table, batch in batches:
            content = batch.serialize()
            self._write(content, offset)
            entries.append(Entry(table, batch.schema, offset, content.size))
            offset += content.size
        self._began_at = self._began_at if self._entries else time.monotonic()
        self._entries += entries

    def mark(self) -> None:
        self._marked = len(self._entries)

    def marked(self) -> Iterator[list[Entry]]:
        """Each table's entries in order, parted wherever its schema changes."""
        by_table: dict[str, list[Entry]] = defaultdict(list)
        for entry in self._entries[: self._marked]:
            by_table[entry.table].append(entry)
        for entries in by_table.values():
            yield from (list(run) for _, run in groupby(entries, _layout_of))

    def read(self, entry: Entry) -> pa.RecordBatch:
        content = os.pread(self._file.fileno(), entry.size, entry.offset)
        return pa.ipc.read_record_batch(pa.py_buffer(content), entry.schema)

    def drop_marked(self) -> None:
        """The rest moves to the start of the file."""
        start, rest = self.size, self._entries[self._marked :]
        for entry in rest if start else ():
            content = os.pread(self._file.fileno(), entry.size, entry.offset)
            self._write(content, entry.offset - start)
        self._entries = [each._replace(offset=each.offset - start) for each in rest]
        self._marked, self._began_at = 0, time.monotonic()
        self._file.truncate(self._end_of(len(rest)))

    def clear(self) -> None:
        self.mark()
        self.drop_marked()

    def close(self) -> None:
        self._file.close()

    def _end_of(self, count: int) -> int:
        return self._entries[count - 1].offset + self._entries[count - 1].size if count else 0

    def _write(self, content: bytes, offset: int) -> None:
        unwritten = memoryview(content)
        try:
            while unwritten:
                count = os.pwrite(self._file.fileno(), unwritten, offset)
                unwritten, offset = unwritten[count:], offset + count
        except OSError as error:
            message = f"Cannot buffer changes in {tempfile.gettempdir()}: {error.strerror}."
            raise Outage(message, "Make room there, or set TMPDIR.") from error


def _layout_of(entry: Entry) -> object:
    return entry.schema, entry.schema.metadata  # Schemas are equal whatever their metadata is.
