"""What the native engine does beyond, or better than, Debezium's."""

import json
import signal
import sqlite3
import time
from base64 import b64decode
from contextlib import closing
from random import Random

import pytest

import rowtailor
from tests.support.pipeline import ROW, changes, values, wait_until

pytestmark = pytest.mark.parametrize("engine", [None])

ROWS = [ROW | {"deletes": "drop"}]
UNAVAILABLE = "__debezium_unavailable_value"


def both_ways(pipeline, table, **spec):
    """A table's one row, which must be the same in the snapshot and in the stream."""
    pipeline.write(table, transforms=ROWS, **spec).catch_up()
    pipeline.database.execute(f"""
        CREATE TEMP TABLE copy AS TABLE {table}; DELETE FROM {table}; INSERT INTO {table} TABLE copy
    """)
    pipeline.catch_up()
    in_snapshot, in_stream = values(pipeline.events())
    assert in_snapshot == in_stream
    return in_stream


def test_values_that_debezium_misstates_are_right(pipeline, database):
    database.execute("""
        CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN temper AS mood;
        CREATE DOMAIN price AS numeric(6, 2); CREATE TYPE pair AS (a int, b text);
        CREATE TABLE odd AS SELECT 1 AS id, 2 AS "ID",
            date '0044-03-15 BC' AS bc, date '1582-10-10' AS gap, timetz '24:00+00' AS midnight,
            interval '58 min 35.419867 s' AS wait, ARRAY[interval '-1 mon 2 days'] AS waits,
            ARRAY[time '01:02:03.456789'] AS times, ARRAY[timestamp '0001-02-03'] AS stamps,
            ARRAY['-1.5'::money] AS fees, ARRAY['<a/>'::xml] AS docs, ARRAY[B'101', NULL] AS flags,
            ARRAY['(1,2)'::point] AS points, ARRAY[1.5::price] AS prices, 'calm'::temper AS temper,
            '[0:1][1:2]={{1,2},{3,NULL}}'::int[] AS grid, ROW(7, 'a "b"')::pair AS pair,
            ARRAY[box '(0,0),(1,1)', box '(0,0),(2,2)'] AS boxes,
            '{[1,3)}'::int4multirange AS spans;
        ALTER TABLE odd ADD PRIMARY KEY (id)
    """)
    row = both_ways(pipeline, "odd", values={"decimals": "text", "timestamps": "iso"})
    assert row.pop("points")[0].items() >= {"x": 1.0, "y": 2.0}.items()
    assert row == {
        "id": 1,
        "ID": 2,
        "bc": "-0043-03-15Z",
        "gap": "1582-10-10Z",
        "midnight": "24:00:00Z",
        "wait": "P0Y0M0DT0H58M35.419867S",
        "waits": ["P0Y-1M2DT0H0M0S"],
        "times": ["01:02:03.456789Z"],
        "stamps": ["0001-02-03T00:00:00Z"],
        "fees": ["-1.50"],
        "docs": ["<a/>"],
        "flags": ["BQ==", None],
        "prices": ["1.50"],
        "temper": "calm",
        "grid": [[1, 2], [3, None]],
        "pair": '(7,"a ""b""")',
        "spans": "{[1,3)}",
        "boxes": ["(1,1),(0,0)", "(2,2),(0,0)"],
    }


def test_a_mirror_fills_a_new_column_with_its_whole_default(pipeline, database, pets):
    pipeline.write(sink={"type": "table", "url": "sqlite:///mirror.db"}).catch_up()
    database.execute("ALTER TABLE pets ADD note text DEFAULT 'it''s\nfine'")
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    pipeline.catch_up()
    with closing(sqlite3.connect(pipeline.folder / "mirror.db")) as mirror:
        assert mirror.execute("SELECT note FROM pets").fetchall() == [("it's\nfine",)] * 2


def test_no_value_depends_on_the_servers_settings(pipeline, database):
    database.execute(f"""
        CREATE TABLE things AS SELECT 1 AS id, date '2024-02-03' AS day, '\\x5c00'::bytea AS bin,
            timestamptz '2024-02-03 04:05:06+00' AS at, interval '1 day 2 hours' AS wait,
            0.1::float8 + 0.2::float8 AS sum, daterange('2024-02-03', NULL) AS since, 'é' AS accent;
        ALTER TABLE things ADD PRIMARY KEY (id);
        ALTER DATABASE {database.name} SET DateStyle = 'German';
        ALTER DATABASE {database.name} SET IntervalStyle = 'sql_standard';
        ALTER DATABASE {database.name} SET TimeZone = 'Asia/Kathmandu';
        ALTER DATABASE {database.name} SET bytea_output = 'escape';
        ALTER DATABASE {database.name} SET extra_float_digits = -3;
        ALTER DATABASE {database.name} SET client_encoding = 'LATIN1'
    """)
    assert both_ways(pipeline, "things") == {
        "id": 1,
        "day": 19756,
        "bin": "XAA=",
        "at": "2024-02-03T04:05:06.000000Z",
        "wait": "P0Y0M1DT2H0M0S",
        "sum": 0.1 + 0.2,
        "since": "[2024-02-03,)",
        "accent": "é",
    }


def test_what_postgres_does_not_send_is_unavailable_and_preflight_says_so(newest_pipeline):
    database = newest_pipeline.database
    database.execute("""
        CREATE TABLE stays (
            id int PRIMARY KEY, ends date GENERATED ALWAYS AS (starts + 1) STORED, starts date
        );
        CREATE TABLE notes (id int PRIMARY KEY, body text);
        CREATE PUBLICATION theirs FOR TABLE stays, notes (id);
        INSERT INTO stays (id, starts) VALUES (1, '2024-01-01')
    """)
    spec = {"transforms": ROWS, "values": {"timestamps": "iso"}}
    newest_pipeline.write(source={"publication": "theirs"}, **spec).catch_up()
    database.execute("UPDATE stays SET starts = '2025-01-01'; INSERT INTO notes VALUES (1, 'x')")
    newest_pipeline.catch_up()
    assert values(newest_pipeline.events()) == [
        {"id": 1, "ends": "2024-01-02Z", "starts": "2024-01-01Z"},
        {"id": 1, "ends": UNAVAILABLE, "starts": "2025-01-01Z"},
        {"id": 1},
    ]
    warnings = json.loads(newest_pipeline.command("check", "--json").stdout)["diagnostics"]
    assert [each["message"].split('"')[1] for each in warnings] == ["ends"]
    assert all("unavailable" in each["message"] for each in warnings)


def test_events_have_the_schema_of_their_own_time(pipeline, database):
    database.execute("""
        CREATE TYPE size AS ENUM ('small');
        CREATE TABLE hats (id int PRIMARY KEY, size size); CREATE TABLE gone (id int PRIMARY KEY)
    """)
    pipeline.write(transforms=ROWS).start_streaming().send_signal(signal.SIGTERM)
    assert pipeline.processes[0].wait() == 0
    database.execute("""
        INSERT INTO hats VALUES (1, 'small'); INSERT INTO gone VALUES (5); DROP TABLE gone;
        ALTER TYPE size RENAME VALUE 'small' TO 'petite'; ALTER TABLE hats RENAME id TO number;
        INSERT INTO hats VALUES (2, 'petite'); ALTER TABLE hats ALTER size TYPE text
    """)
    assert [(event["key"], event["value"]) for event in pipeline.catch_up()] == [
        ({"id": 1}, {"id": 1, "size": "small"}),
        ({"id": 5}, {"id": 5}),
        ({"number": 2}, {"number": 2, "size": "petite"}),
        # The rename changed a row without an event, so the table is read again.
        ({"number": 1}, {"number": 1, "size": "petite"}),
        ({"number": 2}, {"number": 2, "size": "petite"}),
    ]


def test_a_slow_consumer_keeps_its_connection_and_confirms_nothing(pipeline, database, pets):
    database.execute(f"ALTER DATABASE {database.name} SET wal_sender_timeout = '3s'")
    pipeline.catch_up()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    with rowtailor.stream(pipeline.file) as batches:
        for _ in batches:
            reader, confirmed = pipeline.slot("active_pid"), pipeline.slot("confirmed_flush_lsn")
            database.execute("CREATE TABLE other AS SELECT 1; DROP TABLE other")
            time.sleep(7)
            assert pipeline.slot("active_pid") == reader is not None
            assert pipeline.slot("confirmed_flush_lsn") == confirmed
            break
    assert changes(pipeline.catch_up()) == [("c", {"id": 2})]


def test_switching_engines_keeps_the_slot_and_loses_nothing(pipeline, database, pets):
    for id_, engine in enumerate(("native", "debezium", "native"), start=2):
        pipeline.write(source={"engine": engine}).catch_up()
        database.execute("INSERT INTO pets VALUES (%s, 'Tom')", [id_])
    pipeline.catch_up()
    assert changes(pipeline.events()) == [("r", {"id": 1}), *(("c", {"id": n}) for n in (2, 3, 4))]


def test_a_spec_that_needs_debezium_picks_it_or_says_so(pipeline, database):
    database.execute("CREATE TABLE waits AS SELECT interval '1 s' AS wait")
    source = {"snapshot": "only", "advanced": {"interval.handling.mode": "numeric"}}
    java = {"type": "Java", "class": "org.apache.kafka.connect.transforms.DropHeaders"}
    message = pipeline.write(source=source | {"engine": "native"}, transforms=[java]).failure()
    assert "source.advanced: This needs Debezium" in message
    assert "transforms[0]: This needs Debezium" in message
    assert values(pipeline.write(source=source, transforms=ROWS).catch_up()) == [
        {"wait": 1_000_000}
    ]


def test_a_running_pipeline_lets_the_server_shut_down(pipeline, database, pets):
    pipeline.write("pets").start_streaming()
    database.execute("CREATE TABLE other AS SELECT 1")
    database.server.stop()
    wait_until(lambda: "Retrying" in pipeline.log)


def test_a_stop_while_the_slot_waits_for_a_transaction_leaves_no_reader(pipeline, database, pets):
    with database.connect() as other, other.transaction():
        other.execute("INSERT INTO pets VALUES (2, 'Tom')")
        process = pipeline.start()
        wait_until(lambda: pipeline.slot("active"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        wait_until(lambda: pipeline.slot("active") is None)
    assert changes(pipeline.catch_up()) == [("r", {"id": 1}), ("r", {"id": 2})]


def test_bytes_of_any_length_arrive_whole(pipeline, database):
    database.execute("CREATE TABLE blobs (id int PRIMARY KEY, data bytea)")
    # Long values are converted in chunks of 196,608 bytes.
    blobs = [Random(size).randbytes(size) for size in (0, 1, 196_607, 196_608, 196_609, 600_001)]
    pipeline.write(transforms=[ROW])
    for first in (0, 10):
        for id_, blob in enumerate(blobs, first):
            database.execute("INSERT INTO blobs VALUES (%s, %s)", [id_, blob])
        rows = values(pipeline.catch_up())
        assert [b64decode(row["data"], validate=True) for row in rows] == blobs
