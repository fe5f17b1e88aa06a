"""The options of the `mysql` source."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from rowtailor.compiler.equivalent import Properties
from rowtailor.connectors.debezium.options import ChunkedOptions
from rowtailor.connectors.debezium.tls_properties import KeyStores
from rowtailor.events.patterns import to_regex
from rowtailor.events.table import is_glob_match
from rowtailor.options import Port
from rowtailor.options.tls import Tls

_SSL_MODES = {
    "disable": "disabled",
    "prefer": "preferred",
    "require": "required",
    "verify_ca": "verify_ca",
    "verify_full": "verify_identity",
}
SHADOW_TABLE = r"([^.]*\.)_+(.+?)(?:_\d{14})?_(?:gho|ghc|ghk|del|new|old)"


class MySqlOptions(ChunkedOptions):
    """Captures from MySQL 8.0 or later, or from MariaDB, by its binary log."""

    type: Literal["mysql"]
    port: Port = 3306
    tls: Tls = Field(default_factory=lambda: Tls(mode="prefer"))

    url_schemes: ClassVar[tuple[str, ...]] = ("mysql", "mariadb")
    ssl_modes: ClassVar[Mapping[str, str]] = _SSL_MODES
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
        *("binlog.buffer.size", "snapshot.select.statement.overrides*"),
    )

    def captures_in(self, database: str) -> bool:
        return any(is_glob_match(database, each) for each in self.database_patterns)

    def select(self, names: Iterable[str]) -> list[str]:
        """A glob passes over the copies that gh-ost and pt-online-schema-change work on."""
        known = dict.fromkeys(names)

        def is_shadow(name: str) -> bool:
            match = re.fullmatch(SHADOW_TABLE, name)
            return bool(match and any(f"{match[1]}{s}{match[2]}" in known for s in ("", "_")))

        return [n for n in super().select(known) if not is_shadow(n) or n in self.full_patterns]

    def to_properties(self) -> Properties:
        return super().to_properties() | {
            self.schemas_property: ",".join(map(to_regex, self.database_patterns)),
            "database.ssl.mode": self.ssl_modes[self.tls.effective_mode],
        }

    @classmethod
    def take_options(cls, properties: Properties) -> dict[str, Any]:
        modes = {theirs: ours for ours, theirs in cls.ssl_modes.items() if ours != "prefer"}
        mode = modes.get(str(properties.pop("database.ssl.mode", "")).strip().lower())
        return {"tls": mode and {"mode": mode}}


class MariaDbOptions(MySqlOptions):
    """Captures from MariaDB 10.5 or later, by its binary log."""

    type: Literal["mariadb"]  # type: ignore[assignment]

    connector_class: ClassVar[str] = "io.debezium.connector.mariadb.MariaDbConnector"
    # Its connector has no mode that goes on without TLS where the server has none.
    ssl_modes: ClassVar[Mapping[str, str]] = {
        "disable": "disable",
        "prefer": "trust",
        "require": "trust",
        "verify_ca": "verify-ca",
        "verify_full": "verify-full",
    }
