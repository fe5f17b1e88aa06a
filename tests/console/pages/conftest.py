import pytest

from tests.support.browser import Tab, launched, served
from tests.support.console import staffed_console


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running, which must be gone before other modules' tests.
    with launched() as browser:
        yield browser


@pytest.fixture
def team(tmp_path):
    with staffed_console(tmp_path) as team:
        yield team


@pytest.fixture
def log_in(browser, database, team):
    """Gives a user's tab. The console stops before `database` is dropped."""
    tabs = []

    def log_in(user):
        tabs.append(Tab(browser, url, user))
        return tabs[-1]

    with served(team.console.folder) as url:
        yield log_in
        for tab in tabs:
            tab.page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
