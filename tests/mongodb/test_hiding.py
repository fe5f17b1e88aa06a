"""Hiding inside the documents of a real collection."""

from tests.hiding.search import SECRET, files_with_secret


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
