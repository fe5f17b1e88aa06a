"""Planted differences are found and repaired, and equal tables are found equal."""

import random

import pytest

from rowtailor.verify import comparison, digests, hashes, postgres
from tests.postgres.random_tables import Workload
from tests.verify.copies import SALT

PLANTED = {
    "UPDATE items SET a = CASE id WHEN 1 THEN 'a2' ELSE 'a1' END WHERE id IN (1, 2)": {"a": 2},
    "UPDATE items SET a = 'b3', b = 'a3' WHERE id = 3": {"a": 1, "b": 1},
    "UPDATE items SET a = 'a4b', b = '4' WHERE id = 4": {"a": 1, "b": 1},
    "UPDATE items SET a = 'A5' WHERE id = 5": {"a": 1},
    "UPDATE items SET a = 'a6 ' WHERE id = 6": {"a": 1},
    "UPDATE items SET price = '-8.75' WHERE id = 7": {"price": 1},
    "UPDATE items SET ratio = 1.0000000000000002 WHERE id = 8": {"ratio": 1},
    "UPDATE items SET a = NULL WHERE id = 10": {"a": 1},
    "UPDATE items SET b = '' WHERE id = 11": {"b": 1},
}


def test_each_kind_of_difference_is_found_and_only_those_rows_are_sent_again(copy, items):
    copy.catch_up()
    report = copy.verify()["items"]
    assert (report.rows, report.differences, report.pending) == (50, 0, 0)

    copy.plant(
        *PLANTED, "DELETE FROM items WHERE id = 20", "UPDATE items SET id = 99 WHERE id = 21"
    )
    before = copy.mirror.tuples()
    report = copy.verify(repairs=True)["items"]
    assert (report.rows, report.missing, report.extra, report.different) == (50, 2, 1, 10)
    assert report.columns == {"a": 7, "b": 3, "price": 1, "ratio": 1}
    assert report.keys["extra"] == [{"id": "99"}]
    assert sorted(key["id"] for key in report.keys["missing"]) == ["20", "21"]
    assert copy.mirror.tuples() == before

    assert copy.catch_up() == 12
    assert copy.findings() == {}
    assert list(copy.state.glob("remove-*")) == []


@pytest.mark.parametrize("hashed", ["ranges", "rows"])
def test_the_servers_hashes_notice_each_difference_alone(in_postgres, items, monkeypatch, hashed):
    copy = in_postgres
    keep = {"type": "Keep", "rules": [{"column": "id", "is_not": 0}]}
    copy.write(transforms=[keep] * (hashed == "rows")).catch_up()
    copy.plant("CREATE TABLE sound AS TABLE items")
    for statement, columns in PLANTED.items():
        copy.plant(statement)
        assert copy.verify()["items"].columns == columns
        copy.plant("DELETE FROM items; INSERT INTO items TABLE sound")
    # Equal hashes must be enough: no row is read at all, or none a second time.
    monkeypatch.delattr(postgres.PostgresTable, "chunks" if hashed == "ranges" else "look_up")
    assert copy.verify()["items"].rows == 50


@pytest.mark.parametrize("mirror", ["postgresql", "sqlite"], indirect=True)
def test_counts_are_exact_across_chunks_ranges_and_spills(copy, monkeypatch):
    copy.database.execute("""
        CREATE TABLE words (word text COLLATE "und-x-icu", n int, v int, PRIMARY KEY (word, n));
        INSERT INTO words SELECT chr(65 + n % 58) || n % 7, n, n FROM generate_series(1, 900) n;
        CREATE TABLE numbers (n int PRIMARY KEY, v int);
        INSERT INTO numbers SELECT n, n FROM generate_series(1, 900) n
    """)
    copy.catch_up()
    for module in (hashes, postgres):
        monkeypatch.setattr(module, "_FIRST_ROWS", 30)
        monkeypatch.setattr(module, "_MOST_ROWS", 60)
    monkeypatch.setattr(postgres, "_MOST_BYTES", 500)
    monkeypatch.setattr(comparison, "MOST_SUSPECTS", 40)
    monkeypatch.setattr(digests, "_RUN", 200)
    monkeypatch.setattr("rowtailor.connectors.mirror.reader._PAGE", 70)
    assert copy.findings() == {}
    for table in ("words", "numbers"):
        copy.plant(
            f"UPDATE {table} SET n = -n WHERE n BETWEEN 301 AND 350",
            f"UPDATE {table} SET n = n + 1000 WHERE n BETWEEN 401 AND 410",
            f"UPDATE {table} SET v = 0 WHERE n BETWEEN 801 AND 870",
        )
    for report in copy.verify().values():
        assert (report.rows, report.missing, report.extra, report.different) == (900, 60, 60, 70)


def test_no_type_gives_a_false_difference(copy):
    """A value that a mirror cannot hold is rightly missing, since it became a dead letter."""
    with copy.database.connect() as connection:
        workload = Workload(random.Random(5), connection)
        copy.write(values={"decimals": "text"}, on_error="dead_letter")
        workload.fill(25)
    copy.catch_up()
    for table, report in copy.verify().items():
        assert report.rows == 25
        assert report.missing == 25 - len(copy.mirror.tuples(table)) < 20
        assert (report.extra, report.different, report.pending) == (0, 0, 0), report


RARE = {
    "float8": ("NaN", "-0", "-Infinity", "5e-324"),
    "real": ("NaN", "3.4028235e38", "1e-45"),
    "numeric": ("1e-300", "1e300", "0.000"),
    "numeric(5, -2)": ("12300",),
    "date": ("infinity", "0044-03-15 BC", "5874897-12-31"),
    "timestamp": ("-infinity", "200000-12-31 23:59:59.999999"),
    "timestamptz": ("infinity", "0001-01-01 00:00Z BC"),
    "time": ("24:00:00",),
    "interval": ("-178000000 years", "1 mon -1 day 0.000001 s"),
    "int[]": ("{{1,2},{3,NULL}}", "[0:1]={1,2}"),
    "text[]": ('{NULL,"NULL",""}',),
    "json": ('{"a": 1, "a":  2.50}', "null"),
    "jsonb": ("1e400", "null"),
    '"char"': ("x",),
    "name": ("x",),
    "oid": ("4294967295",),
    "pg_lsn": ("1/A",),
    "cidr": ("192.0.2.0/24",),
    "macaddr8": ("08:00:2b:01:02:03:04:05",),
    "tsquery": ("a & !b",),
    "jsonpath": ("$.a[*]",),
    "int4multirange": ("{[1,3),[5,7)}",),
    "daterange": ("[2024-01-01,infinity)",),
    "line": ("{1,2,3}",),
    "lseg": ("[(0,0),(1,1)]",),
    "box": ("(1,1),(0,0)",),
    "path": ("[(0,0),(1,1)]",),
    "polygon": ("((0,0),(1,1),(1,0))",),
    "circle": ("<(0,0),1.5>",),
}


def test_no_rare_type_or_extreme_value_gives_a_false_difference(copy):
    columns = ", ".join(f"c{number} {type_}" for number, type_ in enumerate(RARE))
    inserts = [
        f"INSERT INTO rare (c{number}) VALUES ('{value}')"
        for number, values in enumerate(RARE.values())
        for value in values
    ]
    copy.database.execute(f"CREATE TABLE rare (id serial PRIMARY KEY, {columns})")
    copy.database.execute("; ".join(inserts))
    copy.write(on_error="dead_letter").catch_up()
    refused = len(inserts) - copy.mirror.query("SELECT count(*) AS n FROM rare")[0]["n"]
    assert refused < 12
    assert copy.findings() == ({("rare", "missing"): refused} if refused else {})


KEYS = {
    "bigint": ("-9223372036854775808", "9223372036854775807"),
    "numeric": ("1.50", "-0.001"),
    "numeric(9, 3)": ("1.5", "0"),
    "float8": ("0.1", "1e300"),
    "real": ("0.1", "3"),
    "boolean": ("t", "f"),
    "text": ("", "it''s \\ 100% {a}\t🦊"),
    "char(3)": ("a", "abc"),
    "bytea": ("\\x00ff", "\\x"),
    "uuid": ("00000000-0000-0000-0000-00000000000a", "ffffffff-0000-0000-0000-000000000000"),
    "date": ("2024-02-29", "0001-01-01"),
    "time": ("00:00", "23:59:59.999999"),
    "timetz": ("10:00+05", "11:00-03:30"),
    "timestamp": ("2024-02-29 10:00:00.5", "1969-12-31 23:59:59"),
    "timestamptz": ("2024-02-29 10:00:00.5+02", "1969-12-31 23:59:59Z"),
    "interval": ("1 mon", "-36:00:00.5"),
    "inet": ("192.0.2.1/24", "2001:db8::1"),
    "macaddr": ("08:00:2b:01:02:03", "08:00:2b:01:02:04"),
    "money": ("1.5", "-1000"),
    "bit(3)": ("101", "000"),
    "jsonb": ('{"a": 1.10}', "[]"),
    "int[]": ("{1,NULL}", "{}"),
    "int4range": ("[1,5)", "empty"),
    "tsvector": ("a b", "c"),
}


@pytest.mark.extended
@pytest.mark.parametrize(
    "mirror",
    [
        "postgresql",
        *(pytest.param(each, marks=pytest.mark.proof) for each in ("sqlite", "duckdb", "mysql")),
    ],
    indirect=True,
)
def test_every_type_works_as_a_key_and_in_a_table_without_one(copy):
    for number, (type_, (one, other)) in enumerate(KEYS.items()):
        copy.database.execute(f"""
            CREATE TABLE t{number} (k {type_} PRIMARY KEY, v int);
            INSERT INTO t{number} VALUES ('{one}', 1), ('{other}', 2)
        """)
    columns = ", ".join(f"c{number} {type_}" for number, type_ in enumerate(KEYS))
    rows = (", ".join(f"'{values[place]}'" for values in KEYS.values()) for place in (0, 1))
    copy.database.execute(f"""
        CREATE TABLE log ({columns}); ALTER TABLE log REPLICA IDENTITY FULL;
        INSERT INTO log VALUES ({"), (".join(rows)})
    """)
    copy.catch_up()
    assert copy.findings() == {}

    tables = [f"t{number}" for number in range(len(KEYS))]
    copy.plant(*(f"CREATE TABLE old_{t} AS SELECT * FROM {t} WHERE v = 2" for t in tables))
    copy.database.execute("; ".join(f"DELETE FROM {table} WHERE v = 2" for table in tables))
    copy.catch_up()
    copy.plant(*(f"UPDATE {table} SET v = 0" for table in tables))
    copy.plant(*(f"INSERT INTO {table} SELECT * FROM old_{table}" for table in tables))
    kinds = ("extra", "different")
    assert copy.findings(repairs=True) == {(table, kind): 1 for table in tables for kind in kinds}
    copy.catch_up()
    assert copy.findings() == {}


def test_a_table_without_a_key_is_compared_by_how_often_each_row_is_there(copy):
    copy.database.execute("""
        CREATE TABLE visits (page text, note text); ALTER TABLE visits REPLICA IDENTITY FULL;
        INSERT INTO visits VALUES ('a', ''), ('a', ''), ('b', NULL), ('c', 'd'), ('e', 'f')
    """)
    copy.catch_up()
    assert copy.findings() == {}
    copy.plant(
        "INSERT INTO visits VALUES ('a', '')",
        "UPDATE visits SET note = '' WHERE page = 'b'",
        "UPDATE visits SET page = 'd', note = 'c' WHERE page = 'c'",
    )
    copy.database.execute("INSERT INTO visits VALUES ('on', 'its way')")
    found = copy.findings(repairs=True)
    assert found == {("visits", "missing"): 2, ("visits", "extra"): 3, ("visits", "pending"): 1}
    copy.catch_up()
    assert copy.findings() == {}


def test_a_hashed_key_and_a_filter_are_followed_and_repaired_without_showing_a_value(copy):
    copy.database.execute("""
        CREATE TABLE people (email text PRIMARY KEY, state text, card text, n int);
        ALTER TABLE people REPLICA IDENTITY FULL;
        INSERT INTO people SELECT 'secret' || n, 'open', 'secret', n FROM generate_series(1, 9) n
    """)
    masks = {"public.people.email": "hash", "public.people.card": "redact"}
    keep = {"type": "Keep", "rules": [{"column": "state", "is": "open"}]}
    copy.write(columns={"mask": masks, **SALT}, transforms=[keep]).catch_up()
    copy.plant("CREATE TABLE old AS SELECT * FROM people WHERE n < 3")
    copy.database.execute("UPDATE people SET state = 'shut' WHERE n = 1")
    copy.database.execute("DELETE FROM people WHERE n = 2")
    copy.catch_up()
    assert copy.findings() == {}

    copy.plant(
        "INSERT INTO people SELECT * FROM old",
        "DELETE FROM people WHERE n = 3",
        "UPDATE people SET card = 'secret' WHERE n = 4",
    )
    report = copy.verify(repairs=True)["people"]
    assert (report.rows, report.missing, report.extra, report.different) == (7, 1, 2, 1)
    assert [len(key["email"]) for keys in report.keys.values() for key in keys] == [64] * 4
    assert "secret" not in repr(report)
    assert not any(b"secret" in file.read_bytes() for file in copy.state.rglob("*.json"))
    copy.catch_up()
    assert sorted(row[3] for row in copy.mirror.tuples("people")) == list(range(3, 10))
    assert copy.findings() == {}


def test_a_dropped_table_and_a_column_that_the_mirror_lacks_are_repaired(copy, items):
    copy.database.execute("CREATE TABLE pets (id int PRIMARY KEY); INSERT INTO pets VALUES (1)")
    copy.catch_up()
    copy.database.execute("ALTER TABLE items ADD empty int")
    assert copy.findings() == {}
    copy.database.execute("ALTER TABLE items ADD filled int DEFAULT 7")
    copy.plant("DROP TABLE pets")
    reports = copy.verify(repairs=True)
    assert (reports["items"].columns, reports["pets"].missing) == ({"filled": 50}, 1)
    copy.catch_up()
    assert copy.findings() == {}


def test_columns_that_the_user_made_convert_by_their_own_rules(copy, items):
    copy.plant(
        "CREATE TABLE items (id bigint PRIMARY KEY, a varchar(9), b varchar(9),"
        " price decimal(9, 1), ratio varchar(30), mine int)"
    )
    copy.catch_up()
    copy.plant("UPDATE items SET mine = id")
    assert copy.findings() == {}
    copy.plant("UPDATE items SET a = 'A1', price = 9 WHERE id = 1")
    assert copy.verify()["items"].columns == {"a": 1, "price": 1}
