"""What a spec newly hides is hidden in the rows that a mirror already has."""

import itertools
import json
from contextlib import closing
from dataclasses import replace
from hashlib import sha256

import pytest

from rowtailor.connectors.mirror.sink import TableSink
from rowtailor.connectors.mysql.mirror import MySql
from rowtailor.diagnostics import RowtailorError
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of
from tests.sinks.table.events import LONG, Saved, Table, to_events
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror
from tests.support.database import fresh_database
from tests.support.pipeline import ROW
from tests.support.saved import INT, MONEY, TEXT, UNAVAILABLE, column

SECRET = "078-05-1120"
ITEMS = Table(ssn=TEXT, label=TEXT)
DATE = column("int32", "io.debezium.time.Date")
UUID = column("string", "io.debezium.data.Uuid")
DERIVED = {"type": "AddFields", "fields": {"path": "area", "value": "{{ record.ssn[:6] }}"}}


def hashed(text, salt="pepper"):
    return sha256(f"{salt}{text}".encode()).hexdigest()


def masks(salt="pepper", table="public.items", **methods):
    return {"mask": {f"{table}.{name}": each for name, each in methods.items()}, "salt": salt}


def hide(saved, columns=None, *records, **sections):
    saved.sections = {"columns": columns or {}, **sections}
    return saved.run(*records)


def assert_nowhere(mirror, text=SECRET):
    assert text not in str(mirror.query("SELECT * FROM _rowtailor_marks"))
    for path in mirror.path.parent.glob(f"{mirror.path.name}*") if hasattr(mirror, "path") else ():
        assert text.encode() not in path.read_bytes()


def as_released(mirror):
    """Make the ledger what format 1 had."""
    for row in mirror.query("SELECT name, layout FROM _rowtailor_tables"):
        layout = json.loads(row["layout"])
        kept = {name: layout[name] for name in ("destination", "epoch", "key", "columns")}
        mirror.query(
            f"UPDATE _rowtailor_tables SET format = 1, layout = '{json.dumps(kept)}'"
            f" WHERE name = '{row['name']}'"
        )


@pytest.mark.parametrize(
    ("columns", "transforms", "value"),
    [
        ({"exclude": ["*.*.ssn"]}, [], None),
        ({}, [ROW, {"type": "RemoveFields", "field_pointers": [["ssn"]]}], None),
        (masks(ssn="redact"), [], ""),
        (masks(ssn="hash"), [], hashed(SECRET)),
    ],
    ids=["exclude", "remove", "redact", "hash"],
)
def test_old_rows_are_hidden_without_a_new_event(saved, columns, transforms, value):
    saved.run(
        ITEMS.insert(9, SECRET, "a"), ITEMS.insert(2, None, "b"), ITEMS.insert(3, SECRET, "c")
    )
    saved.run(ITEMS.move(9, 1, UNAVAILABLE, "a"), ITEMS.delete(3))
    assert SECRET in str(saved.target.query("SELECT * FROM _rowtailor_marks"))
    for _ in range(2):
        mirror = hide(saved, columns, transforms=transforms)
        assert mirror.tuples() == [(1, value, "a"), (2, None, "b")]
        assert_nowhere(mirror)


@pytest.mark.parametrize("method", ["hash", "redact"])
def test_a_value_is_masked_in_place_as_its_event_would_be(saved, method):
    columns = {"text": TEXT, "number": LONG, "price": MONEY, "day": DATE, "token": UUID}
    cells = ("é ", -5, "EJo=", 19000, "6b1f0a9e-3c1d-4f5e-8a7b-0c9d8e7f6a5b")
    table = Table(**columns)
    saved.run(table.insert(1, *cells))
    old, new = hide(
        saved, masks(**dict.fromkeys(columns, method)), table.insert(2, *cells)
    ).tuples()
    assert old[1:] == new[1:]
    assert None not in old


def test_a_hashed_key_still_finds_its_row(saved):
    table = Table(key=("id", "ssn"), ssn=TEXT, label=TEXT)
    saved.run(table.insert(1, SECRET, "a"), table.insert(2, SECRET, "b"))
    saved.run(table.snapshot("first", 2, SECRET, "b"))  # It leaves a list of keys.
    mirror = hide(saved, masks(id="hash", ssn="hash"), table.update(1, SECRET, "changed"))
    rows = {(hashed(1), hashed(SECRET), "changed"), (hashed(2), hashed(SECRET), "b")}
    assert set(mirror.tuples()) == rows
    assert_nowhere(mirror)


def test_rows_without_a_key_or_a_schema_are_hashed(saved):
    table = Table(key=(), has_schemas=False, ssn=None, n=None)
    saved.run(table.insert(SECRET, 1), table.insert(SECRET, 1))
    assert hide(saved, masks(ssn="hash", n="hash")).tuples() == [(hashed(SECRET), hashed(1))] * 2


def test_a_new_salt_or_method_leaves_no_old_hash(saved, caplog):
    table = Table(n=INT, ssn=TEXT)
    hide(saved, masks(n="hash", ssn="hash"), table.insert(1, 5, SECRET))
    mirror = hide(saved, masks("other", n="redact", ssn="hash"), table.insert(2, 5, SECRET))
    assert mirror.tuples() == [(1, None, None), (2, 0, hashed(SECRET, "other"))]
    assert "cannot be computed" in caplog.text
    assert_nowhere(mirror, hashed(SECRET))
    assert "other" not in str(mirror.query("SELECT * FROM _rowtailor_tables"))


def test_a_mask_that_was_lifted_for_a_while_hashes_nothing_twice(in_sqlite):
    hide(in_sqlite, masks(ssn="hash"), ITEMS.insert(1, SECRET, "a"))
    hide(in_sqlite, {}, ITEMS.insert(2, SECRET, "b"))
    assert hide(in_sqlite, masks(ssn="hash")).tuples() == [(1, None, "a"), (2, None, "b")]


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("columns", "value"),
    [
        (masks(ssn="hash"), hashed(SECRET)),
        (masks(ssn="redact"), ""),
        ({"exclude": "*.*.ssn"}, None),
    ],
)
def test_renamed_and_derived_fields_are_hidden(in_sqlite, is_released, columns, value):
    steps = [ROW, DERIVED, {"type": "RenameFields", "fields": {"ssn": "tax"}}]
    mirror = hide(in_sqlite, {}, ITEMS.insert(1, SECRET, "a"), transforms=steps)
    if is_released:
        as_released(mirror)
    if value is None:
        steps.remove(DERIVED)
    if value is None and is_released:
        mirror.query("UPDATE items SET area = NULL")  # Format 1 does not say where it came from.
    hide(in_sqlite, columns, transforms=steps)
    assert mirror.query("SELECT tax, area, label FROM items") == [
        {"tax": value, "area": None, "label": "a"}
    ]
    assert_nowhere(mirror, SECRET[:6])


def test_a_released_mirror_s_field_of_a_redacted_column_stays(in_sqlite):
    hide(in_sqlite, masks(ssn="redact"), ITEMS.insert(1, SECRET, "a"), transforms=[ROW, DERIVED])
    as_released(in_sqlite.target)
    assert in_sqlite.run().tuples() == [(1, "", "a", "")]


def test_a_field_that_outlives_its_removed_column_stays(in_sqlite):
    hide(in_sqlite, {}, ITEMS.insert(1, SECRET, "a"), transforms=[ROW, DERIVED])
    steps = [ROW, DERIVED, {"type": "RemoveFields", "field_pointers": [["ssn"]]}]
    assert hide(in_sqlite, transforms=steps).tuples() == [(1, None, "a", SECRET[:6])]


@pytest.mark.parametrize("is_released", [False, True])
def test_the_column_that_a_rename_left_behind_is_hidden(in_sqlite, is_released):
    in_sqlite.run(ITEMS.insert(1, SECRET, "a"), Table(tax=TEXT, label=TEXT).insert(2, SECRET, "b"))
    if is_released:
        as_released(in_sqlite.target)
    mirror = hide(in_sqlite, masks(tax="hash"))
    assert mirror.tuples() == [(1, None, "a", None), (2, None, "b", hashed(SECRET))]


def test_a_dropped_column_stays_when_another_is_hidden(in_sqlite):
    in_sqlite.run(ITEMS.insert(1, SECRET, "a"), Table(ssn=TEXT).insert(2, SECRET))
    assert hide(in_sqlite, masks(ssn="redact")).tuples() == [(1, "", "a"), (2, "", None)]


def test_an_older_event_that_comes_again_blanks_no_newer_column(in_sqlite):
    in_sqlite.run(Table(label=TEXT).insert(1, "a"))
    wider = Table(label=TEXT, colour=TEXT, ssn=TEXT).insert(2, "b", "red", SECRET)
    mirror = hide(in_sqlite, {"exclude": "*.*.ssn"}, wider, Table(label=TEXT).update(1, "c"))
    assert mirror.tuples() == [(1, "c", None), (2, "b", "red")]


def test_a_column_that_is_renamed_to_an_excluded_name_is_hidden(in_sqlite):
    in_sqlite.run(ITEMS.insert(1, SECRET, "a"))
    renamed = Table(tax=TEXT, label=TEXT).insert(2, SECRET, "b")
    mirror = hide(in_sqlite, {"exclude": "public.items.tax"}, renamed)
    assert mirror.tuples() == [(1, None, "a"), (2, None, "b")]


def test_a_field_inside_json_is_hidden(in_sqlite):
    table = Table(profile=column("string", "io.debezium.data.Json"), label=TEXT)
    in_sqlite.run(table.insert(1, json.dumps({"ssn": SECRET}), "a"))
    steps = [ROW, {"type": "RemoveFields", "field_pointers": [["**", "ssn"]]}]
    assert hide(in_sqlite, transforms=steps).tuples() == [(1, "{}", "a")]


def test_an_allow_list_hides_what_it_leaves_out(in_sqlite):
    in_sqlite.run(ITEMS.insert(1, SECRET, "a"))
    mirror = hide(in_sqlite, {"include": ["public.items.id", "public.items.label"]})
    assert mirror.tuples() == [(1, None, "a")]


def test_a_table_that_only_its_topic_names_is_hidden(in_sqlite):
    in_sqlite.run({"destination": "cdc.items", "key": {"id": 1}, "value": {"id": 1, "ssn": SECRET}})
    (row,) = hide(in_sqlite, masks(ssn="hash")).query("SELECT name FROM _rowtailor_tables")
    assert in_sqlite.target.tuples(row["name"]) == [(1, hashed(SECRET))]


def document(number, **fields):
    id_ = {"$oid": f"{number:024x}"}
    source = {"connector": "mongodb", "db": "shop", "collection": "items", "ord": number}
    value = {
        "op": "c",
        "before": None,
        "after": json.dumps({"_id": id_, **fields}),
        "source": source,
    }
    return {"destination": "shop.shop.items", "key": {"id": json.dumps(id_)}, "value": value}


def test_documents_are_hidden_as_their_events_would_be(saved):
    fields = {
        "ssn": SECRET,
        "pin": 7,
        "name": "Kim",
        "profile": {"ssn": SECRET, "city": "Oslo", "tags": [{"a": "x"}]},
    }
    saved.run(document(1, **fields))
    columns = masks(
        table="shop.items", _id="hash", ssn="hash", pin="hash", **{"profile.tags.a": "hash"}
    )
    columns |= {"exclude": "shop.items.profile.ssn"}
    old = hide(saved, columns).tuples()
    assert_nowhere(saved.target)
    assert saved.run(document(1, **fields)).tuples() == old
    assert "Oslo" in str(old)


def test_the_table_of_an_earlier_name_is_hidden_too(in_sqlite):
    in_sqlite.run(ITEMS.insert(1, SECRET, "a"))
    sink = in_sqlite.target.sink | {"names": {"items": "things"}}
    assert_nowhere(hide(in_sqlite, masks(ssn="hash"), sink=sink))


def test_an_adopted_table_is_hidden_and_another_pipeline_s_is_not(in_sqlite, tmp_path):
    mirror = in_sqlite.target
    (tmp_path / "other").mkdir()
    other = Saved(tmp_path / "other", mirror)
    hide(other, {}, Table("public.notes", ssn=TEXT).insert(1, "theirs"), name="other")
    mirror.query("CREATE TABLE items (id int PRIMARY KEY, ssn varchar(64), pin text)")
    mirror.query(f"INSERT INTO items VALUES (1, '{SECRET}', '{SECRET}')")
    columns = masks(table="*.*", ssn="hash") | {"exclude": "*.*.pin"}
    record = Table(ssn=TEXT, pin=TEXT).insert(2, None, SECRET)
    hide(in_sqlite, columns, record, sink=mirror.sink | {"adopt": True})
    assert mirror.tuples() == [(1, hashed(SECRET), None), (2, None, None)]
    assert mirror.tuples("notes") == [(1, "theirs")]


def test_a_column_that_cannot_be_hidden_stops_the_run(in_sqlite):
    in_sqlite.target.query("CREATE TABLE items (id int PRIMARY KEY, ssn text NOT NULL)")
    in_sqlite.run(Table(ssn=TEXT).insert(1, SECRET))
    with pytest.raises(RowtailorError, match="take nulls"):
        hide(in_sqlite, {"exclude": "*.*.ssn"})


def test_a_released_mirror_with_an_unchanged_mask_stays_as_it_is(saved):
    table = Table(ssn=TEXT, label=TEXT, n=INT, old=TEXT)
    columns, steps = masks(id="hash", ssn="hash", n="redact"), [ROW, DERIVED]
    records = (
        table.insert(1, SECRET, "a", 5, "x"),
        Table(ssn=TEXT, label=TEXT, n=INT).insert(2, SECRET, "b", 5),
    )
    before = hide(saved, columns, *records, transforms=steps).tuples()
    as_released(saved.target)
    assert saved.run().tuples() == saved.run().tuples() == before


def test_a_released_mirror_whose_mask_came_late_is_mended(saved):
    table = Table(key=("ssn",), ssn=TEXT, label=TEXT)
    saved.run(
        table.insert(SECRET, "old"), table.insert("b", "only"), table.insert(hashed(SECRET), "new")
    )
    as_released(saved.target)
    rows = {(hashed(SECRET), "new"), (hashed("b"), "only")}
    assert set(hide(saved, masks(ssn="hash")).tuples()) == rows


def test_duckdb_s_file_keeps_all_else_when_it_is_rewritten(tmp_path, caplog):
    mirror = DuckDbMirror(tmp_path / "mirror.duckdb")
    saved = Saved(tmp_path, mirror)
    saved.run(ITEMS.insert(1, SECRET, "a"))
    mirror.query("CREATE SCHEMA mine; CREATE TABLE mine.t AS SELECT 5 AS n")
    mirror.query("CREATE VIEW labels AS SELECT label FROM items; CREATE INDEX i ON items (label)")
    mirror.path.chmod(0o600)
    assert_nowhere(hide(saved, masks(ssn="hash")))
    assert mirror.query("FROM mine.t, labels") == [{"n": 5, "label": "a"}]
    assert mirror.query("SELECT index_name FROM duckdb_indexes()") == [{"index_name": "i"}]
    assert mirror.path.stat().st_mode & 0o777 == 0o600

    with mirror.connect() as other:
        hide(saved, masks(ssn="redact"))
        other.execute("INSERT INTO mine.t VALUES (6)")
    assert "unused blocks" in caplog.text
    assert (len(mirror.query("FROM mine.t")), mirror.tuples()) == (2, [(1, "", "a")])


class Crash(BaseException):
    pass


def test_a_crash_at_any_commit_hashes_each_value_once(tmp_path, mysql_database, monkeypatch):
    """MySQL has the most commits, since each ALTER TABLE is one."""
    table = Table(day=DATE, ssn=TEXT)
    run, statements = MySql.run, iter(())

    def run_or_crash(self, sql):
        rows = run(self, sql)
        if sql.startswith(("ALTER", "COMMIT")) and next(statements, None) == 0:
            raise Crash
        return rows

    monkeypatch.setattr(MySql, "run", run_or_crash)
    for commits in itertools.count():
        mysql_database.execute("DROP TABLE IF EXISTS items")
        (folder := tmp_path / str(commits)).mkdir()
        saved = Saved(folder, MySqlMirror(mysql_database))
        hide(saved, {}, table.insert(1, 19000, SECRET))
        statements = iter(range(commits, -1, -1))
        try:
            hide(saved, masks(id="hash", day="hash", ssn="hash"))
            break
        except Crash:
            assert saved.run().tuples() == [(hashed(1), hashed(19000), hashed(SECRET))]
    assert commits > 5


def test_only_a_snapshot_that_began_after_a_new_mask_fills_in_its_values(sqlite):
    (event,) = to_events([ITEMS.insert(1, SECRET, "a")])

    def run(salt, *calls):
        """Gives the tables that the sink asks for at the start."""
        spec = {"name": "shop", "sink": sqlite.sink, "columns": masks(salt, ssn="hash")}
        spec = validate_spec(spec)
        (delivery,) = to_deliveries(spec, [event.table])
        with closing(spec.sink.open(sink_context_of(spec))) as sink:
            asked = sink.prepare([replace(delivery, can_snapshot=True)])
            for call in calls:
                getattr(sink, call)([delivery.table])
        return asked

    assert not run("one", "begin_snapshot")
    assert run("two", "end_snapshot") == run("two", "begin_snapshot") == ["public.items"]
    assert not run("two", "end_snapshot")
    assert not run("two")


# With a source that can take another snapshot


class Live:
    def __init__(self, folder, database, mirror):
        self.folder, self.database, self.mirror = folder, database, mirror
        database.execute(f"""
            CREATE TABLE items (id int PRIMARY KEY, ssn text, seen timestamptz DEFAULT now());
            ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1, '{SECRET}')
        """)

    def run(self, columns=None, source=(), **sections):
        source = self.database.source | {"tables": "public.*"} | dict(source)
        spec = {
            "name": "shop",
            "source": source,
            "sink": self.mirror.sink,
            "columns": columns or {},
        }
        run_pipeline(validate_spec(spec | sections), self.folder / "state", until_caught_up=True)
        return self.mirror


@pytest.fixture
def live(tmp_path, database, sqlite):
    return Live(tmp_path, database, sqlite)


@pytest.mark.parametrize("snapshot", ["initial", "only"])
def test_a_new_snapshot_brings_what_cannot_be_computed(live, snapshot, caplog):
    def run(salt):
        columns = masks(salt, id="hash", ssn="hash")
        return live.run(columns, {"snapshot": snapshot}, transforms=[ROW, DERIVED])

    live.run({}, {"snapshot": snapshot}, transforms=[ROW, DERIVED])
    for salt in ("one", "two"):
        rows = run(salt).query("SELECT id, ssn, area FROM items")
        assert rows == [
            {"id": hashed(1, salt), "ssn": hashed(SECRET, salt), "area": hashed(SECRET, salt)[:6]}
        ]
        assert_nowhere(live.mirror, SECRET[:6])
    with caplog.at_level("INFO"):
        caplog.clear()
        run("two")
    assert "Taking a snapshot" not in caplog.text


def test_the_snapshot_is_not_forgotten_in_a_crash(live, monkeypatch):
    def prepare_and_crash(self, *arguments):
        prepare(self, *arguments)
        raise Crash

    prepare = TableSink.prepare
    live.run(masks("one", ssn="hash"))
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(TableSink, "prepare", prepare_and_crash)
        live.run(masks(ssn="hash"))
    assert live.run(masks(ssn="hash")).query("SELECT ssn FROM items") == [{"ssn": hashed(SECRET)}]


@pytest.mark.parametrize(
    ("migration", "hidden"),
    [
        ("ALTER TABLE items RENAME ssn TO tax", "public.items.tax"),
        ("ALTER TABLE items RENAME ssn TO tax; ALTER TABLE items ADD ssn text", "public.items.tax"),
        ("ALTER TABLE items RENAME TO things", "public.things.ssn"),
        (
            "ALTER TABLE items RENAME TO things; CREATE TABLE items (id int PRIMARY KEY);"
            "INSERT INTO items VALUES (1)",
            "public.things.ssn",
        ),
    ],
)
@pytest.mark.parametrize("runs_between", [False, True])
def test_what_a_rename_left_behind_is_hidden_by_its_new_name(live, migration, hidden, runs_between):
    live.run()
    live.database.execute(migration)
    if runs_between:
        live.run()
    assert_nowhere(live.run({"mask": {hidden: "hash"}, "salt": "pepper"}))


@pytest.mark.parametrize(
    "columns",
    [masks(id="hash", seen="hash"), masks(ssn="hash"), {"exclude": ["public.items.ssn"]}],
    ids=["key and type", "text", "exclude"],
)
def test_what_is_no_longer_hidden_comes_back(tmp_path, postgres, target, columns):
    with fresh_database(postgres) as source:
        live = Live(tmp_path, source, target)
        rows = live.run().tuples()
        assert live.run(columns).tuples() != rows
        assert live.run().tuples() == rows
        source.execute("DELETE FROM items")
        assert live.run().tuples() == []


def test_a_key_that_is_no_longer_hashed_doubles_no_row(in_sqlite):
    codes = Table(key=("code",), code=TEXT, label=TEXT)
    mirror = hide(in_sqlite, masks(code="hash"), codes.insert("a", "old"))
    with pytest.raises(RowtailorError, match="no longer hashed"):
        hide(in_sqlite, {}, codes.insert("a", "new"))
    assert hide(in_sqlite, masks(code="hash")).tuples() == [(hashed("a"), "new")]
    mirror.query("DROP TABLE items")
    with pytest.raises(RowtailorError, match="emptied or dropped"):
        hide(in_sqlite, {}, codes.insert("b", "clear"))
    assert in_sqlite.run_again().tuples() == [("a", "new"), ("b", "clear")]
    assert len(in_sqlite.run().tuples()) == 2


def test_a_hidden_column_that_the_user_has_dropped_leaves_no_value(in_sqlite):
    mirror = in_sqlite.run(ITEMS.insert(9, SECRET, "a"))
    in_sqlite.run(ITEMS.move(9, 1, UNAVAILABLE, "a"))
    mirror.query("ALTER TABLE items DROP COLUMN ssn")
    assert_nowhere(hide(in_sqlite, {"exclude": ["*.*.ssn"]}))


def test_an_archive_keeps_its_deleted_rows(live):
    archive = [{"type": "Keep", "operations": ["snapshot", "insert", "update"]}]
    live.run(transforms=archive)
    live.database.execute("DELETE FROM items")
    mirror = live.run(masks(ssn="hash"), transforms=archive)
    assert mirror.query("SELECT ssn FROM items") == [{"ssn": hashed(SECRET)}]


def test_a_released_mirror_s_values_that_only_look_hashed_are_replaced(live):
    token = hashed("token")
    live.database.execute(f"UPDATE items SET ssn = '{token}'")
    as_released(live.run())
    assert live.run(masks(ssn="hash")).query("SELECT ssn FROM items") == [{"ssn": hashed(token)}]
    assert_nowhere(live.mirror, token)
