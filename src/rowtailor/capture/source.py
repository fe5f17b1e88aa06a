"""What every source has: its options, its connector, and what it is told about its pipeline."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, Literal, Protocol, TypeVar

from rowtailor.capture.state import PipelineState
from rowtailor.compiler.event_filter import ALL_KINDS, EventFilter
from rowtailor.compiler.step import Hiding
from rowtailor.diagnostics import Diagnostic, RowtailorError
from rowtailor.events.batch import RecordBatch, SnapshotProgress
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import SetAside
from rowtailor.events.protocols import Source
from rowtailor.events.source_identity import SourceIdentity
from rowtailor.events.table import TableSchema
from rowtailor.events.types import DECIMAL_TEXT, FieldType
from rowtailor.formats.reader import RecordReader
from rowtailor.options import Options
from rowtailor.steps.columns import Columns
from rowtailor.steps.java import EngineStep
from rowtailor.steps.values import Values, with_default_of


@dataclass(frozen=True, slots=True)
class Pipeline:
    name: str
    environment: str | None
    columns: Columns
    values: Values
    state: PipelineState
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    engine_steps: Sequence[EngineStep] = ()
    set_aside: SetAside | None = None
    """Under `on_error: dead_letter`, the source gives this an unreadable record and goes on."""
    judged_columns: Callable[[TableSchema], frozenset[str]] = lambda table: frozenset()
    """They decide whether a row is delivered, so an update that lacks one cannot be judged."""
    hiding_in: Callable[[str], Callable[[str], Hiding]] = lambda table: lambda column: Hiding.NONE
    """Given a table's name and then a column's, tells how the spec hides that column."""
    is_for_mirror: bool = False
    """Whether a sink keeps one row for each key, as a mirror and Iceberg do."""
    is_for_log: bool = False
    """Whether a sink is no mirror. It needs events for all that a migration has changed."""
    event_filters_of: Callable[[TableSchema], Sequence[EventFilter]] = lambda table: [EventFilter()]
    """For each sink that gets a table, the events of it that its steps let through."""
    mirror_filters_of: Callable[[TableSchema], Sequence[EventFilter]] = lambda table: ()
    """The same, for only the sinks that keep one row for each key."""
    problem_with: Callable[[TableSchema, Sequence[TableSchema]], Diagnostic | None] = (
        lambda table, others: None
    )
    """Why the steps or the sink cannot take a table beside these others, if they cannot."""
    leak_in: Callable[[TableSchema, Sequence[TableSchema], bool], Diagnostic | None] = (
        lambda table, others, was_suspected: None
    )
    """Why one more table may show a hidden value, if it may."""
    has_comparer: bool = False
    """Whether the run takes up requests to compare a table with its mirror."""
    on_tables_set_aside: Callable[[Collection[str]], None] = lambda names: None
    """After each check, the source gives this the tables that it cannot capture."""
    waits_at_start: bool = False
    """Whether a source that has never been reached is waited for."""
    on_behind: Callable[[float | None], None] = lambda read_until_s: None
    """A source that knows of unread changes gives this a time, by `time.monotonic`, up to which it
    has read all. It gives None once it has caught up."""


@dataclass(frozen=True, slots=True)
class Measurement:
    clock_s: float | None = None
    """The server's time, since the epoch."""
    retained_bytes: int | None = None
    """How much log it keeps for this pipeline."""
    our_clock_s: float = field(default_factory=time.time)


Preflight = Callable[[Sequence[TableSchema], Sequence[Diagnostic]], set[str] | None]
"""Is given the tables and the source's own problems before anything is changed, and raises to stop.

It returns the envelope's metadata that the pipeline reads, such as `source.table`, or None for all.
"""

_BY_SNAPSHOT = {
    "initial": EventFilter(),
    "never": EventFilter(ALL_KINDS - {"snapshot"}),
    "only": EventFilter(frozenset({"snapshot"})),
}


class SourceOptions(Options):
    messages: bool = False
    """Deliver logical messages (`pg_logical_emit_message`) too."""
    replica_identity: Literal["full"] | None = None
    """For saved events: their tables have REPLICA IDENTITY FULL, so rules can judge deletes."""

    can_resnapshot: ClassVar[bool] = False
    """Whether the source acts on `PipelineState.snapshot_requests`."""
    is_shared: ClassVar[bool] = False
    """Whether several processes can read the source together. They use no state directory."""

    @property
    def table_patterns(self) -> list[str]:
        """The names and globs of the tables to capture."""
        return ["*"]

    def as_sent(self, tables: Sequence[TableSchema], values: Values) -> list[TableSchema]:
        """Discovered tables as this source hands them to the first step."""
        return list(map(with_full_identity, tables) if self.replica_identity else tables)

    def lets_through(self) -> EventFilter:
        return _BY_SNAPSHOT[getattr(self, "snapshot", "initial")]

    def record_reader(self, pipeline_name: str) -> RecordReader:
        return RecordReader(
            pipeline_name,
            has_full_identity=self.replica_identity == "full",
            wants_messages=self.messages,
        )


class Retyper(Protocol):
    """Gives a sink the types that it would get if it were the pipeline's only one."""

    def table(self, table: TableSchema) -> TableSchema: ...

    def records(self, records: RecordBatch) -> RecordBatch: ...


AnyOptions = TypeVar("AnyOptions", bound=SourceOptions)


class SourceConnector(ABC, Generic[AnyOptions]):
    """Talks to a source. It is made by `registry.load_connector`, and connects only when used."""

    def __init__(self, options: AnyOptions, pipeline: Pipeline) -> None:
        self.options = options
        self.pipeline = pipeline

    @abstractmethod
    def open(self, preflight: Preflight, *, until_caught_up: bool) -> Source: ...

    def retyper(self, values: Values) -> Retyper | None:
        """For one of several sinks that is no mirror. None if no sink changes what is sent."""
        return None

    @abstractmethod
    def identify(self) -> SourceIdentity:
        """Ask the server who it is. An unreachable one is an `Outage`."""

    @abstractmethod
    def discover(self) -> list[TableSchema]:
        """The tables' schemas, whatever the pipeline's `columns` and `values` say."""

    def inspect(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        """What `discover` gives, and every problem that would stop a run. This changes nothing."""
        return self.discover(), []

    def inspect_all(self) -> tuple[list[TableSchema], list[Diagnostic]]:
        """As `inspect`, but with the tables that a run would set aside."""
        return self.inspect()

    @abstractmethod
    def status(self) -> dict[str, object]:
        """Where the pipeline stands. Sizes are named `..._bytes`."""

    def measure(self) -> Measurement:
        """For the metrics, on a connection of its own."""
        return Measurement()

    def snapshot_progress(self) -> list[SnapshotProgress]:
        """The unfinished snapshots, from the state directory alone."""
        return []

    def can_snapshot(self, table: str) -> bool:
        """False for a discovered table that lacks a primary key, if snapshots need one."""
        return True

    def check_where(self, table: str, where: str) -> None:
        """Raise unless a snapshot of this captured table can be limited by this SQL condition."""
        raise RowtailorError(
            "This source cannot snapshot only some of a table's rows.",
            "Leave the condition out, to send the whole table again.",
        )

    def created(self) -> list[str]:
        """What this pipeline made outside its state directory."""
        return []

    def drop_created(self) -> None:
        """Remove all that `created` lists."""
        return


def with_full_identity(table: TableSchema) -> TableSchema:
    return replace(table, identity=frozenset(table.row.fields))


def with_text_decimals(table: TableSchema) -> TableSchema:
    """A table as Debezium sends it with `decimal.handling.mode=string`."""
    columns = table.row.fields
    texts = {n: text for n, type_ in columns.items() if (text := _to_text(type_)) != type_}
    key = table.key and table.key.with_fields({n: _to_text(t) for n, t in table.key.fields.items()})
    in_bytes = {name: columns[name] for name in texts} | dict(table.debezium_types)
    return replace(table.with_columns({**columns, **texts}), key=key, debezium_types=in_bytes)


def _to_text(type_: FieldType) -> FieldType:
    if type_.items is not None:
        return replace(type_, items=_to_text(type_.items))
    if type_.name is None or codec_for(type_).kind != "decimal":
        return type_
    return with_default_of(
        type_, FieldType("string", DECIMAL_TEXT, type_.optional, type_.parameters)
    )
