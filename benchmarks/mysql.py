"""`rowtailor run` from MySQL to a file, against Debezium's engine delivering nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.application.workload import CHANGES_PER_TRANSACTION, STOCK_ROWS, TRANSACTIONS
from benchmarks.engine import CONNECT_JARS
from benchmarks.harness import ROWTAILOR, Bench, Usage, expect_lines, timed
from benchmarks.orders import TRANSFORMS
from benchmarks.peers import JavaPeer
from benchmarks.report import Row, speed_row
from tests.support.mysql import MySqlDatabase, fresh_mysql_database, throwaway_mysql

ROWS = 1_000_000
_LOADED_AT_ONCE = 1000
_CREATE = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id int NOT NULL, email varchar(80) NOT NULL,
    status varchar(20) NOT NULL, note text, quantity int NOT NULL, total decimal(12, 2) NOT NULL,
    token char(32) NOT NULL, ship_on date, created_at timestamp(6) NOT NULL,
    updated_at datetime(6) NOT NULL, is_gift boolean NOT NULL
);
CREATE TABLE items (
    id bigint PRIMARY KEY, order_id bigint NOT NULL, product_id int NOT NULL,
    quantity int NOT NULL, price decimal(12, 2) NOT NULL
);
CREATE TABLE stock (
    id int PRIMARY KEY, name text NOT NULL, quantity int NOT NULL, updated_at datetime(6) NOT NULL
)
"""
_ORDER = """
    n, mod(n * 7919, 50000), concat('customer', mod(n * 7919, 50000), '@example.com'),
    elt(1 + mod(n, 4), 'new', 'paid', 'shipped', 'returned'),
    if(mod(n, 3) > 0, concat('Leave it at the café, door ', mod(n, 97)), NULL),
    1 + mod(n, 9), mod(n * 104729, 10000000) / 100, left(sha2(n, 256), 32),
    '2026-01-01' + INTERVAL mod(n, 365) DAY, '2026-01-01' + INTERVAL n * 1.234567 SECOND,
    '2026-01-02' + INTERVAL n * 1.234567 SECOND, mod(n, 11) = 0
"""
_STOCK = "n, concat('Product ', n), 1000000, '2026-01-01'"
_NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT %s UNION SELECT n + 1 FROM numbers WHERE n < %s)"
# The application's transaction, as on PostgreSQL. MySQL logs no update that changes nothing.
_CREATE_PROCEDURE = f"""
CREATE PROCEDURE place_orders(last bigint) BEGIN
    DECLARE n bigint DEFAULT 1;
    DECLARE product int;
    WHILE n <= last DO
        SET product = 1 + mod(n * 7919, {STOCK_ROWS});
        START TRANSACTION;
        INSERT INTO orders VALUES ({_ORDER});
        INSERT INTO items VALUES (2 * n - 1, n, product, 1 + mod(n, 3), mod(n * 31, 20000) / 100),
            (2 * n, n, 1 + mod(product, {STOCK_ROWS}), 1, mod(n * 37, 20000) / 100);
        UPDATE stock SET quantity = quantity - 1 WHERE id = product;
        UPDATE orders SET status = 'shipped', quantity = quantity + 1
            WHERE id = 1 + mod(crc32(n), n);
        COMMIT;
        SET n = n + 1;
    END WHILE;
END
"""
_JARS = [
    *CONNECT_JARS,
    *("connect-runtime", "debezium-embedded", "debezium-openlineage-api", "maven-artifact"),
    *("debezium-connector-binlog", "debezium-connector-mysql", "debezium-ddl-parser"),
    *("debezium-storage-kafka", "antlr4-runtime", "sketches-java"),
    *("mysql-binlog-connector-java", "mysql-connector-j", "zstd-jni"),
]
_FLAGS = ["-XX:+UseSerialGC", "-Xms2g", "-XX:+UseTransparentHugePages"]
_STEPS = [step if step["type"] == "Shape" else step | {"tables": "orders"} for step in TRANSFORMS]


def measure(bench: Bench) -> Iterator[Row]:
    peer = JavaPeer("Engine", _JARS, _FLAGS, bench.directory)
    with throwaway_mysql() as server:
        for measure_one in (_measure_stream, _measure_snapshot):
            with fresh_mysql_database(server) as db:
                db.execute(_CREATE)
                yield measure_one(bench, peer, db)


def _measure_stream(bench: Bench, peer: JavaPeer, db: MySqlDatabase) -> Row:
    transactions = bench.size(TRANSACTIONS)
    changes = STOCK_ROWS + CHANGES_PER_TRANSACTION * transactions
    db.execute(_CREATE_PROCEDURE)
    # Every lap has its position before the load, so that all read the same log.
    for lap in range(bench.repeats):
        _capture(db, bench.directory / f"stream{lap}", "never", rows=0)
    _load(db, "stock", _STOCK, STOCK_ROWS)
    # The peer reads the log from its start, and learns the tables from their CREATE TABLE.
    from_start = {
        "snapshot.mode": "configuration_based",
        "snapshot.mode.configuration.based.start.stream": "true",
    }
    properties = _write_properties(db, bench.directory / "stream.properties", from_start)
    peer.rehearse(properties, str(STOCK_ROWS))
    with db.connect() as connection, connection.cursor() as cursor:
        cursor.execute("CALL place_orders(%s)", (transactions,))
    ours, theirs = bench.race(
        rowtailor=lambda lap: _capture(db, bench.directory / f"stream{lap}", "never", changes),
        debezium=lambda lap: timed(peer.command(properties, str(changes))),
    )
    title = f"run, MySQL stream of {changes:,} mixed changes"
    return speed_row(title, ours, "Debezium", theirs, at_least=0.8)


def _measure_snapshot(bench: Bench, peer: JavaPeer, db: MySqlDatabase) -> Row:
    rows = bench.size(ROWS)
    _load(db, "orders", _ORDER, rows)
    db.execute("FLUSH BINARY LOGS")
    properties = _write_properties(db, bench.directory / "snapshot.properties", {})
    ours, theirs = bench.race(
        rowtailor=lambda lap: _capture(db, bench.directory / f"snapshot{lap}", "initial", rows),
        debezium=lambda lap: timed(peer.command(properties, str(rows))),
    )
    title = f"run, MySQL snapshot of {rows:,} rows"
    return speed_row(title, ours, "Debezium", theirs, at_least=1.5)


def _load(db: MySqlDatabase, table: str, columns: str, rows: int) -> None:
    with db.connect() as connection, connection.cursor() as cursor:
        for first in range(1, rows + 1, _LOADED_AT_ONCE):
            sql = f"INSERT INTO {table} {_NUMBERS} SELECT {columns} FROM numbers"
            cursor.execute(sql, (first, min(first + _LOADED_AT_ONCE - 1, rows)))


def _capture(db: MySqlDatabase, stem: Path, snapshot: str, rows: int) -> Usage:
    spec_file, output = stem.with_suffix(".yaml"), stem.with_suffix(".jsonl")
    spec = {
        "name": stem.name,
        "source": db.source | {"snapshot": snapshot, "tls": {"mode": "disable"}},
        "transforms": _STEPS,
        "sink": {"type": "file", "path": output.name},
    }
    spec_file.write_text(json.dumps(spec))
    usage = timed([ROWTAILOR, "run", spec_file, "--until-caught-up"])
    if rows:
        expect_lines(output, rows)
        output.unlink()
    return usage


def _write_properties(db: MySqlDatabase, path: Path, more: dict[str, Any]) -> Path:
    server = db.server
    properties = {
        **dict.fromkeys(("name", "topic.prefix"), "peer"),
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": server.host,
        "database.port": server.port,
        "database.user": server.user,
        "database.password": server.password,
        "database.server.id": 7,
        "database.ssl.mode": "disabled",
        "database.include.list": db.name,
        "include.schema.changes": "false",
        "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "poll.interval.ms": 10,
        "max.batch.size": 4096,
        "max.queue.size": 16384,
        "extended.headers.enabled": "false",
        **more,
    }
    path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    return path
