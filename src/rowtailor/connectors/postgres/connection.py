"""Connects to PostgreSQL, and explains the driver's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from rowtailor.capture.checks import to_connect_error
from rowtailor.connectors.postgres import watched
from rowtailor.connectors.postgres.libpq import (
    TIMEOUTS,
    explain_refusal,
    first_line,
    to_parameters,
    to_set_query,
)
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.options.hosts import to_address

Connection = watched.WatchedConnection

SETTINGS = {
    # These fix the text format of values, whatever the server and the role have set.
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "row_security": "off",  # A policy is then an error, and hides no row.
    "jit": "off",  # Compiling a catalog query takes longer than it does.
    **dict.fromkeys((*TIMEOUTS, "lock_timeout"), "0"),
}
# The first characters of a SQLSTATE: a broken connection, a deadlock or a conflict with recovery,
# a full disk, a slot that is still in use, and a statement or session that was ended.
_TRANSIENT_SQLSTATES = ("08", "40", "53100", "55006", "57")


@contextmanager
def connect(
    options: PostgresOptions, *, may_be_away: bool = False, to_replicate: bool = False
) -> Iterator[Connection]:
    """Connect in autocommit. `may_be_away` makes an unreachable server an Outage."""
    hosts, ports = zip(*options.addresses, strict=True)
    server = f"PostgreSQL at {', '.join(map(to_address, hosts, ports))}"
    parameters = to_parameters(options.written_tls)
    if hosts[1:] and options.snapshot != "only":
        parameters["target_session_attrs"] = "primary"
    password = options.password.reveal(("source", "password")) if options.password else None
    try:
        connection = watched.connect(
            "rowtailor",
            host=",".join(hosts),
            port=",".join(map(str, ports)),
            dbname=options.database,
            user=options.user,
            password=password,
            replication="database" if to_replicate else None,
            **parameters,
        )
    except psycopg.OperationalError as error:
        cause, fix = explain_refusal(error, "source")
        raise to_connect_error(server, cause, fix, may_be_away=may_be_away) from error

    try:
        connection.execute(to_set_query(SETTINGS))
        yield connection
    except psycopg.Error as error:
        if is_transient(connection, error):
            raise Outage(f"Lost the connection to {server}: {first_line(error)}.") from error
        is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege)
        fix = "Check the privileges of `source.user`." if is_denied else "Mend that, and run again."
        message = f"{server} refused: {first_line(error)}."
        raise RowtailorError(message, error.diag.message_hint or fix) from error
    finally:
        connection.close()


def is_transient(connection: Connection, error: psycopg.Error) -> bool:
    is_broken = connection.closed or type(error) is psycopg.OperationalError
    return is_broken or (error.sqlstate or "").startswith(_TRANSIENT_SQLSTATES)


def fetch_value(connection: Connection, query: Any, *parameters: object) -> Any:
    row = connection.execute(query, parameters or None).fetchone()
    return row and row[0]
