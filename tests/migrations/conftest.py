import pytest

from rowtailor.capture import loop
from tests.migrations.copies import Copy
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.mysql import mysql, mysql_database  # noqa: F401


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.1)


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
