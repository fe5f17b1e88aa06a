"""The transaction that reads one chunk. It runs on a thread, so that it never waits for a sink."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import add
from typing import Any

import psycopg
from msgspec.structs import replace as changed
from psycopg import errors, sql

from rowtailor.capture.chunks import BadRequest, ReadAgain, TableChanged, TableSnapshot
from rowtailor.capture.spool import Spool
from rowtailor.capture.state import Key
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, is_transient
from rowtailor.connectors.postgres.layout import EXTEND_SEARCH_PATH, OrderedKey
from rowtailor.connectors.postgres.native.decoder import Decoder
from rowtailor.connectors.postgres.native.recent import Visibility
from rowtailor.connectors.postgres.native.rows import take_columns, to_names
from rowtailor.connectors.postgres.native.session import (
    cancel,
    read_copy_data,
    run_command,
    to_copy_command,
)
from rowtailor.connectors.postgres.native.session_pool import SessionPool
from rowtailor.connectors.postgres.published import from_name
from rowtailor.connectors.postgres.replication import LOG_END
from rowtailor.connectors.postgres.watch import CatalogWatch

MOST_BYTES = 8 << 20
"""A chunk ends early at this size."""
MOST_SCANNED = 200_000
"""How many rows one chunk looks through, if a condition leaves some out."""
UNSEEN_COMMIT = "a transaction that has written to it"
RETRY_S = 0.05
_LOCKED_RETRY_S = 0.5
_STOP_TIMEOUT_S = 2

# The lock goes before the first query, since a snapshot that is older than a table's rewrite sees
# it empty. Without enable_sort, a poor estimate could make each chunk sort the rest of the table.
_BEGIN = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL lock_timeout = '100ms'; SET LOCAL enable_sort = off;
    LOCK TABLE {} IN ACCESS SHARE MODE
"""
_SNAPSHOT = f"""
    SELECT pg_current_snapshot()::text, ({LOG_END}), {EXTEND_SEARCH_PATH.format(is_local=True)}
"""


@dataclass(frozen=True, slots=True)
class Target:
    """A table as it was checked, and how it is read."""

    table: Table
    watch: CatalogWatch
    decoder: Decoder
    row_filter: str | None
    key: OrderedKey | None
    """None if it is read whole."""


def check_where(connection: Connection, table: Table, where: str) -> None:
    """Have the server parse a condition, and raise its error unless it is one expression.

    The first form has no parenthesis that the condition could close. Asking for binary results
    takes the extended protocol, which refuses a second statement.
    """
    for condition in (f"CASE WHEN\n{where}\nTHEN true END", f"(\n{where}\n)"):
        query = f"SELECT FROM {from_name(table)} WHERE {condition} LIMIT 0"
        try:
            connection.execute(query.encode(), binary=True, prepare=False)
        except errors.ProtocolViolation as error:  # It would pass for a broken connection.
            raise errors.SyntaxError("a condition can have no parameter, such as $1") from error


class ChunkQuery:
    def __init__(
        self,
        sessions: SessionPool,
        target: Target,
        snapshot: TableSnapshot,
        keys: Sequence[Key],
        most_rows: int,
        awaited: frozenset[int],
        spool: Spool,
    ) -> None:
        """It reads the rows of `keys` if there are any, and otherwise the snapshot's next ones."""
        self.target, self.keys, self.spool = target, keys, spool
        self.visibility: Visibility | None = None
        self.log_end = 0
        """Every transaction that the query sees has committed before this."""
        self.after, self.until = snapshot.after, snapshot.until
        self.is_last = True
        """Whether it has read all of the keys, or up to the table's end."""
        self.has_ended = False
        self._sessions, self._snapshot = sessions, snapshot
        self._has_connection = False
        self._connection_lock = threading.Lock()
        """Keeps a cancellation from reaching the connection's next query."""
        self._most_rows, self._awaited = most_rows, awaited
        self._last_line: list[bytes] = []
        self._range: list[str] = []
        self._failure: BaseException | None = None
        self._is_cancelled = False
        self._has_news = threading.Event()
        self._thread = threading.Thread(target=self._run, name="rowtailor-snapshot", daemon=True)
        self._thread.start()

    def wait(self, timeout_s: float) -> bool:
        """Whether there are rows to take, or none will come. Raises what the thread has raised."""
        self._has_news.clear()
        if not self._is_ready():
            self._has_news.wait(timeout_s)
        is_ready = self._is_ready()
        if self._failure is not None:
            raise self._failure
        return is_ready

    def cancel(self) -> None:
        with self._connection_lock:
            self._is_cancelled = True
            if is_running := self._has_connection:
                cancel(self._connection)
        self._thread.join(_STOP_TIMEOUT_S if is_running else 0)
        self.spool.close()

    def _is_ready(self) -> bool:
        # The last piece stays in the spool until it is known whether it is the table's last.
        return self.has_ended or (self.target.key is None and len(self.spool) > 1)

    def _run(self) -> None:
        try:
            with self._sessions.borrow(lambda: self._has_connection) as self._connection:
                with self._connection_lock:
                    self._has_connection = not self._is_cancelled
                if self._has_connection:
                    self._run_transaction()
                with self._connection_lock:
                    # A cancellation may still be on its way, so that connection is not used again.
                    self._has_connection &= self._is_cancelled
        except BaseException as failure:
            self._failure = failure
        self._has_connection, self.has_ended = False, True
        self._has_news.set()

    def _run_transaction(self) -> None:
        try:
            try:
                self._begin()
                self._read()
            finally:
                # A rollback undoes what a condition did, but drops psycopg's prepared queries.
                with suppress(psycopg.Error):
                    self._connection.execute("ROLLBACK" if self._snapshot.where else "COMMIT")
        except psycopg.Error as error:
            self._failure = self._explain(error)
        except (ReadAgain, TableChanged) as failure:
            self._failure = failure

    def _begin(self) -> None:
        connection, table, key = self._connection, self.target.table, self.target.key
        try:
            connection.execute(_BEGIN.format(from_name(table)).encode(), prepare=False)
        except (errors.UndefinedTable, errors.InvalidSchemaName) as error:
            raise TableChanged(table.name) from error
        schemas = ", ".join(set(key.schemas if key else ()) - {"pg_catalog"})
        ((text, log_end, _),) = connection.execute(_SNAPSHOT, [schemas])
        self.visibility, self.log_end = Visibility(text), int(log_end)
        if self.target.watch.is_altered(connection, table.oid):
            raise TableChanged(table.name)
        if not all(map(self.visibility.sees, self._awaited)):
            raise ReadAgain(UNSEEN_COMMIT, RETRY_S)
        if self._snapshot.where is not None:
            check_where(connection, table, self._snapshot.where)

    def _read(self) -> None:
        key, conditions = self.target.key, [self.target.row_filter, self._snapshot.where]
        filters = [f"(\n{each}\n)" for each in conditions if each is not None]
        if key is None:
            self._copy(filters, "", None)
        elif self.keys:
            listed = f"({to_names(key.names)}) IN ({', '.join(map(self._to_row, self.keys))})"
            self.is_last = self._copy([listed, *filters], "", len(self.keys))
        else:
            self._read_range(key.names, filters)

    def _read_range(self, names: Sequence[str], filters: list[str]) -> None:
        """The server compares the keys, as only it knows their types and collations."""
        key, start = to_names(names), self.after
        backwards = f"ORDER BY {', '.join(f'{to_names([name])} DESC' for name in names)}"
        where = self._snapshot.where
        pruning = [f"({where})"] if where and self._snapshot.is_of_partitions else []
        self.until = self.until or self._find_key(names, pruning, backwards)
        if self.until is None:
            return
        lower = [f"({key}) > {self._to_row(start)}"] if start else []
        self._range = whole = [*lower, f"({key}) <= {self._to_row(self.until)}"]
        end = self.until
        if filters:
            order = f"ORDER BY {key} OFFSET {MOST_SCANNED - 1}"
            end = self._find_key(names, [*whole, *pruning], order) or end
        conditions = [*lower, f"({key}) <= {self._to_row(end)}", *filters]
        limit = self._most_rows
        is_whole = self._copy(conditions, f"ORDER BY {key} LIMIT {limit}", limit)
        if is_whole and self.spool.rows < limit:
            self.after = end
        else:
            cells = list(self.target.decoder.mapping.cells)
            last = take_columns(self._last_line, len(cells))
            self.after = tuple(str(last[cells.index(name)][0]) for name in names)
        self.is_last = self.after == self.until
        if self.is_last and start and not self.spool.rows and not self._snapshot.request:
            # Consumers know a snapshot's end by the mark on its last row, so that is sent again.
            self._copy([whole[-1], *filters], f"{backwards} LIMIT 1", 1)

    def _to_row(self, key: Key) -> str:
        """A text without a cast takes the type of the column that it is compared with."""
        assert self.target.key is not None
        literals = (sql.Literal(text).as_string(self._connection) for text in key)
        return f"({', '.join(map(add, literals, self.target.key.casts))})"

    def _select(self, names: Sequence[str], conditions: Sequence[str], rest: str) -> str:
        where = f"WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT {to_names(names)} FROM {from_name(self.target.table)} {where} {rest}"

    def _find_key(self, names: Sequence[str], conditions: Sequence[str], order: str) -> Key | None:
        query = f"COPY ({self._select(names, conditions, order)} LIMIT 1) TO STDOUT"
        with self._connection.cursor().copy(query.encode()) as copy:
            lines = list(map(bytes, copy))
        return tuple(str(each[0]) for each in take_columns(lines, len(names))) if lines else None

    def _copy(self, conditions: Sequence[str], rest: str, most_rows: int | None) -> bool:
        """Read rows into the spool. Gives False if it stopped at the limit of bytes."""
        connection, spool, has_ended = self._connection, self.spool, False
        query = self._select(self.target.decoder.mapping.cells, conditions, rest)
        for _ in run_command(connection, to_copy_command(connection, query)):
            pass
        while not has_ended:
            if self._is_cancelled or (
                spool.size >= spool.most_bytes and spool.rows < (most_rows or 0)
            ):
                self._abandon_copy()
                return False
            lines, _, has_ended = read_copy_data(connection, most=self._most_rows, must_fill=True)
            if lines:
                data = b"".join(lines)
                self._last_line = [data[-len(lines[-1]) :]]
                spool.put(data, len(lines))
                if most_rows is None:
                    self._has_news.set()
        return True

    def _abandon_copy(self) -> None:
        cancel(self._connection)
        with suppress(errors.QueryCanceled):
            while not read_copy_data(self._connection)[2]:
                pass

    def _explain(self, error: psycopg.Error) -> Any:
        snapshot = self._snapshot
        if isinstance(error, errors.LockNotAvailable):
            return ReadAgain("a lock on it", _LOCKED_RETRY_S)
        if is_transient(self._connection, error) or self.visibility is None:
            return error
        if self._range and not self._can_compare():
            # Such a key is an enum's label, say, that has been renamed since.
            return ReadAgain("its key", 0, changed(snapshot.rewound(), is_unordered=True))
        if snapshot.request:
            # The server's message may quote a key or a row.
            return BadRequest(f"the server answered {type(error).__name__} ({error.sqlstate}).")
        if self.keys and isinstance(error, psycopg.DataError):
            return ReadAgain("its key", 0, snapshot.rewound())
        return error

    def _can_compare(self) -> bool:
        try:
            self._connection.execute(self._select((), self._range, "LIMIT 0").encode())
        except psycopg.Error as error:
            return is_transient(self._connection, error)
        return True
