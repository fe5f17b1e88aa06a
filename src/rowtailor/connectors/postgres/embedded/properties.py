"""The properties of Debezium's PostgreSQL connector."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rowtailor.capture.source import Pipeline
from rowtailor.connectors.debezium.properties import to_exact_regex
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import SETTINGS, Connection
from rowtailor.connectors.postgres.context import ReaderContext
from rowtailor.connectors.postgres.embedded.jdbc_tls import jdbc_tls_properties
from rowtailor.connectors.postgres.mapping import EXACT_VALUE_PROPERTIES
from rowtailor.connectors.postgres.published import Restriction

_NO_TABLE = "(?!)"
"""When all tables are set aside. An empty list would stand for all of the publication's."""


def sends_decimals_as_text(pipeline: Pipeline) -> bool:
    """Text is the only form in which Debezium can send NaN and Infinity."""
    return pipeline.values.decimals != "bytes"


def omitted_columns(context: ReaderContext, table: Table, restriction: Restriction) -> list[str]:
    """The columns that Debezium can skip. It always needs the key's columns.

    Debezium matches by name, so a name that two columns have had is left for the plan to hide.
    """
    had = Counter(name for _, names in context.history.column_names(table.oid) for name in names)
    is_excluded = partial(context.pipeline.columns.excludes, table.name)
    return [
        column
        for column in table.columns
        if not restriction.lists(column)
        or (column not in table.key and had[column] < 2 and is_excluded(column))
    ]


def _exclusions(context: ReaderContext, table: Table, restriction: Restriction) -> Iterator[str]:
    yield from (
        to_exact_regex(f"{table.name}.{c}") for c in omitted_columns(context, table, restriction)
    )
    is_excluded = partial(context.pipeline.columns.excludes, table.name)
    if any(each.step.sees_rows for each in context.pipeline.engine_steps):
        # Java steps run before the plan hides anything, and an older event may hold a hidden column
        # under any name. So they get only names that no hidden column has ever had.
        columns = context.history.column_names(table.oid)
        hidden = {n for now, names in columns for n in names if is_excluded(now or n)}
        if hidden:
            shown = {n for _, names in columns for n in names} - hidden | set(table.key)
            but_not = "".join(rf"(?!{to_exact_regex(name)}\z)" for name in sorted(shown))
            yield f"{to_exact_regex(f'{table.name}.')}{but_not}(?s:.*)"


@contextmanager
def connector_properties(
    context: ReaderContext, restriction_of: Callable[[Table], Restriction]
) -> Iterator[dict[str, str]]:
    tables = context.tables
    connection, options, state = context.connection, context.options, context.state
    omitted = [
        regex for table in tables for regex in _exclusions(context, table, restriction_of(table))
    ]
    has_text_decimals = sends_decimals_as_text(context.pipeline)
    properties = {
        **EXACT_VALUE_PROPERTIES,
        "slot.max.retries": "0",
        "driver.options": _to_server_options(connection),
        **options.advanced,
        "connector.class": "rowtailor.ExactPostgresConnector",
        "snapshot.mode": "no_data",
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
        "table.include.list": ",".join(to_exact_regex(table.name) for table in tables) or _NO_TABLE,
        "column.exclude.list": ",".join(omitted),
        "decimal.handling.mode": "string" if has_text_decimals else "precise",
    }
    with jdbc_tls_properties(options.written_tls) as tls:
        yield {name: text for name, text in (properties | tls).items() if text}


def _to_server_options(connection: Connection) -> str:
    """Our session settings, with money in the C locale, the only one that Debezium can parse."""
    settings = SETTINGS | {"lc_monetary": "C"}
    query = "SELECT name FROM pg_settings WHERE name = ANY (%s)"
    known = connection.execute(query, [list(settings)])
    ours = " ".join(f"-c {name}={settings[name]}" for (name,) in known)
    return f"{connection.info.options} {ours}".strip()  # The first part is from PGOPTIONS.
