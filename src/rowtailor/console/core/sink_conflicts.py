"""Finds other deployments that use the same sink or the same dead-letter topic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from rowtailor.analysis.schemas import captured_by
from rowtailor.connectors.file.sink import FileSinkOptions
from rowtailor.connectors.http import HttpSinkOptions
from rowtailor.connectors.iceberg.options import IcebergSinkOptions
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.connectors.mirror.naming import MirrorError, Naming
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.opensearch.options import OpenSearchSinkOptions
from rowtailor.connectors.redis import RedisSinkOptions
from rowtailor.console.core.admission import spec_of
from rowtailor.console.core.console import Console, Instance
from rowtailor.console.core.history import load_deployments, load_schemas_of, load_version
from rowtailor.console.core.spec_options import addresses_of
from rowtailor.diagnostics import Code, Diagnostic, SpecError
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.runtime.dead_letters.commands import list_dead_letters
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

_FIXES: dict[type, str] = {
    FileSinkOptions: "Give this deployment another `path`.",
    ParquetSinkOptions: "Give this deployment another `path`.",
    IcebergSinkOptions: "Give this deployment another `path` or `catalog`.",
    OpenSearchSinkOptions: "Give this deployment another `url` or `index`.",
    TableSinkOptions: "Give this deployment another database or `schema`, or other `names`.",
    KafkaSinkOptions: "Give this deployment other brokers, or another `topic`.",
    RedisSinkOptions: "Give this deployment another `database` or `stream`.",
    HttpSinkOptions: "Give this deployment another `url`.",
}


def find_sink_conflicts(
    console: Console, instance: Instance, spec: Spec, tables: Sequence[TableSchema]
) -> Iterator[Diagnostic]:
    """Other deployments, paused ones too, that write where this spec would write `tables`.

    This compares only what the specs say, so it misses one server under two names. A mirror catches
    that case itself, because it records which pipeline owns each table.
    """
    own = [(each, targets) for each in spec.for_each_sink() if (targets := _targets_of(each))]
    for other in load_deployments(console) if own else ():
        if other.instance == instance:
            continue
        version = load_version(console, other.pipeline, other.version)
        try:
            others = spec_of(console, version).for_each_sink()
        except SpecError:
            continue  # That spec is no longer valid, so it does not run.
        for (ours, targets), theirs in product(own, others):
            if type(theirs.sink) is not type(ours.sink) or not targets & _targets_of(theirs):
                continue
            their_names = _names_of(theirs, load_schemas_of(console, version))
            if shared := _names_of(ours, tables) & their_names:
                writer = f'"{other.pipeline}" in {other.environment}'
                message = f"{writer} already writes {min(shared)} there."
                fix = f"{_FIXES[type(ours.sink)]} Or have an admin undeploy the other."
                yield ours.locate(Diagnostic(Code.SINK_NOT_OWNED, ("sink",), message, fix))


def find_foreign_dead_letters(
    console: Console, instance: Instance, spec: Spec
) -> Iterator[Diagnostic]:
    """Checked on a first deploy, since a dead-letter topic can outlive its deployment."""
    if isinstance(spec.source, KafkaSourceOptions):
        _, pipeline = pipeline_of(spec, console.state(instance))
        if list(list_dead_letters(spec, pipeline.state.path)):
            topic = spec.source.connect(pipeline).letters
            message = f"The topic {topic} holds the dead letters of another deployment."
            fix = "Delete that topic, or name another in `dead_letter_topic`."
            path = ("source", "dead_letter_topic")
            yield spec.locate(Diagnostic(Code.INVALID_VALUE, path, message, fix))


def _targets_of(spec: Spec) -> set[object]:
    """The file, database or address that the sink writes, or each of its brokers."""
    servers = {each.replace("localhost:", "127.0.0.1:") for each in addresses_of(spec.sink)}
    match sink := spec.sink:
        case FileSinkOptions():
            return {sink.path.resolve()}
        case ParquetSinkOptions():
            return {sink.path.resolve() if isinstance(sink.path, Path) else sink.path}
        case IcebergSinkOptions():
            return {
                sink.path.resolve()
                if sink.path
                else sink.catalog and (sink.catalog.uri, sink.catalog.warehouse)
            }
        case TableSinkOptions(path=Path() as file):
            return {(file.resolve(), (sink.schema_name or "main").lower())}
        case TableSinkOptions(dialect="mysql"):
            return {(server, sink.schema_name or sink.database) for server in servers}
        case TableSinkOptions():
            return {(server, sink.database, sink.schema_name or "public") for server in servers}
        case RedisSinkOptions():
            return {(server, sink.database) for server in servers}
        case HttpSinkOptions() | OpenSearchSinkOptions():
            return {sink.url}
        case KafkaSinkOptions():
            return {*servers}
    return set()


def _names_of(spec: Spec, discovered: Sequence[TableSchema]) -> set[str]:
    """The tables, topics or streams that the sink writes."""
    # A step may route or merge a table, so the names are those after the last step.
    captured = filter(spec.delivers, captured_by(spec, discovered))
    tables = [compile_plan(spec, table, is_preview=True).output for table in captured]
    # If the tables are unknown, only deployments of the same pipeline are certain to conflict.
    unknown = f"{spec.name}.*"
    match sink := spec.sink:
        case FileSinkOptions():
            return {sink.path.resolve().name}
        case ParquetSinkOptions() | IcebergSinkOptions():
            return {table.name for table in tables} or {unknown}
        case OpenSearchSinkOptions():
            return set(map(sink.index_of, tables)) or {unknown}
        case RedisSinkOptions(stream=str(stream)):
            return {stream}
        case KafkaSinkOptions():
            topics = {sink.topic_of(table.destination, table) for table in tables}
            return topics or {sink.topic.format(destination=unknown, table=unknown)}
        case TableSinkOptions():
            return set(_mirror_tables(sink, tables)) or {unknown}
    return {table.destination for table in tables} or {unknown}


def _mirror_tables(sink: TableSinkOptions, tables: Sequence[TableSchema]) -> Iterator[str]:
    naming = Naming(sink.dialect, sink.names, sink.schema_name)
    for table in tables:
        with suppress(MirrorError):
            yield naming.fold(naming.table_name(table))
