"""Rows that travel together arrive exactly as they would one by one."""

import json
from random import Random

import pytest

from rowtailor.plan.plan import StepFailure
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from rowtailor.steps import values as formats
from tests.postgres.random_tables import Workload
from tests.postgres.test_engines_agree import comparable
from tests.support.pipeline import ROW, rowtailor, values
from tests.support.twins import expect_the_same, twins

on_native = pytest.mark.parametrize("engine", [None])

WITH_SCHEMAS = {"type": "file", "path": "out.jsonl", "schemas": True}
KEEP = {"type": "Keep", "rules": [{"column": "name", "is": "Rex"}]}
REMOVE_ALL = {"type": "RemoveFields", "field_pointers": [["*"]]}
SPECS = {
    "envelopes": {"sink": WITH_SCHEMAS},
    "formats and masks": {
        "values": {"decimals": "number", "timestamps": "iso", "binary": "hex"},
        "columns": {
            "exclude": ["*.*.c1"],
            "mask": {"*.*.id": "hash", "*.*.c2": "hash", "*.*.c3": "redact"},
            "salt": {"env": "PATH"},
        },
        "sink": WITH_SCHEMAS,
    },
    "field changes": {
        "on_error": "dead_letter",
        "transforms": [
            ROW | {"metadata": ["op", "table", "snapshot", "total_order"]},
            {"type": "RemoveFields", "field_pointers": [["c1*"], ["c4"], ["id"]]},
            {"type": "RenameFields", "fields": {"c2": 'Say "When"', "c3": "c5", "c5": "C3"}},
            {
                "type": "AddFields",
                "fields": [
                    {"path": ["from", "shop"], "value": "{{ pipeline.name }}"},
                    {"path": ["from", "tags"], "value": ["a", {}]},
                    {"path": ["rate"], "value": 1.5},
                    {"path": ["c6"], "value": {}, "overwrite": True},
                ],
            },
            {"type": "KeysToLower"},
        ],
    },
    "rules and templates": {
        "transforms": [
            {"type": "Keep", "rules": [{"column": "c0", "is_not_empty": True}], "tables": "key*"},
            {"type": "Keep", "when": "{{ record.id % 45 == 7 }}", "tables": "whole"},
            {"type": "Keep", "when": "{{ record.id < 0 or op != 'r' }}", "tables": "paired"},
            ROW,
            {
                "type": "AddFields",
                "fields": [
                    {"path": ["made", "odd"], "value": "{{ record.id % 2 == 1 }}"},
                    {"path": ["made", "copy"], "value": "{{ record.c2 }}"},
                    {
                        "path": ["again"],
                        "value": "{{ [record.made.odd, op, before.id | default] }}",
                    },
                    {"path": ["part"], "value": "{{ record.part | upper }}{{ record | length }}"},
                ],
            },
            {"type": "RemoveFields", "field_pointers": [["c0"], ["c2"]]},
        ]
    },
}


@pytest.mark.parametrize(
    ("engine", "seed", "name"),
    [
        *(("native", seed, name) for seed, name in enumerate(SPECS)),
        *(("debezium", seed, name) for seed, name in ((4, "envelopes"), (5, "field changes"))),
    ],
)
def test_whole_batches_give_the_same_lines_as_single_rows(tmp_path, database, engine, seed, name):
    lines = [comparable] if "sink" in SPECS[name] else []
    with twins(tmp_path, database, engine, **SPECS[name]) as both, database.connect() as session:
        workload = Workload(Random(seed), session)
        workload.fill(rows=45)
        expect_the_same(both, *lines)
        workload.load(rows=45)
        workload.change(transactions=20)
        expect_the_same(both, *lines)


@on_native
def test_a_removed_column_is_not_converted(pipeline, database):
    database.execute("CREATE TABLE sums (id int PRIMARY KEY, total numeric(9, 2))")
    database.execute("INSERT INTO sums VALUES (0, 'NaN')")
    remove = {"type": "RemoveFields", "field_pointers": [["total"]]}
    pipeline.write(transforms=[ROW | {"deletes": "drop"}, remove]).catch_up()
    database.execute("INSERT INTO sums SELECT generate_series(1, 20), 'NaN'")
    database.execute("INSERT INTO sums VALUES (21, 'NaN')")
    pipeline.catch_up()
    assert values(pipeline.events()) == [{"id": id_} for id_ in range(22)]


@on_native
def test_a_failure_in_a_batch_names_its_row_and_loses_nothing(pipeline, database, monkeypatch):
    database.execute("CREATE TABLE blobs (id int PRIMARY KEY, data bytea)")
    pipeline.write(transforms=[ROW], values={"binary": "hex"}).catch_up()
    for first in (1, 21):
        database.execute(
            "INSERT INTO blobs SELECT n, int4send(n) FROM generate_series(%s::int, %s::int) n",
            [first, first + 19],
        )

    def failing_at_30(*types):
        convert = transcoder(*types)
        return lambda cell: 1 / 0 if convert(cell) == "0000001e" else convert(cell)

    transcoder = formats.transcoder
    with monkeypatch.context() as patch:
        patch.setattr(formats, "transcoder", failing_at_30)
        with pytest.raises(StepFailure, match=r'blobs at LSN .*column "data"'):
            run_pipeline(load_spec(pipeline.file), until_caught_up=True)
    assert [row["id"] for row in values(pipeline.events())] == [*range(1, 30)]
    again = [(row["id"], row["data"]) for row in values(pipeline.catch_up())]
    assert again == [(id_, f"{id_:08x}") for id_ in range(21, 41)]


@on_native
def test_the_report_counts_and_samples_rows(pipeline, database, pets):
    database.execute("INSERT INTO pets SELECT generate_series(2, 1000), 'Tom'")
    report = pipeline.folder / "report.json"
    result = pipeline.write(transforms=[ROW]).command(
        "run", "--until-caught-up", "--report", report
    )
    assert "Delivered 1,000 events" in result.stderr
    found = json.loads(report.read_text())
    assert found["delivered"] == 1000
    assert [each["value"] for each in found["sample"]] == values(pipeline.events()[-50:])


@on_native
def test_a_bad_row_leaves_its_batch_as_a_dead_letter_and_a_newer_row_supersedes_it(
    pipeline, database, pets
):
    share = {"path": ["share"], "value": "{{ 100 // (record.name | length) }}"}
    transforms = [ROW, {"type": "AddFields", "fields": [share]}]
    pipeline.write(transforms=transforms, on_error="dead_letter").catch_up()

    database.execute("INSERT INTO pets SELECT generate_series(2, 30), 'Tom'")
    database.execute(
        "INSERT INTO pets SELECT n, repeat('a', 60 - n) FROM generate_series(31, 60) n"
    )
    assert [row["id"] for row in values(pipeline.catch_up())] == [*range(2, 60)]
    assert letter_states(pipeline) == ["waiting"]
    database.execute("UPDATE pets SET name = 'Bo'")
    assert [row["share"] for row in values(pipeline.catch_up())] == [50] * 60
    assert letter_states(pipeline) == ["superseded"]


@on_native
def test_the_one_row_that_a_filter_leaves_supersedes_no_later_letter(pipeline, database, pets):
    share = {"path": ["share"], "value": "{{ 100 // (record.name | length) }}"}
    transforms = [
        KEEP | {"rules": {"column": "id", "is": 5}},
        ROW,
        {"type": "AddFields", "fields": share},
    ]
    pipeline.write(transforms=transforms, on_error="dead_letter").catch_up()
    database.execute("""
        INSERT INTO pets SELECT generate_series(2, 30), 'Tom';
        UPDATE pets SET name = '' WHERE id = 5
    """)
    assert [row["share"] for row in values(pipeline.catch_up())] == [33]
    assert letter_states(pipeline) == ["waiting"]


def letter_states(pipeline):
    listed = rowtailor("dead-letters", "list", pipeline.file, "--json")
    return [letter["state"] for letter in json.loads(listed.stdout)["dead_letters"]]


@on_native
@pytest.mark.parametrize(("entry", "fix"), [("before.name", "before"), ("after.name", "record")])
def test_a_column_is_no_metadata(pipeline, pets, entry, fix):
    pipeline.write(transforms=[ROW | {"metadata": [entry]}, REMOVE_ALL])
    assert f"{{{{ {fix}.name }}}}" in pipeline.failure()
