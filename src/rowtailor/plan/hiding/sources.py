"""Reading a pipeline's source apart from its stream. Without a state directory, nothing is read."""

from collections.abc import Collection, Iterator, Sequence

from rowtailor.capture.state import PipelineState
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.registry import load_connector
from rowtailor.events.event import Event
from rowtailor.events.table import TableSchema
from rowtailor.formats.saved.files import list_files
from rowtailor.formats.saved.reading import events_in, schemas_in
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of


def read_ahead(spec: Spec, state: PipelineState | None) -> Sequence[TableSchema]:
    """Read the tables of a pipeline's source."""
    if state is None:
        return ()
    source, pipeline = pipeline_of(spec, state.path)
    if isinstance(source, FileSourceOptions):
        tables = schemas_in(
            list_files(source.paths), source.record_reader(spec.name), source.format
        )
    elif isinstance(source, KafkaSourceOptions):
        # Kafka workers store no history, so only old events show a column that was dropped.
        topics = source.connect(pipeline)
        tables = [*topics.oldest(), *topics.inspect()[0]]
    else:
        tables = load_connector(source, pipeline).inspect()[0]
    return source.as_sent(tables, spec.values)


def read_events(
    spec: Spec,
    state: PipelineState | None,
    tables: Collection[TableSchema],
    *,
    reads_ahead: bool = True,
) -> Iterator[Event]:
    """These tables' events in a source's files, or those around its position in its topics.

    Without `reads_ahead`, only the last delivered ones.
    """
    if state is None:
        return
    source, pipeline = pipeline_of(spec, state.path)
    destinations = {table.destination for table in tables}
    if isinstance(source, FileSourceOptions) and not reads_ahead:
        yield from source.last_delivered(pipeline)
    elif isinstance(source, FileSourceOptions):
        reader = source.record_reader(spec.name)
        yield from events_in(list_files(source.paths), reader, source.format, destinations)
    elif isinstance(source, KafkaSourceOptions):
        yield from source.connect(pipeline).events_near(destinations, reads_ahead=reads_ahead)
