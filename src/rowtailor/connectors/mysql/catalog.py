"""The schemas that the engine will send, from information_schema."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rowtailor.capture.checks import SAMPLED_ROWS
from rowtailor.connectors.mysql.connection import Connection, quoted, quoted_table
from rowtailor.connectors.mysql.mapping import CatalogColumn, to_field_type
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
           IS_NULLABLE = 'YES', COLUMN_KEY = 'PRI', COLUMN_DEFAULT, EXTRA
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA IN %s ORDER BY ORDINAL_POSITION
"""
_UNIQUE_KEYS = """
    SELECT CONCAT(TABLE_SCHEMA, '.', TABLE_NAME), INDEX_NAME, COLUMN_NAME
    FROM information_schema.STATISTICS WHERE TABLE_SCHEMA IN %s AND NOT NON_UNIQUE
    ORDER BY SEQ_IN_INDEX
"""


def read_table_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.query(_TABLES)]


def read_schemas(connection: Connection, pipeline: str, names: Sequence[str]) -> list[TableSchema]:
    if not names:
        return []
    databases = list({name.partition(".")[0] for name in names})
    columns: dict[str, list[CatalogColumn]] = defaultdict(list)
    for table, *facts in connection.query(_COLUMNS, databases):
        columns[table].append(CatalogColumn(*facts))
    keys = read_unique_keys(connection, databases)
    return [_to_table_schema(name, columns[name], keys[name], pipeline) for name in names]


def read_unique_keys(
    connection: Connection, databases: Sequence[str]
) -> dict[str, dict[str, list[str]]]:
    """The columns of each unique index, by the table's name and then the index's."""
    keys: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for table, index, column in connection.query(_UNIQUE_KEYS, databases):
        keys[table].setdefault(index, []).append(column)
    return keys


def has_repeats(connection: Connection, table: TableSchema, columns: Sequence[str]) -> bool:
    """Whether two rows of a sample have the same bytes in these columns, ignoring collations."""
    if not set(columns) <= table.row.fields.keys():
        return False
    key = f"SHA2(JSON_ARRAY({', '.join(map(quoted, columns))}), 256)"
    sample = f"SELECT {key} AS k FROM {quoted_table(table.name)} LIMIT {SAMPLED_ROWS}"
    return bool(connection.query(f"SELECT COUNT(DISTINCT k) < COUNT(*) FROM ({sample}) s")[0][0])


def _to_table_schema(
    name: str, columns: Sequence[CatalogColumn], keys: Mapping[str, list[str]], pipeline: str
) -> TableSchema:
    # Without a primary key, MySQL and Debezium use the first unique key that has no NULLs.
    chosen = {column.name for column in columns if column.is_in_key}
    key = keys.get("PRIMARY") or next((each for each in keys.values() if set(each) == chosen), [])
    fields = {column.name: to_field_type(column) for column in columns}
    return replace(
        to_enveloped(name, to_destination(pipeline, name), "mysql", fields, key),
        identity=frozenset(fields),
        database_types={column.name: column.database_type for column in columns},
    )
