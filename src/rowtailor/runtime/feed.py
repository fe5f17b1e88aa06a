"""Shaped batches from a spec's source, and the one function that acknowledges them."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from rowtailor.capture.state import StateDirectory, new_progress
from rowtailor.connectors.registry import load_connector
from rowtailor.diagnostics import Diagnostic, Outage, SpecError
from rowtailor.events.batch import Batch
from rowtailor.events.event import SetAside
from rowtailor.events.protocols import Source
from rowtailor.events.table import TableSchema
from rowtailor.formats.schema_file import read_schema_file
from rowtailor.plan.preflight import problem_with
from rowtailor.plan.shaper import Shaper
from rowtailor.runtime.retry import Backoff, OnOutage
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

Shape = Callable[[Shaper, Batch], Iterator[Batch]]
"""`Shaper.shape`, or a wrapper around it."""
OnTables = Callable[[Sequence[TableSchema]], Sequence[str]]
"""Receives the source's tables, and gives those that need a new snapshot. It may raise."""


class _SnapshotsRequested(Exception):
    """A source reads the requests as it starts, so it has to start again."""


class _Preflight:
    """Runs the shaper's preflight, and then `on_tables`."""

    def __init__(self, shaper: Shaper, state: StateDirectory) -> None:
        self.on_tables: OnTables = lambda tables: ()
        self.tables: Sequence[TableSchema] | None = None
        self._shaper, self._state = shaper, state
        self._requested: set[str] = set()

    def __call__(
        self, tables: Sequence[TableSchema], found: Sequence[Diagnostic]
    ) -> set[str] | None:
        metadata = self._shaper.preflight(tables, found)
        self.tables = tables
        # A source that tells which tables it is about to read can be asked again for the others.
        self._requested -= {t.name for t in tables if t.table_id and not t.is_due_for_snapshot}
        if names := set(self.on_tables(tables)) - self._requested:
            self._requested |= names
            for name in sorted(names):
                self._state.request_snapshot(name)
            raise _SnapshotsRequested
        return metadata


class Feed:
    """Iterate for batches, and acknowledge each once it is durable.

    A batch may be empty: an idle or unreachable source gives several a second.
    """

    def __init__(
        self,
        source: Source,
        state: StateDirectory,
        shaper: Shaper,
        shape: Shape,
        backoff: Backoff,
        watch: Callable[[OnTables], None],
        last_worked: Callable[[], Sequence[TableSchema]],
    ) -> None:
        self.source, self.state = source, state
        self.last_worked = last_worked
        """Reads the tables that have been delivered since the last reset."""
        self.watch_tables = watch
        """Call it before iterating, to be shown the tables before the source changes anything."""
        self._shaper = shaper
        self._shape = shape
        self._backoff = backoff
        self._unacknowledged: Outage | None = None
        self._batches = self._through_outages()

    def __iter__(self) -> Iterator[Batch]:
        return self._batches

    def acknowledge(self, batch: Batch) -> bool:
        """Record that this batch and all before it are delivered. If False, they come again."""
        if batch.position is not None:
            self._shaper.remember_schemas()
            try:
                self.source.acknowledge(batch.position)
            except Outage as outage:
                self._unacknowledged = outage
                return False
            self._backoff.reset()
        return True

    def close(self) -> None:
        self._batches.close()

    def _through_outages(self) -> Generator[Batch, None, None]:
        while True:
            try:
                with closing(self.source.batches()) as batches:
                    for batch in batches:
                        self._backoff.end_outage()
                        yield from self._shape(self._shaper, batch)
                        if self._unacknowledged is not None:
                            raise self._unacknowledged
                return
            except _SnapshotsRequested:
                ticks: Iterator[None] = iter(())
            except Outage as outage:
                self._unacknowledged = None
                ticks = self._backoff.wait_out(outage)
            for _ in ticks:
                yield Batch([])
            yield Batch([], is_rewound=True)


class _UnusedDirectory(StateDirectory):
    """Never stores schemas, since the workers of a shared source read them from that source."""

    def save_schemas(self, content: bytes) -> None:
        pass


def _last_worked(spec: Spec, state: StateDirectory) -> Sequence[TableSchema]:
    return read_schema_file(state.schemas_file, spec.name) if state.schemas_file.exists() else ()


@contextmanager
def open_feed(
    spec: Spec,
    state_dir: Path | None = None,
    *,
    until_caught_up: bool = False,
    keeps_envelopes: bool = False,
    shape: Shape = Shaper.shape,
    set_aside: SetAside | None = None,
    on_outage: OnOutage = lambda side, outage: None,
    on_tables_set_aside: Callable[[Collection[str]], None] = lambda names: None,
) -> Iterator[Feed]:
    """Hold the state directory and give the pipeline's feed. The source starts on first use.

    Unless it `keeps_envelopes`, a row's envelope may lack the metadata that no step reads.
    """
    options, pipeline = pipeline_of(spec, state_dir)
    state = _UnusedDirectory(pipeline.state.path) if options.is_shared else pipeline.state
    with nullcontext() if options.is_shared else state.locked():
        # Unless the caller replaces this, the events go elsewhere and leave any mirror behind.
        state.sink_progress = cache(new_progress)
        shaper = Shaper(spec, state, keeps_envelopes=keeps_envelopes)
        pipeline = replace(
            pipeline,
            set_aside=set_aside,
            judged_columns=shaper.judged_columns,
            event_filter_of=shaper.event_filter_of,
            problem_with=partial(problem_with, spec),
            on_tables_set_aside=on_tables_set_aside,
        )
        preflight = _Preflight(shaper, state)
        source = load_connector(options, pipeline).open(preflight, until_caught_up=until_caught_up)
        last_worked = partial(_last_worked, spec, state)

        def watch(on_tables: OnTables) -> None:
            preflight.on_tables = on_tables
            # Without a catalog, use the tables that were last delivered.
            if not options.can_resnapshot:
                on_tables(preflight.tables or last_worked())

        backoff = Backoff("source", on_outage)
        with closing(Feed(source, state, shaper, shape, backoff, watch, last_worked)) as feed:
            try:
                yield feed
            except SpecError as error:
                raise SpecError([*map(spec.locate, error.diagnostics)]) from error.__cause__
