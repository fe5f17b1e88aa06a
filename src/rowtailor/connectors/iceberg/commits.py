"""Remembers each table's last commit with the state, so that a restored table shows as such."""

import msgspec
from pyiceberg.table import Table

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.iceberg.writer import APPLIED

_FILE, _VERSION = "iceberg-commits.json", 1


class _Stored(msgspec.Struct):
    version: int
    applied: dict[str, str]
    """For each table's UUID: the last staged file that it took."""


class LastCommits:
    """After a crash it may lag behind the tables, but it is never ahead of them."""

    def __init__(self, state: PipelineState) -> None:
        self._state, self._file = state, state.sink_file(_FILE)
        stored = state.read_file(self._file, _Stored, _VERSION)
        self._applied, self._is_saved = stored.applied if stored else {}, True

    def is_behind(self, table: Table) -> bool:
        last = self._applied.get(str(table.metadata.table_uuid), "")
        return bool(table.properties.get(APPLIED, "") < last)

    def note(self, table: Table) -> None:
        self._applied[str(table.metadata.table_uuid)] = table.properties.get(APPLIED, "")
        self._is_saved = False

    def save(self) -> None:
        if not self._is_saved:
            content = msgspec.json.encode(_Stored(_VERSION, self._applied))
            self._state.write_file(self._file, content)
            self._is_saved = True
