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
from rowtailor.verify import vitess as verify_vitess
from tests.hiding.search import SECRET, files_with_secret
from tests.sources.harness import Copy, SqlSource
from tests.support.jdk import ensure_jdk
from tests.support.pipeline import Pipeline, wait_until
from tests.support.vitess import KEYSPACE, SHARDS, throwaway_vitess

pytestmark = pytest.mark.proof

TABLES = (
    *("pets", "kinds", "busy", "altered", "added", "people", "killed", "purged", "older"),
    *("wrong", "moved", "owners", "toys", "lagging", "growing", "loose", "large", "logins"),
)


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

    mirror = Copy(copy.folder / "mirror", source)
    mirror.folder.mkdir()
    mirror.write("kinds").catch_up()
    mirror.in_mirror("UPDATE kinds SET c0 = 1 WHERE id IN (1, 2)")
    source.execute("UPDATE kinds SET c0 = 2 WHERE id = 2")
    assert mirror.verify(repairs=True) == {"kinds": (0, 0, 1, 1)}
    assert sorted(mirror.catch_up()) == [("r", 1), ("u", 2)]
    assert mirror.verify() == {}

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
            assert copy.verify().get("busy", (0, 0, 0))[:3] == (0, 0, 0)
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


def test_verify_finds_each_kind_of_difference_and_repairs_only_those_rows(
    copy, source, monkeypatch
):
    monkeypatch.setattr(verify_vitess, "_MOST_ROWS", 7)
    source.create("wrong", range(60))
    copy.write("wrong").catch_up()
    assert copy.verify() == {}
    copy.in_mirror("DELETE FROM wrong WHERE id < 25")
    copy.in_mirror("UPDATE wrong SET note = 'bad' WHERE id = 30")
    copy.in_mirror("INSERT INTO wrong (id) VALUES (100), (101)")
    assert copy.verify(repairs=True) == {"wrong": (25, 2, 1, 0)}
    assert sorted(copy.catch_up()) == [("r", each) for each in (*range(25), 30)]
    copy.assert_equal("wrong")


def test_verify_takes_no_change_on_its_way_for_a_difference(copy, source, vitess):
    source.create("lagging", range(5))
    copy.write("lagging").catch_up()
    source.insert("lagging", [7])
    source.count_up("lagging", 1, 1)
    source.delete("lagging", 2)
    copy.in_mirror("DELETE FROM lagging WHERE id = 3")
    vitess.mysql.execute("CREATE USER after_the_changes")
    assert copy.verify() == {"lagging": (1, 0, 0, 3)}
    source.execute("TRUNCATE lagging")
    assert copy.verify() == {"lagging": (0, 0, 0, 4)}


def test_verify_mends_a_key_that_moved_and_a_cascade(copy, source, vitess):
    source.create("moved", [2])
    source.create("owners", [1])
    cascade = "FOREIGN KEY (id) REFERENCES owners (id) ON DELETE CASCADE"
    source.execute(f"CREATE TABLE toys (id int PRIMARY KEY, n int, note text, {cascade})")
    source.insert("toys", [1])
    old, new = SHARDS
    vitess.execute("INSERT INTO moved VALUES (1, 0, 'old')", shard=old)
    copy.write("moved toys").catch_up()
    vitess.execute("INSERT INTO moved VALUES (1, 0, 'new')", shard=new)
    copy.catch_up()
    vitess.execute("DELETE FROM moved WHERE id = 1", shard=old)
    source.delete("owners", 1)
    copy.catch_up()
    assert copy.verify(repairs=True) == {"moved": (1, 0, 0, 0), "toys": (0, 1, 0, 0)}
    with copy.running():
        copy.wait_until_equal("moved")
        copy.wait_until_equal("toys")


def test_a_snapshot_ends_though_inserts_outpace_it(copy, source):
    source.create("growing", range(90))
    starts, done = count(1000, 100), []

    def insert_more():
        """Each turn gives each shard more rows than a chunk has."""
        source.insert("growing", range(start := next(starts), start + 100))

    def on_delivered(batch):
        done.extend(each for each in batch.snapshot_progress if each.is_done)
        if not done and any(each.op == "r" for each in batch.events):
            assert sum(each.op == "r" for each in copy.events) < 1000
            insert_more()

    copy.events = []
    copy.write("growing")._run(on_delivered, until_caught_up=True)
    assert done
    copy.catch_up()
    copy.assert_equal("growing")


def test_the_advice_after_a_truncate_works_for_a_table_without_a_key(copy, source):
    source.execute("CREATE TABLE loose (id int NOT NULL, n int, note text)")
    copy.write("loose", {"snapshot": "never"}).catch_up()
    source.insert("loose", [1])
    copy.catch_up()
    with pytest.raises(RowtailorError, match="no primary key"):
        copy.verify()
    source.execute("TRUNCATE loose")
    source.insert("loose", [2])
    with pytest.raises(RowtailorError, match=r"Give it a primary key.*resnapshot"):
        copy.catch_up()
    with pytest.raises(RowtailorError, match="no primary key"):
        copy.resnapshot("loose")
    source.execute("ALTER TABLE loose ADD PRIMARY KEY (id)")
    copy.resnapshot("loose")
    copy.catch_up()
    copy.assert_equal("loose")


@pytest.mark.parametrize("most_bytes", [100_000, 2**30], ids=["client", "vtgate"])
def test_a_row_that_is_too_large_for_grpc_stops_the_run(copy, source, vitess, most_bytes):
    source.execute("CREATE TABLE IF NOT EXISTS large (id int PRIMARY KEY, note longtext)")
    size = min(2 * most_bytes, 20 << 20)
    table = f"`vt_{KEYSPACE}_{SHARDS[0]}`.large"
    vitess.mysql.execute(f"REPLACE INTO {table} VALUES (1, REPEAT('x', {size}))")
    advanced = {"vitess.grpc.max_inbound_message_size": str(most_bytes)}
    with pytest.raises(RowtailorError, match="larger than a gRPC message"):
        copy.write("large", {"advanced": advanced}).catch_up()


def test_a_hidden_column_stays_hidden_through_a_rename(copy, source):
    source.create("people", [0])
    source.insert("people", [1], note=SECRET)
    copy.write("people", columns={"exclude": "lab.people.note"}).catch_up()
    source.rename_field("people", "note", "memo")
    source.count_up("people", 1, 1)
    with pytest.raises(RowtailorError, match="memo"):
        copy.catch_up()
    assert files_with_secret(copy.folder) == []


def test_a_repair_stores_no_hidden_primary_key(copy, source):
    source.execute("CREATE TABLE logins (id int UNIQUE NOT NULL, n int, note char(40) PRIMARY KEY)")
    source.insert("logins", [1], note=SECRET)
    columns, keys = {"exclude": "lab.logins.note"}, {"lab.logins": ["id"]}
    with pytest.raises(RowtailorError, match="Give `columns` a `salt`"):
        copy.write("logins", columns=columns, keys=keys).catch_up()
    copy.write("logins", columns=columns | {"salt": "s" * 32}, keys=keys).catch_up()
    copy.in_mirror("DELETE FROM logins")
    assert copy.verify(repairs=True) == {"logins": (1, 0, 0, 0)}
    (request,) = copy.folder.glob("state/**/resnapshot/*.json")
    assert SECRET.encode().hex() not in request.read_text().lower()
    copy.catch_up()
    copy.assert_equal("logins", "id", "n")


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
