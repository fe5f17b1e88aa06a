"""Both engines read one database, and give the same events but for the listed differences."""

import json
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import pytest

from tests.postgres.random_tables import Workload
from tests.support.database import fresh_database
from tests.support.pipeline import Pipeline

CORPUS = Path(__file__).parents[1] / "corpus"
SINK = {"type": "file", "path": "out.jsonl", "schemas": True}


@pytest.fixture
def both(tmp_path):
    """Makes a native pipeline and a Debezium one, each with a slot of its own."""
    with ExitStack() as resources:

        def make(database, tables, source=None, **spec):
            for engine in ("native", "debezium"):
                (tmp_path / engine).mkdir()
                pipeline = Pipeline(tmp_path / engine, database, engine)
                resources.enter_context(closing(pipeline))
                yield pipeline.write(tables, source, environment=engine, sink=SINK, **spec)

        yield make


def comparable(event):
    """Without the clock, and the positions that belong to a pipeline's own slot and markers."""
    envelope = event["value"] and event["value"]["payload"]
    if envelope:
        source = envelope["source"]
        assert envelope.pop("ts_ms") >= source["ts_ms"]
        if envelope["op"] != "m":
            assert envelope.pop("ts_us") == envelope.pop("ts_ns") // 1000
        assert json.loads(source.pop("sequence"))[1] == str(source["lsn"])
        if envelope["op"] == "r":
            assert all(source.pop(name) for name in ("ts_ms", "ts_us", "ts_ns", "lsn", "txId"))
    return event


def differences(ours, theirs, path=()):
    if isinstance(ours, dict) and isinstance(theirs, dict) and list(ours) == list(theirs):
        for name in ours:
            yield from differences(ours[name], theirs[name], (*path, name))
    elif path[-1:] == ("fields",):
        by_name = ({each["field"]: each for each in fields} for fields in (ours, theirs))
        yield from differences(*by_name, (*path[:-1], "."))
    elif json.dumps(ours) != json.dumps(theirs):
        yield path, ours, theirs


def compare(pipelines):
    ours, theirs = ([*map(comparable, pipeline.catch_up())] for pipeline in pipelines)
    assert [e["destination"] for e in ours] == [e["destination"] for e in theirs]
    found = [
        (mine["destination"], *difference)
        for mine, other in zip(ours, theirs, strict=True)
        for difference in differences(mine, other)
    ]
    return len(ours), found


@pytest.mark.parametrize(
    ("server", "seed", "decimals"),
    [
        ("oldest_postgres", 1, "bytes"),
        ("newest_postgres", 2, "bytes"),
        ("newest_postgres", 3, "text"),
    ],
)
def test_random_tables_values_and_changes(request, both, server, seed, decimals):
    with fresh_database(request.getfixturevalue(server)) as database, database.connect() as session:
        workload = Workload(Random(seed), session)
        workload.fill(rows=40)
        # After the workload's DDL, each engine would place its snapshot rows at another moment.
        source = {"on_rewrite": "warn"}
        pipelines = list(both(database, "public.*", source, values={"decimals": decimals}))
        count, found = compare(pipelines)
        assert (count, found[:3]) == (160, [])
        workload.load(rows=30)
        workload.change(transactions=200)
        count, found = compare(pipelines)
        assert count > 800
        assert found[:3] == []


def test_the_corpus(both, newest_database):
    database = newest_database
    database.execute((CORPUS / "postgres_setup.sql").read_text())
    columns = {"exclude": ["lab.numbers_special.n10_2", "lab.numbers_special.n_free"]}
    tables = ["lab.*", "Mixed Case.*"]
    pipelines = list(both(database, tables, {"messages": True}, columns=columns))
    _, in_snapshot = compare(pipelines)
    database.execute((CORPUS / "postgres_changes.sql").read_text())
    _, in_stream = compare(pipelines)

    def columns_of(found):
        return {
            f"{destination.rpartition('.')[2]}.{path[5 if path[1] == 'schema' else 3]}"
            for destination, path, _, _ in found
        }

    assert columns_of(in_stream) == {
        *("misc.multi", "misc.comp", "misc.bx"),
        *("numbers.n_negscale", "spatial.svec", "times_special.ttz"),
    }
    assert columns_of(in_snapshot) == columns_of(in_stream)
