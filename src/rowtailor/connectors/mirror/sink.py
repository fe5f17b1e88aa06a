"""The `table` sink: each batch is one transaction in the mirror."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter

from rowtailor.connectors.event_ids import EventIds
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.hints import FIRSTS, LASTS, Hints, stage_of
from rowtailor.connectors.mirror.ledger import Ledger
from rowtailor.connectors.mirror.mirror import Mirror
from rowtailor.connectors.mirror.mirrors import Mirrors
from rowtailor.connectors.mirror.naming import Misfit, Naming, subject_of
from rowtailor.connectors.mirror.runs import Run
from rowtailor.connectors.sink import Delivery, SinkContext, StoringSink
from rowtailor.diagnostics import EventError
from rowtailor.events.arrays import null_rows
from rowtailor.events.batch import Batch
from rowtailor.events.event import SNAPSHOT, TRUNCATE, Event
from rowtailor.events.protocols import Refusal
from rowtailor.events.table import TableSchema

log = logging.getLogger(__name__)


class TableSink(StoringSink):
    def __init__(
        self, database: Database, naming: Naming, context: SinkContext, adopts: bool
    ) -> None:
        self._database, self._context = database, context
        self._ledger = Ledger(database)
        self._hints = Hints(self._ledger, is_in_order=context.is_in_order)
        self._mirrors = Mirrors(database, self._ledger, naming, context, adopts, self._warn)
        self._announced: set[str] = set()
        """The destinations whose source says when their snapshots begin and end."""
        self._hinted: set[str] = set()
        """The destinations whose snapshot, by their events' own word, is under way."""
        self._warned: set[str] = set()
        self.rewind()

    def prepare(self, deliveries: Sequence[Delivery], delivered: Collection[str] = ()) -> list[str]:
        with self._forgetting_on_failure():
            return [
                *self._mirrors.prepare(deliveries),
                *self._mirrors.missing(deliveries, delivered),
            ]

    def rewind(self) -> None:
        self._event_ids = EventIds(self._context)
        self._ids: dict[int, str] = {}

    def write(self, batch: Batch) -> None:
        if not (events := batch.events):
            self._database.rest()
            return
        self._identify(events)
        for records in batch.records:
            # An update has no document when that was gone before it could be looked up.
            if records.table.connector == "mongodb" and records.rows is not None:
                gone = {records.numbers[row] for row in null_rows(records.after)}
                for number, event in zip(batch.numbers, events, strict=True):
                    if event.envelope and event.table is records.table:
                        event.envelope["after"] = None if number in gone else True
        start = 0
        for index, event in self._hinting(events):
            stage = stage_of(event)
            if stage in FIRSTS or (stage and event.destination not in self._hinted):
                self._write_hinted(events[start:index])
                start = index
                with self._changing(event.table, event) as mirror:
                    self._hints.begin(mirror, event)
                self._hinted.add(event.destination)
            if stage in LASTS:
                self._write_hinted(events[start : index + 1])
                start = index + 1
                self._end_hinted(event)
        self._write_hinted(events[start:])

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        for table in tables:
            with self._forgetting_on_failure():
                self._mirrors.of(table).fit(Run(table))
            with self._changing(table) as mirror:
                mirror.structure.load()
                mirror.structure.layout.is_told_of_snapshots = True
                mirror.begin_snapshot(table, "whole")
            self._announced.add(table.destination)

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        for table in tables:
            with self._changing(table) as mirror:
                mirror.structure.load()
                mirror.end_snapshot()
        self._mirrors.compact()

    def close(self) -> None:
        self._database.close()

    def _identify(self, events: Sequence[Event]) -> None:
        """An event keeps its id when it is written again after an outage or a refusal."""
        keyless = [event for event in events if event.key is None or event.table.key is None]
        self._ids = {id(event): self._event_ids.of(event) for event in keyless}

    def _hinting(self, events: Sequence[Event]) -> list[tuple[int, Event]]:
        return [
            (index, event)
            for index, event in enumerate(events)
            if event.op == SNAPSHOT and event.destination not in self._announced
        ]

    def _write_hinted(self, events: Sequence[Event]) -> None:
        try:
            self._write(events)
        except Refusal as refusal:
            stage = stage_of(refusal.event)
            if stage in LASTS:
                self._end_hinted(refusal.event)
            if stage:
                with self._changing(refusal.event.table) as mirror:
                    self._hints.set_aside(mirror, refusal.event)
            raise

    def _end_hinted(self, event: Event) -> None:
        with self._changing(event.table) as mirror:
            self._hints.end(mirror, event, self._mirrors.in_use)
        self._mirrors.compact()
        self._hinted.discard(event.destination)

    def _write(self, events: Sequence[Event]) -> None:
        """Write all of them, or halve them until the first one that cannot be written is found."""
        if not events:
            return
        try:
            with self._forgetting_on_failure():
                writes = list(filter(None, self._prepare(events)))
                self._mirrors.compact()
                with self._database.transaction():
                    for write in writes:
                        write()
            return
        except Misfit:
            if len(events) == 1:
                raise
        except EventError as error:
            if len(events) == 1:
                raise _refusal(events[0], error) from None
        middle = len(events) // 2
        self._write(events[:middle])
        self._write(events[middle:])

    def _prepare(self, events: Sequence[Event]) -> Iterator[Callable[[], None] | None]:
        size = self._database.longest_run
        for run in _runs_of(events):
            if run[0].table.shape == "message":
                self._warn("A mirror has no place for logical messages, and leaves them out.")
                continue
            for start in range(0, len(run), size):
                yield self._mirrors.of(run[0].table, run[0]).prepare(
                    run[start : start + size], self._ids
                )

    @contextmanager
    def _changing(self, schema: TableSchema, event: Event | None = None) -> Iterator[Mirror]:
        with self._forgetting_on_failure():
            mirror = self._mirrors.of(schema, event)
            with self._database.transaction(changes_tables=True):
                yield mirror

    @contextmanager
    def _forgetting_on_failure(self) -> Iterator[None]:
        """What we know of the tables may have been rolled back."""
        try:
            yield
        except BaseException:
            self._mirrors.forget()
            raise

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)


def _runs_of(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Each table's events in order, parted where its schema changes and around truncates."""
    by_table: dict[str, list[Event]] = defaultdict(list)
    for schema, group in groupby(events, attrgetter("table")):
        by_table[schema.destination].extend(group)
    for of_one_table in by_table.values():
        for _, run in groupby(of_one_table, lambda event: (event.table, event.op == TRUNCATE)):
            yield list(run)


def _refusal(event: Event, error: EventError) -> Refusal:
    return Refusal(event, f"The mirror of {subject_of(event.table)}: {error.message}", error.fix)
