import json
import sqlite3

from tests.support.pipeline import ROW, changes, values


def test_each_change_comes_once_with_the_columns_of_its_time(pipeline, db):
    db.execute("""
        CREATE TABLE pets (id int PRIMARY KEY, name text); INSERT INTO pets VALUES (1, 'Rex');
        CREATE TABLE `empty` (id int); CREATE TABLE toys (id int PRIMARY KEY);
        INSERT INTO toys VALUES (7)""")
    pipeline.write(["pets", "empty"])
    assert changes(pipeline.catch_up()) == [("r", {"id": 1})]
    assert pipeline.catch_up() == []

    db.execute("""
        UPDATE pets SET id = 2; FLUSH BINARY LOGS; ALTER TABLE pets ADD legs int FIRST;
        XA START 'x'; INSERT INTO pets VALUES (4, 3, 'Tom'); XA END 'x'; XA COMMIT 'x' ONE PHASE;
        ALTER TABLE toys ADD size int; INSERT INTO toys VALUES (8, 1)""")
    assert json.loads(pipeline.command("status", "--json").stdout)["lag_bytes"] > 0
    events = pipeline.catch_up()
    assert changes(events) == [
        ("d", {"id": 1}),
        (None, {"id": 1}),
        ("c", {"id": 2}),
        ("c", {"id": 3}),
    ]
    assert [value["after"] for value in values(events[2:])] == [
        {"id": 2, "name": "Rex"},
        {"legs": 4, "id": 3, "name": "Tom"},
    ]
    assert json.loads(pipeline.command("status", "--json").stdout)["lag_bytes"] == 0

    db.execute("INSERT INTO pets VALUES (2, 5, 'Pip'); ALTER TABLE pets DROP name; TRUNCATE pets")
    db.execute("UPDATE toys SET id = 9 WHERE id = 7")
    events = pipeline.write(["pets", "toys"]).catch_up()
    assert changes(events) == [("c", {"id": 5}), ("t", None), ("r", {"id": 8}), ("r", {"id": 9})]
    assert events[0]["value"]["after"] == {"legs": 2, "id": 5, "name": "Pip"}
    assert len(list(pipeline.folder.glob(".rowtailor/shop/history-*"))) == 1
    assert "legs" in pipeline.command("preview").stdout


def test_a_table_of_another_database_is_added_whatever_its_past(pipeline, db):
    other = f"{db.name}_more"
    db.execute(f"""
        CREATE TABLE pets (id int PRIMARY KEY); CREATE DATABASE {other} CHARACTER SET latin1;
        CREATE TABLE {other}.toys (id int PRIMARY KEY)""")
    pipeline.write("pets", transforms=[ROW]).catch_up()
    db.execute(f"""
        INSERT INTO {other}.toys VALUES (1); ALTER TABLE {other}.toys ADD size int DEFAULT 2;
        INSERT INTO pets VALUES (3)""")
    pipeline.write(["pets", f"{other}.*"], transforms=[ROW | {"deletes": "drop"}])
    assert values(pipeline.catch_up()) == [{"id": 3}, {"id": 1, "size": 2}]

    db.execute(f"CREATE TABLE {other}.late (name text); INSERT INTO {other}.late VALUES ('é')")
    pipeline.write([f"{other}.*"], {"snapshot": "never"}, transforms=[ROW | {"deletes": "drop"}])
    assert values(pipeline.catch_up()) == [{"name": "é"}]


def mirrored(pipeline, query):
    with sqlite3.connect(pipeline.folder / "mirror.db") as mirror:
        try:
            return mirror.execute(query).fetchall()
        except sqlite3.OperationalError:
            return []


MIRROR = {"type": "table", "url": "sqlite:///mirror.db"}


def test_a_resnapshot_is_the_way_out_for_a_mirror_that_has_lost_rows(pipeline, db):
    db.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    pipeline.write("pets", {"snapshot": "never"}, sink=MIRROR)
    assert pipeline.command("run", "--until-caught-up").returncode == 0
    db.execute("INSERT INTO pets VALUES (2)")
    assert pipeline.command("run", "--until-caught-up").returncode == 0
    for file in pipeline.folder.glob("mirror.db*"):
        file.unlink()
    assert "resnapshot" in pipeline.command("run", "--until-caught-up").stderr
    assert pipeline.command("resnapshot", "pets").returncode == 0
    assert pipeline.command("run", "--until-caught-up").returncode == 0
    assert mirrored(pipeline, "SELECT id FROM pets ORDER BY id") == [(1,), (2,)]


def test_unsigned_zoneless_and_zero_values_reach_a_mirror(pipeline, db, monkeypatch):
    db.execute("""
        SET sql_mode = '';
        CREATE TABLE parcels (
          id int PRIMARY KEY, serial_no bigint unsigned, seen datetime,
          packed_at datetime NOT NULL);
        INSERT INTO parcels VALUES
          (1, 18446744073709551614, '2025-03-09 02:30:00', '0000-00-00 00:00:00'),
          (2, 0, '2000-01-01', '2000-01-01')""")
    monkeypatch.setenv("TZ", "America/Chicago")
    pipeline.write("parcels", sink=MIRROR).catch_up()
    db.execute("""
        SET sql_mode = '';
        UPDATE parcels SET serial_no = 18446744073709551614, seen = '2025-03-09 02:30:00',
          packed_at = '0000-00-00 00:00:00'""")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    pipeline.catch_up()
    rows = mirrored(pipeline, "SELECT serial_no, datetime(seen), datetime(packed_at) FROM parcels")
    assert rows == [("18446744073709551614", "2025-03-09 02:30:00", None)] * 2


def test_a_java_step_sees_the_rows(pipeline, db):
    db.execute("CREATE TABLE pets (id int PRIMARY KEY, fee decimal(4, 2))")
    db.execute("INSERT INTO pets VALUES (1, 9.5), (2, 10.5)")
    unwrap = {"type": "Java", "class": "io.debezium.transforms.ExtractNewRecordState"}
    keep = {"type": "Keep", "rules": [{"column": "fee", "greater_than": 10}]}
    pipeline.write("pets", values={"decimals": "text"}, transforms=[unwrap, keep])
    assert values(pipeline.catch_up()) == [{"id": 2, "fee": "10.50"}]
