"""The fixtures that give a test each kind of mirror."""

import pytest

from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.database import fresh_database

DIALECTS = ["sqlite", "duckdb", "postgresql", "mysql"]


@pytest.fixture
def other_database(postgres):
    with fresh_database(postgres) as database:
        yield database


@pytest.fixture(params=DIALECTS)
def mirror(request, tmp_path):
    """Parametrize a test on `mirror`, indirectly, to run it on fewer."""
    return _to_mirror(request, tmp_path, "other_database")


@pytest.fixture(params=DIALECTS)
def target(request, tmp_path):
    """For a test that has no PostgreSQL source, so that the mirror can have `database`."""
    return _to_mirror(request, tmp_path, "database")


def _to_mirror(request, folder, postgres_fixture):
    match request.param:
        case "sqlite":
            return SqliteMirror(folder / "mirror.db")
        case "duckdb":
            return DuckDbMirror(folder / "mirror.duckdb")
        case "postgresql":
            return PostgresMirror(request.getfixturevalue(postgres_fixture))
    return MySqlMirror(request.getfixturevalue("mysql_database"))
