"""Compares events with the watch's picture of the catalog.

A mirror's events may not be newer than the catalog that the mirror was fitted to. Older events are
no trouble, unless they show a change that was undone before the catalog was read.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.events.arrays import to_struct, to_values
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import Json
from rowtailor.events.table import TableSchema

_MODIFIER = re.compile(r"\(.*\)")
_ENUM = "io.debezium.data.Enum"


class BacklogCheck:
    def __init__(self, watch: CatalogWatch, schemas: Sequence[TableSchema]) -> None:
        self._watch = watch
        self._today = {each.table_id: each for each in schemas}
        self._checked: dict[str, TableSchema] = {}
        self._oids = {table.name: oid for oid, table in watch.now.tables.items()}
        self._labels: dict[int, set[str]] = defaultdict(set)

    def note_labels(self, batch: Batch) -> None:
        """An enum's label may have been added, written and renamed between two pictures."""
        for records in batch.records:
            table = records.table
            for name, type_ in table.row.fields.items() if table.name in self._oids else ():
                if (type_.items or type_).name == _ENUM:
                    oid, values = self._oids[table.name], to_struct(records.after).field(name)
                    for label in _labels_in(to_values(values)) - self._labels[oid]:
                        if self._watch.note_label(oid, label, max(_lsns_of(records))):
                            self._labels[oid].add(label)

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
                lsn = _lsns_of(records)[0]
                if self._watch.note_missed(int(table_id.rpartition(".")[2]), cause, lsn):
                    return False
        return True


def _lsns_of(records: RecordBatch) -> list[int]:
    return [lsn or 0 for lsn in to_values(to_struct(records.metadata.field("source")).field("lsn"))]


def _labels_in(values: Sequence[Json]) -> set[str]:
    labels = {each for each in values if type(each) is str}
    return labels.union(*(_labels_in(each) for each in values if type(each) is list))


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
