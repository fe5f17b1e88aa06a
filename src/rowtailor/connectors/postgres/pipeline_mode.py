"""A connection in libpq's pipeline mode, which sends a statement without waiting for its result."""

from collections.abc import Sequence
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from rowtailor.connectors.postgres.watched import WatchedConnection

_CANCEL_TIMEOUT_S = 2
_WAIT_S = 0.1
_COPY_MESSAGE_BYTES = 1 << 16


class PipelinedConnection:
    def __init__(self, connection: WatchedConnection) -> None:
        self._connection, self._pgconn = connection, connection.pgconn
        self._pgconn.enter_pipeline_mode()
        self._transformer = Transformer(connection)
        self._selector = DefaultSelector()  # Unlike libpq's own wait, this one ends at Ctrl-C.
        self._selector.register(self._pgconn.socket, EVENT_READ)
        self._copy: tuple[str, bytes] | None = None
        """A COPY that is held back, so that the statements up to the COMMIT can go out with it."""

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def send(self, sql: str, parameters: Sequence[bytes]) -> None:
        if sql == "ROLLBACK":
            self._copy = None
        if self._copy and not parameters:  # On its own, it would have to wait for the COPY's end.
            self._copy = f"{self._copy[0]}\n;{sql}", self._copy[1]
            if sql == "COMMIT":
                self._send_copy()
            return
        self._finish_copy()
        self._pgconn.send_query_params(sql.encode(), parameters)
        if parameters or sql == "COMMIT":  # Other statements are short, and go out with the next.
            self._flush()

    def send_copy(self, sql: str, data: bytes) -> None:
        """As `send`, for a COPY FROM STDIN. Call `wait` first."""
        self._copy = sql, data

    def wait(self) -> list[tuple[Any, ...]]:
        """Wait for all statements. Raises the first one's error, or gives the last one's rows."""
        last = (self._finish_copy() or self._finish_pipeline())[-1]
        if not last.ntuples:
            return []
        self._transformer.set_pgresult(last)
        return self._transformer.load_rows(0, last.ntuples, tuple)

    def _finish_pipeline(self) -> list[PGresult]:
        results: list[PGresult] = []
        self._pgconn.pipeline_sync()
        self._flush()
        while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
            if (result := self._next_result()) is not None:
                results.append(result)
        _raise_first_error(results)
        return results[:-1]

    def close(self) -> None:
        # The server would finish a statement that is under way, and hold its locks meanwhile.
        if self._pgconn.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
        self._selector.close()
        self._connection.close()

    def _send_copy(self) -> None:
        """Pipeline mode has no COPY, so the connection leaves it until the results are in."""
        assert self._copy is not None
        (sql, data), self._copy, pgconn = self._copy, None, self._pgconn
        pgconn.exit_pipeline_mode()
        pgconn.send_query(sql.encode())
        self._flush()
        if (first := self._next_result()) is None or first.status != ExecStatus.COPY_IN:
            self._read_copy_results(first)
            return
        # The server reads a whole message before it starts on its rows.
        for start in range(0, len(data), _COPY_MESSAGE_BYTES):
            while not pgconn.put_copy_data(data[start : start + _COPY_MESSAGE_BYTES]):
                self._flush()
        while not pgconn.put_copy_end():
            self._flush()
        self._flush()

    def _finish_copy(self) -> list[PGresult]:
        """Gives no result if there was no COPY."""
        if self._copy:
            self._send_copy()
        is_copying = self._pgconn.pipeline_status == PipelineStatus.OFF
        return self._read_copy_results(self._next_result()) if is_copying else []

    def _read_copy_results(self, result: PGresult | None) -> list[PGresult]:
        results = []
        while result is not None:
            results.append(result)
            result = self._next_result()
        self._pgconn.enter_pipeline_mode()
        _raise_first_error(results)
        return results

    def _next_result(self) -> PGresult | None:
        while self._pgconn.is_busy() or self.closed:
            self._receive(EVENT_READ)  # It raises if the connection is lost.
        return self._pgconn.get_result()

    def _flush(self) -> None:
        while self._pgconn.flush():
            self._receive(EVENT_READ | EVENT_WRITE)

    def _receive(self, events: int) -> None:
        self._selector.modify(self._pgconn.socket, events)
        self._connection.watchdog.reset()
        while not self._selector.select(_WAIT_S):
            self._connection.note_wait(has_moved=False)
        self._pgconn.consume_input()


def _raise_first_error(results: Sequence[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result, "utf-8")
