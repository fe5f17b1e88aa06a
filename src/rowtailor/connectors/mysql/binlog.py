"""Positions in the binary log, and whether a stored one still leads into the server's log.

An offset has a `file` and a `pos`, the time at which that file was `created`, and the `gtids`
before it if the server has any. `since` is the offset before an undecided XA transaction.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymysql.constants import COMMAND

from rowtailor.capture.checks import START_OVER, source_problem
from rowtailor.connectors.debezium.connector import Offset
from rowtailor.connectors.mysql.connection import Connection, connect
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Code, Diagnostic

_FIRST_EVENT = 4
_FORMAT_DESCRIPTION = 15
_KEEP_LONGER = "To keep logs longer, raise binlog_expire_logs_seconds."


def to_point(offset: Mapping[str, Any]) -> int:
    """A number that grows along one server's log, as in BinlogReader.java."""
    return int(offset["file"].rpartition(".")[2]) << 40 | int(offset["pos"])


def to_text(offset: Mapping[str, Any]) -> str:
    return f"{offset['file']}:{offset['pos']}"


def status_statement(connection: Connection) -> str:
    """MySQL renamed it in 8.2, and dropped the old name in 8.4."""
    version = connection.driver.get_server_info().split(".")
    is_old = connection.is_mariadb or [*map(int, version[:2])] < [8, 2]
    return "SHOW MASTER STATUS" if is_old else "SHOW BINARY LOG STATUS"


def read_status(connection: Connection) -> dict[str, Any]:
    """The log's end, and the databases that it is limited to or leaves out."""
    (row,) = connection.query(status_statement(connection))
    return dict(zip(("file", "pos", "only", "ignored"), row, strict=False))


def read_end(connection: Connection) -> Offset:
    status = read_status(connection)
    return {"file": status["file"], "pos": status["pos"]}


def _read_sizes(connection: Connection) -> dict[str, int]:
    return {file: size for file, size, *_ in connection.query("SHOW BINARY LOGS")}


def read_lag_bytes(connection: Connection, offset: Mapping[str, Any]) -> int | None:
    """None where the server no longer has this offset."""
    sizes = _read_sizes(connection)
    if sizes.get(offset["file"], -1) < offset["pos"]:
        return None
    files = list(sizes)
    return int(sum(sizes[file] for file in files[files.index(offset["file"]) :]) - offset["pos"])


def read_created(options: MySqlOptions, file: str) -> int | None:
    """The time in a file's first event. A reset starts both the files' numbers and the GTIDs anew,
    so nothing else tells the new log from the old. Only a replica is told it."""
    with connect(options, may_be_away=True) as connection:
        connection.query("SET @master_binlog_checksum = @@global.binlog_checksum")
        connection.query("SET @mariadb_slave_capability = 4")
        driver: Any = connection.driver
        # The flag and the server id 0 ask not to wait for new events.
        request = struct.pack("<IHI", _FIRST_EVENT, 1, 0) + file.encode()
        driver._execute_command(COMMAND.COM_BINLOG_DUMP, request)
        while not (packet := driver._read_packet()).is_eof_packet():
            seconds, kind = struct.unpack_from("<IB", packet.get_all_data(), 1)
            if kind == _FORMAT_DESCRIPTION:
                return int(seconds)
    return None


@dataclass(frozen=True, slots=True)
class Route:
    """How the stream gets to the stored offset. See `BinlogReader.Settings`."""

    start: Offset
    resume: Offset
    is_by_gtids: bool = False


class Log:
    def __init__(self, connection: Connection, options: MySqlOptions) -> None:
        self._connection, self._options = connection, options
        self.has_gtids = connection.is_mariadb or self._value("@@gtid_mode") == "ON"

    def _value(self, expression: str, *parameters: object) -> Any:
        return self._connection.query(f"SELECT {expression}", *parameters)[0][0]

    def route_to(self, offset: Offset, server: str | None) -> Route | Diagnostic:
        """The problem, if the server's log does not go on from this offset of that server."""
        start, sizes = offset.get("since") or offset, _read_sizes(self._connection)
        first = {"file": next(iter(sizes)), "pos": _FIRST_EVENT}
        if server != self._connection.server:
            return self._route_by_gtids(offset, start, first, server)
        if to_point(start) < to_point(first) and start["file"] not in sizes:
            purged = self._gtids_at(first) if self.has_gtids else None
            # A file may expire with nothing in it that is undelivered.
            if purged and start.get("gtids") and self._are_equal(start["gtids"], purged):
                return self._route_by_gtids(offset, start, first, server)
            message = f"The server has purged its binary log at {to_text(start)}"
            return _lost(f"{message}, and with it changes that were not delivered.", _KEEP_LONGER)
        for each in (start, offset):
            is_there = sizes.get(each["file"], -1) >= each["pos"]
            created = read_created(self._options, each["file"]) if is_there else None
            if created is None or each.get("created", created) != created:
                return _lost(
                    f"The server's binary log is not the one that was read up to {to_text(each)}."
                    " It was reset, or the server was restored or has lost its last commits."
                )
        if self.has_gtids and start.get("gtids") is None:
            # MySQL tells the GTIDs only at the start of a file, so the engine counts from there.
            start = start if self._connection.is_mariadb else start | {"pos": _FIRST_EVENT}
            start = start | {"gtids": self._gtids_at(start)}
        return Route(start, offset)

    def _route_by_gtids(
        self, offset: Offset, start: Offset, first: Offset, server: str | None
    ) -> Route | Diagnostic:
        other = f"The stored position is in the binary log of another server ({server})"
        if not self.has_gtids or None in (offset.get("gtids"), start.get("gtids")):
            fix = "With gtid_mode = ON on all servers, a failover needs no reset."
            return _lost(f"{other}, and only GTIDs could find it on this one.", fix)
        if not self._has_executed(offset["gtids"]):
            return _lost(
                f"{other}, and this one lacks transactions that were delivered from there.",
                "If it is a replica that is still catching up, wait for that instead.",
            )
        if not self._is_subset(self._gtids_at(first), start["gtids"]):
            return _lost(f"{other}, and this one has purged changes after it.", _KEEP_LONGER)
        return Route(first | {"gtids": start["gtids"]}, offset, is_by_gtids=True)

    def _gtids_at(self, offset: Offset) -> str:
        if self._connection.is_mariadb:
            return str(self._value("BINLOG_GTID_POS(%s, %s)", offset["file"], offset["pos"]) or "")
        events = self._connection.query("SHOW BINLOG EVENTS IN %s LIMIT 2", offset["file"])
        return "".join(str(events[-1][-1]).split())

    def _has_executed(self, gtids: str) -> bool:
        if not self._connection.is_mariadb:
            return bool(self._value("GTID_SUBSET(%s, @@global.gtid_executed)", gtids))
        # A replica that was promoted too early goes on with the same numbers, under its own id.
        latest = _by_prefix(self._value("@@global.gtid_binlog_state"), parts=2)
        return all(latest.get(each, -1) >= n for each, n in _by_prefix(gtids, parts=2).items())

    def _is_subset(self, some: str, others: str) -> bool:
        if not self._connection.is_mariadb:
            return bool(self._value("GTID_SUBSET(%s, %s)", some, others))
        latest = _by_prefix(others, parts=1)
        return all(latest.get(each, -1) >= n for each, n in _by_prefix(some, parts=1).items())

    def _are_equal(self, some: str, others: str) -> bool:
        return self._is_subset(some, others) and self._is_subset(others, some)


def read_writers(connection: Connection) -> list[str]:
    """The ids of the servers whose transactions this one has."""
    if connection.is_mariadb:
        ((state,),) = connection.query("SELECT @@global.gtid_binlog_state")
        return [f"mariadb-{server}" for _, server in _by_prefix(state, parts=2)]
    ((executed,),) = connection.query("SELECT @@global.gtid_executed")
    return [each.strip().partition(":")[0] for each in executed.split(",") if each]


def _by_prefix(gtids: str, parts: int) -> dict[tuple[str, ...], int]:
    """The numbers of MariaDB's GTIDs, by domain, or by domain and server."""
    triples = (each.split("-") for each in gtids.split(",") if each)
    return {tuple(each[:parts]): int(each[2]) for each in triples}


def _lost(message: str, advice: str = "") -> Diagnostic:
    return source_problem(Code.UNREADABLE_SOURCE, message, f"{START_OVER} {advice}".strip())
