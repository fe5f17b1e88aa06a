"""A pipeline's state directory: its position, its schemas, and a lock for one process."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import uuid4

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from rowtailor.diagnostics import RowtailorError
from rowtailor.disk import replace_file

STATE_VERSION = 1
State = TypeVar("State", bound=msgspec.Struct)

Key = tuple[str, ...]
"""The values of a key's columns, as the database spells them in text."""
_KEYS_PER_REQUEST = 5000
_SINKS_OWN = (
    "schemas.json",
    "hidden.json",
    "routes.json",
    "dead-letters.db*",
    "remove-*.json",
    "iceberg",
)
REPAIR = "keys-"
"""How the id of a request for single rows starts, whether it has their keys or a condition."""
COMPARE = "compare-"
"""How the name of a file starts that asks for a table to be compared with its mirror."""


class _Version(msgspec.Struct):
    version: int


class _Stored(msgspec.Struct, Generic[State], omit_defaults=True):
    version: int
    source: State
    sink_progress: int | None = None
    progress_by_sink: dict[str, int | None] = {}


class _SinkProgress(msgspec.Struct):
    sink_progress: int | None = None
    progress_by_sink: dict[str, int | None] = {}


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
    sinks: tuple[str, ...] = ()
    """The sinks that get the rows. The default is all."""
    table_id: str | None = None
    """The source's id of the table, by which a rename is followed."""

    @property
    def is_whole(self) -> bool:
        return not (self.where or self.keys or self.encrypted)


class StateDirectory:
    def __init__(self, path: Path, sink: str | None = None) -> None:
        self.path, self._sink = path, sink
        self.sink_path = _to_sink_path(path, sink)
        """Where the files are that each sink has for itself."""
        self._of_sinks: dict[str, StateDirectory] = {}
        self._file = path / "state.json"
        self._requests = path / "resnapshot"
        self.schemas_file = self.sink_path / "schemas.json"
        """Each table's schema as of the last batch that was delivered."""
        self.sink_progress: Callable[[], int | None] = lambda: None
        """It is stored with the position, to tell a sink that has gone back in time."""

    def of_sink(self, name: str | None) -> "StateDirectory":
        """The directory as one of several sinks sees it. Its requests are for that sink alone."""
        return self._of_sinks.setdefault(name, type(self)(self.path, name)) if name else self

    def sink_file(self, name: str) -> str:
        """The name of one of the sink's own files, for `read_file` and `write_file`."""
        return str((self.sink_path / name).relative_to(self.path))

    def rename_sink(self, old: str | None, new: str | None) -> None:
        """Pass on its progress and its files. After a crash it can be done again."""
        progress = StateDirectory(self.path, old).stored_sink_progress()
        StateDirectory(self.path, new)._store_sink_progress(progress)
        self.move_sink_files(old, new)

    def move_sink_files(self, old: str | None, new: str | None) -> None:
        source, target = (_to_sink_path(self.path, each) for each in (old, new))
        with self._explaining_errors():
            for file in (each for pattern in _SINKS_OWN for each in source.glob(pattern)):
                target.mkdir(parents=True, exist_ok=True)
                file.replace(target / file.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the directory. The operating system releases the lock even if the process dies."""
        # It waits a moment, since `is_locked` takes the lock too.
        lock = FileLock(self.path / "lock", timeout=0.1, thread_local=False)
        with self._explaining_errors():
            self.sink_path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        """Whether a pipeline is running with this directory."""
        try:
            with FileLock(self.path / "lock", blocking=False):
                return False
        except Timeout:
            return True

    def load(self, type_: type[State]) -> State | None:
        stored = self.read_file(self._file.name, _Stored[type_], STATE_VERSION)  # type: ignore[valid-type]
        return stored.source if stored else None

    def save(self, state: msgspec.Struct) -> None:
        by_sink = {name: each.sink_progress() for name, each in self._of_sinks.items()}
        stored = _Stored(STATE_VERSION, state, self.sink_progress(), by_sink)
        self.write_file(self._file.name, msgspec.json.encode(stored))

    def stored_sink_progress(self) -> int | None:
        stored = self.read_file(self._file.name, _SinkProgress, STATE_VERSION)
        if stored is None:
            return None
        return stored.progress_by_sink.get(self._sink) if self._sink else stored.sink_progress

    @contextmanager
    def storing_sink_progress(self) -> Iterator[None]:
        """Wrap writes that no position follows, so that a backup from before them shows as such."""
        before = self.sink_progress()
        yield
        # If the sink was ahead already, that has to show until the next position is stored.
        if (now := self.sink_progress()) != before and before == self.stored_sink_progress():
            self._store_sink_progress(now)

    def _store_sink_progress(self, progress: int | None) -> None:
        if stored := self.read_file(self._file.name, _Stored[Any], STATE_VERSION):
            if self._sink:
                stored.progress_by_sink[self._sink] = progress
            else:
                stored.sink_progress = progress
            self.write_file(self._file.name, msgspec.json.encode(stored))

    def has_unstored_progress(self) -> bool:
        """Whether a sink holds more than the stored position covers."""
        sinks = self._of_sinks.values() or [self]
        return any(each.sink_progress() != each.stored_sink_progress() for each in sinks)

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
            if self._sink:
                self.sink_path.mkdir(parents=True, exist_ok=True)
            replace_file(self.path / name, content + b"\n")

    def save_schemas(self, content: bytes) -> None:
        with self._explaining_errors():
            self.sink_path.mkdir(parents=True, exist_ok=True)
            replace_file(self.schemas_file, content)

    def request_snapshot(
        self,
        table: str,
        *,
        where: str | None = None,
        keys: Sequence[Sequence[str]] | None = None,
        is_repair: bool = False,
        table_id: str | None = None,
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
                request = SnapshotRequest(STATE_VERSION, id_, table, where, part, table_id=table_id)
                self._save_request(
                    encrypt(replace(request, sinks=(self._sink,) if self._sink else ()))
                )

    def change_requests(self, change: Callable[[SnapshotRequest], SnapshotRequest]) -> None:
        with self._explaining_errors():
            for file in list(self._requests.glob("*.json")):
                request = msgspec.json.decode(file.read_bytes(), type=SnapshotRequest)
                if (changed := change(request)) != request:
                    self._save_request(changed)

    def _save_request(self, request: SnapshotRequest) -> None:
        replace_file(self._requests / f"{request.id}.json", msgspec.json.encode(request))

    def snapshot_requests(self) -> list[SnapshotRequest]:
        """Of the repairs it gives only the next, since together they may hold millions of keys."""
        with self._explaining_errors():
            found = set(self._requests.glob("*.json"))
            repairs = {each for each in found if each.name.startswith(REPAIR)}
            files = [*(found - repairs), *sorted(repairs)[:1]]
            requests = [msgspec.json.decode(f.read_bytes(), type=SnapshotRequest) for f in files]
        return [r for r in requests if not (self._sink and r.sinks) or self._sink in r.sinks]

    def forget_requests(self, requests: Iterable[SnapshotRequest]) -> None:
        """Call this only after the saved state records that these tables need a snapshot."""
        with self._explaining_errors():
            for request in requests:
                (self._requests / f"{request.id}.json").unlink(missing_ok=True)

    def clear(self) -> None:
        with self._explaining_errors():
            for file in (*self._requests.glob("*.json"), *self.path.glob(f"{COMPARE}*.json")):
                file.unlink(missing_ok=True)
            self._file.unlink(missing_ok=True)
            for file in (self.schemas_file, *self.path.glob("sinks/*/schemas.json")):
                file.unlink(missing_ok=True)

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


def _to_sink_path(path: Path, sink: str | None) -> Path:
    return path / "sinks" / sink if sink else path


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
        self.save(replace(self.value, **changes))
