"""A mirror is equal again, or the run stops and says how to go on."""

import json
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace
from uuid import UUID

import dns.name
import dns.resolver
import pytest
from bson import Binary, Decimal128, Int64, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS

from rowtailor.capture import loop, pace
from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.load import validate_spec
from tests.sources.harness import Copy, MongoDbSource
from tests.support.jdk import ensure_jdk
from tests.support.mongodb import MongoDbDatabase, throwaway_mongodb, throwaway_replica_set
from tests.support.pipeline import wait_until

pytestmark = pytest.mark.extended


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    ensure_jdk()
    monkeypatch.setattr(pace, "MOST_ROWS", 3)
    monkeypatch.setattr(loop, "POLL_INTERVAL_S", 0.2)


@pytest.fixture
def source(db):
    return MongoDbSource(db)


@pytest.fixture
def copy(tmp_path, source):
    return Copy(tmp_path, source)


def test_ids_of_every_type_are_read_once_and_spelled_as_in_the_stream(copy, db):
    ids = [
        *(None, -1.5, 2, Decimal128("7.25"), Int64(2**62), "", "$x", "é", {"a": 1, "b": [2]}),
        *(b"\xff", Binary.from_uuid(UUID(int=1)), ObjectId(), False),
        *(DatetimeMS(-(2**60)), datetime(2020, 1, 1, tzinfo=UTC), Timestamp(5, 1)),
    ]
    documents = [{"_id": each, "same": [each], "like": Regex("a", "i")} for each in ids]
    db.db.pets.insert_many(documents)
    copy.write_log().catch_up(should_stop=lambda: len(copy.events) >= 6)
    read = copy.events
    assert len(read) < len(ids)
    copy.catch_up()
    read += copy.events
    db.db.pets.delete_many({})
    db.db.pets.insert_many(documents)
    copy.catch_up()
    inserted = [each for each in copy.events if each.op == "c"]
    assert len(read) == len(ids)
    assert [(e.key, e.value["after"]) for e in read] == [
        (e.key, e.value["after"]) for e in inserted
    ]


def test_a_chunk_is_found_through_the_index_and_ends_with_the_reply(copy, db):
    db.db.pets.insert_many(
        {"_id": each, "story": "x" * 6_000_000 * (each < 3)} for each in range(30)
    )
    db.db.command("profile", 2)
    assert copy.write_log("pets").catch_up() == [("r", each) for each in range(30)]
    reads = list(db.db.system.profile.find({"command.find": "pets"}))
    assert 0 < max(each["keysExamined"] for each in reads) <= 5


def test_a_mirror_follows_rules_and_verify_looks_through_them(copy, source):
    def write(town):
        rules = [{"column": "home.town", "is": town}]
        return copy.write(transforms=[{"type": "Keep", "rules": rules}])

    def mirrored():
        assert copy.verify() == {}
        return [id_ for (id_,) in copy.in_mirror("SELECT _id FROM pets ORDER BY 1")]

    pets = source.db.pets
    source.create("pets", range(5))
    pets.update_many({"_id": {"$lt": 3}}, {"$set": {"home": {"town": "Oslo"}}})
    write("Oslo").catch_up()
    assert mirrored() == [0, 1, 2]
    pets.update_one({"_id": 0}, {"$unset": {"home": 1}})
    pets.update_one({"_id": 1}, {"$set": {"home.town": "Bern"}})
    pets.update_one({"_id": 4}, {"$set": {"home.town": "Oslo"}})
    source.delete("pets", 2)
    copy.catch_up()
    assert mirrored() == [4]
    write("Bern").catch_up()
    assert mirrored() == [1]


def test_java_steps_shape_chunks_that_are_written_to_meanwhile(copy, source):
    source.create("pets", range(30))
    unwrap = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
    copy.write_log(transforms=[{"type": "Java", "class": unwrap}])

    def is_done():
        if 0 < len(copy.events) < 200:
            source.count_up("pets", 20, 29)
        return False

    copy.catch_up(should_stop=is_done)
    latest = {}
    for event in copy.events:
        row = event.value
        assert event.op != "r" or latest.get(row["_id"], row) == row
        latest[row["_id"]] = row
    assert {each.value["_id"] for each in copy.events if each.op == "r"} == set(range(30))
    assert any(each.op == "r" and each.value["n"] for each in copy.events)


def test_a_dropped_or_renamed_collection_is_read_again(copy, source):
    for name in ("pets", "toys", "spare"):
        source.create(name, range(4))
    with copy.write("pets toys").running():
        copy.wait_until_equal("toys")
        copy.wait_for_snapshots()
        source.db.toys.drop()
        source.insert("pets", [9])
        copy.wait_until_equal("pets")
        source.delete("spare", 1)
        source.db.spare.rename("toys")
        copy.wait_until_equal("toys")

    # It keeps its UUID, so only the oplog shows that it was away.
    source.db.pets.rename("aside")
    source.delete("aside", 2)
    source.db.aside.rename("pets")
    assert copy.verify() == {"pets": (0, 0, 0, 1)}
    copy.catch_up()
    copy.assert_equal("pets")

    source.db.pets.drop()
    source.create("pets", [5])
    copy.write("pets toys", {"snapshot": "never"})
    for _ in range(2):
        with pytest.raises(RowtailorError, match=r"(?s)pets was dropped.*rowtailor resnapshot"):
            copy.catch_up()
    copy.resnapshot("pets")
    copy.catch_up()
    copy.assert_equal("pets")


def test_after_the_oplog_has_lost_the_position_a_mirror_is_mended_and_a_log_stops(tmp_path):
    with throwaway_mongodb(oplogSize=1, syncdelay=1) as server:
        source, oplog = (
            MongoDbSource(MongoDbDatabase(server, "lab")),
            server.client.local["oplog.rs"],
        )
        source.create("pets", range(4))
        (tmp_path / "log").mkdir()
        mirror, log = Copy(tmp_path, source).write("pets"), Copy(tmp_path / "log", source)
        mirror.catch_up()
        log.write_log("pets").catch_up()
        source.delete("pets", 1)
        source.count_up("pets", 2, 2)
        stopped_at = server.client.admin.command("ping")["operationTime"]

        def overflow():
            source.db.filler.insert_one({"text": "x" * 300_000})
            return oplog.find_one()["ts"].time > stopped_at.time + 1

        wait_until(overflow, 120, 0.1)
        for _ in range(2):
            with pytest.raises(RowtailorError, match=r"(?s)oplog no longer has.*rowtailor reset"):
                log.catch_up()
        with pytest.raises(RowtailorError, match="log has lost"):
            mirror.write("pets", {"on_rewrite": "stop"}).catch_up()
        mirror.write("pets").catch_up()
        mirror.assert_equal("pets")
        source.insert("pets", [7])
        assert mirror.catch_up() == [("c", 7)]


def test_a_mirror_is_read_again_if_the_oplog_ends_before_its_position(copy, source):
    source.create("pets", range(3))
    copy.catch_up()
    source.delete("pets", 1)
    file = next(copy.folder.glob("state/**/state.json"))
    state = json.loads(file.read_text())
    state["source"]["offset"] = {"sec": 2**31 - 1, "ord": 1}
    file.write_text(json.dumps(state))
    copy.catch_up()
    copy.assert_equal("pets")


def test_it_goes_on_at_the_next_primary(tmp_path):
    with throwaway_replica_set() as (members, client):
        database = MongoDbDatabase(members[0], "lab")
        source, random = MongoDbSource(database), Random(1)
        source.db = client.lab
        source.options["host"] = [f"{each.host}:{each.port}" for each in members]
        del source.options["port"]
        source.create("pets", range(90))
        copy = Copy(tmp_path, source)
        with copy.write(source={"snapshot_rows_per_second": 30}).running():
            wait_until(lambda: copy.events, 120)
            next(each for each in members if each.port == client.primary[1]).kill()
            assert len(copy.events) < 90
            for _ in range(20):
                source.delete("pets", random.randrange(90))
                client.lab.pets.update_one({"_id": random.randrange(90)}, {"$inc": {"n": 1}})
            copy.wait_for_snapshots()
            copy.wait_until_equal("pets")
            assert copy.verify() == {}
        read = [each.key["_id"] for each in copy.events if each.op == "r"]
        assert read.count(0) == 1


def test_dns_names_the_servers_of_an_srv_url(copy, source, db, monkeypatch):
    # The driver wants each server in the domain of the name, and an address needs no lookup.
    server, name = db.server, "cluster.0.0.1"
    member = SimpleNamespace(target=dns.name.from_text(server.host), port=server.port)
    records = {
        (f"_mongodb._tcp.{name}", "SRV"): [member],
        (name, "TXT"): [SimpleNamespace(strings=[f"authSource={db.name}&replicaSet=rs0".encode()])],
    }

    def resolve(asked, kind, **_):
        if (asked, kind) not in records:
            raise dns.resolver.NXDOMAIN
        return records[asked, kind]

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    db.db.command("createUser", "cdc", pwd="sesame", roles=["read"])
    source.create("pets", [1])
    source.options = {"type": "mongodb", "url": f"mongodb+srv://cdc:sesame@{name}/?tls=false"}
    assert copy.write().catch_up() == [("r", 1)]
    source.insert("pets", [2])
    assert copy.catch_up() == [("c", 2)]
    records.clear()
    with pytest.raises(RowtailorError, match=r"Cannot connect to MongoDB at cluster\.0\.0\.1"):
        copy.catch_up()


def test_an_srv_url_implies_tls_and_takes_no_port():
    def source_of(url):
        return validate_spec({"name": "shop", "source": {"type": "mongodb", "url": url}}).source

    atlas = source_of("mongodb+srv://cdc:x@c0.example.com/shop?retryWrites=true&w=majority")
    assert (atlas.tls.mode, atlas.database) == ("verify_full", "shop")
    assert atlas.connection_string == "mongodb+srv://c0.example.com/"
    listed = source_of("mongodb://a:1,[::1]:2,c/?replicaSet=rs0")
    assert listed.connection_string == "mongodb://a:1,[::1]:2,c:27017/?replicaSet=rs0"
    with pytest.raises(RowtailorError, match="no port"):
        source_of("mongodb+srv://c0.example.com:27017/")


def test_a_document_without_a_post_image_is_looked_up_for_a_java_step_too(copy, source):
    source.create("pets", [1])
    unwrap = "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState"
    copy.write_log(transforms=[{"type": "Java", "class": unwrap}]).catch_up()
    source.db.command("collMod", "pets", changeStreamPreAndPostImages={"enabled": False})
    source.count_up("pets", 1, 1)
    source.count_up("pets", 1, 1)
    source.db.command("collMod", "pets", changeStreamPreAndPostImages={"enabled": True})
    copy.catch_up()
    assert [each.value for each in copy.events] == [{"_id": 1, "id": 1, "n": 2, "note": "new"}] * 2


def test_a_null_id_has_a_row(copy, db):
    db.db.totals.insert_many([{"_id": "null", "n": 1}, {"_id": None, "n": 2}])
    copy.catch_up()
    db.db.totals.update_one({"_id": None}, {"$inc": {"n": 1}})
    copy.catch_up()
    assert copy.in_mirror("SELECT n FROM totals ORDER BY n") == [(1,), (3,)]
    assert copy.verify() == {}
    db.db.totals.delete_one({"_id": None})
    copy.catch_up()
    assert copy.in_mirror("SELECT n FROM totals") == [(1,)]


def test_an_id_that_is_converted_from_text_keeps_its_row(copy, db):
    first, second = ObjectId(), ObjectId()
    db.db.pets.insert_many([{"_id": str(first), "n": 1}, {"_id": str(second), "n": 2}])
    copy.catch_up()
    db.db.pets.insert_one({"_id": first, "n": 1})
    db.db.pets.delete_one({"_id": str(first)})
    copy.catch_up()
    assert copy.in_mirror("SELECT n FROM pets ORDER BY n") == [(1,), (2,)]

    db.db.pets.insert_one({"_id": second, "n": 3})
    for _ in range(2):
        with pytest.raises(RowtailorError, match="one key for both"):
            copy.catch_up()
    db.db.pets.delete_one({"_id": second})
    copy.catch_up()
    assert copy.in_mirror("SELECT n FROM pets ORDER BY n") == [(1,), (2,)]


def test_a_nested_pattern_needs_no_database(copy, db, caplog):
    db.db.people.insert_one({"_id": 1, "profile": {"ssn": "123", "age": 4}})
    copy.write(columns={"exclude": ["people.profile.ssn"]}).catch_up()
    assert copy.in_mirror("SELECT profile FROM people") == [('{"age":4}',)]
    assert "unused-pattern" not in caplog.text
