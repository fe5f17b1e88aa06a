"""The `file` sink."""

import errno
import fcntl
import logging
import mmap
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from pydantic import ByteSize, Field

from rowtailor.connectors.file.sink_path import OutputPath, problem_with_path
from rowtailor.connectors.sink import Delivery, SinkContext, SinkOptions
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecError
from rowtailor.disk import sync_folder
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Sink
from rowtailor.formats.writer import to_lines
from rowtailor.options import Duration, Options

log = logging.getLogger(__name__)


class Rotation(Options):
    """When the file is put aside, under a name with the time in it. A batch is never split."""

    size: Annotated[ByteSize, Field(gt=0)] | None = None
    """Once it has this size, such as `100MB`."""
    age: Duration | None = None
    """This long after its first event, such as `1h`."""


class FileSinkOptions(SinkOptions):
    """Appends one event a line to a file, and syncs it before each acknowledgement."""

    type: Literal["file"]
    path: OutputPath
    rotate: Rotation | None = None

    def open(self, context: SinkContext) -> Sink:
        return FileSink(self)

    def check(self, deliveries: Sequence[Delivery]) -> Iterator[Diagnostic]:
        # A run may have other rights than its check, and reports what it cannot open.
        with suppress(OSError):
            yield from _problems_at(self.path)


def _problems_at(path: Path) -> list[Diagnostic]:
    problem = problem_with_path(path)
    return [Diagnostic(Code.SINK_NOT_OWNED, ("sink", "path"), *problem)] if problem else []


class FileSink(Sink):
    def __init__(self, options: FileSinkOptions) -> None:
        self._options = options
        self._path = options.path
        self._syncer = ThreadPoolExecutor(1, "rowtailor-fsync")
        self._sync: Future[None] | None = None
        """It runs in the background, while the next batch is decoded."""
        with self._explained():
            self._open()

    def write(self, batch: Batch) -> None:
        with self._explained():
            self._follow_the_path()
            if self._is_due_to_rotate():
                self._rotate()
            if batch.records:
                self._append(to_lines(batch, with_schemas=self._options.schemas))

    def flush(self) -> None:
        sync, self._sync = self._sync, None
        if sync is not None:
            with self._explained(), self._undone_on_failure():
                sync.result()
            self._size = self._file.tell()

    def close(self) -> None:
        self._syncer.shutdown()
        self._file.close()

    def _open(self) -> None:
        if problems := _problems_at(self._path):
            raise SpecError(problems)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("a+b", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        sync_folder(self._path.parent)
        status = os.fstat(self._file.fileno())
        self._size = status.st_size
        self._begun_at = status.st_mtime
        self._repair_last_line()

    def _follow_the_path(self) -> None:
        """Someone may have emptied, moved or deleted the file. A deleted one would lose events."""
        status = os.fstat(self._file.fileno())
        self._size = status.st_size
        with suppress(FileNotFoundError):
            if os.path.samestat(status, self._path.stat()):
                return
        self._file.close()
        self._open()

    def _repair_last_line(self) -> None:
        """A line that a crash cut short was never acknowledged, so it comes again."""
        if not self._size:
            return
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole = content.rfind(b"\n") + 1
            tail = content[whole:]
        if _is_torn(tail):
            log.warning("Removed a torn last line of %d bytes from %s.", len(tail), self._path)
            self._size = self._file.truncate(whole)
        elif tail:
            self._append(b"\n")
            self.flush()

    def _append(self, lines: bytes) -> None:
        with self._undone_on_failure():
            unwritten = memoryview(lines)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        self._sync = self._syncer.submit(os.fsync, self._file.fileno())
        if not self._size:
            self._begun_at = time.time()

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Cut the file back to its size before this batch, which will be written again."""
        try:
            yield
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._size)
            raise

    def _is_due_to_rotate(self) -> bool:
        rotation = self._options.rotate
        if rotation is None or not self._size:
            return False
        return (rotation.size is not None and self._size >= rotation.size) or (
            rotation.age is not None
            and time.time() - self._begun_at >= rotation.age.total_seconds()
        )

    def _rotate(self) -> None:
        # Named so that the files sort oldest first, with the live one last.
        stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%fZ")
        self._path.rename(self._path.with_stem(f"{self._path.stem}-{stamp}"))
        self._file.close()
        self._open()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError as error:
            raise RowtailorError(
                f"Another process is writing to {self._path}.", "Give each pipeline its own file."
            ) from error
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise RowtailorError(
                f"Cannot write to {self._path}: {error.strerror}.",
                "Make room on the disk, and run again. Nothing is lost."
                if is_full
                else "Choose a `sink.path` that this user can write to.",
            ) from error


def _is_torn(line: bytes) -> bool:
    """A crash leaves the start of an event, or zeros. Any other text is someone else's."""
    try:
        msgspec.json.decode(line, type=dict[str, msgspec.Raw])
    except ValueError:
        return line.startswith((b"{", b"\0"))
    return False
