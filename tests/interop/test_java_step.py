"""Java steps: on the real engine, and where they are refused."""

import json
import subprocess
from contextlib import closing

import pytest
from ruamel.yaml import YAML

from rowtailor.connectors.debezium.jars import to_jar_file
from rowtailor.connectors.debezium.jvm import debezium_jars
from rowtailor.diagnostics import RowtailorError
from rowtailor.plan.compile import compile_plan
from rowtailor.programs import find_jdk
from rowtailor.steps.java import Java
from tests.support import saved
from tests.support.pipeline import ROW, Pipeline, rowtailor, wait_until
from tests.support.shop import ORDERS, spec_of

CONNECT = "org.apache.kafka.connect.transforms."
SHOUT = """
package acme;
import java.util.Map;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.transforms.Transformation;

public class Shout implements Transformation<SourceRecord> {
    private String mark;
    public void configure(Map<String, ?> options) { mark = (String) options.get("mark"); }
    public SourceRecord apply(SourceRecord record) {
        if (record.value() instanceof Struct row
                && row.getWithoutDefault("name") instanceof String name) {
            if (name.equals("hush-hush")) throw new IllegalStateException(name);
            row.put("name", name.toUpperCase() + mark + row.schema().fields().size());
        }
        return record;
    }
    public org.apache.kafka.common.config.ConfigDef config() { return null; }
    public void close() {}
}
"""


def java(class_name, **more):
    return {"type": "Java", "class": class_name, **more}


ROUTER = java(
    CONNECT + "RegexRouter", options={"regex": r"shop\.public\.(.*)", "replacement": "to.$1"}
)


@pytest.fixture
def pipeline(tmp_path, database):
    with closing(Pipeline(tmp_path, database)) as pipeline:
        yield pipeline


def build_jar(folder):
    (folder / "Shout.java").write_text(SHOUT)
    tools, class_path = find_jdk() / "bin", ":".join(map(str, debezium_jars()))
    for command in (
        [tools / "javac", "-proc:none", "-cp", class_path, "-d", ".", "Shout.java"],
        [tools / "jar", "cf", "shout.jar", "acme"],
    ):
        subprocess.run(command, cwd=folder, check=True)


def test_an_imported_chain_keeps_working_and_a_failure_loses_nothing(
    pipeline, database, monkeypatch
):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY, name text DEFAULT 'x', vet text)")
    database.execute("INSERT INTO pets VALUES (1, 'Rex', 'hidden')")
    build_jar(pipeline.folder)
    monkeypatch.setenv("MARK", "!")
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "topic.prefix": "shop",
        "database.dbname": "shop",
        "database.user": "cdc",
        "column.exclude.list": "public.pets.vet",
        "transforms": "unwrap, route, shout",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.add.fields": "op",
        "transforms.route.type": ROUTER["class"],
        **{f"transforms.route.{name}": text for name, text in ROUTER["options"].items()},
        "transforms.shout.type": "acme.Shout",
        "transforms.shout.mark": "${env:MARK}",
    }
    (pipeline.folder / "connector.json").write_text(json.dumps(config))
    imported = rowtailor("import", pipeline.folder / "connector.json")
    assert imported.returncode == 0, imported.stderr
    spec = YAML(typ="safe").load(imported.stdout)
    pipeline.write(columns=spec["columns"], transforms=spec["transforms"])
    assert "acme.Shout) cannot be set up: java.lang.ClassNotFoundException" in pipeline.failure()

    spec["transforms"][-1]["jars"] = "shout.jar"
    pipeline.write(columns=spec["columns"], transforms=spec["transforms"])
    assert pipeline.catch_up() == [
        {
            "destination": "to.pets",
            "key": {"id": 1},
            "value": {"id": 1, "name": "REX!3", "__op": "r"},
        }
    ]
    database.execute("INSERT INTO pets VALUES (2, NULL); DELETE FROM pets WHERE id = 1")
    database.execute("INSERT INTO pets VALUES (3, 'hush-hush')")
    failure = pipeline.failure()
    assert "transforms[3] (acme.Shout) threw java.lang.IllegalStateException" in failure
    assert "hush-hush" not in failure

    pipeline.write(columns=spec["columns"], transforms=spec["transforms"][:-1]).catch_up()
    *repeated, two, one, three = [(e["key"]["id"], e["value"]) for e in pipeline.events()[1:]]
    # The failure can cut off the commit of a transaction that was delivered in part.
    assert repeated in ([], [two], [two, one])
    assert [two, one, three] == [
        (2, {"id": 2, "name": None, "__op": "c"}),
        (1, None),
        (3, {"id": 3, "name": "hush-hush", "__op": "c"}),
    ]


def test_a_new_column_that_is_excluded_never_reaches_a_running_step(pipeline, database):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY, vet_name text)")
    flatten = java(CONNECT + "Flatten$Value", options={"delimiter": "_"})
    pipeline.write(columns={"exclude": "pets.vet_*"}, transforms=[flatten]).start_streaming()
    database.execute("ALTER TABLE pets ADD vet_phone text; INSERT INTO pets VALUES (1, 'a', 'b')")
    (event,) = wait_until(pipeline.events)
    assert [name for name in event["value"] if name.startswith("after")] == ["after_id"]


def test_a_filter_script_and_a_router_work_with_our_own_steps(pipeline, database):
    (example,) = Java.examples
    database.execute("""
        CREATE TABLE stock (id int PRIMARY KEY, qty int);
        CREATE TABLE people (id int PRIMARY KEY, card text);
        CREATE TABLE notes (id int PRIMARY KEY, body text);
        CREATE TABLE plain (id int PRIMARY KEY);
        INSERT INTO stock VALUES (1, 2), (2, 12);
        INSERT INTO people VALUES (1, '4111');
        INSERT INTO notes VALUES (1, 'hello');
        INSERT INTO plain VALUES (1);
    """)
    assert (example.row, example.result) == ({"qty": 2}, None)
    extract = CONNECT + "ExtractField$Value"
    tombstones = {"class": CONNECT + "predicates.RecordIsTombstone", "negate": True}
    pipeline.write(
        columns={"mask": {"public.people.card": "redact"}},
        transforms=[
            {"type": "Java", "tables": "stock", **example.options},
            java(extract, tables="notes", options={"field": "after"}),
            java(extract, tables="notes", options={"field": "body"}, predicate=tombstones),
            ROW | {"tables": ["stock", "people", "plain"], "deletes": "drop"},
            ROUTER | {"tables": ["stock", "people"]},
        ],
    )
    assert [(event["destination"], event["value"]) for event in pipeline.catch_up()] == [
        ("shop.public.notes", "hello"),
        ("to.people", {"id": 1, "card": ""}),
        ("shop.public.plain", {"id": 1}),
        ("to.stock", {"id": 2, "qty": 12}),
    ]
    database.execute("INSERT INTO stock VALUES (3, 1), (4, 10); TRUNCATE people")
    assert [(event["destination"], event["value"]) for event in pipeline.catch_up()] == [
        ("to.stock", {"id": 4, "qty": 10}),
        ("to.people", {"__op": "t"}),
    ]

    database.execute("ALTER TABLE people RENAME card TO pan; INSERT INTO people VALUES (2, '4222')")
    assert '"pan"' in pipeline.failure()
    assert "4222" not in pipeline.output.read_text()


def codes(**spec):
    plan = compile_plan(spec_of(**spec), ORDERS, is_preview=True)
    return [each.code.label for each in plan.diagnostics]


def test_a_class_is_unknown_and_is_warned_of_unless_debezium_ships_it():
    assert codes(transforms=[java(CONNECT + "Cast$Value")]) == ["custom-step"]
    assert codes(transforms=[java("acme.Shout")]) == ["custom-step", "class-not-shipped"]


def test_no_column_is_called_missing_after_a_class_but_one_is_after_a_filter():
    later = [ROW, {"type": "RenameFields", "fields": {"added": "x"}}]
    assert codes(transforms=[java(CONNECT + "Cast$Value"), *later]) == ["custom-step"]
    assert "missing-column" in codes(transforms=[java("io.debezium.transforms.Filter"), *later])


@pytest.mark.parametrize(
    ("spec", "is_refused"),
    [
        ({"transforms": [ROW, java("acme.Shout")]}, True),
        ({"transforms": [ROW | {"tables": "other"}, java("acme.Shout")]}, False),
        ({"transforms": [ROW, ROUTER]}, False),
        ({"transforms": [{"type": "Keep", "operations": "insert"}, java("acme.Shout")]}, False),
        ({"transforms": [{"type": "Keep", "when": "{{ record.id }}"}, java("acme.Shout")]}, True),
        ({"columns": {"mask": {"orders.email": "redact"}}, "transforms": [java("a.B")]}, True),
        ({"columns": {"mask": {"orders.email": "redact"}}, "transforms": [ROUTER]}, False),
        ({"columns": {"exclude": "orders.email"}, "transforms": [java("a.B")]}, False),
        (
            {
                "columns": {"exclude": "orders.id"},
                "keys": {"orders": "email"},
                "transforms": [java("a.B")],
            },
            True,
        ),
    ],
)
def test_a_position_that_cannot_be_honoured_is_an_error(spec, is_refused):
    assert ("java-position" in codes(**spec)) == is_refused


def test_apply_says_that_it_cannot_run_one():
    with pytest.raises(RowtailorError, match="needs Debezium's engine"):
        saved.apply(f"transforms: {json.dumps([ROUTER])}", saved.Table().insert(id=1))


def test_a_missing_jar_or_maven_is_explained(tmp_path, monkeypatch):
    with pytest.raises(RowtailorError, match="There is no jar at"):
        to_jar_file(tmp_path / "none.jar")
    monkeypatch.setenv("ROWTAILOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RowtailorError, match="`mvn` on PATH"):
        to_jar_file("org.apache.groovy:groovy:4.0.28")
