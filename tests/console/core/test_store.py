"""The console's database, when it cannot be opened or migrated."""

import sqlite3
from contextlib import closing

import pytest

from rowtailor.console.core.store import Store
from rowtailor.diagnostics import RowtailorError


def test_a_migration_that_fails_midway_leaves_no_table(tmp_path):
    file = tmp_path / "console.db"
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("CREATE TABLE metrics (in_the_way int)")
        with pytest.raises(RowtailorError, match="already exists"):
            Store(f"sqlite:///{file}")
        assert database.execute("SELECT name FROM sqlite_master").fetchall() == [("metrics",)]


def test_a_file_that_is_no_database_is_named(tmp_path):
    (file := tmp_path / "console.db").write_text("no database\n" * 100)
    with pytest.raises(RowtailorError, match="file is not a database"):
        Store(f"sqlite:///{file}")


def test_a_user_who_may_not_make_tables_is_told(database):
    server, role = database.server, f"idle_{database.name}"
    database.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    database.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(RowtailorError, match="permission denied for schema public"):
        Store(f"postgresql://{role}:pw@{server.host}:{server.port}/{database.name}")
