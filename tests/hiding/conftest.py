from contextlib import closing

import pytest

from tests.hiding.sinks import *  # noqa: F403
from tests.support.pipeline import Pipeline


@pytest.fixture
def engine():
    """Parametrize a test on `engine` to run it on Debezium's too."""
    return "native"


@pytest.fixture
def pipeline(tmp_path, database, engine):
    with closing(Pipeline(tmp_path, database, engine)) as pipeline:
        yield pipeline
