"""A stage of the stream that holds batches until their updates have the values a filter needs."""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache

from rowtailor.capture.loop import Batches
from rowtailor.capture.source import Pipeline
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.reselect.window import Window
from rowtailor.events.table import TableSchema

_FIXED_WIDTH = ("boolean", "int8", "int16", "int32", "int64", "float", "double")


class Reselect:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._needed_columns = lru_cache(maxsize=16_384)(self._find_columns)

    def extend_metadata(
        self, metadata: set[str] | None, tables: Sequence[TableSchema]
    ) -> set[str] | None:
        """Ask for transaction ids too, which tell whether a row has changed since an event."""
        if metadata is not None and any(map(self._needed_columns, tables)):
            return metadata | {"source.txId"}
        return metadata

    def fill_in(self, batches: Batches, connection: Connection) -> Batches:
        """Batches that are still held when this is closed come again, as none was acknowledged."""
        window = Window(connection, self._needed_columns)
        with closing(batches):
            for batch in batches:
                if window.is_empty and not window.needs_values(batch):
                    yield batch
                else:
                    yield from window.add(batch)
        yield from window.release_all()

    def _find_columns(self, table: TableSchema) -> frozenset[str]:
        """The columns that a filter needs, and that an update may lack."""
        if table.shape != "envelope":
            return frozenset()
        # A column of the replica identity comes with the old row, however large.
        names = self._pipeline.judged_columns(table) - (table.identity or set())
        types = {name: type_ for name, type_ in table.row.fields.items() if name in names}
        return frozenset(name for name, type_ in types.items() if type_.wire not in _FIXED_WIDTH)
