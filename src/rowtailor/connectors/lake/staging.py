"""What the lake's sinks share: they gather changes, and stage them as Parquet files."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import NamedTuple, Protocol
from urllib.parse import quote, unquote
from uuid import uuid4

import pyarrow as pa
from pyarrow import parquet

from rowtailor.capture.state import new_progress
from rowtailor.connectors.lake.buffer import Buffer, Entry
from rowtailor.connectors.lake.change_log import ChangeLog, in_table_s_schema
from rowtailor.connectors.lake.settings import Flush
from rowtailor.connectors.sink import BufferingSink, SinkContext
from rowtailor.diagnostics import ConversionError, EventError, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import DELETE, TOMBSTONE
from rowtailor.events.protocols import Refusal

OWN_FOLDER = "_rowtailor/1"
"""Readers pass over a folder that starts with an underscore. The number is the format's version."""
_STAGED_NAME = re.compile(r"/(?P<table>[^/@]*)@(?P<name>(?P<progress>\d+)-[\w-]+)\.staged$")
_ROW_GROUP_BYTES = 32 << 20


class StagedFile(NamedTuple):
    path: str
    table: str
    name: str
    """The names of one table's files sort in commit order."""

    @property
    def run_id(self) -> str:
        return self.name.rpartition("-")[2]


class StagingArea(Protocol):
    def files_in(self, folder: str) -> list[str]: ...

    def writing(self, name: str) -> AbstractContextManager[pa.NativeFile]: ...

    def delete(self, name: str) -> None: ...


class StagingSink(BufferingSink):
    def __init__(
        self,
        storage: StagingArea,
        context: SinkContext,
        flush: Flush,
        compression: str,
        file_size: int,
    ) -> None:
        self.storage, self.buffer = storage, Buffer()
        self._flush, self._compression, self._file_size = flush, compression, file_size
        self.deployment = f"{context.pipeline}@{context.environment or ''}"
        self._staging = f"{OWN_FOLDER}/{self.deployment}"
        self._log_of = lru_cache(maxsize=16_384)(ChangeLog)
        self._last_ops: dict[str, str] = {}
        self._next_number, self._fence = new_progress(), context.fence
        self._run_id = uuid4().hex[:8]
        """Workers that share a source may come to the same progress."""
        self.progress: int | None = None
        self._staged: list[StagedFile] = []
        self._unfinished: list[StagedFile] = []
        """The files of an attempt that failed. A later progress would cover them too."""

    @abstractmethod
    def name_of(self, records: RecordBatch) -> str:
        """Which table of the sink they go to."""

    @abstractmethod
    def publish_file(self, file: StagedFile) -> None:
        """It must remove the staged file last, and may be called again after a failure."""

    def to_arrow(self, records: RecordBatch, first_number: int) -> pa.RecordBatch:
        return self._log_of(records.table).to_arrow(records, first_number)

    @property
    def is_empty(self) -> bool:
        return self.buffer.is_empty and not self._staged

    @property
    def has_changes(self) -> bool:
        return bool(self.buffer)

    @property
    def is_due(self) -> bool:
        buffer, limits = self.buffer, self._flush
        is_over = buffer.size >= limits.size or buffer.age_s >= limits.every.total_seconds()
        return bool(buffer) and is_over

    def write(self, batch: Batch) -> None:
        try:
            self._add(batch)
        except EventError:
            index = _first_bad(batch, self._convert)
            self._add(batch.slice(0, index))
            self._refuse(batch, index)

    def _refuse(self, batch: Batch, index: int) -> None:
        try:
            self._convert(batch.slice(index, index + 1))
        except ConversionError:
            raise  # No event can be made of it.
        except EventError as error:
            message = f"The lake cannot hold it: {error.message}"
            raise Refusal(batch.events[index], message, error.fix) from None

    def _add(self, batch: Batch) -> None:
        self.buffer.add(self._convert(batch))
        self._last_ops |= {each.destination: each.ops[-1] for each in batch.records}
        self._next_number += batch.size

    def _convert(self, batch: Batch) -> list[tuple[str, pa.RecordBatch]]:
        converted, last_ops = [], dict(self._last_ops)
        for records in map(in_table_s_schema, batch.renumbered()):
            rows = _less_tombstones(records, last_ops.get(records.destination))
            last_ops[records.destination] = records.ops[-1]
            if rows and rows.table.shape != "message":
                converted.append((self.name_of(rows), self.to_arrow(rows, self._next_number)))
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
        self.buffer.clear()
        self._last_ops.clear()

    def mark(self) -> None:
        self.buffer.mark()

    def stage(self) -> None:
        if not self.buffer:
            return
        files = self._unfinished
        while files:
            self.storage.delete(files[-1].path)
            files.pop()
        progress = max(new_progress(), (self.progress or 0) + 1)
        for run in self.buffer.marked():
            for entries in _in_groups(run, self._file_size):
                table, name = entries[0].table, f"{progress}-{len(files):06}-{self._run_id}"
                escaped = re.sub(r"[%/@\\\x00-\x1f]", lambda found: quote(found[0], ""), table)
                path = f"{self._staging}/{escaped}@{name}.staged"
                files.append(StagedFile(path, table, name))
                self._write_file(path, entries)
        self._staged, self._unfinished, self.progress = [*self._staged, *files], [], progress
        self.buffer.drop_marked()

    def publish(self) -> None:
        while self._staged:
            self.publish_file(self._staged[0])
            del self._staged[0]

    def recover(self, progress: int | None) -> None:
        self.progress, self._staged = progress, []
        found = sorted(self.staged_files(), key=lambda each: (each[1], each[0].name))
        # A process that has lost the lock may still stage files, but only the run that stored the
        # progress can have left any unpublished. It publishes those with that progress last.
        runs = {file.run_id for file, its_progress in found if its_progress == progress}
        if self._fence:
            self._fence.require()  # Otherwise the list may have files of the next holder.
        for file, its_progress in found:
            is_late = self._fence is not None and file.run_id not in runs
            if progress is not None and its_progress <= progress and not is_late:
                self._staged.append(file)
            else:
                self.storage.delete(file.path)
        self.publish()

    def staged_files(self) -> Iterator[tuple[StagedFile, int]]:
        """Those in the storage, each with the progress that covers it."""
        for path in self.storage.files_in(self._staging):
            if found := _STAGED_NAME.search(path):
                file = StagedFile(path, unquote(found["table"]), found["name"])
                yield file, int(found["progress"])

    def close(self) -> None:
        self.buffer.close()

    def _write_file(self, path: str, entries: Sequence[Entry]) -> None:
        schema = entries[0].schema
        with (
            self.storage.writing(path) as stream,
            parquet.ParquetWriter(stream, schema, compression=self._compression) as writer,
        ):
            for group in _in_groups(entries, _ROW_GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(map(self.buffer.read, group)))


def _less_tombstones(records: RecordBatch, previous: str | None) -> RecordBatch:
    """A tombstone repeats the delete before it. One that stands alone is the only sign of it."""
    if TOMBSTONE not in records.ops:
        return records
    pairs = enumerate(zip((previous, *records.ops), records.ops, strict=False))
    return records.without({row for row, pair in pairs if pair == (DELETE, TOMBSTONE)})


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
