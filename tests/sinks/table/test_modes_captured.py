"""Both modes behind a real source: commit times, migrations, `check` and `verify`."""

from itertools import pairwise

import pytest

from rowtailor.diagnostics import SpecError
from tests.sinks.table.mirrors import PostgresMirror
from tests.sinks.table.versions import in_mode, read
from tests.support.mysql import fresh_mysql_database, throwaway_mysql
from tests.verify.copies import SALT, Copy

BOTH = pytest.mark.parametrize("mode", ["soft_delete", "history"])
ELSEWHERE = [pytest.param(each, marks=pytest.mark.proof) for each in ("duckdb", "mysql")]
IN_POSTGRES = pytest.param("postgresql", marks=pytest.mark.proof)
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


def start(copy, mode, **spec):
    in_mode(copy.mirror, mode, synced_at=True)
    copy.database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, label text, price numeric(6, 2));
        INSERT INTO items VALUES (1, 'a', 1.5), (2, 'b', 2.5), (3, 'c', 3.5)
    """)
    copy.write(**spec).catch_up()


def change(copy, *transactions):
    for each in transactions:
        copy.database.execute(each)
    copy.catch_up()


def summary(copy, columns="id, label"):
    """Each row's values, and whether it is current."""
    width = columns.count(",") + 1
    return [(*row[:width], row[-1] is None) for row in read(copy.mirror, columns)]


@pytest.mark.parametrize("transforms", [[], [{"type": "Shape"}]])
def test_a_version_lasts_from_one_commit_to_the_next(sqlite_copy, transforms):
    copy, clock = sqlite_copy, "SELECT clock_timestamp()"
    start(copy, "history", transforms=transforms)
    with copy.database.connect() as connection, connection.transaction():
        connection.execute(f"UPDATE items SET label = 'brief'; UPDATE items SET label = {LARGE}")
        ((before,),) = connection.execute(clock)
    ((after,),) = copy.database.execute(clock)
    change(copy, "UPDATE items SET id = 4 WHERE id = 1", "UPDATE items SET price = price")
    change(copy, "UPDATE items SET price = 9 WHERE id = 4", "TRUNCATE items")
    found = [row for row in read(copy.mirror, "id, length(label), price") if row[0] in (1, 4)]
    assert [row[:3] for row in found] == [
        (1, 1, 1.5),
        (1, 12800, 1.5),
        (4, 12800, 1.5),
        (4, 12800, 9),
    ]
    assert before < found[1][3] < after < found[3][3] < found[3][4]
    assert all(one[4] == other[3] for one, other in pairwise(found))


@BOTH
@pytest.mark.parametrize("mirror", ["postgresql", *ELSEWHERE], indirect=True)
def test_verify_compares_and_repairs_the_current_rows(copy, mode):
    start(copy, mode)
    change(copy, "UPDATE items SET label = 'x' WHERE id = 1", "DELETE FROM items WHERE id = 2")
    change(copy, "INSERT INTO items VALUES (4, 'd', 4)")
    assert copy.findings() == {}
    end = "_valid_to" if mode == "history" else "_deleted_at"
    copy.plant(
        f"UPDATE items SET label = 'wrong' WHERE id = 1 AND {end} IS NULL",
        f"UPDATE items SET {end} = NULL WHERE id = 2",
        f"UPDATE items SET {end} = _synced_at WHERE id = 3",
    )
    kinds = ("missing", "extra", "different")
    assert copy.findings(repairs=True) == {("items", kind): 1 for kind in kinds}
    copy.catch_up()
    assert copy.findings() == {}
    assert (2, "b", False) in summary(copy)


@BOTH
@pytest.mark.parametrize("mirror", ["sqlite", IN_POSTGRES, *ELSEWHERE], indirect=True)
def test_migrations_keep_the_past_rows(copy, mode):
    start(copy, mode)
    change(
        copy,
        "ALTER TABLE items ADD tier text NOT NULL DEFAULT 'basic'",
        "ALTER TABLE items RENAME label TO title",
    )
    change(copy, "ALTER TABLE items ALTER id TYPE bigint")
    change(
        copy,
        "DELETE FROM items WHERE id > 1",
        "UPDATE items SET price = 7.5",
        "ALTER TABLE items ALTER price TYPE text USING '$' || price",
    )
    found = summary(copy, "id, title, tier, price, price__old")
    gone = [(2, "b", "basic", None, 2.5, False), (3, "c", "basic", None, 3.5, False)]
    if mode == "history":
        past = [(1, "a", "basic", None, price, False) for price in (1.5, 7.5)]
        assert found == [*past, (1, "a", "basic", "$7.50", None, True), *gone]
    else:
        assert found == [(1, "a", "basic", "$7.50", 7.5, True), *gone]
    hiding = {"exclude": ["public.items.price"], "mask": {"public.items.title": "hash"}}
    copy.write(columns=hiding | SALT).catch_up()
    hidden = summary(copy, "id, length(title), price, price__old")
    assert hidden == [(row[0], 64, None, None, row[-1]) for row in found]
    assert copy.findings() == {}


def test_a_key_of_another_type_gets_a_new_table(sqlite_copy):
    start(copy := sqlite_copy, "history")
    change(copy, "DELETE FROM items WHERE id > 1")
    change(copy, "ALTER TABLE items ALTER id TYPE text")
    assert summary(copy) == [("1", "a", True)]
    assert len(read(copy.mirror, table="items__old")) == 3


@BOTH
def test_a_removed_partition_s_rows_end(sqlite_copy, mode):
    copy = sqlite_copy
    in_mode(copy.mirror, mode)
    copy.database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, label text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20);
        INSERT INTO items VALUES (1, 'a'), (11, 'b')
    """)
    copy.write().catch_up()
    change(copy, "DROP TABLE low")
    assert summary(copy) == [(1, "a", False), (11, "b", True)]


def test_a_run_refuses_another_mode_and_fills_a_new_table(tmp_path, database, other_database):
    start(copy := Copy(tmp_path, database, PostgresMirror(other_database)), "current")
    in_mode(copy.mirror, "history")
    with pytest.raises(SpecError, match="has `mode: current`"):
        copy.write().catch_up()
    copy.plant("ALTER TABLE items RENAME TO kept")
    copy.catch_up()
    assert summary(copy) == [(1, "a", True), (2, "b", True), (3, "c", True)]


@pytest.mark.proof
@pytest.mark.parametrize("gtids", ["ON", "OFF"])
def test_of_a_mysql_transaction_the_last_change_counts(tmp_path, sqlite, gtids):
    settings = {"gtid-mode": gtids, "enforce-gtid-consistency": "ON"}
    with throwaway_mysql(settings) as server, fresh_mysql_database(server) as database:
        _follow_mysql(Copy(tmp_path, database, in_mode(sqlite, "history")))


def _follow_mysql(copy):
    mysql_database = copy.database
    mysql_database.execute("CREATE TABLE items (id int PRIMARY KEY, label text)")
    mysql_database.execute("INSERT INTO items VALUES (1, 'a')")
    copy.write({"tables": f"{mysql_database.name}.*"})._is_running = lambda: False
    copy.catch_up()
    with mysql_database.connect() as connection, connection.cursor() as cursor:
        for label in ("b", "c"):
            cursor.execute("BEGIN")
            cursor.execute("UPDATE items SET label = 'brief'")
            cursor.execute(f"UPDATE items SET label = '{label}'")
            cursor.execute("COMMIT")
        cursor.execute("TRUNCATE items")
        cursor.execute("INSERT INTO items VALUES (1, 'd')")
    copy.catch_up()
    assert summary(copy) == [(1, label, label == "d") for label in "abcd"]
