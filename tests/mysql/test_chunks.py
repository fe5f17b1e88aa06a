"""Snapshots of the tables that MySQL has, beyond what the contract of all sources covers."""

import threading

import pytest

from rowtailor.capture import pace

_KEYS = {
    "text": ("a varchar(9) COLLATE utf8mb4_general_ci", "concat(elt(n % 3 + 1, 'é', 'B', 'a'), n)"),
    "latin1": ("a char(3) CHARSET latin1", "concat(_latin1 x'81', n)"),
    "bytes": ("a varbinary(9)", "unhex(left(sha2(n, 256), 6))"),
    "unsigned": ("a bigint unsigned", "18446744073709551615 - n"),
    "decimals": ("a decimal(30, 20)", "1 + n * 0.00000000000000000001"),
    "floats": ("a float", "1 + n / 3000000"),
    "moments": ("a timestamp(6)", "'2020-01-01' + INTERVAL n MICROSECOND"),
    "spans": ("a time", "sec_to_time((n - 9) * 50000)"),
    "labels": ("a enum('z', 'y', 'x')", "n % 3 + 1"),
    "bits": ("a bit(9)", "n * 20"),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, db):
    monkeypatch.setattr(pace, "MOST_ROWS", 4)
    db.execute("CREATE TABLE numbers (n int PRIMARY KEY)")
    db.execute("INSERT INTO numbers VALUES " + ",".join(f"({n})" for n in range(18)))


def test_the_server_orders_every_kind_of_key(copy, db):
    indexes = dict.fromkeys(_KEYS, "PRIMARY KEY (a, id)") | {
        "descending": "PRIMARY KEY (a DESC, id DESC)",
        "mixed": "PRIMARY KEY (a DESC, id)",
        "prefix": "PRIMARY KEY (a(2), id)",
        "only_unique": "UNIQUE (a, id)",
    }
    for name, index in indexes.items():
        column, value = _KEYS.get(name, _KEYS["text"])
        db.execute(f"""
            CREATE TABLE by_{name} ({column} NOT NULL, id int NOT NULL, n int, {index});
            INSERT INTO by_{name} SELECT {value}, n, 0 FROM numbers""")
    assert sorted(copy.write("by_*").catch_up()) == sorted(
        ("r", n) for n in range(18) for _ in indexes
    )
    for name in indexes:
        copy.in_mirror(f"UPDATE by_{name} SET n = 1 WHERE id IN (3, 11)")
    assert copy.verify(repairs=True) == {f"by_{name}": (0, 0, 2, 0) for name in indexes}
    assert sorted(copy.catch_up()) == sorted(("r", n) for n in (3, 11) for _ in indexes)


def test_a_busy_table_without_a_key_is_copied_exactly(copy, db):
    db.execute("CREATE TABLE visits (n int); INSERT INTO visits SELECT n % 5 FROM numbers")
    is_done = threading.Event()

    def write():
        with db.connect() as connection, connection.cursor() as cursor:
            while not is_done.wait(0.001):
                cursor.execute("UPDATE visits SET n = (n + 1) % 5 ORDER BY rand() LIMIT 2")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        with copy.write("visits").running():
            copy.wait_for_snapshots()
            copy.resnapshot("visits")
            copy.wait_for_snapshots()
    finally:
        is_done.set()
        writer.join()
    copy.catch_up()
    copy.assert_equal("visits", "n")
    assert copy.verify() == {}


def test_a_snapshot_waits_for_no_writer_and_a_locked_table_holds_up_no_other(copy, db):
    copy.source.create("pets", [1])
    copy.source.create("toys", [1])
    with db.connect() as writer, db.connect() as locker:
        writer.cursor().execute("BEGIN; UPDATE pets SET n = 1")
        with copy.write("pets toys").running():
            copy.wait_until_equal("pets")
            copy.wait_for_snapshots()
            locker.cursor().execute("LOCK TABLES toys WRITE; SET sql_log_bin = 0; DELETE FROM toys")
            copy.resnapshot("toys")
            writer.commit()
            copy.wait_until_equal("pets")
            locker.cursor().execute("UNLOCK TABLES")
            copy.wait_until_equal("toys")


def test_a_snapshot_of_single_rows_ends_when_its_last_rows_are_deleted(copy, db, monkeypatch):
    """A chunk has one row if the rows are of megabytes, or the rate is limited to a few."""
    monkeypatch.setattr(pace, "MOST_ROWS", 1)
    copy.source.create("pets", range(9))

    def delete_the_rest(batch):
        assert len(copy.events) < 30
        if len(copy.events) == 1:
            db.execute("DELETE FROM pets WHERE id > 4")

    copy.write("pets").catch_up(on_delivered=delete_the_rest)
    copy.assert_equal("pets")
