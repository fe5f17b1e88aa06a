"""The source that holds batches back until their updates have the values that a filter needs."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import lru_cache

from rowtailor.capture.source import Pipeline, Preflight
from rowtailor.connectors.postgres.capture import PostgresSource
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.reader import Reader
from rowtailor.connectors.postgres.reselect.tracker import Markers
from rowtailor.connectors.postgres.reselect.window import Window
from rowtailor.diagnostics import Diagnostic
from rowtailor.events.event import Batch
from rowtailor.events.table import TableSchema
from rowtailor.events.unavailable import markers_for

_FIXED_WIDTH = ("boolean", "int8", "int16", "int32", "int64", "float", "double")


class ReselectingSource(PostgresSource):
    def __init__(
        self,
        options: PostgresOptions,
        pipeline: Pipeline,
        preflight: Preflight,
        until_caught_up: bool,
    ) -> None:
        @lru_cache(maxsize=16_384)
        def markers_of(table: TableSchema) -> Markers:
            if table.shape != "envelope":
                return {}
            # A column of the replica identity comes with the old row, however large.
            names = pipeline.demand_for(table).judged_columns - (table.identity or set())
            types = {name: type_ for name, type_ in table.row.fields.items() if name in names}
            return {n: markers_for(t) for n, t in types.items() if t.wire not in _FIXED_WIDTH}

        def ask_for_xids(
            tables: Sequence[TableSchema], found: Sequence[Diagnostic]
        ) -> set[str] | None:
            metadata = preflight(tables, found)
            is_needed = metadata is not None and any(map(markers_of, tables))
            return {*(metadata or ()), "source.txId"} if is_needed else metadata

        super().__init__(options, pipeline, ask_for_xids, until_caught_up)
        self._markers_of = markers_of
        self._is_meant_to_end = until_caught_up

    def _capture(self, reader: Reader) -> Generator[Batch, None, bool]:
        window = Window(reader.job.connection, self._markers_of)
        self._until_caught_up = self._is_meant_to_end
        with closing(super()._capture(reader)) as batches:
            while True:
                try:
                    batch = next(batches)
                except StopIteration as end:
                    # If capture starts again, it reads the held batches again too.
                    yield from window.release_all() if end.value else ()
                    return bool(end.value)
                # A snapshot must not begin before the changes ahead of it are delivered.
                if batch.snapshots_begun:
                    yield from window.release_all()
                if window.is_empty and not window.needs_values(batch):
                    yield batch
                else:
                    yield from window.add(batch)
                if self._is_meant_to_end and reader.is_streaming and window.is_past_first_reading:
                    return True
                # To settle what is held may take changes from after the start of this run.
                self._until_caught_up = self._is_meant_to_end and window.is_empty
