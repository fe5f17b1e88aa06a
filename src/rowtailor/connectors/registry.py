"""The sources and sinks that a spec can name."""

from rowtailor.capture.source import SourceOptions
from rowtailor.connectors.file.sink import FileSinkOptions
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.http import HttpSinkOptions
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.others.options import (
    CockroachDbOptions,
    OracleOptions,
    SpannerOptions,
    SqlServerOptions,
    VitessOptions,
)
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.python import PythonSinkOptions
from rowtailor.connectors.redis import RedisSinkOptions
from rowtailor.connectors.sink import SinkOptions
from rowtailor.connectors.stdout import StdoutOptions

SOURCES: tuple[type[SourceOptions], ...] = (
    PostgresOptions,
    MySqlOptions,
    MongoDbOptions,
    KafkaSourceOptions,
    FileSourceOptions,
    OracleOptions,
    SqlServerOptions,
    CockroachDbOptions,
    VitessOptions,
    SpannerOptions,
)

SINKS: tuple[type[SinkOptions], ...] = (
    StdoutOptions,
    FileSinkOptions,
    TableSinkOptions,
    KafkaSinkOptions,
    HttpSinkOptions,
    RedisSinkOptions,
    PythonSinkOptions,
)
