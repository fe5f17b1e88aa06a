"""The replication protocol, on libpq's copy functions.

psycopg2 has it too, but on a keepalive it confirms positions that its caller has not.
"""

import math
import struct
import threading
from collections.abc import Generator
from contextlib import suppress

import psycopg

from rowtailor.connectors import watchdog
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.postgres.native.session import (
    IDLE_S,
    has_unknown_encoding,
    read_copy_data,
    run_command,
)
from rowtailor.connectors.postgres.state import to_lsn_text
from rowtailor.events.batch import Batch

KEEPALIVE, DATA = b"kw"
_KEEPALIVE = struct.Struct(">xQ8x?")
_STATUS = struct.Struct(">cQQQ8x?")


class Walsender:
    """Reads a slot. A thread sends status updates, so that a slow sink causes no timeout.

    They ask for an answer, so that an idle stream is not silent.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._confirmed = 0

    def start(self, slot: str, publication: str, lsn: int) -> Generator[Batch, None, None]:
        query = "SELECT setting::int FROM pg_settings WHERE name = 'wal_sender_timeout'"
        timeout_s = fetch_value(self._connection, query) / 1000
        silence_s = min(timeout_s / 4 or math.inf, watchdog.ASK_AFTER_S / 2)
        if has_unknown_encoding(self._connection):
            self._connection.execute("SET client_encoding = 'SQL_ASCII'")
        yield from run_command(
            self._connection,
            f'START_REPLICATION SLOT "{slot}" LOGICAL {to_lsn_text(lsn)}'
            f" (proto_version '1', publication_names '{publication}', messages 'true')",
        )
        threading.Thread(target=self._keep_alive, args=(silence_s,), daemon=True).start()

    def read(self, wait_s: float = IDLE_S) -> tuple[list[memoryview], int]:
        """The messages that have come, and their size."""
        with self._lock:
            messages, size, has_ended = read_copy_data(self._connection, wait_s)
        if has_ended:
            raise psycopg.OperationalError("the server ended the stream")
        return messages, size

    def answer(self, keepalive: memoryview) -> None:
        # A server that is shutting down waits to hear that all it sent has arrived. It takes the
        # written position for that only if no flushed one is given, which leaves the slot alone.
        sent, wants_answer = _KEEPALIVE.unpack(keepalive)
        if wants_answer:
            self._report(sent, 0)

    def confirm(self, lsn: int) -> None:
        self._confirmed = lsn
        self._report(lsn, lsn)

    def close(self) -> None:
        with self._lock:
            self._is_closed.set()

    def _keep_alive(self, silence_s: float) -> None:
        while not self._is_closed.wait(silence_s):
            self._report(self._confirmed, self._confirmed, wants_answer=True)

    def _report(self, written: int, flushed: int, *, wants_answer: bool = False) -> None:
        status = _STATUS.pack(b"r", written, flushed, flushed, wants_answer)
        # A lost connection shows in the next read, and the slot catches up after it.
        with self._lock, suppress(psycopg.OperationalError):
            if not self._is_closed.is_set():
                self._connection.pgconn.put_copy_data(status)
                self._connection.pgconn.flush()
