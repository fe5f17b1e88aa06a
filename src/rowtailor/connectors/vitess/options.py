"""The options of the `vitess` source."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from rowtailor.connectors.debezium.options import ChunkedOptions
from rowtailor.options import ConnectionName, JdbcName, Port


class VitessOptions(ChunkedOptions):
    """Captures from one keyspace of Vitess, by a VStream."""

    type: Literal["vitess"]
    port: Port = 15991
    """The gRPC port of vtgate."""
    database: JdbcName | None = None
    """The keyspace."""
    shard: ConnectionName | None = None
    """The shards to read, with commas between them. The default is all."""
    tablet_type: Literal["MASTER", "REPLICA", "RDONLY"] = "MASTER"
    """The tablets that the stream comes from. Snapshots read the primaries."""
    snapshot: Literal["initial", "never"] = "initial"
    """Whether the rows that exist are delivered first."""

    connector_class: ClassVar[str] = "io.debezium.connector.vitess.VitessConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        "host": "database.hostname",
        "port": "database.port",
        "user": "database.user",
        "password": "database.password",
        "database": "vitess.keyspace",
        "shard": "vitess.shard",
        "tablet_type": "vitess.tablet.type",
    }
    required_keys: ClassVar[tuple[str, ...]] = ("database",)
    tls_modes: ClassVar[tuple[str, ...]] = ("disable",)
    snapshot_modes: ClassVar[Mapping[str, str]] = {"initial": "initial", "never": "never"}
    fixed_properties: ClassVar[Mapping[str, str]] = {
        # Otherwise columns of types that Debezium does not know are left out.
        "include.unknown.datatypes": "true",
        # Otherwise a zero date in a NOT NULL column becomes 1970.
        "override.datetime.to.nullable": "true",
    }
    reserved: ClassVar[tuple[str, ...]] = (
        *("heartbeat.interval.ms", "tasks.*", "converters"),
        *("vitess.*gtid", "vitess.offset.*", "vitess.stream.keyspace.heartbeats"),
    )
