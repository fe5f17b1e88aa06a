"""The connection to a mirror's database, and its transactions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.options.tls import Tls

ROWS_STREAMED = 32


@dataclass(frozen=True, slots=True)
class Login:
    host: str
    port: int
    database: str
    user: str | None
    password: str | None = field(repr=False)
    tls: Tls | None


class Fencing(Protocol):
    """See `fence.py`."""

    def require(self) -> None:
        """Called before each transaction."""

    def claim(self) -> None:
        """Called before the first transaction of a connection."""

    def check(self) -> None:
        """Called at the start of each transaction."""


class Session(ABC):
    """Connects on first use, and again after a failure."""

    title: str
    """Names the database in a message."""
    is_read_only = False
    """Set it before the first transaction, so that connecting creates and changes nothing."""
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    fence: Fencing | None = None
    _connection: Any = None
    _claimed: Any = None
    """The connection on which the fence was last claimed."""

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _explain(self, error: Any) -> RowtailorError:
        """An `EventError` blames a row. The driver's own text may quote it, and is left out."""

    def run(self, sql: str) -> list[SqlRow]:
        cursor = self._connection.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []

    def stream(self, query: str) -> Iterator[list[SqlRow]]:
        """A query's rows, a few at a time. Run nothing else meanwhile."""
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(ROWS_STREAMED):
            yield rows

    def send(self, sql: str) -> None:
        """Run a statement, perhaps without waiting for it. `run` or `wait` raises its error."""
        self.run(sql)

    def wait(self) -> None:
        """Wait for the commit of a transaction that was `in_background`."""
        return

    def _begin(self, changes_tables: bool) -> None:
        """With `changes_tables`, wait for any other pipeline that is changing them."""
        self.run("BEGIN")

    @contextmanager
    def transaction(
        self, *, changes_tables: bool = False, in_background: bool = False, is_fenced: bool = True
    ) -> Iterator[None]:
        if fence := self.fence if is_fenced else None:
            fence.require()
            if self._connection is None or self._connection is not self._claimed:
                fence.claim()
                self._claimed = self._connection
        with self._connected(changes_tables):
            self._begin(changes_tables)
            if fence:
                fence.check()
            yield
            if in_background:
                self._commit_in_background()
            else:
                self._end("COMMIT", changes_tables)

    @contextmanager
    def _connected(self, changes_tables: bool = False) -> Iterator[None]:
        try:
            self._connection = self._connection or self._connect()
            yield
        except BaseException as error:
            is_ours = isinstance(error, self.driver_errors)
            failure = self._explain(error) if is_ours else error
            if isinstance(error, UnicodeEncodeError):
                failure = EventError("A text is not valid Unicode.", "Mend it in the source.")
            self._abandon(failure, changes_tables)
            if failure is error:
                raise
            raise failure from None

    def _end(self, statement: str, changes_tables: bool) -> None:
        self.run(statement)

    def _commit_in_background(self) -> None:
        self._end("COMMIT", changes_tables=False)

    def _abandon(self, failure: BaseException, changes_tables: bool) -> None:
        if self._connection is not None and isinstance(failure, EventError):
            with suppress(*self.driver_errors):
                return self._end("ROLLBACK", changes_tables)
        return self.close()

    def take_turn(self) -> None:
        """Called before a reader's transaction, where the pipeline cannot write during one."""
        return

    def end_turn(self) -> None:
        return

    def refresh(self) -> bool:
        """Get ready to read what others have done. Gives False if they have done nothing."""
        return True

    def rest(self) -> None:
        """Called while the pipeline is idle."""
        return

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(*self.driver_errors):
                connection.close()
