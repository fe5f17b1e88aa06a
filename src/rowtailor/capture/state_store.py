"""Where a pipeline's state is kept: named files, and a lock that one process holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import make_folder, replace_file, sync_folder

POSITION_FILE = "state.json"
MOVED_FILE = "moved.json"
"""`rowtailor move-state` leaves it in both the directory and the database."""

Retry = Callable[[Callable[[], Any]], Any]
"""Makes a call, and repeats it through outages."""


class Locked(RowtailorError):
    """Another process runs the pipeline."""


class LockLost(RowtailorError):
    """Another process has taken the pipeline over, so this one may write nothing more."""


@dataclass(frozen=True, slots=True)
class Fence:
    """Tells the holder of a lock that can expire from the holders before it."""

    number: int
    """The fencing number. Each holder has a higher one."""
    require: Callable[[], None]
    """Returns once the lock is known to be held, or raises `LockLost`."""


def without_retry(call: Callable[[], Any]) -> Any:
    return call()


class StateStore(ABC):
    """Any process may use it. Each change is atomic, durable on return, and safe to repeat.

    A name is a relative path, with slashes.
    """

    place: str
    """Names the store in a message."""
    base: Path
    """What the paths in the state are relative to."""
    directory: Path | None = None
    """A folder that lasts, for what could be made again but is slow to."""
    fence: Fence | None = None
    """Set while this process holds a lock that it could lose without dying."""

    def require_lock(self) -> None:
        """Call it before a write elsewhere. It raises `LockLost` after a takeover."""
        if fence := self.fence:
            fence.require()

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def remove(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def names(self, prefix: str, suffix: str = ".json") -> list[str]:
        """The files whose names go on from this prefix without a further slash, sorted."""

    @abstractmethod
    def sinks(self) -> list[str]:
        """The sinks that have a folder of their own."""

    @abstractmethod
    def move(self, prefixes: Collection[str], old_folder: str, new_folder: str) -> None:
        """Move what starts with these prefixes. A folder is empty, or ends with a slash."""

    @abstractmethod
    def locked(self, retry: Retry = without_retry) -> AbstractContextManager[None]:
        """Hold the pipeline's lock, or raise `Locked`. Meanwhile all calls go through `retry`."""

    @abstractmethod
    def is_locked(self) -> bool:
        """Whether the pipeline is running."""


class DirectoryStore(StateStore):
    def __init__(self, path: Path) -> None:
        self.base = self.directory = path
        self.place = str(path)

    def read(self, name: str) -> bytes | None:
        with self._explaining_errors():
            try:
                return (self.base / name).read_bytes()
            except (FileNotFoundError, NotADirectoryError):
                return None

    def write(self, name: str, content: bytes) -> None:
        with self._explaining_errors():
            if "/" in name:
                make_folder((self.base / name).parent)
            replace_file(self.base / name, content)

    def remove(self, names: Collection[str]) -> None:
        with self._explaining_errors():
            for name in names:
                with suppress(FileNotFoundError):
                    (self.base / name).unlink()
                    sync_folder((self.base / name).parent)

    def names(self, prefix: str, suffix: str = ".json") -> list[str]:
        folder, slash, start = prefix.rpartition("/")
        with self._explaining_errors():
            found = (self.base / folder).glob(f"{escape(start)}*{suffix}")
            return sorted(f"{folder}{slash}{each.name}" for each in found)

    def sinks(self) -> list[str]:
        with self._explaining_errors():
            return sorted(each.name for each in self.base.glob("sinks/*/"))

    def move(self, prefixes: Collection[str], old_folder: str, new_folder: str) -> None:
        source, target = self.base / old_folder, self.base / new_folder
        with self._explaining_errors():
            for file in [each for prefix in prefixes for each in source.glob(f"{prefix}*")]:
                target.mkdir(parents=True, exist_ok=True)
                file.replace(target / file.name)

    @contextmanager
    def locked(self, retry: Retry = without_retry) -> Iterator[None]:
        """The operating system releases the lock even if the process dies."""
        # It waits a moment, since `is_locked` takes the lock too.
        lock = FileLock(self.base / "lock", timeout=0.1, thread_local=False)
        with self._explaining_errors():
            self.base.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            if self.read(MOVED_FILE) is not None:
                raise RowtailorError(
                    f"The state in {self.base} has moved to PostgreSQL, and this copy is old.",
                    "Name that database as `state` in the spec. Then the directory can go.",
                )
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        try:
            with FileLock(self.base / "lock", blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout as error:
            raise Locked(
                f"Another Rowtailor process is running with the state directory {self.base}.",
                "Stop it first. For a second pipeline, use another `name`.",
            ) from error
        except OSError as error:
            raise RowtailorError(
                f"Cannot use the state directory {self.base}: {error.strerror}.",
                "Make room on its disk, or choose a writable one with --state-dir.",
            ) from error
