"""Keeps a mirror's events from being newer than the catalog that the mirror was fitted to.

Older events are no trouble, unless they show a change that was undone before the catalog was read.
"""

import re
from collections.abc import Sequence

from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema

_MODIFIER = re.compile(r"\(.*\)")


class BacklogCheck:
    def __init__(self, watch: CatalogWatch, schemas: Sequence[TableSchema]) -> None:
        self._watch = watch
        self._today = {each.table_id: each for each in schemas}
        self._checked: dict[str, TableSchema] = {}

    def admits(self, batch: Batch) -> bool:
        """False if the tables must be checked again before this batch is delivered."""
        new = [
            each
            for each in batch.records
            if each.table.table_id and self._checked.get(each.table.table_id) is not each.table
        ]
        if new and self._watch.has_changed():
            return False
        for records in new:
            table, table_id = records.table, records.table.table_id or ""
            self._checked[table_id] = table
            if (today := self._today.get(table_id)) and (cause := _misfit(table, today)):
                lsn = to_values(to_struct(records.metadata.field("source")).field("lsn"))[0]
                if self._watch.note_missed(int(table_id.rpartition(".")[2]), cause, lsn or 0):
                    return False
        return True


def _misfit(table: TableSchema, today: TableSchema) -> str | None:
    if table.is_partial or table.is_transformed:
        return None
    names = {ids[0]: name for name, ids in today.column_ids.items()}
    now = {name: names.get(ids[0]) for name, ids in table.column_ids.items()}
    if any(len(ids) > 1 and name in today.row.fields for name, ids in table.column_ids.items()):
        return "has events in which a new column cannot be told from a dropped one"
    old_key, key = (each.key.fields if each.key else () for each in (table, today))
    if set(map(now.get, old_key)) != set(key):
        return "had another key for a while"
    for name, type_ in table.database_types.items():
        if plain_type(type_) != plain_type(today.database_types.get(now.get(name) or "", type_)):
            return f'had another type in "{name}" for a while'
    return None


def plain_type(sql_type: str) -> str:
    """A type without what can change while its values stay as they are."""
    return _MODIFIER.sub("", sql_type).replace("character varying", "text")
