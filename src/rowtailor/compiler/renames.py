"""Events from before a column was renamed, brought to the names that the spec uses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from rowtailor.compiler.flow import Flow
from rowtailor.events.event import Row
from rowtailor.events.table import TableSchema

T = TypeVar("T")
Renames = Mapping[str, str | None]
"""Each column's new name. None removes the column."""


def write_renaming(flow: Flow, renames: Renames) -> None:
    """Rename columns in both images and in the keys. The flow's table has the new names."""

    def rename(image: Row) -> None:
        cells = _with_names(image, renames)
        image.clear()
        image.update(cells)

    for each in (flow.each_image, flow.each_key):
        with each():
            flow.code.line(f"{flow.code.bind(rename)}(image)")


def renamed(table: TableSchema, renames: Renames) -> TableSchema:
    def names(old: frozenset[str]) -> frozenset[str]:
        return frozenset(_with_names(dict.fromkeys(old), renames))

    return replace(
        table.with_columns(_with_names(table.row.fields, renames)),
        key=table.key and table.key.with_fields(_with_names(table.key.fields, renames)),
        identity=table.identity and names(table.identity),
        omitted=names(table.omitted),
        hashed=names(table.hashed),
        database_types=_with_names(table.database_types, renames),
        caveats=_with_names(table.caveats, renames),
        column_ids=_with_names(table.column_ids, renames),
        column_versions=_with_names(table.column_versions, renames),
        dropped_columns=names(table.dropped_columns),
        later_column_names={},
    )


def _with_names(members: Mapping[str, T], renames: Renames) -> dict[str, T]:
    pairs = ((renames.get(name, name), member) for name, member in members.items())
    return {name: member for name, member in pairs if name is not None}
