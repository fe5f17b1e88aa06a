"""The source is compared as the spec shapes it."""

import pytest

from rowtailor.diagnostics import RowtailorError
from tests.support.pipeline import ROW
from tests.verify.copies import SALT


def added(**fields):
    listed = [{"path": [name], "value": f"{{{{ {value} }}}}"} for name, value in fields.items()]
    return {"type": "AddFields", "fields": listed}


def test_renames_casts_flattened_and_added_fields_are_followed(copy, items):
    copy.database.execute("""ALTER TABLE items ADD doc jsonb DEFAULT '{"x": {"y": 1}}'""")
    steps = [
        ROW | {"metadata": ["op", "lsn", "table"]},
        {"type": "RenameFields", "fields": {"a": "b", "b": "a", "id": "number"}},
        {"type": "CastFields", "fields": {"price": "string"}},
        added(twice="record.number * 2", at="now_utc()", later="record.at", of="source.table"),
        added(day="today_utc()", lsn="source.lsn"),
        {"type": "Flatten"},
    ]
    copy.write(transforms=steps).catch_up()
    copy.database.execute("UPDATE items SET a = 'new' WHERE id = 1")
    copy.catch_up()
    report = copy.verify()["items"]
    assert (report.differences, report.pending) == (0, 0)
    assert report.left_out.keys() == {"__op", "__lsn", "at", "later", "day", "lsn"}
    copy.plant("UPDATE items SET twice = 0, __table = 'x', a = 'a2', b = 'b2' WHERE id = 2")
    assert copy.verify()["items"].columns.keys() == {"twice", "__table", "a", "b"}


@pytest.mark.parametrize(
    "spec",
    [
        {"columns": {"mask": {"public.items.a": "redact"}}},
        {"transforms": [ROW, {"type": "RenameFields", "fields": {"a": "b", "b": "a"}}]},
        {"transforms": [{"type": "Keep", "rules": [{"column": "id", "is_one_of": [1, 2]}]}]},
        {"transforms": [{"type": "Keep", "rules": [{"column": "b", "is_empty": True}]}]},
        {
            "transforms": [
                ROW,
                {
                    "type": "RemoveFields",
                    "field_pointers": [["a"]],
                    "condition": "{{ record.ratio > 0 }}",
                },
            ]
        },
    ],
    ids=["mask", "rename", "filter", "null filter", "removal"],
)
def test_a_mirror_that_equals_the_unshaped_source_differs(in_postgres, items, spec):
    in_postgres.catch_up()
    assert in_postgres.write(**spec).verify()["items"].differences >= 48


def test_a_chosen_key_is_followed_and_repaired(in_sqlite, items):
    copy = in_sqlite
    copy.database.execute("""
        ALTER TABLE items REPLICA IDENTITY FULL;
        CREATE TABLE bare AS TABLE items; ALTER TABLE bare REPLICA IDENTITY FULL
    """)
    copy.write(keys={"public.*": ["price"]}).catch_up()
    for table in ("items", "bare"):
        copy.plant(f"UPDATE {table} SET price = '0.01' WHERE id = 1")
    kinds = ("missing", "extra")
    assert copy.findings(repairs=True) == {(t, k): 1 for t in ("items", "bare") for k in kinds}
    assert copy.catch_up() == 2
    assert copy.findings() == {}


def test_what_the_users_code_cannot_repeat_is_left_out(in_sqlite, items):
    copy = in_sqlite
    (copy.file.parent / "stamping.py").write_text(
        "import time\n"
        "def stamp(record):\n"
        "    record.update(second=int(time.time()), upper=record['a'].upper())\n"
    )
    copy.write(transforms=[ROW, {"type": "Python", "call": "stamping:stamp"}]).catch_up()
    copy.plant("UPDATE items SET upper = 'x' WHERE id = 1", "UPDATE items SET second = 0")
    report = copy.verify()["items"]
    assert (report.different, report.columns, [*report.left_out]) == (1, {"upper": 1}, ["second"])


@pytest.mark.parametrize(
    "step",
    [
        ROW | {"deletes": "drop"},
        {"type": "Keep", "when": "{{ op != 'd' and now_utc().year > 2000 }}"},
    ],
    ids=["archive", "varying filter"],
)
def test_rows_that_the_spec_keeps_are_never_removed(in_sqlite, items, step):
    copy = in_sqlite
    copy.write(transforms=[step]).catch_up()
    copy.database.execute("DELETE FROM items WHERE id = 1")
    copy.catch_up()
    copy.plant("UPDATE items SET a = 'x' WHERE id = 2")
    report = copy.verify(repairs=True)["items"]
    assert (report.extra, report.different) == (0, 1)
    assert "extra rows are not looked for" in report.notes[-1]
    copy.catch_up()
    assert [row[1] for row in copy.mirror.tuples()[:2]] == ["a1", "a2"]


@pytest.mark.parametrize("by_step", [True, False])
@pytest.mark.parametrize(
    ("dropped", "repaired"), [("update", [(1, 0), (2, 0), (3, 0)]), ("insert", [(1, 7)])]
)
def test_a_repair_brings_no_write_that_is_left_out(in_sqlite, by_step, dropped, repaired):
    copy, kept = in_sqlite, [*{"insert", "update", "delete", "truncate"} - {dropped}]
    published = "insert, update, delete, truncate" if by_step else ", ".join(kept)
    copy.database.execute(f"""
        CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 0), (2, 0);
        CREATE TABLE notes AS TABLE items; ALTER TABLE notes REPLICA IDENTITY FULL;
        CREATE PUBLICATION mine FOR TABLE items, notes WITH (publish = '{published}')
    """)
    steps = [{"type": "Keep", "operations": [*kept, "snapshot"]}] if by_step else []
    copy.write({"publication": "mine"}, transforms=steps).catch_up()
    for table in ("items", "notes"):
        copy.database.execute(
            f"UPDATE {table} SET n = 7 WHERE id = 1; INSERT INTO {table} VALUES (3, 0)"
        )
    copy.catch_up()
    notes = copy.mirror.tuples("notes")
    copy.plant("DELETE FROM items WHERE id = 2", "UPDATE items SET n = 8 WHERE n = 7")
    reports = copy.verify(repairs=True)
    assert f"drops {dropped}s" in reports["items"].notes[-1]
    assert (reports["items"].to_repair, reports["notes"].to_repair) == (1, 0)
    copy.catch_up()
    assert (copy.mirror.tuples(), copy.mirror.tuples("notes")) == (repaired, notes)


@pytest.mark.parametrize(
    ("published", "kept", "removal"),
    [
        ("insert, update, delete, truncate", ["snapshot", "delete"], "TRUNCATE items"),
        ("insert, update, delete", None, "TRUNCATE items"),
        ("insert, update, truncate", None, "DELETE FROM items"),
    ],
)
def test_a_repair_applies_no_removal_that_is_left_out(in_sqlite, items, published, kept, removal):
    copy = in_sqlite
    copy.database.execute(f"CREATE PUBLICATION mine FOR TABLE items WITH (publish = '{published}')")
    steps = [{"type": "Keep", "operations": kept}] if kept else []
    copy.write({"publication": "mine"}, transforms=steps).catch_up()
    copy.database.execute(removal)
    copy.catch_up()
    assert copy.findings(repairs=True) == {}
    copy.catch_up()
    assert len(copy.mirror.tuples()) == 50


def test_a_row_on_which_a_step_fails_is_missing_and_its_old_copy_stays(in_sqlite, items):
    copy = in_sqlite
    copy.write(transforms=[ROW, added(part="100 / record.ratio")], on_error="dead_letter")
    copy.catch_up()
    copy.database.execute("UPDATE items SET ratio = 0 WHERE id = 1")
    copy.catch_up()
    assert copy.findings(repairs=True) == {("items", "missing"): 1}
    copy.catch_up()
    assert len(copy.mirror.tuples()) == 50


def test_keys_that_the_mirror_has_yet_to_hide_are_neither_shown_nor_stored(in_sqlite):
    copy = in_sqlite
    copy.database.execute("CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('secret')")
    copy.catch_up()
    report = copy.write(columns={"mask": {"public.t.k": "hash"}, **SALT}).verify(repairs=True)["t"]
    assert (report.missing, report.extra) == (1, 1)
    assert "secret" not in repr(report)
    assert list(copy.state.glob("remove-*")) == []

    copy.catch_up()
    copy.database.execute("ALTER TABLE t RENAME k TO other")
    with pytest.raises(RowtailorError, match=r"public\.t"):
        copy.verify()
