"""JSON text inside an event can spell half of a surrogate pair, which UTF-8 cannot hold."""

import json

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from tests.support.saved import apply

RECORD = {
    "destination": "shop.lab.notes",
    "key": {"id": "1"},
    "value": {
        "after": json.dumps({"_id": 1, "qty": 0, "text": "x\ud800", "ssn": "123"}),
        "source": {"connector": "mongodb", "db": "lab", "collection": "notes"},
        "op": "c",
    },
}


def test_a_document_keeps_its_lone_surrogate():
    (event,) = apply("transforms: [{type: Shape}]", RECORD)
    assert event["value"]["text"] == "x\ud800"


def test_a_run_stops_clearly_if_such_an_event_cannot_be_set_aside(tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps(RECORD) + "\n")
    share = {"path": ["share"], "value": "{{ 60 // record.qty }}"}
    spec = {
        "name": "shop",
        "source": {"type": "file", "paths": [str(tmp_path / "in.jsonl")]},
        "columns": {"exclude": ["lab.notes.ssn"]},
        "transforms": [{"type": "Shape"}, {"type": "AddFields", "fields": [share]}],
        "on_error": "dead_letter",
    }
    with pytest.raises(RowtailorError, match=r"lab\.notes at .*not valid Unicode"):
        run_pipeline(validate_spec(spec), tmp_path / "state", until_caught_up=True)
