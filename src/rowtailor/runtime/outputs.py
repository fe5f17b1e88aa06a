"""One sink's share of the source's batches, shaped by that sink's steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from rowtailor.capture.source import Retyper
from rowtailor.capture.state import PipelineState
from rowtailor.diagnostics import Diagnostic, RowtailorError, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.model import Spec

Shape = Callable[[Shaper, Batch], Iterator[Batch]]
"""`Shaper.shape`, or a wrapper around it."""
OnTables = Callable[[Sequence[TableSchema]], Sequence[str]]
"""Receives the sink's tables, and gives those that need a new snapshot. It may raise."""


class Output:
    def __init__(self, spec: Spec, state: PipelineState, *, keeps_envelopes: bool) -> None:
        """`spec` and `state` are those of one sink."""
        self.spec, self.state = spec, state
        self.shaper = Shaper(spec, state, keeps_envelopes=keeps_envelopes)
        self.shape: Shape = Shaper.shape
        self.on_tables: OnTables = lambda tables: ()
        self.refusal_of: Callable[[TableSchema], Diagnostic | None] = lambda table: None
        """Why the open sink may not write a table."""
        self.retyper: Retyper | None = None
        self.tables: Sequence[TableSchema] | None = None
        """The sink's tables, as of the last preflight."""
        self.former_names: set[str] = set()
        """A snapshot for this sink alone may have been asked for under one of them."""
        self._requested: set[str] = set()
        self._delivers = lru_cache(maxsize=16_384)(spec.delivers)

    def watch_tables(self, on_tables: OnTables) -> None:
        """Call it before iterating, to be shown the tables before the source changes anything."""
        self.on_tables = on_tables
        # Without a catalog, use the tables that were last delivered.
        if not (self.spec.source and self.spec.source.can_resnapshot):
            on_tables(self.tables or self.last_worked())

    def last_worked(self) -> Sequence[TableSchema]:
        """Reads the tables that have been delivered since the last reset."""
        return list(filter(self.spec.delivers, self.state.read_schemas(self.spec.name) or ()))

    def retyped(self, table: TableSchema) -> TableSchema:
        return self.retyper.table(table) if self.retyper else table

    def preflight(
        self, tables: Sequence[TableSchema], found: Sequence[Diagnostic]
    ) -> set[str] | None:
        """As `Shaper.preflight`. It is given all of the source's tables."""
        tables = list(map(self.retyped, tables))
        with self.named():
            metadata = self.shaper.preflight(tables, found)
        self.tables = list(filter(self.spec.delivers, tables))
        return metadata

    def prepare(self) -> bool:
        """Show the sink its tables. Gives whether that has led to new requests for snapshots."""
        # The source counts only the snapshots that are for all sinks.
        own = {r.table for r in self.state.snapshot_requests() if r.sinks and r.is_whole}
        tables = [
            replace(each, is_due_for_snapshot=True) if each.name in own else each
            for each in self.tables or ()
        ]
        # A source that tells which tables it is about to read can be asked again for the others.
        telling = (each for each in tables if each.table_id or each.is_known_by_name)
        self._requested -= {each.name for each in telling if not each.is_due_for_snapshot}
        with self.named():
            names = set(self.on_tables(tables)) - self._requested
        self._requested |= names
        for name in sorted(names):
            self.state.request_snapshot(name)
        return bool(names)

    def shaped(self, batch: Batch) -> Iterator[Batch]:
        with self.named():
            yield from self.shape(self.shaper, self._share_of(batch))

    @contextmanager
    def named(self) -> Iterator[None]:
        """Make any error say which sink it is about."""
        try:
            yield
        except SpecError as error:
            raise SpecError([*map(self.spec.locate, error.diagnostics)]) from error.__cause__
        except RowtailorError as error:
            error.name_sink(self.spec.sink_name)
            raise

    def _share_of(self, batch: Batch) -> Batch:
        if (name := self.spec.sink_name) is None:
            return batch
        if batch.sinks and {name, *self.former_names}.isdisjoint(batch.sinks):
            return replace(batch, records=[], snapshots_begun=(), snapshots_ended=())
        records = [each for each in batch.records if self._delivers(each.table)]
        return replace(
            batch,
            records=list(map(self.retyper.records, records)) if self.retyper else records,
            snapshots_begun=self._share_of_tables(batch.snapshots_begun),
            snapshots_ended=self._share_of_tables(batch.snapshots_ended),
        )

    def _share_of_tables(self, tables: Sequence[TableSchema]) -> list[TableSchema]:
        return [self.retyped(each) for each in tables if self._delivers(each)]
