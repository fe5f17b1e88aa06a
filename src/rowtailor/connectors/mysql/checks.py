"""Finds the settings and privileges that would stop capture from MySQL, or lose changes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pymysql
from pymysql.constants import ER

from rowtailor.capture.checks import source_problem
from rowtailor.connectors.mysql import binlog
from rowtailor.connectors.mysql.cascades import Cascades
from rowtailor.connectors.mysql.catalog import Table
from rowtailor.connectors.mysql.connection import DENIED, Connection, quoted, quoted_table
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Code, Diagnostic

_SETTINGS = {"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_value_options": ""}
_READ_TOO = ("log_bin", "version", "innodb_native_foreign_keys", "log_slave_updates")
_UNREADABLE_TYPE = re.compile(r"^inet[46]$|\bCOMPRESSED\*/")


def read_settings(connection: Connection) -> dict[str, str]:
    sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN %s"
    return dict(connection.query(sql, (*_SETTINGS, *_READ_TOO, "log_replica_updates")))


def logs_cascades(settings: Mapping[str, str]) -> bool:
    """Since 9.6 the server does the cascading, unless it is told to leave that to InnoDB."""
    return settings.get("innodb_native_foreign_keys") == "OFF"


def check_server(
    connection: Connection, options: MySqlOptions, settings: Mapping[str, str], names: Sequence[str]
) -> Iterator[Diagnostic]:
    version = _version_of(settings["version"])
    if version < ([10, 5] if connection.is_mariadb else [8]):
        message = f"The server's version is {settings['version']}."
        fix = "Capture needs MySQL 8.0 or MariaDB 10.5, or a later one."
        yield source_problem(Code.SERVER_SETTING, message, fix)
        return
    lacking = list(_check_privileges(connection, options, names))
    yield from lacking
    if settings["log_bin"] != "ON":
        fix = "Put log-bin in the server's configuration, in place of skip-log-bin, and restart it."
        yield source_problem(Code.SERVER_SETTING, "The server writes no binary log.", fix)
        return
    for name, wanted in _SETTINGS.items():
        if settings.get(name, wanted) != wanted:
            message = f"{name} is {settings[name]}, so the binary log lacks whole rows."
            fix = f"Run: SET PERSIST {name} = '{wanted}'; and have applications reconnect."
            if connection.is_mariadb:
                fix = f"Set {name} = {wanted} in the server's configuration, and restart it."
            yield source_problem(Code.SERVER_SETTING, message, fix)
    if not lacking:
        yield from _check_filters(connection, names)
        name = "log_replica_updates" if "log_replica_updates" in settings else "log_slave_updates"
        if settings[name] == "OFF" and read_replica_status(connection):
            message = "This is a replica that leaves its source's changes out of its binary log."
            fix = f"Turn {name} on and restart it, or use its source."
            yield source_problem(Code.SERVER_SETTING, message, fix, "host")


def _version_of(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)[:3]]


def read_replica_status(connection: Connection) -> list[tuple[Any, ...]]:
    ((version,),) = connection.query("SELECT @@version")
    statement = "SHOW REPLICA STATUS" if _version_of(version) >= [8, 0, 22] else "SHOW SLAVE STATUS"
    try:
        return connection.query("SHOW ALL SLAVES STATUS" if connection.is_mariadb else statement)
    except pymysql.OperationalError as error:
        if error.args[0] != ER.SPECIFIC_ACCESS_DENIED_ERROR:
            raise
        return []  # `_check_privileges` says so.


def _check_privileges(
    connection: Connection, options: MySqlOptions, names: Sequence[str]
) -> Iterator[Diagnostic]:
    ((account,),) = connection.query("SELECT CURRENT_USER()")
    grantee = "@".join(map(quoted, account.rsplit("@", 1)))
    granted = {
        privilege
        for (grant,) in connection.query("SHOW GRANTS")
        if (on_all := re.match(r"GRANT ([^`]*) ON \*\.\* TO ", grant))
        for privilege in re.split(", ?", on_all[1])
    }
    needed = (
        ["BINLOG MONITOR", "SLAVE MONITOR"] if connection.is_mariadb else ["REPLICATION CLIENT"]
    )
    needed += ["REPLICATION SLAVE"] * (options.snapshot != "only")
    missing = ", ".join(each for each in needed if not granted & {each, "ALL PRIVILEGES"})
    if missing:
        fix = f"Run: GRANT {missing} ON *.* TO {grantee};"
        yield source_problem(Code.MISSING_PRIVILEGE, f"{account} lacks {missing}.", fix, "user")
    for name in () if granted & {"SELECT", "ALL PRIVILEGES"} else names:
        table = quoted_table(name)
        try:
            connection.query(f"SELECT * FROM {table} LIMIT 0")
        except pymysql.OperationalError as error:
            if error.args[0] not in DENIED:
                raise
            fix = f"Run: GRANT SELECT ON {table} TO {grantee};"
            yield source_problem(
                Code.MISSING_PRIVILEGE, f"{account} cannot read {name}.", fix, "user"
            )


def _check_filters(connection: Connection, names: Sequence[str]) -> Iterator[Diagnostic]:
    status = binlog.read_status(connection)
    only, ignored = status["only"].split(","), status["ignored"].split(",")
    for database in dict.fromkeys(name.partition(".")[0] for name in names):
        if database in ignored or (any(only) and database not in only):
            message = f"The binary log leaves out the database {database}."
            fix = "Change binlog-do-db or binlog-ignore-db, and restart the server."
            yield source_problem(Code.SERVER_SETTING, message, fix)


def check_columns(table: Table) -> Iterator[Diagnostic]:
    for column in table.columns.values():
        if _UNREADABLE_TYPE.search(column.database_type):
            message = f"Debezium cannot read {table.name}.{column.name}, which has the type"
            fix = "Give the column another type, or put the table under `source.exclude_tables`."
            yield source_problem(Code.UNSUPPORTED, f"{message} {column.database_type}.", fix)


def check_cascades(cascades: Cascades, *, is_for_mirror: bool) -> Iterator[Diagnostic]:
    for name in cascades.children:
        message = f"What a foreign key of {name} cascades to is not in this server's binary log."
        if is_for_mirror:
            message += " So the table is read again after each write that may have cascaded."
        fix = "Have the application make these changes itself, or use MySQL 9.6 or later."
        yield source_problem(Code.SOURCE_NOTE, message, fix, "tables")
    for name in sorted(cascades.unreadable) if is_for_mirror else ():
        message = f"{name} cascades to a captured table, and its own foreign keys cannot be read."
        fix = f"Grant `source.user` SELECT on {quoted_table(name)}."
        yield source_problem(Code.MISSING_PRIVILEGE, message, fix, "user")
