"""The sources and sinks that come with Rowtailor."""

from pkgutil import resolve_name
from typing import Any

from rowtailor.capture.source import Pipeline, SourceConnector, SourceOptions
from rowtailor.connectors.file.sink import FileSinkOptions
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.http import HttpSinkOptions
from rowtailor.connectors.iceberg.options import IcebergSinkOptions
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mysql.options import MariaDbOptions, MySqlOptions
from rowtailor.connectors.opensearch.options import OpenSearchSinkOptions
from rowtailor.connectors.others.options import (
    CockroachDbOptions,
    OracleOptions,
    OtherDatabaseOptions,
    SpannerOptions,
    SqlServerOptions,
)
from rowtailor.connectors.plugin_source import PluginSource
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.python import PythonSinkOptions
from rowtailor.connectors.redis import RedisSinkOptions
from rowtailor.connectors.sink import SinkOptions
from rowtailor.connectors.stdout import StdoutOptions
from rowtailor.connectors.vitess.options import VitessOptions
from rowtailor.diagnostics import missing_extra

BUILT_IN_SOURCES: tuple[type[SourceOptions], ...] = (
    PostgresOptions,
    MySqlOptions,
    MariaDbOptions,
    MongoDbOptions,
    KafkaSourceOptions,
    FileSourceOptions,
    OracleOptions,
    SqlServerOptions,
    CockroachDbOptions,
    VitessOptions,
    SpannerOptions,
)

BUILT_IN_SINKS: tuple[type[SinkOptions], ...] = (
    StdoutOptions,
    FileSinkOptions,
    TableSinkOptions,
    KafkaSinkOptions,
    ParquetSinkOptions,
    IcebergSinkOptions,
    OpenSearchSinkOptions,
    HttpSinkOptions,
    RedisSinkOptions,
    PythonSinkOptions,
)

# Each source's connector, and the extra that installs its driver. A connector is imported on first
# use, so that reading a spec loads no driver.
_CONNECTORS: dict[type[SourceOptions], tuple[str, str | None]] = {
    PostgresOptions: ("postgres.connector:PostgresConnector", None),
    MySqlOptions: ("mysql.connector:MySqlConnector", "mysql"),
    MongoDbOptions: ("mongodb.connector:MongoDbConnector", "mongodb"),
    VitessOptions: ("vitess.connector:VitessConnector", "debezium"),
    KafkaSourceOptions: ("kafka.source.connector:KafkaConnector", "kafka"),
    FileSourceOptions: ("file.source:FileConnector", None),
    PluginSource: ("plugin_source:PluginConnector", None),
    OtherDatabaseOptions: ("others.connector:OtherConnector", None),
}


def load_connector(options: SourceOptions, pipeline: Pipeline) -> SourceConnector[Any]:
    name, extra = next(entry for kind, entry in _CONNECTORS.items() if isinstance(options, kind))
    try:
        connector: type[SourceConnector[Any]] = resolve_name(f"rowtailor.connectors.{name}")
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise missing_extra(extra, f"The {extra} source") from error
    return connector(options, pipeline)
