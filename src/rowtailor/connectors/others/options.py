"""The options of `oracle`, `sqlserver`, `cockroachdb` and `spanner`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic.json_schema import SkipJsonSchema

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.options import DatabaseOptions
from rowtailor.connectors.debezium.tls_properties import (
    KeyStores,
    take_libpq_tls,
    to_libpq_properties,
)
from rowtailor.events.patterns import to_regex
from rowtailor.options import ConnectionName, Credential, JdbcName, LocalPath, Name, Port, Secret
from rowtailor.options.tls import Tls

_LOGIN = {
    "host": "database.hostname",
    "port": "database.port",
    "user": "database.user",
    "password": "database.password",
}


class OtherDatabaseOptions(DatabaseOptions):
    shipped_jars: ClassVar[tuple[str, ...]] = ()
    """The jars of the `debezium` extra that the connector needs."""
    fetched_jars: ClassVar[tuple[str, ...]] = ()
    """Maven's coordinates of its other jars, which are fetched with their dependencies."""
    reserved: ClassVar[tuple[str, ...]] = ("heartbeat.interval.ms", "tasks.*")


class OracleOptions(OtherDatabaseOptions):
    """Captures from Oracle, by LogMiner. It has never been run against a server."""

    type: Literal["oracle"]
    port: Port = 1521
    database: JdbcName | None = None
    """The service name. In a container database, that of the root."""
    pdb: JdbcName | None = None
    """The pluggable database that holds the tables."""

    connector_class: ClassVar[str] = "io.debezium.connector.oracle.OracleConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        **_LOGIN,
        "database": "database.dbname",
        "pdb": "database.pdb.name",
    }
    required_keys: ClassVar[tuple[str, ...]] = ("database", "user")
    tls_modes: ClassVar[tuple[str, ...]] = ("verify_full", "verify_ca", "disable")
    key_stores: ClassVar[KeyStores] = KeyStores(
        "driver.javax.net.ssl.trustStore", "driver.javax.net.ssl.keyStore", "Password"
    )
    fixed_properties: ClassVar[Mapping[str, str]] = {
        # Otherwise every CLOB and BLOB arrives as null.
        "lob.enabled": "true",
        # Otherwise a month counts as 30.4375 days.
        "interval.handling.mode": "string",
        "include.schema.changes": "false",
    }
    shipped_jars: ClassVar[tuple[str, ...]] = (
        *("debezium-connector-oracle", "ojdbc11", "orai18n", "xdb", "xmlparserv2"),
    )
    has_history: ClassVar[bool] = True

    def to_properties(self) -> Properties:
        properties = super().to_properties()
        if self.tls and self.tls.mode != "disable":
            checks_name = str(self.tls.mode == "verify_full").lower()
            url = f"tcps://{self.address}/{self.database}?ssl_server_dn_match={checks_name}"
            properties["database.url"] = f"jdbc:oracle:thin:@{url}"
        return properties


class SqlServerOptions(OtherDatabaseOptions):
    """Captures from SQL Server, by its change tables. It has never been run against a server."""

    type: Literal["sqlserver"]
    port: Port = 1433
    instance: JdbcName | None = None
    """The name of the instance, where it is not the default one."""
    tls: Tls | None = None
    """If left out, the connection is encrypted and the server's certificate is checked."""

    url_schemes: ClassVar[tuple[str, ...]] = ("mssql",)
    connector_class: ClassVar[str] = "io.debezium.connector.sqlserver.SqlServerConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        **_LOGIN,
        "database": "database.names",
        "instance": "database.instance",
    }
    required_keys: ClassVar[tuple[str, ...]] = ("database", "user")
    tls_modes: ClassVar[tuple[str, ...]] = ("verify_full", "require", "disable")
    key_stores: ClassVar[KeyStores] = KeyStores("driver.trustStore", None, "Password")
    fixed_properties: ClassVar[Mapping[str, str]] = {"include.schema.changes": "false"}
    shipped_jars: ClassVar[tuple[str, ...]] = ("debezium-connector-sqlserver", "mssql-jdbc")
    has_history: ClassVar[bool] = True

    def to_properties(self) -> Properties:
        mode = self.tls.mode if self.tls else "verify_full"
        return super().to_properties() | {
            "driver.encrypt": str(mode != "disable").lower(),
            "driver.trustServerCertificate": str(mode != "verify_full").lower(),
        }

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        def take(name: str) -> str:
            given = [properties.pop(f"{prefix}.{name}", "") for prefix in ("driver", "database")]
            return "".join(map(str, given)).strip().lower()

        is_plain, is_trusting = take("encrypt") == "false", take("trustServerCertificate") == "true"
        mode = "disable" if is_plain else "require" if is_trusting else None
        return {"tls": mode and {"mode": mode}}


class CockroachDbOptions(OtherDatabaseOptions):
    """Captures from CockroachDB, by a changefeed. It has never been run against a server."""

    type: Literal["cockroachdb"]
    port: Port = 26257
    changefeed_sink: Secret | None = None
    """Where the changefeed writes and the connector reads, as kafka://host:port."""
    snapshot: Literal["initial", "never"] = "initial"
    """Whether the rows that exist are delivered first."""

    url_schemes: ClassVar[tuple[str, ...]] = ("postgresql", "postgres")
    connector_class: ClassVar[str] = "io.debezium.connector.cockroachdb.CockroachDBConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        **_LOGIN,
        "database": "database.dbname",
        "changefeed_sink": "cockroachdb.changefeed.sink.uri",
    }
    required_keys: ClassVar[tuple[str, ...]] = ("database", "user", "changefeed_sink")
    # Otherwise a delete has no row.
    fixed_properties: ClassVar[Mapping[str, str]] = {"cockroachdb.changefeed.include.diff": "true"}
    fetched_jars: ClassVar[tuple[str, ...]] = (
        "io.debezium:debezium-connector-cockroachdb:3.5.0.Final",
    )

    def to_properties(self) -> Properties:
        return super().to_properties() | (to_libpq_properties(self.tls) if self.tls else {})

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        return {"tls": take_libpq_tls(properties)}


class SpannerOptions(OtherDatabaseOptions):
    """Captures from Spanner, by a change stream. It has never been run against a server."""

    type: Literal["spanner"]
    port: Port | None = None
    """With `host`, an emulator to use in place of Google's service."""
    project: ConnectionName | None = None
    instance: JdbcName | None = None
    change_stream: ConnectionName | None = None
    credentials: LocalPath | None = None
    """A service account's key file. The default is Google's application default."""
    sync_brokers: Name | None = None
    """The Kafka in which the connector keeps track of the stream's partitions, as host:port."""
    snapshot: Literal["never"] = "never"
    """The connector takes none."""
    # Spanner has no such things, so forms do not offer them.
    user: SkipJsonSchema[ConnectionName | None] = None
    password: SkipJsonSchema[Credential | None] = None
    tls: SkipJsonSchema[None] = None

    connector_class: ClassVar[str] = "io.debezium.connector.spanner.SpannerConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        **{part: f"gcp.spanner.{part}.id" for part in ("project", "instance", "database")},
        "change_stream": "gcp.spanner.change.stream",
        "credentials": "gcp.spanner.credentials.path",
        "sync_brokers": "connector.spanner.sync.kafka.bootstrap.servers",
    }
    required_keys: ClassVar[tuple[str, ...]] = (
        *("project", "instance", "database", "change_stream", "sync_brokers"),
    )
    snapshot_modes: ClassVar[Mapping[str, str]] = {}
    fetched_jars: ClassVar[tuple[str, ...]] = (
        "io.debezium:debezium-connector-spanner:3.6.3.Final",
    )

    def to_properties(self) -> Properties:
        names = (to_regex(pattern.rpartition(".")[2]) for pattern in self.tables)
        properties = super().to_properties() | {self.tables_property: ",".join(names)}
        if self.port:
            properties["gcp.spanner.emulator.host"] = f"http://{self.address}"
        return properties

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        emulator = str(properties.pop("gcp.spanner.emulator.host", "")).rpartition("/")[2]
        host, _, port = emulator.rpartition(":")
        return {"host": host.strip("[]"), "port": port} if host else {}
