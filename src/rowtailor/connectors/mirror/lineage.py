"""Which of the source's columns each column of a mirror's table holds, and how they were hidden.

The spec and the source's tables both change between runs, so this is kept in the table's state.
"""

from collections.abc import Collection, Mapping

import msgspec

from rowtailor.connectors.mirror.types import Kind
from rowtailor.events.table import TableSchema

ANY_COLUMN = "*"
"""The origin of a field that a step may have made from any column."""


class ColumnLineage(msgspec.Struct, omit_defaults=True):
    origins: dict[str, list[str]] = {}
    """By the name under which each source column was first seen, the names that it has now."""
    rules: list[str] | None = None
    """The hiding rules under which the stored values were written. None where that is unknown."""
    is_copy: bool = False
    """Whether every stored value is that of its one origin, changed by nothing but `rules`."""
    was_added: bool = False
    """Whether it came later than the table, so that older events lack it."""
    is_left_over: bool = False
    """Whether the events no longer have this field."""
    likely_names: list[str] = []
    """The source columns that appeared as this one went. It may have been renamed to one."""
    retyped_from: Kind | None = None
    """The kind of the values, between making the column text and masking them."""

    @property
    def origin_names(self) -> set[str]:
        return {name for names in self.origins.values() for name in names}


class Lineage(msgspec.Struct, omit_defaults=True):
    tables: list[str] = []
    """The source's table, and the names that it was given since."""
    is_name_exact: bool = False
    """Whether the name is from a catalog. One from an event may have lost letters or its schema."""
    is_name_guessed: bool = False
    has_documents: bool = False
    columns: dict[str, ColumnLineage] = {}
    source_columns: list[str] = []
    """Those that have been seen, delivered or not."""
    renamed_columns: list[str] = []
    """The source's columns whose rename has been followed, by their new names."""
    successors: list[str] = []
    """Tables that had this one's name before it did. Their columns may be left over here."""
    adopted: list[str] = []
    """The columns of a table that was adopted with rows in it."""
    awaits_snapshot: bool = False
    """Whether the spec has hidden values, or stopped hiding them, since the last snapshot."""
    is_refilling: bool = False
    """Whether a snapshot has begun since then. One that began earlier has passed some rows."""
    has_lost_values: bool = False
    """Whether some of those could not be masked in place, so that only a snapshot brings them."""
    needs_compacting: bool = False
    """Whether values were hidden that may still be in the database's free pages."""


def follow_renames(lineage: Lineage, schema: TableSchema) -> None:
    """Take note of the names that a source reports for its table and columns."""
    if not lineage.tables:
        lineage.is_name_exact = bool(schema.database_types)
        lineage.is_name_guessed = schema.is_name_guessed
        lineage.has_documents = schema.connector == "mongodb"
    names = (*lineage.tables, schema.name, *filter(None, [schema.later_name]))
    lineage.tables = list(dict.fromkeys(names))
    present = source_columns_of(schema)
    for current, former in schema.former_column_names.items():
        # Another column may have taken a former name, so what is stored under that name from now
        # on is not this one's.
        is_new = current not in lineage.renamed_columns
        old_names = {name for name in former if is_new or name not in present}
        lineage.renamed_columns += [current] if is_new else []
        for column in lineage.columns.values():
            for first, known in column.origins.items():
                if not old_names.isdisjoint(known):
                    kept = (name for name in known if name in present or name not in old_names)
                    column.origins[first] = sorted({current, *kept})


def source_columns_of(schema: TableSchema) -> set[str]:
    """Those that a shaped schema shows."""
    delivered = (name for names in schema.origins.values() for name in names)
    key = schema.key.fields if schema.key else ()
    return {*delivered, *key, *schema.omitted, *schema.database_types}


def add_origins(column: ColumnLineage, origins: Collection[str]) -> None:
    for origin in origins:
        if origin not in column.origins and origin not in column.origin_names:
            column.origins[origin] = [origin]


def find(columns: Mapping[str, object], name: str, ignores_case: bool) -> str | None:
    """The key that names the same column."""
    if name in columns or not ignores_case:
        return name if name in columns else None
    return next((each for each in columns if each.lower() == name.lower()), None)
