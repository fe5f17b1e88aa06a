"""A configuration on Debezium's own engine gives what its spec gives, exported or imported."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import javaproperties
from ruamel.yaml import YAML

from rowtailor.compiler.equivalent import BY_TOPIC, DEBEZIUM, UNWRAP
from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.interop.exporting import BLOCKING_PREFIX
from rowtailor.interop.importing import import_config
from rowtailor.programs import find_jdk
from rowtailor.steps.outbox.event_router import EVENT_ROUTER
from rowtailor.steps.route import REGEX_ROUTER
from tests.support.pipeline import Pipeline

SETUP = """
    CREATE TABLE item (
        id int PRIMARY KEY, name text, status text DEFAULT 'new', price numeric(6,2),
        seen timestamp, raw bytea, card text, pin int, note text, secret text, email text);
    CREATE TABLE "Order, Lines" (code text, "é n" int, spot point, span interval);
    CREATE TABLE zz_last (id int PRIMARY KEY);
    ALTER TABLE item REPLICA IDENTITY FULL;
    ALTER TABLE "Order, Lines" REPLICA IDENTITY FULL;
    INSERT INTO item VALUES (1, 'a', NULL, 1.50, '2024-02-29 01:02:03.5', '\\x01ff',
        '4', 7, 'n', 's', 'e');
    INSERT INTO "Order, Lines" VALUES ('a', 1, '(1,2)', '1 month');
    INSERT INTO zz_last VALUES (1);
"""
CHANGES = """
    INSERT INTO item (id, status) VALUES (2, NULL);
    UPDATE item SET price = 2 WHERE id = 1;
    UPDATE item SET id = 3 WHERE id = 2;
    DELETE FROM item WHERE id = 1;
    UPDATE "Order, Lines" SET code = 'b';
    DELETE FROM "Order, Lines";
    SELECT pg_logical_emit_message(true, 'lab', 'hello');
    TRUNCATE item;
    INSERT INTO zz_last VALUES (2);
"""
SPECS = {
    "rows": {
        "columns": {"exclude": "item.sec*", "mask": {"item.card": "redact", "item.pin": "redact"}},
        "values": {"decimals": "text", "timestamps": "iso", "binary": "hex"},
        "keys": {"public.Order, Lines": ["code"]},
        "transforms": [
            {"type": "Keep", "operations": ["snapshot", "insert", "update", "delete"]},
            {"type": "Shape", "metadata": ["op", "table", "db:database"]},
            {"type": "RenameFields", "tables": "item", "fields": {"name": "note", "note": "name"}},
            {"type": "RemoveFields", "tables": "item", "field_pointers": ["email"]},
            {"type": "AddFields", "fields": {"path": "ö", "value": "=\\ $1 {{ pipeline.name }}"}},
            {"type": "Flatten", "tables": "public.Order, Lines", "delimiter": "_"},
        ],
    },
    "envelopes": {
        "columns": {
            "include": ["public.item.id", "item.email", "item.s*"],
            "exclude": "item.sec*",
            "mask": {"item.email": "hash"},
            "salt": {"env": "SALT"},
        },
        "keys": {"public.item": ["id"], "public.[iO]*": ["code", "status"]},
        "transforms": [{"type": "Shape", "tables": "Order*", "deletes": "tombstone"}],
    },
}


ROUTED_SETUP = """
    CREATE SCHEMA t_a; CREATE SCHEMA t_b;
    CREATE TABLE t_a.bill (id int PRIMARY KEY, span interval, seen timestamp, day date, at time);
    CREATE TABLE t_b.bill (LIKE t_a.bill INCLUDING ALL);
    CREATE TABLE outbox (
        id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL,
        type text NOT NULL, payload jsonb, tenant int);
    CREATE TABLE zz_last (id int PRIMARY KEY);
    INSERT INTO t_a.bill VALUES (1, '1 year -1 day 0.000001 seconds', '1969-12-31 23:59:59.9995',
        '2024-02-29', '01:02:03.456789');
    INSERT INTO outbox VALUES (gen_random_uuid(), 'order', '1', 'Placed', '{"a": 1}', 4);
    INSERT INTO zz_last VALUES (1);
"""
ROUTED_CHANGES = """
    INSERT INTO t_b.bill (id) VALUES (1), (2);
    UPDATE t_a.bill SET span = '3 hours';
    UPDATE t_b.bill SET id = 3 WHERE id = 2;
    DELETE FROM t_b.bill WHERE id = 1;
    INSERT INTO outbox VALUES
        (gen_random_uuid(), 'order', '2', 'Paid',
            '{"n": 5000000000, "f": 1.5, "no": null, "l": [], "o": {"b": [true]}, "s": "é"}', NULL),
        (gen_random_uuid(), 'user', '3', 'Left', NULL, 5);
    UPDATE outbox SET type = 'Sent';
    DELETE FROM outbox;
    INSERT INTO zz_last VALUES (2);
"""
_ROUTE = {
    "type": REGEX_ROUTER,
    "regex": r"(?<name>\w+)\.(\w+)\.(.*)",
    "replacement": "${name}.to.$3",
}
_MERGE = {
    "type": DEBEZIUM + "ByLogicalTableRouter",
    "topic.regex": r"(\w+)\.t_(.*)\.bill",
    "topic.replacement": "$1.bills",
}
_TENANT = {
    "key.field.name": "t",
    "key.field.regex": r".*\.t_(.*)\..*",
    "key.field.replacement": "$1",
}
_OUTBOX = {"type": EVENT_ROUTER, "predicate": "outbox"}
_EXPANDED = {
    "table.expand.json.payload": "true",
    "route.tombstone.on.empty.payload": "true",
    "table.fields.additional.placement": "type:header:eventType,tenant:envelope",
}
CONNECTION = {"host": "hostname", "database": "dbname"} | {
    n: n for n in ("port", "user", "password")
}
# By the pipeline's name: Debezium's transforms, and other properties.
CHAINS = {
    "routed": ([_ROUTE], {"tombstones.on.delete": "false", "time.precision.mode": "connect"}),
    "merged": ([_MERGE], {"key.converter.schemas.enable": "true"}),
    "tenants": ([_MERGE | _TENANT, {"type": UNWRAP, "add.fields": "op"}], {}),
    "plain": ([_OUTBOX | {"route.topic.replacement": "plain.${routedByValue}"}], {}),
    "expanded": ([_OUTBOX | _EXPANDED | {"route.topic.replacement": "expanded.$1"}], {}),
}


@contextmanager
def debezium(files):
    class_path = os.pathsep.join(map(str, debezium_jars()))
    options = ["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    quiet = [
        "-XX:TieredStopAtLevel=1",
        "-Dslf4j.provider=org.slf4j.helpers.NOP_FallbackServiceProvider",
    ]
    source = Path(__file__).with_name("Oracle.java")
    command = [find_jdk() / "bin" / "java", *options, *quiet, "-cp", class_path, source, *files]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield map(json.loads, process.stdout)
        finally:
            process.kill()


def until_last_rows(events, pipelines):
    seen = []
    while sum(event["destination"].endswith("zz_last") for event in seen) < len(pipelines):
        seen.append(next(events))
    return seen


def comparable(event, has_order=True):
    """Without what tells when and from which slot it was read."""
    value = event["value"]
    if isinstance(value, dict) and "source" in value:
        value = {name: value[name] for name in ("op", "before", "after")} | {
            "table": value["source"]["table"],
            "order": has_order and value["transaction"] and value["transaction"]["total_order"],
        }
    return event["destination"], event["key"], value


def test_debezium_gives_our_events_from_our_export(tmp_path, database, monkeypatch):
    database.execute(SETUP)
    monkeypatch.setenv("PASSWORD", database.server.password)
    monkeypatch.setenv("SALT", "pepper")
    pipelines, files = [], []
    for name, spec in SPECS.items():
        (tmp_path / name).mkdir()
        pipeline = Pipeline(tmp_path / name, database)
        settings = {"source": {"password": {"env": "PASSWORD"}}, "name": name, **spec}
        exported = pipeline.write(**settings, environment="oracle").command("export")
        assert exported.returncode == (name == "envelopes"), exported.stderr
        files.append(tmp_path / f"{name}.properties")
        files[-1].write_text(
            exported.stdout.replace("${SALT}", "pepper").replace(BLOCKING_PREFIX, "")
        )
        pipelines.append(pipeline.write(**settings))
        pipeline.catch_up()

    with debezium(files) as events:
        theirs = until_last_rows(events, SPECS)
        database.execute(CHANGES)
        theirs += until_last_rows(events, SPECS)

    for name, pipeline in zip(SPECS, pipelines, strict=True):
        pipeline.catch_up()
        ours = list(map(comparable, pipeline.events()))
        assert len(ours) > 10
        assert ours == [comparable(each) for each in theirs if each["destination"].startswith(name)]


def to_configuration(name, database):
    (transforms, more), source = CHAINS[name], database.source
    properties = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "topic.prefix": name,
        "slot.name": f"{name}_{database.name}",
        "publication.name": name,
        **{f"database.{n}": str(source[o]) for o, n in CONNECTION.items()},
        "key.converter.schemas.enable": "false",
        "value.converter.schemas.enable": more.get("key.converter.schemas.enable", "false"),
        "extended.headers.enabled": "false",
        "predicates": "outbox",
        "predicates.outbox.type": BY_TOPIC,
        "predicates.outbox.pattern": f"{name}.public.outbox",
        "transforms": ",".join(f"t{n}" for n in range(len(transforms))),
        # Debezium invents values for the NOT NULL columns that a delete lacks.
        "table.exclude.list": "" if transforms[0]["type"] == EVENT_ROUTER else "public.outbox",
        **more,
    }
    for number, options in enumerate(transforms):
        properties |= {f"transforms.t{number}.{key}": text for key, text in options.items()}
    return javaproperties.dumps(properties)


def as_record(event):
    """Of a value's schema, only the name counts."""
    value, name = event["value"], None
    if isinstance(value, dict) and "schema" in value:
        value, name = value["payload"], value["schema"]["name"]
    return *comparable(event | {"value": value}, has_order=False), name, event.get("headers") or {}


def test_imported_routers_give_debeziums_records(tmp_path, database, monkeypatch):
    database.execute(ROUTED_SETUP)
    monkeypatch.setenv("PASSWORD", database.server.password)
    pipelines, files = [], [tmp_path / f"{name}.properties" for name in CHAINS]
    for name, file in zip(CHAINS, files, strict=True):
        file.write_text(to_configuration(name, database))
        imported = import_config(file.read_text())
        assert not imported.has_gaps
        assert "Java" not in imported.text
        spec = YAML(typ="safe").load(imported.text)
        spec["source"] |= database.source | {"slot": None, "publication": None, "advanced": {}}
        (tmp_path / name).mkdir()
        pipelines.append(pipeline := Pipeline(tmp_path / name, database))
        spec["sink"] |= {"type": "file", "path": pipeline.output.name}
        pipeline.file.write_text(json.dumps(spec))
        pipeline.catch_up()

    with debezium(files) as events:
        theirs = until_last_rows(events, CHAINS)
        database.execute(ROUTED_CHANGES)
        theirs += until_last_rows(events, CHAINS)

    for name, pipeline in zip(CHAINS, pipelines, strict=True):
        pipeline.catch_up()
        its_own = [each for each in theirs if each["destination"].startswith(name)]
        # The order of the tables in a snapshot is not fixed.
        ours, expected = (
            sorted(map(as_record, each), key=lambda record: record[0])
            for each in (pipeline.events(), its_own)
        )
        assert len(ours) > 8
        assert ours == expected
