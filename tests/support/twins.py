"""Two pipelines on one database: one that reads many changes at once, and one that reads one."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

from tests.support.pipeline import Pipeline

_RUN = """
import pathlib, sys
from rowtailor.capture import pending
from rowtailor.connectors.postgres.native import session
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec

spec = load_spec(pathlib.Path(sys.argv[1]))
if spec.environment == "single":
    session._MOST_MESSAGES = pending._MOST_HELD = 1
run_pipeline(spec, until_caught_up=True, on_delivered=lambda batch: print(batch.size))
"""


@contextmanager
def twins(folder, database, engine=None, **spec):
    # An engine that has just started is slow, and would hand over a few rows at a time.
    settings = {"many": {"poll.interval.ms": "1000"}, "single": {"max.batch.size": "1"}}
    with ExitStack() as resources:
        pipelines = []
        for name, advanced in settings.items():
            (folder / name).mkdir()
            pipeline = resources.enter_context(closing(Pipeline(folder / name, database, engine)))
            source = {} if engine == "native" else {"advanced": advanced}
            pipelines.append(pipeline.write(source=source, environment=name, **spec))
        yield pipelines


def expect_the_same(pipelines, comparable=lambda event: event):
    (together, most), (single, few) = map(_catch_up, pipelines)
    # One update that changes a key gives three events, and a truncate one for each table.
    assert most >= 20 and few <= 4, (most, few)
    for ours, theirs in zip(together, single, strict=True):
        assert json.dumps(comparable(ours)) == json.dumps(comparable(theirs)), (ours, theirs)


def _catch_up(pipeline):
    """Gives the new events, and the most rows that travelled together."""
    seen = len(pipeline.events())
    output = subprocess.check_output([sys.executable, "-c", _RUN, pipeline.file], timeout=120)
    counts, events = [*map(int, output.split())], pipeline.events()[seen:]
    assert len(events) == sum(counts)
    return events, max(counts)
