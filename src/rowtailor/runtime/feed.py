"""Shaped batches from a spec's source, and the one function that acknowledges them."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import PipelineState, new_progress
from rowtailor.compiler.event_filter import EventFilter
from rowtailor.connectors.mirror.options import KeepsRows
from rowtailor.connectors.registry import load_connector
from rowtailor.connectors.sink import SinkOptions
from rowtailor.diagnostics import Diagnostic, Outage, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.event import SetAside
from rowtailor.events.protocols import Source
from rowtailor.events.table import TableSchema
from rowtailor.plan.hiding.new_tables import leak_in
from rowtailor.plan.preflight import problem_with
from rowtailor.runtime.known_sinks import KnownSinks
from rowtailor.runtime.outputs import Output
from rowtailor.runtime.retry import Backoff
from rowtailor.runtime.standby import Locking
from rowtailor.runtime.watcher import Watcher
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


class Shaped(NamedTuple):
    batches: Sequence[Batch]
    """One for each sink."""
    position: object | None = None
    """Where the source resumes once all of them are durable."""
    is_awaited: bool = False


class _SnapshotsRequested(Exception):
    """A source reads the requests as it starts, so it has to start again."""


class Feed:
    """Iterate for batches, and acknowledge each once it is durable.

    A batch may be empty: an idle or unreachable source gives several a second.
    """

    def __init__(
        self, source: Source, outputs: Sequence[Output], backoff: Backoff, watcher: Watcher
    ) -> None:
        self.source, self.outputs = source, outputs
        self._backoff, self._watcher = backoff, watcher
        self._unacknowledged: Outage | None = None
        self.shaped = self._through_outages()
        """The batches of all sinks. Iterating over the feed itself gives those of the first."""

    def __iter__(self) -> Iterator[Batch]:
        return (each.batches[0] for each in self.shaped)

    def acknowledge(self, batch: Batch | Shaped) -> bool:
        """Record that this batch and all before it are delivered. If False, they come again."""
        if batch.position is not None:
            for output in self.outputs:
                output.shaper.remember_schemas()
            try:
                self.source.acknowledge(batch.position)
            except Outage as outage:
                self._unacknowledged = outage
                return False
            self._backoff.reset()
        return True

    def close(self) -> None:
        self.shaped.close()

    def _through_outages(self) -> Generator[Shaped, None, None]:
        while True:
            try:
                with closing(self.source.batches()) as batches:
                    for batch in batches:
                        self._backoff.end_outage()
                        self._watcher.on_read(batch)
                        yield from self._shape(batch)
                        if self._unacknowledged is not None:
                            raise self._unacknowledged
                return
            except _SnapshotsRequested:
                ticks: Iterator[None] = iter(())
            except Outage as outage:
                self._unacknowledged = None
                ticks = self._backoff.wait_out(outage)
            for _ in ticks:
                yield Shaped([Batch([])] * len(self.outputs), is_awaited=True)
            yield Shaped([Batch([], is_rewound=True)] * len(self.outputs))

    def _shape(self, batch: Batch) -> Iterator[Shaped]:
        """A sink's share may come in several parts, of which the last has a position."""
        reached: list[object] = []
        for parts in zip_longest(*(each.shaped(batch) for each in self.outputs)):
            reached += (each.position for each in parts if each and each.position is not None)
            # A step that is about to stop the run gives the position before its record.
            earlier = [each for each in reached if each is not batch.position]
            is_reached = len(reached) == len(parts) and all(each == earlier[0] for each in earlier)
            position = next(iter(earlier), batch.position) if is_reached else None
            batches = [each or Batch([], has_more=batch.has_more) for each in parts]
            yield Shaped(batches, position, batch.is_awaited)


def _preflight(
    outputs: Sequence[Output],
    known: KnownSinks | None,
    tables: Sequence[TableSchema],
    found: Sequence[Diagnostic],
) -> set[str] | None:
    needed = [output.preflight(tables, found) for output in outputs]
    has_missed = known is not None and known.catch_up(outputs, tables)
    if any([has_missed, *(output.prepare() for output in outputs)]):
        raise _SnapshotsRequested
    return None if None in needed else set[str]().union(*filter(None, needed))


def _with_needs(pipeline: Pipeline, outputs: Sequence[Output]) -> Pipeline:
    """Tell the source what the sinks' steps need of it."""

    def each_with(table: TableSchema) -> Iterator[tuple[Output, TableSchema]]:
        return ((each, each.retyped(table)) for each in outputs if each.spec.delivers(table))

    def judged_columns(table: TableSchema) -> frozenset[str]:
        return frozenset[str]().union(*(o.shaper.judged_columns(t) for o, t in each_with(table)))

    def filters_of(sink_type: type, table: TableSchema) -> list[EventFilter]:
        chosen = ((o, t) for o, t in each_with(table) if isinstance(o.spec.sink, sink_type))
        return [output.shaper.event_filter_of(t) for output, t in chosen]

    def first_problem(table: TableSchema, others: Sequence[TableSchema]) -> Diagnostic | None:
        problems = (
            problem_with(output.spec, t, others) or output.refusal_of(t)
            for output, t in each_with(table)
        )
        return next(filter(None, problems), None)

    def first_leak(
        table: TableSchema, others: Sequence[TableSchema], was_suspected: bool
    ) -> Diagnostic | None:
        leaks = (
            leak_in(each.spec, each.state, each.retyped(table), others, was_suspected=was_suspected)
            for each in outputs
        )
        return next(filter(None, leaks), None)

    return replace(
        pipeline,
        leak_in=first_leak,
        judged_columns=judged_columns,
        event_filters_of=partial(filters_of, SinkOptions),
        mirror_filters_of=partial(filters_of, KeepsRows),
        problem_with=first_problem,
    )


class _SharedState(PipelineState):
    """Never stores schemas, since the workers of a shared source read them from that source."""

    def save_schemas(self, content: bytes) -> None:
        pass


@contextmanager
def open_feed(
    spec: Spec,
    state_dir: Path | None = None,
    *,
    until_caught_up: bool = False,
    keeps_envelopes: bool = False,
    records_sinks: bool = False,
    has_comparer: bool = False,
    set_aside: SetAside | None = None,
    watcher: Watcher | None = None,
    locking: Locking | None = None,
) -> Iterator[Feed]:
    """Hold the pipeline's lock and give its feed. The source starts on first use.

    Unless it `keeps_envelopes`, a row's envelope may lack the metadata that no step or sink reads.
    Only a caller that delivers to the spec's own sinks `records_sinks`.
    """
    (options, pipeline), specs = pipeline_of(spec, state_dir), spec.for_each_sink()
    state, watcher, locking = pipeline.state, watcher or Watcher(), locking or Locking()
    if options.is_shared:
        state = _SharedState(state.path, store=state.store)
    with nullcontext() if options.is_shared else locking.holding(state.store):
        known = KnownSinks(specs, state) if records_sinks and not options.is_shared else None
        outputs = [
            Output(
                each,
                state.of_sink(each.sink_name),
                keeps_envelopes=keeps_envelopes or each.sink.reads_envelopes,
            )
            for each in specs
        ]
        for output in outputs:
            # Unless the caller replaces this, the events go elsewhere and leave any mirror behind.
            output.state.sink_progress = cache(new_progress)
            output.former_names = known.former_names_of(output.spec) if known else set()
        pipeline = replace(
            pipeline,
            set_aside=set_aside,
            has_comparer=has_comparer,
            waits_at_start=locking.waits_at_start,
            on_tables_set_aside=watcher.on_tables_set_aside,
            on_behind=watcher.on_behind,
        )
        connector = load_connector(options, _with_needs(pipeline, outputs))
        for output in outputs if spec.sinks else ():
            if not isinstance(output.spec.sink, KeepsRows):
                output.retyper = connector.retyper(output.spec.values)
        preflight = partial(_preflight, outputs, known)
        start = partial(connector.open, preflight, until_caught_up=until_caught_up)
        backoff = Backoff("source", watcher.on_outage)
        source = backoff.retry(start, locking.should_stop) if locking.waits_at_start else start()
        with closing(Feed(source, outputs, backoff, watcher)) as feed:
            try:
                yield feed
            except SpecError as error:
                raise SpecError([*map(spec.locate, error.diagnostics)]) from error.__cause__
