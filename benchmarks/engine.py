"""Debezium's embedded engine in plain Java, reading a shop's tables."""

from pathlib import Path

from benchmarks.harness import Usage, timed
from benchmarks.orders import NAME, PUBLICATION, TABLE, Shop
from benchmarks.peers import JavaPeer, write_properties

CONNECT_JARS = [
    *("connect-api", "connect-json", "connect-transforms", "kafka-clients", "slf4j-api"),
    *("debezium-api", "debezium-config", "debezium-util"),
    *("debezium-connect-plugins", "debezium-connector-common"),
    *("jackson-annotations", "jackson-core", "jackson-databind", "jackson-module-blackbird"),
]
_JARS = [
    *CONNECT_JARS,
    *("connect-runtime", "debezium-embedded", "debezium-openlineage-api", "maven-artifact"),
    *("debezium-connector-postgres", "postgresql", "sketches-java"),
]
_FLAGS = ["-XX:+UseSerialGC", "-Xms2g", "-XX:+UseTransparentHugePages"]
_PROPERTIES = {
    "name": NAME,
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "database.dbname": "postgres",
    "topic.prefix": NAME,
    "publication.name": PUBLICATION,
    "poll.interval.ms": 10,
    "max.batch.size": 4096,
    "max.queue.size": 16384,
    "extended.headers.enabled": "false",
    # Rowtailor's runs leave logical messages in the log, which would be counted as rows.
    "message.prefix.exclude.list": ".*",
}


def connector_properties(shop: Shop, slot: str, snapshot_mode: str) -> dict[str, object]:
    return _PROPERTIES | {
        "database.hostname": shop.server.host,
        "database.port": shop.server.port,
        "database.user": shop.server.user,
        "database.password": shop.server.password,
        "table.include.list": ",".join(shop.tables),
        "slot.name": slot,
        "snapshot.mode": snapshot_mode,
    }


class Engine:
    def __init__(self, shop: Shop) -> None:
        self._shop = shop
        self._java = JavaPeer("Engine", _JARS, _FLAGS, shop.directory)

    def rehearse(self) -> None:
        """Call this while the table is empty and has no slot. It is left empty."""
        self._shop.create_slot("rehearsal")
        self._shop.load(1)
        self._java.rehearse(self.write_properties("rehearsal", "no_data"), "1")
        self._shop.execute(f"TRUNCATE {TABLE}")

    def stream(self, slot: str, records: int) -> Usage:
        return timed(self._java.command(self.write_properties(slot, "no_data"), str(records)))

    def save(self, slot: str, records: int, path: Path) -> None:
        timed(self._java.command(self.write_properties(slot, "no_data"), str(records), path))

    def snapshot(self, slot: str, records: int) -> Usage:
        return timed(self._java.command(self.write_properties(slot, "initial"), str(records)))

    def write_properties(self, slot: str, snapshot_mode: str) -> Path:
        offsets = {"offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore"}
        properties = connector_properties(self._shop, slot, snapshot_mode) | offsets
        return write_properties(self._shop.directory / "engine.properties", properties)
