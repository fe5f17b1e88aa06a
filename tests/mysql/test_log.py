"""What the binary log has, lacks, or has in an unusual form."""

import json

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.sources.harness import Copy, MySqlSource
from tests.support.mysql import fresh_mysql_database, primary_and_replica, throwaway_mysql


def prepare(db, name, id_):
    db.execute(f"""
        XA START '{name}'; INSERT INTO pets VALUES ({id_}, 0, 'xa');
        XA END '{name}'; XA PREPARE '{name}'""")


def test_an_xa_transaction_comes_when_it_is_committed_and_never_if_it_is_not(copy, db):
    copy.source.create("pets")
    copy.write_log().catch_up()
    for id_, name in enumerate(("kept", "undone", "late")):
        prepare(db, name, id_)
    db.execute("XA ROLLBACK 'undone'; INSERT INTO pets VALUES (3, 0, ''); FLUSH BINARY LOGS")
    db.execute("XA COMMIT 'kept'")
    assert copy.catch_up() == [("c", 3), ("c", 0)]
    copy.source.insert("pets", [4])
    assert copy.catch_up() == [("c", 4)]
    db.execute("XA COMMIT 'late'")
    db.execute("XA START 'x'; DELETE FROM pets WHERE id = 4; XA END 'x'; XA COMMIT 'x' ONE PHASE")
    assert copy.catch_up() == [("c", 2), ("d", 4)]
    assert copy.catch_up() == []


def test_an_xa_transaction_that_was_prepared_before_the_start_is_not_lost(copy, db):
    copy.source.create("pets")
    prepare(db, "early", 1)
    db.execute("FLUSH BINARY LOGS")
    copy.catch_up()
    db.execute("XA COMMIT 'early'")
    copy.catch_up()
    copy.assert_equal("pets")


def test_compressed_transactions_and_rows_of_megabytes_are_read(copy, db):
    db.execute("""
        CREATE TABLE scans (id int PRIMARY KEY, body longtext); CREATE TABLE tally (n int);
        INSERT INTO scans VALUES (1, repeat('a', 17 << 20)), (2, 'b'), (3, repeat('c', 1 << 20))""")
    copy.catch_up()
    setting = (
        "GLOBAL log_bin_compress" if db.server.is_mariadb else "binlog_transaction_compression"
    )
    db.execute(f"""
        SET {setting} = ON; ALTER TABLE scans ADD n int COMMENT '{"long " * 99}';
        BEGIN; UPDATE scans SET body = concat(body, 'é'), n = 1; DELETE FROM scans WHERE id = 3;
        INSERT INTO tally VALUES (1), (1); INSERT INTO tally VALUES (1), (1); COMMIT;
        SET {setting} = OFF""")
    assert "r" not in dict(copy.catch_up())
    copy.assert_equal("scans", "id", "n", "body")
    copy.assert_equal("tally", "n")


@pytest.mark.parametrize(
    "writes",
    [
        "SET binlog_format = STATEMENT; UPDATE pets SET n = 5",
        "SET binlog_row_image = MINIMAL; UPDATE pets SET n = 5",
    ],
    ids=["statement", "partial rows"],
)
def test_a_table_is_read_again_after_a_write_that_its_events_misstate(copy, db, writes):
    copy.source.create("pets", [1, 2])
    copy.write("pets").catch_up()
    db.execute(writes)
    copy.catch_up()
    copy.assert_equal("pets")


@pytest.mark.proof
@pytest.mark.parametrize("version", ["mariadb", "8.4"], indirect=True)
def test_logged_rows_that_were_rolled_back_to_a_savepoint_leave_the_mirror(copy, db):
    """With GTIDs, MySQL refuses such a transaction."""
    copy.source.create("pets", [1, 2])
    db.execute("CREATE TABLE plain (n int) ENGINE MyISAM")
    copy.write("pets").catch_up()
    db.execute("""
        BEGIN; UPDATE pets SET n = 5; SAVEPOINT a; DELETE FROM pets;
        INSERT INTO plain VALUES (1); ROLLBACK TO a; COMMIT""")
    copy.catch_up()
    copy.assert_equal("pets")


def test_without_snapshots_such_a_write_stops_the_run_until_one_is_asked_for(copy, db):
    copy.source.create("pets", [1])
    copy.write_log(source={"snapshot": "never"}).catch_up()
    db.execute("SET binlog_format = STATEMENT; UPDATE pets SET n = 5")
    for _ in range(2):
        with pytest.raises(RowtailorError, match="logged as a statement"):
            copy.catch_up()
    copy.resnapshot("pets")
    assert copy.catch_up() == [("r", 1)]


@pytest.fixture
def own(tmp_path, version):
    """A pipeline from a server that no other test needs, and that logs no cascades."""
    settings = {"loose-innodb-native-foreign-keys": "ON"}
    with throwaway_mysql(settings, version) as server, fresh_mysql_database(server) as database:
        yield Copy(tmp_path, MySqlSource(database))


def test_cascades_reach_a_mirror_and_a_log_that_was_reset_stops_the_run_for_good(own):
    source, server = own.source, own.source.database.server
    source.execute("""
        CREATE TABLE owners (id int PRIMARY KEY, name text);
        CREATE TABLE pets (id int PRIMARY KEY, n int, note text,
          FOREIGN KEY (n) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE toys (id int PRIMARY KEY, n int, note text,
          FOREIGN KEY (n) REFERENCES pets (id) ON DELETE SET NULL);
        INSERT INTO owners (id) VALUES (1), (2);
        INSERT INTO pets (id, n) VALUES (1, 1), (2, 2); INSERT INTO toys SELECT * FROM pets""")
    own.write("pets toys").catch_up()
    source.execute("UPDATE owners SET name = 'Kim'")
    assert own.catch_up() == []
    source.execute("UPDATE owners SET id = 3 WHERE id = 2")
    assert own.catch_up() == [("r", 1), ("r", 2)]
    source.execute("DELETE FROM owners WHERE id = 1")
    assert own.verify().keys() == {"pets", "toys"}
    assert not any(any(counts[:3]) for counts in own.verify().values())
    own.catch_up()
    own.assert_equal("pets")
    own.assert_equal("toys")

    server.reset_log()
    for number in range(40):
        source.execute(f"INSERT INTO owners VALUES ({number + 9}, repeat('x', 500))")
        if number in (0, 39):
            with pytest.raises(RowtailorError, match="not the one that was read"):
                own.catch_up()


def test_a_failover_needs_no_reset_unless_the_replica_was_behind(tmp_path, version):
    with primary_and_replica(version) as (first, second), fresh_mysql_database(first) as db:
        copy = Copy(tmp_path, source := MySqlSource(db))
        source.create("pets", [1])
        copy.catch_up()
        forget_gtids(copy)
        source.insert("pets", [2])
        prepare(db, "across", 3)
        assert copy.catch_up() == [("c", 2)]
        source.insert("pets", [4])
        second.execute("FLUSH BINARY LOGS")
        second.catch_up_with(first)
        second.take_over_from(first)
        db.server = second
        source.execute("XA COMMIT 'across'")
        assert copy.catch_up() == [("c", 4), ("c", 3)]
        assert copy.events[0].value["source"]["gtid"]
        assert copy.verify() == {}

        first.start()  # It has none of what came after the failover.
        first.take_over_from(second)
        db.server = first
        source.execute("XA ROLLBACK 'across'; UPDATE pets SET n = 1; UPDATE pets SET n = 2")
        with pytest.raises(RowtailorError, match="lacks transactions that were delivered"):
            copy.catch_up()


def forget_gtids(copy):
    """Release 0.1.0 stored only a file and a position."""
    (file,) = copy.folder.glob("**/state.json")
    state = json.loads(file.read_text())
    stored = state["source"]
    stored["offset"] = {name: stored["offset"][name] for name in ("file", "pos")}
    del stored["snapshots"], stored["missed"]
    file.write_text(json.dumps(state))
