"""Works out what a table's changes come to: the rows to add, and the stored rows to delete."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import Table

from rowtailor.connectors.iceberg.files import read_columns
from rowtailor.connectors.iceberg.header import IS_MOVED, KEY_TEXT, Header
from rowtailor.connectors.iceberg.index import Found, RowIndex, to_ids
from rowtailor.connectors.iceberg.schemas import arrow_schema_of, to_storable
from rowtailor.events.event import DELETE, TRUNCATE


class Merged(NamedTuple):
    rows: pa.Table
    ids: np.ndarray
    deleted: list[tuple[str, np.ndarray]]
    """Each data file's path, with positions in it."""


class Merge:
    def __init__(self, table: Table, header: Header, changes: pa.Table, index: RowIndex) -> None:
        truncates = np.flatnonzero(_is_op(changes, TRUNCATE))
        self.is_truncated = len(truncates) > 0
        self._changes = changes = changes[truncates[-1] + 1 :] if self.is_truncated else changes
        self._table, self._index, self._has_key = table, index, bool(header.key)
        schema = arrow_schema_of(table)
        columns = [_to_column(changes, header, field) for field in schema]
        self._rows = pa.table(columns, schema=schema)
        self.key = [schema.field(name) for name in header.key or header.columns]
        keys = self._rows.select([field.name for field in self.key])
        self._ids = to_ids(keys, is_key=self._has_key)
        self._is_delete = _is_op(changes, DELETE)
        self.lacking: list[str] = []
        """The keys of rows that came with unavailable values which the table did not have."""

    def run(self) -> Merged:
        return self._by_key() if self._has_key else self._by_count()

    def _find(self, ids: np.ndarray) -> list[Found]:
        return [] if self.is_truncated else list(self._index.find(ids, self.key))

    def _by_key(self) -> Merged:
        """Only each key's last change counts."""
        distinct, from_end, keys = np.unique(self._ids[::-1], True, True)
        last = len(self._ids) - 1 - from_end
        kept, found = np.sort(last[~self._is_delete[last]]), self._find(distinct)
        rows = self._rows if len(kept) == len(self._rows) else self._rows.take(kept)
        if self._changes[KEY_TEXT].null_count < len(self._changes):
            rows = self._fill_in(rows, kept, keys[::-1], found)
        return Merged(rows, self._ids[kept], [(f.file.file_path, f.positions) for f in found])

    def _by_count(self) -> Merged:
        """Without a key, a delete removes one of the rows that equal it."""
        added: dict[bytes, list[int]] = defaultdict(list)
        removed = Counter[bytes]()
        for row, id_ in enumerate(self._ids.tolist()):
            if not self._is_delete[row]:
                added[id_].append(row)
            elif added[id_]:
                added[id_].pop()
            else:
                removed[id_] += 1
        ids, deleted = np.sort(np.array(list(removed), self._ids.dtype)), []
        left = [removed[each] for each in ids.tolist()]
        for found in self._find(ids):
            positions = []
            for position, key in zip(found.positions, found.keys, strict=True):
                if left[key]:
                    left[key] -= 1
                    positions.append(position)
            deleted += [(found.file.file_path, np.array(positions))] if positions else []
        kept = np.array(sorted(row for rows in added.values() for row in rows), np.int64)
        return Merged(self._rows.take(kept), self._ids[kept], deleted)

    def _fill_in(
        self, rows: pa.Table, kept: np.ndarray, keys: np.ndarray, found: Sequence[Found]
    ) -> pa.Table:
        """Give each unavailable value the one that its row had before."""
        sources, stored_keys = self._trace(keys), {k for f in found for k in f.keys.tolist()}
        partial = np.flatnonzero(self._changes[KEY_TEXT].take(kept).is_valid())
        wanted: dict[str, dict[int, int]] = defaultdict(dict)
        for place in partial.tolist():
            for name, source in sources[int(kept[place])].items():
                if source is not None and (source >= 0 or ~source in stored_keys):
                    wanted[name][place] = source
                else:
                    self.lacking.append(self._changes[KEY_TEXT][kept[place]].as_py())
        for name, by_place in wanted.items():
            field = rows.schema.field(name)
            stored, places = self._read({~s for s in by_place.values() if s < 0}, field, found)
            indices = kept.copy()
            for place, source in by_place.items():
                indices[place] = source if source >= 0 else len(self._rows) + places[~source]
            values = pa.chunked_array([*self._rows[name].chunks, *stored], field.type)
            rows = rows.set_column(rows.schema.get_field_index(name), field, values.take(indices))
        return rows

    def _trace(self, keys: np.ndarray) -> dict[int, dict[str, int | None]]:
        """For each unavailable value: the change that has it, or `~key` for the stored row."""
        order = np.argsort(keys, kind="stable")
        previous = np.full(len(keys), -1)
        previous[order[1:]] = np.where(keys[order[1:]] == keys[order[:-1]], order[:-1], -1)
        partial = np.flatnonzero(self._changes[KEY_TEXT].is_valid())
        names, are_moved = (self._changes[n].take(partial) for n in ("_unavailable", IS_MOVED))
        sources: dict[int, dict[str, int | None]] = {}
        for row, lacks, is_moved in zip(
            partial.tolist(), names.to_pylist(), are_moved.to_pylist(), strict=True
        ):
            holder = row - 1 if is_moved and row else row
            before = int(previous[holder])
            if before >= 0 and self._is_delete[before]:
                sources[row] = dict.fromkeys(lacks)
            else:
                source = before if before >= 0 else ~int(keys[holder])
                sources[row] = {name: sources.get(before, {}).get(name, source) for name in lacks}
        return sources

    def _read(
        self, keys: set[int], field: pa.Field, found: Sequence[Found]
    ) -> tuple[list[pa.Array], dict[int, int]]:
        """A column's stored values for these keys, and the place of each key among them."""
        chunks, order = list[pa.Array](), list[int]()
        for each in found:
            if (is_wanted := np.isin(each.keys, list(keys))).any():
                parts = read_columns(self._table, each.file, [field], each.positions[is_wanted])
                chunks += (chunk for part in parts for chunk in part[0].chunks)
                order += each.keys[is_wanted].tolist()
        return chunks, {key: place for place, key in enumerate(order)}


def _is_op(changes: pa.Table, op: str) -> np.ndarray:
    return np.asarray(pc.equal(changes["_op"], op), bool)


def _to_column(changes: pa.Table, header: Header, field: pa.Field) -> pa.ChunkedArray:
    if field.name not in header.columns:
        return pa.nulls(len(changes), field.type)
    column = changes[field.name]
    return column.cast(to_storable(column.type)).cast(field.type)
