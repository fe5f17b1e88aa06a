"""What a run tells the terminal, the metrics and the report."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.runtime.dead_letters.record import DeadLetter
from rowtailor.runtime.progress import SnapshotSummary
from rowtailor.runtime.retry import Side


class Watcher:
    """A subclass overrides what it wants to hear of."""

    def on_alive(self) -> None:
        """The run has come round its loop, or round one in which it waits."""

    def on_read(self, batch: Batch) -> None:
        """The source has given this batch. It is not shaped yet."""

    def on_behind(self, read_until_s: float | None) -> None:
        """See `Pipeline.on_behind`."""

    def on_acknowledged(self, position: object) -> None:
        """This position is stored, and every sink shows what came before it."""

    def on_delivered(self, batch: Batch) -> None:
        """The sinks have taken the batch. One that gathers many may not show it yet."""

    def on_outage(self, side: Side, outage: Outage | None) -> None:
        """None says that the side is back."""

    def on_standby(self, is_waiting: bool) -> None:
        """Whether it waits for another process, which runs the pipeline."""

    def on_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        """These are stored."""

    def on_tables_set_aside(self, names: Collection[str]) -> None:
        """These are all the tables that cannot be captured now."""

    def on_sink_times(self, seconds: Mapping[str, float], slowest: str) -> None:
        """The time spent on each of several sinks since the last call, and the slowest of late."""

    def on_snapshot(self, summary: SnapshotSummary | None) -> None:
        """None says that all snapshots are done."""


def to_one(watchers: Sequence[Watcher]) -> Watcher:
    """A watcher that passes all that it hears on to these."""

    def tell(name: str, *news: object) -> None:
        for watcher in watchers:
            getattr(watcher, name)(*news)

    one = Watcher()
    vars(one).update({name: partial(tell, name) for name in vars(Watcher) if name[:3] == "on_"})
    return one
