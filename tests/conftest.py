import os
import signal
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from rowtailor.demo.postgres import throwaway_postgres
from rowtailor.programs import install
from tests.sinks.table.fixtures import mirror, other_database, target  # noqa: F401
from tests.support.database import fresh_database, newest_bin_dir
from tests.support.jdk import ensure_jdk
from tests.support.mysql import throwaway_mysql
from tests.tiers import tier_of

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("proof") and (tier := tier_of(item)):
            item.add_marker(tier)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("extended") or item.get_closest_marker("proof"):
        ensure_jdk()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI skips no test. {report.longrepr[2]}"
    return report


pytest_make_collect_report = pytest_runtest_makereport


@pytest.fixture(autouse=True)
def ctrl_c_as_at_a_terminal():
    """A background job ignores SIGINT, and would pass that on to every process that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _server(bin_dir=None):
    return throwaway_postgres({"fsync": "off"}, bin_dir=bin_dir)


@pytest.fixture(scope="session")
def postgres():
    with _server() as server:
        yield server


@pytest.fixture
def database(postgres):
    with fresh_database(postgres) as database:
        yield database


@pytest.fixture(scope="session")
def newest_postgres():
    """PostgreSQL 18, with the extensions that the corpus was recorded with."""
    with _server(newest_bin_dir()) as server:
        yield server


@pytest.fixture(scope="session")
def oldest_postgres():
    with _server(install("postgres-14", ["postgresql 14.*"]) / "bin") as server:
        yield server


@pytest.fixture(scope="session")
def shared_mysql():
    """Each module that imports the fixture `mysql` gets a copy of it. They all give this server."""
    with throwaway_mysql() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_of_version(request):
    """Gives the session's server of a version that `throwaway_mysql` knows."""
    with ExitStack() as servers:
        other = cache(lambda version: servers.enter_context(throwaway_mysql(version=version)))
        yield lambda each: request.getfixturevalue("shared_mysql") if each == "9" else other(each)


@pytest.fixture
def newest_database(newest_postgres):
    with fresh_database(newest_postgres) as database:
        yield database
