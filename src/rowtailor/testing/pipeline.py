"""Runs a spec's steps and sinks on changes that were written by hand."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from rowtailor.analysis.schemas import captured_by
from rowtailor.connectors.typed_events import TypedEvents
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.batch import Batch
from rowtailor.events.table import TableSchema
from rowtailor.models import DebeziumEventModel
from rowtailor.models.changes import Change, Table, to_batches
from rowtailor.models.shaped import ModelMaker
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.load import SpecLike, to_spec
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import sink_context_of


def shape(
    spec: SpecLike, changes: Iterable[Change], *, env: str | None = None, sink: str | None = None
) -> list[DebeziumEventModel]:
    """The typed events that the steps make of these changes. No sink is opened.

    `sink` names the entry of `sinks` whose steps are meant.
    """
    batches, maker = _shaped(to_spec(spec, env).for_one_sink(sink), list(changes)), ModelMaker()
    return [event for each in batches for event in TypedEvents(each, maker.to_models(each))]


def run(
    spec: SpecLike, changes: Iterable[Change], *, env: str | None = None, sink: str | None = None
) -> None:
    """Shape these changes, and deliver them to the spec's sinks, or to the one that `sink` names.

    What a run would retry or set aside is raised here.
    """
    changes = list(changes)
    for each in to_spec(spec, env).narrowed_to(sink).for_each_sink():
        with closing(each.sink.open(sink_context_of(each))) as opened:
            for batch in _shaped(each, changes):
                if batch.snapshots_begun:
                    opened.begin_snapshot(batch.snapshots_begun)
                opened.write(batch)
                opened.flush()
                if batch.snapshots_ended:
                    opened.end_snapshot(batch.snapshots_ended)


def _shaped(spec: Spec, changes: Sequence[Change]) -> Iterator[Batch]:
    schemas = {table: _as_captured(spec, table) for table in {each.table for each in changes}}
    delivered = (each for each in changes if spec.delivers(schemas[each.table]))
    # A test's table may lack some columns, which a run would take for a leak.
    shaper = Shaper(spec, keeps_envelopes=True, watches_hiding=False)
    for batch in to_batches(delivered, spec.name, schemas):
        yield from shaper.shape(batch)


def _as_captured(spec: Spec, table: Table) -> TableSchema:
    for schema in captured_by(spec, [table.schema_in(spec.name)]):
        return schema
    fix = "Name it as `source.tables` does."
    raise RowtailorError(f"The spec does not capture {table.name}.", fix)
