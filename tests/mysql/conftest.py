from contextlib import closing

import pytest

from rowtailor.capture import loop
from tests.sources.harness import Copy, MySqlSource
from tests.support.jdk import ensure_jdk
from tests.support.mysql import fresh_mysql_database
from tests.support.pipeline import Pipeline

_IN_PROOFS = [pytest.param(each, marks=pytest.mark.proof) for each in ("mariadb", "8.0", "8.4")]


@pytest.fixture(scope="module", params=["9", *_IN_PROOFS])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def server(mysql_of_version, version):
    return mysql_of_version(version)


@pytest.fixture
def db(server):
    with fresh_mysql_database(server) as database:
        yield database


@pytest.fixture
def pipeline(tmp_path, db):
    ensure_jdk()
    with closing(Pipeline(tmp_path, db)) as pipeline:
        yield pipeline


@pytest.fixture
def copy(tmp_path, db, monkeypatch):
    """A mirror that runs in this process, so that its tests share one JVM."""
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.2)
    return Copy(tmp_path, MySqlSource(db))
