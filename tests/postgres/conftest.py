from contextlib import closing

import pytest

from rowtailor.capture import pace, snapshots
from rowtailor.connectors.postgres.native import chunks, reader
from tests.postgres.chunked import Stepped
from tests.support.pipeline import Pipeline


@pytest.fixture(params=["native", "debezium"])
def engine(request):
    """Parametrize a test on `engine` to run it on one alone."""
    return request.param


@pytest.fixture
def pipeline(tmp_path, database, engine):
    with closing(Pipeline(tmp_path, database, engine).write()) as pipeline:
        yield pipeline


@pytest.fixture
def newest_pipeline(tmp_path, newest_database, engine):
    with closing(Pipeline(tmp_path, newest_database, engine).write()) as pipeline:
        yield pipeline


@pytest.fixture
def pets(database):
    database.execute("CREATE TABLE pets (id int PRIMARY KEY, name text NOT NULL)")
    database.execute("INSERT INTO pets VALUES (1, 'Rex')")


@pytest.fixture
def stepped(request, tmp_path, database, monkeypatch):
    """A pipeline in this process, with chunks of five rows. Its parameter is the engine."""
    monkeypatch.setattr(pace, "MOST_ROWS", 5)
    monkeypatch.setattr(snapshots, "REQUEST_INTERVAL_S", 0)
    for module in (chunks, reader):
        monkeypatch.setattr(module, "IDLE_S", 0.01)
    with closing(Stepped(tmp_path, database, getattr(request, "param", None))) as stepped:
        yield stepped
