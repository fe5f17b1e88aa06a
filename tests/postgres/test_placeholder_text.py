"""A user may type the very text that Debezium sends for an unavailable value."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.pipeline import ROW, rowtailor, values

TEXT = "__debezium_unavailable_value"
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


@pytest.fixture
def notes(database):
    database.execute("CREATE TABLE notes (id int PRIMARY KEY, n int, body text, data bytea)")
    database.execute("INSERT INTO notes VALUES (1, 1, %s, %s)", [TEXT, TEXT.encode()])


def change(database):
    database.execute("INSERT INTO notes VALUES (2, 1, %s, %s)", [TEXT, TEXT.encode()])
    database.execute(f"INSERT INTO notes VALUES (3, 1, 'old', ''), (4, 1, {LARGE}, '')")
    database.execute("UPDATE notes SET body = %s, data = %s WHERE id = 3", [TEXT, TEXT.encode()])
    database.execute("UPDATE notes SET n = 2 WHERE id = 4")


def test_a_mirror_holds_it(pipeline, database, notes):
    file = pipeline.folder / "mirror.db"
    pipeline.write(sink={"type": "table", "url": f"sqlite:///{file}"}).catch_up()
    change(database)
    pipeline.catch_up()
    query = "SELECT id, body, data FROM notes ORDER BY id"
    with closing(sqlite3.connect(file)) as mirror, database.connect() as source:
        assert mirror.execute(query).fetchall() == source.execute(query).fetchall()


def test_only_values_that_were_not_sent_are_unavailable(pipeline, database):
    columns = {"body": "%s", "data": "%s::text::bytea", "tags": "ARRAY[%s]"}
    database.execute("CREATE TABLE notes (id int PRIMARY KEY, body text, data bytea, tags text[])")
    file = pipeline.folder / "mirror.db"
    pipeline.write(sink={"type": "table", "url": f"sqlite:///{file}"}).catch_up()
    large = ", ".join(columns.values()) % ((LARGE,) * 3)
    database.execute(f"INSERT INTO notes VALUES (1, {large}), (2, {large})")
    typed = ", ".join(f"{name} = {value % repr(TEXT)}" for name, value in columns.items())
    database.execute(f"UPDATE notes SET {typed} WHERE id = 1")
    database.execute("UPDATE notes SET id = id")
    database.execute("UPDATE notes SET id = id + 10")
    pipeline.catch_up()
    query = "SELECT id, body, data, tags FROM notes ORDER BY id"
    with closing(sqlite3.connect(file)) as mirror, database.connect() as source:
        mirrored = [(*row, json.loads(tags)) for *row, tags in mirror.execute(query)]
        assert mirrored == source.execute(query).fetchall()


def test_a_template_reads_it_also_when_a_dead_letter_is_replayed(pipeline, database, notes):
    def measure(divisor):
        size = {"path": ["size"], "value": f"{{{{ 1 // {divisor} * record.body | length }}}}"}
        pipeline.write(
            transforms=[ROW, {"type": "AddFields", "fields": [size]}], on_error="dead_letter"
        )

    measure("(op != 'u') | int")
    pipeline.catch_up()
    change(database)
    pipeline.catch_up()
    listed = rowtailor("dead-letters", "list", pipeline.file, "--json")
    assert len(json.loads(listed.stdout)["dead_letters"]) == 2
    measure("1")
    assert rowtailor("dead-letters", "replay", pipeline.file).returncode == 0
    sizes = [(row["id"], row["size"]) for row in values(pipeline.events())]
    assert sizes == [(1, 28), (2, 28), (3, 3), (4, 12800), (3, 28), (4, TEXT)]
