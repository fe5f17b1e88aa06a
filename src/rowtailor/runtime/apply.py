"""Shaping saved events, with no state."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path

from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.events.batch import Batch
from rowtailor.events.event import Event
from rowtailor.events.passed_over import PassedOver
from rowtailor.events.table import TableSchema
from rowtailor.formats.reader import RecordReader
from rowtailor.formats.saved.layouts import Format
from rowtailor.formats.saved.reading import events_in, read_saved, schemas_in
from rowtailor.formats.schema_file import read_schema_file
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.model import Spec


def apply_spec(
    spec: Spec,
    streams: Iterable[tuple[str, BufferedIOBase]],
    format_: Format | None = None,
    schemas_file: Path | None = None,
    passed_over: PassedOver | None = None,
    paths: Sequence[Path] = (),
) -> Iterator[Batch]:
    """Yield the shaped events of named streams, and close each stream.

    A file source in the spec has the defaults for the format and the schemas. Records that are
    left out are counted in `passed_over`. `paths` are the streams' files, which are read ahead if
    the spec hides a column that the first events lack.
    """
    source = spec.source or FileSourceOptions.model_construct(type="file")
    chosen = format_ or (source.format if isinstance(source, FileSourceOptions) else "auto")

    def new_reader() -> RecordReader:
        reader = source.record_reader(spec.name)
        if schemas_file is not None:
            reader.schemas.supply(read_schema_file(schemas_file, spec.name))
        return reader

    def saved_events(tables: Collection[TableSchema]) -> Iterator[Event]:
        return events_in(paths, new_reader(), chosen, {table.destination for table in tables})

    shaper = Shaper(
        spec, look_ahead=lambda: schemas_in(paths, new_reader(), chosen), saved_events=saved_events
    )
    reader = new_reader()
    if passed_over is not None:
        reader.passed_over = passed_over
    reader.metadata_for = shaper.metadata_for
    for name, stream in streams:
        with stream:
            for records, _ in read_saved(stream, name, reader, chosen):
                yield from shaper.shape(Batch([r for r in records if spec.delivers(r.table)]))
    shaper.warn_of_unused_patterns()
