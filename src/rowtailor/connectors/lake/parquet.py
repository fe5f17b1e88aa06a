"""The `parquet` sink. Files are written under a hidden name, and then moved into view."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote, unquote
from uuid import uuid4

import pyarrow as pa
from pyarrow import parquet

from rowtailor.capture.state import new_progress
from rowtailor.connectors.lake.buffer import Buffer, Entry
from rowtailor.connectors.lake.change_log import ChangeLog
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.connectors.lake.storage import Storage
from rowtailor.connectors.sink import BufferingSink, SinkContext
from rowtailor.diagnostics import ConversionError, EventError, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import DELETE, TOMBSTONE
from rowtailor.events.protocols import Refusal
from rowtailor.events.table import to_destination

_STAGING = "_rowtailor/1"
"""Readers pass over a folder that starts with an underscore. The number is the format's version."""
_ROW_GROUP_BYTES = 32 << 20


class ParquetSink(BufferingSink):
    """A staged file is named `<folder>@<name>.staged`, and `name` starts with its progress."""

    def __init__(self, options: ParquetSinkOptions, context: SinkContext) -> None:
        self._options = options
        self._storage = Storage(options.path, options.s3)
        self._storage.check()
        self._staging = f"{_STAGING}/{context.pipeline}@{context.environment or ''}"
        self._buffer = Buffer()
        self._log_of = lru_cache(maxsize=16_384)(ChangeLog)
        self._last_ops: dict[str, str] = {}
        self._next_number = new_progress()
        self.progress: int | None = None
        self._staged: list[str] = []
        self._unfinished: list[str] = []
        """The files of an attempt that failed. A later progress would cover them too."""

    @property
    def is_empty(self) -> bool:
        return self._buffer.is_empty and not self._staged

    @property
    def has_changes(self) -> bool:
        return bool(self._buffer)

    @property
    def is_due(self) -> bool:
        buffer, limits = self._buffer, self._options.flush
        is_over = buffer.size >= limits.size or buffer.age_s >= limits.every.total_seconds()
        return bool(buffer) and is_over

    def write(self, batch: Batch) -> None:
        try:
            self._add(batch)
        except EventError:
            start = _first_bad(batch, self._convert)
            self._add(batch.slice(0, start))
            self._refuse(batch, start)

    def _refuse(self, batch: Batch, index: int) -> None:
        try:
            self._convert(batch.slice(index, index + 1))
        except ConversionError:
            raise  # No event can be made of it.
        except EventError as error:
            message = f"Parquet cannot hold it: {error.message}"
            raise Refusal(batch.events[index], message, error.fix) from None

    def _add(self, batch: Batch) -> None:
        self._buffer.add(self._convert(batch))
        self._last_ops |= {each.destination: each.ops[-1] for each in batch.records}
        self._next_number += batch.size

    def _convert(self, batch: Batch) -> list[tuple[str, pa.RecordBatch]]:
        converted, last_ops = [], dict(self._last_ops)
        for records in batch.renumbered():
            previous, last_ops[records.destination] = (
                last_ops.get(records.destination),
                records.ops[-1],
            )
            if records.table.shape != "message" and (rows := _less_tombstones(records, previous)):
                arrow = self._log_of(rows.table).to_arrow(rows, self._next_number)
                converted.append((_folder_of(rows), arrow))
        return converted

    def flush(self) -> None:
        self.mark()
        try:
            self.stage()
        except RowtailorError:
            self.rewind()
            raise
        self.publish()

    def rewind(self) -> None:
        self._buffer.clear()
        self._last_ops.clear()

    def mark(self) -> None:
        self._buffer.mark()

    def stage(self) -> None:
        if not self._buffer:
            return
        staged = self._unfinished
        while staged:
            self._storage.delete(staged[-1])
            staged.pop()
        progress = max(new_progress(), (self.progress or 0) + 1)
        for run in self._buffer.marked():
            for entries in _in_groups(run, self._options.flush.size):
                # Workers that share a source may come to the same number.
                name = f"{progress}-{len(staged):04}-{uuid4().hex[:8]}"
                staged.append(f"{self._staging}/{quote(entries[0].table)}@{name}.staged")
                self._write_file(staged[-1], entries)
        self._staged, self._unfinished, self.progress = [*self._staged, *staged], [], progress
        self._buffer.drop_marked()

    def publish(self) -> None:
        while self._staged:
            folder, name = self._staged[0].rpartition("/")[2].removesuffix(".staged").split("@")
            self._storage.move(self._staged[0], f"{unquote(folder)}/{name}.parquet")
            del self._staged[0]

    def recover(self, progress: int | None) -> None:
        self.progress, self._staged = progress, []
        self._next_number = max(self._next_number, progress or 0)
        for name in self._storage.files_in(self._staging):
            if found := re.search(r"@(\d+)-[\w-]+\.staged$", name):
                if progress is not None and int(found[1]) <= progress:
                    self._staged.append(name)
                else:
                    self._storage.delete(name)
        self.publish()

    def close(self) -> None:
        self._buffer.close()

    def _write_file(self, name: str, entries: Sequence[Entry]) -> None:
        schema, compression = entries[0].schema, self._options.compression
        with (
            self._storage.writing(name) as stream,
            parquet.ParquetWriter(stream, schema, compression=compression) as writer,
        ):
            for group in _in_groups(entries, _ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(map(self._buffer.read, group)))


def _less_tombstones(records: RecordBatch, previous: str | None) -> RecordBatch:
    """A tombstone repeats the delete before it. One that stands alone is the only sign of it."""
    if TOMBSTONE not in records.ops:
        return records
    pairs = enumerate(zip((previous, *records.ops), records.ops, strict=False))
    return records.without({row for row, pair in pairs if pair == (DELETE, TOMBSTONE)})


def _folder_of(records: RecordBatch) -> str:
    name = records.table.name
    is_routed = not (name and records.destination.endswith(to_destination("", name)))
    unsafe = r"^[._]|[%/\\:*?\x00-\x1f]"
    folder = records.destination if is_routed else name
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", folder)


def _in_groups(entries: Sequence[Entry], most_bytes: int) -> Iterator[Sequence[Entry]]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += entry.size
        if size >= most_bytes or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


def _first_bad(batch: Batch, convert: Callable[[Batch], object]) -> int:
    """The place of the first record that cannot be converted, found by halving."""
    start, stop = 0, batch.size
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            convert(batch.slice(start, middle))
            start = middle
        except EventError:
            stop = middle
    return start
