import pytest

from tests.sinks.table.mirrors import PostgresMirror, SqliteMirror
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.verify.copies import Copy


@pytest.fixture
def copy(tmp_path, database, mirror):
    return Copy(tmp_path, database, mirror)


@pytest.fixture
def in_sqlite(tmp_path, database):
    """For what is the same in every mirror."""
    return Copy(tmp_path, database, SqliteMirror(tmp_path / "mirror.db"))


@pytest.fixture
def in_postgres(tmp_path, database, other_database):
    return Copy(tmp_path, database, PostgresMirror(other_database))


@pytest.fixture
def items(database):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, a text, b text, price numeric(8, 2), ratio float8);
        INSERT INTO items SELECT n, 'a' || n, 'b' || n, n * 1.25, n / 8.0
        FROM generate_series(1, 50) n;
        UPDATE items SET a = '', b = NULL WHERE id IN (10, 11)
    """)
