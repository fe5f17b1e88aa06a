"""What every source that has a server promises.

To add one, give it a class with the methods of `SqlSource`, and a line in `source` below.
"""

import json
import threading
from contextlib import ExitStack
from itertools import count
from random import Random

import pytest

from rowtailor.capture import loop, pace
from rowtailor.diagnostics import RowtailorError
from tests.hiding.search import SECRET, files_with_secret
from tests.sources.harness import Copy, MongoDbSource, MySqlSource, SqlSource
from tests.support.mongodb import mongodb, mongodb_database  # noqa: F401
from tests.support.mysql import fresh_mysql_database

_CHUNK_ROWS = 20


@pytest.fixture(
    params=[
        "postgres",
        pytest.param("mongodb", marks=pytest.mark.extended),
        *(pytest.param(each, marks=pytest.mark.extended) for each in ("mysql-9", "mariadb")),
        *(pytest.param(each, marks=pytest.mark.proof) for each in ("mysql-8.0", "mysql-8.4")),
    ]
)
def source(request):
    with ExitStack() as resources:
        if request.param == "postgres":
            yield SqlSource(request.getfixturevalue("database"))
        elif request.param == "mongodb":
            yield MongoDbSource(request.getfixturevalue("mongodb_database"))
        else:
            server = request.getfixturevalue("mysql_of_version")(request.param.split("-")[-1])
            yield MySqlSource(resources.enter_context(fresh_mysql_database(server)))


@pytest.fixture
def copy(tmp_path, source, monkeypatch):
    monkeypatch.setattr(pace, "MOST_ROWS", _CHUNK_ROWS)
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.2)
    return Copy(tmp_path, source)


def test_a_snapshot_and_then_each_change_come_once(copy, source):
    source.create("pets", [1, 2])
    source.create("toys")
    assert copy.write_log().catch_up() == [("r", 1), ("r", 2)]
    assert [each.value["source"]["snapshot"] for each in copy.events] == ["first", "last"]
    assert copy.catch_up() == []
    source.insert("pets", [3])
    source.count_up("pets", 1, 1)
    source.move("pets", 2, 4)
    source.delete("pets", 3)
    assert copy.catch_up() == [("c", 3), ("u", 1), ("d", 2), ("c", 4), ("d", 3)]
    assert copy.catch_up() == []


def test_without_a_snapshot_it_starts_from_now(copy, source):
    source.create("pets", [1])
    assert copy.write_log(source={"snapshot": "never"}).catch_up() == []
    source.insert("pets", [2])
    assert copy.catch_up() == [("c", 2)]


def test_a_snapshot_alone_is_taken_once_and_again_on_request(copy, source):
    source.create("pets", [1])
    assert copy.write(source={"snapshot": "only"}).catch_up() == [("r", 1)]
    source.move("pets", 1, 2)
    assert copy.catch_up() == []
    assert copy.verify() == {"pets": (1, 1, 0, 0)}
    copy.resnapshot("pets")
    assert copy.catch_up() == [("r", 2)]
    copy.assert_equal("pets")


def test_a_stopped_snapshot_goes_on_after_its_last_chunk(copy, source):
    source.create("pets", range(100))
    first = copy.catch_up(should_stop=lambda: len(copy.events) >= 2 * _CHUNK_ROWS)
    assert 0 < len(first) < 100
    assert sorted(first + copy.catch_up()) == [("r", each) for each in range(100)]
    copy.resnapshot("pets", where=source.id_below(30))
    assert copy.catch_up() == [("r", each) for each in range(30)]
    with pytest.raises(RowtailorError, match="refuses that condition"):
        copy.resnapshot("pets", where="true) OR (true")
    copy.assert_equal("pets")


def test_under_writes_no_older_row_follows_a_newer_one(copy, source):
    source.create("pets", range(300))
    source.create("pulse", [1])
    random, is_done, new_ids = Random(1), threading.Event(), count(1000)

    def write():
        while not is_done.is_set():
            read = [each.key[source.key] for each in copy.events[-_CHUNK_ROWS:] if each.op == "r"]
            low = max(read, default=0) % 300
            source.count_up("pets", low, low + 3 * _CHUNK_ROWS)
            source.move("pets", low + random.randrange(60), random.choice((1, -1)) * next(new_ids))
            source.delete("pets", low + random.randrange(200))

    writer = threading.Thread(target=write)
    copy.events = []
    writer.start()
    try:
        with copy.running():
            for _ in range(2):
                copy.wait_for_snapshots()
                copy.resnapshot("pets")
            copy.wait_for_snapshots()
            assert not any(any(each[:3]) for each in copy.verify().values())
            is_done.set()
            writer.join()
            copy.wait_until_equal("pets")
    finally:
        is_done.set()
        writer.join()
    latest = {}
    for event in (each for each in copy.events if each.table.name.endswith("pets")):
        id_, row = event.key[source.key], event.value["after"]
        assert event.op != "r" or latest.get(id_, row) == row
        latest[id_] = row


def test_verify_finds_each_kind_of_difference_and_repairs_it(copy, source):
    source.create("pets", range(50))
    copy.catch_up()
    assert copy.verify() == {}
    copy.in_mirror("DELETE FROM pets WHERE id IN (1, 2)")
    copy.in_mirror(f"INSERT INTO pets ({source.key}, n, note) VALUES (70, 0, 'stray')")
    copy.in_mirror("UPDATE pets SET note = 'wrong' WHERE id BETWEEN 3 AND 5")
    source.count_up("pets", 9, 9)
    assert copy.verify(repairs=True) == {"pets": (2, 1, 3, 1)}
    assert sorted(copy.catch_up()) == [*(("r", each) for each in range(1, 6)), ("u", 9)]
    copy.assert_equal("pets")


def test_a_mirror_that_was_restored_or_emptied_is_filled_again(copy, source):
    source.create("pets", range(3))
    copy.catch_up()
    backup = copy.file.read_bytes()
    source.delete("pets", 1)
    copy.catch_up()
    copy.file.write_bytes(backup)
    copy.catch_up()
    copy.assert_equal("pets")
    copy.in_mirror("DELETE FROM pets")
    copy.catch_up()
    copy.assert_equal("pets")


def test_new_tables_and_fields_reach_a_running_mirror(copy, source):
    source.create("pets", range(3))
    with copy.running():
        copy.wait_until_equal("pets")
        source.create("toys", [7])
        source.add_field("pets", "legs", 4)
        source.rename_field("pets", "note", "memo")
        copy.wait_until_equal("toys")
        copy.wait_until_equal("pets", "id", "legs", "memo")


def test_a_hidden_field_stays_hidden_through_a_rename(copy, source):
    source.create("people")
    source.insert("people", [1], note=SECRET)
    copy.write(columns={"exclude": f"{source.prefix}.people.note"}).catch_up()
    source.rename_field("people", "note", "memo")
    source.count_up("people", 1, 1)
    copy.resnapshot("people")
    with pytest.raises(RowtailorError, match="memo"):
        copy.catch_up()
    # Older documents keep the field's old name.
    names = ["memo", "note"] if isinstance(source, MongoDbSource) else ["memo"]
    copy.write(columns={"exclude": [f"{source.prefix}.people.{n}" for n in names]}).catch_up()
    copy.assert_equal("people", "id", "n")
    assert copy.verify() == {}
    assert SECRET not in json.dumps([each.value for each in copy.events])
    assert files_with_secret(copy.folder) == []
