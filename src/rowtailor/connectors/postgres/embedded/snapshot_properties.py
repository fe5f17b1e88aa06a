"""What becomes of Debezium's `snapshot.*` properties in `advanced`, as Rowtailor reads the rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import psycopg

from rowtailor.capture.checks import source_problem
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection, is_transient
from rowtailor.connectors.postgres.native.chunk_query import check_where
from rowtailor.connectors.postgres.published import Restriction
from rowtailor.diagnostics import Code, Diagnostic

_OVERRIDES = "snapshot.select.statement.overrides"
_QUERY_MODE = "snapshot.query.mode"
_SORT_KEY = r'(?:\w+|"\w+")(?:\s+(?:asc|desc))?'
_SELECT = re.compile(
    r'\s*select\s+\*\s+from\s+(?P<table>(?:[\w.]|"[^"]+")+)(?:\s+where\b(?P<where>.+?))?'
    rf"(?:\s+order\s+by\s+{_SORT_KEY}(?:\s*,\s*{_SORT_KEY})*)?[\s;]*",
    re.IGNORECASE | re.DOTALL,
)


def with_override(
    restriction: Restriction, table: Table, advanced: Mapping[str, str]
) -> Restriction:
    """Add the condition of the table's own snapshot statement, which the checks have accepted."""
    override = _override_of(table, advanced)
    if override is None or (where := _to_condition(table, advanced[override])) is None:
        return restriction
    published = restriction.row_filter or "true"
    return replace(restriction, row_filter=f"({published}) AND (\n{where}\n)")


def check_snapshot_properties(
    connection: Connection, tables: Sequence[Table], advanced: Mapping[str, str]
) -> Iterator[Diagnostic]:
    for table in tables:
        override = _override_of(table, advanced)
        if override and not _is_usable(connection, table, advanced[override]):
            message = f"{table.name} is read in chunks, which cannot follow this statement."
            fix = (
                f"Write SELECT * FROM {table.sql_name} WHERE and one condition that the server"
                " accepts. Choose columns under `columns`, and change values with steps."
            )
            yield source_problem(Code.UNSUPPORTED, message, fix, "advanced", override)
    for name, value in advanced.items():
        if name == _QUERY_MODE and value.strip().lower() != "select_all":
            message = "Tables are read in chunks, which cannot use a custom snapshot query."
            fix = f"Take it out, and choose rows with {_OVERRIDES} or a Keep step."
            yield source_problem(Code.UNSUPPORTED, message, fix, "advanced", name)
        elif name.startswith("snapshot.") and not name.startswith(_OVERRIDES):
            message = "This has no effect, since Rowtailor reads the snapshot itself, in chunks."
            fix = "Take it out. `source.snapshot_rows_per_second` limits the load."
            yield source_problem(Code.SOURCE_NOTE, message, fix, "advanced", name)


def _override_of(table: Table, advanced: Mapping[str, str]) -> str | None:
    """The property that holds the table's statement. It counts only if the table is listed too."""
    listed = (each.strip() for each in advanced.get(_OVERRIDES, "").split(","))
    names = (f"{_OVERRIDES}.{each}" for each in listed if each.replace('"', "") == table.name)
    return next((name for name in names if name in advanced), None)


def _to_condition(table: Table, statement: str) -> str | None:
    """None if the statement does more than choose and order some of the table's rows."""
    if not (match := _SELECT.fullmatch(statement)):
        return None
    # PostgreSQL folds the parts of a name that are not quoted.
    name = re.sub(r'"([^"]+)"|\w+', lambda part: part[1] or part[0].lower(), match["table"])
    return (match["where"] or "true") if name in (table.name, table.relation) else None


def _is_usable(connection: Connection, table: Table, statement: str) -> bool:
    if (where := _to_condition(table, statement)) is None:
        return False
    try:
        if table.is_readable:  # Otherwise it has no snapshot, or that is reported.
            check_where(connection, table, where)
    except psycopg.Error as error:
        if is_transient(connection, error):
            raise
        return False
    return True
