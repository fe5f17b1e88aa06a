"""What every sink's options have in common, and what a sink is told about its pipeline."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol, runtime_checkable

from rowtailor.capture.state import PipelineState
from rowtailor.capture.state_store import Fence
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.compiler.step import Transform
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError
from rowtailor.events.event import Row
from rowtailor.events.protocols import Sink
from rowtailor.events.source_identity import SourceInfo
from rowtailor.events.table import TableSchema
from rowtailor.options import Options
from rowtailor.steps.columns import Columns


@dataclass(frozen=True, slots=True)
class SinkContext:
    pipeline: str
    environment: str | None
    folder: Path
    """The spec's folder."""
    is_in_order: bool = True
    """False where a table's events come from several partitions."""
    source: SourceInfo | None = None
    columns: Columns = field(default_factory=Columns)
    transforms: Sequence[Transform] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    state: PipelineState | None = None
    """In a run that stores its position there."""
    sink: str | None = None
    """Which of several sinks it is."""
    fence: Fence | None = None
    """In a run that another process may take over while this one lives."""


@dataclass(frozen=True, slots=True)
class Contents:
    """How a spec makes its rows of a table, in a form that can be stored and compared."""

    fields: Mapping[str, str] = field(default_factory=dict)
    """A digest of how each field is made."""
    rows: str = ""
    """A digest of the filters, and of the steps whose result no schema shows."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """The column of each field that is that column's value, or its mask."""
    is_opaque: bool = False
    """Whether it has such steps."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """What a sink will get from one table."""

    table: TableSchema
    """The shaped schema."""
    event_filter: EventFilter
    """The kinds of event that get through every step."""
    can_snapshot: bool = False
    """Whether the source can send the table's rows again, and the steps would let them through."""
    trace_unhidden: Callable[[], Mapping[str, frozenset[str]]] = dict
    """The fields that there would be if the spec hid nothing, and the columns behind each."""
    contents: Contents = field(default_factory=Contents)
    waits_to_be_asked: bool = False
    """Whether the user chooses when a table is read again after a migration."""


@dataclass(frozen=True, slots=True)
class Loss:
    """Rows that a sink was given, and no longer holds."""

    deliveries: Sequence[Delivery]
    is_behind: bool
    """Whether all of the sink is from an earlier time, and not only these tables."""
    has_rows: bool
    """Otherwise they were emptied or dropped."""


Partition = tuple[str, int]


class OffsetStore(Protocol):
    """A place beside a sink's rows, which a restore takes back in time with them."""

    sql_to_forget: str

    def may_have_changed(self) -> bool:
        """False if nobody can have written it since it was last used."""

    def read(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    def write(self, offsets: Mapping[Partition, int]) -> None: ...


@runtime_checkable
class SharedSource(Protocol):
    def copy_offsets_to(self, store: OffsetStore) -> bool:
        """From now on, stop if the sink lacks any record. Gives whether none was delivered yet."""


RequestRows = Callable[[TableSchema, Sequence[Row]], bool]
"""Durably asks the source to send the rows with these keys again. False if it cannot."""


@runtime_checkable
class StoringSink(Sink, Protocol):
    """A sink that keeps rows, and so has to look at what it holds before a run."""

    @property
    def progress(self) -> int | None:
        """A number that grows with each flush, and that the sink stores with its rows."""

    def resume(self, progress: int | None, request_rows: RequestRows) -> None:
        """Keep `progress` from now on, starting with the one that is stored with the position."""

    def check(self, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        """Why it may not write these tables. It changes nothing."""

    def find_loss(self, deliveries: Sequence[Delivery], *, is_thorough: bool) -> Loss | None:
        """It changes no row. Unless it `is_thorough`, it may take many calls to find a loss."""

    def forget_loss(self, loss: Loss) -> None:
        """Snapshots of the tables have been requested durably."""

    def prepare(self, deliveries: Sequence[Delivery], delivered: Collection[str] = ()) -> list[str]:
        """Refuse what it may not write, and hide in its rows what the spec now hides.

        It is called before the source changes anything, and again whenever the source reads its
        tables anew. Gives the tables that need a new snapshot, until one of them has begun.
        `delivered` has the destinations of earlier runs, whose rows the source will not send again
        by itself.
        """

    def sweep(self) -> bool:
        """Remove some of the stale rows that `end_snapshot` has left. Gives whether any remain.

        The sink also does this by itself between batches, and goes on with it after a restart.
        """


@runtime_checkable
class BufferingSink(Sink, Protocol):
    """A sink that gathers many batches for one commit. See `runtime/buffering.py`.

    A run calls these methods in place of `flush`. The events before a `Refusal` are then buffered,
    and `rewind` drops all that is not staged.
    """

    progress: int | None
    """A number that grows with each `stage`."""

    @property
    def is_empty(self) -> bool:
        """Whether it has nothing buffered or staged."""

    @property
    def has_changes(self) -> bool:
        """Whether it holds marked changes."""

    @property
    def is_due(self) -> bool:
        """Whether it has gathered enough of them, or for long enough."""

    def mark(self) -> None:
        """The source's latest position covers exactly what has been written so far."""

    def stage(self) -> None:
        """Make the marked changes durable, where no reader sees them. It may be tried again."""

    def publish(self) -> None:
        """Show readers what is staged."""

    def recover(self, progress: int | None) -> None:
        """Publish what was staged up to this progress, and drop what was staged later."""


def to_inspected(error: RowtailorError) -> Diagnostic:
    """For `inspect`. A run would wait for a sink that is away, so that is no error."""
    code = Code.SINK_NOTE if isinstance(error, Outage) else Code.SINK_MISFIT
    return Diagnostic(code, ("sink",), error.message, error.fix)


class SinkOptions(Options):
    schemas: bool = False
    """Wrap key and value as `{"schema", "payload"}`, with the schema of the shaped event."""

    reads_envelopes: ClassVar[bool] = False
    """Whether its sink needs all of `Event.envelope`, beyond the metadata that steps read."""
    metadata_read: ClassVar[frozenset[str] | None] = None
    """For a sink that stores rows and no envelopes: what it reads of the rest of an envelope."""

    @abstractmethod
    def open(self, context: SinkContext) -> Sink: ...

    def with_defaults(self, step: Transform) -> Transform:
        """The step with this sink's defaults for the options that the spec leaves out."""
        return step

    def check(self, deliveries: Sequence[Delivery]) -> Iterable[Diagnostic]:
        """What the sink cannot do with these events. It reads no secret and connects to nothing."""
        return ()

    def inspect(self, context: SinkContext, deliveries: Sequence[Delivery]) -> list[Diagnostic]:
        """What only a connection shows to be wrong. Nothing is changed or created."""
        return []
