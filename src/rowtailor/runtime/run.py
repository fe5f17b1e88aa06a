"""Running a pipeline into its sinks."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import get_args

from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.sink import BufferingSink, StoringSink
from rowtailor.diagnostics import EventError, RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.runtime.buffering import TwoPhaseCommit
from rowtailor.runtime.dead_letters.handler import DeadLetterHandler
from rowtailor.runtime.dead_letters.stores import open_store
from rowtailor.runtime.delivery import Deliverer, Listener, OpenSink
from rowtailor.runtime.feed import Feed, open_feed
from rowtailor.runtime.outputs import Output
from rowtailor.runtime.progress import SnapshotTracker
from rowtailor.runtime.refill import Refills
from rowtailor.runtime.retry import Backoff, RetryingSink, Side, Stopped
from rowtailor.runtime.sink_times import SinkTimes
from rowtailor.runtime.standby import Locking, take_turns
from rowtailor.runtime.watcher import Watcher, to_one
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of, sink_context_of
from rowtailor.verify.comparer import Comparer, can_compare
from rowtailor.verify.removal import Remover

log = logging.getLogger(__name__)


def run_pipeline(
    spec: Spec,
    state_dir: Path | None = None,
    *,
    until_caught_up: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    on_delivered: Listener = lambda batch: None,
    watchers: Sequence[Watcher] = (),
    standby: bool = False,
) -> None:
    """With `standby`, it waits whenever another process runs the pipeline."""
    if standby and spec.source and spec.source.is_shared:
        message = "The workers of a Kafka source share the work, and take over from each other."
        raise RowtailorError(message, "Start each of them without --standby.")

    watcher, waits_at_start = to_one(watchers), not until_caught_up

    def is_stopped() -> bool:
        watcher.on_alive()  # Every loop of a run asks this.
        return should_stop()

    def run_once() -> None:
        run = _Run(spec, state_dir, is_stopped, watcher, waits_at_start)
        locking = Locking(standby, waits_at_start, is_stopped, watcher.on_outage, run.on_standby)
        _run_while_locked(run, spec, state_dir, locking, on_delivered, until_caught_up)

    take_turns(run_once, is_standby=standby)


def _run_while_locked(
    run: "_Run",
    spec: Spec,
    state_dir: Path | None,
    locking: Locking,
    on_delivered: Listener,
    until_caught_up: bool,
) -> None:
    keeps_letters = spec.on_error == "dead_letter"
    unopened_feed = open_feed(
        spec,
        state_dir,
        until_caught_up=until_caught_up,
        # A corrected spec may need metadata of a dead letter that this spec does not read.
        keeps_envelopes=keeps_letters,
        records_sinks=True,
        has_comparer=can_compare(spec),
        set_aside=run.set_aside if keeps_letters else None,
        watcher=run.watcher,
        locking=locking,
    )
    # A store of dead letters may be a part of the source's transaction, and so must outlast it.
    with run.stores, unopened_feed as feed, run.resources:
        try:
            for output in feed.outputs:
                run.open(output, feed)
            if run.deliver(feed, on_delivered):
                run.finish()
        except Stopped:
            log.info("Stopped while the sink was away. The next run sends what it has missed.")


class _Run:
    def __init__(
        self,
        spec: Spec,
        state_dir: Path | None,
        should_stop: Callable[[], bool],
        watcher: Watcher,
        waits_at_start: bool,
    ) -> None:
        self._spec, self._state_dir = spec, state_dir
        self._should_stop, self.watcher, self._waits_at_start = should_stop, watcher, waits_at_start
        self._options, self._pipeline = pipeline_of(spec, state_dir)
        self.stores, self.resources = ExitStack(), ExitStack()
        self._sinks: list[OpenSink] = []
        self._removers: list[Remover] = []
        state = None if self._options.is_shared else self._pipeline.state
        self._times = SinkTimes(state, [watcher.on_sink_times])

    def on_standby(self, is_waiting: bool) -> None:
        self.watcher.on_standby(is_waiting)
        for side in get_args(Side) if is_waiting else ():  # They are the other process's concern.
            self.watcher.on_outage(side, None)

    def set_aside(self, place: str, content: bytes, error: EventError) -> None:
        """A record that cannot be read is for no sink in particular, so the first keeps it."""
        self._sinks[0].dead_letters.set_aside(place, content, error)

    def open(self, output: Output, feed: Feed) -> None:
        spec, state_dir = output.spec, self._state_dir
        store = self.stores.enter_context(closing(open_store(spec, state_dir)))
        on_letters = [self.watcher.on_dead_letters]
        handler = DeadLetterHandler(spec, store, on_letters, output.shaper.known)
        output.shape, handler.around_replay = handler.shape, output.state.storing_sink_progress
        with output.named(), self._times.waiting_for(spec.sink_name):
            backoff = Backoff("sink", self.watcher.on_outage, spec.sink_name)
            open_sink = partial(spec.sink.open, sink_context_of(spec, output.state))
            sink = RetryingSink(
                open_sink, backoff, self._should_stop_waiting, waits_at_start=self._waits_at_start
            )
            self.resources.callback(sink.close)
            if not feed.outputs[1:]:  # A position that one sink commits would leave others behind.
                sink.retry(partial(sink.sink.attach, feed.source))
            sink.retry(partial(handler.open, feed.source))
            remover = self.resources.enter_context(closing(Remover(spec, state_dir)))
            listeners: list[Listener] = [remover.on_delivered]
            progress = None if self._options.is_shared else output.state.stored_sink_progress()
            two_phase = None
            # The workers of a shared source have no place to store the progress.
            if isinstance(sink.sink, BufferingSink) and not self._options.is_shared:
                two_phase = TwoPhaseCommit(sink, sink.sink, output.state, progress)
            if isinstance(sink.sink, StoringSink):
                earlier = {table.destination for table in output.last_worked()}
                refills = Refills(spec, output.state, sink, sink.sink, earlier, progress)
                output.refusal_of = refills.refusal_of
                output.watch_tables(refills.on_tables)
                listeners.append(refills.on_delivered)
        self._sinks.append(OpenSink(output, sink, handler, listeners, two_phase))
        self._removers.append(remover)

    def deliver(self, feed: Feed, on_delivered: Callable[[Batch], None]) -> bool:
        """Gives False if it was asked to stop."""
        unfinished = load_connector(self._options, self._pipeline).snapshot_progress()
        on_snapshot = [self.watcher.on_snapshot]
        tracker = SnapshotTracker(self._pipeline.state, unfinished, on_snapshot)
        listeners = [on_delivered, tracker.on_delivered, self.watcher.on_delivered]
        comparer = self.resources.enter_context(closing(Comparer(self._spec, self._state_dir)))
        listeners.append(comparer.on_delivered)
        on_acknowledged = self.watcher.on_acknowledged
        with Deliverer(feed, self._sinks, self._times, listeners, on_acknowledged) as deliverer:
            for shaped in feed.shaped:
                deliverer.deliver(shaped)
                if self._should_stop():
                    return False
        return True

    def finish(self) -> None:
        """Do what would otherwise wait for the next batches."""
        for each, remover in zip(self._sinks, self._removers, strict=True):
            sink = each.sink
            with each.output.named(), each.flushing():
                each.dead_letters.replay_all_queued(sink)
                while isinstance(sink.sink, StoringSink) and sink.retry(sink.sink.sweep):
                    if self._should_stop():
                        return
                remover.finish()

    def _should_stop_waiting(self) -> bool:
        self._times.count()
        self._pipeline.state.store.require_lock()
        return self._should_stop()
