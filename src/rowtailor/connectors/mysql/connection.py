"""Connects to MySQL for queries, and explains the driver's errors."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import pymysql
from pymysql.constants import CR, ER

from rowtailor.capture.checks import to_connect_error
from rowtailor.connectors.debezium.tls import to_ssl_context
from rowtailor.connectors.mysql import watched
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.diagnostics import Outage, RowtailorError

_INSECURE_TRANSPORT, _ACCOUNT_LOCKED, _PASSWORD_EXPIRED = 3159, 3118, 1862
_LOGIN = "Check `source.user` and `source.password`, and `source.tls` if the account requires it."
_TLS = "Check `source.tls`: the server must offer TLS, with a certificate that `ca` signed for it."
_PERMANENT_FAILURES = {
    **dict.fromkeys((ER.ACCESS_DENIED_ERROR, _ACCOUNT_LOCKED, _PASSWORD_EXPIRED), _LOGIN),
    ER.HOST_NOT_PRIVILEGED: "Create the user for this host.",
    CR.CR_SSL_CONNECTION_ERROR: _TLS,
    _INSECURE_TRANSPORT: "Change `source.tls.mode`.",
}
_CONNECTION_KILLED = 1927
_LOST = (
    *(CR.CR_SERVER_LOST, CR.CR_SERVER_GONE_ERROR),
    *(ER.SERVER_SHUTDOWN, ER.QUERY_INTERRUPTED, _CONNECTION_KILLED),
)
DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def quoted_table(name: str) -> str:
    return ".".join(map(quoted, name.split(".", 1)))


class Connection:
    def __init__(self, driver: "pymysql.Connection[Any]", title: str, log_in: watched.LogIn):
        self.driver, self.title, self.log_in = driver, title, log_in
        self.is_named = watched.watch(driver, title, log_in).is_named
        self.is_mariadb = "MariaDB" in driver.get_server_info()
        # The engine uses UTC too, so both read the same defaults for TIMESTAMP columns.
        self.query(f"SET time_zone = '+00:00', {self.session_settings}")
        # MariaDB has no id but the number that must differ between a primary and its replicas.
        own_id = "CONCAT('mariadb-', @@server_id)" if self.is_mariadb else "@@server_uuid"
        self.server_query = f"SELECT {own_id}"
        self.server: str = self.query(self.server_query)[0][0]

    @property
    def session_settings(self) -> str:
        """A server may set limits for every session that would cut a long query short. Some of its
        modes pad a CHAR, or leave a table's character set out of its definition."""
        timeout = "max_statement_time" if self.is_mariadb else "max_execution_time"
        limits = f"{timeout}=0,sql_select_limit={2**64 - 1},sql_big_selects=1"
        return f"{limits},sql_mode='',sql_quote_show_create=1"

    def query(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self.driver.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall())


@contextmanager
def connect(options: MySqlOptions, *, may_be_away: bool = False) -> Iterator[Connection]:
    options.require_connection()
    server = f"{options.title} at {options.address}"
    try:
        driver = _log_in(options)
    except (pymysql.Error, OSError) as error:
        # A server that stops during the handshake gives an SSL error too.
        disagrees = "SSL:" in str(error) and "EOF" not in str(error)
        fix = _TLS if disagrees else _PERMANENT_FAILURES.get(error.args[0])
        raise to_connect_error(server, _cause(error), fix, may_be_away=may_be_away) from error

    with closing(driver):
        try:
            yield Connection(driver, server, partial(_log_in, options))
        except pymysql.Error as error:
            if not driver.open or error.args[0] in _LOST:
                raise Outage(f"Lost the connection to {server}: {_cause(error)}.") from error
            fix = "Check the privileges of `source.user`."
            raise RowtailorError(f"{server} refused: {_cause(error)}.", fix) from error


def _log_in(options: MySqlOptions) -> "pymysql.Connection[Any]":
    tls = options.tls
    password = options.password.reveal(("source", "password")) if options.password else ""
    settings: dict[str, Any] = {
        "host": options.host,
        "port": options.port,
        "user": options.user,
        # The driver would encode text as Latin-1.
        "password": password.encode(),
        "autocommit": True,
        "program_name": "rowtailor",
        **watched.timeouts(),
    }
    if tls.mode != "disable":
        try:
            return pymysql.connect(**settings, ssl=to_ssl_context(tls))
        except pymysql.OperationalError as error:
            if tls.mode != "prefer" or error.args[0] != CR.CR_SSL_CONNECTION_ERROR:
                raise
    return pymysql.connect(**settings, ssl_disabled=True)


def _cause(error: Exception) -> str:
    return str(error.args[-1]).partition("\n")[0].rstrip(".")
