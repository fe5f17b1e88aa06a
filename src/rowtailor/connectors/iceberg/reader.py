"""Reads Iceberg tables back for `verify`. Records pass through the conversions of a write."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException

from rowtailor.connectors.iceberg.files import read_columns, write_deletes
from rowtailor.connectors.iceberg.header import identifier_of
from rowtailor.connectors.iceberg.index import Found, RowIndex, to_ids
from rowtailor.connectors.iceberg.schemas import arrow_schema_of, to_storable, widest
from rowtailor.connectors.iceberg.sink import IcebergSink
from rowtailor.connectors.iceberg.snapshots import LiveFiles
from rowtailor.connectors.iceberg.texts import from_key_rows, to_key_rows, to_texts
from rowtailor.connectors.iceberg.writer import SHAPING, STALE_UNTIL
from rowtailor.connectors.lake.change_log import DOCUMENT, ChangeLog
from rowtailor.connectors.lake.settings import OWN_COLUMNS
from rowtailor.connectors.mirror.reader import Match, RowHash
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.diagnostics import EventError, Outage
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

_RELOAD_EVERY_S = 60
"""The files of an old snapshot go when it expires."""


class IcebergReader:
    def __init__(self, sink: IcebergSink) -> None:
        self._sink, self._scratch = sink, tempfile.TemporaryDirectory(prefix="rowtailor-")

    def table(self, schema: TableSchema) -> "IcebergTable":
        return IcebergTable(self._sink, schema, Path(self._scratch.name))

    def end_turn(self) -> None:
        """A reader holds no lock."""

    def close(self) -> None:
        self._sink.close()
        self._scratch.cleanup()


class IcebergTable:
    def __init__(self, sink: IcebergSink, schema: TableSchema, scratch: Path) -> None:
        self._sink, self._identifier = sink, identifier_of(schema)
        self._log = ChangeLog(schema, prefers_key=True)
        self._index = RowIndex(scratch / "index", scratch / "deleted")
        self._live: LiveFiles | None = None
        self.wanted, self.left_out = Rows(schema).to_table(""), set[str]()
        self.reload()

    def reload(self) -> None:
        # A staged file is behind the stored position, and not yet in the table.
        self._is_staged = self._sink.has_staged(self._identifier)
        with self._sink.explained():
            table = self._sink.load(self._identifier)
            self._live = LiveFiles(table, self._live) if table else None
            if self._live:
                self._index.follow(self._live)
        self._loaded_at, self._properties = time.monotonic(), table.properties if table else {}
        stored = {each.name: each for each in arrow_schema_of(table)} if table else {}
        self._fields: dict[str, pa.Field] = {}
        """The columns that the table holds, each with a type that fits both sides."""
        for name in self._log.schema.names[: -len(OWN_COLUMNS)]:
            ours = to_storable(self._log.schema.field(name).type)
            if name in stored and (type_ := widest(to_storable(stored[name].type), ours)):
                self._fields[name] = stored[name].with_type(type_)

    @property
    def exists(self) -> bool:
        return self._live is not None and self._fields.keys() >= set(self._log.key)

    @property
    def layout(self) -> object:
        return self._compared

    @property
    def is_in_snapshot(self) -> bool:
        return self._is_staged or bool(self._properties.get(STALE_UNTIL))

    @property
    def lacks_columns(self) -> bool:
        return any(name not in self._fields for name in self._compared)

    def is_masked(self, column: str) -> bool:
        return bool(self._properties.get(SHAPING) == self._sink.shaping)

    # Tables with a key

    def find(
        self, records: RecordBatch, row_hash: RowHash | None, hashes: Sequence[str]
    ) -> tuple[list[SqlRow], list[int]]:
        if time.monotonic() - self._loaded_at > _RELOAD_EVERY_S:
            self.reload()
        found, unequal = self._compare(records)
        return found, [each.number for each in unequal]

    def differences(self, records: RecordBatch) -> list[Match]:
        return self._compare(records)[1]

    def _compare(self, records: RecordBatch) -> tuple[list[SqlRow], list[Match]]:
        """The keys that the table has, and the records that it does not equal."""
        try:
            rows = self._to_rows(records)
        except EventError:
            if len(records) > 1:
                first, second = map(self._compare, _halves(records))
                return first[0] + second[0], first[1] + second[1]
            key = next(iter(self.keys_of(records)), None)
            found = self.existing([key]) if key else []
            return found, [Match(records.numbers[0], key, bool(found), ())]
        keys = rows.select(self._log.key)
        copies, columns = np.zeros(len(rows), int), dict[int, list[str]]()
        for each, places in self._look_up(keys):
            np.add.at(copies, places, 1)
            for name, unequal in self._unequal_values(rows.take(places), each):
                for place in places[unequal].tolist():
                    columns.setdefault(place, []).append(name)
        key_rows = to_key_rows(keys)
        # A key that is there twice differs too, and a repair replaces both of its rows.
        matches = [
            Match(records.numbers[n], key_rows[n], bool(copies[n]), columns.get(n, ()))
            for n in sorted({*np.flatnonzero(copies != 1).tolist(), *columns})
        ]
        return [key_rows[n] for n in np.flatnonzero(copies).tolist()], matches

    def _unequal_values(self, rows: pa.Table, found: Found) -> Iterator[tuple[str, list[int]]]:
        assert self._live is not None
        with self._sink.explained():
            parts = read_columns(self._live.table, found.file, self._held, found.positions)
            stored = self._with_all_columns(pa.concat_tables(parts))
        for name in (each for each in self._compared if not rows[each].equals(stored[each])):
            pairs = zip(self._to_texts(rows, name), self._to_texts(stored, name), strict=True)
            yield name, [place for place, (ours, theirs) in enumerate(pairs) if ours != theirs]

    def keys_of(self, records: RecordBatch) -> set[SqlRow]:
        try:
            return set(to_key_rows(self._as_stored(self._log.keys_of(records))))
        except EventError:
            parts = _halves(records) if len(records) > 1 else ()
            return set[SqlRow]().union(*map(self.keys_of, parts))

    def keys(self, condition: str = "") -> Iterator[list[SqlRow]]:
        return map(to_key_rows, self._scan(self._key_fields) if self.exists else ())

    def existing(self, keys: Sequence[SqlRow]) -> list[SqlRow]:
        places = {place for _, each in self._look_up_rows(keys) for place in each.tolist()}
        return [keys[place] for place in sorted(places)]

    def delete(self, keys: Sequence[SqlRow]) -> None:
        self.reload()
        found = {each.file.file_path: each.positions for each, _ in self._look_up_rows(keys)}
        if self._live is None or not found:
            return None
        self._sink.require_writable(self._live.table)
        with self._sink.explained(), suppress(CommitFailedException):
            deletes = write_deletes(self._live.table, sorted(found.items()))
            return self._live.commit([deletes], [], {})
        raise Outage(f"Another writer has committed to {'.'.join(self._identifier)} first.")

    def _look_up_rows(self, keys: Sequence[SqlRow]) -> list[tuple[Found, np.ndarray]]:
        return self._look_up(from_key_rows(keys, self._key_fields)) if keys and self.exists else []

    def _look_up(self, keys: pa.Table) -> list[tuple[Found, np.ndarray]]:
        """The stored rows of each file, and the place of each one's key among these."""
        ids, places = np.unique(to_ids(keys, is_key=True), return_index=True)
        with self._sink.explained():
            found = self._index.find(ids, self._key_fields) if self.exists else ()
            return [(each, places[each.keys]) for each in found]

    # Tables without a key

    def rows(self) -> Iterator[list[SqlRow]]:
        return (self._whole(self._with_all_columns(each)) for each in self._scan(self._held))

    def as_rows(self, records: RecordBatch) -> Sequence[SqlRow | None]:
        try:
            return self._whole(self._to_rows(records))
        except EventError:
            if len(records) == 1:
                return [None]
            return [row for half in _halves(records) for row in self.as_rows(half)]

    def _whole(self, rows: pa.Table) -> list[SqlRow]:
        columns = (self._to_texts(rows, name) for name in self._compared)
        return list(zip([""] * len(rows), *columns, strict=True))

    # What both have in common

    @property
    def _compared(self) -> list[str]:
        names = self._log.schema.names[: -len(OWN_COLUMNS)]
        return [name for name in names if name not in self.left_out or name in self._log.key]

    @property
    def _held(self) -> list[pa.Field]:
        return list(self._fields.values())

    @property
    def _key_fields(self) -> list[pa.Field]:
        return [self._fields[name] for name in self._log.key]

    def _scan(self, fields: Sequence[pa.Field]) -> Iterator[pa.Table]:
        with self._sink.explained():
            for file in self._live.data if self._live else ():
                assert self._live is not None
                is_live, start = ~self._index.deleted_in(file), 0
                for part in read_columns(self._live.table, file, fields):
                    yield part.filter(is_live[start : start + len(part)])
                    start += len(part)

    def _to_rows(self, records: RecordBatch) -> pa.Table:
        rows = pa.Table.from_batches([self._log.to_arrow(records, 0)])
        return self._as_stored(rows.drop_columns(list(OWN_COLUMNS)))

    def _as_stored(self, rows: pa.Table) -> pa.Table:
        columns = {
            name: rows[name].cast(to_storable(rows[name].type)) for name in rows.schema.names
        }
        held = {
            name: columns[name].cast(f.type) for name, f in self._fields.items() if name in columns
        }
        return pa.table(columns | held)

    def _with_all_columns(self, stored: pa.Table) -> pa.Table:
        for name in (each for each in self._compared if each not in self._fields):
            type_ = to_storable(self._log.schema.field(name).type)
            stored = stored.append_column(name, pa.nulls(len(stored), type_))
        return stored

    def _to_texts(self, rows: pa.Table, name: str) -> list[str]:
        is_document = self._log.is_document and name == DOCUMENT
        return to_texts(rows[name], self.left_out if is_document else None)


def _halves(records: RecordBatch) -> tuple[RecordBatch, RecordBatch]:
    half = len(records) // 2
    return records.take(range(half)), records.take(range(half, len(records)))
