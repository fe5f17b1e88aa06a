import pytest

from tests.sinks.table.events import Saved
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.mysql import mysql, mysql_database  # noqa: F401
from tests.verify.conftest import copy, in_postgres  # noqa: F401
from tests.verify.copies import Copy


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
