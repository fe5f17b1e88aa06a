"""MySQL's columns have no ids, so a hidden one is followed by its place."""

from tests.hiding.search import SECRET, delivered, files_with_secret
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
