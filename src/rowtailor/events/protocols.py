"""The two ends of a pipeline."""

from collections.abc import Generator, Sequence
from typing import Protocol

from rowtailor.diagnostics import EventError
from rowtailor.events.batch import Batch
from rowtailor.events.event import Event
from rowtailor.events.table import TableSchema


class Refusal(EventError):
    """A sink cannot take this one of a batch's `events`, and never will.

    All events before it are durable, and none after it is written.
    """

    def __init__(self, event: Event, message: str, fix: str = "") -> None:
        super().__init__(message, fix)
        self.event = event


class Source(Protocol):
    def batches(self) -> Generator[Batch, None, None]:
        """Yield batches in order, from the stored position.

        An idle source yields an empty batch several times a second, so that its caller can stop.
        It may wait in that way until its last position is acknowledged.
        After an `Outage`, calling this again repeats whatever was not acknowledged.
        """

    def acknowledge(self, position: object) -> None:
        """Store a batch's position durably. That batch and all earlier ones are delivered.

        After an `Outage`, the caller starts over with `batches`.
        """


class Sink(Protocol):
    def write(self, batch: Batch) -> None:
        """Take a batch. The sink may buffer it, or go on writing it in the background.

        A `flush` comes before any other call but `expect`. A batch may come again after a crash.
        """

    def flush(self) -> None:
        """Make what was written durable.

        Both this and `write` may raise an `Outage`, after which the batch is written again, or a
        `Refusal`.
        """
        return

    def expect(self, batch: Batch) -> None:
        """This batch will probably be written after the `flush` that is due.

        A sink that is writing in the background may encode it meanwhile. It must write none of it,
        and leave any error in it to `write`.
        """
        return

    def attach(self, source: Source) -> None:
        """Receive the source, before the first write.

        A sink that can commit the source's position together with its events arranges that here.
        Its writes are then durable once they are acknowledged.
        """
        return

    def rewind(self) -> None:
        """The source starts again from its stored position."""
        return

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        """Every row of these tables follows. The schemas are the shaped ones.

        The rows come in chunks, between changes to these tables and others. The snapshot goes on
        after a restart without another call, so what the sink notes here must be durable, and
        chunks may come again. A second call means that it starts over from its first row.

        Snapshot rows also come outside any snapshot. They are only some of their table's rows.
        """
        return

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        """A row that no event has written since `begin_snapshot` is no longer in the source.

        After a crash, the last chunks and this call may come again. Without an open snapshot it
        must remove nothing.
        """
        return

    def close(self) -> None: ...
