"""Applies staged files to one Iceberg table, each in one commit."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

from rowtailor.connectors.iceberg.files import OWN_PREFIX, write_data, write_deletes
from rowtailor.connectors.iceberg.header import Header
from rowtailor.connectors.iceberg.index import RowIndex
from rowtailor.connectors.iceberg.merge import Merge
from rowtailor.connectors.iceberg.schemas import evolve, to_columns
from rowtailor.connectors.iceberg.snapshots import LiveFiles
from rowtailor.connectors.iceberg.upkeep import compact, expire_snapshots

log = logging.getLogger(__name__)

APPLIED = "rowtailor.applied"
"""The name of the last staged file that the table holds. It is committed with that file's rows."""
SHAPING = "rowtailor.shaping"
"""A digest of the steps that made the rows. It is empty while the table needs a snapshot."""
STALE_UNTIL = "rowtailor.stale-until"
"""During a snapshot: the files up to this sequence number hold rows that it has not written."""


class TableWriter:
    def __init__(self, index_folder: Path, scratch: Path, shaping: str) -> None:
        self._index, self._shaping = RowIndex(index_folder, scratch), shaping
        self._live: LiveFiles | None = None

    def apply(
        self,
        table: Table,
        name: str,
        changes: pa.Table,
        on_lacking: Callable[[Sequence[str]], None],
    ) -> None:
        if table.properties.get(APPLIED) == name:
            return
        header, properties = Header.of(changes.schema), {APPLIED: name}
        is_retyped = header.step == "rows" and evolve(
            table, header, to_columns(header, changes.schema)
        )
        if header.step == "incomplete" or is_retyped:
            properties[SHAPING] = ""
        live, added, removed = self._read(table), list[DataFile](), list[DataFile]()
        if header.step == "rows":
            merge = Merge(table, header, changes, self._index)
            added = self._write(table, merge)
            removed = [*live.data, *live.deletes] if merge.is_truncated else []
            on_lacking(merge.lacking)
        elif header.step == "begin":
            # Without a key, a new row cannot be told from the old one that it replaces.
            removed = [] if header.key else [*live.data, *live.deletes]
            since = str(table.metadata.next_sequence_number() - 1)
            properties |= {STALE_UNTIL: since, SHAPING: self._shaping}
        elif header.step == "end" and table.properties.get(STALE_UNTIL):
            removed = self._stale_files(live, properties)
            properties[STALE_UNTIL] = ""
        live.commit(added, removed, properties)

    def tidy(self, table: Table, keep_snapshots: timedelta) -> None:
        compact(self._read(table), self._index, int(table.properties.get(STALE_UNTIL) or 0))
        expire_snapshots(table, keep_snapshots)

    def _read(self, table: Table) -> LiveFiles:
        self._live = LiveFiles(table, self._live)
        self._index.follow(self._live)
        return self._live

    def _write(self, table: Table, merge: Merge) -> list[DataFile]:
        rows, ids, deleted = merge.run()
        files = [write_data(table, [rows])] if len(rows) else []
        for file in files:
            self._index.add(file, merge.key, ids)
        deleted.sort(key=lambda each: each[0])
        return [*files, write_deletes(table, deleted)] if deleted else files

    def _stale_files(self, live: LiveFiles, properties: dict[str, str]) -> list[DataFile]:
        """A row that the snapshot or a change has written since is in a newer file."""
        until = int(live.table.properties[STALE_UNTIL])
        newer = [
            each.data_file for each in live.entries if (each.file_sequence_number or 0) > until
        ]
        if until and any(not f.file_path.rpartition("/")[2].startswith(OWN_PREFIX) for f in newer):
            name = ".".join(live.table.name())
            log.warning("Another writer has rewritten %s during its snapshot.", name)
            properties[SHAPING] = ""
        paths = {each.file_path for each in newer}
        return [each.data_file for each in live.entries if each.data_file.file_path not in paths]
