import pytest
from starlette.testclient import TestClient

from rowtailor.console.web.app import create_app
from tests.support.console import ORDERS, Turned, staffed_console, url_of
from tests.support.database import fresh_database


@pytest.fixture
def team(tmp_path):
    with staffed_console(tmp_path / "console") as team:
        yield team


@pytest.fixture(params=["sqlite", "postgresql"])
def any_team(request, tmp_path, postgres):
    """The same, on each kind of store."""
    with fresh_database(postgres) as store:
        url = url_of(store) if request.param == "postgresql" else None
        with staffed_console(tmp_path / "console", url) as team:
            yield team


@pytest.fixture
def shop(database):
    database.execute(ORDERS)
    return database


@pytest.fixture
def client(team):
    return TestClient(create_app(team.console), follow_redirects=False)


@pytest.fixture
def turned(team):
    turned = Turned(team)
    yield turned
    turned.supervisor.stop_all()
