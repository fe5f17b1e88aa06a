import json
import sqlite3
from base64 import b64encode
from datetime import UTC, datetime

from bson import Decimal128, Int64, ObjectId, encode

from tests.support.certificates import client_tls
from tests.support.mongodb import MongoDbDatabase, throwaway_mongodb
from tests.support.pipeline import ROW, Pipeline, changes, values, wait_until

OID = "65aa00000000000000000001"
IMAGES = {"changeStreamPreAndPostImages": {"enabled": True}}


def problems(pipeline):
    report = json.loads(pipeline.command("check", "--json").stdout)
    return [(each["code"], each["message"] + each["fix"]) for each in report["diagnostics"]]


def test_documents_are_objects_and_each_change_comes_once(pipeline, db):
    pets = db.db.create_collection("pets", **IMAGES)
    db.db.create_collection("empty", **IMAGES)
    pets.insert_one(
        {
            "_id": ObjectId(OID),
            "big": Int64(2**62 + 1),
            "fee": Decimal128("42.75"),
            "nan": float("nan"),
            "born": datetime(1970, 1, 2, tzinfo=UTC),
            "toys": [{"name": "🦊"}],
            "pin": 1,
        }
    )
    tls = client_tls(db.server.directory) | {"mode": "verify_ca"}
    pipeline.write("*", {"tls": tls}, columns={"exclude": f"{db.name}.pets.pin"})
    (event,) = pipeline.catch_up()
    assert (event["destination"], event["key"]) == (f"shop.{db.name}.pets", {"_id": {"$oid": OID}})
    assert event["value"]["after"] == {
        "_id": {"$oid": OID},
        "big": 2**62 + 1,
        "fee": {"$numberDecimal": "42.75"},
        "nan": "NaN",
        "born": {"$date": 86_400_000},
        "toys": [{"name": "🦊"}],
    }
    (discovered,) = json.loads(pipeline.command("discover").stdout)["tables"][1:]
    assert (discovered["name"], discovered["key"]) == (f"{db.name}.pets", ["_id"])
    assert '"_id"' in pipeline.command("preview").stdout

    with db.server.client.start_session() as session, session.start_transaction():
        pets.insert_one({"_id": 2, "legs": 1}, session=session)
        pets.update_one({"_id": 2}, {"$set": {"legs": 2, "pin": 97531}}, session=session)
    pets.replace_one({"_id": 2}, {"legs": 3})
    pets.delete_one({"_id": 2})
    events = pipeline.catch_up()
    assert changes(events) == [(op, {"_id": 2}) for op in ("c", "u", "u", "d", None)]
    assert [value["after"]["legs"] for value in values(events[:3])] == [1, 2, 3]
    assert '"pin"' not in pipeline.output.read_text()
    assert pipeline.catch_up() == []
    status = json.loads(pipeline.command("status", "--json").stdout)
    assert status["snapshot_done"]
    assert status["position"]


def test_an_update_s_description_tells_of_all_but_the_hidden_fields(pipeline, db):
    pets, long = db.db.create_collection("pets", **IMAGES), ["filling"] * 50
    hidden = {"pins": {"alice": long, "bob": 1}, "codes": long}
    pets.insert_one({"_id": 1, "toys": long, "pinstripe": 1, **hidden})
    columns = {"exclude": f"{db.name}.pets.pins", "mask": {f"{db.name}.pets.codes": "redact"}}
    assert problems(pipeline.write("pets", columns={"exclude": "*.pets.pins.bob"})) == []
    pipeline.write("pets", {"snapshot": "never"}, columns=columns).catch_up()
    shorter = {name: {"$slice": [f"${name}", 49]} for name in ("toys", "codes", "pins.alice")}
    pets.update_one({}, [{"$set": shorter}])
    pets.update_one(
        {}, {"$unset": {"pins.bob": 1, "pinstripe": 1}, "$set": {"codes.0": "x", "n": 4}}
    )
    first, second = values(pipeline.catch_up())
    assert first["updateDescription"]["truncatedArrays"] == [{"field": "toys", "size": 49}]
    assert second["updateDescription"]["removedFields"] == ["pinstripe"]
    assert second["updateDescription"]["updatedFields"] == {"n": 4}
    assert second["after"] == {"_id": 1, "toys": long[:49], "codes": [], "n": 4}


def test_an_update_that_is_larger_than_one_reply_arrives(pipeline, db):
    pets, text = db.db.create_collection("pets"), "x" * 9_000_000
    pets.insert_one({"_id": 1})
    pipeline.write("pets", {"snapshot": "never"}).catch_up()
    pets.update_one({}, {"$set": {"story": text}})
    (update,) = values(pipeline.catch_up())
    assert update["after"]["story"] == update["updateDescription"]["updatedFields"]["story"] == text

    # As if the run had stopped right after that update, whose document has shrunk since.
    state_file = pipeline.folder / ".rowtailor/shop/state.json"
    split = [{"$changeStreamSplitLargeEvent": {}}]
    with db.db.watch(split, full_document="updateLookup") as stream:
        pets.update_one({}, {"$set": {"story": text.upper()}})
        last_fragment = [stream.next() for _ in range(2)][-1]
    state = json.loads(state_file.read_text())
    state["source"]["offset"]["resume_token"] = b64encode(encode(last_fragment["_id"])).decode()
    state_file.write_text(json.dumps(state))
    pets.update_one({}, {"$set": {"story": "short"}})
    assert values(pipeline.catch_up())[-1]["updateDescription"]["updatedFields"] == {
        "story": "short"
    }


def test_without_post_images_the_last_state_still_arrives(pipeline, db):
    pets = db.db.create_collection("pets")
    pets.insert_many([{"_id": 1, "legs": 0}, {"_id": 2}])
    pipeline.write("pets", {"snapshot": "never"}, transforms=[ROW])
    assert [code for code, _ in problems(pipeline)] == ["source-note"]
    assert pipeline.catch_up() == []

    pets.update_many({}, {"$inc": {"legs": 4}})
    pets.delete_one({"_id": 2})
    # These changes have no images, though the collection has from now on.
    db.db.command("collMod", "pets", **IMAGES)
    assert values(pipeline.catch_up()) == [
        {"_id": 1, "legs": 4, "__deleted": "false"},
        {"_id": 2, "__deleted": "true"},
    ]


def test_a_mirror_equals_the_source_after_kills_and_new_fields(pipeline, db):
    def mirrored(table="pets"):
        with sqlite3.connect(pipeline.folder / "mirror.db") as mirror:
            mirror.row_factory = sqlite3.Row
            try:
                rows = mirror.execute(f"SELECT * FROM {table}").fetchall()
            except sqlite3.OperationalError:
                return {}
        return {str(row["_id"]): (row["legs"], dict(row).get("tail")) for row in rows}

    def in_source(table="pets"):
        return {str(doc["_id"]): (doc["legs"], doc.get("tail")) for doc in db.db[table].find()}

    db.db.pets.insert_many({"_id": ObjectId(), "legs": legs} for legs in range(5, 3000))
    db.db.pets.insert_one({"_id": ObjectId(OID), "legs": 4})
    pipeline.write("*", sink={"type": "table", "url": "sqlite:///mirror.db"})
    process = pipeline.start()
    wait_until(lambda: mirrored() or process.poll(), 120, 0.05)
    assert process.poll() is None, pipeline.log
    process.kill()
    db.db.pets.delete_many({"legs": {"$mod": [7, 0]}})

    process = pipeline.start()
    wait_until(lambda: "Streaming from" in pipeline.log, 120)
    db.db.pets.update_many({"legs": {"$gt": 2500}}, {"$set": {"tail": "long"}})
    db.server.kill()
    wait_until(lambda: "Retrying" in pipeline.log, 120)
    db.server.start()
    db.db.pets.update_many({"legs": {"$gt": 2800}}, {"$unset": {"tail": ""}})
    db.db.toys.insert_many([{"_id": 1, "legs": 0}, {"_id": 2, "legs": 0}])
    wait_until(lambda: mirrored("toys") == in_source("toys"), 120, 0.2)
    process.kill()

    # Dropping a collection sends no deletes.
    db.db.toys.drop()
    db.db.toys.insert_one({"_id": 3, "legs": 0})
    db.db.pets.delete_many({"legs": {"$mod": [11, 0]}})
    pipeline.catch_up()
    assert mirrored()[OID] == (4, None)
    assert (mirrored(), mirrored("toys")) == (in_source(), in_source("toys"))


def test_a_dropped_database_is_captured_when_it_is_back(pipeline, db):
    db.db.pets.insert_one({"_id": 1})
    pipeline.write("pets").catch_up()
    db.db.pets.insert_one({"_id": 2})
    db.server.client.drop_database(db.name)
    db.db.pets.insert_one({"_id": 3})
    assert ("r", {"_id": 3}) in changes(pipeline.catch_up())
    db.db.pets.insert_one({"_id": 4})
    assert changes(pipeline.catch_up()) == [("c", {"_id": 4})]


def test_each_mistake_has_one_clear_message(pipeline, db):
    def message(tables="pets", **source):
        ((_, text),) = problems(pipeline.write(tables, source))
        return text

    db.db.create_collection("pets", **IMAGES)
    assert "Authentication failed" in message(password="wrong")
    assert f'Did you mean "{db.name}.pets"?' in message("pest")
    assert "certificate" in message(tls=client_tls(db.server.directory, ca="other.pem"))
    lister = {"resource": {"db": db.name, "collection": ""}, "actions": ["listCollections"]}
    db.db.command("createRole", "lister", privileges=[lister], roles=[])
    db.db.command("createUser", "idle", pwd="idle", roles=["lister"])
    assert f"`read` on {db.name}" in message(user="idle", password="idle", auth_source=db.name)


def test_a_server_without_a_replica_set_is_refused(tmp_path):
    with throwaway_mongodb(replica_set=None) as server:
        db = MongoDbDatabase(server, "lab")
        db.db.create_collection("pets")
        assert "--replSet" in Pipeline(tmp_path, db).write("pets").failure()
