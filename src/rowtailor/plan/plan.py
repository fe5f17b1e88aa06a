"""What is known about one table's events before any of them is read, and the code to shape them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from traceback import walk_tb

from rowtailor.compiler.event_filter import EventFilter
from rowtailor.compiler.flow import Column, Context
from rowtailor.compiler.renames import Renames
from rowtailor.compiler.step import Step
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import Diagnostic, EventError, RowtailorError, SpecPath, to_path_text
from rowtailor.events.event import Event, Json, Row
from rowtailor.events.table import TableSchema

Tap = Callable[[SpecPath, tuple[str, Json, Row | None, Row | None] | None, str | None], None]
"""Called after each step with its place and `(op, key, value, headers)`, or with the reason for a
drop. Later steps change the same dicts, so a tap copies what it keeps."""


@dataclass(frozen=True, slots=True)
class PlannedStep:
    path: SpecPath
    step: Step
    output: TableSchema
    """The schema after the step."""
    columns: Mapping[str, Column]
    """The row's fields after the step, with their lineage."""
    first_line: int
    """Where the step's code starts in the generated function."""
    takes_bundles: bool

    def __str__(self) -> str:
        return f"{to_path_text(self.path)} ({self.step.type_name()})"


class StepFailure(EventError):
    """A step could not handle an event."""

    event: Event
    path: SpecPath
    """The step's place in the spec."""


@dataclass(frozen=True)
class Plan:
    table: TableSchema
    steps: tuple[PlannedStep, ...]
    diagnostics: tuple[Diagnostic, ...]
    code: Writer
    metadata_read: frozenset[str] | None
    """What the code reads of the envelope beside its images. None: it delivers the envelope."""
    origins_read: frozenset[str]
    """The columns that its rules and templates read."""
    origins_judged: frozenset[str]
    """The columns that decide whether a row is delivered."""
    origins_named: frozenset[str]
    """The columns that its steps ask for by name."""
    context: Context
    source_event_filter: EventFilter
    renames: Renames
    """What the code does first, to events from before a rename. `table` has the new names."""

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

    @cached_property
    def takes_bundles(self) -> bool:
        return all(step.takes_bundles for step in self.steps)

    @property
    def unread_columns(self) -> frozenset[str]:
        """Those that certainly make no difference to what is delivered."""
        if not self.takes_bundles:
            return frozenset()
        origins = (column.origins for column in self.steps[-1].columns.values())
        key = self.table.key.fields if self.table.key else ()
        return frozenset(self.table.row.fields).difference(key, self.origins_read, *origins)

    @cached_property
    def _function(self) -> Callable[..., None]:
        return self.code.load()

    def run(
        self, events: Sequence[Event], emit: Callable[[Event], None], tap: Tap | None = None
    ) -> None:
        """Shape events of this plan's table. They are used up: their dicts are changed in place."""
        function = self._function
        try:
            function(events, emit, self.output, tap)
        except Exception as error:
            raise self._blame(error) from error

    def _blame(self, error: Exception) -> StepFailure:
        """The traceback knows the event and the step, so the loop need not keep track of them."""
        frame, line = next(
            (frame, line)
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_code is self._function.__code__
        )
        event: Event = frame.f_locals["event"]
        step = [step for step in self.steps if step.first_line <= line][-1]
        if isinstance(error, RowtailorError):
            cause, fix = error.message, error.fix
        else:
            # The exception's own text may quote the row.
            cause, fix = f"it raised {type(error).__name__}.", "Run with --debug to see where."
        failure = StepFailure(f"{describe(event)}: {step}: {cause}", fix)
        failure.event, failure.path = event, step.path
        return failure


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
