"""The `file` source: saved events, read once each."""

import logging
import os
import stat
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from pydantic import Field

from rowtailor.capture.source import Pipeline, Preflight, SourceConnector, SourceOptions
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import Event, SetAside
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved.chunks import Unfinished
from rowtailor.formats.saved.files import is_hidden, list_files, open_saved, topic_of
from rowtailor.formats.saved.layouts import Format
from rowtailor.formats.saved.reading import Progress, events_before, read_saved
from rowtailor.formats.schema_file import read_schema_file
from rowtailor.options import LocalPath, OneOrMore, OptionKind

log = logging.getLogger(__name__)

_COARSEST_FILE_TIME_S = 2
_RECALLED_RECORDS = 20_000


class FileState(msgspec.Struct, tag="file", forbid_unknown_fields=True):
    files: dict[str, Progress] = {}
    """By each file's path from the state directory, so that the two can move together."""


class FileSourceOptions(SourceOptions):
    """Reads saved events, and ends with the last file. Those added later are read next time."""

    type: Literal["file"]
    paths: OneOrMore[LocalPath] = Field(default=[])
    """The files or folders, in order."""
    format: Format = "auto"
    """Settles a layout that is ambiguous."""
    schemas: Annotated[LocalPath, OptionKind.DATA] | None = None
    """What `discover` printed: the types for events that were saved without a schema."""

    def reads(self, file: Path) -> bool:
        """Whether this file is among the input, now or once it exists."""
        target = Path(os.path.realpath(file))
        for path in map(os.path.realpath, self.paths):
            is_inside = target.is_relative_to(path)
            if is_inside and not any(map(is_hidden, target.relative_to(path).parts)):
                return True
            with suppress(OSError):
                if target.samefile(path):
                    return True
        return False

    def record_reader(self, pipeline_name: str) -> RecordReader:
        reader = super().record_reader(pipeline_name)
        if self.schemas is not None:
            reader.schemas.supply(read_schema_file(self.schemas, pipeline_name))
        return reader

    def read(
        self, path: Path, reader: RecordReader, done: Progress, set_aside: SetAside | None
    ) -> Iterator[tuple[list[RecordBatch], Progress]]:
        """What a file holds after `done`. An end that is still being written is left for later."""
        with open_saved(path) as stream:
            size, stamp = _size_and_stamp(os.fstat(stream.fileno()))
            saved = read_saved(stream, str(path), reader, self.format, done, set_aside)
            try:
                for records, progress in saved:
                    yield records, (done := progress)
            except Unfinished as unfinished:
                log.warning("%s The next run reads on from there.", unfinished.message)
                return
        yield [], msgspec.structs.replace(done, finished_size=size, finished_stamp=stamp)

    def last_delivered(self, pipeline: Pipeline) -> Iterator[Event]:
        """The last delivered events, of each topic if the files are named after their topics."""
        stored = (pipeline.state.load(FileState) or FileState()).files
        counts, tails = Counter[str | None](), list[tuple[Path, Progress, int]]()
        for path in reversed(list(list_files(self.paths))) if stored else ():
            done = stored.get(os.path.relpath(path, pipeline.state.store.base), Progress())
            if count := min(done.records, _RECALLED_RECORDS - counts[topic_of(path)]):
                counts[topic_of(path)] += count
                tails.append((path, done, count))
        reader = self.record_reader(pipeline.name)
        for path, done, count in reversed(tails):
            yield from events_before(path, reader, self.format, done, count)


class FileConnector(SourceConnector[FileSourceOptions]):
    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source:
        return FileSource(self.options, self.pipeline)

    def identify(self) -> SourceIdentity:
        return SourceIdentity("file")

    def discover(self) -> list[TableSchema]:
        """Each table's last schema."""
        reader = self.options.record_reader(self.pipeline.name)
        tables: dict[tuple[str, str], TableSchema] = {}
        for path in list_files(self.options.paths):
            for records, _ in self.options.read(path, reader, Progress(), None):
                whole = (each.table for each in records if not each.table.is_partial)
                tables |= {(table.destination, table.name): table for table in whole}
        return [table for table in tables.values() if table.shape != "message"]

    def status(self) -> dict[str, object]:
        files = (self.pipeline.state.load(FileState) or FileState()).files
        return {"records_read": {name: progress.records for name, progress in files.items()}}


class FileSource:
    def __init__(self, options: FileSourceOptions, pipeline: Pipeline) -> None:
        self._options = options
        self._pipeline = pipeline

    def batches(self) -> Generator[Batch, None, None]:
        stored = (self._pipeline.state.load(FileState) or FileState()).files
        files = dict(stored)
        reader = self._options.record_reader(self._pipeline.name)
        passed_over, unsaved = reader.passed_over, 0
        try:
            for name, path in self._files_to_read(stored, passed_over):
                done, set_aside = files.get(name, Progress()), self._pipeline.set_aside
                for records, progress in self._options.read(path, reader, done, set_aside):
                    files[name] = progress
                    unsaved += sum(map(len, records))
                    # A position lists every file, so it is taken less often the more there are.
                    if unsaved >= len(files) // 100:
                        stored, unsaved = dict(files), 0
                        yield Batch(records, FileState(stored), passed_over=passed_over.take())
                    elif records:
                        yield Batch(records, passed_over=passed_over.take())
        except RowtailorError:
            yield Batch([], FileState(files), passed_over=passed_over.take())
            raise
        if files != stored or passed_over:
            yield Batch([], FileState(files), passed_over=passed_over.take())

    def acknowledge(self, position: object) -> None:
        assert isinstance(position, FileState)
        self._pipeline.state.save(position)

    def _files_to_read(
        self, stored: dict[str, Progress], passed_over: PassedOver
    ) -> Iterator[tuple[str, Path]]:
        """The files with something new, and the one before each: a tombstone may refer to it."""
        passed = None
        for path in list_files(self._options.paths, passed_over):
            name = os.path.relpath(path, self._pipeline.state.store.base)
            if name in stored and _is_unchanged(path, stored[name]):
                passed = name, path
                continue
            if passed:
                yield passed
            yield name, path
            passed = None


def _is_unchanged(path: Path, done: Progress) -> bool:
    """If in doubt it is read again, and its records are compared with those that are done."""
    if done.finished_stamp is None or not path.is_file():
        return False
    return _size_and_stamp(path.stat()) == (done.finished_size, done.finished_stamp)


def _size_and_stamp(status: os.stat_result) -> tuple[int | None, str | None]:
    if not stat.S_ISREG(status.st_mode):
        return None, None
    # A file that was written just now may be written again within the same tick of its clock.
    if time.time() - status.st_ctime < _COARSEST_FILE_TIME_S:
        return status.st_size, None
    return status.st_size, f"{status.st_ino}:{status.st_mtime_ns}:{status.st_ctime_ns}"
