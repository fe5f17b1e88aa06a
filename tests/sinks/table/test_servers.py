"""Mirrors on servers that are set up strictly, and a crash at each of MySQL's own commits."""

import itertools
import json
from contextlib import contextmanager
from decimal import Decimal

import pytest

from rowtailor.connectors.mysql.mirror import MySql
from rowtailor.diagnostics import RowtailorError
from rowtailor.events.protocols import Refusal
from rowtailor.testing.contract import Delivering
from tests.sinks.table.events import Saved, Table
from tests.sinks.table.mirrors import MySqlMirror, PostgresMirror
from tests.sinks.table.test_columns import decimal
from tests.support.saved import INT, TEXT


def write_and_snapshot_again(mirror):
    pipeline = Delivering(mirror.sink)
    items = pipeline.table()
    with pipeline.open() as sink:
        sink.write([items.insert(id_, "old") for id_ in range(1, 5)])
        sink.write([items.update(1, "new"), *items.delete(4)])
        sink.begin_snapshot([items.schema])
        sink.write([items.snapshot(1, "new"), items.snapshot(2, "new")])
        sink.end_snapshot([items.schema])


def test_postgresql_s_limits_and_publications_do_not_get_in_the_way(database):
    database.execute("""
        CREATE PUBLICATION everything FOR ALL TABLES;
        CREATE TABLE items (id int PRIMARY KEY, label text);
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END';
        CREATE TRIGGER slowly AFTER DELETE ON items EXECUTE FUNCTION dawdle()
    """)
    database.execute(f"ALTER DATABASE {database.name} SET statement_timeout = 400")
    write_and_snapshot_again(PostgresMirror(database))
    with database.connect(options="-c statement_timeout=0") as connection:
        assert connection.execute("TABLE items ORDER BY 1").fetchall() == [(1, "new"), (2, "new")]


def test_a_table_further_along_the_search_path_is_not_taken_for_the_mirror(database):
    database.execute(f"""
        CREATE TABLE public.items (id int PRIMARY KEY, label text); INSERT INTO items VALUES (9);
        CREATE SCHEMA "Mirror"; ALTER DATABASE {database.name} SET search_path = "Mirror", public
    """)
    write_and_snapshot_again(PostgresMirror(database))
    assert database.execute("TABLE public.items") == [(9, None)]
    assert database.execute('TABLE "Mirror".items ORDER BY 1') == [(1, "new"), (2, "new")]


def test_mysql_s_guards_do_not_get_in_the_way(mysql_database):
    guards = {
        "sql_require_primary_key": "ON",
        "sql_safe_updates": "ON",
        "sql_select_limit": 1,
        "max_join_size": 1,
        "default_storage_engine": "MyISAM",
    }
    with mysql_database.connect() as connection, connection.cursor() as admin:
        admin.execute("SET " + ",".join(f"GLOBAL {name} = {to}" for name, to in guards.items()))
        try:
            write_and_snapshot_again(MySqlMirror(mysql_database))
        finally:
            admin.execute("SET " + ",".join(f"GLOBAL {name} = DEFAULT" for name in guards))
    assert mysql_database.execute("TABLE items ORDER BY 1") == [(1, "new"), (2, "new")]
    assert "InnoDB" in mysql_database.execute("SHOW CREATE TABLE items")[0][1]


def test_a_table_too_wide_for_mysql_is_not_blamed_on_its_rows(tmp_path, mysql_database):
    wide = Table(**{f"c{number}": TEXT for number in range(300)})
    with pytest.raises(RowtailorError, match="text columns") as failure:
        Saved(tmp_path, MySqlMirror(mysql_database)).run(wide.insert(1, *"x" * 300))
    assert not isinstance(failure.value, Refusal)


class Crash(BaseException):
    pass


@contextmanager
def crashing_after_alter(count):
    """Each ALTER TABLE commits, and so what follows it in the transaction can be lost."""
    run, alters = MySql.run, itertools.count(1)

    def run_or_crash(self, sql):
        rows = run(self, sql)
        if sql.startswith("ALTER") and next(alters) == count:
            raise Crash
        return rows

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr(MySql, "run", run_or_crash)
        yield


@pytest.mark.parametrize("count", [1, 2])
def test_a_crash_as_mysql_adds_or_widens_a_column_rounds_nothing(tmp_path, mysql_database, count):
    saved = Saved(tmp_path, MySqlMirror(mysql_database))
    saved.run(Table(price=INT).insert(1, 7))
    with crashing_after_alter(count):
        saved.run(Table(price=decimal(4, 1), fee=decimal(4, 1)).insert(2, "Dw==", "Dw=="))
    mirror = saved.run(Table(price=decimal(4, 2), fee=decimal(4, 2)).insert(3, "ELM=", "ELM="))
    small, large = Decimal("1.5"), Decimal("42.75")
    assert mirror.tuples() == [(1, 7, None), (2, small, small), (3, large, large)]


@pytest.mark.parametrize("count", [1, 2])
def test_a_crash_as_mysql_turns_text_into_json_quotes_it_once(tmp_path, mysql_database, count):
    saved = Saved(tmp_path, MySqlMirror(mysql_database))
    table = Table(has_schemas=False, mixed=None)
    saved.run(table.insert(1, "one"))
    with crashing_after_alter(count):
        saved.run(table.insert(2, "two"), table.insert(3, {"a": 1}))
    assert [json.loads(cell) for _, cell in saved.run().tuples()] == ["one", "two", {"a": 1}]
