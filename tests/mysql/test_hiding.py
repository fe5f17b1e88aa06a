"""MySQL's columns have no ids, so a hidden one is followed by its place and through the log."""

import re

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.hiding.search import SECRET, delivered, errors_of, files_with_secret, run
from tests.support.pipeline import wait_until


def test_a_renamed_column_or_table_stops_the_run_until_the_spec_is_mended(pipeline, db):
    def insert(number, table="people"):
        db.execute(f"INSERT INTO {table} VALUES ({number}, '{SECRET}', 'seen')")

    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, note text)")
    insert(1)
    assert "hides-nothing" in pipeline.write("*", columns={"exclude": "people.SSN"}).failure()
    process = pipeline.write("*", columns={"exclude": "people.ssn"}, on_drift="warn").start()
    wait_until(lambda: "Streaming from" in pipeline.log)
    db.execute("ALTER TABLE people RENAME COLUMN ssn TO tmp")
    insert(2)
    assert process.wait(60) == 1
    assert 'renamed to "tmp"' in pipeline.log

    db.execute("ALTER TABLE people RENAME COLUMN tmp TO tax_id")
    insert(3)
    pipeline.write("*", columns={"exclude": "people.tax_id"}).catch_up()
    assert delivered(pipeline) == [{"id": number, "note": "seen"} for number in (1, 2, 3)]

    db.execute("RENAME TABLE people TO folk")
    insert(4, "folk")
    assert f"Hide {db.name}.folk.tax_id too" in pipeline.failure()
    assert files_with_secret(pipeline.folder) == []


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("old", ["CHANGE SSN `old` text AFTER note, ADD ssn text AFTER id"]),
        ("note", ["DROP note, RENAME /* it */ COLUMN ssn TO note, ADD ssn text AFTER id"]),
        (
            "note",
            [
                "RENAME COLUMN ssn TO tmp",
                "CHANGE COLUMN note ssn text AFTER id",
                "RENAME COLUMN TMP TO note",
            ],
        ),
    ],
    ids=["moved away", "onto a dropped name", "swapped with places"],
)
def test_a_column_that_leaves_its_name_and_place_to_another_stops_the_run(
    pipeline, db, name, changes
):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, note text)")
    db.execute(f"INSERT INTO people VALUES (1, '{SECRET}', 'seen')")
    assert run(pipeline.write("*", columns={"exclude": "people.ssn"})) is None
    for change in changes:
        db.execute(f"ALTER TABLE people {change}")
    # The rename is remembered until a row comes, as one does if the table is read again.
    assert (run(pipeline) is None) == (not changes[0].startswith("DROP"))
    db.execute("UPDATE people SET id = 2")
    assert f"Hide {db.name}.people.{name} too" in run(pipeline)
    assert pipeline.command("reset", "--yes").returncode == 0
    assert f"Hide {db.name}.people.{name} too" in run(pipeline)
    assert run(pipeline.write("*", columns={"exclude": ["people.ssn", f"people.{name}"]})) is None
    assert delivered(pipeline)[-1]["id"] == 2
    assert files_with_secret(pipeline.folder) == []


def test_other_changes_stop_nothing_until_a_reset_loses_the_log(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, note text)")
    assert run(pipeline.write("*", columns={"exclude": "people.ssn"})) is None
    db.execute("ALTER TABLE people ADD town text COMMENT 'CHANGE ssn town', CHANGE note memo text")
    db.execute(f"INSERT INTO people VALUES (1, '{SECRET}', 'seen', 'Oslo')")
    assert run(pipeline) is None
    assert delivered(pipeline) == [{"id": 1, "memo": "seen", "town": "Oslo"}]

    db.execute("ALTER TABLE people CHANGE ssn old text AFTER town, ADD ssn text AFTER id")
    assert pipeline.command("reset", "--yes").returncode == 0
    assert f"Hide {db.name}.people.old too" in run(pipeline)


def test_a_swap_in_one_statement_stops_the_run_and_names_the_way_out(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, note text)")
    assert run(pipeline.write("*", columns={"exclude": "people.ssn"})) is None
    db.execute("ALTER TABLE people CHANGE ssn note text AFTER id, CHANGE note ssn text AFTER id")
    db.execute(f"INSERT INTO people VALUES (1, 'seen', '{SECRET}')")
    assert f"Hide {db.name}.people.note too" in run(pipeline)
    assert files_with_secret(pipeline.folder) == []


def test_events_under_a_passing_name_of_the_table_stop_the_run(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text)")
    assert run(pipeline.write("*", columns={"exclude": "people.ssn"})) is None
    db.execute(f"RENAME TABLE people TO tmp; INSERT INTO tmp VALUES (1, '{SECRET}')")
    db.execute("RENAME TABLE tmp TO folk")
    assert f"Hide {db.name}.tmp.ssn too" in run(
        pipeline.write("*", columns={"exclude": "folk.ssn"})
    )
    assert run(pipeline.write("*", columns={"exclude": ["folk.ssn", "tmp.ssn"]})) is None
    assert files_with_secret(pipeline.folder) == []


def test_a_column_that_moves_past_a_hidden_one_is_delivered(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, city text)")
    process = pipeline.write("*", columns={"exclude": "people.ssn"}).start()
    wait_until(lambda: "Streaming from" in pipeline.log)
    for number, change in enumerate(
        ["ssn text AFTER city", "city text AFTER ssn", "ssn text FIRST"]
    ):
        db.execute(f"ALTER TABLE people MODIFY {change}")
        db.execute(f"INSERT INTO people (id, ssn, city) VALUES ({number}, '{SECRET}', 'Oslo')")
    wait_until(lambda: len(pipeline.events()) == 3 or process.poll() is not None)
    assert delivered(pipeline) == [{"id": number, "city": "Oslo"} for number in range(3)]


def test_the_log_tells_a_drop_from_a_rename_until_a_reset_loses_it(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, city text, pin text)")
    hiding = {"exclude": ["people.ssn", "people.pin"]}
    assert run(pipeline.write("*", columns=hiding)) is None
    db.execute("ALTER TABLE people ADD n int; ALTER TABLE people DROP ssn")
    db.execute(f"INSERT INTO people VALUES (1, 'Oslo', '{SECRET}', 7)")
    assert errors_of(pipeline) == []
    assert run(pipeline) is None
    assert delivered(pipeline) == [{"id": 1, "city": "Oslo", "n": 7}]

    db.execute("ALTER TABLE people CHANGE pin code text")
    assert errors_of(pipeline) == ["hidden-column-moved"]
    assert run(pipeline) is None  # No row has come yet.
    db.execute("ALTER TABLE people DROP code, ADD m int")
    assert pipeline.command("reset", "--yes").returncode == 0
    listed = ", ".join(re.findall(r"include: \[(.*?)\]", run(pipeline))).split(", ")
    assert f"{db.name}.people.m" in listed
    assert run(pipeline.write("*", columns=hiding | {"include": listed})) is None
    assert delivered(pipeline)[-1] == {"id": 1, "city": "Oslo", "n": 7, "m": None}


@pytest.mark.parametrize("removal", ["DROP TABLE people", "RENAME TABLE people TO old"])
def test_a_table_that_is_made_anew_is_judged_by_its_columns(pipeline, db, removal):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text)")
    assert run(pipeline.write("people", columns={"exclude": "people.ssn"})) is None
    db.execute(f"{removal}; CREATE TABLE people (id int PRIMARY KEY, tax_id text)")
    db.execute(f"INSERT INTO people VALUES (1, '{SECRET}')")
    assert f"Hide {db.name}.people.tax_id too" in run(pipeline)
    assert files_with_secret(pipeline.folder) == []


def test_a_table_that_is_renamed_with_all_its_columns_stops_the_run_after_a_reset(pipeline, db):
    db.execute("CREATE TABLE people (id int PRIMARY KEY, ssn text, city text)")
    db.execute(f"INSERT INTO people VALUES (1, '{SECRET}', 'Oslo')")
    assert run(pipeline.write("*", columns={"exclude": "*.*.ssn"})) is None
    db.execute("ALTER TABLE people RENAME TO folk, CHANGE ssn tax text, CHANGE city town text")
    assert pipeline.command("reset", "--yes").returncode == 0
    assert f"Hide {db.name}.folk.tax too" in run(pipeline)
    assert files_with_secret(pipeline.folder) == []


def test_a_column_that_is_computed_from_a_hidden_one_stops_the_run(copy, db):
    copy.source.create("people")
    copy.source.insert("people", [1], note=SECRET)
    hiding = {"exclude": ["people.note"]}
    copy.write(columns=hiding).catch_up()
    db.execute("""
        ALTER TABLE people ADD short text AS (trim(NOTE)), ADD twice int AS (n * 2);
        ALTER TABLE people ADD size int DEFAULT (length(note));
        INSERT INTO people (id, note) SELECT 2, note FROM people""")
    with pytest.raises(RowtailorError, match=r'(?s)"short" is computed.*"size" is computed'):
        copy.catch_up()
    hiding = {"exclude": ["people.note", "people.short"], "include": ["people.*", "people.size"]}
    copy.write(columns=hiding).catch_up()
    copy.assert_equal("people", "id", "twice", "size")

    db.execute("CREATE TABLE backup AS SELECT id, note AS short FROM people")
    with pytest.raises(RowtailorError, match=f"Hide {db.name}.backup.short too"):
        copy.catch_up()
    assert files_with_secret(copy.folder) == []
