"""A mirror writes only tables that are its own, and none that would merge rows."""

import json
import re
from contextlib import closing

import pytest

from rowtailor.analysis.check import check_spec
from rowtailor.diagnostics import Code, RowtailorError, SpecError
from rowtailor.spec.load import validate_spec
from tests.compatibility import stored
from tests.compatibility.dumps import restore_mirror
from tests.sinks.table.events import Saved, Table
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror, SqliteMirror
from tests.sinks.table.test_columns import decimal
from tests.support.saved import TEXT, column

ITEMS = Table(label=TEXT)
CODES = Table(key=("code",), code=TEXT, label=TEXT)


def checked(saved):
    return [each for each in check_spec(validate_spec(saved.spec)) if each.is_error]


def refusal(saved, *records):
    """What `check` and a run both say."""
    saved.add(*records)
    (found,) = checked(saved)
    assert found.code is Code.SINK_NOT_OWNED
    with pytest.raises(RowtailorError) as failure:
        saved.run()
    assert found.message in str(failure.value)
    return str(found)


def with_sink(saved, **options):
    saved.sections["sink"] = saved.target.sink | options
    return saved


def another(saved, **sections):
    """A second pipeline into the same database."""
    (folder := saved.folder / "another").mkdir()
    other = Saved(folder, saved.target)
    other.sections = sections
    return other


def has_table(target, name):
    try:
        target.query(f"SELECT * FROM {name}")
    except Exception as error:
        assert name.rpartition(".")[2] in str(error) or "Unknown database" in str(error)
        return False
    return True


def test_rows_of_the_user_s_are_left_alone_until_they_are_adopted(saved):
    mirror = saved.target
    mirror.query("CREATE TABLE items (id int PRIMARY KEY, label text)")
    mirror.query("INSERT INTO items VALUES (1, 'mine'), (2, 'mine')")
    assert "adopt: true" in refusal(saved, ITEMS.snapshot("last", 1, "new"))
    assert mirror.tuples() == [(1, "mine"), (2, "mine")]
    assert not has_table(mirror, "_rowtailor_tables")

    assert checked(with_sink(saved, adopt=True)) == []
    assert saved.run().tuples() == [(1, "new")]
    assert with_sink(saved).run(ITEMS.insert(3, "c")).tuples() == [(1, "new"), (3, "c")]


@pytest.mark.parametrize("first", [ITEMS.truncate(), ITEMS.delete(1)[1]])
def test_a_truncate_or_a_tombstone_that_comes_first_is_judged_too(in_sqlite, first):
    in_sqlite.target.query("CREATE TABLE items (id int PRIMARY KEY)")
    in_sqlite.target.query("INSERT INTO items VALUES (1)")
    with pytest.raises(RowtailorError, match="did not write"):
        in_sqlite.run(first)
    assert in_sqlite.target.tuples() == [(1,)]


def test_another_deployment_may_share_the_database_but_no_table(saved):
    saved.run(ITEMS.insert(1, "a"))
    production = another(saved, environment="production")
    production.run(Table("public.notes").insert(7))
    assert "(no environment" in refusal(production, ITEMS.snapshot("last", 2, "b"))
    assert saved.target.tuples() == [(1, "a")]

    assert with_sink(production, adopt=True).run().tuples() == [(2, "b")]
    assert '"production"' in refusal(saved, ITEMS.insert(3, "c"))


def test_a_table_that_was_dropped_belongs_to_nobody(in_sqlite):
    in_sqlite.run(ITEMS.insert(1, "a")).query("DROP TABLE items")
    assert another(in_sqlite, name="other").run(ITEMS.insert(2, "b")).tuples() == [(2, "b")]


@pytest.mark.parametrize("removal", ["DROP TABLE items", "ALTER TABLE items RENAME TO old"])
def test_a_table_with_the_same_columns_in_the_mirror_s_place_is_not_taken_for_it(saved, removal):
    saved.run(ITEMS.insert(1, "a"))
    mirror = saved.run(Table(id=column("int64"), label=TEXT).insert(2, "the table is widened"))
    mirror.query(removal)
    mirror.query("CREATE TABLE items (id bigint PRIMARY KEY, label text)")
    mirror.query("INSERT INTO items VALUES (1, 'mine')")
    assert "did not write" in refusal(saved, ITEMS.snapshot("last", 3, "c"))
    assert mirror.tuples() == [(1, "mine")]
    with_sink(saved, adopt=True).run()
    assert with_sink(saved).run(ITEMS.insert(4, "d")).tuples() == [(3, "c"), (4, "d")]


def test_a_table_stays_the_mirror_s_when_the_user_alters_it(saved):
    mirror = saved.run(ITEMS.insert(1, "a"))
    mirror.query("ALTER TABLE items ADD note text")
    mirror.query("ALTER TABLE items DROP COLUMN label")
    assert saved.run(Table().insert(2)).tuples() == [(1, None), (2, None)]


def test_a_mirror_that_was_dumped_and_restored_goes_on(in_sqlite):
    mirror = in_sqlite.run(ITEMS.insert(1, "a"))
    with closing(mirror.connect()) as connection:
        dump = "\n".join(connection.iterdump())
    mirror.path.unlink()
    with closing(mirror.connect()) as connection:
        connection.executescript(dump)
    assert in_sqlite.run(ITEMS.insert(2, "b")).tuples() == [(1, "a"), (2, "b")]


def test_an_unrelated_table_in_place_of_one_that_the_user_made_is_not_taken_for_it(in_sqlite):
    in_sqlite.target.query("CREATE TABLE items (id int PRIMARY KEY, label text)")
    mirror = in_sqlite.run(ITEMS.insert(1, "a"))
    mirror.query("DROP TABLE items")
    mirror.query("CREATE TABLE items (id int PRIMARY KEY, price int)")
    mirror.query("INSERT INTO items VALUES (1, 5)")
    assert "did not write" in refusal(in_sqlite, ITEMS.delete(1))


@pytest.mark.parametrize("release", sorted(stored.RELEASES.iterdir()), ids=lambda each: each.name)
def test_a_released_mirror_is_its_pipeline_s_alone(saved, release):
    restore_mirror(saved.target, (release / f"mirrors/{saved.target.dialect}.sql").read_text())
    record = Table().insert(9)
    other = another(saved, name="other")
    # The first format names no owner, and only the table's destination tells of one.
    owner = r'belongs to the pipeline ("shop"|that writes shop\.public\.items)'
    assert re.search(owner, refusal(other, record | {"destination": "other.public.items"}))

    assert [row[0] for row in saved.run(record).tuples()] == [1, 3, 9]
    (row,) = saved.target.query("SELECT * FROM _rowtailor_tables WHERE name = 'items'")
    owner = {"pipeline": "shop", "environment": None, "source": "file"}
    assert (row["format"], json.loads(row["layout"])["owner"]) == (2, owner)


def test_a_name_in_another_case_leads_to_no_table_of_the_user_s(saved):
    mirror = saved.target
    mirror.query("CREATE TABLE items (id int PRIMARY KEY)")
    mirror.query("INSERT INTO items VALUES (1)")
    record = Table("public.Items").snapshot("last", 2)
    if mirror.dialect in ("sqlite", "duckdb"):
        refusal(saved, record)
    else:
        assert saved.run(record).tuples("Items") == [(2,)]
        with_sink(saved, names={"public.Items": "items"})
        refusal(saved, Table("public.Items").delete(1))
    assert mirror.tuples() == [(1,)]


def test_a_view_is_never_adopted(saved):
    saved.target.query("CREATE TABLE mine (id int PRIMARY KEY, label text)")
    saved.target.query("CREATE VIEW items AS SELECT * FROM mine")
    assert "is a view" in refusal(with_sink(saved, adopt=True), ITEMS.insert(1, "a"))


def in_dialect(request, dialect, tmp_path):
    match dialect:
        case "postgresql":
            return Saved(tmp_path, PostgresMirror(request.getfixturevalue("database")))
        case "mysql":
            return Saved(tmp_path, MySqlMirror(request.getfixturevalue("mysql_database")))
    mirror = SqliteMirror if dialect == "sqlite" else DuckDbMirror
    return Saved(tmp_path, mirror(tmp_path / "mirror.db"))


EXACT = "varchar(20) COLLATE utf8mb4_0900_bin"
CASCADE = "CREATE TABLE mine (code {}, FOREIGN KEY (code) REFERENCES items (code) ON DELETE {})"
LOOSE = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"


@pytest.mark.parametrize(
    ("dialect", "sql", "cause"),
    [
        ("mysql", "(code varchar(20) PRIMARY KEY)", "by the collation"),
        ("mysql", "(code varchar(20) COLLATE utf8mb4_bin PRIMARY KEY)", "utf8mb4_bin"),
        ("mysql", "(code char(20) COLLATE utf8mb4_0900_bin PRIMARY KEY)", "char(20)"),
        ("mysql", f"(code {EXACT}, PRIMARY KEY (code(3)))", "index PRIMARY"),
        ("mysql", f"(code {EXACT} PRIMARY KEY, label {EXACT} UNIQUE)", "index label"),
        ("mysql", f"(code {EXACT} PRIMARY KEY, UNIQUE low ((lower(code))))", "index low"),
        ("mysql", f"(code {EXACT} PRIMARY KEY) ENGINE = BLACKHOLE", "BLACKHOLE"),
        ("mysql", f"(code {EXACT} PRIMARY KEY); {CASCADE.format(EXACT, 'CASCADE')}", ".mine"),
        ("sqlite", "(code text COLLATE nocase PRIMARY KEY)", "nocase"),
        ("sqlite", "(code text, PRIMARY KEY (code COLLATE rtrim))", "rtrim"),
        ("sqlite", "(code text COLLATE nocase, PRIMARY KEY (code COLLATE binary))", "NOCASE"),
        ("sqlite", "(code text PRIMARY KEY, label text UNIQUE ON CONFLICT REPLACE)", "CONFLICT"),
        ("sqlite", "(code int PRIMARY KEY)", "type INT"),
        ("sqlite", "(code string PRIMARY KEY)", "type string"),
        ("duckdb", "(code text COLLATE nocase PRIMARY KEY)", "nocase"),
        ("duckdb", "(label text, code text COLLATE nocase.noaccent PRIMARY KEY)", "noaccent"),
        ("duckdb", "(code int PRIMARY KEY)", "type INTEGER"),
        ("postgresql", "(code char(5) PRIMARY KEY)", "character(5)"),
        ("postgresql", "(code name PRIMARY KEY)", "type name"),
        ("postgresql", "(); CREATE EXTENSION citext; ALTER TABLE items ADD code citext", "citext"),
        ("postgresql", f"(); {LOOSE}; ALTER TABLE items ADD code text COLLATE loose", "loose"),
        ("postgresql", f"(code text PRIMARY KEY); {CASCADE.format('text', 'SET NULL')}", "mine"),
        ("postgresql", "(code text PRIMARY KEY); CREATE TABLE mine () INHERITS (items)", "mine"),
        ("postgresql", "(code text); CREATE TABLE mine (); ALTER TABLE items INHERIT mine", "mine"),
        (
            "postgresql",
            "(code text); CREATE RULE r AS ON DELETE TO items DO INSTEAD NOTHING",
            "rule",
        ),
    ],
)
def test_an_empty_table_that_would_lose_rows_is_refused(request, tmp_path, dialect, sql, cause):
    saved = in_dialect(request, dialect, tmp_path)
    saved.target.query(f"CREATE TABLE items {sql}")
    assert cause in refusal(saved, CODES.insert("a", "x"), CODES.insert("A", "x"))
    assert saved.target.tuples() == []


def test_an_empty_table_that_keeps_keys_apart_is_fine(saved):
    type_ = EXACT if saved.target.dialect == "mysql" else "varchar(20)"
    saved.target.query(f"CREATE TABLE items (code {type_} PRIMARY KEY, label text, UNIQUE (code))")
    codes = ["A", "a", "a ", "á"]
    assert sorted(saved.run([CODES.insert(code, "x") for code in codes]).tuples()) == [
        (code, "x") for code in codes
    ]


@pytest.mark.parametrize(
    ("type_", "value", "narrower"),
    [
        (decimal(6, 2), "ELM=", "decimal(6,1)"),
        (column("int64", "io.debezium.time.MicroTimestamp"), 1, "date"),
        (column("int64"), 1, "real"),
    ],
)
def test_a_key_that_would_be_rounded_is_refused(saved, type_, value, narrower):
    saved.target.query(f"CREATE TABLE items (k {narrower} PRIMARY KEY)")
    record = Table(key=("k",), k=type_).insert(value)
    if (saved.target.dialect, narrower) == ("sqlite", "date"):  # It stores the text as it is.
        assert saved.run(record).tuples() == [("1970-01-01 00:00:00.000001",)]
    else:
        assert "overwrite each other" in refusal(saved, record)


def test_a_partitioned_table_of_the_user_s_is_fine(tmp_path, database):
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, label text) PARTITION BY RANGE (id);"
        "CREATE TABLE rest PARTITION OF items DEFAULT"
    )
    assert Saved(tmp_path, PostgresMirror(database)).run(ITEMS.insert(1, "a")).tuples() == [
        (1, "a")
    ]


def test_check_creates_nothing(saved):
    saved.add(ITEMS.insert(1, "a"))
    assert checked(saved) == []
    assert [path.name for path in saved.folder.iterdir()] == ["events.jsonl"]
    assert not has_table(saved.target, "_rowtailor_tables")


def test_check_says_that_it_could_not_reach_the_mirror(tmp_path, database):
    saved = Saved(tmp_path, PostgresMirror(database))
    saved.add(ITEMS.insert(1, "a"))
    with saved.target.away():
        (note,) = check_spec(validate_spec(saved.spec))
    assert (note.code, "not known whose" in note.message) == (Code.SINK_NOTE, True)


# Schemas and names


def test_the_schema_is_created_and_used(saved):
    mirror, schema = saved.target, f"for_{saved.folder.name[-20:]}"
    if mirror.dialect == "sqlite":
        with pytest.raises(SpecError, match="SQLite has no schemas"):
            with_sink(saved, schema=schema).run()
        return
    mirror.query("CREATE TABLE items (id int PRIMARY KEY)")
    mirror.query("INSERT INTO items VALUES (7)")
    with_sink(saved, schema=schema, names={"public.items": f"{schema}.items"})
    saved.add(ITEMS.insert(1, "a"), ITEMS.insert(2, "b"))
    assert checked(saved) == []
    assert not has_table(mirror, f"{schema}._rowtailor_tables")
    saved.run()
    saved.run(Table(id=column("int64"), label=TEXT).snapshot("last", 2, "c"))
    assert mirror.query(f"SELECT * FROM {schema}.items") == [{"id": 2, "label": "c"}]
    assert mirror.tuples() == [(7,)]
    assert not has_table(mirror, "_rowtailor_tables")


def test_duckdb_s_schema_may_have_the_name_of_its_file(request, tmp_path):
    saved = with_sink(in_dialect(request, "duckdb", tmp_path), schema="mirror")
    assert saved.run(ITEMS.insert(1, "a")).query("FROM mirror.mirror.items") == [
        {"id": 1, "label": "a"}
    ]


@pytest.mark.parametrize(
    ("query", "schema"),
    [("schema=Dw", "Dw"), ("currentSchema=Dw", "dw"), ("search_path=%22Dw%22&schema=Dw", "Dw")],
)
def test_a_url_s_schema_is_heeded(tmp_path, database, monkeypatch, query, schema):
    saved = Saved(tmp_path, PostgresMirror(database))
    monkeypatch.setenv("MIRROR_URL", f"{saved.target.sink['url']}?{query}")
    with_sink(saved, url={"env": "MIRROR_URL"}).run(ITEMS.insert(1, "a"))
    assert database.execute(f'TABLE "{schema}".items') == [(1, "a")]


@pytest.mark.parametrize("query", ["currentSchema=a,b", "schema=a&search_path=b", "options=-cx"])
def test_a_url_that_names_no_one_schema_is_refused(query):
    with pytest.raises(SpecError, match="`url`"):
        validate_spec({"name": "shop", "sink": {"type": "table", "url": f"postgres://h/d?{query}"}})


def test_a_dot_under_names_is_a_schema_unless_it_is_quoted(in_sqlite):
    with pytest.raises(RowtailorError, match="names a schema"):
        with_sink(in_sqlite, names={"items": "analytics.items"}).run(ITEMS.insert(1, "a"))
    assert [each.code for each in checked(in_sqlite)] == [Code.SINK_MISFIT]
    mirror = with_sink(in_sqlite, names={"items": '"analytics.items"'}).run()
    assert mirror.tuples("analytics.items") == [(1, "a")]


def test_an_event_tells_which_name_holds_the_dot(in_sqlite):
    def record(schema, table):
        value = {"op": "c", "before": None, "after": {"id": 1}}
        value["source"] = {"connector": "postgresql", "schema": schema, "table": table}
        return {"destination": f"shop.{schema}.{table}", "key": {"id": 1}, "value": value}

    mirror = in_sqlite.run(record("a.b", "t"), record("c", "d.u"))
    assert (mirror.tuples("t"), mirror.tuples("d.u")) == ([(1,)], [(1,)])
