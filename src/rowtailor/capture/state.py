"""A pipeline's state: its position, its schemas and the requests that wait for it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from rowtailor.capture.state_store import POSITION_FILE, DirectoryStore, StateStore
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.table import TableSchema
from rowtailor.formats.schema_file import decode_schema_file

STATE_VERSION = 1
State = TypeVar("State", bound=msgspec.Struct)

Key = tuple[str, ...]
"""The values of a key's columns, as the database spells them in text."""
_KEYS_PER_REQUEST = 5000
_REQUESTS, _SCHEMAS = "resnapshot/", "schemas.json"
LETTERS_FILE = "dead-letters.db"
_ENVIRONMENT = "environment.json"
_SINKS_OWN = (_SCHEMAS, "hidden.json", "routes.json", LETTERS_FILE, "remove-", "iceberg")
"""How the names start of what each sink has for itself."""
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


class _Environment(_Version):
    environment: str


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


class PipelineState:
    def __init__(
        self,
        path: Path,
        sink: str | None = None,
        store: StateStore | None = None,
        environment: str | None = None,
    ) -> None:
        """`environment` is stored with the first position. It is empty for a spec that has none."""
        self._unstored_environment = environment
        self.path, self._sink = path, sink
        """The state directory. With another store it need not exist."""
        self.store = store or DirectoryStore(path)
        self._of_sinks: dict[str, PipelineState] = {}
        self.sink_progress: Callable[[], int | None] = lambda: None
        """It is stored with the position, to tell a sink that has gone back in time."""

    @property
    def scratch(self) -> Path:
        """A folder for nameless files, which end with the process."""
        # `gettempdir` would fail on a read-only machine, even if no such file is ever needed.
        return self.store.directory or Path(os.environ.get("TMPDIR") or "/tmp")

    def of_sink(self, name: str | None) -> "PipelineState":
        """The state as one of several sinks sees it. Its requests are for that sink alone."""
        if not name:
            return self
        return self._of_sinks.setdefault(name, type(self)(self.path, name, self.store))

    def sink_file(self, name: str) -> str:
        """The name of one of the sink's own files, for `read_file` and `write_file`."""
        return _folder_of(self._sink) + name

    def rename_sink(self, old: str | None, new: str | None) -> None:
        """Pass on its progress and its files. After a crash it can be done again."""
        progress = PipelineState(self.path, old, self.store).stored_sink_progress()
        PipelineState(self.path, new, self.store)._store_sink_progress(progress)
        self.move_sink_files(old, new)

    def move_sink_files(self, old: str | None, new: str | None) -> None:
        if old != new:
            self.store.move(_SINKS_OWN, _folder_of(old), _folder_of(new))

    def load(self, type_: type[State]) -> State | None:
        stored = self.read_file(POSITION_FILE, _Stored[type_], STATE_VERSION)  # type: ignore[valid-type]
        return stored.source if stored else None

    def stored_environment(self) -> str | None:
        stored = self.read_file(_ENVIRONMENT, _Environment, STATE_VERSION)
        return stored.environment if stored else None

    def save(self, state: msgspec.Struct) -> None:
        if self._unstored_environment is not None:
            owner = _Environment(STATE_VERSION, self._unstored_environment)
            self.write_file(_ENVIRONMENT, msgspec.json.encode(owner))
            self._unstored_environment = None
        by_sink = {name: each.sink_progress() for name, each in self._of_sinks.items()}
        stored = _Stored(STATE_VERSION, state, self.sink_progress(), by_sink)
        self.write_file(POSITION_FILE, msgspec.json.encode(stored))

    def stored_sink_progress(self) -> int | None:
        stored = self.read_file(POSITION_FILE, _SinkProgress, STATE_VERSION)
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
        if stored := self.read_file(POSITION_FILE, _Stored[Any], STATE_VERSION):
            if self._sink:
                stored.progress_by_sink[self._sink] = progress
            else:
                stored.sink_progress = progress
            self.write_file(POSITION_FILE, msgspec.json.encode(stored))

    def has_unstored_progress(self) -> bool:
        """Whether a sink holds more than the stored position covers."""
        sinks = self._of_sinks.values() or [self]
        return any(each.sink_progress() != each.stored_sink_progress() for each in sinks)

    def read_file(self, name: str, type_: type[State], newest_version: int) -> State | None:
        """One of the state's JSON files, each of which starts with its format's `version`."""
        if (content := self.store.read(name)) is None:
            return None
        file = self.describe(name)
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
        self.store.write(name, content + b"\n")

    def describe(self, name: str) -> str:
        """A file, for a message."""
        directory = self.store.directory
        return str(directory / name) if directory else f"{name} in {self.store.place}"

    def read_schemas(self, pipeline: str) -> list[TableSchema] | None:
        """Each table's schema as of the last batch that was delivered, or None before that."""
        content = self.store.read(name := self.sink_file(_SCHEMAS))
        if content is None:
            return None
        return decode_schema_file(content, pipeline, self.describe(name))

    def save_schemas(self, content: bytes) -> None:
        self.store.write(self.sink_file(_SCHEMAS), content)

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
        for part in parts:
            id_ = (REPAIR if part or is_repair else "") + uuid4().hex
            request = SnapshotRequest(STATE_VERSION, id_, table, where, part, table_id=table_id)
            self._save_request(encrypt(replace(request, sinks=(self._sink,) if self._sink else ())))

    def change_requests(self, change: Callable[[SnapshotRequest], SnapshotRequest]) -> None:
        for request in self._read_requests(self.store.names(_REQUESTS)):
            if (changed := change(request)) != request:
                self._save_request(changed)

    def _save_request(self, request: SnapshotRequest) -> None:
        self.write_file(f"{_REQUESTS}{request.id}.json", msgspec.json.encode(request))

    def _read_requests(self, names: Iterable[str]) -> Iterator[SnapshotRequest]:
        return filter(None, (self.read_file(n, SnapshotRequest, STATE_VERSION) for n in names))

    def snapshot_requests(self) -> list[SnapshotRequest]:
        """Of the repairs it gives only the next, since together they may hold millions of keys."""
        found = self.store.names(_REQUESTS)
        repairs = [each for each in found if each.startswith(_REQUESTS + REPAIR)]
        requests = self._read_requests([*set(found).difference(repairs), *repairs[:1]])
        return [r for r in requests if not (self._sink and r.sinks) or self._sink in r.sinks]

    def forget_requests(self, requests: Iterable[SnapshotRequest]) -> None:
        """Call this only after the saved state records that these tables need a snapshot."""
        self.store.remove([f"{_REQUESTS}{each.id}.json" for each in requests])

    def clear(self) -> None:
        store = self.store
        schemas = [_folder_of(sink) + _SCHEMAS for sink in (None, *store.sinks())]
        store.remove([*store.names(_REQUESTS), *store.names(COMPARE), POSITION_FILE, *schemas])


def _folder_of(sink: str | None) -> str:
    return f"sinks/{sink}/" if sink else ""


class StoredState(Generic[State]):
    """A source's part of state.json. `value` is always what the file holds."""

    def __init__(
        self,
        state: PipelineState,
        value: State,
        encrypt: Callable[[State], State] = lambda value: value,
    ) -> None:
        self._state, self._encrypt = state, encrypt
        self.value = value

    def save(self, value: State) -> None:
        if value != self.value:
            self._state.save(self._encrypt(value))
            self.value = value

    def update(self, **changes: object) -> None:
        self.save(replace(self.value, **changes))
