"""Shapes a stream of events, compiling a plan whenever a new schema appears."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from rowtailor.capture.state import PipelineState
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.diagnostics import Code, Diagnostic, Outage, RowtailorError, SpecError, SpecPath
from rowtailor.events.arrays import copy_values, to_values
from rowtailor.events.batch import Batch, RecordBatch, coalesce
from rowtailor.events.event import MAX_BATCH_EVENTS, Event
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.destinations import Destinations
from rowtailor.plan.drift import WAYS_OUT, DriftWatch
from rowtailor.plan.execution import Execution
from rowtailor.plan.hiding.evidence import ReadEvents
from rowtailor.plan.hiding.sources import read_ahead
from rowtailor.plan.hiding.watch import EventCheck, HidingWatch, LookAhead
from rowtailor.plan.known_destinations import KnownDestinations
from rowtailor.plan.missing_columns import has_catalog, is_named
from rowtailor.plan.plan import Plan, SchemaMismatch, StepFailure, describe
from rowtailor.plan.preflight import check_secrets, check_sink_tables, summarise
from rowtailor.spec.model import Spec
from rowtailor.steps.keep import Keep

log = logging.getLogger(__name__)


# Errors name an event by this metadata, and sinks use it to recognise a repeated event.
_POSITION_METADATA = {
    f"source.{name}" for name in ("connector", "ts_ms", "snapshot", "lsn", "file", "pos", "row")
}
_WOULD_LEAK = "may fail to hide something in this event, so it was not delivered"


class Shaper:
    """Shapes batches. Without a state directory, as in `apply`, drift is only reported."""

    def __init__(
        self,
        spec: Spec,
        state: PipelineState | None = None,
        *,
        keeps_envelopes: bool = False,
        look_ahead: LookAhead | None = None,
        saved_events: ReadEvents | None = None,
        watches_hiding: bool = True,
        known: KnownDestinations | None = None,
    ) -> None:
        """Turn `watches_hiding` off for examples and dead letters, which may lack columns."""
        self._spec = spec
        self._keeps_envelopes = keeps_envelopes
        self._state = state
        self._compile = lru_cache(maxsize=16_384)(partial(compile_plan, spec))
        self._plans: dict[str, tuple[TableSchema, Plan]] = {}
        self._hiding = HidingWatch(
            spec, state, look_ahead or partial(_read_ahead_in_a_run, spec, state), saved_events
        )
        self._watches_hiding = watches_hiding
        self._event_checks: dict[str, EventCheck | None] = {}
        self._drift = DriftWatch(spec, state)
        self._destinations = Destinations(spec.sink if state else None)
        if isinstance(spec.source, FileSourceOptions):  # It has no catalog to start from.
            worked = filter(spec.delivers, self._drift.worked)
            self._note_destinations(compile_plan(spec, each, is_preview=True) for each in worked)
        self.known = known or KnownDestinations(spec, state)
        self._warned: set[object] = set()
        self._is_checked = False

    def shape(
        self, batch: Batch, set_aside: Callable[[StepFailure], None] | None = None
    ) -> Iterator[Batch]:
        """Yield the shaped batches.

        A record that fails goes to `set_aside` if its failure is skippable. Otherwise the records
        before it are yielded, with their position, and the failure is raised.
        """
        if batch.snapshots_begun or batch.is_rewound:
            begun = self.outputs_of(batch.snapshots_begun)
            yield Batch([], snapshots_begun=begun, is_rewound=batch.is_rewound)
        if self._hiding.read_notes(batch.notes):
            self._plans.clear()
        execution = Execution(self._admit, may_skip=set_aside is not None)
        shaped, failures = execution.run(batch.records)
        for failure in failures:
            if set_aside is None or not failure.is_skippable:
                yield from _to_batches(shaped, position=_position_before(failure, batch))
                raise failure
            set_aside(failure)
        skipped = PassedOver(superseded_update=execution.skipped)
        yield from _to_batches(
            shaped,
            position=batch.position,
            snapshots_ended=self.outputs_of(batch.snapshots_ended),
            snapshot_progress=batch.snapshot_progress,
            passed_over=skipped + PassedOver(batch.passed_over),
            has_more=batch.has_more,
        )

    def _admit(
        self, records: RecordBatch
    ) -> tuple[Plan | None, RecordBatch | None, StepFailure | None]:
        """Find a record batch's plan, and check for leaks. A logical message has no plan."""
        if records.table.shape == "message":
            return None, records, None
        try:
            plan = self._plan_of(records)
        except SchemaMismatch as mismatch:
            mismatch.record = records.take([0])
            return None, None, mismatch
        if (check := self._event_checks.get(records.table.destination)) is None:
            return plan, records, None
        if records.table.row.is_open:
            # The check may take a suspect field out of a document. The copies go into the source's
            # own record batch, because dead letters are made from it and must lack the field too.
            records.after = copy_values(records.after)
        changes = zip(records.ops, to_values(records.keys), to_values(records.values), strict=True)
        for index, (op, key, value) in enumerate(changes):
            if value and (leaks := check(op, key, value)):
                located = list(map(self._spec.locate, leaks))
                leak = _mismatch(records.position_at(index), plan, located, _WOULD_LEAK)
                leak.note = self._hiding.note_on(plan.table)
                leak.record = records.take([index])
                return plan, records.take(range(index)) if index else None, leak
        return plan, records, None

    def shape_events(self, events: Sequence[Event]) -> Sequence[Event]:
        return [each for batch in self.shape(Batch.from_events(events)) for each in batch.events]

    def judged_columns(self, table: TableSchema) -> frozenset[str]:
        if not any(isinstance(s, Keep) and s.applies_to(table) for s in self._spec.transforms):
            return frozenset()  # With many tables, a plan for each would slow the start.
        plan = self._compile(table)
        judged = (n for n in table.row.fields if plan.renames.get(n, n) in plan.origins_judged)
        return frozenset(judged)

    def event_filter_of(self, table: TableSchema) -> EventFilter:
        return compile_plan(self._spec, table, is_preview=True).event_filter_of_steps

    def outputs_of(self, tables: Sequence[TableSchema]) -> list[TableSchema]:
        """The shaped schemas, of the tables for which a snapshot brings every row to keep."""
        plans = map(self._compile, tables)
        return [plan.output for plan in plans if plan.event_filter_of_steps.passes_snapshots]

    def preflight(
        self, tables: Sequence[TableSchema], found: Sequence[Diagnostic]
    ) -> set[str] | None:
        """Do all that `check` does, and stop on an error. Gives the metadata that is needed."""
        plans = [compile_plan(self._spec, table, is_preview=True) for table in tables]
        found = [*found, *check_secrets(self._spec), *self._hiding.check_at_start(tables)]
        found += check_sink_tables(self._spec, tables, self._state)
        drift = self._drift.broken_by(tables)
        diagnostics = summarise(self._spec, plans, found, drift, self._hiding.hidden_before())
        self._warn(diagnostics)
        if errors := [diagnostic for diagnostic in diagnostics if diagnostic.is_error]:
            raise SpecError(errors)
        self._warned.update(_warning_key(each) for plan in plans for each in plan.diagnostics)
        self._is_checked = True
        self._drift.start_from(tables)
        self._hiding.start_from(tables)
        self._destinations = Destinations(self._spec.sink)
        plans = [plan for plan in plans if self._spec.delivers(plan.table)]
        self._note_destinations(plans)
        self._plans.clear()
        return self._metadata_of(plans)

    def metadata_for(self, table: TableSchema) -> frozenset[str] | None:
        """The metadata that `apply` needs. It prints whole envelopes, whatever the sink is."""
        plan = self._compile(table)
        needed = self._metadata_of([plan]) if plan.output.shape == "row" else None
        return None if needed is None else frozenset(needed)

    def with_later_names(self, table: TableSchema) -> TableSchema:
        """An event's schema, with today's names for the columns that were renamed since."""
        return table if table.shape == "message" else self._hiding.admit(table)[0]

    def warn_of_unused_patterns(self) -> None:
        """Call this at the end of the input, when no further table can come."""
        for pattern in self._hiding.unused_patterns():
            log.warning('"%s" matched no event, so it has held nothing back.', pattern)

    def remember_schemas(self) -> None:
        """Store the schemas that have worked so far."""
        self._drift.save()
        self._hiding.save()
        self.known.save()

    def _note_destinations(self, plans: Iterable[Plan]) -> None:
        for plan in plans:
            self._destinations.clashes_of(plan)

    def _metadata_of(self, plans: Sequence[Plan]) -> set[str] | None:
        if self._keeps_envelopes or any(plan.metadata_read is None for plan in plans):
            return None
        read = (plan.metadata_read or () for plan in plans)
        return _POSITION_METADATA.union(*read, self._hiding.metadata_read)

    def _plan_of(self, records: RecordBatch) -> Plan:
        table = records.table
        known = self._plans.get(table.destination)
        if known is None or known[0] is not table:
            known = self._plans[table.destination] = table, self._plan_for(records.position_at(0))
        return known[1]

    def _plan_for(self, event: Event) -> Plan:
        table, leaks = event.table, list[Diagnostic]()
        if self._watches_hiding:
            table, leaks = self._hiding.admit(table)
            self._event_checks[table.destination] = self._hiding.event_check(table)
        plan = self._compile(table)
        errors = [*plan.errors, *map(self._spec.locate, self._destinations.clashes_of(plan))]
        if leaks and not any(each.code is Code.UNKNOWN_TABLE for each in errors):
            located = list(map(self._spec.locate, leaks))
            raise _mismatch(event, plan, located, _WOULD_LEAK)
        if errors:
            raise _mismatch(event, plan, errors, "does not fit this event")
        self._log_renames(plan)
        if broken := self._drift.judge(plan.table):
            may_pass = self._spec.on_drift == "warn" or self._drift.is_over(event, broken)
            if self._state is not None and not may_pass:
                verdict = "is broken by a change to the table's schema"
                raise _mismatch(event, plan, broken, verdict, WAYS_OUT)
            self._warn_of_drift(event, plan, broken)
            plan = self._compile(table, has_drifted=True)
        self._warn(each for each in plan.diagnostics if not self._is_noise(each, event.table))
        self.known.attach(plan)
        return plan

    def _is_noise(self, diagnostic: Diagnostic, table: TableSchema) -> bool:
        """Whether a column is missing from only some of a step's tables, as preflight found."""
        if diagnostic.missing is None or is_named(self._spec, diagnostic.path, table):
            return False
        return self._is_checked

    def _log_renames(self, plan: Plan) -> None:
        for old, new in plan.renames.items():
            if (mark := (plan.table.name, old, new)) not in self._warned:
                self._warned.add(mark)
                fate = f'is taken for "{new}"' if new else "is left out, since it may be hidden"
                log.warning('In older events of %s, "%s" %s.', plan.table.name, old, fate)

    def _warn_of_drift(self, event: Event, plan: Plan, broken: Sequence[Diagnostic]) -> None:
        if (mark := tuple(broken)) not in self._warned:
            self._warned.update((mark, *map(_warning_key, broken)))
            verdict = "does not fit the schema of this event"
            log.warning("%s", _mismatch(event, plan, broken, verdict))

    def _warn(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            if (
                diagnostic.code.severity == "warning"
                and _warning_key(diagnostic) not in self._warned
            ):
                self._warned.add(_warning_key(diagnostic))
                log.warning("%s", diagnostic)


def _read_ahead_in_a_run(spec: Spec, state: PipelineState | None) -> Sequence[TableSchema]:
    """Read the source's tables. A failure becomes an outage, so that the source restarts and
    reports it if it lasts."""
    try:
        return read_ahead(spec, state)
    except RowtailorError as error:
        if not has_catalog(spec):
            raise
        raise Outage(error.message, error.fix) from error


def _first_number(records: RecordBatch) -> int:
    return records.numbers[0]


def _to_batches(shaped: Sequence[RecordBatch], **rest: Any) -> Iterator[Batch]:
    """Yield one batch, or several if it would be too long. Only the last has the position."""
    whole = Batch(coalesce(sorted(filter(None, shaped), key=_first_number)), **rest)
    starts = range(0, whole.size, MAX_BATCH_EVENTS)
    for start in starts[:-1]:
        yield whole.slice(start, start + MAX_BATCH_EVENTS)
    yield replace(whole, records=whole.slice(starts[-1]).records) if starts[1:] else whole


def _position_before(failure: StepFailure, batch: Batch) -> object | None:
    failed = failure.record
    if batch.position_before is not None:
        return batch.position_before(failed.position_at(0), failure.note)
    reached = [each for number, each in batch.checkpoints if number <= _first_number(failed)]
    return reached[-1] if reached else None


def _warning_key(diagnostic: Diagnostic) -> tuple[SpecPath, str]:
    return diagnostic.path, diagnostic.message


def _mismatch(
    event: Event, plan: Plan, problems: Sequence[Diagnostic], verdict: str, *advice: str
) -> SchemaMismatch:
    titles = {step.path: str(step) for step in plan.steps}
    first = problems[0].path
    step = titles.get(first[:2]) or titles.get(first[:1]) or "the spec"
    lines = (f"{describe(event)}: {step} {verdict}.", *map(str, problems), *advice)
    failure = SchemaMismatch("\n".join(lines))
    failure.path, failure.diagnostics = first, problems
    return failure
