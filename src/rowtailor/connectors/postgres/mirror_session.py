"""The connection to a PostgreSQL mirror, and the schema in which it works.

Statements go out in libpq's pipeline mode, so the server works through a whole transaction while
the next batch is decoded.
"""

import re
from collections.abc import Iterator
from typing import Any

import psycopg

from rowtailor.connectors.mirror.database import Database, refused_row
from rowtailor.connectors.mirror.naming import MirrorError
from rowtailor.connectors.mirror.session import Login
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.connectors.postgres import watched
from rowtailor.connectors.postgres.libpq import (
    TIMEOUTS,
    explain_refusal,
    first_line,
    to_parameters,
    to_set_query,
)
from rowtailor.connectors.postgres.pipeline_mode import PipelinedConnection
from rowtailor.diagnostics import Outage, RowtailorError, Unreachable
from rowtailor.events.source_identity import DatabaseId, read_postgres_id

# The first characters of a SQLSTATE.
_OUTAGES = ("08", "25006", "40", "53", "55P03", "57", "58")
_REFUSALS = ("21", "22", "23", "54000", "P0001")
_FIXES = {
    "42501": "The sink's user must own the mirror's tables, and may create others, TEMP ones and"
    " a `schema` that is missing.",
    "3F000": "Name a `sink.schema` that the sink's user may use, and create tables in.",
}
_TABLES_LOCK = int.from_bytes(b"rowtailo")
_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    # Otherwise the planner may scan a whole table to join it with one batch.
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "array_nulls": "on",
    # What another pipeline has committed must show once we have its lock.
    "default_transaction_isolation": "read committed",
    **dict.fromkeys(TIMEOUTS, "0"),
}


class PostgresSession(Database):
    driver_errors = (psycopg.Error,)

    def __init__(self, login: Login, schema: str | None = None) -> None:
        self._login, self.schema = login, schema
        self.title = f"PostgreSQL at {login.host}:{login.port}"
        self._parameters: list[bytes] = []
        """Those of the next statement."""
        self._id: DatabaseId | None = None

    def _connect(self) -> Any:
        login, self._id = self._login, None
        connection = watched.connect(
            watched.MIRROR,
            host=login.host,
            port=login.port,
            dbname=login.database,
            user=login.user,
            password=login.password,
            prepare_threshold=None,
            **to_parameters(login.tls),
        )
        connection.execute(to_set_query(_SETTINGS))
        # A batch is acknowledged once it is committed, so the commit must be on disk.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'local', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        return PipelinedConnection(connection)

    def _explain(self, error: Any) -> RowtailorError:
        state, text = error.sqlstate or "", first_line(error)
        if state.startswith(_REFUSALS):
            return refused_row(self.title, _cause_of(error))
        if self._connection is None:
            cause, fix = explain_refusal(error, "sink")
            message = f"Cannot connect to {self.title}: {cause}."
            if fix:
                return RowtailorError(message, fix)
            return Unreachable(message, "Check the sink's `url`, and that the server is running.")
        hint, is_broken = error.diag.message_hint, type(error) is psycopg.OperationalError
        if state.startswith(_OUTAGES) or is_broken or self._connection.closed:
            return Outage(f"Cannot write to {self.title}: {text}.", hint or "")
        fix = _FIXES.get(state, "Mend that in the mirror's database, and run again.")
        return RowtailorError(f"{self.title} refused: {text}.", hint or fix)

    def send(self, sql: str) -> None:
        parameters, self._parameters = self._parameters, []
        self._connection.send(sql, parameters)

    def run(self, sql: str) -> list[SqlRow]:
        self.send(sql)
        return list(self._connection.wait())

    def stream(self, query: str) -> Iterator[list[SqlRow]]:
        self.send(f"DECLARE rows NO SCROLL CURSOR FOR {query}")
        while rows := self.run("FETCH 10000 FROM rows"):
            yield rows

    def wait(self) -> None:
        with self._connected():
            self._connection.wait()

    def _begin(self, changes_tables: bool) -> None:
        self.send("BEGIN READ ONLY" if self.is_read_only else "BEGIN")
        # It is set anew each time, since behind a pooler the session may be another.
        if self.schema is not None:
            self.send(f"SET LOCAL search_path = {self.quote(self.schema)}")
        if changes_tables:
            self.send(f"SELECT pg_advisory_xact_lock({_TABLES_LOCK})")

    def _commit_in_background(self) -> None:
        self.send("COMMIT")

    def current_schema(self) -> str:
        ((current,),) = self.run("SELECT current_schema()")
        return str(current or self.schema or "public")

    def create_schema(self) -> None:
        # IF NOT EXISTS would need the right to create schemas even where there is one.
        if self.schema and not self.run(
            f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(self.schema)}"
        ):
            self.run(f"CREATE SCHEMA {self.quote(self.schema)}")

    def require_privileges(self) -> None:
        schema = self.current_schema()
        ((user, database, in_schema, in_database, temporary),) = self.run(
            "SELECT quote_ident(current_user), quote_ident(current_database()),"
            " (SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')"
            f"  FROM pg_namespace WHERE nspname = {self.literal(schema)}),"
            " has_database_privilege(current_database(), 'CREATE'),"
            " has_database_privilege(current_database(), 'TEMP')"
        )
        if in_schema is None and not in_database:
            action = f'create the schema "{schema}"'
            sql = f"CREATE SCHEMA {self.quote(schema)} AUTHORIZATION {user}"
        elif in_schema is False:
            action = f'create tables in the schema "{schema}"'
            sql = f"GRANT USAGE, CREATE ON SCHEMA {self.quote(schema)} TO {user}"
        elif not temporary:
            action, sql = "create temporary tables", f"GRANT TEMP ON DATABASE {database} TO {user}"
        else:
            return
        raise MirrorError(
            f"The user {user} may not {action} in {self.title}.",
            f"Have the owner of the database {database} run: {sql};",
        )

    def read_id(self) -> DatabaseId:
        self._id = self._id or read_postgres_id(self.run)
        return self._id


def _cause_of(error: psycopg.Error) -> str:
    cause = re.sub("(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
    if error.sqlstate == "22001":
        cause = str(error.diag.message_primary)  # "value too long for type ...", without the value
    place = error.diag.constraint_name or error.diag.column_name
    return f'{cause} ("{place}")' if place else cause
