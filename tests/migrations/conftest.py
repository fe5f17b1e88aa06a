import pytest

from rowtailor.capture import loop
from tests.migrations.copies import Copy
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.database import fresh_database
from tests.support.mysql import mysql, mysql_database  # noqa: F401


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.1)


@pytest.fixture
def other_database(postgres):
    with fresh_database(postgres) as database:
        yield database


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "mysql"])
def mirror(request, tmp_path):
    match request.param:
        case "sqlite":
            return SqliteMirror(tmp_path / "mirror.db")
        case "duckdb":
            return DuckDbMirror(tmp_path / "mirror.duckdb")
        case "postgresql":
            return PostgresMirror(request.getfixturevalue("other_database"))
    return MySqlMirror(request.getfixturevalue("mysql_database"))


@pytest.fixture
def in_each(tmp_path, database, mirror):
    return Copy(tmp_path, database, mirror)


@pytest.fixture
def copy(tmp_path, database):
    return Copy(tmp_path, database, SqliteMirror(tmp_path / "mirror.db"))


@pytest.fixture
def log(tmp_path, database):
    """A pipeline into a file."""
    return Copy(tmp_path, database, None)
