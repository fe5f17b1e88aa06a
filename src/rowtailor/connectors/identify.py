"""Asks a source's server who it is. Each driver loads on first use."""

import re

from rowtailor.capture.source import Pipeline, SourceOptions
from rowtailor.connectors.debezium.options import DatabaseOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.mysql.options import MySqlOptions
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.events.source_identity import DatabaseId, SourceIdentity, read_postgres_id

_IN_DOTTED_SCHEMAS = """
    SELECT nspname || '.' || relname, relname
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND strpos(nspname, '.') > 0
"""
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def identify_source(options: SourceOptions, pipeline: Pipeline) -> SourceIdentity:
    match options:
        case PostgresOptions():
            return _identify_postgres(options)
        case MySqlOptions():
            options.capture(pipeline)  # Names the extra to install, if the driver is missing.
            return _identify_mysql(options)
        case MongoDbOptions():
            options.capture(pipeline)
            return _identify_mongodb(options)
        case KafkaSourceOptions():
            return SourceIdentity(f"kafka {options.cluster('source').id}")
        case DatabaseOptions():
            return SourceIdentity(f"{options.type} {options.database}")
    return SourceIdentity("file")


def _identify_postgres(options: PostgresOptions) -> SourceIdentity:
    from rowtailor.connectors.postgres.connection import connect

    with connect(options, may_be_away=True) as connection:
        id_ = read_postgres_id(lambda sql: connection.execute(sql).fetchall())
        # A pooler may know the database by another name.
        ((name,),) = connection.execute("SELECT current_database()").fetchall()
        bare_names = dict(connection.execute(_IN_DOTTED_SCHEMAS).fetchall())
    label = f"postgres {id_.server or 'unknown'}/{name}"
    return SourceIdentity(label, [id_], options.table_patterns, bare_names)


def _identify_mysql(options: MySqlOptions) -> SourceIdentity:
    from rowtailor.connectors.mysql.connection import connect

    with connect(options, may_be_away=True) as connection:
        ((server, version),) = connection.query("SELECT @@server_uuid, @@version")
        is_renamed = [int(part) for part in re.findall(r"\d+", version)[:3]] >= [8, 0, 22]
        status = connection.query(f"SHOW {'REPLICA' if is_renamed else 'SLAVE'} STATUS")
        # What is written to the server that a replica follows shows in the replica's tables.
        cells = (cell for row in status for cell in row)
        upstream = [cell for cell in cells if isinstance(cell, str) and _UUID.fullmatch(cell)]
    databases = [DatabaseId(each) for each in (server, *upstream)]
    return SourceIdentity(f"mysql {server}", databases, options.full_patterns)


def _identify_mongodb(options: MongoDbOptions) -> SourceIdentity:
    from rowtailor.connectors.mongodb.connection import connect

    with connect(options, may_be_away=True) as client:
        # The replica set's id needs more privileges than capture does, and its name needs none.
        return SourceIdentity(f"mongodb {client.admin.command('hello').get('setName', 'sharded')}")
