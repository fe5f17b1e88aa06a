"""Running a pipeline into its sink."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.sink import StoringSink
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.runtime.dead_letters.handler import DeadLetterHandler
from rowtailor.runtime.dead_letters.stores import open_store
from rowtailor.runtime.delivery import Deliverer
from rowtailor.runtime.feed import open_feed
from rowtailor.runtime.progress import SnapshotTracker
from rowtailor.runtime.refill import Refills
from rowtailor.runtime.retry import Backoff, RetryingSink, Side, Stopped
from rowtailor.runtime.watcher import Watcher
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of, sink_context_of
from rowtailor.verify.removal import Remover

log = logging.getLogger(__name__)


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

    def on_tables_set_aside(names: Collection[str]) -> None:
        for watcher in watchers:
            watcher.on_tables_set_aside(names)

    store = open_store(spec, state_dir)
    handler = DeadLetterHandler(spec, store, [watcher.on_dead_letters for watcher in watchers])
    keeps_letters = spec.on_error == "dead_letter"
    unopened_feed = open_feed(
        spec,
        state_dir,
        until_caught_up=until_caught_up,
        # A corrected spec may need metadata of a dead letter that this spec does not read.
        keeps_envelopes=keeps_letters or spec.sink.reads_envelopes,
        shape=handler.shape,
        set_aside=handler.set_aside if keeps_letters else None,
        on_outage=on_outage,
        on_tables_set_aside=on_tables_set_aside,
    )
    open_sink = partial(spec.sink.open, sink_context_of(spec))
    with closing(store), unopened_feed as feed, ExitStack() as resources:
        try:
            sink = RetryingSink(open_sink, Backoff("sink", on_outage), should_stop)
            resources.callback(sink.close)
            sink.retry(partial(sink.sink.attach, feed.source))
            sink.retry(partial(handler.open, feed.source))
            tracker = _track_snapshots(spec, state_dir, watchers)
            remover = resources.enter_context(closing(Remover(spec, state_dir)))
            listeners = [on_delivered, tracker.on_delivered, *(w.on_delivered for w in watchers)]
            listeners.append(remover.on_delivered)
            if isinstance(sink.sink, StoringSink):
                earlier = {table.destination for table in feed.last_worked()}
                refills = Refills(spec, feed.state, sink, sink.sink, earlier)
                feed.watch_tables(refills.on_tables)
                listeners.append(refills.on_delivered)
            with Deliverer(feed, sink, handler, listeners) as deliverer:
                for batch in feed:
                    deliverer.deliver(batch)
                    if should_stop():
                        return
            handler.replay_all_queued(sink)
            while isinstance(sink.sink, StoringSink) and sink.retry(sink.sink.sweep):
                if should_stop():
                    return
            remover.finish()
        except Stopped:
            log.info("Stopped while the sink was away. The next run sends what it has missed.")


def _track_snapshots(
    spec: Spec, state_dir: Path | None, watchers: Sequence[Watcher]
) -> SnapshotTracker:
    options, pipeline = pipeline_of(spec, state_dir)
    unfinished = load_connector(options, pipeline).snapshot_progress()
    return SnapshotTracker(pipeline.state, unfinished, [each.on_snapshot for each in watchers])
