"""Iceberg tables hold the current rows. ClickHouse reads them, since it shares no code with us."""

import json
import resource
import shutil
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from hashlib import sha256
from itertools import count
from random import Random
from unittest.mock import Mock

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFileContent

from rowtailor.analysis.check import check_schemas
from rowtailor.capture import state_store
from rowtailor.capture.state import PipelineState
from rowtailor.connectors.iceberg import upkeep
from rowtailor.connectors.iceberg.sink import IcebergSink
from rowtailor.connectors.iceberg.snapshots import LiveFiles
from rowtailor.connectors.iceberg.staged_files import StateStorage
from rowtailor.connectors.mongodb.documents import to_collection_schema
from rowtailor.diagnostics import Outage, RowtailorError, SpecError
from rowtailor.events.event import Event
from rowtailor.runtime.dead_letters.commands import replay_dead_letters
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from rowtailor.testing.contract import Delivering, MirrorContract, Target
from tests.sinks.table.builtin_types import LONG
from tests.sinks.test_parquet import COLUMNS, Crash
from tests.support.clickhouse import clickhouse
from tests.support.console import url_of
from tests.support.shop import ID, spec_of, table_of


class Lake(Target):
    failure = Outage

    def __init__(self, folder):
        self.folder, self.sink = folder, {"type": "iceberg", "path": str(folder)}

    def catalog(self):
        return closing(SqlCatalog("default", uri=f"sqlite:///{self.folder}/catalog.db"))

    def table(self, name):
        with self.catalog() as catalog:
            return catalog.load_table(("public", name))

    def rows(self, table):
        return self.table(table.name).scan().to_arrow().to_pylist()

    def query(self, name, columns="*"):
        folder = self.table(name).location().removeprefix("file://")
        query = f"SELECT {columns} FROM icebergLocal('{folder}') ORDER BY ALL"
        answer = clickhouse(self.folder, query, "JSONCompact")
        return [tuple(row) for row in json.loads(answer)["data"]]

    @contextmanager
    def away(self):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def target(tmp_path):
    return Lake(tmp_path / "lake")


class TestContract(MirrorContract):
    pass


def test_many_commits_leave_few_files_and_the_right_rows(target, monkeypatch):
    monkeypatch.setattr(upkeep, "MOST_DELETE_FILES", 4)
    monkeypatch.setattr(upkeep, "EXPIRED_AT_ONCE", 2)
    pipeline = Delivering(target.sink | {"keep_snapshots": timedelta(0)})
    items, random = pipeline.table(), Random(1)
    rows = {id_: f"{random.random()}" for id_ in range(3000)}
    batches = [[items.insert(*row) for row in rows.items()]]
    for turn in range(24):
        changed, gone = random.sample(sorted(rows), 2)
        rows[changed] = str(turn)
        del rows[gone]
        batches.append([items.update(changed, str(turn)), *items.delete(gone)])
    pipeline.write(*batches)
    assert target.query("items") == sorted(rows.items())
    table = target.table("items")
    files = [each.data_file for each in LiveFiles(table).entries]
    assert {each.content for each in files} == {
        DataFileContent.DATA,
        DataFileContent.POSITION_DELETES,
    }
    assert len(table.snapshots()) < 5
    assert len(files) <= len(list(target.folder.rglob("*.parquet"))) < 22


def test_another_writers_compaction_between_reading_and_committing_corrupts_nothing(
    target, monkeypatch
):
    pipeline = Delivering(target.sink)
    items, commit = pipeline.table(), LiveFiles.commit
    pipeline.write([items.insert(1, "a"), items.insert(2, "b")], [items.update(1, "c")])

    def commit_after_a_compaction(*arguments):
        monkeypatch.undo()
        with target.catalog() as catalog:
            table = catalog.load_table("public.items")
            table.overwrite(table.scan().to_arrow().sort_by([("id", "descending")]))
        commit(*arguments)

    monkeypatch.setattr(LiveFiles, "commit", commit_after_a_compaction)
    pipeline.write([items.update(2, "d")])
    assert target.query("items") == [(1, "c"), (2, "d")]


def test_a_table_of_another_pipeline_is_not_written(target):
    first, second = Delivering(target.sink), Delivering(target.sink)
    first.write([first.table().insert(1, "a")])
    with pytest.raises(SpecError, match=f"belongs to the pipeline {first.name}"):
        second.write([second.table().truncate()])
    assert target.query("items") == [(1, "a")]


def test_the_removal_of_a_staged_file_is_durable(tmp_path, monkeypatch):
    (tmp_path / "iceberg").mkdir()
    (tmp_path / "iceberg/applied.staged").touch()
    synced = []
    monkeypatch.setattr(state_store, "sync_folder", lambda at: synced.append([*at.iterdir()]))
    StateStorage(PipelineState(tmp_path)).delete("applied.staged")
    assert synced == [[]]


@pytest.fixture
def run(tmp_path, database, target):
    def run(*statements, **rest):
        for each in statements:
            database.execute(each.encode())
        source = {**database.source, "tables": "public.*"}
        spec = {"name": "shop", "source": source, "sink": target.sink, **rest}
        run_pipeline(parse_spec(json.dumps(spec), folder=tmp_path), until_caught_up=True)

    return run


def test_values_are_exact(run, target):
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(COLUMNS))
    literals, _, expected = zip(*COLUMNS.values(), strict=True)
    run(f"CREATE TABLE t (id uuid, {columns}, PRIMARY KEY (id, c11))")
    run(f"INSERT INTO t VALUES (gen_random_uuid(), {', '.join(literals)})")
    run("UPDATE t SET c0 = c0")
    (row,) = target.table("t").scan().to_arrow().to_pylist()
    assert list(row.values())[1:] == list(expected)


def test_an_unchanged_large_value_keeps_its_stored_value(run, target, database):
    rows = f"SELECT n, 0, n || '{LONG}' FROM generate_series(1, 4) n"
    run(f"CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t {rows}")
    run(
        "UPDATE t SET n = 1; UPDATE t SET n = 2 WHERE id = 1; UPDATE t SET id = 5 WHERE id = 2",
        f"UPDATE t SET body = 'x{LONG}' WHERE id = 3; UPDATE t SET id = 2 WHERE id = 3",
        "UPDATE t SET n = 3 WHERE id IN (2, 5)",
    )
    assert target.query("t") == database.execute("SELECT * FROM t ORDER BY id")
    assert len(target.table("t").snapshots()) == 2


def test_a_row_that_leaves_a_filter_goes_and_comes_back_whole(run, target):
    keep = {"transforms": [{"type": "Keep", "when": "{{ record.n == 0 }}"}]}
    table = "CREATE TABLE t (id int PRIMARY KEY, n int, b text)"
    run(table, f"INSERT INTO t VALUES (1, 0, '{LONG}')", **keep)
    run("UPDATE t SET n = 1", **keep)
    assert target.table("t").scan().to_arrow().num_rows == 0
    run("UPDATE t SET n = 0", **keep)
    run(**keep)
    assert target.query("t") == [(1, 0, LONG)]


def test_a_step_that_changes_a_field_of_the_key_loses_no_row(run, target):
    lowered = {"path": ["id"], "value": "{{ record.id | lower }}"}
    steps = {"transforms": [{"type": "Shape"}, {"type": "AddFields", "fields": [lowered]}]}
    run("CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('A'), ('B')", **steps)
    run("DELETE FROM t WHERE id = 'A'", **steps)
    assert target.query("t") == [("B",), ("a",)]


def test_check_says_when_updates_would_add_rows(target):
    keep = {"type": "Keep", "operations": ["insert", "update"]}
    found = check_schemas(
        spec_of(sink=target.sink, transforms=[keep]), [table_of({"n": ID}, key=())]
    )
    assert any("an update adds a row" in each.message for each in found)


def test_a_table_without_a_key_keeps_its_duplicates(run, target):
    run("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL")
    run("INSERT INTO t VALUES (1), (1), (1), (2), (NULL)")
    one = "ctid = (SELECT min(ctid) FROM t WHERE n = 1)"
    run(f"DELETE FROM t WHERE {one} OR n IS NULL", f"UPDATE t SET n = 2 WHERE {one}")
    assert target.query("t") == [(1,), (2,), (2,)]


def test_mongodb_s_ids_of_different_types_stay_apart(target):
    pipeline, pets = Delivering(target.sink), to_collection_schema("shop", "public.pets")
    keys = [{"_id": each} for each in (1, "1", '"1"', "a")]
    values = [{"before": None, "after": key, "source": {}, "op": "c"} for key in keys]
    pairs = zip(keys, values, strict=True)
    with pipeline.open() as sink:
        sink.write([Event(pets.destination, key, value, None, "c", pets) for key, value in pairs])
    ids = target.table("pets").scan().to_arrow()["_id"].to_pylist()
    assert sorted(ids) == sorted(["1", '"1"', r'"\"1\""', "a"])


def test_a_truncate_in_the_row_shape_adds_no_column(target):
    pipeline = Delivering(target.sink, [{"type": "Shape", "as": "row"}])
    items = pipeline.table()
    pipeline.write([items.insert(1, "a"), items.truncate(), items.insert(2, "b")])
    assert target.rows(items) == [{"id": 2, "label": "b"}]


def test_columns_follow_by_field_id(run, target):
    run("""CREATE TABLE t (id int PRIMARY KEY, a text, b text, memo text, price numeric(4, 1));
        INSERT INTO t VALUES (1, 'a', 'b', 'old', 1.5)""")
    run(
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
        "ALTER TABLE t DROP memo, ADD memo text, ALTER price TYPE numeric(9, 1)",
        "INSERT INTO t (id, a, memo, price) VALUES (2, 'new', 'new', 12345678.5)",
    )
    fields = {each.name: each.field_id for each in target.table("t").schema().fields}
    assert fields == {"id": 1, "b": 2, "a": 3, "memo_dropped_1": 4, "price": 5, "memo": 6}
    rows = [(1, "b", "a", None, 1.5), (2, "new", None, "new", 12345678.5)]
    assert target.query("t", "id, a, b, memo, price") == rows

    run("ALTER TABLE t ALTER id TYPE bigint, ALTER price TYPE text, ADD tier int DEFAULT 7")
    run("DELETE FROM t WHERE id = 2")
    assert target.query("t", "id, price, tier") == [(1, "1.5", 7)]


def test_it_is_filled_again_after_a_new_mask_a_lost_partition_or_a_drop(run, target):
    run("""CREATE TABLE t (id int PRIMARY KEY, email text) PARTITION BY RANGE (id);
        CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20);
        INSERT INTO t VALUES (1, 'kim@example.com'), (11, 'lee@example.com')""")
    hiding = {"columns": {"exclude": "public.t.email"}}
    run(**hiding)
    assert target.query("t") == [(1, None), (11, None)]
    run("DROP TABLE b", **hiding)
    run(**hiding)
    assert target.query("t") == [(1, None)]
    with target.catalog() as catalog:
        catalog.drop_table("public.t")
    run(**hiding)
    assert target.table("t").scan().to_arrow().to_pylist() == [{"id": 1}]


def test_a_new_salt_has_the_table_read_again_or_else_a_warning(run, target, monkeypatch, caplog):
    hashing = {"columns": {"mask": {"public.t.email": "hash"}, "salt": {"env": "SALT"}}}
    monkeypatch.setenv("SALT", "old")
    run("CREATE TABLE t (email text PRIMARY KEY); INSERT INTO t VALUES ('kim')", **hashing)
    monkeypatch.setenv("SALT", "new")
    run(**hashing)
    assert target.query("t") == [(sha256(b"newkim").hexdigest(),)]
    assert "before the spec changed" not in caplog.text
    run(transforms=[{"type": "Keep", "operations": ["snapshot", "insert"]}], **hashing)
    assert "before the spec changed" in caplog.text


def test_a_change_of_config_reaches_the_older_rows(run, target):
    adding = {"type": "AddFields", "fields": [{"path": ["zone"], "value": "z{{ config.zone }}"}]}
    steps = [{"type": "Shape", "as": "row"}, adding]
    run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    for zone in (1, 2):
        run(transforms=steps, config={"zone": zone})
    assert target.query("t") == [(1, "z2")]


def test_an_archive_does_not_go_on_with_values_that_are_now_hidden(run):
    archive = {"transforms": [{"type": "Keep", "operations": ["snapshot", "insert", "update"]}]}
    run("CREATE TABLE t (id int PRIMARY KEY, ssn text); INSERT INTO t VALUES (1, 'a')", **archive)
    with pytest.raises(SpecError, match="now hides"):
        run(columns={"exclude": "public.t.ssn"}, **archive)


def test_a_login_goes_to_no_catalog_in_plain_text():
    with pytest.raises(SpecError, match="plain text"):
        Delivering({"type": "iceberg", "catalog": {"uri": "http://catalog.example", "token": "t"}})


@pytest.mark.parametrize("has_disk", [True, False])
def test_a_crash_at_any_write_applies_each_change_once(
    run, target, database, monkeypatch, tmp_path, has_disk
):
    run = run if has_disk else partial(run, state={"url": url_of(database)})
    run("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL")
    calls_left = [0]

    def crashing(method):
        def call(*arguments):
            calls_left[0] -= 1
            if calls_left[0] == -1:
                raise Crash
            return method(*arguments)

        return call

    for owner, name in ((StateStorage, "delete"), (IcebergSink, "_apply"), (PipelineState, "save")):
        monkeypatch.setattr(owner, name, crashing(getattr(owner, name)))
    for turn in count():
        calls_left[0] = turn
        try:
            run(f"INSERT INTO t VALUES ({turn})")
            break
        except Crash:
            run()
    assert turn >= 3
    assert (tmp_path / ".rowtailor").exists() == has_disk
    assert target.query("t") == [(n,) for n in range(turn + 1)]


@pytest.mark.parametrize("has_staged", [False, True])
def test_a_restored_table_is_filled_again(run, target, tmp_path, monkeypatch, has_staged):
    run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    shutil.copytree(target.folder, tmp_path / "backup")
    run("UPDATE t SET id = 2")
    if has_staged:
        leave_staged(monkeypatch, partial(run, "INSERT INTO t VALUES (3)"))
    shutil.rmtree(target.folder)
    (tmp_path / "backup").rename(target.folder)
    run()
    assert target.query("t") == [(2,), (3,)][: 1 + has_staged]


def leave_staged(monkeypatch, run):
    """The run stores its position, and crashes before it commits."""
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(IcebergSink, "_apply", Mock(side_effect=Crash))
        run()


def test_a_replay_keeps_the_types_and_what_the_last_run_left_staged(
    run, target, database, tmp_path, monkeypatch
):
    rest = {"on_error": "dead_letter", "values": {"decimals": "text"}}
    run("CREATE TABLE t (id int PRIMARY KEY, n numeric(5, 2)); INSERT INTO t VALUES (1, 1)", **rest)
    run("INSERT INTO t VALUES (2, 'NaN')", **rest)
    leave_staged(monkeypatch, partial(run, "INSERT INTO t VALUES (3, 3)", **rest))
    source = {**database.source, "tables": "public.*"}
    spec = {"name": "shop", "source": source, "sink": target.sink, **rest}
    outcome = replay_dead_letters(parse_spec(json.dumps(spec), folder=tmp_path), None, None)
    assert len(outcome.failed) == 1
    assert target.query("t") == [(1, 1), (3, 3)]


def test_a_copy_of_the_folder_does_not_write_to_the_original(run, target, tmp_path):
    run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    shutil.copytree(target.folder, tmp_path / "copy")
    with pytest.raises(RowtailorError, match="was copied or moved"):
        run("DELETE FROM t", sink={"type": "iceberg", "path": "copy"})
    assert target.query("t") == [(1,)]
    (tmp_path / "link").symlink_to(target.folder)
    run(sink={"type": "iceberg", "path": "link"})
    assert target.query("t") == []


@pytest.mark.parametrize("name", ["a#1", "a?b"])
def test_a_path_that_a_url_cannot_hold_is_refused(tmp_path, name):
    with pytest.raises(RowtailorError, match="names its files by URL"):
        Delivering({"type": "iceberg", "path": str(tmp_path / name)}).write([])
    assert not list(tmp_path.iterdir())
