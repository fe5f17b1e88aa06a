"""What a database implements for snapshots in chunks, and what is stored of their progress."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from rowtailor.capture.state import REPAIR, Key
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import RecordBatch, SnapshotProgress
from rowtailor.events.table import Scope, TableSchema


class TableSnapshot(msgspec.Struct, frozen=True, omit_defaults=True):
    """An unfinished snapshot of one table. It is stored with each position."""

    table: str
    request: str | None = None
    """The id of a request for some of the rows. None if all of them are sent."""
    where: str | None = None
    estimated_rows: int | None = None
    rows: int = 0
    layout: tuple[str, ...] | None = None
    """The database's description of the table that the chunks so far were read from."""
    after: Key | None = None
    """The rows up to this key have been sent."""
    until: Key | None = None
    """The greatest key when the snapshot began. The stream brings the rows beyond it."""
    is_scanned: bool = False
    """Whether only `keys` are left."""
    keys: tuple[Key, ...] = ()
    """Rows to read one by one: those asked for, or those that a change of key left incomplete."""
    is_unordered: bool = False
    """Whether the server has failed to compare the table's keys, so that it is read whole."""
    has_changed: bool = False
    """Whether changes to the table have come between its chunks."""
    is_of_partitions: bool = False
    """Whether `where` chooses whole partitions, so that the server reads no others."""
    scope: Scope = ()
    """`where` in a form for a mirror, which removes those rows of it that are not sent."""
    encrypted: str | None = None
    """In the state file, this stands for the keys and `where`. See `KeyCipher`."""
    sinks: tuple[str, ...] = ()
    """The sinks that get the rows. The default is all."""

    @property
    def id(self) -> str:
        return self.request or self.table

    @property
    def is_repair(self) -> bool:
        return self.request is not None and self.request.startswith(REPAIR)

    @property
    def is_done(self) -> bool:
        return self.is_scanned and not self.keys

    @property
    def progress(self) -> SnapshotProgress:
        return SnapshotProgress(self.table, self.rows, self.estimated_rows, self.is_done)

    def restarted(self) -> "TableSnapshot":
        """From its first row, and for all sinks: it then stands for changes that all missed."""
        parts = self.table, self.request, self.where, self.estimated_rows
        return TableSnapshot(*parts, is_of_partitions=self.is_of_partitions, scope=self.scope)

    def rewound(self) -> "TableSnapshot":
        """From its first row, for the same sinks. Another may keep rows that it would remove."""
        return msgspec.structs.replace(self.restarted(), sinks=self.sinks)


class Piece(NamedTuple):
    """One batch's worth of a chunk. It is never empty."""

    rows: int
    to_records: Callable[[Sequence[str]], Sequence[RecordBatch]]
    """Takes the `source.snapshot` of each row. Java steps may drop rows, or route them apart."""


class Chunk(NamedTuple):
    snapshot: TableSnapshot
    """The progress after this chunk, except for the count of rows."""
    table: TableSchema | None
    """None if the snapshot was given up."""
    pieces: Iterator[Piece]
    """If the snapshot `has_changed`, the table's last row is a piece of its own."""
    is_by_keys: bool = False
    is_continued: bool = False
    """Whether the same read has more chunks, as that of a table without a key may."""


class KeyChange(NamedTuple):
    """A row got another key, and its event lacks a large value."""

    table: str
    old: Key | None
    new: Key | None
    """Both are None if too many rows got another key to name them."""


class TableChanged(Outage):
    """A table is no longer as it was checked, so capture must be checked and prepared again."""

    def __init__(self, table: str) -> None:
        super().__init__(f"The definition of {table} changed while it was read.")


class ReadAgain(Exception):
    """The chunk is of no use, and is read again after a pause."""

    def __init__(self, reason: str, pause_s: float, snapshot: TableSnapshot | None = None) -> None:
        """`reason` says what it waits for. `snapshot` replaces the table's progress."""
        self.reason, self.pause_s, self.snapshot = reason, pause_s, snapshot


class BadRequest(Exception):
    """The server cannot run a request's condition or keys. The message holds no value."""


class ChunkReader(ABC):
    """Reads chunks in the background, each in a short transaction of its own.

    A chunk's rows must be as of the place in the stream at which it is taken.
    """

    tables: Collection[str]
    """The names of the captured tables."""
    rows_per_second: int | None

    @abstractmethod
    def unfinished(self) -> list[TableSnapshot]:
        """The stored snapshots that can go on, and a new one for each table that needs it.

        One that is no longer wanted is given as done.
        """

    @abstractmethod
    def plan(self, snapshots: Sequence[TableSnapshot]) -> list[TableSnapshot]:
        """Get ready to read these. Estimates their rows, and restarts any that cannot go on."""

    @abstractmethod
    def to_position(self, position: Any, snapshots: tuple[TableSnapshot, ...]) -> object:
        """Add the unfinished snapshots to a position of the stream. None is the stored one."""

    @abstractmethod
    def follow(self, position: Any) -> tuple[Collection[str], Sequence[KeyChange]]:
        """The stream is delivered up to this position.

        Gives the tables that may have changed since the last one, and the key changes in between.
        """

    @abstractmethod
    def start(self, snapshot: TableSnapshot, most_rows: int, *, is_ahead: bool) -> None:
        """Start to read a snapshot's next chunk. If it `is_ahead`, others are taken before it."""

    @abstractmethod
    def take(self, snapshot: TableSnapshot, most_rows: int, wait_s: float) -> Chunk | None:
        """The chunk, if it is read and the stream has passed every change that it saw.

        May raise `ReadAgain`, `BadRequest` or `TableChanged`, each of which ends the read.
        """

    @abstractmethod
    def first_to_hold(self, table: str, records: RecordBatch, is_holding: bool) -> int | None:
        """The number of the first record that must wait for a table that is read whole, if any.

        `is_holding` says that earlier changes to that table wait already.
        """

    @abstractmethod
    def is_first_snapshot(self, table: str) -> bool:
        """Whether no consumer can have had all of the table's rows, and the steps pass them."""

    @abstractmethod
    def has_rows(self, table: str) -> bool:
        """True if in doubt."""

    @abstractmethod
    def cancel(self, id_: str) -> None:
        """End a snapshot's read, if there is one."""

    @abstractmethod
    def close(self) -> None:
        """Let go of all that the planned snapshots needed. More may be planned afterwards."""
