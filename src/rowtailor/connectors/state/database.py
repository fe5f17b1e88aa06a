"""A connection to the state's database, and the tables there.

Each statement is a transaction of its own, so a process that is paused leaves none open.
"""

import threading
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any

import psycopg
from psycopg import errors, sql

from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.postgres.libpq import (
    TIMEOUTS,
    explain_refusal,
    first_line,
    to_parameters,
    to_set_query,
)
from rowtailor.connectors.state import SCHEMA
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.options.hosts import to_address

FORMAT = 1
Rows = list[tuple[Any, ...]]

_OLDEST_SERVER = 140000
# The first characters of a SQLSTATE.
_OUTAGES = ("08", "25006", "40", "53", "55P03", "57", "58")
_SETTINGS = {
    "default_transaction_isolation": "read committed",
    "jit": "off",
    "lock_timeout": "2s",
    **dict.fromkeys(TIMEOUTS, "0"),
}
_HAS_TABLES = f"SELECT FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'format'"
_MAY_CREATE = f"""
    SELECT WHERE coalesce(
        has_schema_privilege(to_regnamespace('{SCHEMA}')::oid, 'CREATE'),
        has_database_privilege(current_database(), 'CREATE')
    )
"""
_CREATE = f"""
DO $$ BEGIN
    PERFORM pg_advisory_xact_lock({int.from_bytes(b"rowstate")});
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{SCHEMA}') THEN
        CREATE SCHEMA {SCHEMA};
    END IF;
    IF NOT EXISTS ({_HAS_TABLES}) THEN
        CREATE TABLE {SCHEMA}.format (version int PRIMARY KEY);
        INSERT INTO {SCHEMA}.format VALUES ({FORMAT});
        CREATE TABLE {SCHEMA}.pipelines (name text PRIMARY KEY, fence bigint NOT NULL);
        CREATE TABLE {SCHEMA}.files (
            pipeline text, name text COLLATE "C", content bytea NOT NULL,
            PRIMARY KEY (pipeline, name)
        );
        CREATE TABLE {SCHEMA}.dead_letters (
            pipeline text, name text COLLATE "C", id text,
            number bigint NOT NULL, state text NOT NULL, letter bytea NOT NULL,
            PRIMARY KEY (pipeline, name, id)
        );
        CREATE INDEX ON {SCHEMA}.dead_letters (pipeline, name, number, id);
        CREATE INDEX ON {SCHEMA}.dead_letters (pipeline, name, number) WHERE state = 'queued';
    END IF;
END $$
"""


class _Connection(psycopg.Connection[Any]):
    """Gives up on a silent server. TCP's own timeouts do not, while a proxy answers for it."""

    patience_s: float = 10

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._until_silent(gen), *arguments, **options)

    def _until_silent(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg sends in what the socket is ready for, or 0 each tenth of a second."""
        heard_at, ready = time.monotonic(), None
        while True:
            try:
                wanted = steps.send(ready)
            except StopIteration as end:
                return end.value
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self.patience_s:
                raise psycopg.OperationalError(f"it has not answered for {self.patience_s} s")


class StateDatabase:
    """Connects on first use, and again after a failure. Threads take turns."""

    def __init__(
        self, login: Login, patience_s: float, settings: Mapping[str, str] | None = None
    ) -> None:
        self._login, self._patience_s = login, patience_s
        self._settings = _SETTINGS | dict(settings or {})
        self.title = f"PostgreSQL at {to_address(login.host, login.port)}"
        self.on_connect: Callable[[psycopg.Connection[Any]], object] = lambda connection: None
        self._connection: _Connection | None = None
        self._has_tables = False
        self._turn = threading.RLock()

    def run(self, query: str, values: Mapping[str, object], *, creates: bool = False) -> Rows:
        """The statement may run twice. Without the tables it gives no rows, unless it `creates`."""
        with self._turn:
            while True:
                was_open = self._connection is not None
                try:
                    return self._run(query, values, creates)
                except psycopg.Error as error:
                    failure, is_closed = self._explain(error), self._is_closed()
                    self.close()
                    # The server or a firewall may have closed an idle connection long ago.
                    if not (was_open and is_closed):
                        raise failure from None
                except BaseException:
                    self.close()
                    raise

    def close(self) -> None:
        with self._turn:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def _is_closed(self) -> bool:
        return self._connection is None or self._connection.closed

    def _run(self, query: str, values: Mapping[str, object], creates: bool) -> Rows:
        connection = self._connection or self._connect()
        if not self._has_tables:
            if not connection.execute(_HAS_TABLES).rowcount:
                if not connection.execute(_MAY_CREATE).rowcount:
                    raise errors.InsufficientPrivilege("the user may not create its tables")
                if not creates:
                    return []
                connection.execute(_CREATE)
            self._require_known_format(connection)
            self._has_tables = True
        return connection.execute(query, values, binary=True).fetchall()

    def _connect(self) -> _Connection:
        login, self._has_tables = self._login, False
        parameters = to_parameters(login.tls)
        parameters["connect_timeout"] = 5
        self._connection = connection = _Connection.connect(
            host=login.host,
            port=login.port,
            dbname=login.database,
            user=login.user,
            password=login.password,
            application_name="rowtailor state",
            # A replica has locks of its own, and may be behind.
            target_session_attrs="primary",
            **parameters,
        )
        connection.patience_s = self._patience_s
        if connection.info.server_version < _OLDEST_SERVER:
            message = f"The state's database, {self.title}, is older than version 14."
            raise RowtailorError(message, "Upgrade it, or name another in `state`.")
        connection.execute(to_set_query(self._settings))
        # The source forgets its log up to a stored position, so that must be on disk.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'local', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        self.on_connect(connection)
        return connection

    def _require_known_format(self, connection: _Connection) -> None:
        ((version,),) = connection.execute(f"SELECT max(version) FROM {SCHEMA}.format").fetchall()
        if (version or 0) > FORMAT:
            message = f"The state in {self.title} has format {version}, from a newer Rowtailor."
            raise RowtailorError(message, "Upgrade Rowtailor.")

    def _explain(self, error: psycopg.Error) -> RowtailorError:
        if self._connection is None:
            cause, fix = explain_refusal(error, "state")
            message = f"Cannot connect to the state's database, {self.title}: {cause}."
            if fix:
                return RowtailorError(message, fix)
            return Outage(message, "Check `state.url`, and that the server is running.")
        message = f"Cannot use the state's database, {self.title}: {first_line(error)}."
        is_broken = type(error) is psycopg.OperationalError or self._is_closed()
        if is_broken or (error.sqlstate or "").startswith(_OUTAGES):
            return Outage(message, "Check that the server is running, and has room.")
        if isinstance(error, errors.InsufficientPrivilege):
            user = sql.Identifier(self._connection.info.user).as_string()
            return RowtailorError(
                message,
                f"The user must own the schema {SCHEMA}. If there is none, have the database's"
                f" owner run: CREATE SCHEMA {SCHEMA} AUTHORIZATION {user};",
            )
        return RowtailorError(message, f"Restore the schema {SCHEMA} if it is damaged.")
