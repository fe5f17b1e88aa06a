"""Route, Merge and Outbox: what they deliver, and what they refuse."""

import json
from contextlib import closing

import pytest

from rowtailor.analysis.check import check_schemas
from rowtailor.analysis.examples import run_examples
from rowtailor.analysis.preview import preview_table
from rowtailor.analysis.review import review
from rowtailor.capture.state import PipelineState
from rowtailor.connectors.event_ids import EventIds
from rowtailor.diagnostics import Code, RowtailorError
from rowtailor.events.types import TEXT as TEXT_TYPE
from rowtailor.models.shaped import ModelMaker
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.shaper import Shaper
from rowtailor.runtime.dead_letters.commands import replay_dead_letters
from rowtailor.runtime.dead_letters.file_store import FileStore
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of
from rowtailor.spec.registry import TRANSFORMS
from tests.support.saved import FULL_IDENTITY, TEXT, Table, apply
from tests.support.shop import ID, spec_of, table_of
from tests.support.traffic import cut

ROW = {"type": "Shape"}
BY_REGION = {"type": "Route", "to": "orders.{{ record.region }}"}
MERGE = {"type": "Merge", "into": "invoices", "field": "tenant"}
OUTBOX = {"type": "Outbox"}
ITEMS = Table(region=TEXT)
EVENTS = Table(aggregatetype=TEXT, aggregateid=TEXT, payload=TEXT, kind=TEXT)
EU, US = {"id": 1, "region": "eu"}, {"id": 1, "region": "us"}
TRUNCATE = ITEMS.record("t")
COLUMNS = {"id": ID, "region": TEXT_TYPE}
OUTBOX_COLUMNS = {"id": ID} | dict.fromkeys(("aggregatetype", "aggregateid", "payload"), TEXT_TYPE)


def shaped(steps, *records, **sections):
    lines = (f"{name}: {json.dumps(part)}\n" for name, part in sections.items())
    return apply(f"{FULL_IDENTITY}transforms: {json.dumps(steps)}\n{''.join(lines)}", *records)


def outline(events):
    return [(each["destination"], each["value"] and each["value"]["op"]) for each in events]


def message(payload, **more):
    row = {"id": 1, "aggregatetype": "order", "aggregateid": "7", "payload": payload, "kind": "new"}
    return EVENTS.insert(**row | more)


def errors(steps, *tables, **sections):
    found = check_schemas(spec_of(transforms=steps, source={"tables": "*"}, **sections), tables)
    return [each for each in found if each.is_error]


@pytest.mark.parametrize("step", [each for each in TRANSFORMS if each.examples[0].destination])
def test_the_example_of_the_reference_is_true(step):
    (example,) = step.examples
    table = Table(**{name: TEXT for name in example.row if name != "id"})
    steps = [ROW | {"deletes": "drop"}, {"type": step.type_name(), **example.options}]
    (event,) = shaped(steps, table.insert(**example.row))
    assert (event["destination"], event["value"]) == (example.destination, example.result)


def test_a_row_that_moves_is_deleted_before_it_is_inserted():
    changes = ITEMS.insert(**EU), ITEMS.update(EU, **US), ITEMS.update(US, **EU)
    events = shaped([BY_REGION], *changes, ITEMS.update(EU, **EU), *ITEMS.delete(**EU), TRUNCATE)
    assert outline(events) == [
        ("orders.eu", "c"),
        *[("orders.eu", "d"), ("orders.eu", None), ("orders.us", "c")],
        *[("orders.us", "d"), ("orders.us", None), ("orders.eu", "c")],
        *[("orders.eu", "u"), ("orders.eu", "d"), ("orders.eu", None)],
        *[("orders.eu", "t"), ("orders.us", "t")],
    ]
    assert events[1]["value"]["after"] is events[3]["value"]["before"] is None


def test_a_row_moves_in_the_row_shape_too():
    rename = {"type": "RenameFields", "fields": {"region": "area"}}
    events = shaped([ROW, rename, BY_REGION], ITEMS.update(EU, **US), TRUNCATE)
    assert [(each["destination"], each["value"]) for each in events] == [
        ("orders.eu", {"id": 1, "area": "eu", "__deleted": "true"}),
        ("orders.us", {"id": 1, "area": "us", "__deleted": "false"}),
        ("orders.eu", {"__op": "t"}),
        ("orders.us", {"__op": "t"}),
    ]


@pytest.mark.parametrize("region", [None, "", "../x", "a b", "é", "a\n", "x" * 250, "a..b"])
def test_a_row_cannot_make_an_illegal_destination(region):
    with pytest.raises(RowtailorError, match="this row's destination is not") as raised:
        shaped([BY_REGION], ITEMS.insert(id=1, region=region))
    assert "xxx" not in str(raised.value)


def test_rows_cannot_make_too_many_destinations_or_two_that_kafka_confuses():
    rows = [ITEMS.insert(id=1, region=each) for each in ("a.b", "c", "a.b", "a_b", "d", "c")]
    spec = validate_spec({"name": "shop", "transforms": [BY_REGION | {"max_destinations": 2}]})
    failures = []
    (batch,) = Shaper(spec).shape(next(cut(rows, ())), failures.append)
    assert [each.destination[7:] for each in batch.events] == ["a.b", "c", "a.b", "c"]
    assert ["dots" in failures[0].message, "max_destinations" in failures[1].fix] == [True, True]


def test_a_row_leaves_its_destination_even_if_it_finds_no_new_one():
    spec = validate_spec({"name": "shop", "transforms": [BY_REGION]})
    failures, changes = [], cut([ITEMS.update(EU, id=1, region="no way")], ())
    (batch,) = Shaper(spec).shape(next(changes), failures.append)
    assert ([each.op for each in batch.events], len(failures)) == (["d", "x"], 1)


def test_a_saved_update_without_its_old_row_is_not_guessed_at():
    with pytest.raises(RowtailorError, match="REPLICA IDENTITY FULL"):
        apply(f"transforms: [{json.dumps(BY_REGION)}]", ITEMS.update(None, **US))


def run_on_files(folder, steps, *records, sink=None, **sections):
    with (folder / "in.jsonl").open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in records)
    source = {"type": "file", "paths": str(folder / "in.jsonl"), "replica_identity": "full"}
    sink = sink or {"type": "file", "path": str(folder / "out.jsonl")}
    spec = {"name": "shop", "source": source, "transforms": steps, "sink": sink, **sections}
    events = []
    run_pipeline(
        validate_spec(spec),
        folder / "state",
        until_caught_up=True,
        on_delivered=lambda batch: events.extend(batch.events),
    )
    return [(each.destination, each.op) for each in events]


def test_a_truncate_reaches_the_destinations_of_earlier_runs(tmp_path):
    run_on_files(tmp_path, [BY_REGION], ITEMS.insert(**EU), ITEMS.insert(id=2, region="us"))
    assert run_on_files(tmp_path, [BY_REGION], TRUNCATE) == [("orders.eu", "t"), ("orders.us", "t")]


def test_a_replay_keeps_to_the_known_destinations_and_adds_its_own(tmp_path):
    def replay(step):
        sections = {"source": {"type": "file", "replica_identity": "full"}, "transforms": [step]}
        sink = {"type": "file", "path": str(tmp_path / "out.jsonl")}
        spec = validate_spec({"name": "shop", **sections, "sink": sink})
        outcome = replay_dead_letters(spec, tmp_path / "state", None)
        return len(outcome.delivered), len(outcome.failed)

    changes = (ITEMS.insert(id=n, region=each) for n, each in enumerate(("a.b", "a_b", "us")))
    only_one = BY_REGION | {"max_destinations": 1}
    run_on_files(tmp_path, [only_one], *changes, on_error="dead_letter")
    assert replay(only_one) == (0, 2)
    assert replay(BY_REGION) == (1, 1)
    truncated = run_on_files(tmp_path, [BY_REGION], TRUNCATE)
    assert truncated == [("orders.a.b", "t"), ("orders.us", "t")]


@pytest.mark.parametrize("column", ["aggregateid", "id"])
def test_an_outbox_warns_of_a_masked_key_or_id(column):
    columns = dict.fromkeys(("id", "aggregatetype", "aggregateid", "payload"), TEXT_TYPE)
    spec = spec_of(columns={"mask": {f"*.*.{column}": "redact"}}, transforms=[OUTBOX])
    plan = compile_plan(spec, table_of(columns, key=("aggregatetype",)))
    assert [each.code for each in plan.diagnostics] == [Code.MASKED_COLUMN]


def test_a_routed_change_supersedes_the_dead_letter_of_its_row(tmp_path):
    changes = ITEMS.insert(id=1, region="no way"), ITEMS.insert(**EU)
    run_on_files(tmp_path, [MERGE, BY_REGION], *changes, on_error="dead_letter")
    with closing(FileStore(PipelineState(tmp_path / "state"))) as store:
        assert [letter.state for letter in store.letters()] == ["superseded"]


def test_a_route_by_the_table_needs_nothing_of_the_row():
    steps = [
        {"type": "Route", "to": "{{ pipeline.name }}-{{ source.table }}"},
        {"type": "Route", "pattern": r"shop-(\w+)", "to": "{{ groups[1] }}.{{ destination }}"},
        {"type": "Route", "pattern": "shop", "to": "never"},
    ]
    events = shaped(steps, *ITEMS.delete(**EU), TRUNCATE)
    assert outline(events) == [("items.shop-items", op) for op in ("d", None, "t")]


def test_merge_adds_its_field_to_the_row_and_to_every_key():
    insert = ITEMS.insert(**EU) | {"headers": {"__debezium.oldkey": {"id": 2}}}
    changes = insert, *ITEMS.delete(**EU), TRUNCATE
    inserted, deleted, tombstone, _ = shaped([MERGE], *changes)
    assert inserted["destination"] == "shop.invoices"
    assert inserted["value"]["after"] == deleted["value"]["before"] == EU | {"tenant": "public"}
    assert inserted["key"] == tombstone["key"] == {"id": 1, "tenant": "public"}
    assert inserted["headers"] == {"__debezium.oldkey": {"id": 2, "tenant": "public"}}

    rows = shaped([ROW, MERGE | {"value": "{{ source.table | upper }}"}], *changes)
    assert [each["value"]["tenant"] for each in rows] == ["ITEMS"] * 3
    assert rows[-1]["value"] == {"__op": "t", "tenant": "ITEMS"}


def test_an_outbox_sends_its_inserts_alone(caplog):
    row = message('{"a": 1}')["value"]["payload"]["after"]
    changes = message('{"a": 1}'), EVENTS.update(row, **row), *EVENTS.delete(**row)
    for steps in ([OUTBOX], [ROW, OUTBOX, BY_REGION]):
        assert shaped(steps, *changes, EVENTS.record("t"), keys={"*": "kind"}) == [
            {
                "destination": "outbox.event.order",
                "key": "7",
                "value": '{"a": 1}',
                "headers": {"id": 1},
            }
        ]
    assert "was updated" in caplog.text
    with pytest.raises(RowtailorError, match="was updated"):
        shaped([OUTBOX | {"on_update": "fail"}], *changes)


def test_an_outbox_reaches_the_sinks_that_need_ids_or_typed_events():
    spec = validate_spec({"name": "shop", "transforms": [OUTBOX | {"expand_json": True}]})
    (batch,) = Shaper(spec).shape(next(cut([message("hi"), message('{"a": 1}', id=2)], ())))
    models = ModelMaker().to_models(batch)
    assert [each.payload.after for each in models] == [{"payload": "hi"}, {"a": 1}]
    assert len(set(map(EventIds(sink_context_of(spec)).of, batch.events))) == 2


REMOVE = {"type": "RemoveFields", "field_pointers": [["region"]]}


@pytest.mark.parametrize(
    ("steps", "columns", "hidden"),
    [
        ([BY_REGION], COLUMNS, "region"),
        ([{"type": "Route", "to": "a.{{ record.region | default('x') }}"}], COLUMNS, "region"),
        *[([OUTBOX], OUTBOX_COLUMNS, name) for name in ("aggregatetype", "aggregateid", "payload")],
        ([OUTBOX | {"headers": {"r": "region"}}], OUTBOX_COLUMNS | COLUMNS, "region"),
        ([OUTBOX | {"fields": {"r": "region"}}], OUTBOX_COLUMNS | COLUMNS, "region"),
    ],
)
def test_a_hidden_column_gets_into_no_destination_key_or_header(steps, columns, hidden):
    table = table_of(columns)
    assert not errors(steps, table)
    (excluded,) = errors(steps, table, columns={"exclude": f"orders.{hidden}"})
    (removed,) = errors([ROW, REMOVE | {"field_pointers": [[hidden]]}, *steps], table)
    assert excluded.code.label == removed.code.label == "bad-route"


def test_a_masked_column_shows_only_its_mask():
    masks = {"mask": {"items.aggregate*": "hash", "items.kind": "redact"}, "salt": "s"}
    record = message("x", aggregatetype="hush1", aggregateid="hush2", kind="hush3")
    (event,) = shaped([OUTBOX | {"headers": {"kind": "kind"}}], record, columns=masks)
    assert "hush" not in json.dumps(event)
    assert len(event["key"]) == 64


def test_a_column_may_be_removed_once_it_has_chosen_the_route():
    (event,) = shaped([BY_REGION, ROW, REMOVE], ITEMS.insert(**EU))
    assert (event["destination"], "region" in event["value"]) == ("orders.eu", False)


INSERTS = {"type": "Keep", "operations": ["insert", "snapshot"]}


def test_what_deletes_lack_matters_only_if_deletes_are_delivered():
    table, keys = table_of(COLUMNS, identity=["id"]), {"public.orders": "region"}
    (error,) = errors([BY_REGION], table)
    assert error.code.label == "route-not-in-deletes"
    assert "ALTER TABLE public.orders REPLICA IDENTITY FULL;" in error.fix
    assert [each.code.label for each in errors([], table, keys=keys)] == ["key-not-in-deletes"]
    for dropping in (INSERTS, ROW | {"deletes": "drop"}):
        assert not errors([dropping, BY_REGION], table, keys=keys)


MIRROR = {"sink": {"type": "table", "url": "sqlite:///unused.db"}}
TENANTS = [table_of(COLUMNS, f"{name}.orders") for name in "ab"]


@pytest.mark.parametrize(
    ("steps", "sections", "said"),
    [
        ([{"type": "Route", "to": "all"}], {}, "would replace a row"),
        ([BY_REGION], {}, "would replace a row"),
        ([BY_REGION | {"allow_shared": True}], MIRROR, "Join them with a Merge"),
        ([{"type": "Route", "to": "a b.{{ source.schema }}"}], {}, "cannot be the destination"),
        ([MERGE | {"value": "{{ source.table }}"}], {}, "cannot be told apart"),
        ([MERGE | {"value": "{{ source.lsn }}"}], {}, "must be the same for all events"),
        ([MERGE | {"field": "region"}], {}, "already has a field"),
        ([MERGE | {"add_to": "nothing"}], MIRROR, "could not tell"),
        ([MERGE], MIRROR | {"keys": {"a.orders": "region"}}, "different keys"),
        ([MERGE], MIRROR | {"columns": {"mask": {"a.orders.region": "redact"}}}, "only one"),
        ([MERGE, {"type": "Route", "to": "x.{{ op }}"}], MIRROR, "could not find a row again"),
        ([MERGE, BY_REGION, BY_REGION], {}, "already chooses"),
    ],
)
def test_check_refuses_a_route_that_would_mix_or_lose_rows(steps, sections, said):
    assert said in str(errors(steps, *TENANTS, **sections)[0])


def test_a_clash_is_found_although_the_first_table_of_the_destination_has_no_part_in_it():
    tables = table_of({"n": ID}, "a.first", key=("n",)), *TENANTS
    assert "would replace a row" in str(errors([{"type": "Route", "to": "all"}], *tables)[0])
    tables = table_of({"id": ID}, "a.first"), *TENANTS
    merge = MERGE | {"value": "{{ destination }}"}
    hiding = {"columns": {"mask": {"a.orders.region": "redact"}}}
    assert "only one" in str(errors([merge], *tables, **MIRROR, **hiding)[0])


@pytest.mark.parametrize("sections", [{}, MIRROR, {"sink": {"type": "kafka", "brokers": "k:9092"}}])
def test_check_accepts_merged_tables(sections):
    by_table = {"type": "Route", "to": "{{ source.schema }}.{{ record.region }}"}
    for steps in ([MERGE], [MERGE, BY_REGION], [by_table]):
        assert not errors(steps, *TENANTS, **sections)


def test_a_preview_shows_the_destination_after_each_step():
    spec = spec_of(transforms=[MERGE, BY_REGION])
    preview = preview_table(spec, TENANTS[0], "update", {"region": "us"}, {"region": "eu"})
    assert [[each.destination for each in step.events] for step in preview.steps] == [
        ["shop.a.orders"],
        ["shop.invoices"],
        ["orders.eu", "orders.eu", "orders.us"],
    ]
    (event,) = preview_table(spec_of(transforms=[OUTBOX]), table_of(OUTBOX_COLUMNS)).events
    assert event.destination == "outbox.event.example"


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ([], [BY_REGION], "breaking"),
        ([BY_REGION], [BY_REGION | {"to": "orders.{{ record.region | lower }}"}], "breaking"),
        ([BY_REGION], [BY_REGION | {"to": "orders.{{record['region']}}"}], None),
        ([MERGE], [MERGE | {"value": "t-{{ source.schema }}", "add_to": "key"}], "breaking"),
        ([MERGE | {"add_to": "key"}], [MERGE | {"value": "x", "add_to": "key"}], "key_change"),
        ([OUTBOX], [OUTBOX | {"key": "region"}], "breaking"),
        ([OUTBOX], [OUTBOX | {"expand_json": True}], "breaking"),
        ([OUTBOX], [OUTBOX | {"headers": {"r": "region"}}], "additive"),
    ],
)
def test_review_sees_what_consumers_will(old, new, kind):
    tables = [table_of(OUTBOX_COLUMNS | COLUMNS)]
    changes = review(spec_of(transforms=old), tables, spec_of(transforms=new), tables)
    assert next((each.kind for each in changes), None) == kind


def test_a_spec_can_test_its_routes():
    move = {"update": US, "before": EU}
    expect = [{"destination": f"orders.{each}"} for each in ("eu", "us")]
    test = {"name": "moves", "table": "a.orders", "key": "id", "given": move, "expect": expect}
    expect[1]["key"] = {"id": 1, "tenant": "a"}
    (outcome,) = run_examples(spec_of(transforms=[MERGE, BY_REGION, ROW], tests=[test]))
    assert outcome.problem is None
