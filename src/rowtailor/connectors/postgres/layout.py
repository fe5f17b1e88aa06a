"""What a snapshot in chunks needs to know of a table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from psycopg.rows import class_row

from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection

_LAYOUTS = Path(__file__).with_name("layout.sql").read_bytes()
# ORDER BY goes by a type's own operators, and `>` only if they are on the search path.
EXTEND_SEARCH_PATH = """
    set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''),
        nullif(%s::text, '')), {is_local})
"""
_WRITERS = """
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
    SELECT DISTINCT held.relation, own.transactionid::text::bigint
    FROM locks own JOIN locks held USING (virtualtransaction)
    WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
        AND held.locktype = 'relation' AND held.mode = 'RowExclusiveLock'
        AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class OrderedKey(NamedTuple):
    """The columns of a unique index that keeps its rows in the order of a plain ORDER BY."""

    names: list[str]
    types: str
    schemas: list[str]
    """Where its comparison operators are, quoted for SQL."""
    casts: list[str]
    """What follows each column's literal."""
    is_deferrable: bool
    """If so, two rows can share the key in the middle of a transaction."""


@dataclass(frozen=True, slots=True)
class Layout:
    oid: int
    parts: list[int]
    """The OIDs of the table and of its partitions."""
    files: str
    estimated_rows: int | None
    columns: str
    indexes: list[list[Any]]

    @property
    def keys(self) -> list[OrderedKey]:
        return [OrderedKey(*each) for each in self.indexes]

    def key_of(self, table: Table, may_use: Callable[[str], bool]) -> OrderedKey | None:
        """The key to read it by, of columns that it `may_use`. The table's own key goes first.

        The stream must tell which key a changed row had before.
        """
        usable = (
            key
            for key in self.keys
            if all(map(may_use, key.names))
            if not table.identity or set(key.names) <= set(table.identity)
        )
        return min(usable, key=lambda key: key.names != table.key, default=None)

    def to_stored(self, key: OrderedKey | None) -> tuple[str, ...]:
        return f"{self.oid} {key.types if key else ''}", self.columns, self.files

    def continues(self, stored: tuple[str, ...], key: OrderedKey | None) -> bool:
        """Whether chunks that were read under that layout still stand.

        ALTER TABLE may change every value when it rewrites a table. VACUUM FULL changes no
        column, and a TRUNCATE is in the stream.
        """
        was_key, columns, files = stored
        is_rewritten = columns != self.columns and files != self.files
        return key is not None and was_key == self.to_stored(key)[0] and not is_rewritten


def read_layouts(connection: Connection, oids: Iterable[int]) -> dict[int, Layout]:
    with connection.cursor(row_factory=class_row(Layout)) as cursor:
        return {each.oid: each for each in cursor.execute(_LAYOUTS, [list(oids)])}


def read_writers(connection: Connection) -> list[tuple[int, int]]:
    """The open transactions that have written to a table, as its OID and their id."""
    return connection.execute(_WRITERS).fetchall()
