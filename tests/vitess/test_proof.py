"""Capture from a real Vitess of two shards. The first run builds it."""

import json
import threading
from contextlib import closing
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from rowtailor.capture import loop, pace
from rowtailor.diagnostics import RowtailorError
from tests.hiding.search import SECRET, files_with_secret
from tests.sources.harness import Copy, SqlSource
from tests.support.jdk import ensure_jdk
from tests.support.pipeline import Pipeline, wait_until
from tests.support.vitess import KEYSPACE, SHARDS, throwaway_vitess

pytestmark = pytest.mark.proof

TABLES = ("pets", "kinds", "busy", "altered", "added", "people", "killed", "purged", "older")


class VitessSource(SqlSource):
    prefix = KEYSPACE

    def insert(self, table, ids, note="new"):
        rows = ", ".join(f"({each}, 0, '{note}')" for each in ids)
        self.execute(f"INSERT INTO {table} (id, n, note) VALUES {rows}")


@pytest.fixture(scope="module")
def vitess():
    ensure_jdk()
    with throwaway_vitess(TABLES) as vitess:
        yield vitess


@pytest.fixture
def source(vitess):
    return VitessSource(vitess)


@pytest.fixture
def copy(tmp_path, source, monkeypatch):
    monkeypatch.setattr(pace, "MOST_ROWS", 20)
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 1)
    return Copy(tmp_path, source)


def test_two_shards_are_read_in_chunks_and_then_each_change_comes_once(copy, source, vitess):
    source.create("pets", range(60))
    first = copy.write_log("pets").catch_up(should_stop=lambda: len(copy.events) >= 20)
    read = copy.events
    assert 0 < len(first) < 60
    assert sorted(first + copy.catch_up()) == [("r", each) for each in range(60)]
    sources = [each.value["source"] for each in read + copy.events]
    assert {each["shard"] for each in sources} == set(SHARDS)
    assert (sources[0]["snapshot"], sources[-1]["snapshot"]) == ("first", "last")

    source.insert("pets", range(100, 104))
    source.count_up("pets", 1, 1)
    source.delete("pets", 2)
    vitess.mysql.execute("CREATE USER last_in_the_log")
    assert sorted(copy.catch_up()) == [*(("c", n) for n in range(100, 104)), ("d", 2), ("u", 1)]
    assert copy.catch_up() == []
    copy.resnapshot("pets", where="id < 4")
    assert sorted(copy.catch_up()) == [("r", 0), ("r", 1), ("r", 3)]
    with pytest.raises(RowtailorError, match="refuses that condition"):
        copy.resnapshot("pets", where="true) OR (true")


def test_values_and_schemas_are_the_same_in_snapshot_and_stream(copy, source):
    values = {
        "tinyint unsigned": "255",
        "bigint unsigned": str(2**64 - 1),
        "year": "2024",
        "decimal(8,3)": "-1.5",
        "float": "1234567.875",
        "double": "0.1e0",
        "bit(9)": "258",
        "varchar(9)": "'é🦊'",
        "char(3) COLLATE utf8mb4_bin": "'a'",
        "text": "'long'",
        "binary(3)": "X'ff'",
        "blob": "X'00ff'",
        "enum('b','a')": "'a'",
        "set('x','y')": "'x,y'",
        "date": "'2024-02-29'",
        "time(6)": "'-30:01:02.5'",
        "datetime": "'2024-01-02 03:04:05'",
        "datetime(6)": "'2024-01-02 03:04:05.000006'",
        "json": """'{"a": [1, "b"]}'""",
        "timestamp(3) NULL": "'2024-01-02 03:04:05.6'",
        "int": "NULL",
    }
    names = ", ".join(f"c{n}" for n in range(len(values)))
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(values))
    key = "PRIMARY KEY (c7, c12, c10, c17, id)"
    source.execute(f"CREATE TABLE kinds (id int, {columns}, {key})")

    def insert(ids):
        rows = ", ".join(f"({each}, {', '.join(values.values())})" for each in ids)
        source.execute(f"INSERT INTO kinds (id, {names}) VALUES {rows}")

    insert(range(50))
    assert sorted(copy.write_log("kinds").catch_up()) == [("r", each) for each in range(50)]
    read = copy.events[0]
    insert([50])
    copy.catch_up()
    (inserted,) = copy.events
    assert read.value["after"] | {"id": 50} == inserted.value["after"]
    assert (read.table.row, read.table.key) == (inserted.table.row, inserted.table.key)
    assert read.value["after"]["c7"] == "é🦊"
    assert read.value["after"]["c19"] == "2024-01-02T00:04:05.600Z"

    source.execute("ALTER TABLE kinds ADD old varchar(9) CHARSET latin1")
    with pytest.raises(RowtailorError, match=r"garble lab\.kinds\.old"):
        copy.catch_up()


def test_under_writes_no_older_row_follows_a_newer_one(copy, source):
    source.create("busy", range(120))
    random, is_done, new_ids = Random(1), threading.Event(), count(1000)

    def write():
        while not is_done.wait(0.05):
            source.count_up("busy", 0, 120)
            source.delete("busy", random.randrange(120))
            source.insert("busy", [-next(new_ids)])

    writer = threading.Thread(target=write)
    try:
        with copy.write("busy").running():
            writer.start()
            copy.wait_for_snapshots()
            copy.resnapshot("busy")
            copy.wait_for_snapshots()
            is_done.set()
            writer.join()
            copy.wait_until_equal("busy")
    finally:
        is_done.set()
    latest = {}
    for event in copy.events:
        id_, row = event.key["id"], event.value["after"]
        assert event.op != "r" or latest.get(id_, row) == row
        latest[id_] = row


def test_a_mirror_follows_statements_that_send_no_rows(copy, source):
    source.create("altered", range(5))
    copy.write("a*").catch_up()
    source.execute("ALTER TABLE altered ADD INDEX (n), ADD memo text")
    assert copy.catch_up() == []
    source.execute("TRUNCATE altered")
    source.insert("altered", [7, 8])
    source.create("added", [1])
    copy.catch_up()
    copy.assert_equal("altered")
    copy.assert_equal("added")
    source.add_field("altered", "legs", 4)
    copy.catch_up()
    copy.assert_equal("altered", "id", "legs")


def test_a_hidden_column_stays_hidden_through_a_rename(copy, source):
    source.create("people", [0])
    source.insert("people", [1], note=SECRET)
    copy.write("people", columns={"exclude": "lab.people.note"}).catch_up()
    source.rename_field("people", "note", "memo")
    source.count_up("people", 1, 1)
    with pytest.raises(RowtailorError, match="memo"):
        copy.catch_up()
    assert files_with_secret(copy.folder) == []


def test_a_mirror_is_equal_after_kills_of_the_pipeline_and_of_vitess(tmp_path, source, vitess):
    source.create("killed", range(600))
    copy, database = Copy(tmp_path, source), SimpleNamespace(source=vitess.source, name=KEYSPACE)
    with closing(Pipeline(tmp_path, database)) as pipeline:
        sink = {"type": "table", "url": "sqlite:///mirror.db"}
        pipeline.write("killed", {"snapshot_rows_per_second": 100}, sink=sink)
        (table,) = json.loads(pipeline.command("discover").stdout)["tables"]
        assert (table["name"], table["key"]) == ("lab.killed", ["id"])
        process = pipeline.start()
        wait_until(
            lambda: (
                not isinstance(copy.difference("killed"), str)
                and copy.in_mirror("SELECT 1 FROM killed")
            ),
            180,
            0.1,
        )
        process.kill()
        assert copy.difference("killed")
        assert "unproven" not in pipeline.log
        source.execute("DELETE FROM killed WHERE id % 7 = 0")
        source.count_up("killed", 0, 300)

        pipeline.write("killed", sink=sink).start()
        wait_until(lambda: "Streaming from" in pipeline.log, 180)
        vitess.kill()
        wait_until(lambda: "Retrying" in pipeline.log, 120)
        vitess.start(TABLES)
        source.count_up("killed", 200, 600)
        wait_until(lambda: not copy.difference("killed"), 180, 0.5)


def test_it_goes_on_from_the_offset_of_the_first_release(copy, source):
    source.create("older", [1])
    copy.write_log("older", {"snapshot": "never"}).catch_up()
    file = next(copy.folder.glob("state/**/state.json"))
    offsets = {'{"server": "shop"}': json.loads(file.read_text())["source"]["offset"]}
    stored = {"type": "vitess", "offsets": offsets, "is_snapshot_done": False}
    file.write_text(json.dumps({"version": 1, "source": stored}))
    source.insert("older", [2])
    assert copy.catch_up() == [("c", 2)]


def test_a_mirror_is_read_again_after_the_log_is_purged(copy, source, vitess):
    source.create("purged", range(5))
    copy.write("purged").catch_up()
    source.delete("purged", 1)
    vitess.mysql.execute("FLUSH BINARY LOGS")

    def is_purged():
        vitess.mysql.execute(
            f"PURGE BINARY LOGS TO '{vitess.mysql.execute('SHOW BINARY LOGS')[-1][0]}'"
        )
        return len(vitess.mysql.execute("SHOW BINARY LOGS")) == 1

    wait_until(is_purged, 60, 0.5)
    copy.catch_up()
    copy.assert_equal("purged")
