"""Running a pipeline into its sink."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from rowtailor.connectors.sink import StoringSink
from rowtailor.diagnostics import Outage
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.runtime.dead_letters.boxes import open_box
from rowtailor.runtime.dead_letters.desk import Desk
from rowtailor.runtime.dead_letters.letter import DeadLetter
from rowtailor.runtime.feed import Feed, open_feed
from rowtailor.runtime.outages import Backoff, PatientSink, Side, Stopped
from rowtailor.spec import Spec
from rowtailor.spec.pipeline import sink_context_of

log = logging.getLogger(__name__)


class Watcher(Protocol):
    def on_delivered(self, batch: Batch) -> None: ...

    def on_outage(self, side: Side, outage: Outage | None) -> None: ...

    def on_dead_letters(self, letters: Sequence[DeadLetter]) -> None: ...


def run_pipeline(
    spec: Spec,
    state_dir: Path | None = None,
    *,
    until_caught_up: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    on_delivered: Callable[[Batch], None] = lambda batch: None,
    watchers: Sequence[Watcher] = (),
) -> None:
    def on_outage(side: Side, outage: Outage | None) -> None:
        for watcher in watchers:
            watcher.on_outage(side, outage)

    box = open_box(spec, state_dir)
    desk = Desk(spec, box, [watcher.on_dead_letters for watcher in watchers])
    keeps_letters = spec.on_error == "dead_letter"
    unopened_feed = open_feed(
        spec,
        state_dir,
        until_caught_up=until_caught_up,
        # A mended spec may read metadata of a dead letter that this one does not.
        keeps_envelopes=keeps_letters or spec.sink.reads_envelopes,
        takes_bundles=spec.sink.takes_bundles,
        shape=desk.shape,
        set_aside=desk.set_aside if keeps_letters else None,
        on_outage=on_outage,
    )
    open_sink = partial(spec.sink.open, sink_context_of(spec))
    with closing(box), unopened_feed as feed, ExitStack() as resources:
        try:
            sink = PatientSink(open_sink, Backoff("sink", on_outage), should_stop)
            resources.callback(sink.close)
            sink.insist(partial(sink.sink.attach, feed.source))
            sink.insist(partial(desk.open, feed.source))
            if isinstance(sink.sink, StoringSink):
                earlier = {table.destination for table in feed.last_worked()}
                feed.watch_tables(partial(_prepare, spec, sink, sink.sink, earlier))
            for batch in feed:
                delivered = _deliver(batch, feed, desk, sink)
                for tell in (on_delivered, *(watcher.on_delivered for watcher in watchers)):
                    tell(delivered)
                if should_stop():
                    return
            desk.replay_all_queued(sink)
        except Stopped:
            log.info("Stopped while the sink was away. The next run sends what it has missed.")


def _prepare(
    spec: Spec,
    patient: PatientSink,
    sink: StoringSink,
    earlier: set[str],
    tables: Sequence[TableSchema],
) -> list[str]:
    return patient.insist(partial(sink.prepare, to_deliveries(spec, tables), earlier))


def _deliver(batch: Batch, feed: Feed, desk: Desk, sink: PatientSink) -> Batch:
    """Write, then acknowledge. Gives what the sink has taken for good."""
    if batch.is_rewound:
        sink.sink.rewind()
    if batch.snapshots_begun:
        desk.begin_snapshot(batch.snapshots_begun)
        sink.begin_snapshot(batch.snapshots_begun)
    written = desk.write(batch.events, sink)
    if batch.snapshots_ended:
        sink.end_snapshot(batch.snapshots_ended)
    if not feed.acknowledge(batch):
        return Batch([])
    if replayed := desk.replay_queued(sink):
        written = [*written, *replayed]
    return batch if written is batch.events else replace(batch, events=written)
