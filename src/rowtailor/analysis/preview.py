"""A sample event after every step. It runs the code that a run does, with taps between steps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import msgspec

from rowtailor.analysis.sample_events import Operation, sample_events
from rowtailor.compiler.step import Stage
from rowtailor.diagnostics import Diagnostic, SpecPath, to_path_text
from rowtailor.events.batch import Batch, RecordBatch
from rowtailor.events.event import OPERATIONS, TOMBSTONE, Event, Json, Row
from rowtailor.events.jsontext import ENCODER, parse_json
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.execution import run_plan
from rowtailor.plan.plan import Plan, PlannedStep, StepFailure
from rowtailor.plan.preflight import check_limits
from rowtailor.spec.model import Spec

Status = Literal["known", "unknown", "failed"]

OPERATION_NAMES = {code: name for name, code in OPERATIONS.items()} | {TOMBSTONE: "tombstone"}


class SeenEvent(msgspec.Struct):
    op: str
    destination: str
    key: Json
    value: Json
    headers: Row | None


class Change(msgspec.Struct):
    kind: Literal["added", "removed", "changed"]
    path: tuple[str, ...]
    """From the first event's `destination`, `key` or `value` down."""


class StepPreview(msgspec.Struct):
    path: str
    """The step's place in the spec."""
    type: str
    fields: list[str]
    """The row's fields after the step, as far as they are known."""
    status: Status = "known"
    events: list[SeenEvent] = []
    dropped: list[str] = []
    """For each event that ends here, what it was and why."""
    changes: list[Change] = []
    problem: str | None = None


class Preview(msgspec.Struct):
    table: str
    op: Operation
    status: Status
    steps: list[StepPreview]
    """They end with the first that fails."""
    events: list[SeenEvent] | None
    """What the sink gets, if that is known."""
    problem: str | None = None
    sink: str | msgspec.UnsetType = msgspec.UNSET
    """Which of several sinks that is."""


def preview_table(
    spec: Spec,
    table: TableSchema,
    op: Operation = "insert",
    values: Mapping[str, str] | None = None,
    old_values: Mapping[str, str] | None = None,
) -> Preview:
    """`values` replace those of the sample row, and `old_values` those before an update."""
    table = table if op == "snapshot" else table.as_streamed()
    events = sample_events(spec, table, op, values or {}, old_values or {})
    plan = compile_plan(spec, table, is_preview=True)
    trace = _Trace(plan, events)
    shown = [step for step in plan.steps if _is_in_spec(step)]
    views = [trace.steps[step.path] for step in shown]
    if keys := next((step for step in shown if step.step.stage is Stage.KEY), None):
        # Keys are made early, from the table's own columns, and the spec has them last.
        unkeyed = compile_plan(spec.model_copy(update={"keys": {}}), table, is_preview=True)
        early = _Trace(unkeyed, events).steps
        shown = [*(step for step in shown if step is not keys), keys]
        views = [*(early[step.path] for step in shown[:-1]), trace.as_last(keys)]

    diagnostics = [*check_limits(spec), *plan.diagnostics]
    steps = list(_judged(shown, views, diagnostics))
    error = next((each.message for each in diagnostics if each.is_error), None)
    problem = steps[-1].problem or error
    status: Status = "failed" if problem else steps[-1].status
    delivered = trace.delivered if status == "known" else None
    return Preview(table.name, op, status, steps, delivered, problem)


def generated_code(spec: Spec, table: TableSchema) -> str:
    """The function that a run calls for this table's changes."""
    return compile_plan(spec, table.as_streamed(), reads_secrets=False).source


def _is_in_spec(planned: PlannedStep) -> bool:
    if planned.step.stage is Stage.KEY:
        return planned.path[0] == "keys"
    return bool(planned.step.model_fields_set)


class _Trace:
    """What the taps of one plan see."""

    def __init__(self, plan: Plan, events: Sequence[Event]) -> None:
        self.steps = {
            step.path: StepPreview(
                to_path_text(step.path),
                "Source" if step.step.stage is Stage.SOURCE else step.step.type_name(),
                list(step.columns),
            )
            for step in plan.steps
        }
        self.delivered: list[SeenEvent] = []
        self._plan = plan
        self._problem: str | None = None
        try:
            for event in events:
                self.delivered += map(_see, run_plan(plan, event, self._tap))
        except StepFailure as failure:
            self._problem = self.steps[failure.path].problem = str(failure)

    def as_last(self, keys: PlannedStep) -> StepPreview:
        view, last = self.steps[keys.path], [*self.steps.values()][-1]
        return StepPreview(
            view.path, view.type, last.fields, events=self.delivered, problem=self._problem
        )

    def _tap(self, path: SpecPath, batch: RecordBatch, dropped: Mapping[int, str] | None) -> None:
        if dropped is None:
            self.steps[path].events += map(_see, Batch(self._plan.to_output(batch)).events)
        for index, reason in sorted((dropped or {}).items()):
            self.steps[path].dropped.append(f"{OPERATION_NAMES[batch.ops[index]]}: {reason}")


def _see(event: Event) -> SeenEvent:
    parts = parse_json(ENCODER.encode((event.key, event.value, event.headers)))
    return SeenEvent(OPERATION_NAMES[event.op], event.destination, *parts)


def _judged(
    planned: Sequence[PlannedStep], views: Sequence[StepPreview], diagnostics: Sequence[Diagnostic]
) -> Iterator[StepPreview]:
    previous: StepPreview | None = None
    for step, view in zip(planned, views, strict=True):
        own = [each for each in diagnostics if step.path[:2] == each.path[: len(step.path[:2])]]
        is_custom = any(each.code.severity == "unknown" for each in own)
        if previous and (previous.status == "unknown" or (is_custom and previous.events)):
            view = StepPreview(view.path, view.type, view.fields, "unknown")
        errors = [each for each in own if each.is_error and step.step.stage is not Stage.SOURCE]
        if problem := f"{errors[0].message}\n  fix: {errors[0].fix}" if errors else view.problem:
            yield StepPreview(view.path, view.type, view.fields, "failed", problem=problem)
            return
        if previous and previous.events and view.events:
            view.changes = _changes_between(previous.events[0], view.events[0])
        yield (previous := view)


def _changes_between(old: SeenEvent, new: SeenEvent) -> list[Change]:
    parts = ("destination", "key", "value")
    return [each for n in parts for each in _changes(getattr(old, n), getattr(new, n), (n,))]


def _changes(old: Json, new: Json, path: tuple[str, ...]) -> Iterator[Change]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield Change("changed", path)
        return
    for name, cell in new.items():
        if name in old:
            yield from _changes(old[name], cell, (*path, name))
        else:
            yield Change("added", (*path, name))
    yield from (Change("removed", (*path, name)) for name in old if name not in new)
