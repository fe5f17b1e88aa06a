"""A source's table and its mirror, opened for comparing."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.vitess.options import VitessOptions
from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema
from rowtailor.plan.preflight import check_secrets, check_tables
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of, sink_context_of
from rowtailor.verify.copies import CopiedTable, CopyReader, ReadableSink
from rowtailor.verify.shaping import Shaping, UnknownChanges, metadata_read
from rowtailor.verify.source import ChangeLog, Chunk, NotComparable, Source, SourceTable

_LOG_READ_EVERY_S = 10
_SOURCES = {
    PostgresOptions: "postgres:open_postgres",
    MySqlOptions: "mysql:open_mysql",
    MongoDbOptions: "mongodb:open_mongodb",
    VitessOptions: "vitess:open_vitess",
}


@contextmanager
def open_both(
    spec: Spec, state_dir: Path | None, *, may_write: bool = False
) -> Iterator[tuple[Source, CopyReader]]:
    options, pipeline = pipeline_of(spec, state_dir)
    if not isinstance(spec.sink, ReadableSink):
        raise RowtailorError(
            f"The {getattr(spec.sink, 'type', '')} sink cannot be read back, so there is nothing"
            " to compare with the source.",
            "`verify` works on a sink with `type: table` or `type: iceberg`.",
        )
    opener = next((name for kind, name in _SOURCES.items() if isinstance(options, kind)), None)
    if opener is None:
        raise RowtailorError(
            f"`verify` cannot read a source of type {getattr(options, 'type', '')}.",
            "It compares a mirror with a PostgreSQL, MySQL, MariaDB, MongoDB or Vitess source.",
        )
    load_connector(options, pipeline)  # It names the extra if the driver is missing.
    open_source = resolve_name(f"rowtailor.verify.{opener}")
    # The pipeline delivers nothing while it waits for a lock, so it gives up sooner.
    with open_source(options, pipeline, lock_timeout_s=2 if may_write else 60) as source:
        # A mask that has lost its column to a rename would let hidden keys into the report.
        found = check_tables(spec, source.schemas, check_secrets(spec), pipeline.state)
        if errors := [diagnostic for diagnostic in found if diagnostic.is_error]:
            raise SpecError(errors)
        context = sink_context_of(spec, pipeline.state)
        reader: CopyReader = spec.sink.read_back(context, may_write=may_write)
        with closing(reader):
            yield source, reader


@dataclass(frozen=True, slots=True)
class Pair:
    source: SourceTable
    shaping: Shaping
    mirror: CopiedTable

    @classmethod
    def of(cls, spec: Spec, source: Source, reader: CopyReader, schema: TableSchema) -> "Pair":
        table = source.table(schema.name, partial(metadata_read, spec))
        shaping = Shaping(spec, table.schema, schema)
        if (routing := shaping.plan.output.routing) and shaping.plan.output.is_shared:
            how = "routed by its rows" if routing.is_open else "merged with other tables"
            raise NotComparable(
                f"`verify` cannot compare {schema.name}, since it is {how}.",
                "Name the other tables. To make this one equal again, run `rowtailor resnapshot`.",
            )
        mirror = reader.table(shaping.plan.output)
        mirror.left_out.update(shaping.left_out)
        return cls(table, shaping, mirror)

    @property
    def may_keep_rows(self) -> bool:
        """Whether the spec means the mirror to hold rows that the source would not send now."""
        sends_removals = not self.source.skipped_operations & {"delete", "truncate"}
        gets_removals = sends_removals and self.shaping.delivers_removals
        is_archive = self.shaping.plan.table.keeps_removed_rows
        return self.shaping.has_varying_filter or is_archive or not gets_removals

    def drops(self, operation: Literal["insert", "update"]) -> bool:
        """If so, a row may differ from the source's because the user wants it to."""
        return operation in self.shaping.dropped_writes | self.source.skipped_operations

    @property
    def has_unmasked_keys(self) -> bool:
        """Whether the spec hides a key column that the mirror may still hold in the clear."""
        hidden = filter(self.shaping.is_hidden, self.mirror.wanted.key)
        return not all(map(self.mirror.is_masked, hidden))

    def learn_from(self, chunk: Chunk, *, may_wait: bool) -> None:
        self.shaping.learn_from(chunk.records, may_wait=may_wait)
        self.mirror.left_out.update(self.shaping.left_out)

    def is_in_snapshot(self) -> bool:
        is_first = self.source.awaits_snapshot()
        self.mirror.reload()
        return is_first or self.mirror.is_in_snapshot

    @contextmanager
    def watching(self, on_changes: Callable[[RecordBatch], None]) -> Iterator["Watch"]:
        """What is read inside differs truly, unless `on_changes` is given a change to that row.

        The log is read from a position that the mirror had reached before, to one that lies after
        all that was read. So a row without a change was the same throughout, on both sides.
        """
        with self.source.watch() as log:
            watch = Watch(self, log, on_changes, self.is_in_snapshot() or not log.is_complete)
            yield watch
            watch.read_log()
            watch.is_blind |= self.is_in_snapshot()


@dataclass(slots=True)
class Watch:
    _pair: Pair
    _log: ChangeLog
    _on_changes: Callable[[RecordBatch], None]
    is_blind: bool
    """Whether a change may be on its way to any row, as during a snapshot or after a truncate."""

    def alongside(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Keep reading the log during a long scan, so that the source need not retain it."""
        read_at = time.monotonic()
        for chunk in chunks:
            yield chunk
            if time.monotonic() - read_at > _LOG_READ_EVERY_S:
                self.read_log()
                read_at = time.monotonic()

    def read_log(self) -> None:
        mirror = self._pair.mirror
        for changes in self._log.read():
            # The first change that has a new column adds it to all of the mirror's rows.
            self.is_blind |= mirror.exists and mirror.lacks_columns
            try:
                if not self.is_blind:
                    self._on_changes(changes)
            except UnknownChanges:
                self.is_blind = True
