"""A mirror that is restored or altered by hand, around migrations that write no row."""

import sqlite3
from contextlib import closing

import pytest

from rowtailor.diagnostics import RowtailorError


@pytest.fixture(autouse=True)
def items(database):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, name text, n int) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF items FOR VALUES IN (1);
        CREATE TABLE two PARTITION OF items FOR VALUES IN (2);
        INSERT INTO items VALUES (1, 'cup'), (2, 'pot')
    """)


def copy_file(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


@pytest.mark.parametrize(
    "migrations",
    [["DROP TABLE one"], ["ALTER TABLE items ADD tier int DEFAULT 3", "VACUUM FULL items"]],
)
def test_a_backup_from_before_a_migration_is_noticed(copy, tmp_path, migrations):
    copy.catch_up()
    copy_file(copy.mirror.path, tmp_path / "backup")
    for statement in migrations:
        copy.execute(statement)
        assert copy.catch_up() == []
    copy_file(tmp_path / "backup", copy.mirror.path)
    assert 2 in copy.catch_up()
    copy.assert_equal()
    assert copy.catch_up() == []


@pytest.mark.parametrize("mirror", ["sqlite", "postgresql"], indirect=True)
def test_a_column_that_someone_drops_is_filled_again(in_each):
    in_each.catch_up()
    in_each.mirror.query("ALTER TABLE items RENAME COLUMN name TO mine")
    assert in_each.catch_up() == [1, 2]
    in_each.assert_equal()
    assert in_each.catch_up() == []


def test_a_lost_column_stops_each_run_that_may_not_read(copy):
    copy.catch_up()
    copy.write({"snapshot": "never"}).mirror.query("ALTER TABLE items DROP COLUMN name")
    for _ in range(2):
        with pytest.raises(RowtailorError, match=r"resnapshot SPEC public\.items"):
            copy.catch_up()
    copy.resnapshot("public.items")
    copy.catch_up()
    copy.assert_equal()
    assert copy.catch_up() == []


def test_a_left_over_column_may_be_dropped(copy):
    copy.catch_up()
    copy.execute("ALTER TABLE items DROP name")
    copy.catch_up()
    copy.mirror.query("ALTER TABLE items DROP COLUMN name")
    copy.execute("ALTER TABLE items ADD name text")
    assert copy.catch_up() == copy.catch_up() == []
    copy.assert_equal()
