"""Exported configurations, on Debezium's own engine and transforms, give what a run gives."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.interop.exporting import BLOCKING_PREFIX
from rowtailor.programs import find_jdk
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


def until_last_rows(events):
    seen = []
    while sum(event["destination"].endswith("zz_last") for event in seen) < len(SPECS):
        seen.append(next(events))
    return seen


def comparable(event):
    """Without what tells when and from which slot it was read."""
    value = event["value"]
    if value and "source" in value:
        value = {name: value[name] for name in ("op", "before", "after")} | {
            "table": value["source"]["table"],
            "order": value["transaction"] and value["transaction"]["total_order"],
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
        theirs = until_last_rows(events)
        database.execute(CHANGES)
        theirs += until_last_rows(events)

    for name, pipeline in zip(SPECS, pipelines, strict=True):
        pipeline.catch_up()
        ours = list(map(comparable, pipeline.events()))
        assert len(ours) > 10
        assert ours == [comparable(each) for each in theirs if each["destination"].startswith(name)]
