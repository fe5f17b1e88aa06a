"""A mirror in PostgreSQL, written with COPY."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from typing import Any, ClassVar

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.sql import quote as to_literal

from rowtailor.connectors.mirror.cells import Cell, Cells, Write
from rowtailor.connectors.mirror.database import Database, Login, Names, Table, refused_row
from rowtailor.connectors.mirror.naming import Misfit
from rowtailor.connectors.mirror.postgres_text import (
    COPY_FORMAT,
    to_copy_text,
    with_era,
    with_shortcut,
    write_array,
    write_bits,
)
from rowtailor.connectors.mirror.types import ColumnType, Kind
from rowtailor.connectors.postgres.libpq import (
    TIMEOUTS,
    explain_refusal,
    first_line,
    to_parameters,
    to_set_query,
)
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.events.source_identity import DatabaseId, read_postgres_id
from rowtailor.events.types import ANY, TEXT, FieldType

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
    # A temporary table has no statistics, and the planner would scan the whole mirror for a batch.
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "array_nulls": "on",
    # What another pipeline has committed must show once we have its lock.
    "default_transaction_isolation": "read committed",
    **dict.fromkeys(TIMEOUTS, "0"),
}
_CANCEL_TIMEOUT_S = 2
_ROWS_A_WRITE = 500
"""The server reads these while the next are written."""


class Postgres(Database):
    dialect = "postgresql"
    driver_errors = (psycopg.Error,)
    _stage_emptier = "TRUNCATE"
    longest_run = 2500  # The server merges one while the next is converted.
    sql_types: ClassVar[Mapping[Kind, str]] = {
        "boolean": "boolean",
        "bytes": "bytea",
        "bits": "bit varying",
        "uuid": "uuid",
        "date": "date",
        "time": "time without time zone",
        "timetz": "time with time zone",
        "timestamp": "timestamp without time zone",
        "timestamptz": "timestamp with time zone",
        "span": "interval",
        "duration": "interval",
        "interval": "interval",
    }

    def __init__(self, login: Login, schema: str | None = None) -> None:
        self._login, self.schema = login, schema
        self.title = f"PostgreSQL at {login.host}:{login.port}"

    def _connect(self) -> Any:
        login = self._login
        connection = psycopg.connect(
            host=login.host,
            port=login.port,
            dbname=login.database,
            user=login.user,
            password=login.password,
            prepare_threshold=None,
            application_name="rowtailor mirror",
            **to_parameters(login.tls),
        )
        connection.execute(to_set_query(_SETTINGS))
        # A batch is acknowledged once it is committed, so the commit must be on disk.
        connection.execute(
            "SELECT set_config('synchronous_commit', 'local', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )
        return connection

    def _explain(self, error: Any) -> RowtailorError:
        state, text = error.sqlstate or "", first_line(error)
        if state.startswith(_REFUSALS):
            return refused_row(self.title, _cause_of(error))
        if self._connection is None:
            cause, fix = explain_refusal(error, "sink")
            message = f"Cannot connect to {self.title}: {cause}."
            if fix:
                return RowtailorError(message, fix)
            return Outage(message, "Check the sink's `url`, and that the server is running.")
        hint, is_broken = error.diag.message_hint, type(error) is psycopg.OperationalError
        if state.startswith(_OUTAGES) or is_broken or self._connection.closed:
            return Outage(f"Cannot write to {self.title}: {text}.", hint or "")
        fix = _FIXES.get(state, "Mend that in the mirror's database, and run again.")
        return RowtailorError(f"{self.title} refused: {text}.", hint or fix)

    def _start(self, sql: str) -> None:
        self._wait()
        self._connection.pgconn.send_query(sql.encode())
        while self._connection.pgconn.flush():
            pass

    def _wait(self) -> None:
        pgconn = self._connection.pgconn
        while pgconn.is_busy():
            wait([pgconn.socket])  # Unlike libpq's own wait, this one ends at Ctrl-C.
            pgconn.consume_input()
        for result in list(iter(pgconn.get_result, None)):
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result, "utf-8")

    def run(self, sql: str) -> list[Cells]:
        self._wait()
        return super().run(sql)

    def close(self) -> None:
        """The server would go on with a statement of `_start`, and hold its locks meanwhile."""
        connection = self._connection
        if connection and connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=_CANCEL_TIMEOUT_S)
        super().close()

    def _begin(self, changes_tables: bool) -> None:
        statements = ["BEGIN READ ONLY" if self.is_read_only else "BEGIN"]
        # Set in each transaction, since behind a pooler the next one may get another session.
        if self.schema is not None:
            statements.append(f"SET LOCAL search_path = {self.quote(self.schema)}")
        if changes_tables:
            statements.append(f"SELECT pg_advisory_xact_lock({_TABLES_LOCK})")
        self.run("; ".join(statements))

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
        raise Misfit(
            f"The user {user} may not {action} in {self.title}.",
            f"Have the owner of the database {database} run: {sql};",
        )

    def read_id(self) -> DatabaseId:
        return read_postgres_id(self.run)

    def is_same_column(self, one: str, other: str) -> bool:
        return one == other

    def compact(self, names: Names) -> None:
        """The planner's statistics hold a column's most common values."""
        schema = f"{self.quote(self.schema)}." if self.schema else ""
        with self._connected():
            self.run(f"VACUUM (ANALYZE) {', '.join(schema + self.quote(n) for n in names)}")

    def replace_texts(
        self, table: Table, column: str, pairs: Iterator[tuple[str, str | None]]
    ) -> bool:
        self.run("SET LOCAL enable_hashjoin = on")  # These joins read the whole table.
        return super().replace_texts(table, column, pairs)

    def _from_text(self, text: str, type_: ColumnType) -> str:
        return f"{text}::{self._spell(type_)}" if type_.kind == "json" else text

    def _drop_temporary(self, name: str) -> None:
        self.run(f"DROP TABLE IF EXISTS pg_temp.{name}")

    def _catalog(self, name: str) -> Iterable[Any]:
        return self.run(
            "SELECT attname, format_type(atttypid, atttypmod), attnum = ANY(conkey)"
            " FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'"
            f" WHERE attrelid = {self._oid_of(name)}"
            " AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )

    def _definitions_of(self, name: str) -> Iterable[Cells]:
        return self.run(
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint"
            f" WHERE conrelid = {self._oid_of(name)} AND contype = 'c'"
        )

    def _oid_of(self, name: str) -> str:
        """Only in the mirror's schema: the source's own table may be later in the search path."""
        table = f"quote_ident({self.literal(name)})"
        return f"to_regclass(quote_ident(current_schema()) || '.' || {table})"

    def literal(self, cell: Cell) -> str:
        return to_literal(cell)

    def sql_type(self, table: Table, column: str) -> str:
        return self._spell(table.columns[column])

    def _spell(self, type_: ColumnType) -> str:
        match type_.kind:
            case "integer":
                return (
                    "smallint" if type_.size <= 16 else "integer" if type_.size == 32 else "bigint"
                )
            case "float":
                return "real" if type_.size == 32 else "double precision"
            case "decimal":
                return f"numeric({type_.size},{type_.scale})" if type_.size else "numeric"
            case "json":
                return "json" if type_.origin == "json" else "jsonb"
            case "array" if type_.items:
                return f"{self._spell(type_.items)}[]"
        return self.sql_types.get(type_.kind, "text")

    def writer(self, type_: ColumnType) -> Write:
        write = super().writer(type_)
        match type_.kind:
            case "bytes":
                return lambda value: f"\\x{value.hex()}"
            case "bits":
                return partial(write_bits, type_.size)
            case "date" | "timestamp" | "timestamptz":
                return lambda value: with_era(write(value))
            case "array" if type_.items:
                return partial(write_array, self.writer(type_.items), type_.items.kind == "json")
        return write

    def converter(self, field: FieldType, table: Table, column: str) -> Write:
        type_ = table.columns[column]
        if type_.items and type_.items.kind == "json" and (field.items or ANY).wire == "string":
            # Each item is JSON text already, and parsing it would turn 1.10 into 1.1.
            texts = replace(table, columns={column: ColumnType("array", items=ColumnType("text"))})
            return super().converter(replace(field, items=TEXT), texts, column)
        convert = super().converter(field, table, column)
        # The user's column may be text, where the spelling shows.
        return convert if column in table.foreign else with_shortcut(convert, field, type_)

    def _as_cell(self, column: str, type_: ColumnType) -> str:
        return f"{column}::text"

    def insert(self, table: Table, columns: Names, rows: Sequence[Cells]) -> None:
        self._wait()
        statement = f"COPY {self.quote(table.name)} ({self._list(columns)}) FROM STDIN"
        with self._connection.cursor() as cursor, cursor.copy(f"{statement} {COPY_FORMAT}") as copy:
            for start in range(0, len(rows), _ROWS_A_WRITE):
                copy.write(to_copy_text(rows[start : start + _ROWS_A_WRITE]))

    def upsert(
        self, table: Table, columns: Names, rows: Sequence[Cells], *, seem_new: bool = False
    ) -> None:
        if seem_new:
            self.run("SAVEPOINT copy")
            try:
                self.insert(table, columns, rows)
            except psycopg.errors.UniqueViolation:
                self.run("ROLLBACK TO copy")
            else:
                self.run("RELEASE copy")
                return
        super().upsert(table, columns, rows)

    def list_keys(self, table: Table, name: str) -> None:
        self.run(f"CREATE TABLE {self.quote(name)} AS {self._keys_of(table)}")
        # Where all tables are published, rows cannot be deleted from one without it.
        self.run(f"ALTER TABLE {self.quote(name)} ADD PRIMARY KEY ({self._list(table.key)})")

    def widen(self, table: Table, column: str, before: ColumnType) -> None:
        name, type_ = self.quote(column), self.sql_type(table, column)
        if before.kind == "unknown":
            value = "NULL"
        elif table.columns[column].kind == "json":
            value = f"to_jsonb({name})"
        else:
            # A double's own cast to numeric keeps only 15 digits.
            is_rounded = before.kind == "float" and type_ == "numeric"
            value = f"{name}{'::text' * is_rounded}::{type_}"
        self.run(f"ALTER TABLE {self.quote(table.name)} ALTER {name} TYPE {type_} USING {value}")


def _cause_of(error: psycopg.Error) -> str:
    cause = re.sub("(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
    if error.sqlstate == "22001":
        cause = str(error.diag.message_primary)  # "value too long for type ...", without the value
    place = error.diag.constraint_name or error.diag.column_name
    return f'{cause} ("{place}")' if place else cause
