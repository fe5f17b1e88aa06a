"""Compares a rewritten table with its mirror while the pipeline runs, and has it repaired.

Where that fails, or many rows differ, the table is read again instead.
"""

import logging
import threading
import time
from pathlib import Path

from rowtailor.capture.comparisons import ComparisonRequest, comparison_files, read_comparison
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import RowtailorError, to_count
from rowtailor.events.batch import Batch
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of
from rowtailor.steps.custom import CustomStep
from rowtailor.steps.java import engine_steps
from rowtailor.verify.report import TableReport
from rowtailor.verify.run import verify_tables

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.5
_WAIT_S = 600
_MOST_REPAIRED = 0.1
"""For a larger share of the rows, a snapshot is quicker than reading each by its key."""


def can_compare(spec: Spec) -> bool:
    """It takes a second thread. DuckDB's file and the user's own code are for one at a time."""
    if spec.sinks or getattr(spec.source, "snapshot", None) == "only":
        return False
    is_custom = any(engine_steps(spec.steps())) or any(
        isinstance(s, CustomStep) for s in spec.transforms
    )
    return (
        isinstance(spec.sink, TableSinkOptions) and spec.sink.dialect != "duckdb" and not is_custom
    )


class Comparer:
    def __init__(self, spec: Spec, state_dir: Path | None) -> None:
        self._spec, self._state_dir = spec, state_dir
        self._state = pipeline_of(spec, state_dir)[1].state
        self._thread: threading.Thread | None = None
        self._failure: RowtailorError | None = None
        self._next_poll, self._is_closed = 0.0, False

    def on_delivered(self, batch: Batch) -> None:
        if self._failure:
            raise self._failure
        if time.monotonic() < self._next_poll or (self._thread and self._thread.is_alive()):
            return
        self._next_poll = time.monotonic() + _POLL_INTERVAL_S
        if files := comparison_files(self._state):
            self._thread = threading.Thread(target=self._run, args=[files], daemon=True)
            self._thread.start()

    def close(self) -> None:
        """The next run takes up what is unfinished."""
        self._is_closed = True

    def _run(self, files: list[str]) -> None:
        try:
            for file in files:
                request = read_comparison(self._state, file)
                is_equal = request is None or self._make_equal(request)
                if self._is_closed:
                    return
                if request and not is_equal:
                    self._state.request_snapshot(request.table, table_id=request.table_id)
                self._state.store.remove([file])
        except RowtailorError as failure:
            self._failure = failure

    def _make_equal(self, request: ComparisonRequest) -> bool:
        """Gives whether the mirror is equal once the pipeline has done the requested repairs."""
        table = request.table
        try:
            if not can_compare(self._spec):  # The spec has changed since the request.
                return False
            report = self._verify(table, repairs=False)
            if report.pending or 0 < report.differences <= report.rows * _MOST_REPAIRED:
                report = self._verify(table, repairs=True)
            found = load_connector(*pipeline_of(self._spec, self._state_dir)).discover()
            if (table, request.table_id) not in ((each.name, each.table_id) for each in found):
                return False  # Another table has taken its name, and was compared in its place.
        except Exception as error:
            cause = error.message if isinstance(error, RowtailorError) else type(error).__name__
            log.info("%s cannot be compared, so it is read again: %s", table, cause)
            return False
        is_equal = report.to_repair == report.differences and not (
            report.pending or report.left_out
        )
        outcome = "" if is_equal else " It is read again."
        rows = to_count(report.differences, "row")
        log.info("The mirror of %s differs in %s.%s", table, rows, outcome)
        return is_equal

    def _verify(self, table: str, *, repairs: bool) -> TableReport:
        (report,) = verify_tables(
            self._spec, self._state_dir, [table], repairs=repairs, wait_s=_WAIT_S
        )
        return report
