"""The options of the `mysql` source."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.options import CatalogOptions
from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.events.patterns import to_regex
from rowtailor.options import Port
from rowtailor.options.tls import Tls

_SSL_MODES = {
    "disable": "disabled",
    "prefer": "preferred",
    "require": "required",
    "verify_ca": "verify_ca",
    "verify_full": "verify_identity",
}


class MySqlOptions(CatalogOptions):
    """Captures from MySQL 8.0 or later, by its binary log."""

    type: Literal["mysql"]
    port: Port = 3306
    tls: Tls = Field(default_factory=lambda: Tls(mode="prefer"))

    connector_class: ClassVar[str] = "io.debezium.connector.mysql.MySqlConnector"
    property_names: ClassVar[Mapping[str, str]] = {
        "host": "database.hostname",
        "port": "database.port",
        "user": "database.user",
        "password": "database.password",
    }
    required_keys: ClassVar[tuple[str, ...]] = ("user",)
    schemas_property: ClassVar[str] = "database.include.list"
    fixed_properties: ClassVar[Mapping[str, str]] = {
        # Otherwise a BIGINT UNSIGNED of 2**63 or more arrives negative.
        "bigint.unsigned.handling.mode": "precise",
        # Otherwise the year 50 arrives as 2050.
        "enable.time.adjuster": "false",
        "include.schema.changes": "false",
    }
    has_history: ClassVar[bool] = True
    key_stores: ClassVar[KeyStores] = KeyStores("database.ssl.truststore", "database.ssl.keystore")
    reserved: ClassVar[tuple[str, ...]] = (
        *("database.*clude.list", "heartbeat.*", "connect.keep.alive*", "gtid.*"),
        *("inconsistent.schema.handling.mode", "snapshot.query.*", "snapshot.fetch.size"),
    )

    def to_properties(self) -> Properties:
        return super().to_properties() | {
            self.schemas_property: ",".join(map(to_regex, self.database_patterns)),
            "database.ssl.mode": _SSL_MODES[self.tls.effective_mode],
        }

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        modes = {theirs: ours for ours, theirs in _SSL_MODES.items() if ours != "prefer"}
        mode = modes.get(str(properties.pop("database.ssl.mode", "")).strip().lower())
        return {"tls": mode and {"mode": mode}}
