"""What large values and refused rows cost, counted in bytes and in transactions."""

import subprocess
import sys

import pytest

from rowtailor.connectors.mirror import key_changes, recent_rows
from rowtailor.connectors.mirror.database import Database
from tests.sinks.table.events import Table
from tests.support.database import fresh_database
from tests.support.pipeline import ROWTAILOR, Pipeline
from tests.support.saved import INT, TEXT, UNAVAILABLE


def peak_mib_of_a_run(pipeline):
    """A small process starts it, since a child's peak begins at the size of its parent."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, ROWTAILOR, "run", pipeline.file, "--until-caught-up"]
    return int(subprocess.check_output(command)) / 1024


# DuckDB's own buffers hold many times this much, even for plain inserts of these rows.
@pytest.mark.extended
@pytest.mark.parametrize("target", ["sqlite", "postgresql", "mysql"], indirect=True)
def test_new_keys_for_rows_with_large_values_take_little_memory(target, postgres, tmp_path):
    with fresh_database(postgres) as source:
        source.execute("""
            CREATE TABLE items (id int PRIMARY KEY, essay text);
            INSERT INTO items SELECT n, repeat(md5(n::text), 156250) FROM generate_series(1, 14) n
        """)
        pipeline = Pipeline(tmp_path, source).write(sink=target.sink)
        pipeline.catch_up()
        source.execute("UPDATE items SET id = id + 100000")
        assert peak_mib_of_a_run(pipeline) < 200
        digests = "SELECT id, length(essay) AS size, substr(essay, 1, 32) AS head FROM items"
        found = [tuple(row.values()) for row in target.query(f"{digests} ORDER BY id")]
        assert found == source.execute(f"{digests} ORDER BY id")


def test_a_refused_row_costs_about_one_transaction(saved, monkeypatch):
    transaction, started = Database.transaction, []

    def counted(self, **options):
        started.append(options)
        return transaction(self, **options)

    monkeypatch.setattr(Database, "transaction", counted)
    items = Table(stars=INT)
    saved.target.query("CREATE TABLE items (id int PRIMARY KEY, stars int CHECK (stars > 0))")
    saved.sections["on_error"] = "dead_letter"
    mirror = saved.run([items.insert(id_, 0) for id_ in range(200)], items.insert(200, 5))
    assert mirror.tuples() == [(200, 5)]
    assert 200 < len(started) < 300


def test_key_changes_are_written_in_parts_of_bounded_size(saved, monkeypatch):
    fetch, sizes = Database.fetch, []

    def measured(self, *arguments):
        rows = fetch(self, *arguments)
        sizes.append(len(str(rows)))
        return rows

    monkeypatch.setattr(Database, "fetch", measured)
    monkeypatch.setattr(key_changes, "MOST_BYTES_READ", 10_000)
    monkeypatch.setattr(recent_rows, "_LARGEST_ROW", 500)
    items, essays = Table(essay=TEXT), {id_: f"{id_:02}" * 1000 for id_ in range(12)}
    saved.run([items.insert(*row) for row in essays.items()])
    saved.run(*(items.move(id_, id_ + 100, UNAVAILABLE) for id_ in essays))
    assert saved.run_again().tuples() == [(id_ + 100, essay) for id_, essay in essays.items()]
    assert 2000 < max(sizes) < 10_000
