"""A mirror never writes what its source captures, by whatever way it gets there."""

import json
from contextlib import closing

import pytest

from rowtailor.analysis.check import check_spec
from rowtailor.diagnostics import Code, RowtailorError, SpecError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.spec.pipeline import sink_context_of
from rowtailor.testing.contract.harness import Flushing, Table
from tests.sinks.table.mirrors import MySqlMirror, PostgresMirror, SqliteMirror
from tests.support.database import fresh_database
from tests.support.pipeline import Pipeline

ITEMS = "CREATE TABLE items (id int PRIMARY KEY, label text)"
ROWS = f"{ITEMS}; INSERT INTO items VALUES (1, 'a')"


def spec_of(database, tables, mirror=PostgresMirror, source=(), sections=(), **sink):
    own = mirror(database).sink
    own["url"] = own["url"].replace("127.0.0.1", "localhost")
    source = database.source | {"tables": tables} | dict(source)
    return validate_spec({"name": "shop", "source": source, "sink": own | sink, **dict(sections)})


def run(spec, folder):
    run_pipeline(spec, folder / "state", until_caught_up=True)


def refusal(spec, folder):
    (found,) = [each for each in check_spec(spec, state_dir=folder / "state") if each.is_error]
    with pytest.raises(SpecError) as failure:
        run(spec, folder)
    assert [(each.code, each.message) for each in failure.value.diagnostics] == [
        (Code.SINK_NOT_OWNED, found.message)
    ]
    return found.message


PARTS = (
    "CREATE TABLE items (id int PRIMARY KEY) PARTITION BY RANGE (id);"
    "CREATE SCHEMA m; CREATE TABLE m.items PARTITION OF items DEFAULT"
)
WHOLE = (
    "CREATE SCHEMA m; CREATE TABLE m.items (id int PRIMARY KEY) PARTITION BY RANGE (id);"
    "CREATE TABLE items PARTITION OF m.items DEFAULT"
)


@pytest.mark.parametrize(
    ("sql", "tables", "sink", "cause"),
    [
        (ROWS, "public.items", {}, "captures that table"),
        (ITEMS, "public.items", {"schema": "public"}, "captures that table"),
        (ROWS, "items", {"schema": "m"}, "would capture"),
        (ROWS, "public.*", {"names": {"items": "copies"}}, "would capture"),
        (ROWS, "*.*s", {"schema": "m", "names": {"items": "copy"}}, "m._rowtailor_tables"),
        (PARTS, "public.items", {"schema": "m"}, "would change public.items"),
        (WHOLE, "public.items", {"schema": "m"}, "would change public.items"),
        (
            f"{ROWS}; CREATE VIEW v AS TABLE items",
            "public.items",
            {"names": {"items": "v"}},
            "view",
        ),
        (ROWS, "public.items", {"names": {"items": "pg_class"}}, "PostgreSQL's own"),
    ],
)
def test_postgresql_s_captured_tables_are_never_written(
    database, tmp_path, sql, tables, sink, cause
):
    def everything():
        return database.execute("SELECT count(*) FROM pg_class"), database.execute("TABLE items")

    database.execute(sql)
    before = everything()
    assert cause in refusal(spec_of(database, tables, adopt=True, **sink), tmp_path)
    assert everything() == before
    assert database.execute("TABLE pg_replication_slots") == []


def test_a_server_that_will_not_say_who_it_is_may_be_the_source(database, tmp_path):
    database.execute(f"""
        {ITEMS}; CREATE ROLE {database.name} LOGIN PASSWORD 'x'; GRANT ALL ON items TO PUBLIC;
        REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC
    """)
    url = f"postgresql://{database.name}@localhost:{database.server.port}/{database.name}"
    assert "captures" in refusal(spec_of(database, "public.items", url=url, password="x"), tmp_path)


def test_mysql_s_captured_tables_are_never_written(mysql_database, tmp_path):
    mysql_database.execute(ITEMS)
    assert "captures" in refusal(
        spec_of(mysql_database, "items", MySqlMirror, adopt=True), tmp_path
    )
    looping = spec_of(mysql_database, "*.items", MySqlMirror, schema="copies")
    assert any("copies.items" in each.message for each in check_spec(looping))
    assert check_spec(spec_of(mysql_database, "items", MySqlMirror, schema="copies")) == []


def test_a_mirror_beside_its_source_goes_on_through_a_reset_and_a_new_address(database, tmp_path):
    database.execute(f'{ROWS}; CREATE SCHEMA "a.b"; CREATE TABLE "a.b".t (id int PRIMARY KEY)')
    sink = PostgresMirror(database).sink
    sink["url"] += "?schema=mirror"
    pipeline, tables = Pipeline(tmp_path, database), ["public.*", "a.b.t"]
    spec = {"sink": sink, "columns": {"mask": {"public.items.label": "redact"}}}
    assert (
        "No problems"
        in (result := pipeline.write(tables, **spec).command("check")).stdout + result.stderr
    )
    pipeline.catch_up()
    assert pipeline.command("reset", "--yes").returncode == 0
    database.execute("INSERT INTO items VALUES (2, 'b'); INSERT INTO \"a.b\".t VALUES (5)")
    pipeline.write(tables, {"host": "localhost"}, **spec).catch_up()
    assert database.execute("TABLE items ORDER BY 1") == [(1, "a"), (2, "b")]
    assert database.execute("TABLE mirror.items ORDER BY 1") == [(1, ""), (2, "")]
    assert database.execute("TABLE mirror.t") == [(5,)]

    pipeline.write("*.items", **spec)
    codes = [
        each["code"]
        for each in json.loads(pipeline.command("check", "--json").stdout)["diagnostics"]
    ]
    assert "sink-not-owned" in codes


def test_another_source_of_the_same_pipeline_is_another_owner(database, tmp_path):
    def spec_for(source):
        only = source.source | {"tables": "public.items", "snapshot": "only"}
        return validate_spec({"name": "shop", "source": only, "sink": mirror.sink})

    mirror = SqliteMirror(tmp_path / "mirror.db")
    database.execute(ROWS)
    run(spec_for(database), tmp_path / "first")
    with fresh_database(database.server) as other:
        other.execute(ITEMS)
        assert f"/{database.name})" in refusal(spec_for(other), tmp_path / "second")
    assert mirror.tuples() == [(1, "a")]


def replay(spec):
    """As dead letters are replayed: with no running source."""
    with closing(Flushing(spec.sink.open(sink_context_of(spec)))) as sink:
        sink.write([Table("shop", "items", ("id", "label")).insert(2, "b")])


def test_a_replay_is_as_safe_as_a_run_even_if_the_source_cannot_be_asked(database, tmp_path):
    database.execute(ROWS)
    locked_out = {"password": "wrong"}
    with pytest.raises(RowtailorError, match="captures that table"):
        replay(spec_of(database, "public.items", adopt=True))
    with pytest.raises(RowtailorError, match="asked the source"):
        replay(spec_of(database, "public.items", source=locked_out, adopt=True))

    run(spec_of(database, "public.items", schema="m"), tmp_path)
    with pytest.raises(RowtailorError, match="captures that table"):
        replay(spec_of(database, "*.items", source=locked_out, schema="m"))
    replay(spec_of(database, "public.items", source=locked_out, schema="m"))
    assert database.execute("TABLE m.items ORDER BY 1") == [(1, "a"), (2, "b")]
    assert database.execute("TABLE items") == [(1, "a")]


def test_pgsslmode_counts_for_the_mirror(database, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "require")
    with pytest.raises(RowtailorError, match="does not support SSL"):
        replay(validate_spec({"name": "shop", "sink": PostgresMirror(database).sink}))


@pytest.mark.parametrize(
    ("sql", "sink"),
    [
        ("SELECT", {"schema": "My mirror"}),
        ("REVOKE CREATE ON SCHEMA public FROM PUBLIC", {"names": {"items": "copy"}}),
        ("CREATE SCHEMA m; GRANT USAGE ON SCHEMA m TO PUBLIC", {"schema": "m"}),
        (
            "CREATE SCHEMA m AUTHORIZATION {0}; REVOKE TEMP ON DATABASE {0} FROM PUBLIC",
            {"schema": "m"},
        ),
    ],
)
def test_a_missing_privilege_is_named_before_a_slot_is_made(database, tmp_path, sql, sink):
    name = database.name
    database.execute(f"{ROWS}; CREATE ROLE {name} LOGIN PASSWORD 'x'; {sql.format(name)}")
    url = f"postgresql://{name}@localhost:{database.server.port}/{name}"
    spec = spec_of(database, "public.items", url=url, password="x", **sink)
    (found,) = check_spec(spec)
    with pytest.raises(SpecError, match="may not create"):
        run(spec, tmp_path)
    assert database.execute("TABLE pg_replication_slots") == []

    database.execute(found.fix.partition("run: ")[2])
    assert check_spec(spec) == []
    run(spec, tmp_path)


def test_a_table_in_a_new_place_is_filled(database, tmp_path, caplog):
    def run_into(**sink):
        caplog.clear()
        run(spec_of(database, "public.items", **sink), tmp_path)
        return caplog.text.count("Taking a snapshot")

    caplog.set_level("INFO")
    database.execute(ROWS)
    assert run_into(schema="m") == 1
    database.execute("INSERT INTO items VALUES (2, 'b')")
    assert run_into(schema="n") == run_into(schema="n", names={"items": "copy"}) == 1
    database.execute("DROP TABLE n.items")
    assert [run_into(schema="n"), run_into(schema="n")] == [1, 0]
    for table in ("n.items", "n.copy"):
        assert database.execute(f"TABLE {table} ORDER BY 1") == [(1, "a"), (2, "b")]
    with pytest.raises(RowtailorError, match="lacks changes"):
        run_into(schema="o", source={"snapshot": "never"})
