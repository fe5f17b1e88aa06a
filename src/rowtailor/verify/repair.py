"""Asks the pipeline to repair a table. Only the pipeline writes to the mirror."""

from collections.abc import Sequence

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.mirror.values import SqlRow
from rowtailor.verify.pair import Pair
from rowtailor.verify.removal_requests import request_removal
from rowtailor.verify.report import TableReport
from rowtailor.verify.source import Key


class Repairs:
    def __init__(self, pair: Pair, report: TableReport, state: PipelineState) -> None:
        self._pair, self._report, self._state = pair, report, state
        self._needs_snapshot = False

    def send(self, *, missing: Sequence[Key], different: Sequence[Key]) -> None:
        keys = [] if self._pair.drops("insert") else list(missing)
        keys += [] if self._pair.drops("update") else different
        if not self._pair.mirror.exists:
            self.send_all(len(missing))
        elif keys and self._can_send():
            self._pair.source.request_snapshot(keys)
            self._report.to_repair += len(keys)

    def send_all(self, differences: int) -> None:
        pair = self._pair
        exists = pair.mirror.exists
        if exists and pair.may_keep_rows:
            self._report.note("It is not repaired: a snapshot would remove the rows that it keeps.")
        elif exists and (pair.drops("insert") or pair.drops("update")):
            self._report.note("It is not repaired: a snapshot would bring what was dropped.")
        elif self._can_send():
            self._needs_snapshot = True
            self._report.to_repair += differences

    def remove(self, keys: Sequence[SqlRow]) -> None:
        if self._pair.has_unmasked_keys:
            self._report.note("No row is removed before the pipeline has masked the mirror's keys.")
        elif not self._pair.drops("update"):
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
