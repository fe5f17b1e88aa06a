"""Finds the settings and privileges that would stop capture from MySQL, or lose changes."""

import re
from collections.abc import Iterator, Sequence

import pymysql
from pymysql.constants import ER

from rowtailor.capture.checks import START_OVER, source_problem
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.connectors.mysql import binlog
from rowtailor.connectors.mysql.connection import Connection, quoted, quoted_table
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Code, Diagnostic

_SETTINGS = {"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_value_options": ""}
_READ_TOO = (
    "log_bin",
    "version",
    "server_uuid",
    "innodb_native_foreign_keys",
    "log_replica_updates",
)
_CASCADES = """
    SELECT DISTINCT CONCAT(CONSTRAINT_SCHEMA, '.', TABLE_NAME)
    FROM information_schema.REFERENTIAL_CONSTRAINTS
    WHERE DELETE_RULE IN ('CASCADE', 'SET NULL') OR UPDATE_RULE IN ('CASCADE', 'SET NULL')
"""


def check_server(
    connection: Connection, options: MySqlOptions, state: CaptureState, names: Sequence[str]
) -> Iterator[Diagnostic]:
    sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN %s"
    server: dict[str, str] = dict(connection.query(sql, (*_SETTINGS, *_READ_TOO)))
    if "MariaDB" in server["version"] or int(server["version"].partition(".")[0]) < 8:
        message = f"The server's version is {server['version']}."
        yield source_problem(Code.SERVER_SETTING, message, "Capture needs MySQL 8.0 or later.")
        return
    lacking = list(_check_privileges(connection, options, state, names))
    yield from lacking
    if server["log_bin"] != "ON":
        fix = "Take skip-log-bin out of the server's configuration, and restart it."
        yield source_problem(Code.SERVER_SETTING, "The server writes no binary log.", fix)
        return
    for name, wanted in _SETTINGS.items():
        if server[name] != wanted:
            message = f"{name} is {server[name]}, so the binary log lacks whole rows."
            fix = f"Run: SET PERSIST {name} = '{wanted}'; and have applications reconnect."
            yield source_problem(Code.SERVER_SETTING, message, fix)
    if not lacking:
        yield from _check_filters(connection, names)
        yield from _check_position(connection, state, server["server_uuid"])
        if server.get("log_replica_updates") == "OFF" and connection.query("SHOW REPLICA STATUS"):
            message = "This is a replica that leaves its source's changes out of its binary log."
            fix = "Turn log_replica_updates on and restart it, or use its source."
            yield source_problem(Code.SERVER_SETTING, message, fix, "host")
    # Since 9.6 the server does the cascading, unless it is told to leave that to InnoDB.
    if server.get("innodb_native_foreign_keys") != "OFF":
        for name in sorted({name for (name,) in connection.query(_CASCADES)}.intersection(names)):
            message = (
                f"What a foreign key of {name} cascades to is not in this server's binary log."
            )
            fix = "Have the application make these changes itself, or use MySQL 9.6 or later."
            yield source_problem(Code.SOURCE_NOTE, message, fix, "tables")


def _check_privileges(
    connection: Connection, options: MySqlOptions, state: CaptureState, names: Sequence[str]
) -> Iterator[Diagnostic]:
    ((account,),) = connection.query("SELECT CURRENT_USER()")
    grantee = "@".join(map(quoted, account.rsplit("@", 1)))
    granted = {
        privilege
        for (grant,) in connection.query("SHOW GRANTS")
        if (on_all := re.match(r"GRANT ([^`]*) ON \*\.\* TO ", grant))
        for privilege in re.split(", ?", on_all[1])
    }
    needed = ["REPLICATION CLIENT", *["REPLICATION SLAVE"] * (options.snapshot != "only")]
    if takes_lock(options, state) and "FLUSH_TABLES" not in granted:
        needed.append("RELOAD")
    missing = ", ".join(each for each in needed if not granted & {each, "ALL PRIVILEGES"})
    if missing:
        fix = f"Run: GRANT {missing} ON *.* TO {grantee};"
        yield source_problem(Code.MISSING_PRIVILEGE, f"{account} lacks {missing}.", fix, "user")
    for name in () if granted & {"SELECT", "ALL PRIVILEGES"} else names:
        table = quoted_table(name)
        try:
            connection.query(f"SELECT * FROM {table} LIMIT 0")
        except pymysql.OperationalError as error:
            if error.args[0] not in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR):
                raise
            fix = f"Run: GRANT SELECT ON {table} TO {grantee};"
            yield source_problem(
                Code.MISSING_PRIVILEGE, f"{account} cannot read {name}.", fix, "user"
            )


def takes_lock(options: MySqlOptions, state: CaptureState) -> bool:
    """Only the first snapshot locks, to match an exact offset. Later ones overlap the stream."""
    is_first = options.snapshot == "initial" and state.offset is None
    return is_first and options.advanced.get("snapshot.locking.mode") != "none"


def _check_filters(connection: Connection, names: Sequence[str]) -> Iterator[Diagnostic]:
    status = binlog.read_status(connection)
    only, ignored = status["only"].split(","), status["ignored"].split(",")
    for database in dict.fromkeys(name.partition(".")[0] for name in names):
        if database in ignored or (any(only) and database not in only):
            message = f"The binary log leaves out the database {database}."
            fix = "Change binlog-do-db or binlog-ignore-db, and restart the server."
            yield source_problem(Code.SERVER_SETTING, message, fix)


def _check_position(connection: Connection, state: CaptureState, uuid: str) -> Iterator[Diagnostic]:
    if state.offset is None:
        return
    if state.server != uuid:
        message = f"The stored position is in the binary log of another server ({state.server})."
        yield source_problem(Code.UNREADABLE_SOURCE, message, START_OVER, "host")
    elif binlog.read_lag_bytes(connection, state.offset) is None:
        message = (
            f"The server has purged its binary log at {binlog.to_text(state.offset)},"
            " and with it changes that were not delivered."
        )
        fix = f"{START_OVER} To keep logs longer, raise binlog_expire_logs_seconds."
        yield source_problem(Code.UNREADABLE_SOURCE, message, fix)
