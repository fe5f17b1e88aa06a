"""Asks the pipeline to repair a table. Only the pipeline writes to the mirror."""

from collections.abc import Sequence

from rowtailor.capture.state import StateDirectory
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.verify.pair import Pair
from rowtailor.verify.removal_requests import request_removal
from rowtailor.verify.report import TableReport
from rowtailor.verify.source import Key


class Repairs:
    def __init__(self, pair: Pair, report: TableReport, state: StateDirectory) -> None:
        self._pair, self._report, self._state = pair, report, state
        self._needs_snapshot = False

    def send(self, keys: Sequence[Key]) -> None:
        if self._pair.mirror.structure is None:
            self.send_all(len(keys))
        elif self._can_send():
            self._pair.source.request_snapshot(keys)
            self._report.to_repair += len(keys)

    def send_all(self, differences: int) -> None:
        if self._pair.may_keep_rows and self._pair.mirror.structure is not None:
            self._report.note("It is not repaired: a snapshot would remove the rows that it keeps.")
        elif self._can_send():
            self._needs_snapshot = True
            self._report.to_repair += differences

    def remove(self, keys: Sequence[SqlRow]) -> None:
        if self._pair.has_unmasked_keys:
            self._report.note("No row is removed before the pipeline has masked the mirror's keys.")
        else:
            request_removal(self._state, self._report.table, self._pair.mirror.wanted.key, keys)
            self._report.to_repair += len(keys)

    def finish(self) -> None:
        """A snapshot is asked for last, since no row can be judged while one is under way."""
        if self._needs_snapshot:
            self._pair.source.request_snapshot()

    def _can_send(self) -> bool:
        if not self._pair.shaping.delivers_snapshots:
            self._report.note("No row can be sent again, since a Keep step drops snapshot rows.")
        return self._pair.shaping.delivers_snapshots
