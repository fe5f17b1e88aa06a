"""The pages on sources and sinks, each against its real server."""

import gzip
import json
import shutil
from datetime import UTC, datetime

import pytest
from bson import ObjectId
from ruamel.yaml import YAML

from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.programs import find_jdk
from tests.manual.page import follows, to_events
from tests.manual.shop import AS_ROWS, PASSWORD, SALE, SPEC, saved_sale, values_of
from tests.support.debian import ensure_program
from tests.support.http import receiving
from tests.support.kafka import throwaway_kafka
from tests.support.mongodb import throwaway_mongodb
from tests.support.mysql import throwaway_mysql
from tests.support.redis import throwaway_redis
from tests.support.registry import throwaway_registry

FROM_FILE = "source: {type: file, paths: events.jsonl}\n"
ROW = {"id": 7, "total": "42.75", "__deleted": "false"}
ENRICH = """
package com.acme;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

public class Enrich implements org.apache.kafka.connect.transforms.Transformation<SourceRecord> {
    private String stamp;
    public void configure(java.util.Map<String, ?> options) {
        stamp = options.get("region") + " " + options.get("token");
    }
    public SourceRecord apply(SourceRecord record) {
        ((Struct) record.value()).getStruct("after").put("card", stamp);
        return record;
    }
    public org.apache.kafka.common.config.ConfigDef config() { return null; }
    public void close() {}
}
"""
DEBEZIUM_SERVER = """
debezium.source.connector.class=io.debezium.connector.postgresql.PostgresConnector
debezium.source.topic.prefix=shop
debezium.source.database.hostname=localhost
debezium.source.database.dbname=shop
debezium.source.database.user=cdc
debezium.source.table.include.list=public.orders
"""


@pytest.fixture(scope="module")
def kafka():
    """Has one sale in shop.public.orders."""
    with throwaway_kafka() as kafka:
        record = json.loads(saved_sale())
        kafka.send(kafka.create(record["destination"]), [(record["key"], record["value"])])
        yield kafka


def at(server):
    return {"host: db.example.com": f"host: localhost\n  port: {server.port}"}


@follows("docs/saved-events.md")
def test_saved_events(page, shop, kafka):
    ensure_program("kcat")
    page.stand_ins["-b localhost"] = f"-b {kafka.address}"
    page.write("shop.yaml", SPEC + AS_ROWS.replace("row}", "row, deletes: drop}"))
    page.write("events.jsonl", saved_sale())
    (page.folder / "more.jsonl.gz").write_bytes(gzip.compress(saved_sale().encode()))
    for name in ("topics/orders.jsonl", "late.jsonl"):
        page.write(name, saved_sale(has_schemas=False))
    shop.execute("ALTER TABLE orders DROP email, DROP card, DROP ship_on")
    page.run("rowtailor discover")

    line = json.loads(page.take("json"))
    for words, count in {"more.jsonl.gz": 2, "topics/": 1, "kcat": 1}.items():
        assert to_events(page.run(words).stdout) == [line] * count
    page.write("shop.yaml", page.take("yaml") + AS_ROWS)
    assert values_of(page.catch_up()) == [ROW, ROW]


@follows("docs/kafka.md")
def test_kafka(page, kafka):
    page.stand_ins["kafka.example.com:9092"] = kafka.address
    page.write("shop.yaml", page.take("yaml"))
    page.catch_up()
    assert kafka.events("clean.public.orders") == [({"id": 7}, ROW | {"total": "ELM="})]


@follows("docs/avro.md")
def test_avro(page, kafka):
    page.variables["REGISTRY_PASSWORD"] = "secret"
    page.write("events.jsonl", saved_sale())
    with throwaway_registry("rowtailor:secret") as registry:
        page.stand_ins["kafka.example.com:9092"] = kafka.address
        page.stand_ins["https://registry.example.com"] = registry.url
        sink = page.take("yaml", "sink:").replace("avro\n", "avro\n  topic: avro.{table}\n")
        page.write("shop.yaml", f"name: shop\n{FROM_FILE}{sink}")
        page.catch_up()
        assert list(registry.subjects) == ["avro.public.orders-key", "avro.public.orders-value"]
        source = page.take("yaml", "source:").replace("shop.public", "avro.public")
        page.write("back.yaml", f"name: back\n{source}{AS_ROWS}")
        assert values_of(page.catch_up("back.yaml")) == [ROW]


@follows("docs/sinks.md")
def test_sinks(page, tmp_path):
    page.write("events.jsonl", saved_sale())
    page.variables |= {"HOOK_AUTHORIZATION": "Bearer token", "HOOK_SECRET": "key"}
    with receiving() as receiver:
        page.stand_ins["https://example.com/hooks/shop"] = receiver.url
        shaped = AS_ROWS.replace("row}", "row, deletes: drop}")
        page.write("shop.yaml", page.take("yaml", "type: http") + FROM_FILE + shaped)
        page.catch_up()
    (request,), (shown,) = receiver.requests, json.loads(page.take("json"))["events"]
    assert request.headers["Authorization"] == "Bearer token"
    assert request.events == [shown | {"id": request.events[0]["id"]}]
    exec(page.take("python", "is_genuine"), names := {})
    assert names["is_genuine"](request.headers, request.body, b"key")
    assert not names["is_genuine"](request.headers, request.body + b" ", b"key")

    page.shell("rm -r .rowtailor")
    with throwaway_redis(tmp_path) as server:
        server.client.config_set("tls-auth-clients", "no")
        page.variables |= {"REDIS_PASSWORD": server.password, "SSL_CERT_FILE": "../ca.pem"}
        page.stand_ins["host: cache.example.com"] = f"host: localhost\n  port: {server.tls_port}"
        page.write("shop.yaml", page.take("yaml", "type: redis") + FROM_FILE)
        page.catch_up()
        assert server.client.xlen("shop.public.orders") == 1

    page.shell("rm -r .rowtailor")
    page.write(
        "events.jsonl", saved_sale().replace("ELM=", "/wY=").replace(": 7", ": 6") + saved_sale()
    )
    page.write("totals.py", page.take("python", "totals.py"))
    page.write("shop.yaml", page.take("yaml", "type: python") + FROM_FILE + "on_error: dead_letter")
    assert page.shell("rowtailor run shop.yaml").stdout == "7 42.75 EUR\n"
    assert "its total is negative" in page.shell("rowtailor dead-letters list shop.yaml").stdout


@follows("docs/mirror.md")
def test_mirror(page, shop):
    shop.execute("""
        CREATE SCHEMA archive;
        CREATE TABLE archive.notes AS SELECT 1 AS id; ALTER TABLE archive.notes ADD PRIMARY KEY (id)
    """)
    page.variables["MIRROR_PASSWORD"] = PASSWORD
    page.stand_ins["mirror@warehouse.internal"] = f"cdc@localhost:{shop.server.port}"
    page.write("shop.yaml", SPEC.replace("public.orders", "archive.notes") + page.take("yaml"))
    page.catch_up()
    assert shop.execute("SELECT id FROM analytics.old_notes") == [(1,)]


@follows("docs/debezium.md")
def test_debezium(page, shop):
    page.write("application.properties", DEBEZIUM_SERVER)
    for words in ("rowtailor import", "> application.properties", "> connector.json"):
        page.run(words)
    assert "debezium.source.database.dbname=shop" in page.read("application.properties")
    assert json.loads(page.read("connector.json"))["config"]["topic.prefix"] == "shop"

    page.write("Enrich.java", ENRICH)
    page.put_on_path(find_jdk() / "bin")
    page.variables |= {"ACME_TOKEN": "t0ken", "JARS": ":".join(map(str, debezium_jars()))}
    page.shell(
        'javac -proc:none -cp "$JARS" -d . Enrich.java; mkdir lib; jar cf lib/enrich.jar com'
    )
    page.write("shop.yaml", SPEC + page.take("yaml"))
    shop.execute(SALE)
    assert [each["after"]["card"] for each in values_of(page.catch_up())] == ["north t0ken"]
    shop.execute("UPDATE orders SET total = 0; UPDATE orders SET total = 1")
    assert [each["after"]["total"] for each in values_of(page.catch_up())] == ["ZA=="]


@follows("docs/mysql.md")
def test_mysql(page, certificates):
    files = {"ssl-ca": "ca.pem", "ssl-cert": "server.crt", "ssl-key": "server.key"}
    shutil.copy(certificates / "ca.pem", page.folder)
    with throwaway_mysql({option: certificates / name for option, name in files.items()}) as server:
        tables = ("shop.orders", "shop.audit_log", "crm.customers")
        server.execute(f"""
            CREATE DATABASE shop; CREATE DATABASE crm;
            {"".join(f"CREATE TABLE {each} (id int PRIMARY KEY) SELECT 1 id;" for each in tables)}
            CREATE USER cdc IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON crm.* TO cdc;
            SET GLOBAL binlog_row_image = 'MINIMAL'
        """)
        server.execute(page.take("sql"))
        page.variables["SHOP_PASSWORD"] = PASSWORD
        page.stand_ins = at(server)
        page.write("shop.yaml", page.take("yaml"))
        assert {each["destination"] for each in page.catch_up()} == {f"shop.{t}" for t in tables}


@follows("docs/mongodb.md")
def test_mongodb(page):
    page.write("mongod.conf", "net: {tls: {allowConnectionsWithoutCertificates: true}}")
    with throwaway_mongodb(config=page.folder / "mongod.conf") as server:
        shop, shown = server.client.shop, json.loads(page.take("json"))
        server.client.admin.command(
            "createUser", "cdc", pwd=PASSWORD, roles=[{"role": "read", "db": "shop"}]
        )
        members = server.client.admin.command("replSetGetConfig")["config"]
        members["members"][0]["host"] = f"localhost:{server.port}"  # As its certificate has it.
        server.client.admin.command("replSetReconfig", members, force=True)
        for name in ("orders", "audit_log", "pets"):
            shop.create_collection(name)
        command = page.take("js").strip().removeprefix("db.runCommand(").removesuffix(")")
        shop.command(YAML(typ="safe").load(command))
        assert shop.orders.options()["changeStreamPreAndPostImages"] == {"enabled": True}

        shutil.copy(server.directory / "ca.pem", page.folder)
        page.variables["SHOP_PASSWORD"] = PASSWORD
        page.stand_ins = at(server) | {"[orders,": "[pets, orders,"}
        page.write("shop.yaml", page.take("yaml"))
        assert page.catch_up() == []
        shop.pets.insert_one({"_id": ObjectId(shown["key"]["_id"]["$oid"]), "legs": 4})
        (event,) = page.catch_up()

        with (page.folder / "shop.yaml").open("a") as spec:
            spec.write(page.take("yaml"))
        order = {"address": {"city": "Oslo"}, "placed": datetime(2026, 5, 1, tzinfo=UTC)}
        others = (
            {"cancelled": True},
            {"address": None},
            {"placed": datetime(2025, 1, 1, tzinfo=UTC)},
        )
        shop.orders.insert_many(order | each | {"_id": n} for n, each in enumerate(({}, *others)))
        assert [each["key"] for each in page.catch_up()] == [{"_id": 0}]
    assert event | {"value": {part: event["value"][part] for part in shown["value"]}} == shown


@follows("docs/vitess.md")
def test_vitess(page):
    """Vitess takes too long to build for CI, so tests/vitess runs it, and this spec is exported."""
    page.write("shop.yaml", page.take("yaml"))
    assert "source.vitess.keyspace=commerce" in page.shell("rowtailor export shop.yaml").stdout


@follows("docs/other-databases.md")
def test_other_databases(page):
    """No Oracle server can be had here, so this spec is exported and not run."""
    page.write("shop.yaml", page.take("yaml"))
    exported = page.shell("rowtailor export shop.yaml").stdout
    assert "debezium.source.database.pdb.name=ORCLPDB1" in exported
