"""The tables as information_schema has them, and the schemas that the engine will send."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pymysql
from pymysql.constants import ER

from rowtailor.capture.checks import SAMPLED_ROWS
from rowtailor.connectors.mysql.connection import DENIED, Connection, quoted, quoted_table
from rowtailor.connectors.mysql.mapping import CatalogColumn, from_mariadb, to_field_type
from rowtailor.events.envelopes import to_enveloped
from rowtailor.events.table import TableSchema, to_destination

_TABLES = """
    SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME) FROM information_schema.TABLES
    WHERE TABLE_TYPE = 'BASE TABLE'
      AND TABLE_SCHEMA NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema')
    ORDER BY 1
"""
_COLUMNS = """
    SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), COLUMN_NAME, DATA_TYPE, COLUMN_TYPE,
           IS_NULLABLE = 'YES', COLUMN_KEY = 'PRI', COLUMN_DEFAULT, EXTRA, CHARACTER_SET_NAME,
           COLLATION_NAME, GENERATION_EXPRESSION
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA IN %s ORDER BY ORDINAL_POSITION
"""
_UNIQUE_KEYS = """
    SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), INDEX_NAME, COLUMN_NAME,
           IF(SUB_PART IS NULL AND INDEX_TYPE = 'BTREE', COLLATION, NULL)
    FROM information_schema.STATISTICS WHERE TABLE_SCHEMA IN %s AND NOT NON_UNIQUE
    ORDER BY SEQ_IN_INDEX
"""
_SIZES = """
    SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), TABLE_ROWS, AVG_ROW_LENGTH, ENGINE
    FROM information_schema.TABLES WHERE TABLE_SCHEMA IN %s AND TABLE_NAME IN %s
"""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: Mapping[str, CatalogColumn]
    unique_keys: Mapping[str, list[str]]
    """The columns of each unique index, by its name."""
    key: Sequence[str]
    index: str | None
    """The key's index, if the server can read the rows in its order."""


class Size(NamedTuple):
    rows: int
    row_bytes: int
    engine: str


def read_table_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.query(_TABLES)]


def read_tables(connection: Connection, names: Sequence[str]) -> dict[str, Table]:
    if not names:
        return {}
    databases = list({name.partition(".")[0] for name in names})
    columns: dict[str, dict[str, CatalogColumn]] = defaultdict(dict)
    for table, *facts in connection.query(_COLUMNS, databases):
        column = CatalogColumn(*facts)
        columns[table][column.name] = from_mariadb(column) if connection.is_mariadb else column
    keys: dict[str, dict[str, list[str]]] = defaultdict(dict)
    directions: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for table, index, name, direction in connection.query(_UNIQUE_KEYS, databases):
        keys[table].setdefault(index, []).append(name)
        directions[table, index].add(direction)
    tables = {}
    for name in filter(columns.__contains__, names):  # One may have been dropped a moment ago.
        # Without a primary key, MySQL and Debezium use the first unique key that has no NULLs.
        chosen = {each.name for each in columns[name].values() if each.is_in_key}
        fitting = (index for index, each in keys[name].items() if set(each) == chosen)
        index = "PRIMARY" if "PRIMARY" in keys[name] else next(fitting, "")
        is_ordered = directions[name, index] in ({"A"}, {"D"})
        key = keys[name].get(index, [])
        tables[name] = Table(name, columns[name], keys[name], key, index if is_ordered else None)
    return tables


def read_sizes(connection: Connection, names: Collection[str]) -> dict[str, Size]:
    databases, _, tables = zip(*(name.partition(".") for name in names), strict=True)
    found = connection.query(_SIZES, list(set(databases)), list(set(tables)))
    return {name: Size(rows or 0, size or 0, engine) for name, rows, size, engine in found}


def read_create_statement(connection: Connection, name: str) -> str | None:
    """None if the table is gone, or the user may not read it."""
    try:
        ((_, sql),) = connection.query(f"SHOW CREATE TABLE {quoted_table(name)}")
    except pymysql.DatabaseError as error:
        if error.args[0] in (*DENIED, ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
            return None
        raise
    text = sql.decode(errors="replace") if isinstance(sql, bytes) else sql
    return re.sub(r"(?m)^(\) ENGINE=\w+) AUTO_INCREMENT=\d+", r"\1", text)


def has_repeats(connection: Connection, table: TableSchema, columns: Sequence[str]) -> bool:
    """Whether two rows of a sample have the same bytes in these columns, ignoring collations."""
    if not set(columns) <= table.row.fields.keys():
        return False
    key = f"SHA2(JSON_ARRAY({', '.join(map(quoted, columns))}), 256)"
    sample = f"SELECT {key} AS k FROM {quoted_table(table.name)} LIMIT {SAMPLED_ROWS}"
    return bool(connection.query(f"SELECT COUNT(DISTINCT k) < COUNT(*) FROM ({sample}) s")[0][0])


def to_table_schema(table: Table, pipeline: str, *, is_mariadb: bool) -> TableSchema:
    name, columns = table.name, table.columns.values()
    fields = {each.name: to_field_type(each, is_in_key=each.name in table.key) for each in columns}
    connector = "mariadb" if is_mariadb else "mysql"
    return replace(
        to_enveloped(name, to_destination(pipeline, name), connector, fields, table.key),
        connector="mysql",
        identity=frozenset(fields),
        database_types={column.name: column.database_type for column in columns},
        computed_from={each.name: read for each in columns if (read := _inputs_of(each, fields))},
        is_known_by_name=True,
    )


def _inputs_of(column: CatalogColumn, names: Collection[str]) -> list[str]:
    """The server quotes each name in an expression."""
    default = column.default_text if "DEFAULT_GENERATED" in column.extra else None
    sql = (column.generation_sql or default or "").casefold()
    return [name for name in names if quoted(name).casefold() in sql] if sql else []
