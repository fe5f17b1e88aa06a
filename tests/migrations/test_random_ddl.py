"""After any migrations, the mirror equals the source, or the run has stopped and said why."""

import os
import re
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from itertools import count, cycle, islice
from random import Random

import pytest

from rowtailor.capture import pace
from rowtailor.diagnostics import RowtailorError
from tests.migrations.copies import Copy
from tests.migrations.random_ddl import FORMS, SCHEMAS, SETUP, Application
from tests.sinks.table.mirrors import DuckDbMirror, PostgresMirror, SqliteMirror
from tests.support.database import fresh_database
from tests.support.pipeline import ROW

_ROUNDS = 6


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """So that migrations and stops fall into snapshots."""
    monkeypatch.setattr(pace, "MOST_ROWS", 8)


def _try(server, folder, seed, forms, engine="native"):
    """Gives how many migrations the server took, and the error that the run stopped with."""
    random, done = Random(seed), 0
    with ExitStack() as resources:
        database = resources.enter_context(fresh_database(server))
        if seed % 3 == 2:
            mirror = PostgresMirror(resources.enter_context(fresh_database(server)))
        else:  # DuckDB is slow to open, so it has fewer turns.
            mirror = (DuckDbMirror if seed % 9 == 0 else SqliteMirror)(folder / f"{seed}.db")
        source = {"tables": [f"{each}.*" for each in SCHEMAS], "engine": engine}
        connection = resources.enter_context(database.connect())
        connection.execute(SETUP)
        if is_for_all_tables := seed % 4 == 3:
            source["publication"] = "shop"
            connection.execute(
                "CREATE PUBLICATION shop FOR ALL TABLES WITH (publish_via_partition_root)"
            )
        publication = source.get("publication", "rowtailor_shop")
        application = Application(connection, random, publication, is_for_all_tables)
        copy = Copy(folder / str(seed), database, mirror).write(
            source, transforms=[ROW] * (seed % 5 < 2)
        )
        application.write(100)
        copy.catch_up()
        application.history.clear()
        try:
            for _ in range(_ROUNDS):
                is_running = random.random() < 0.5
                application.history.append(f"-- {'running' if is_running else 'stopped'}")
                with copy.running() if is_running else nullcontext():
                    pauses = [0, 0, 0.02, 0.2] if is_running else [0]
                    for form in islice(forms, random.randint(1, 10)):
                        done += application.migrate(
                            form, lambda p=pauses: time.sleep(random.choice(p))
                        )
                copy.catch_up()
                copy.assert_equal(SCHEMAS)
        except BaseException as error:
            error.add_note(f"Seed {seed}:\n" + ";\n".join(application.history))
            if not (isinstance(error, RowtailorError) and "fix:" in str(error)):
                raise
            return done, error
    return done, None


def _stops(server, folder, first_seed, migrations, engine="native"):
    """Every form has its turn before any has a second."""
    forms, stops = cycle(Random(first_seed).sample(FORMS, len(FORMS))), []
    seeds = count(first_seed)
    while migrations > 0:
        done, stop = _try(server, folder, next(seeds), forms, engine)
        stops += [stop] if stop else []
        migrations -= done
    return stops


@pytest.mark.parametrize(("server", "seed"), [("oldest_postgres", 2), ("newest_postgres", 4)])
def test_a_mirror_stays_equal_through_random_migrations(request, tmp_path, server, seed):
    for stop in _stops(request.getfixturevalue(server), tmp_path, seed, migrations=60):
        assert "publication" in str(stop), stop  # Only its owner can mend one that is not ours.


@pytest.mark.proof
@pytest.mark.parametrize("server", ["oldest_postgres", "newest_postgres"])
def test_a_mirror_stays_equal_through_a_thousand_migrations(request, tmp_path, server):
    """Run it with -s to see the stops. SEED, MIGRATIONS and ENGINE choose another run."""
    seed = int(os.environ.get("SEED", 1000 if server == "oldest_postgres" else 2000))
    migrations, engine = int(os.environ.get("MIGRATIONS", 1000)), os.environ.get("ENGINE", "native")
    stops = _stops(request.getfixturevalue(server), tmp_path, seed, migrations, engine)
    causes = Counter(re.sub(r"\b(public|side)\.\w+", "T", str(each)) for each in stops)
    print(f"\n{migrations} migrations ended in {len(stops)} stops.")
    for cause, times in causes.most_common():
        print(f"{times} times: {cause}")
    (tmp_path / "stops.txt").write_text("\n\n".join(f"{e}\n{e.__notes__[0]}" for e in stops))
    assert len(stops) < migrations / 50
