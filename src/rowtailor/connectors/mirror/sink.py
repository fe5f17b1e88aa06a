"""The `table` sink: each batch is one transaction in the mirror."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, repeat
from typing import NoReturn

from rowtailor.connectors.event_ids import EventIds
from rowtailor.connectors.mirror.database import Database
from rowtailor.connectors.mirror.key_changes import TooLarge
from rowtailor.connectors.mirror.metadata import MARKS, TABLES
from rowtailor.connectors.mirror.naming import MirrorError, subject_of
from rowtailor.connectors.mirror.offsets import MirrorOffsets
from rowtailor.connectors.mirror.progress import Progress
from rowtailor.connectors.mirror.registry import TableRegistry
from rowtailor.connectors.mirror.routes import Routes
from rowtailor.connectors.mirror.row_ids import events_with_ids, with_ids
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.snapshots import FIRSTS, LASTS, InferredSnapshots, stages_of
from rowtailor.connectors.mirror.stamps import Pass
from rowtailor.connectors.mirror.writer import TableWriter
from rowtailor.connectors.sink import (
    Delivery,
    Loss,
    RequestRows,
    SharedSource,
    SinkContext,
    StoringSink,
)
from rowtailor.diagnostics import Diagnostic, EventError, Outage, RowtailorError
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import SNAPSHOT, TRUNCATE
from rowtailor.events.protocols import Refusal, Source
from rowtailor.events.table import TableSchema

_FEWEST_PLAIN_INSERTS = 100
"""A plain insert is quicker than an upsert, but costs a second transaction if a row is there."""
_LONGEST_PAUSE = 256
_TABLES_PER_TRANSACTION = 20
"""Fewer commits are quicker, but PostgreSQL has room for only so many locks."""
_SWEEP_S = 0.2
"""Changes wait for so long, and then have as long to themselves."""
_NO_BATCH = Batch([])


class TableSink(StoringSink):
    """A span is a range of the current batch's records, in commit order."""

    def __init__(self, database: Database, registry: TableRegistry, context: SinkContext) -> None:
        self._database, self._registry, self._context = database, registry, context
        self._inferred = InferredSnapshots(registry.metadata, is_in_order=context.is_in_order)
        self._in_inferred_snapshot: set[str] = set()
        """The destinations whose further snapshot rows change nothing in the table's state."""
        self._read_with_last_batch: set[str] = set()
        """The source's tables whose snapshots that batch has finished."""
        self._unflushed: tuple[range, bool] | None = None
        """The span that the database is committing, and whether that is its first attempt."""
        self._upserts_left = self._pause = 0
        """After a failure, so many large batches try no plain insert. More failures add more."""
        self._unreported: RowtailorError | None = None
        self._unswept: dict[str, TableWriter] = {}
        """By destination. They outlast the registry's writers, which any failure drops."""
        self._sweep_at = 0.0
        self._progress = Progress(database, registry.metadata, context)
        self._routes = Routes(database, registry, registry.naming, context)
        self._deliveries: Sequence[Delivery] = ()
        self._has_failed = False
        self.rewind()

    @property
    def progress(self) -> int | None:
        return self._progress.number

    def resume(self, progress: int | None, request_rows: RequestRows) -> None:
        if self._context.is_in_order:
            self._progress.resume(progress)
        else:
            self._progress.share(starts_afresh=False)
        self._registry.request_rows = request_rows

    def attach(self, source: Source) -> None:
        if isinstance(source, SharedSource):
            offsets = MirrorOffsets(self._database, self._registry.metadata, self._context)
            self._progress.share(starts_afresh=source.copy_offsets_to(offsets))

    def check(self, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        self._flush_early()
        with self._forgetting_on_failure():
            return self._registry.check(deliveries)

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        self._flush_early()
        with self._forgetting_on_failure():
            loss = self._progress.find_loss(deliveries, is_thorough=is_thorough)
            if loss is None:
                self._store_recent_rows(None if is_thorough else _TABLES_PER_TRANSACTION)
            return loss

    def _store_recent_rows(self, most_tables: int | None) -> None:
        due = [each.recent for each in self._registry.in_use if each.recent.is_due]
        for each in sorted(due, key=lambda each: each.stored_at)[:most_tables]:
            each.store()

    def forget_loss(self, loss: Loss) -> None:
        self._fit_if_restored()
        self._registry.forget()
        self._progress.forget_loss(loss)

    def _fit_if_restored(self) -> None:
        """A backup's tables lack the migrations since, and no event may be written before those."""
        with self._forgetting_on_failure():
            if self._deliveries and self._progress.is_behind():
                self._registry.metadata.forget()
                self.prepare(self._deliveries)
        self._has_failed = False

    def _flush_early(self) -> None:
        """The source may read its tables anew while a batch is being written."""
        try:
            self.flush()
        except RowtailorError as failure:
            self._unreported = failure

    def prepare(self, deliveries: Sequence[Delivery], delivered: Collection[str] = ()) -> list[str]:
        self._flush_early()
        self._deliveries = deliveries
        with self._forgetting_on_failure():
            to_refill = self._registry.prepare(self._routes.expand_deliveries(deliveries))
            to_refill += self._routes.follow(deliveries, delivered)
            self._progress.note_tables(each.structure for each in self._registry.in_use)
            if self._registry.has_migrated:
                self._progress.advance_alone()
            self._unswept.clear()
            self._find_unswept()
            return [*to_refill, *self._registry.missing(deliveries, delivered)]

    def rewind(self) -> None:
        self._event_ids = EventIds(self._context)
        self._registry.metadata.this_pass = Pass(is_in_order=self._context.is_in_order)
        self._batch = self._identified = _NO_BATCH

    def write(self, batch: Batch) -> None:
        progress, being_read = batch.snapshot_progress, self._registry.being_read
        being_read -= self._read_with_last_batch
        being_read |= {each.table for each in progress}
        self._read_with_last_batch = {each.table for each in progress if each.is_done}
        if given_up := self._read_with_last_batch - {each.name for each in batch.snapshots_ended}:
            self._abandon_snapshots(given_up)
        if batch.records and self._has_failed:
            self._fit_if_restored()
        if not batch.records or time.monotonic() >= self._sweep_at:
            self.sweep()
        if not batch.records:
            self._database.rest()
            return
        if batch is not self._batch:  # After an outage the same batch comes, and keeps its ids.
            identified = with_ids(batch, self._event_ids, self._registry.naming.mode)
            self._batch, self._identified = batch, identified
        start = 0
        for index, (destination, stage) in enumerate(self._inferred_stages()):
            if stage in FIRSTS or (stage and destination not in self._in_inferred_snapshot):
                self._commit(range(start, index))
                start, record = index, self._record_at(index)
                self._begin_inferred_snapshot(record)
            if stage in LASTS:
                self._commit(range(start, index + 1))
                start = index + 1
                self._end_inferred_snapshot(self._record_at(index))
        self._start_commit(range(start, batch.size), is_first_attempt=True)

    def expect(self, batch: Batch) -> None:
        if self._upserts_left or batch.size < _FEWEST_PLAIN_INSERTS:
            return
        for records in batch.records:
            if writer := self._registry.in_use_for(records.destination):
                writer.expect(records)

    def flush(self) -> None:
        failure, self._unreported = self._unreported, None
        if failure:
            raise failure
        self._finish_commit()
        # A snapshot of only some rows has no `end_snapshot`.
        for writer in self._registry.in_use if self._read_with_last_batch else ():
            if writer.structure.subject in self._read_with_last_batch:
                writer.request_lacking_rows()

    def begin_snapshot(self, tables: Sequence[TableSchema]) -> None:
        if self._has_failed:
            self._fit_if_restored()
        with self._forgetting_on_failure():
            own = self._routes.expand(list(map(self._registry.as_today, tables)))
            for table in own:
                if (writer := self._registry.writer_for(table)).structure.exists:
                    writer.fit(Rows(table))
        self._change_each(own, TableWriter.announce_snapshot)
        self._routes.note_snapshots(tables)

    def end_snapshot(self, tables: Sequence[TableSchema]) -> None:
        own = self._routes.expand(list(map(self._registry.as_today, tables)))
        self._change_each(own, TableWriter.end_announced_snapshot, is_ending=True)
        self._find_unswept()
        self._registry.compact()

    def sweep(self) -> bool:
        until_s = time.monotonic() + _SWEEP_S
        for destination, earlier in list(self._unswept.items()):
            writer = self._registry.in_use_for(destination) or earlier
            with self._forgetting_on_failure():
                with writer.structure.changing():
                    writer.sweep.step(until_s)
                self._registry.compact()
            self._sweep_at = time.monotonic() + _SWEEP_S
            if not writer.sweep.is_due:
                del self._unswept[destination]
            if time.monotonic() >= until_s:
                break
        return bool(self._unswept)

    def _abandon_snapshots(self, tables: Collection[str]) -> None:
        """The source is done with these tables, and has not said that all of their rows came."""
        for writer in self._registry.in_use:
            structure = writer.structure
            if structure.subject in tables and structure.state.snapshot:
                with self._forgetting_on_failure(), structure.changing():
                    writer.abandon_snapshot()
            for name in [n for n, part in structure.state.parts.items() if part.sweep]:
                if name in tables:
                    with self._forgetting_on_failure(), structure.changing():
                        writer.parts.end_snapshot(name, is_whole=False)

    def _find_unswept(self) -> None:
        due = (each for each in self._registry.in_use if each.sweep.is_due)
        self._unswept |= {each.structure.state.destination: each for each in due}

    def close(self) -> None:
        try:
            if not (self._has_failed or self._unflushed or self._progress.lost):
                with suppress(RowtailorError):
                    self._store_recent_rows(None)
        finally:
            self._database.close()

    def _commit(self, span: range) -> None:
        self._start_commit(span, is_first_attempt=False)
        self._finish_commit()

    def _start_commit(self, span: range, *, is_first_attempt: bool) -> None:
        if not span:
            return
        batch, registry = self._identified, self._registry
        batch = batch if len(span) == batch.size else batch.slice(span.start, span.stop)
        may_insert = is_first_attempt and len(span) >= _FEWEST_PLAIN_INSERTS and self._may_insert()
        try:
            # MySQL commits when a table is altered, so that comes before any row is written.
            with self._forgetting_on_failure():
                writes = [
                    registry.writer_for(part.table, part).prepare(part, may_insert=may_insert)
                    for records in self._routes.spread_truncates(
                        list(registry.translated(batch.records))
                    )
                    for part in self._parts_of(records)
                ]
                registry.compact()
            with (
                self._forgetting_on_failure(unless=(EventError, TooLarge)),
                self._database.transaction(in_background=True),
            ):
                for write in filter(None, writes):
                    write()
                self._progress.advance()
            self._unflushed = span, is_first_attempt
            return
        except (EventError, MirrorError, TooLarge) as error:
            # The traceback's frames would keep the rows in memory.
            failure = error.with_traceback(None)
        self._retry(span, is_first_attempt, failure)

    def _may_insert(self) -> bool:
        """Where streamed rows are ahead of a snapshot, most batches meet a row that is there."""
        if self._upserts_left:
            self._upserts_left -= 1
            return False
        self._pause = self._pause * 3 // 4
        return True

    def _finish_commit(self) -> None:
        unflushed, self._unflushed = self._unflushed, None
        if unflushed:
            try:
                with self._forgetting_on_failure(unless=(EventError,)):
                    self._database.wait()
            except EventError as error:
                self._retry(*unflushed, error)
            else:
                self._progress.count()

    def _retry(self, span: range, was_first_attempt: bool, error: Exception) -> None:
        """Write a span in halves, down to the first record that cannot be written."""
        if was_first_attempt and isinstance(error, EventError):
            # The user may have altered a table to take the row, or a plain insert met an old row.
            is_reloaded = self._registry.forget_unless_recent()
            if not self._upserts_left:
                self._upserts_left = self._pause = min(4 * self._pause + 4, _LONGEST_PAUSE)
            if is_reloaded or len(span) >= _FEWEST_PLAIN_INSERTS:
                self._commit(span)
                return
        if len(span) == 1:
            self._refuse(span.start, error)
        self._commit(span[: len(span) // 2])
        self._commit(span[len(span) // 2 :])

    def _refuse(self, index: int, error: Exception) -> NoReturn:
        if not isinstance(error, EventError):  # A dead letter is no remedy for a table's fault.
            raise error
        record = self._record_at(index)
        if self._may_be_inferred(record) and (stage := stages_of(record)[0]):
            if stage in LASTS:
                self._end_inferred_snapshot(record)
            with self._changing(record.table) as writer:
                self._inferred.note_refusal(writer, record)
        event = events_with_ids(self._batch, self._identified)[index]
        message = f"The mirror of {subject_of(record.table)}: {error.message}"
        raise Refusal(event, message, error.fix) from None

    def _parts_of(self, records: RecordBatch) -> Iterator[RecordBatch]:
        """A truncate is written apart from the changes before and after it."""
        if records.table.shape == "message":
            self._registry.warn("A mirror has no place for logical messages, and leaves them out.")
        elif TRUNCATE not in records.ops:
            yield records
        else:
            for _, rows in groupby(range(len(records)), lambda row: records.ops[row] == TRUNCATE):
                yield records.take(list(rows))

    def _record_at(self, index: int) -> RecordBatch:
        return self._identified.slice(index, index + 1).records[0]

    def _may_be_inferred(self, records: RecordBatch) -> bool:
        if records.table.is_shared:
            source, is_in_order = self._context.source, self._context.is_in_order
            is_saved = source is None or source.type in ("file", "kafka")
            return is_saved and is_in_order and bool(records.table.key) and SNAPSHOT in records.ops
        writer = self._registry.in_use_for(records.destination)
        is_told = writer and writer.structure.state.is_told_of_snapshots
        return not is_told and SNAPSHOT in records.ops

    def _inferred_stages(self) -> list[tuple[str, str | None]]:
        """Each record's destination, and its place in a snapshot that no source has announced."""
        batch, parts = self._identified, []
        if not any(map(self._may_be_inferred, batch.records)):
            return []
        for records in batch.records:
            stages = stages_of(records) if self._may_be_inferred(records) else [None] * len(records)
            if records.table.is_shared:
                stages = [None if stage == "true" else stage for stage in stages]
            parts.append(zip(repeat(records.destination), stages))
        return batch.in_commit_order(parts)

    def _begin_inferred_snapshot(self, record: RecordBatch) -> None:
        if record.table.is_shared:  # It needs no marks: its end counts only after its first row.
            self.begin_snapshot(
                [record.table.as_pattern()] if stages_of(record)[0] in FIRSTS else []
            )
            return
        with self._forgetting_on_failure():
            self._registry.writer_for(record.table, record).scrubber.scrub(record.table)
        with self._changing(record.table, record) as writer:
            self._inferred.begin(writer, record)
        if writer.structure.state.has_only_first_row:
            self._in_inferred_snapshot.discard(record.destination)
        else:
            self._in_inferred_snapshot.add(record.destination)

    def _end_inferred_snapshot(self, record: RecordBatch) -> None:
        if record.table.is_shared:
            self.end_snapshot([record.table.as_pattern()])
            return
        with self._changing(record.table) as writer:
            self._inferred.end(writer, record, self._registry.in_use)
        self._find_unswept()
        self._registry.compact()
        self._in_inferred_snapshot.discard(record.destination)

    def _change_each(
        self,
        tables: Sequence[TableSchema],
        change: Callable[[TableWriter, TableSchema], None],
        is_ending: bool = False,
    ) -> None:
        with self._forgetting_on_failure():
            for start in range(0, len(tables), _TABLES_PER_TRANSACTION):
                group = tables[start : start + _TABLES_PER_TRANSACTION]
                writers = list(map(self._registry.writer_for, group))
                with self._database.transaction(changes_tables=True):
                    for writer, table in zip(writers, group, strict=True):
                        if not (is_ending and writer.has_nothing_to_sweep()):
                            writer.structure.load()
                        change(writer, table)
                    if is_ending:  # It may only remove rows, as for a partition that was dropped.
                        self._progress.advance()
                self._progress.count()

    @contextmanager
    def _changing(
        self, schema: TableSchema, records: RecordBatch | None = None
    ) -> Iterator[TableWriter]:
        with self._forgetting_on_failure():
            writer = self._registry.writer_for(schema, records)
            with writer.structure.changing():
                yield writer

    @contextmanager
    def _forgetting_on_failure(self, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
        """What the registry knows of the tables may have been rolled back."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, unless):
                known = [w.structure.name for w in self._registry.in_use if w.structure.exists]
                self._registry.forget()
                self._has_failed = True
                if type(error) is RowtailorError and (gone := self._first_missing(known)):
                    self._registry.metadata.forget()
                    raise Outage(f"{gone} is gone from {self._database.title}.") from error
            raise

    def _first_missing(self, names: Sequence[str]) -> str | None:
        """A table that someone has dropped is made again, and `find_loss` then reports it."""
        own = [TABLES.name, MARKS.name] if self._registry.metadata.is_prepared else []
        with suppress(RowtailorError), self._database.transaction():
            return next((n for n in (*own, *names) if not self._database.has_table(n)), None)
        return None
