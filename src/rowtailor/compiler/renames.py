"""Events from before a column was renamed, brought to the names that the spec uses."""

from collections.abc import Mapping
from dataclasses import replace

from rowtailor.compiler.kernels import with_names
from rowtailor.events.table import TableSchema

Renames = Mapping[str, str | None]
"""Each column's new name. None removes the column."""


def renamed(table: TableSchema, renames: Renames) -> TableSchema:
    def names(old: frozenset[str]) -> frozenset[str]:
        return frozenset(with_names(dict.fromkeys(old), renames))

    return replace(
        table.with_columns(with_names(table.row.fields, renames)),
        key=table.key and table.key.with_fields(with_names(table.key.fields, renames)),
        identity=table.identity and names(table.identity),
        omitted=names(table.omitted),
        hashed=names(table.hashed),
        database_types=with_names(table.database_types, renames),
        caveats=with_names(table.caveats, renames),
        column_ids=with_names(table.column_ids, renames),
        column_versions=with_names(table.column_versions, renames),
        dropped_columns=names(table.dropped_columns),
        later_column_names={},
    )
