"""Hiding inside the documents of a real collection."""

import json

import pytest

from tests.hiding.search import SECRET, delivered, errors_of, files_with_secret, run
from tests.support.pipeline import ROW
from tests.support.saved import apply


def test_nested_fields_stay_hidden_and_a_renamed_collection_stops_the_run(pipeline, db):
    users = db.db.create_collection("users", changeStreamPreAndPostImages={"enabled": True})
    users.insert_one({"_id": 1, "profile": {"ssn": SECRET}, "cards": [{"number": SECRET}]})
    mask = {f"{db.name}.users.cards.number": "redact"}
    pipeline.write("*", columns={"exclude": f"{db.name}.users.profile.ssn", "mask": mask})
    pipeline.catch_up()
    profile = {"ssn": f"{SECRET}-2", "town": "Oslo"}
    users.update_one({}, {"$set": {"profile": profile}, "$push": {"cards": {"number": SECRET}}})
    (update,) = pipeline.catch_up()
    cards = [{"number": ""}] * 2
    assert update["value"]["after"] == {"_id": 1, "profile": {"town": "Oslo"}, "cards": cards}

    users.rename("people")
    assert f"Hide {db.name}.people.profile.ssn too" in pipeline.failure()
    assert files_with_secret(pipeline.folder) == []


def test_a_looked_up_document_does_not_show_a_field_that_is_renamed_after_the_update(pipeline, db):
    users, hidden = db.db.users, [f"{db.name}.users.ssn"]
    users.insert_many([{"_id": 1, "ssn": SECRET}, {"_id": 2}])
    assert run(pipeline.write("*", columns={"exclude": hidden}, transforms=[ROW])) is None
    users.update_many({}, {"$set": {"age": 40}})
    users.update_one({"_id": 2}, {"$set": {"town": "Oslo"}})
    users.update_many({}, {"$rename": {"ssn": "tax_id"}})
    assert f"Hide {db.name}.users.tax_id too" in run(pipeline)
    assert errors_of(pipeline) == ["hidden-column-moved"]
    hidden.append(f"{db.name}.users.tax_id")
    assert run(pipeline.write("*", columns={"exclude": hidden}, transforms=[ROW])) is None
    rows = {row["_id"]: row for row in delivered(pipeline)}
    assert rows == {1: {"_id": 1, "age": 40}, 2: {"_id": 2, "age": 40, "town": "Oslo"}}

    db.db.backup.insert_many(users.find())
    assert f"Hide {db.name}.backup.tax_id too" in run(pipeline)
    assert files_with_secret(pipeline.folder) == []


def test_the_temporary_collection_of_an_aggregation_is_not_delivered(pipeline, db):
    db.db.users.insert_one({"_id": 1, "ssn": SECRET, "town": "Oslo"})
    hidden = [f"{db.name}.users.ssn", f"{db.name}.report.ssn"]
    db.db.create_collection("report")
    assert run(pipeline.write("*", columns={"exclude": hidden})) is None
    db.db.users.aggregate([{"$addFields": {"a": 1, "b": 2}}, {"$out": "report"}])
    assert run(pipeline) is None
    collections = [event["destination"].split(".", 2)[2] for event in pipeline.events()]
    assert collections == ["users", "report"]
    assert delivered(pipeline)[-1] == {"_id": 1, "town": "Oslo", "a": 1, "b": 2}


@pytest.mark.parametrize("has_schemas", [False, True])
def test_its_own_events_can_be_shaped_again(pipeline, db, has_schemas):
    users = db.db.create_collection("users", changeStreamPreAndPostImages={"enabled": True})
    users.insert_one({"_id": 1, "ssn": SECRET})
    pipeline.write("*", sink={"type": "file", "path": "out.jsonl", "schemas": has_schemas})
    assert run(pipeline) is None
    users.update_one({}, {"$set": {"ssn": f"{SECRET}-2", "town": "Oslo"}})
    users.delete_one({})
    assert run(pipeline) is None
    saved, hiding = pipeline.events(), "columns: {exclude: users.ssn}\n"
    assert len(apply("", *saved)) == 4
    assert SECRET not in json.dumps(apply(hiding, *saved))
    assert [each["value"] for each in apply(hiding + "transforms: [{type: Shape}]", *saved)] == [
        {"_id": 1, "__deleted": "false"},
        {"_id": 1, "town": "Oslo", "__deleted": "false"},
        {"_id": 1, "__deleted": "true"},
    ]


def test_a_hashed_id_is_not_stored_in_the_resume_token(pipeline, db):
    def catch_up(salt):
        seen = len(pipeline.events())
        columns = {"mask": {f"{db.name}.users._id": "hash"}, "salt": salt}
        assert run(pipeline.write("users", columns=columns)) is None
        return [event["value"]["after"]["n"] for event in pipeline.events()[seen:]]

    db.db.users.insert_one({"_id": "first", "n": 0})
    assert catch_up("pepper") == [0]
    for number, salt in enumerate(["pepper", "pepper", "another"], 1):
        db.db.users.insert_one({"_id": f"{SECRET}-{number}", "n": number})
        assert catch_up(salt) == [number]
        offset = json.loads(next(pipeline.folder.rglob("state.json")).read_text())["source"][
            "offset"
        ]
        assert offset.keys() == {"sec", "ord", "encrypted"}
