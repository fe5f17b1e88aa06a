"""The options of the `mongodb` source."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlencode

from pydantic import AfterValidator, model_validator

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.options import ChunkedOptions
from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.events.table import is_glob
from rowtailor.options import ConnectionName, OptionKind, Port
from rowtailor.options.hosts import require_network_hosts, split_hosts, to_address
from rowtailor.options.tls import Tls

_CONNECTION = "mongodb.connection.string"
_SRV = re.compile(r"^\s*mongodb\+srv://", re.IGNORECASE)


class Members(NamedTuple):
    """The servers to start from, as the spec or DNS has them."""

    addresses: list[tuple[str, int]]
    replica_set: str | None
    auth_source: str
    is_direct: bool
    """Whether only this one server is read, even if it is not the primary."""

    def to_connection_string(self, found_set: str | None = None) -> str:
        query = {"directConnection": "true"} if self.is_direct else {}
        query |= {"replicaSet": name} if (name := self.replica_set or found_set) else {}
        hosts = ",".join(to_address(*each) for each in self.addresses)
        return f"mongodb://{hosts}/?{urlencode(query)}".removesuffix("?")


class MongoDbOptions(ChunkedOptions):
    """Captures from a MongoDB replica set or sharded cluster, 6.0 or later, by change streams."""

    type: Literal["mongodb"]
    host: Annotated[str, AfterValidator(require_network_hosts), OptionKind.HOST] = "localhost"
    """One server, or a list such as `db1,db2:27018`, through which the primary is found."""
    port: Port = 27017
    srv: bool = False
    """Whether DNS lists the servers of `host`, as with mongodb+srv://. It turns TLS on."""
    auth_source: ConnectionName = "admin"
    """The database in which `user` is defined."""
    replica_set: ConnectionName | None = None
    """Follow this replica set's primary. Without it, a single `host` is the only one read."""
    tls: Tls | None = None
    """The server's certificate is always checked, so the mode is `verify_full` or `verify_ca`."""

    url_parameters: ClassVar[Mapping[str, str]] = {
        "authsource": "auth_source",
        "replicaset": "replica_set",
    }
    takes_host_list: ClassVar[bool] = True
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
        "snapshot.collection.filter.*",
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, data: Any) -> Any:
        data = super()._expand_url(data)  # type: ignore[operator]
        is_srv = isinstance(data, dict) and data.get("srv") not in (None, False, "false")
        lacks_tls = is_srv and data.get("url") is None and data.get("tls") is None
        return data | {"tls": {"mode": "verify_full"}} if lacks_tls else data

    @classmethod
    def _parse_url(cls, text: str, type_: str) -> dict[str, Any]:
        parts = super()._parse_url(_SRV.sub("mongodb://", text), type_)
        return parts | {"srv": True} if _SRV.match(text) else parts

    @model_validator(mode="after")
    def _require_one_srv_name(self) -> Self:
        if self.srv and (re.search("[,:]", self.host) or "port" in self.model_fields_set):
            message = "With `srv` or mongodb+srv://, DNS gives the servers and their ports."
            raise ValueError(message, "Write one host name, and no port.")
        return self

    @property
    def address(self) -> str:
        return self.host if self.srv or "," in self.host else super().address

    @property
    def members(self) -> Members:
        addresses = split_hosts(self.host, self.port)
        is_direct = not (self.replica_set or addresses[1:] or self.srv)
        return Members(addresses, self.replica_set, self.auth_source, is_direct)

    @property
    def only_database(self) -> str | None:
        """The one captured database, if any. Watching it takes fewer privileges than the server."""
        first, *others = self.database_patterns
        return None if others or is_glob(first) else first

    @property
    def connection_string(self) -> str:
        if not self.srv:
            return self.members.to_connection_string()
        query = {"replicaSet": self.replica_set} if self.replica_set else {}
        query |= {"tls": "false"} if self.tls and self.tls.mode == "disable" else {}
        return f"mongodb+srv://{self.host}/?{urlencode(query)}".removesuffix("?")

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
