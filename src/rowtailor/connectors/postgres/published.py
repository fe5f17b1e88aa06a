"""A publication's row filters and column lists. Snapshots apply them too."""

from dataclasses import dataclass

from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection

_POSTGRES_15 = 150000
# If a table is published in several ways, the view shows the filter and list that are in effect.
_RESTRICTIONS = """
    SELECT r.prrelid, CASE WHEN r.prattrs IS NOT NULL THEN t.attnames::text[] END, t.rowfilter
    FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
    JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_publication_tables t
        ON (t.pubname, t.schemaname, t.tablename) = (p.pubname, n.nspname, c.relname)
    WHERE p.pubname = %s AND (r.prattrs IS NOT NULL OR r.prqual IS NOT NULL)
"""


@dataclass(frozen=True, slots=True)
class Restriction:
    columns: list[str] | None = None
    """The publication's column list, if it has one."""
    row_filter: str | None = None
    """A condition in SQL, as the server spells it."""

    def lists(self, column: str) -> bool:
        return self.columns is None or column in self.columns

    def rows_of(self, table: Table) -> str:
        """What follows FROM in a query for the table's published rows."""
        return (
            f"{from_name(table)} WHERE {self.row_filter}" if self.row_filter else from_name(table)
        )


UNRESTRICTED = Restriction()


def from_name(table: Table) -> str:
    """Without ONLY, a table that others inherit from would give their rows too."""
    return table.sql_name if table.is_partitioned else f"ONLY {table.sql_name}"


def read_restrictions(connection: Connection, publication: str) -> dict[int, Restriction]:
    """The restrictions of the tables that have any, by OID."""
    if connection.info.server_version < _POSTGRES_15:
        return {}
    rows = connection.execute(_RESTRICTIONS, [publication])
    return {oid: Restriction(columns, row_filter) for oid, columns, row_filter in rows}
