"""What is wrong with a spec's sinks, beside each other and beside its source."""

from collections.abc import Iterator

from rowtailor.connectors.file.sink import FileSinkOptions
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.iceberg.options import IcebergSinkOptions
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.connectors.mirror.options import KeepsRows, TableSinkOptions
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import Code, Diagnostic
from rowtailor.spec.model import Spec
from rowtailor.steps.java import engine_steps

_MIRRORS_PLACE = {"url", "dialect", "path", "host", "port", "database", "schema_name"}


def check_sinks(spec: Spec) -> Iterator[Diagnostic]:
    if spec.sinks and "sink" in spec.model_fields_set:
        fix = "Move `sink` into `sinks`, under a name."
        yield Diagnostic(Code.INVALID_VALUE, ("sink",), "A spec has `sink` or `sinks`.", fix)
    places: dict[object, str | None] = {}
    for each in spec.for_each_sink():
        yield from map(each.locate, _loop(each))
        first = places.setdefault(_place_of(each) or each.sink_name, each.sink_name)
        if first != each.sink_name:
            message = f"This sink writes to the same place as the sink {first}."
            fix = "Give it a file, a database or a schema of its own."
            yield each.locate(Diagnostic(Code.DESTINATION_CLASH, ("sink",), message, fix))
    if spec.sinks:
        yield from _beyond_the_source(spec)
    for index, test in enumerate(spec.tests):
        if test.sink is not None and test.sink not in spec.sinks:
            message, fix = f'There is no sink "{test.sink}".', "Name an entry of `sinks`."
            yield Diagnostic(Code.INVALID_VALUE, ("tests", index, "sink"), message, fix)


def _loop(spec: Spec) -> Iterator[Diagnostic]:
    source, sink = spec.source, spec.sink
    if (
        isinstance(source, FileSourceOptions)
        and isinstance(sink, FileSinkOptions)
        and source.reads(sink.path)
    ):
        yield Diagnostic(
            Code.INVALID_VALUE,
            ("sink",),
            "The sink would write to a file that the source reads, and so without end.",
            "Choose a `sink.path` outside the source's `paths`.",
        )


def _place_of(spec: Spec) -> object:
    """Two sinks cannot share a file, or a mirror's own tables."""
    sink = spec.sink
    if isinstance(sink, TableSinkOptions):
        # A secret shows no value in a dump, and a file has one writer whatever its schemas are.
        is_hidden = sink.url is not None and sink.url.text is not None
        return None if is_hidden else sink.path or sink.model_dump_json(include=_MIRRORS_PLACE)
    return (
        sink.path
        if isinstance(sink, FileSinkOptions | ParquetSinkOptions | IcebergSinkOptions)
        else None
    )


def _beyond_the_source(spec: Spec) -> Iterator[Diagnostic]:
    """Debezium's engine shapes the events once, for all sinks."""
    source, specs = spec.source, spec.for_each_sink()
    has_java = any(next(engine_steps(each.steps()), None) for each in specs)
    is_debezium = isinstance(source, PostgresOptions) and (
        source.engine == "debezium" or bool(source.advanced)
    )
    for each in specs:
        for section in each.source_map.sinks_own if has_java else ():
            message = "Java steps run in the source, so all sinks need the same steps and values."
            fix = f"Move `{section}` to the top of the spec, or use built-in steps."
            yield each.locate(Diagnostic(Code.UNSUPPORTED, (section,), message, fix))
    in_bytes = [each for each in specs if each.values.decimals == "bytes"]
    for each in in_bytes if is_debezium and len(in_bytes) < len(specs) else ():
        if not isinstance(each.sink, KeepsRows):
            message = "Debezium's engine sends decimals as bytes to all sinks, or to none."
            fix = "Write `values: {decimals: text}` for this sink, or use the native engine."
            yield each.locate(Diagnostic(Code.UNSUPPORTED, ("sink",), message, fix))
    if source and source.is_shared and spec.on_error == "dead_letter":
        message = "A Kafka source keeps the dead letters of only one sink."
        fix = "Give each sink a pipeline of its own. They can read the same topics."
        yield Diagnostic(Code.UNSUPPORTED, ("on_error",), message, fix)
