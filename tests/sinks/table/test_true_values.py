"""A mirror answers as its source does, and one of 0.1.0 keeps its types and finds its keys."""

from dataclasses import replace

import pytest

from rowtailor.connectors.mirror.rows import Rows
from rowtailor.diagnostics import EventError
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.database import Database, _drop
from tests.verify.copies import Copy

ALL = ("sqlite", "duckdb", "postgresql", "mysql")
# A type, its values, a condition on the column `c`, and the mirrors that can answer it.
COMPARISONS = [
    ("numeric(5,2)", ["9.99", "11.99", "-1"], "c > 5", ALL),
    ("numeric(5,2)", ["9.99", "11.99"], "c = (SELECT max(c) FROM {})", ALL),
    ("numeric(20,4)", ["9.99", "11.99", "-1"], "c BETWEEN 9.99 AND 11", ALL),
    ("numeric", ["9.990", "100", "-1"], "c >= 9.99", ("sqlite", "postgresql", "mysql")),
    ("char(20)", ["English", "French"], "c = 'English'", ALL),
    ("varbit(16)", ["10", "010"], "c = '10'", ALL),
    ("timestamp", ["2024-02-29 09:00", "2024-02-29 10:00:00.5"], "c > '2024-02-29 10:00:00'", ALL),
    ("interval", ["9 days", "1 month"], "c > interval '10 days'", ("duckdb", "postgresql")),
    ("inet", ["9.0.0.1", "10.0.0.1"], "c > '9.9.9.9'", ("postgresql",)),
    ("int4range", ["[1,5)", "[5,9)"], "c @> 5", ("postgresql",)),
]


def test_comparisons_give_the_source_s_answers(copy):
    source = copy.database
    cases = {f"t{n}": case for n, case in enumerate(COMPARISONS) if copy.mirror.dialect in case[3]}
    for table, (type_, texts, _, _) in cases.items():
        source.execute(f"CREATE TABLE {table} (id serial PRIMARY KEY, c {type_})")
        source.execute(f"INSERT INTO {table} (c) SELECT unnest(%s::text[])::{type_}", [texts])
    copy.catch_up()
    for table, (_, _, condition, _) in cases.items():
        query = f"SELECT id FROM {table} WHERE {condition.format(table)} ORDER BY id"
        assert [(row["id"],) for row in copy.mirror.query(query)] == source.execute(query) != []


@pytest.mark.parametrize("decimals", ["bytes", "number", "text"])
def test_a_nan_arrives_beside_unchanged_large_values(in_postgres, decimals):
    source = in_postgres.write(values={"decimals": decimals, "timestamps": "iso"}).database
    source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2), grid numeric[], at timestamp, big text);
        ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 1, NULL, NULL, repeat('x', 9000))
    """)
    in_postgres.catch_up()
    source.execute("UPDATE t SET n = 'NaN', grid = '{{NaN},{1.5}}', at = '294276-12-31'")
    source.execute("UPDATE t SET id = 2")
    in_postgres.catch_up()
    query = "SELECT t::text FROM t"
    assert in_postgres.mirror.database.execute(query) == source.execute(query)


def test_a_mirror_with_the_types_of_0_1_finds_its_keys(copy, monkeypatch):
    source, key = copy.database, "n, price, code, bits, clock, ip, doc, list"
    source.execute(f"""
        CREATE TABLE t (v int, n numeric, price numeric(5,2), code char(3), bits varbit(8),
            clock timetz, ip inet, doc jsonb, list numeric[], span interval, PRIMARY KEY ({key}));
        INSERT INTO t
        VALUES (1, 1.50, 2.50, 'a', '10', '12:00+01', '::1', '"a"', '{{1.0}}', '1 day')
    """)
    with monkeypatch.context() as patch:
        patch.setattr(
            "rowtailor.connectors.postgres.mapping._for_mirror", lambda _, type_, b: type_
        )
        patch.setattr("rowtailor.connectors.mirror.rows.Rows.to_table", _with_old_types())
        copy.catch_up()
    ((_, *before),) = (tuple(r.values()) for r in copy.mirror.query(f"SELECT v, {key} FROM t"))
    source.execute("UPDATE t SET v = 2")
    copy.catch_up()
    assert [tuple(r.values()) for r in copy.mirror.query(f"SELECT v, {key} FROM t")] == [
        (2, *before)
    ]
    assert copy.findings() == {}


def _with_old_types():
    to_table = Rows.to_table

    def with_old_types(rows, name):
        table = to_table(rows, name)
        return replace(table, columns={n: t.as_in_0_1 for n, t in table.columns.items()})

    return with_old_types


def test_a_generated_column_is_right_or_left_out(sqlite_copy):
    source = sqlite_copy.database
    source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, a int, b int GENERATED ALWAYS AS (a * 2) STORED);
        CREATE TABLE log (a int, b int GENERATED ALWAYS AS (a * 2) STORED);
        ALTER TABLE log REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, 1); INSERT INTO log VALUES (1)
    """)
    sqlite_copy.catch_up()
    source.execute("UPDATE t SET a = 5; UPDATE log SET a = 5")
    sqlite_copy.catch_up()
    for table in ("t", "log"):
        (row,) = sqlite_copy.mirror.query(f"SELECT * FROM {table}")
        assert (row["a"], row.get("b", 10)) == (5, 10)


@pytest.fixture
def in_sql_ascii(postgres, tmp_path):
    with postgres.connect() as admin:
        admin.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
        yield Copy(tmp_path, Database(postgres, "ascii"), SqliteMirror(tmp_path / "mirror.db"))
        _drop(admin, "ascii")


def test_a_byte_that_is_not_utf_8_holds_up_only_a_row_that_delivers_it(in_sql_ascii):
    source = in_sql_ascii.write(columns={"exclude": ["public.t.old"]}).database
    source.execute("CREATE TABLE t (id int PRIMARY KEY, name text, old text)")
    source.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    for id_ in (1, 2):  # In the snapshot, and then in the stream.
        source.execute(rf"INSERT INTO t VALUES ({id_}, E'\xc3\xa9', E'\xe9'); UPDATE t SET id = id")
        in_sql_ascii.catch_up()
    source.execute(r"INSERT INTO t VALUES (3, E'\xe9', NULL), (4, 'd', NULL)")
    with pytest.raises(EventError, match="not valid Unicode"):
        in_sql_ascii.catch_up()
    assert in_sql_ascii.mirror.tuples("t") == [(1, "é"), (2, "é")]
    hidden = {"exclude": ["public.t.old"], "mask": {"public.t.name": "hash"}, "salt": "pepper"}
    in_sql_ascii.write(columns=hidden).catch_up()
    assert in_sql_ascii.verify()["t"].rows == 4
    assert in_sql_ascii.findings() == {}


def test_a_row_that_leaves_a_filter_is_deleted_with_the_default_identity(copy):
    source = copy.database
    copy.write(transforms=[{"type": "Keep", "rules": [{"column": "state", "is": "open"}]}])
    source.execute("CREATE TABLE t (id int PRIMARY KEY, state text NOT NULL)")
    source.execute("INSERT INTO t VALUES (1, 'open'), (2, 'open'), (3, 'shut'), (4, 'open')")
    copy.catch_up()
    source.execute("""
        UPDATE t SET state = 'shut' WHERE id = 1; UPDATE t SET id = 5, state = 'x' WHERE id = 2;
        UPDATE t SET state = 'open' WHERE id = 3
    """)
    copy.catch_up()
    assert copy.mirror.tuples("t") == [(3, "open"), (4, "open")]
    assert copy.findings() == {}
