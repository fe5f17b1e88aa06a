"""A connection whose values are spelled one way, whatever the server's and the user's settings."""

import select
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGresult

from rowtailor.connectors.postgres.connection import Connection, connect
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.events.batch import Batch

IDLE_S = 0.1
_CANCEL_TIMEOUT_S = 2
# Enough to spread the cost of a sync, and little enough to keep memory small.
_MOST_MESSAGES = 4096
MOST_BYTES = 2 << 20


@contextmanager
def open_session(options: PostgresOptions, *, to_replicate: bool) -> Iterator[Connection]:
    with connect(options, may_be_away=True, to_replicate=to_replicate) as connection:
        connection.execute("SET lc_monetary = 'C'")
        yield connection


def has_unknown_encoding(connection: Connection) -> bool:
    """Such a database holds any bytes, and fails a whole query that sends one as UTF-8.

    So its rows are read as they are, and a byte that is not UTF-8 becomes half a surrogate pair.
    """
    return connection.info.parameter_status("server_encoding") == "SQL_ASCII"


def to_copy_command(connection: Connection, query: str) -> str:
    options = " (ENCODING 'SQL_ASCII')" if has_unknown_encoding(connection) else ""
    return f"COPY ({query}) TO STDOUT{options}"


def run_command(connection: Connection, command: str) -> Generator[Batch, None, PGresult]:
    """Give idle batches until the server answers, since it may wait for others for long."""
    pgconn = connection.pgconn
    pgconn.send_query(command.encode())
    connection.watchdog.reset()
    while pgconn.flush() or pgconn.is_busy():
        if _receive(connection, IDLE_S):
            continue
        connection.note_wait(has_moved=False)
        try:
            yield Batch([])
        except GeneratorExit:
            cancel(connection)  # Or the server would keep waiting, and hold the slot.
            raise
    return _take_result(connection)


def cancel(connection: Connection) -> None:
    with suppress(psycopg.Error):
        connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)


def read_copy_data(
    connection: Connection,
    wait_s: float = IDLE_S,
    most: int = _MOST_MESSAGES,
    *,
    must_fill: bool = False,
) -> tuple[list[memoryview], int, bool]:
    """The messages that have come within a short wait, their size, and whether the copy ended.

    With `must_fill`, it waits after the first message too.
    """
    pgconn = connection.pgconn
    get_copy_data = pgconn.get_copy_data
    messages: list[memoryview] = []
    add, total = messages.append, 0
    for _ in range(min(most, _MOST_MESSAGES)):
        size, message = get_copy_data(1)
        if not size:
            size, message = _wait_for_data(connection, wait_s if must_fill or not total else 0)
        if size > 0:
            add(message)
            total += size
            if total > MOST_BYTES:
                break
        elif size < 0:
            _take_result(connection)
            return messages, total, True
        else:
            break
    connection.note_wait(has_moved=bool(messages))
    return messages, total, False


def _wait_for_data(connection: Connection, timeout_s: float) -> tuple[int, memoryview]:
    pgconn = connection.pgconn
    # Read before polling, which would hand the interpreter to another thread for milliseconds.
    pgconn.consume_input()
    size, message = pgconn.get_copy_data(1)
    is_readable = True
    while not size and is_readable:
        is_readable = _receive(connection, timeout_s)
        size, message = pgconn.get_copy_data(1)
    return size, message


def is_full(messages: Sequence[memoryview], size: int) -> bool:
    """Whether `read_copy_data` stopped at one of its limits, so that more is likely to wait."""
    return len(messages) == _MOST_MESSAGES or size > MOST_BYTES


def _receive(connection: Connection, timeout_s: float) -> bool:
    """Wait for input, and give whether any came. It always reads, as poll misses TLS's buffer."""
    poller = select.poll()
    poller.register(connection.pgconn.socket, select.POLLIN)
    if is_readable := bool(poller.poll(timeout_s * 1000)):
        connection.watchdog.reset()
    connection.pgconn.consume_input()
    return is_readable


def _take_result(connection: Connection) -> PGresult:
    result = connection.pgconn.get_result()
    if result is None:
        raise psycopg.OperationalError("the server ended the copy")
    is_copy = result.status in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH)
    if not is_copy:
        connection.pgconn.get_result()  # The null that ends a command's results.
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise psycopg.errors.error_from_result(result)
    return result
