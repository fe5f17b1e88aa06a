"""Schema changes under a real run."""

import json

from tests.support.pipeline import ROW, values

PAINTS = "CREATE TABLE paints (id int PRIMARY KEY, colour text, qty int, recipe text)"


def keep(**rule):
    return {"type": "Keep", "operations": ["insert"], "rules": [rule]}


def ids(events):
    return [event["key"]["id"] for event in events]


def test_a_renamed_column_stops_the_run_until_the_spec_is_mended(pipeline, database):
    database.execute(f"{PAINTS}; CREATE TABLE brushes (id int PRIMARY KEY)")
    process = pipeline.write(transforms=[keep(column="colour", is_not="red")]).start_streaming()
    database.execute("ALTER TABLE paints ADD added int; INSERT INTO paints VALUES (1, 'blue')")
    database.execute("INSERT INTO brushes VALUES (2)")
    database.execute("ALTER TABLE paints RENAME colour TO shade")
    database.execute("INSERT INTO paints VALUES (3, 'red'), (4, 'green')")
    assert process.wait(60) == 1
    assert "brushes" not in pipeline.log
    for said in (pipeline.log, pipeline.failure()):
        assert "public.paints at LSN" in said
        assert "transforms[0] (Keep)" in said
        assert 'no column "colour"' in said
        assert 'renamed to "shade"' in said
        assert ids(pipeline.events()) == [1, 2]

    assert ids(pipeline.write(transforms=[keep(column="shade", is_not="red")]).catch_up()) == [4]
    remembered = pipeline.folder / ".rowtailor/shop/schemas.json"
    assert json.loads(remembered.read_text())["version"] == 1
    assert pipeline.command("reset", "--yes").returncode == 0
    assert not remembered.exists()


def test_check_says_what_a_run_says_of_drift(pipeline, database):
    def checked(*options):
        result = pipeline.command("check", "--json", *options)
        found = json.loads(result.stdout)["diagnostics"]
        assert all('renamed to "shade"' in each["fix"] for each in found)
        return result.returncode, [each["code"] for each in found]

    steps = [keep(column="colour", is_not="red")]
    database.execute(PAINTS)
    pipeline.write(transforms=steps).catch_up()
    database.execute("ALTER TABLE paints RENAME colour TO shade; INSERT INTO paints VALUES (1)")
    assert checked() == (1, ["schema-drift"])
    assert "is broken by a change" in pipeline.failure()
    schemas, state = pipeline.folder / "now.json", pipeline.folder / ".rowtailor/shop"
    schemas.write_text(pipeline.command("discover").stdout)
    assert checked("--schemas", schemas, "--state-dir", state) == (1, ["schema-drift"])

    pipeline.write(transforms=steps, on_drift="warn")
    assert checked() == (0, ["missing-column"])
    assert ids(pipeline.catch_up()) == [1]
    assert checked() == (0, ["missing-column"])
    pipeline.write(transforms=[keep(column="shade", is_not="red")])
    assert checked() == (0, [])


def test_a_misspelt_rule_stops_a_run_before_it_makes_anything(pipeline, database):
    database.execute(PAINTS)
    said = pipeline.write(transforms=[keep(column="color", is_not="red")]).failure()
    assert "error[rule-without-column]" in said
    assert 'Did you mean "colour"?' in said
    assert pipeline.slot("slot_name") is None


def test_a_retyped_column_stops_the_run_until_the_table_is_mended(pipeline, database):
    database.execute(PAINTS)
    pipeline.write(transforms=[keep(column="qty", greater_than=5)]).catch_up()
    database.execute("INSERT INTO paints (id, qty) VALUES (1, 9)")
    database.execute("ALTER TABLE paints ALTER qty TYPE text")
    database.execute("INSERT INTO paints (id, qty) VALUES (2, '10')")
    said = pipeline.failure()
    assert "public.paints at LSN" in said
    assert "transforms[0] (Keep)" in said
    assert '"qty greater than 5" can never match' in said
    assert ids(pipeline.events()) == [1]
    assert "error[schema-drift]" in pipeline.command("check").stderr

    database.execute("ALTER TABLE paints ALTER qty TYPE int USING qty::int")
    database.execute("INSERT INTO paints (id, qty) VALUES (3, 1), (4, 7)")
    assert ids(pipeline.catch_up()) == [2, 4]


def test_an_excluded_column_does_not_escape_by_a_new_name(pipeline, database):
    database.execute(
        f"{PAINTS}; ALTER TABLE paints ADD twice int GENERATED ALWAYS AS (qty * 2) STORED"
    )
    steps = [ROW, {"type": "RenameFields", "fields": {"twice": "double", "later": "sooner"}}]
    pipeline.write(columns={"exclude": ["paints.recipe"]}, transforms=steps)
    process = pipeline.start_streaming()
    database.execute("INSERT INTO paints VALUES (1, 'red', 1, 'secret')")
    database.execute("ALTER TABLE paints RENAME recipe TO formula")
    database.execute("INSERT INTO paints VALUES (2, 'red', 1, 'secret')")
    assert process.wait(60) == 1
    assert 'renamed to "formula"' in pipeline.log

    pipeline.write(columns={"exclude": ["paints.recipe", "paints.formula"]}, transforms=steps)
    pipeline.catch_up()
    assert [row["id"] for row in values(pipeline.events())] == [1, 2]
    assert "secret" not in pipeline.output.read_text()


def test_run_refuses_what_check_refuses_before_it_touches_the_database(pipeline, database):
    database.execute("CREATE TABLE members (id int PRIMARY KEY, email text)")
    sound = pipeline.command("check", "--json")
    assert (sound.returncode, json.loads(sound.stdout)) == (0, {"diagnostics": []})

    pipeline.write(keys={"public.members": ["email"]})
    for said in (pipeline.command("check").stderr, pipeline.failure()):
        assert "error[key-not-in-deletes]" in said
        assert "ALTER TABLE public.members REPLICA IDENTITY FULL" in said
    assert pipeline.slot("slot_name") is None
    assert database.execute("SELECT * FROM pg_publication") == []
