"""The options of the `mongodb` source."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal
from urllib.parse import urlencode

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.options import CatalogOptions
from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.events.table import is_glob
from rowtailor.options import ConnectionName, Port
from rowtailor.options.tls import Tls

_CONNECTION = "mongodb.connection.string"


class MongoDbOptions(CatalogOptions):
    """Captures from a MongoDB replica set or sharded cluster, 6.0 or later, by change streams."""

    type: Literal["mongodb"]
    port: Port = 27017
    auth_source: ConnectionName = "admin"
    """The database in which `user` is defined."""
    replica_set: ConnectionName | None = None
    """Follow this replica set's primary. Without it, only `host` is read from."""
    tls: Tls | None = None
    """The server's certificate is always checked, so the mode is `verify_full` or `verify_ca`."""

    url_parameters: ClassVar[Mapping[str, str]] = {
        "authsource": "auth_source",
        "replicaset": "replica_set",
    }
    connector_class: ClassVar[str] = "io.debezium.connector.mongodb.MongoDbConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        "user": "mongodb.user",
        "password": "mongodb.password",
        "auth_source": "mongodb.authsource",
    }
    tls_modes: ClassVar[tuple[str, ...]] = ("verify_full", "verify_ca", "disable")
    tables_property: ClassVar[str] = "collection.include.list"
    schemas_property: ClassVar[str] = "database.include.list"
    key_stores: ClassVar[KeyStores] = KeyStores("mongodb.ssl.truststore", "mongodb.ssl.keystore")
    reserved: ClassVar[tuple[str, ...]] = (
        *(_CONNECTION, "mongodb.ssl.*", "database.*clude.list", "collection.exclude.list"),
        *("capture.*", "filters.match.mode", "field.*", "heartbeat.*", "cursor.oversize.*"),
    )

    @property
    def only_database(self) -> str | None:
        """The one captured database, if any. Watching it takes fewer privileges than the server."""
        first, *others = self.database_patterns
        return None if others or is_glob(first) else first

    @property
    def connection_string(self) -> str:
        name = self.replica_set
        query = urlencode({"replicaSet": name} if name else {"directConnection": "true"})
        return f"mongodb://{self.address}/?{query}"

    def to_properties(self) -> Properties:
        properties = super().to_properties() | {_CONNECTION: self.connection_string}
        if database := self.only_database:
            properties |= {"capture.scope": "database", "capture.target": database}
        if self.tls and self.tls.mode != "disable":
            properties["mongodb.ssl.enabled"] = "true"
            if self.tls.mode == "verify_ca":
                properties["mongodb.ssl.invalid.hostname.allowed"] = "true"
        return properties

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        def take_flag(name: str) -> bool:
            return str(properties.pop(f"mongodb.ssl.{name}", "")).strip().lower() == "true"

        for name in ("capture.scope", "capture.target"):
            properties.pop(name, None)
        mode = "verify_ca" if take_flag("invalid.hostname.allowed") else "verify_full"
        url = properties.pop(_CONNECTION, None)
        if isinstance(url, str):
            url = url.replace("directConnection=true", "").rstrip("/?&")
        return {"url": url, "tls": {"mode": mode} if take_flag("enabled") else None}
