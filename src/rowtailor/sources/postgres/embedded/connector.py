"""The properties of Debezium's PostgreSQL connector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rowtailor.sources.debezium.capture import to_exact_regex
from rowtailor.sources.postgres.catalog import Table
from rowtailor.sources.postgres.connection import SETTINGS, Connection
from rowtailor.sources.postgres.embedded.jdbc_tls import jdbc_tls_properties
from rowtailor.sources.postgres.mapping import TRUTHFUL_DEFAULTS
from rowtailor.sources.postgres.options import PostgresOptions
from rowtailor.sources.postgres.state import PostgresState
from rowtailor.sources.source import Pipeline


def sends_decimals_as_text(pipeline: Pipeline) -> bool:
    """Text is the only form in which Debezium can send NaN and Infinity."""
    return pipeline.values.decimals != "bytes"


def omitted_columns(table: Table, pipeline: Pipeline) -> list[str]:
    """Excluded columns that Debezium need not convert. It needs the key's, to give right keys."""
    needed = table.key
    return [
        column
        for column in table.columns
        if column not in needed and pipeline.columns.excludes(table.name, column)
    ]


@contextmanager
def connector_properties(
    connection: Connection,
    options: PostgresOptions,
    pipeline: Pipeline,
    state: PostgresState,
    tables: Sequence[Table],
) -> Iterator[dict[str, str]]:
    omitted = [f"{t.name}.{column}" for t in tables for column in omitted_columns(t, pipeline)]
    # A plain SELECT from a table that others inherit from would give their rows too.
    parents = {
        table.name: f"SELECT * FROM ONLY {table.sql_name}" for table in tables if table.has_heirs
    }
    overrides = "snapshot.select.statement.overrides"
    properties = {
        **TRUTHFUL_DEFAULTS,
        "slot.max.retries": "0",
        "internal.create.slot.command.timeout": "86400",  # It waits for every open transaction.
        "driver.options": _to_server_options(connection),
        overrides: ",".join(parents),
        **{f"{overrides}.{name}": statement for name, statement in parents.items()},
        **options.advanced,
        "connector.class": "rowtailor.ExactPostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": f"[{options.host}]" if ":" in options.host else options.host,
        "database.port": str(options.port),
        "database.dbname": options.database,
        "database.user": options.user,
        # As libpq found it, so that PGPASSWORD and the password file count for both.
        "database.password": connection.info.password,
        "slot.name": state.slot,
        "publication.name": state.publication,
        "publication.autocreate.mode": "disabled",
        "table.include.list": ",".join(to_exact_regex(table.name) for table in tables),
        "column.exclude.list": ",".join(map(to_exact_regex, omitted)),
        "decimal.handling.mode": "string" if sends_decimals_as_text(pipeline) else "precise",
    }
    with jdbc_tls_properties(options.written_tls) as tls:
        yield {name: text for name, text in (properties | tls).items() if text}


def _to_server_options(connection: Connection) -> str:
    """Our own settings. Debezium takes any comma in an amount of money for the C locale's."""
    settings = SETTINGS | {"lc_monetary": "C"}
    query = "SELECT name FROM pg_settings WHERE name = ANY (%s)"
    known = connection.execute(query, [list(settings)])
    ours = " ".join(f"-c {name}={settings[name]}" for (name,) in known)
    return f"{connection.info.options} {ours}".strip()  # The first part is from PGOPTIONS.
