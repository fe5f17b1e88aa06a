"""Each value is what the table holds, the same in a snapshot and in the stream."""

import json
import os
import re
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from rowtailor.analysis.schemas import discover_schemas
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.codecs import codec_for
from rowtailor.events.types import parse_type, to_schema_block
from rowtailor.spec.load import load_spec
from tests.support.jdk import ensure_jdk
from tests.support.mysql import fresh_mysql_database
from tests.support.pipeline import Pipeline

CORPUS = (Path(__file__).parents[1] / "corpus" / "mysql_setup.sql").read_text()
AWKWARD = r"""
CREATE TABLE `odd ``one``, "really"` (
  id serial, `select` enum('it''s', 'a,b', 'c\\d'), `a%s b` set('x y', 'it''s'), flag boolean,
  f float(7,3), hidden int INVISIBLE DEFAULT 5, twice int AS (flag * 2) VIRTUAL, PRIMARY KEY (id));
INSERT INTO `odd ``one``, "really"` (id, `select`, `a%s b`, flag, f) VALUES
  (1, 'it''s', 'x y,it''s', 5, 1234.567), (2, 'a,b', '', 0, -0.1), (3, 'c\\d', NULL, NULL, NULL);
CREATE TABLE with_defaults (
  id int PRIMARY KEY, a tinyint unsigned DEFAULT 200,
  b bigint unsigned DEFAULT 18446744073709551615,
  c float DEFAULT 1.5, d double DEFAULT -2.25, e bit(1) DEFAULT 1, f bit(10) DEFAULT b'1000000011',
  g date NOT NULL DEFAULT '2020-01-02', h datetime NOT NULL DEFAULT '2020-01-02 03:04:05',
  i datetime(6) DEFAULT '2020-01-02 03:04:05.678901', j timestamp NOT NULL DEFAULT now(),
  k timestamp(3) NULL DEFAULT '2020-01-02 03:04:05.678', l time(6) DEFAULT '-30:15:00.5',
  m year DEFAULT 1999, n enum('x', 'y') DEFAULT 'y', o set('x', 'y') DEFAULT 'x,y',
  p varchar(36) DEFAULT (uuid()), q char(3) DEFAULT 'a''b', r boolean NOT NULL DEFAULT true,
  s datetime(6) NOT NULL DEFAULT now(6), t date NOT NULL DEFAULT '0000-00-00',
  u int(5) zerofill DEFAULT 7, v decimal(4) DEFAULT -3, w varbinary(4) DEFAULT 'ab',
  x datetime DEFAULT now(), y mediumtext, z linestring);
INSERT INTO with_defaults (id, a, g, h, r) VALUES (1, NULL, '0000-00-00', '0000-00-00', 0);
CREATE TABLE documents (id int PRIMARY KEY, facts json);
INSERT INTO documents VALUES (1, '[1e7, 0.0001, 1e-20, 2e23, -0.0, 1.5, 12, "\u001f e 1e5"]'),
  (2, json_array(timestamp '2020-01-02 03:04:05.1', time '01:02:03', date '2020-01-02', 1.50));
CREATE TABLE only_unique (a int NOT NULL, b int NOT NULL, c int, UNIQUE (b, a));
CREATE TABLE nullable_unique (a int, b int, UNIQUE (a));
INSERT INTO only_unique VALUES (1, 2, 3); INSERT INTO nullable_unique VALUES (1, 2);
"""
SETUP = "SET sql_mode = '', timestamp = 1700000000, time_zone = '+00:00';" + (
    CORPUS.partition("USE lab;")[2] + AWKWARD.replace("uuid()", "concat('a', 'b')")
)
ODD = 'odd `one`, "really"'


@pytest.fixture(scope="module")
def captured(server, version, tmp_path_factory):
    """The same tables, once as a snapshot and once made and filled in mid-stream."""
    ensure_jdk()
    setup = SETUP  # Only MySQL 9 has vectors.
    if version != "9":
        setup = re.sub(r", vec vector\(3\)|, STRING_TO_VECTOR\(.*?\)", "", setup)
    with (
        fresh_mysql_database(server) as early,
        fresh_mysql_database(server) as late,
        closing(Pipeline(tmp_path_factory.mktemp("values"), early)) as pipeline,
    ):
        early.execute(setup)
        late.execute("CREATE TABLE first (id int)")
        sink = {"type": "file", "path": "out.jsonl", "schemas": True}
        tables = [f"{early.name}.*", f"{late.name}.*"]
        server.execute("SET GLOBAL time_zone = '+05:30'")
        try:
            pipeline.write(tables, sink=sink)
            _catch_up(pipeline, "America/Chicago")
            late.execute(setup)
            pipeline.write(tables, {"snapshot": "never"}, sink=sink)
            _catch_up(pipeline, "Asia/Tokyo")
        finally:
            server.execute("SET GLOBAL time_zone = '+00:00'")
        events = {"r": {}, "c": {}}
        for event in pipeline.events():
            envelope = event["value"]["payload"]
            events[envelope["op"]].setdefault(envelope["source"]["table"], []).append(event)
        discovered = discover_schemas(load_spec(pipeline.file))
        yield events["r"], events["c"], {table.name: table for table in discovered}


def _catch_up(pipeline, zone):
    result = pipeline.command("run", "--until-caught-up", env=os.environ | {"TZ": zone})
    assert result.returncode == 0, result.stderr


def rows(events):
    return sorted((event["value"]["payload"]["after"] for event in events), key=json.dumps)


def test_a_row_is_the_same_in_a_snapshot_and_in_the_stream(captured):
    snapshot, stream, _ = captured
    assert len(snapshot) > 15
    assert snapshot.keys() == stream.keys()
    for table, events in snapshot.items():
        assert rows(events) == rows(stream[table]), table


def test_discover_gives_the_schemas_that_the_engine_sends(captured):
    snapshot, stream, discovered = captured
    for first, *_ in (*snapshot.values(), *stream.values()):
        source = first["value"]["payload"]["source"]
        table = discovered[f"{source['db']}.{source['table']}"]
        sent = parse_type(first["value"]["schema"])
        assert first["destination"] == table.destination
        assert dict(sent.fields["after"].fields) == table.row.fields, table.name
        assert sent.fields["source"] == table.value.fields["source"]
        assert list(sent.fields) == list(table.value.fields)
        key = first["key"] and first["key"]["schema"]["fields"]
        assert key == (table.key and to_schema_block(table.key)["fields"]), table.name


@pytest.mark.parametrize(
    ("table", "id_", "column", "value"),
    [
        ("numbers", 1, "u8", 2**64 - 1),
        ("numbers", 2, "u8", 2**63),
        ("numbers", 2, "flag", 5),
        ("numbers", 2, "f4", 1234567.9),
        ("numbers", 2, "d65_30", Decimal("-1e-30")),
        ("texts", 1, "e", "so, so"),
        ("texts", 1, "l1", "café €"),
        ("times", 1, "ts0", datetime(2024, 2, 29, 13, 14, 15, tzinfo=UTC)),
        ("times", 3, "dt3", datetime(1582, 10, 10, 12, 0, 0, 500_000, UTC)),
        ("times", 4, "d", date(50, 6, 7)),
        ("times", 4, "dt0", datetime(50, 6, 7, 8, 9, 10, tzinfo=UTC)),
        ("times", 4, "y", 0),
        ("durations", 2, "t0", -timedelta(hours=838, minutes=59, seconds=59)),
        ("durations", 3, "t6", -timedelta.resolution),
        ("zero_dates", 1, "dt", None),
        ("zero_dates", 1, "dt_nn", None),
        ("with_defaults", 1, "a", None),
        ("with_defaults", 1, "h", None),
        (ODD, "AQ==", "select", "it's"),
        (ODD, "Aw==", "select", "c\\d"),
        (ODD, "AQ==", "flag", 5),
        (ODD, "AQ==", "hidden", 5),
    ],
)
def test_a_value_is_what_the_table_holds(captured, table, id_, column, value):
    events = captured[1][table]
    (row,) = (row for row in rows(events) if row["id"] == id_)
    type_ = parse_type(events[0]["value"]["schema"]).fields["after"].fields[column]
    assert (row[column] if row[column] is None else codec_for(type_).decode(row[column])) == value


def test_text_is_the_server_s_own_in_every_character_set(copy, db):
    """Each set gets every byte, and a sample of the longer sequences, that the server takes."""
    pairs = [bytes([a, b]) for a in range(0x81, 0xFF, 5) for b in range(0x40, 0xFF, 17)]
    samples = [
        *(bytes([each]) for each in range(256)),
        *pairs,
        b"\x8f\xb0\xa1",
        b"\x81\x30\x81\x30",
    ]
    known = "SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS"
    names = [name for (name,) in db.execute(known) if name != "binary"]
    db.execute("CREATE TABLE samples (bytes varbinary(4))")
    db.execute("INSERT INTO samples VALUES " + ",".join(f"(x'{each.hex()}')" for each in samples))
    columns = ", ".join(f"{name} text CHARSET {name}" for name in names)
    members = "mood enum('😀', 'é?', 'x'), moods set('😀', 'a?', 'b😁')"
    db.execute(f"CREATE TABLE texts (id int PRIMARY KEY, {columns}, {members})")
    texts = []
    for name in names:
        text = f"CAST(bytes AS CHAR CHARSET {name})"
        valid = db.execute(f"SELECT hex(bytes) FROM samples WHERE hex({text}) = hex(bytes)")
        joined = "".join(each for (each,) in valid if name != "ascii" or int(each, 16) < 128)
        texts.append("'\ufeffé😀'" if name.startswith(("utf", "ucs")) else f"x'{joined}'")
    insert = f"SET sql_mode = ''; INSERT INTO texts VALUES (%s, {', '.join(texts)}, 1, 6)"
    db.execute(insert, [1])
    copy.write("texts").catch_up()
    db.execute(insert, [2])
    assert copy.catch_up() == [("c", 2)]
    assert len(db.execute("SELECT latin1 FROM texts")[0][0]) > 256
    for name in (*names, "mood", "moods"):
        copy.assert_equal("texts", "id", name)


@pytest.mark.proof
@pytest.mark.parametrize("version", ["mariadb"], indirect=True)
def test_mariadb_s_own_types_and_hidden_columns_are_read(copy, db):
    db.execute("CREATE TABLE links (id uuid PRIMARY KEY, url text UNIQUE)")
    insert = "INSERT INTO links VALUES ('{}23e4567-e89b-12d3-a456-426614170000', '{}')"
    db.execute(insert.format(1, "a"))
    copy.catch_up()
    db.execute(f"{insert.format(2, 'b')}; UPDATE links SET url = 'c' WHERE url = 'a'")
    assert [op for op, _ in copy.catch_up()] == ["c", "u"]
    copy.assert_equal("links", "id", "url")
    db.execute("ALTER TABLE links ADD host inet6")
    with pytest.raises(RowtailorError, match="has the type inet6"):
        copy.catch_up()


def test_a_zero_date_in_a_key_stops_the_run(copy, db):
    db.execute("CREATE TABLE days (day date PRIMARY KEY)")
    copy.catch_up()
    db.execute("SET sql_mode = ''; INSERT INTO days VALUES ('2020-00-00')")
    with pytest.raises(RowtailorError, match="zero date in its key"):
        copy.catch_up()
