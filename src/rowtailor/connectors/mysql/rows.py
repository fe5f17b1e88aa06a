"""Reads rows over JDBC, and has Debezium convert them as it converts changes (MySqlRows.java)."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import Any

import msgspec
from pymysql.constants import ER

from rowtailor.connectors.debezium.batcher import Batcher
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.debezium.engine import (
    Schemas,
    explaining_failures,
    java_class,
    parse_items,
    to_java_properties,
)
from rowtailor.connectors.mysql import watched
from rowtailor.connectors.mysql.connection import Connection
from rowtailor.connectors.mysql.history import Record
from rowtailor.connectors.watchdog import Watchdog
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

MOST_BYTES = 8 << 20
IS_BUSY = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, ER.TABLE_DEF_CHANGED)


class ServerError(RowtailorError):
    """The server has refused a statement. Its own message may quote a value, so it is left out."""

    def __init__(self, code: int) -> None:
        super().__init__(
            f"The server has refused to read a table, with error {code}.",
            "Check the privileges of `source.user`. --debug shows the server's message.",
        )
        self.code = code


@contextmanager
def _explaining() -> Iterator[None]:
    import jpype

    try:
        with explaining_failures(has_connected=True):
            yield
    except RowtailorError as error:
        cause: Any = error.__cause__
        if isinstance(cause, jpype.JClass("java.sql.SQLException")):
            code = int(cause.getErrorCode())
            if code in IS_BUSY or (code and not isinstance(error, Outage)):
                raise ServerError(code) from cause
        raise


class Rows(Sequence[Any]):
    """A Java list of Connect's structs."""

    def __init__(self, structs: Any) -> None:
        self.structs = structs

    def __len__(self) -> int:
        return int(self.structs.size())

    def __getitem__(self, part: Any) -> Any:
        return Rows(self.structs.subList(*part.indices(len(self))[:2]))


class _WatchedSession:
    """Has the methods of MySqlSession.java, and aborts one whose connection has gone silent."""

    def __init__(self, java: Any, connection: Connection) -> None:
        self._java, self.hasNext = java, java.hasNext
        self._seen = seen = watched.Session(connection.title, connection.log_in)
        self._watchdog = Watchdog(connection.title, seen.is_working, sees_bytes=False)
        seen.is_named = connection.is_named
        if seen.is_named:
            self.query(seen.naming_sql)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            with self._watchdog.watching(partial(abort, self)):
                return getattr(self._java, name)(*arguments)

        return call

    def close(self) -> None:
        self._seen.note_closed()
        self._java.close()


class RowReader:
    """Any thread may use a session, and convert what that has read."""

    def __init__(
        self,
        properties: Mapping[str, str],
        connection: Connection,
        lock_timeout_s: int,
        describe: Callable[[Schemas], TableSchema],
    ) -> None:
        """Its sessions must reach the same server as this connection."""
        with explaining_failures(has_connected=False):
            self._java = java_class("MySqlRows")(to_java_properties(properties))
        self._connection = connection
        self._lock_timeout_s = lock_timeout_s
        self._batcher = Batcher(describe, lambda kind, note: None)
        self._idle: list[Any] = []
        self._lock = Lock()

    def parse(self, database: str, sql: str) -> list[Record]:
        """The schema history's records for a CREATE statement, or none if it is not understood."""
        import jpype

        try:
            return [json.loads(str(each)) for each in self._java.define(database, sql)]
        except jpype.JException:
            return []

    def relation_of(self, definition: Record) -> Any:
        with _explaining():
            return self._java.describe(json.dumps(definition))

    @contextmanager
    def session(self) -> Iterator[Any]:
        """One of MySqlSession.java. It is kept for the next use, unless its work is cut short."""
        with _explaining():
            with self._lock:
                session = self._idle.pop() if self._idle else None
            session, is_reusable = session or self._connect(), False
            try:
                yield session
                if not session.hasNext():
                    session.query("ROLLBACK")
                    is_reusable = True
            finally:
                with self._lock:
                    self._idle.append(session) if is_reusable else abort(session)

    def _connect(self) -> Any:
        session = _WatchedSession(self._java.connect(), connection := self._connection)
        if str(session.query(connection.server_query)[0][0]) != connection.server:
            abort(session)
            raise Outage("The source's address has come to lead to another server.")
        session.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        session.query(f"SET lock_wait_timeout = {self._lock_timeout_s}")
        return session

    def convert(self, relation: Any, cells: Any) -> Rows:
        with _explaining():
            return Rows(self._java.convert(relation, cells))

    def to_records(
        self, relation: Any, rows: Rows, stages: Sequence[str], offset: Offset
    ) -> Sequence[RecordBatch]:
        marks = msgspec.json.encode(stages).decode()
        with _explaining():
            written = self._java.write(relation, rows.structs, marks, offset["file"], offset["pos"])
        return self._batcher.to_batch(parse_items(written), may_hold=False).records

    def close(self) -> None:
        while self._idle:
            abort(self._idle.pop())
        self._java.close()


def abort(session: Any) -> None:
    import jpype

    with suppress(jpype.JException):
        session.close()


def to_texts(row: Any) -> tuple[Any, ...]:
    return tuple(None if each is None else str(each) for each in row)
