"""What is known about one table's events before any of them is read, and the code to shape them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from traceback import walk_tb
from typing import Any

from rowtailor.compiler.constants import INTEGER
from rowtailor.compiler.context import Context
from rowtailor.compiler.destinations import KNOWN
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.renames import Renames
from rowtailor.compiler.step import Step
from rowtailor.compiler.true_values import CustomStep
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import (
    ConversionError,
    Diagnostic,
    EventError,
    Outage,
    RowtailorError,
    SpecPath,
    to_path_text,
)
from rowtailor.events.arrays import convert_texts, null_rows, to_values
from rowtailor.events.batch import RecordBatch
from rowtailor.events.event import TRUNCATE, Event
from rowtailor.events.jsontext import parse_json
from rowtailor.events.table import TableSchema
from rowtailor.events.types import TEXT, FieldType, parse_type
from rowtailor.steps.columns.copies import BareKey

Tap = Callable[[SpecPath, RecordBatch, Mapping[int, str] | None], None]
"""Receives the batch after each step, and the reasons for any records that are to be dropped."""


@dataclass(frozen=True, slots=True)
class PlannedStep:
    path: SpecPath
    step: Step
    output: TableSchema
    """The schema after the step."""
    columns: Mapping[str, Column]
    """The row's fields after the step, with their lineage."""
    start: tuple[int, int]
    """The stage and the line where its code starts."""

    def __str__(self) -> str:
        return f"{to_path_text(self.path)} ({self.step.type_name()})"


class StepFailure(EventError):
    """A step could not handle an event."""

    record: RecordBatch
    """A record batch with only the failed event, as the source gave it."""
    path: SpecPath
    """The step's place in the spec."""
    note: str = ""
    """A note that is stored with the position, so that a later run stops at this event too."""

    @property
    def is_skippable(self) -> bool:
        """Whether the event may become a dead letter. It may not if a service or a disk failed."""
        cause: BaseException | None = self
        while cause is not None:
            if isinstance(cause, _NEVER_SKIPPED):
                return False
            cause = cause.__cause__
        return True


class SchemaMismatch(StepFailure):
    """A step does not fit an event's schema."""

    diagnostics: Sequence[Diagnostic]


_NEVER_SKIPPED = (SchemaMismatch, BareKey, Outage, OSError, MemoryError)


@dataclass(frozen=True)
class Plan:
    table: TableSchema
    steps: tuple[PlannedStep, ...]
    diagnostics: tuple[Diagnostic, ...]
    stages: Sequence[Writer]
    """The generated functions, in order. Most plans have one."""
    metadata_read: frozenset[str] | None
    """The envelope's metadata that the code reads. None if it delivers the whole envelope."""
    origins_judged: frozenset[str]
    """The columns that decide whether a row is delivered."""
    origins_named: frozenset[str]
    """The columns that its steps ask for by name."""
    custom_steps: Mapping[int, tuple[SpecPath, CustomStep]]
    """The user's own code, by the stage that follows it."""
    context: Context
    source_event_filter: EventFilter
    renames: Renames
    """The renames that the code applies first to older events. `table` has the new names."""
    _memory: dict[object, object] = field(default_factory=dict)
    """What steps carry over from one batch to the next."""

    @property
    def event_filter(self) -> EventFilter:
        """The events that the source sends and every step lets through."""
        return self.source_event_filter.then(self.event_filter_of_steps)

    @property
    def event_filter_of_steps(self) -> EventFilter:
        event_filters = (each.step.lets_through(each.columns, self.context) for each in self.steps)
        return reduce(EventFilter.then, event_filters)

    @property
    def output(self) -> TableSchema:
        return self.steps[-1].output

    @property
    def errors(self) -> list[Diagnostic]:
        return [diagnostic for diagnostic in self.diagnostics if diagnostic.is_error]

    @property
    def source(self) -> str:
        return "\n\n".join(code.source for code in self.stages)

    @cached_property
    def _functions(self) -> list[Callable[..., RecordBatch]]:
        return [code.load() for code in self.stages]

    @cached_property
    def truncate_row(self) -> dict[str, Any]:
        """A truncate in the row shape. After Merge, it says whose rows are gone."""
        tag = self.output.routing and self.output.routing.tag
        return {"__op": TRUNCATE} | ({tag.field: tag.value} if tag else {})

    @cached_property
    def _truncate_output(self) -> TableSchema:
        types = {n: TEXT if type(v) is str else INTEGER for n, v in self.truncate_row.items()}
        value, output = FieldType("struct", fields=types), self.output
        routed = {name: getattr(output, name) for name in ("destination", "routing", "table_id")}
        return replace(self.table, key=None, value=value, shape="row", truncated=output, **routed)

    def share_destinations(self, known: dict[str, str]) -> None:
        """Note here the destinations that rows choose, and go on from those that it has."""
        self._memory[KNOWN] = known

    def run_stage(self, stage: int, batch: RecordBatch, tap: Tap | None) -> list[RecordBatch]:
        """Run one generated function. A failure leaves the plan and the batch unchanged."""
        function, memory = self._functions[stage], dict(self._memory)
        try:
            shaped = [function(copy(batch), memory, tap)]
            if stage == len(self.stages) - 1:
                shaped = self.to_output(shaped[0])
            for each in () if self.context.sink_converts else shaped:
                convert_texts(each.keys)
                convert_texts(each.values)
        except Exception as error:
            # The failing line identifies the step, so generated code need not track it.
            frames = walk_tb(error.__traceback__)
            lines = (line for frame, line in frames if frame.f_code is function.__code__)
            place = stage, next(lines, self.stages[stage].next_line_number)
            path = [step.path for step in self.steps if step.start <= place][-1]
            raise self.to_failure(error, batch, path) from error
        self._memory.clear()
        self._memory.update(memory)
        return shaped or [batch.take(())]

    def to_output(self, batch: RecordBatch) -> list[RecordBatch]:
        """Give a batch its output schema, and split it by destination."""
        return [each for part in self._by_schema(batch) for each in _by_target(part)]

    def _by_schema(self, batch: RecordBatch) -> list[RecordBatch]:
        """In the row shape, a truncate has its own schema."""
        batch = replace(batch, table=self.output, true_values=None)
        if batch.rows is None and self.table.shape == "row":
            images = zip(to_values(batch.before), to_values(batch.after), strict=True)
            batch.rows = [before if after is None else after for before, after in images]
        if batch.rows is None or TRUNCATE not in batch.ops:
            return [batch]
        tombstones = set(null_rows(batch.metadata))
        truncates = {n for n, op in enumerate(batch.ops) if op == TRUNCATE} - tombstones
        cuts = sorted({0, len(batch), *truncates, *(n + 1 for n in truncates)})
        parts = [batch.take(range(start, end)) for start, end in pairwise(cuts)]
        for start, part in zip(cuts, parts, strict=False):
            if start in truncates:
                part.table, part.rows = self._truncate_output, [self.truncate_row]
        return parts

    def to_failure(self, error: Exception, batch: RecordBatch, path: SpecPath) -> StepFailure:
        """Wrap an error in a failure that names the step and the batch's first record."""
        step = next(step for step in reversed(self.steps) if step.path == path)
        if isinstance(error, ConversionError):
            cause, fix = error.message, error.fix
        elif isinstance(error, RowtailorError):
            cause, fix = f"{step}: {error.message}", error.fix
        else:
            # The exception's own text may quote the row.
            cause = f"{step}: it raised {type(error).__name__}."
            fix = "Run with --debug to see where."
        failure = StepFailure(f"{describe(batch.position_at(0))}: {cause}", fix)
        failure.record, failure.path = batch, step.path
        return failure


def _by_target(batch: RecordBatch) -> list[RecordBatch]:
    if batch.targets is None:
        return [batch]
    indices = defaultdict(list)
    for index, target in enumerate(batch.targets):
        indices[target].append(index)
    batch, parts = replace(batch, targets=None), []
    for target, rows in indices.items():
        part, table = batch.take(rows) if len(indices) > 1 else batch, _at(batch.table, target)
        parts.append(replace(part, table=table, destination=table.destination))
    return parts


@lru_cache(maxsize=16_384)
def _at(table: TableSchema, target: str | tuple[str, bytes]) -> TableSchema:
    """It is cached, since sinks keep their own work on a schema by that object."""
    if isinstance(target, str):
        return table.routed_to(target)
    return replace(table.routed_to(target[0]), value=parse_type(parse_json(target[1])))


def describe(event: Event) -> str:
    """Name an event by its table and its position, without any of its values."""
    places = [event.place] if event.place else []
    source = (event.value or {}).get("source") if event.table.shape == "envelope" else None
    if isinstance(source, dict):
        if isinstance(lsn := source.get("lsn"), int):
            places.append(f"LSN {lsn >> 32:X}/{lsn & 0xFFFFFFFF:X} ({lsn})")
        elif source.get("file"):
            places.append(f"{source['file']}:{source.get('pos')}")
    subject = event.table.name or event.destination
    return f"{subject} at {', '.join(places)}" if places else subject
