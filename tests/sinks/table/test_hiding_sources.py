"""A new mask reaches a mirror's old rows from the sources other than PostgreSQL and files."""

import json

from tests.kafka.conftest import fleet, kafka  # noqa: F401
from tests.sinks.table.events import Table
from tests.sinks.table.mirrors import MySqlMirror
from tests.sinks.table.test_hiding import SECRET, assert_nowhere, hashed, masks
from tests.support.jdk import ensure_jdk
from tests.support.mongodb import mongodb, mongodb_database  # noqa: F401
from tests.support.pipeline import Pipeline
from tests.support.saved import TEXT


def test_mysql_sends_the_rows_again_to_a_mirror_on_its_own_server(tmp_path, mysql_database):
    ensure_jdk()
    mysql_database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, ssn text);"
        f"INSERT INTO items VALUES (1, '{SECRET}')"
    )
    pipeline, schema = Pipeline(tmp_path, mysql_database), f"{mysql_database.name}_mirror"
    sink = MySqlMirror(mysql_database).sink | {"schema": schema}
    for salt in ("one", "two"):
        columns = masks(salt, f"{mysql_database.name}.items", id="hash", ssn="hash")
        pipeline.write("items", sink=sink, columns=columns).catch_up()
        rows = [(hashed(1, salt), hashed(SECRET, salt))]
        assert mysql_database.execute(f"TABLE {schema}.items") == rows
    assert mysql_database.execute(f"DROP DATABASE {schema}; TABLE items") == [(1, SECRET)]


def test_a_field_inside_mongodb_s_documents(tmp_path, mongodb_database, sqlite):  # noqa: F811
    ensure_jdk()
    mongodb_database.db.items.insert_one({"_id": 1, "profile": {"ssn": SECRET, "city": "Oslo"}})
    pipeline = Pipeline(tmp_path, mongodb_database)
    pipeline.write("items", sink=sqlite.sink).catch_up()
    for salt in ("one", "two"):
        columns = masks(salt, f"{mongodb_database.name}.items", **{"profile.ssn": "hash"})
        pipeline.write("items", sink=sqlite.sink, columns=columns).catch_up()
        ((_, profile),) = sqlite.tuples()
        assert json.loads(profile) == {"ssn": hashed(SECRET, salt), "city": "Oslo"}
        assert_nowhere(sqlite)


def test_kafka_s_rows_are_hashed_in_place(fleet, sqlite):  # noqa: F811
    record = Table(ssn=TEXT).insert(1, SECRET)
    fleet.send({"key": record["key"], "value": record["value"]})
    fleet.write(sink=sqlite.sink).catch_up()
    fleet.write(sink=sqlite.sink, columns=masks(id="hash", ssn="hash")).catch_up()
    assert sqlite.tuples() == [(hashed(1), hashed(SECRET))]
    assert_nowhere(sqlite)
