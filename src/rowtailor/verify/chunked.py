"""What the sources of `verify` share whose pipelines run on Debezium's engine."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from rowtailor.capture.missed import is_of_all_rows
from rowtailor.connectors.debezium.chunked import ChunkedConnector
from rowtailor.connectors.debezium.database import CaptureState
from rowtailor.diagnostics import Code, RowtailorError, SpecError
from rowtailor.events.table import TableSchema

Connector = TypeVar("Connector", bound=ChunkedConnector[Any])

POLL_S = 0.05


class ChunkedSource(ABC, Generic[Connector]):
    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        options, pipeline = connector.options, connector.pipeline
        self.has_stream = options.snapshot != "only"
        if self.has_stream and connector.state.offset is None:
            raise RowtailorError(
                "The pipeline has not started yet, or its state is not in"
                f" {pipeline.state.store.place}.",
                "Run `rowtailor run` first, and give the same --state-dir.",
            )
        tables, found = connector.check(to_run=False)
        if errors := [each for each in found if each.is_error and each.code != Code.ROWS_CHANGED]:
            raise SpecError(errors)
        self.schemas: Sequence[TableSchema] = options.as_sent(tables, pipeline.values)

    @abstractmethod
    def has_passed(self, state: CaptureState, point: Any) -> bool:
        """`point` is what the connector's `read_log_end` gives."""

    def read_state(self) -> CaptureState:
        return self.connector.pipeline.state.load(CaptureState) or self.connector.state

    def is_pipeline_running(self) -> bool:
        return self.has_stream and self.connector.pipeline.state.store.is_locked()

    def wait_for_pipeline(self, timeout_s: float) -> bool:
        end, deadline = self.connector.read_log_end(), time.monotonic() + timeout_s
        while self.is_pipeline_running() and time.monotonic() < deadline:
            if self.has_passed(self.read_state(), end):
                return True
            time.sleep(POLL_S)
        return False

    def awaits_snapshot(self, name: str) -> bool:
        state, connector = self.read_state(), self.connector
        is_planned = any(each.table == name and is_of_all_rows(each) for each in state.snapshots)
        is_read = state.snapshotted.get(name) == connector.table_ids[name]
        is_new = connector.options.snapshot != "never" and not is_read
        return is_planned or is_new or name in state.missed
