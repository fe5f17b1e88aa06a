"""What `verify` needs from a source database."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import RecordBatch
from rowtailor.events.table import TableSchema

Key = tuple[str | None, ...]
"""The values that find a row in the source, as it spells them. They may be hidden ones, so they
stay in memory."""

MetadataFor = Callable[[TableSchema], Collection[str] | None]
"""Gives what the steps read of an envelope beside its images, or None for all."""


class NotComparable(RowtailorError):
    """The table cannot be compared, though others may be."""


class KeyRange(NamedTuple):
    """The keys above `low`, up to and including `high`. None is no bound."""

    low: Key | None = None
    high: Key | None = None


class Chunk(NamedTuple):
    """Rows that one short statement has read."""

    records: RecordBatch
    """As a snapshot sends them, numbered from 0."""
    key_columns: Sequence[Sequence[str | None]]
    hashes: Sequence[str] = ()
    """If there are any, each stands for those values of its row that are unavailable."""

    def key_at(self, number: int) -> Key:
        return tuple(column[number] for column in self.key_columns)


class ChangeLog(Protocol):
    is_complete: bool
    """False if the mirror may hold an earlier change that no query of the source sees yet."""

    def read(self) -> Iterator[RecordBatch]:
        """The table's changes that have been committed by now, and were not given before."""


class SourceTable(Protocol):
    schema: TableSchema
    """That of its chunks' records."""
    key: Sequence[str]
    """The columns of its own unique key, if it can be read in ranges of one."""
    skipped_operations: set[str]
    """Those that its stream never has, such as `delete`."""

    def chunks(self, keys: KeyRange = ...) -> Iterator[Chunk]: ...

    def look_up(self, keys: Sequence[Key]) -> Iterator[Chunk]:
        """The rows that have these keys now. A key that fits no row gives nothing."""

    def watch(self) -> AbstractContextManager[ChangeLog]:
        """Every change that the mirror may lack now, and all later ones."""

    def awaits_snapshot(self) -> bool:
        """Whether the pipeline has yet to finish the table's first snapshot."""

    def request_snapshot(self, keys: Sequence[Key] | None = None) -> None:
        """Have the pipeline send the current rows with these keys, or else the whole table."""


class Source(Protocol):
    schemas: Sequence[TableSchema]
    """The captured tables, as the catalog has them."""

    def table(self, name: str, metadata_for: MetadataFor) -> SourceTable: ...

    def is_pipeline_running(self) -> bool: ...

    def wait_for_pipeline(self, timeout_s: float) -> bool:
        """Wait until it has delivered all that is committed now. Gives whether it has."""
