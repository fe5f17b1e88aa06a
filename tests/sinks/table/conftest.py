import pytest

from tests.sinks.table.events import Saved
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.verify.conftest import copy, in_postgres, mirror, other_database  # noqa: F401
from tests.verify.copies import Copy


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "mysql"])
def target(request, tmp_path):
    match request.param:
        case "sqlite":
            return SqliteMirror(tmp_path / "mirror.db")
        case "duckdb":
            return DuckDbMirror(tmp_path / "mirror.duckdb")
        case "postgresql":
            return PostgresMirror(request.getfixturevalue("database"))
    return MySqlMirror(request.getfixturevalue("mysql_database"))


@pytest.fixture
def sqlite(tmp_path):
    return SqliteMirror(tmp_path / "mirror.db")


@pytest.fixture
def saved(tmp_path, target):
    return Saved(tmp_path, target)


@pytest.fixture
def in_sqlite(tmp_path, sqlite):
    """For what is the same in every database."""
    return Saved(tmp_path, sqlite)


@pytest.fixture
def sqlite_copy(tmp_path, database, sqlite):
    return Copy(tmp_path, database, sqlite)
