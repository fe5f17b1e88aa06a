"""A connection in libpq's pipeline mode, which sends a statement without waiting for its result."""

from collections.abc import Sequence
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus

_CANCEL_TIMEOUT_S = 2


class PipelinedConnection:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._pgconn = connection, connection.pgconn
        self._pgconn.enter_pipeline_mode()

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def send(self, sql: str, parameters: Sequence[bytes]) -> None:
        self._pgconn.send_query_params(sql.encode(), parameters)
        self._flush()

    def wait(self) -> list[tuple[Any, ...]]:
        """Wait for all statements. Raises the first one's error, or gives the last one's rows."""
        results: list[Any] = []
        self._pgconn.pipeline_sync()
        self._flush()
        while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
            while self._pgconn.is_busy() or self.closed:
                self._receive(EVENT_READ)  # It raises if the connection is lost.
            if (result := self._pgconn.get_result()) is not None:
                results.append(result)
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result, "utf-8")
        transformer, last = Transformer(self._connection), results[-2]
        transformer.set_pgresult(last)
        return transformer.load_rows(0, last.ntuples, tuple)

    def close(self) -> None:
        # The server would finish a statement that is under way, and hold its locks meanwhile.
        if self._pgconn.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
        self._connection.close()

    def _flush(self) -> None:
        while self._pgconn.flush():
            self._receive(EVENT_READ | EVENT_WRITE)

    def _receive(self, events: int) -> None:
        with DefaultSelector() as selector:  # Unlike libpq's own wait, this one ends at Ctrl-C.
            selector.register(self._pgconn.socket, events)
            selector.select()
        self._pgconn.consume_input()
