"""What the stream and the chunks share, from one check of the database until the next."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from rowtailor.capture.source import Pipeline, with_text_decimals
from rowtailor.connectors.debezium.batcher import to_table_schema
from rowtailor.connectors.debezium.engine import Schemas, java_class
from rowtailor.connectors.mysql.binlog import Route
from rowtailor.connectors.mysql.catalog import Table
from rowtailor.connectors.mysql.connection import Connection
from rowtailor.connectors.mysql.history import History, Rename
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.mysql.rows import RowReader
from rowtailor.events.codecs import codec_for
from rowtailor.events.table import TableSchema


@dataclass(eq=False)
class Context:
    connection: Connection
    options: MySqlOptions
    pipeline: Pipeline
    tables: Mapping[str, Table]
    schemas: Mapping[str, TableSchema]
    """The captured tables, as the check found them."""
    configured: Callable[[Mapping[str, str]], AbstractContextManager[Mapping[str, str]]]
    """Starts the JVM, and gives the connector's properties with these added."""
    history: History
    """The definitions at the latest offset that the stream has reached."""
    has_gtids: bool
    route: Route | None = None
    """None if there is no stream."""
    defined_by: dict[str, str] = field(default_factory=dict)
    """Without a stream, the CREATE statement of each table."""
    lock_timeout_s: int = 1
    """While a statement waits for a table, it holds up those that come after it."""

    def __post_init__(self) -> None:
        self._rows: RowReader | None = None
        self._resources = ExitStack()
        self._describe = lru_cache(maxsize=4096)(self._to_table_schema)

    @cached_property
    def recent(self) -> Any:
        return java_class("RecentChanges")()

    @property
    def rows(self) -> RowReader:
        """It is made at first use, since it starts the JVM and sets the Java steps up."""
        if self._rows is None:
            properties = self._resources.enter_context(self.configured({}))
            reader = RowReader(properties, self.connection, self.lock_timeout_s, self.describe)
            self._rows = self._resources.enter_context(closing(reader))
        return self._rows

    def end_snapshots(self) -> None:
        if "recent" in vars(self):
            self.recent.stopWatching()
        self._rows = None
        self._resources.close()

    def describe(self, schemas: Schemas) -> TableSchema:
        """The stream and the chunks get the same object, since plans are cached by it."""
        return self._describe(replace(schemas, stream=0), self.history.renames_in(schemas.table))

    def _to_table_schema(self, schemas: Schemas, renames: tuple[Rename, ...]) -> TableSchema:
        table = to_table_schema(schemas, "mysql")
        table = replace(table, logged_renames=renames, is_known_by_name=True)
        if (discovered := self.schemas.get(table.name)) is None:
            return table
        # For a Java step the connector may send decimals as text, and its schema does not say so.
        as_text = with_text_decimals(discovered).row.fields
        decimals = {
            name: as_text[name]
            for name, type_ in table.row.fields.items()
            if type_.wire == "string"
            and name in as_text
            and codec_for(as_text[name]).kind == "decimal"
        }
        return table.with_columns({**table.row.fields, **decimals}) if decimals else table
