"""What PostgreSQL's catalog says of the captured tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from psycopg import sql
from psycopg.rows import class_row

from rowtailor.capture.checks import SAMPLED_ROWS
from rowtailor.connectors.postgres.connection import Connection, fetch_value
from rowtailor.connectors.state import SCHEMA as STATE_SCHEMA
from rowtailor.events.table import is_table_match


@dataclass(frozen=True, slots=True)
class Table:
    oid: int
    schema: str
    relation: str
    sql_name: str
    columns: list[str]
    decimal_columns: list[str]
    money_columns: list[str]
    generated_columns: list[str]
    virtual_columns: list[str]
    key: list[str]
    """The columns that Debezium makes the message key of."""
    key_flaw: str | None
    """Why two rows can have one key, such as "is deferrable"."""
    unique_keys: list[list[str]]
    """The columns of each index that does guarantee unique rows."""
    identity: list[str] | None
    """The columns that a before image carries. None stands for all."""
    without_identity: list[str]
    """The table, or its partitions, where they have no replica identity."""
    is_partitioned: bool
    has_children: bool
    unlogged: list[str]
    """The table, or its partitions, where their changes are not in the WAL."""
    is_owned: bool
    is_readable: bool
    hides_rows: bool
    estimated_rows: int | None = field(compare=False)

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.relation}"


TableNames = list[tuple[int, str, list[int]]]
"""Each table's OID, its name, and the OIDs of the tables that it is a partition of."""

_NAMES = f"""
    SELECT c.oid, n.nspname || '.' || c.relname,
           ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_'
        AND n.nspname NOT IN ('information_schema', '{STATE_SCHEMA}')
    ORDER BY 2
"""

_TABLES = Path(__file__).with_name("tables.sql").read_bytes()


def read_table_names(connection: Connection) -> TableNames:
    return connection.execute(_NAMES).fetchall()


def is_selected(name: str, patterns: Sequence[str], excluded: Sequence[str] = ()) -> bool:
    is_match = name in patterns or any(is_table_match(name, each) for each in patterns)
    is_match &= not name.startswith(f"{STATE_SCHEMA}.")  # A user's publication may have them.
    return is_match and not (excluded and is_selected(name, excluded))


def select_tables(
    known: TableNames, patterns: Sequence[str], excluded: Sequence[str] = ()
) -> dict[str, int]:
    """The ids of the matching tables, by name. A partition counts as part of its parent."""
    exact = set(patterns)
    loose = [pattern for pattern in patterns if "." not in pattern or set(pattern) & set("*?[")]
    matching = {
        oid: (name, ancestors)
        for oid, name, ancestors in known
        if name in exact or any(is_table_match(name, pattern) for pattern in loose)
    }
    return {
        name: oid
        for oid, (name, ancestors) in matching.items()
        if not (matching.keys() & ancestors or is_selected(name, excluded))
    }


def read_tables(connection: Connection, oids: Iterable[int]) -> list[Table]:
    with connection.cursor(row_factory=class_row(Table)) as cursor:
        return cursor.execute(_TABLES, [list(oids)]).fetchall()


def has_repeats(connection: Connection, table: Table, columns: Sequence[str]) -> bool:
    """Whether two rows of a sample are equal in these columns. No other check reads rows."""
    if not table.is_readable or table.hides_rows or not set(columns) <= set(table.columns):
        return False
    query = sql.SQL(
        "SELECT count(DISTINCT key) < count(*)"
        ' FROM (SELECT ROW({})::text COLLATE "C" AS key FROM {} {} LIMIT {}) AS sample'
    ).format(
        sql.SQL(", ").join(map(sql.Identifier, columns)),
        sql.SQL("" if table.is_partitioned else "ONLY"),
        sql.Identifier(table.schema, table.relation),
        SAMPLED_ROWS,
    )
    return bool(fetch_value(connection, query))


def read_money_digits(connection: Connection) -> int:
    """How many digits of a stored amount follow the point, in the database's own currency."""
    return int(fetch_value(connection, "SELECT scale(0::money::numeric)"))
