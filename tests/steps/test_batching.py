"""Cutting one stream into batches anywhere gives the same output, in the same order."""

import json
from random import Random

import pytest

from rowtailor.compiler.kernels import set_field
from rowtailor.events.unavailable import PLACEHOLDER
from rowtailor.formats.writer import to_lines
from rowtailor.plan.plan import StepFailure
from rowtailor.plan.shaper import Shaper
from rowtailor.spec.load import validate_spec
from rowtailor.spec.registry import TRANSFORMS
from tests.support.saved import INT, TEXT, Table
from tests.support.traffic import cut, random_records

ROW = {"type": "Shape", "deletes": "flag_and_tombstone", "metadata": ["op", "table", "lsn"]}
OPEN = {"type": "Keep", "rules": [{"column": "state", "is": "open"}]}
COUNTER = """
class Counter:
    def __init__(self):
        self.count = 0

    def transform(self, record, **context):
        self.count += 1
        record["number"] = self.count // (self.count % 17)
"""


def adding(path, value, **more):
    return {"type": "AddFields", "fields": [{"path": path, "value": value}], **more}


SPECS = {
    "nothing": {},
    "masks and formats": {
        "columns": {"exclude": "*.*.tags", "mask": {"*.*.id": "hash"}, "salt": "s"},
        "values": {"decimals": "text"},
    },
    "keys": {"keys": {"*": ["id", "state"]}, "transforms": [ROW]},
    "key changes among failures": {
        "keys": {"*": "state"},
        "transforms": [ROW, adding(["share"], "{{ 60 // (record.qty % 4) }}")],
    },
    "operations": {"transforms": [{"type": "Keep", "operations": ["update", "delete"]}]},
    "rules": {"transforms": [OPEN]},
    "leaving": {"transforms": [OPEN | {"on_leave": "delete"}, ROW | {"deletes": "tombstone"}]},
    "conditions": {"transforms": [{"type": "Keep", "when": "{{ record.note != 'fragile' }}"}]},
    "names": {
        "transforms": [
            ROW | {"deletes": "drop"},
            {"type": "RenameFields", "fields": {"qty": "state", "state": "qty"}},
            {"type": "KeysToSnakeCase"},
            {"type": "KeysReplace", "old": "_n", "new": "N"},
            {"type": "KeysToLower"},
        ]
    },
    "values that fail": {
        "transforms": [
            ROW,
            adding(["share"], "{{ 60 // record.qty }}"),
            {"type": "CastFields", "fields": {"qty": "string"}},
            adding(["made", "from"], "{{ source.table }}{{ before.state | default('') }}"),
            adding(["big"], True, condition="{{ record.share > 9 }}"),
            adding(["list"], ["constant"]),
        ]
    },
    "removals": {
        "transforms": [
            ROW,
            {"type": "RemoveFields", "field_pointers": [["fee"], ["place", "zip"]]},
            {"type": "RemoveFields", "field_pointers": [["**"]], "condition": "{{ not property }}"},
        ]
    },
    "flatten": {"transforms": [ROW, {"type": "Flatten"}]},
    "flatten fields": {"transforms": [ROW, {"type": "FlattenFields"}]},
    "lift": {"transforms": [ROW, {"type": "DpathFlattenFields", "field_path": ["place"]}]},
    "routes": {
        "transforms": [
            {"type": "Merge", "into": "all", "value": "{{ source.table }}"},
            {"type": "Route", "to": "{{ record.state }}.{{ record.userName }}"},
            ROW,
            adding(["share"], "{{ 60 // record.qty }}"),
        ]
    },
    "outbox": {
        "transforms": [
            {"type": "Outbox", "to": "{{ record.state }}", "key": "qty", "payload": "userName"}
            | {"fields": {"fee": "fee"}, "expand_json": True}
        ]
    },
    "code with a memory": {"transforms": [ROW, {"type": "Python", "call": "counter:Counter"}]},
}


def test_every_step_that_runs_in_python_is_tried():
    tried = {step["type"] for spec in SPECS.values() for step in spec.get("transforms", ())}
    assert tried == {step.type_name() for step in TRANSFORMS} - {"Java"}


def outcome(sections, records, cuts, *, stops):
    shaper, lines, failures = Shaper(validate_spec({"name": "shop", **sections})), b"", []
    handlers = () if stops else (failures.append,)
    try:
        for batch in cut(records, cuts):
            for shaped in shaper.shape(batch, *handlers):
                lines += to_lines(shaped, with_schemas=True)
    except StepFailure as failure:
        failures.append(failure)
    return lines.splitlines(), list(map(str, failures))


@pytest.mark.parametrize("has_schemas", [True, False])
@pytest.mark.parametrize("name", SPECS)
def test_cuts_change_neither_the_output_nor_the_failures(name, has_schemas, tmp_path, monkeypatch):
    (tmp_path / "counter.py").write_text(COUNTER)
    monkeypatch.syspath_prepend(tmp_path)
    random = Random(f"{name} {has_schemas}")
    records = random_records(random, 120, has_schemas=has_schemas)
    everywhere = range(len(records))
    for stops in (False, True):
        expected = outcome(SPECS[name], records, everywhere, stops=stops)
        assert stops or len(expected[0]) > 30, expected[1]
        for count in (0, 2, 9, 40):
            cuts = random.sample(everywhere, count)
            assert outcome(SPECS[name], records, cuts, stops=stops) == expected, cuts
        if not expected[1]:
            break


def test_the_delete_of_a_key_change_goes_out_when_its_insert_is_set_aside():
    items = Table(state=TEXT, qty=INT)
    update = items.update({"id": 1, "state": "open", "qty": 1}, id=1, state="shut", qty=0)
    steps = [ROW, adding(["share"], "{{ 60 // record.qty }}")]
    lines, failures = outcome(
        {"keys": {"*": "state"}, "transforms": steps}, [update], (), stops=False
    )
    assert [json.loads(line)["key"]["payload"] for line in lines] == [{"state": "open"}] * 2
    assert len(failures) == 1


def test_a_skipped_update_is_counted_once_whatever_fails_after_it():
    items = Table(state=TEXT, qty=INT)
    row = {"id": 1, "state": "open", "qty": 1}
    records = [items.update(row, **row | {"qty": qty}) for qty in (1, 0, 1, 1, 1, 1, 1)]
    keep = {"type": "Keep", "when": "{{ record.state == 'open' }}"}
    steps = [keep, ROW, adding(["share"], "{{ 60 // record.qty }}")]
    for count in (1, len(records)):
        (batch,) = cut(records[:count], ())
        (updates,) = batch.records
        updates.after = set_field(updates.after, "state", [PLACEHOLDER] + ["open"] * (count - 1))
        updates.superseded = {updates.numbers[0]}
        shaper = Shaper(validate_spec({"name": "shop", "keys": {"*": "qty"}, "transforms": steps}))
        (shaped,) = shaper.shape(batch, lambda failure: None)
        assert shaped.passed_over == {"superseded_update": 1}
