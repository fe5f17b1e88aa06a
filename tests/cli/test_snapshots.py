"""`resnapshot` and `status`, with snapshots from PostgreSQL into a mirror."""

import json
from contextlib import closing

import pytest

from tests.sinks.table.mirrors import SqliteMirror
from tests.support.pipeline import Pipeline, wait_until

pytestmark = pytest.mark.extended


@pytest.fixture
def mirror(tmp_path):
    return SqliteMirror(tmp_path / "mirror.db")


@pytest.fixture
def pipeline(tmp_path, database, mirror):
    with closing(Pipeline(tmp_path, database).write(sink=mirror.sink)) as pipeline:
        yield pipeline


def test_where_sends_some_rows_of_several_tables_and_removes_none(pipeline, database, mirror):
    for table in ("items", "notes"):
        database.execute(f"""
            CREATE TABLE {table} (id int PRIMARY KEY, label text);
            INSERT INTO {table} VALUES (1, 'true'), (2, 'true')
        """)
    database.execute("CREATE TABLE tags (name text PRIMARY KEY)")
    pipeline.catch_up()
    for table in ("items", "notes"):
        mirror.query(f"UPDATE {table} SET label = 'wrong'")
        mirror.query(f"INSERT INTO {table} VALUES (3, 'gone')")

    for arguments, cause in (
        (["items", "tags", "--where", "id = 1"], "public.tags"),
        (["items", "nots"], "nots"),
        (["items", "--where", " "], "empty"),
        (["items", "--state-dir", str(pipeline.file.parent / "typo")], "--state-dir"),
    ):
        refused = pipeline.command("resnapshot", *arguments)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr
    assert pipeline.command("resnapshot", "items", "no*", "--where", "id > 1").returncode == 0
    pipeline.catch_up()
    assert mirror.tuples() == mirror.tuples("notes") == [(1, "wrong"), (2, "true"), (3, "gone")]


def test_a_killed_snapshot_shows_in_status_and_ends_in_the_next_run(pipeline, database, mirror):
    def snapshot():
        return json.loads(pipeline.command("status", "--json").stdout)["snapshot"]

    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY);
        INSERT INTO items SELECT generate_series(1, 10000); ANALYZE items
    """)
    pipeline.catch_up()
    assert snapshot() is None
    mirror.query("INSERT INTO items VALUES (0), (10001)")
    assert pipeline.command("resnapshot", "items").returncode == 0
    run = pipeline.write(source={"snapshot_rows_per_second": 100}, sink=mirror.sink).start()
    wait_until(lambda: (snapshot() or {}).get("seconds_left"))
    run.kill()
    run.wait()

    stopped = snapshot()
    rows = stopped["rows"]
    assert 0 < rows < stopped["estimated_rows"] == 10_000
    assert stopped["tables"] == [{"table": "public.items", "rows": rows, "estimated_rows": 10_000}]
    assert f"public.items: {rows:,} of about 10,000 rows" in pipeline.command("status").stdout
    database.execute("DELETE FROM items WHERE id IN (1, 10000)")
    pipeline.write(sink=mirror.sink).catch_up()
    assert mirror.tuples() == [(id_,) for id_ in range(2, 10_000)]
    assert snapshot() is None
