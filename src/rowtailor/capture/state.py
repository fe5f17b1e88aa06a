"""A pipeline's state directory: its position, its schemas, and a lock for one process."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar
from uuid import uuid4

import msgspec
from filelock import FileLock, Timeout

from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import replace_file

STATE_VERSION = 1
State = TypeVar("State", bound=msgspec.Struct)

Key = tuple[str, ...]
"""The values of a key's columns, as the database spells them in text."""
_KEYS_PER_REQUEST = 5000
REPAIR = "keys-"
"""How the id of a request for single rows starts, whether it has their keys or a condition."""


class _Version(msgspec.Struct):
    version: int


class _Stored(msgspec.Struct, Generic[State]):
    version: int
    source: State
    sink_progress: int | None = None


class _SinkProgress(msgspec.Struct):
    sink_progress: int | None = None


def new_progress() -> int:
    """A number above every earlier count of a sink, since none grows by one each microsecond."""
    return time.time_ns() // 1000


class SnapshotRequest(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    id: str
    table: str
    where: str | None = None
    keys: tuple[Key, ...] | None = None
    encrypted: str | None = None


class StateDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path / "state.json"
        self._requests = path / "resnapshot"
        self.schemas_file = path / "schemas.json"
        """Each table's schema as of the last batch that was delivered."""
        self.sink_progress: Callable[[], int | None] = lambda: None
        """It is stored with the position, to tell a sink that has gone back in time."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the directory. The operating system releases the lock even if the process dies."""
        lock = FileLock(self.path / "lock", blocking=False, thread_local=False)
        with self._explaining_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def load(self, type_: type[State]) -> State | None:
        stored = self.read_file(self._file.name, _Stored[type_], STATE_VERSION)  # type: ignore[valid-type]
        return stored.source if stored else None

    def save(self, state: msgspec.Struct) -> None:
        stored = _Stored(STATE_VERSION, state, self.sink_progress())
        self.write_file(self._file.name, msgspec.json.encode(stored))

    def stored_sink_progress(self) -> int | None:
        stored = self.read_file(self._file.name, _SinkProgress, STATE_VERSION)
        return stored.sink_progress if stored else None

    def read_file(self, name: str, type_: type[State], newest_version: int) -> State | None:
        """One of the directory's JSON files, each of which starts with its format's `version`."""
        file = self.path / name
        with self._explaining_errors():
            if not file.exists():
                return None
            content = file.read_bytes()
        try:
            if (version := msgspec.json.decode(content, type=_Version).version) > newest_version:
                raise RowtailorError(
                    f"{file} has format {version}, from a newer Rowtailor.", "Upgrade Rowtailor."
                )
            return msgspec.json.decode(content, type=type_)
        except msgspec.DecodeError as error:
            raise RowtailorError(
                f"{file} is damaged, or belongs to another kind of source: {error}.",
                "Restore it from a backup, or use another --state-dir.",
            ) from error

    def write_file(self, name: str, content: bytes) -> None:
        with self._explaining_errors():
            replace_file(self.path / name, content + b"\n")

    def save_schemas(self, content: bytes) -> None:
        with self._explaining_errors():
            replace_file(self.schemas_file, content)

    def request_snapshot(
        self,
        table: str,
        *,
        where: str | None = None,
        keys: Sequence[Sequence[str]] | None = None,
        is_repair: bool = False,
        encrypt: Callable[[SnapshotRequest], SnapshotRequest] = lambda request: request,
    ) -> None:
        """Ask for a table's rows to be sent again. This works while the pipeline runs.

        `where` or `keys` choose some of the rows. Give a `where` to the source's `check_where`
        first. A source that cannot read single keys reads the whole table. With `is_repair`, the
        condition lists a few rows, as `keys` would.
        """
        parts: list[tuple[Key, ...] | None] = [None]
        if keys is not None:
            # The state holds the keys of one request at a time, and is saved with each position.
            starts = range(0, len(keys), _KEYS_PER_REQUEST)
            parts = [tuple(map(tuple, keys[n : n + _KEYS_PER_REQUEST])) for n in starts]
        with self._explaining_errors():
            self._requests.mkdir(parents=True, exist_ok=True)
            for part in parts:
                id_ = (REPAIR if part or is_repair else "") + uuid4().hex
                request = encrypt(SnapshotRequest(STATE_VERSION, id_, table, where, part))
                replace_file(self._requests / f"{request.id}.json", msgspec.json.encode(request))

    def snapshot_requests(self) -> list[SnapshotRequest]:
        """Of the repairs it gives only the next, since together they may hold millions of keys."""
        with self._explaining_errors():
            found = set(self._requests.glob("*.json"))
            repairs = {each for each in found if each.name.startswith(REPAIR)}
            files = [*(found - repairs), *sorted(repairs)[:1]]
            return [msgspec.json.decode(f.read_bytes(), type=SnapshotRequest) for f in files]

    def forget_requests(self, requests: Iterable[SnapshotRequest]) -> None:
        """Call this only after the saved state records that these tables need a snapshot."""
        with self._explaining_errors():
            for request in requests:
                (self._requests / f"{request.id}.json").unlink(missing_ok=True)

    def clear(self) -> None:
        with self._explaining_errors():
            for file in self._requests.glob("*.json"):
                file.unlink(missing_ok=True)
            self._file.unlink(missing_ok=True)
            self.schemas_file.unlink(missing_ok=True)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout as error:
            raise RowtailorError(
                f"Another Rowtailor process is running with the state directory {self.path}.",
                "Stop it first. For a second pipeline, use another `name`.",
            ) from error
        except OSError as error:
            raise RowtailorError(
                f"Cannot use the state directory {self.path}: {error.strerror}.",
                "Make room on its disk, or choose a writable one with --state-dir.",
            ) from error


class StoredState(Generic[State]):
    """A source's part of state.json. `value` is always what the file holds."""

    def __init__(
        self,
        directory: StateDirectory,
        value: State,
        encrypt: Callable[[State], State] = lambda value: value,
    ) -> None:
        self._directory, self._encrypt = directory, encrypt
        self.value = value

    def save(self, value: State) -> None:
        if value != self.value:
            self._directory.save(self._encrypt(value))
            self.value = value

    def update(self, **changes: object) -> None:
        self.save(msgspec.structs.replace(self.value, **changes))
