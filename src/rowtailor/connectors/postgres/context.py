"""What the connector has found and set up, for the engine that reads the stream and the chunks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import StoredState
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.connection import Connection
from rowtailor.connectors.postgres.history import History
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.connectors.postgres.watch import CatalogWatch
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.table import TableSchema


@dataclass(frozen=True, slots=True)
class ReaderContext:
    connection: Connection
    options: PostgresOptions
    pipeline: Pipeline
    stored: StoredState[PostgresState]
    history: History
    watch: CatalogWatch
    tables: Sequence[Table]
    newly_published: set[str]
    schemas: Sequence[TableSchema]
    """The tables' schemas, as discovered."""
    metadata: set[str] | None
    """The envelope's metadata that the pipeline reads. None stands for all."""

    @property
    def state(self) -> PostgresState:
        return self.stored.value

    @contextmanager
    def requiring_server(self) -> Iterator[None]:
        """If the server is gone, an `Outage` is raised in place of an engine's own error."""
        try:
            yield
        except RowtailorError:
            self.connection.execute("")
            raise
