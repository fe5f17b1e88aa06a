"""Has a sink that keeps rows filled again where it lacks some, or stops the run."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from shlex import quote

from rowtailor.capture.state import REPAIR, PipelineState
from rowtailor.connectors.postgres.key_texts import to_conditions, to_texts
from rowtailor.connectors.sink import Delivery, Loss, StoringSink
from rowtailor.diagnostics import Diagnostic, Outage, RowtailorError, to_count
from rowtailor.events.batch import Batch
from rowtailor.events.event import Row
from rowtailor.events.table import TableSchema
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.runtime.retry import RetryingSink
from rowtailor.spec.model import Spec

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 5
_MOST_NAMED = 5


class Refills:
    def __init__(
        self,
        spec: Spec,
        state: PipelineState,
        retrying: RetryingSink,
        sink: StoringSink,
        delivered: Collection[str],
        progress: int | None,
    ) -> None:
        """`delivered` has the destinations of earlier runs. `progress` is the stored one."""
        self._spec, self._state, self._delivered = spec, state, delivered
        self._retry, self._sink = retrying.retry, sink
        self._deliveries: Sequence[Delivery] = ()
        self._next_poll = time.monotonic() + POLL_INTERVAL_S
        self._asked_before_start = self._asked()
        """A source whose snapshots Debezium takes removes the requests before it shows tables."""
        # The workers of a shared source have no place to store the sink's progress.
        if spec.source and not spec.source.is_shared:
            sink.resume(progress, self._request_rows)
            state.sink_progress = lambda: sink.progress

    def on_tables(self, tables: Sequence[TableSchema]) -> list[str]:
        """Prepare the sink for the source's tables. Gives those that need a snapshot."""
        self._deliveries = deliveries = to_deliveries(self._spec, tables)
        # Preparing may rename or empty tables, which would look like losses afterwards.
        loss = self._retry(partial(self._sink.find_loss, deliveries, is_thorough=True))
        with self._state.storing_sink_progress():
            names = self._retry(partial(self._sink.prepare, deliveries, self._delivered))
        asked, self._asked_before_start = self._asked_before_start, set()
        return [*names, *self._mend(loss, asked)]

    def refusal_of(self, table: TableSchema) -> Diagnostic | None:
        found = self._retry(partial(self._sink.check, to_deliveries(self._spec, [table])))
        return next((each for each in found if each.is_error), None)

    def on_delivered(self, batch: Batch) -> None:
        if time.monotonic() >= self._next_poll:
            loss = None
            with suppress(Outage):  # The next write waits for the sink.
                loss = self._sink.find_loss(self._deliveries, is_thorough=False)
            self._mend(loss)
            self._next_poll = time.monotonic() + POLL_INTERVAL_S

    def _request_rows(self, table: TableSchema, keys: Sequence[Row]) -> bool:
        """A row that comes back into a filter lacks the large values that its update left alone."""
        spec, state = self._spec, self._state
        delivery = next((d for d in self._deliveries if d.table.name == table.name), None)
        if not (delivery and _may_read(delivery, has_rows=table.connector != "postgresql")):
            return False
        request = partial(state.request_snapshot, table.name, table_id=table.table_id)
        columns = list(table.key.fields if table.key else ())
        texts = None if any(map(spec.hiding_in(table.name), columns)) else to_texts(table, keys)
        if texts is None:
            # With a condition, the snapshot removes no row.
            if not any(
                (r.table, r.where) == (table.name, "true") for r in state.snapshot_requests()
            ):
                request(where="true")
        # Asked for by keys, a table that cannot be read by them would be read whole, and swept.
        elif any(map(table.matches, spec.keys)) or not _may_read(delivery, has_rows=True):
            for condition in to_conditions(columns, texts):
                request(where=condition, is_repair=True)
        else:
            request(keys=texts)
        return True

    def _asked(self) -> set[str]:
        """The tables of which a whole snapshot is requested."""
        requests = self._state.snapshot_requests()
        return {each.table for each in requests if each.is_whole}

    def _mend(self, loss: Loss | None, asked_before: Collection[str] = ()) -> list[str]:
        if loss is None:
            return []
        asked = self._asked().union(asked_before)
        # A repair may be for just the rows that differ. If it is not, the loss is found again.
        requests = self._state.snapshot_requests() if loss.has_rows and not loss.is_behind else ()
        repaired = {each.table for each in requests if each.id.startswith(REPAIR)} - asked
        lost = [each for each in loss.deliveries if each.table.name not in asked | repaired]
        if stuck := [each for each in lost if not _may_read(each, has_rows=loss.has_rows)]:
            raise RowtailorError(_describe(loss, stuck), _way_out(stuck))
        if lost:
            log.warning("%s It is filled again.", _describe(loss, lost))
        for each in lost:
            self._state.request_snapshot(each.table.name, table_id=each.table.table_id)
        if repaired.isdisjoint(each.table.name for each in loss.deliveries):
            self._retry(partial(self._sink.forget_loss, loss))
        return [each.table.name for each in lost]


def _may_read(delivery: Delivery, *, has_rows: bool) -> bool:
    """A snapshot removes the rows that the source has lost, which some mirrors are to keep."""
    is_archive = delivery.event_filter.drops_deletes or delivery.table.keeps_removed_rows
    is_wanted = delivery.can_snapshot and "snapshot" in delivery.event_filter.kinds
    return is_wanted and not (has_rows and is_archive)


def _describe(loss: Loss, deliveries: Sequence[Delivery]) -> str:
    names = [each.table.name for each in deliveries]
    subject = to_count(len(names), "table") if names[_MOST_NAMED:] else ", ".join(names)
    if loss.is_behind:
        return f"The mirror lacks changes to {subject}: it was restored, deleted or replaced."
    fate = "restored alone or changed" if loss.has_rows else "emptied or dropped"
    return f"The mirror of {subject} was {fate}, and not by this pipeline."


def _way_out(deliveries: Sequence[Delivery]) -> str:
    if not all(each.can_snapshot for each in deliveries):
        return "Put the mirror back as it was, or run `rowtailor reset` to start afresh."
    names = " ".join(quote(each.table.name) for each in deliveries)
    return (
        f"To make it equal to the source, run `rowtailor resnapshot SPEC {names}`. Or put it back"
        " as it was."
    )
