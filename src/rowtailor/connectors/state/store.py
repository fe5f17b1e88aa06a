"""The state's files, as rows of a table."""

import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from rowtailor.capture.state_store import (
    MOVED_FILE,
    POSITION_FILE,
    DirectoryStore,
    Fence,
    Locked,
    Retry,
    StateStore,
    without_retry,
)
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.state import SCHEMA
from rowtailor.connectors.state.database import Rows, StateDatabase
from rowtailor.connectors.state.lease import IS_HELD, WRITER, Lease, connect_for_lease, to_lock_key
from rowtailor.diagnostics import RowtailorError

FILES, LETTERS = f"{SCHEMA}.files", f"{SCHEMA}.dead_letters"
OURS = "pipeline = %(pipeline)s"
ALLOWED = "EXISTS (SELECT FROM allowed)"
"""Every change must have this condition."""

_PATIENCE_S = 15
# The row lock makes a new holder wait for this statement, and later ones see its number.
_FENCED = f"""
    WITH allowed AS (
        SELECT WHERE %(fence)s::bigint IS NULL OR EXISTS (
            SELECT FROM {SCHEMA}.pipelines WHERE name = %(pipeline)s AND fence = %(fence)s FOR SHARE
        )
    ), changed AS ({{}})
    SELECT true FROM allowed
"""
_WRITE = f"""
    INSERT INTO {FILES} SELECT %(pipeline)s, %(name)s, %(content)b WHERE {ALLOWED}
    ON CONFLICT (pipeline, name) DO UPDATE SET content = excluded.content
"""
_NAMES = f"""
    SELECT name FROM {FILES} WHERE {OURS} AND starts_with(name, %(prefix)s)
        AND right(name, length(%(suffix)s)) = %(suffix)s
        AND strpos(substr(name, length(%(prefix)s) + 1), '/') = 0
    ORDER BY name
"""
_MOVED = f"{OURS} AND name ^@ ANY (%(starts)s::text[]) AND {ALLOWED}"
_NEW_NAME = "%(new)s || substr(name, length(%(old)s) + 1)"
# What is at the new place already is replaced, as a file would be.
_MAKE_WAY = f"""
    DELETE FROM {{0}} WHERE {OURS} AND name IN (SELECT {_NEW_NAME} FROM {{0}} WHERE {_MOVED})
"""
_MOVE = f"UPDATE {{0}} SET name = {_NEW_NAME} WHERE {_MOVED}"
_BECOME_ONLY_WRITER = """
    SELECT set_config('application_name', %(name)s, false), (
        SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity
        WHERE application_name = %(name)s AND pid <> pg_backend_pid() AND usename = session_user
    )
"""


class PostgresStore(StateStore):
    def __init__(self, login: Login, pipeline: str, folder: Path, directory: Path) -> None:
        self._pipeline, self._replaced = pipeline, DirectoryStore(directory)
        self._database = StateDatabase(login, _PATIENCE_S)
        self._for_lease = connect_for_lease(login)
        self.place, self.base = self._database.title, folder
        self._lease: Lease | None = None
        self._retry: Retry = without_retry
        self._is_taken = threading.Lock()
        for each in (self._database, self._for_lease):
            weakref.finalize(self, each.close).atexit = False

    def read(self, name: str) -> bytes | None:
        content = self.read_unchecked(name)
        if content is None and name == POSITION_FILE:
            self._refuse_position_left_behind()
        return content

    def read_unchecked(self, name: str) -> bytes | None:
        rows = self.select(
            f"SELECT content FROM {FILES} WHERE {OURS} AND name = %(name)s", name=name
        )
        return rows[0][0] if rows else None

    def write(self, name: str, content: bytes) -> None:
        self.change(_WRITE, name=name, content=content)

    def remove(self, names: Collection[str]) -> None:
        if names:
            statement = f"DELETE FROM {FILES} WHERE {OURS} AND name = ANY (%(names)s) AND {ALLOWED}"
            self.change(statement, names=list(names))

    def remove_all(self) -> None:
        for table in (FILES, LETTERS):
            self.change(f"DELETE FROM {table} WHERE {OURS} AND {ALLOWED}")

    def names(self, prefix: str, suffix: str = ".json") -> list[str]:
        return [name for (name,) in self.select(_NAMES, prefix=prefix, suffix=suffix)]

    def sinks(self) -> list[str]:
        found = self.select(f"SELECT name FROM {FILES} WHERE {OURS} AND name ^@ 'sinks/'")
        return sorted({name.split("/")[1] for (name,) in found})

    def move(self, prefixes: Collection[str], old_folder: str, new_folder: str) -> None:
        starts = [old_folder + each for each in prefixes]
        for table in (FILES, LETTERS):
            for statement in (_MAKE_WAY, _MOVE):
                self.change(statement.format(table), starts=starts, old=old_folder, new=new_folder)

    @contextmanager
    def locked(self, retry: Retry = without_retry) -> Iterator[None]:
        # The server would give one session the same lock twice.
        if not self._is_taken.acquire(blocking=False):
            raise Locked(
                f"This process is running {self._pipeline} already.", "Stop that run first."
            )
        try:
            lease = Lease(self._for_lease, self._pipeline)
            try:
                self._write_as(lease, retry)
                yield
            finally:
                lease.release()
                self._write_as(None, without_retry)
        finally:
            self._is_taken.release()

    def is_locked(self) -> bool:
        return bool(self.select(IS_HELD, key=to_lock_key(self._pipeline)))

    def select(self, query: str, **values: object) -> Rows:
        return self._run(self._lease, query, values, creates=False)

    def change(self, statement: str, **values: object) -> None:
        """While this process has the lock, it changes nothing once another has taken over."""
        lease = self._lease
        values["fence"] = lease.fence if lease else None
        if not self._run(lease, _FENCED.format(statement), values, creates=True) and lease:
            raise lease.lose()

    def _run(
        self, lease: Lease | None, query: str, values: dict[str, object], *, creates: bool
    ) -> Rows:
        def attempt() -> Rows:
            if lease:
                lease.require()
            return self._database.run(query, values | {"pipeline": self._pipeline}, creates=creates)

        rows: Rows = self._retry(attempt)
        return rows

    def _write_as(self, lease: Lease | None, retry: Retry) -> None:
        self._lease, self._retry = lease, retry
        self.fence = Fence(lease.fence, partial(retry, lease.require)) if lease else None
        self._database.on_connect = partial(_become_only_writer, lease.fence if lease else None)
        self._database.close()

    def _refuse_position_left_behind(self) -> None:
        directory = self._replaced
        if directory.read(POSITION_FILE) is None or self.read(MOVED_FILE) is not None:
            return
        has_moved = directory.read(MOVED_FILE) is not None
        fix = (
            "It was moved to another database, so check `state.url`."
            if has_moved
            else "Move it there with `rowtailor move-state`."
        )
        raise RowtailorError(
            f"{directory.place} has a position of {self._pipeline}, and {self.place} has none.",
            f"{fix} To start afresh instead, delete the directory.",
        )


def _become_only_writer(fence: int | None, connection: psycopg.Connection[Any]) -> None:
    """A write on a connection that we gave up could still arrive, and undo a later one."""
    if fence is not None:
        connection.execute(_BECOME_ONLY_WRITER, {"name": f"{WRITER}{fence}"})


_OPEN = weakref.WeakValueDictionary[object, PostgresStore]()
_OPENING = threading.Lock()


def open_store(login: Login, pipeline: str, folder: Path, directory: Path) -> PostgresStore:
    """All parts of a process share one store, so that each of their writes is fenced."""
    with _OPENING:
        key = repr(login), login.password, pipeline, folder, directory
        return _OPEN.setdefault(key, PostgresStore(login, pipeline, folder, directory))
