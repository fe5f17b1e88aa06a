"""Which of the source's tables and columns a mirror's table holds, by the source's own ids."""

from collections.abc import Iterable

import msgspec

from rowtailor.events.table import TableSchema


class ColumnIdentity(msgspec.Struct, omit_defaults=True):
    ids: list[str] = []
    """Those of the source's columns that it is made from."""
    digest: str = ""
    """Of how it is made. Empty once the events have stopped bringing it."""
    is_unfilled: bool = False
    """Whether the rows that are older than the column still lack its default."""

    def may_be(self, ids: Iterable[str]) -> bool:
        """A field that is made from no column, such as a constant, is known by its name alone."""
        others = set(ids)
        return not (self.ids and others) or not others.isdisjoint(self.ids)


class TableIdentity(msgspec.Struct, omit_defaults=True):
    id: str
    rows: str
    """A digest of which rows it holds."""
    columns: dict[str, ColumnIdentity]
    source_columns: dict[str, str]
    """The name of each of the source's columns, delivered or not, by its id."""

    def is_comparable(self, table_id: str) -> bool:
        """Ids mean nothing in another database, as after pg_upgrade."""
        return self.id.rpartition(".")[0] == table_id.rpartition(".")[0]


def ids_of_column(schema: TableSchema, column: str) -> list[str]:
    """An event has several where the source cannot tell which column it is."""
    prefix = f"{schema.table_id}."
    ids = schema.column_ids.get(column, ())
    return [each.removeprefix(prefix) for each in ids if each.startswith(prefix)]


def ids_of_field(schema: TableSchema, field: str) -> list[str]:
    is_key = schema.key is not None and field in schema.key.fields
    origins = [field] if is_key else schema.origins.get(field, ())
    return sorted(id_ for origin in origins for id_ in ids_of_column(schema, origin))
