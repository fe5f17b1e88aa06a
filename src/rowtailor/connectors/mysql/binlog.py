"""Positions in the binary log."""

from collections.abc import Mapping
from typing import Any

import pymysql
from pymysql.constants import ER

from rowtailor.connectors.mysql.connection import Connection

Coordinates = tuple[int, int]
"""The number of a log file, and a byte offset in that file."""


def to_coordinates(offset: Mapping[str, Any]) -> Coordinates:
    return int(offset["file"].rpartition(".")[2]), offset["pos"]


def to_text(offset: Mapping[str, Any]) -> str:
    return f"{offset['file']}:{offset['pos']}"


def read_status(connection: Connection) -> dict[str, Any]:
    """The log's end, and the databases that it is limited to or leaves out."""
    try:
        (row,) = connection.query("SHOW BINARY LOG STATUS")
    except pymysql.ProgrammingError as error:
        if error.args[0] != ER.PARSE_ERROR:
            raise
        (row,) = connection.query("SHOW MASTER STATUS")  # Its name before MySQL 8.2.
    return dict(zip(("file", "pos", "only", "ignored"), row, strict=False))


def read_lag_bytes(connection: Connection, offset: Mapping[str, Any]) -> int | None:
    """None where the server no longer has this offset."""
    sizes = {file: size for file, size, *_ in connection.query("SHOW BINARY LOGS")}
    if sizes.get(offset["file"], -1) < offset["pos"]:
        return None
    files = list(sizes)
    return int(sum(sizes[file] for file in files[files.index(offset["file"]) :]) - offset["pos"])
