"""Partition upkeep sends no events. Only the partition in question is read or removed."""

import pytest

from tests.migrations.copies import Copy
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.database import fresh_database
from tests.support.pipeline import wait_until

ATTACH = (
    "CREATE TABLE march (LIKE sales); INSERT INTO march VALUES (5, '2024-03-01', 'e');"
    "ALTER TABLE sales ATTACH PARTITION march FOR VALUES FROM ('2024-03-01') TO ('2024-04-01')"
)


@pytest.fixture(autouse=True)
def sales(database):
    database.execute(
        """
        CREATE TABLE sales (id int, day date, note text, PRIMARY KEY (id, day))
            PARTITION BY RANGE (day);
        CREATE TABLE january PARTITION OF sales FOR VALUES FROM (MINVALUE) TO ('2024-02-01');
        CREATE TABLE february PARTITION OF sales FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
        INSERT INTO sales VALUES (1, '2024-01-01'), (2, '2024-01-31'),
            (3, '2024-02-01'), (4, '2024-02-29')
        """
    )


def test_only_an_attached_partition_is_read(log):
    log.catch_up()
    log.execute(
        "CREATE TABLE may PARTITION OF sales FOR VALUES FROM ('2024-05-01') TO ('2024-06-01')",
        *("INSERT INTO sales VALUES (9, '2024-05-02')", ATTACH, "DROP TABLE january"),
    )
    assert log.catch_up() == [5]


def test_an_archive_keeps_the_rows_of_removed_partitions(copy):
    copy.write({"removed_partitions": "keep"}).catch_up()
    copy.execute("DROP TABLE january", "TRUNCATE february", ATTACH)
    assert copy.catch_up() == [5]
    copy.resnapshot("public.sales")
    copy.catch_up()
    assert len(copy.rows("sales", "id")) == 5


@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_a_partition_that_came_and_went_between_two_runs_leaves_no_rows(copy, engine):
    copy.write({"engine": engine}).catch_up()
    copy.execute("CREATE TABLE rest PARTITION OF sales DEFAULT")
    copy.execute("INSERT INTO sales VALUES (9, '2030-01-01')", "DROP TABLE rest")
    copy.catch_up()
    copy.assert_equal()


BOUNDS = {
    "int": ("RANGE", "FROM (-5) TO (10)", "FROM (10) TO (MAXVALUE)", "-5", "9", "10"),
    "date": (
        *("RANGE", "FROM (MINVALUE) TO ('2024-02-01')", "FROM ('2024-02-01') TO (MAXVALUE)"),
        *("2020-01-01", "2024-01-31", "2024-02-01"),
    ),
    "timestamptz": (
        *("RANGE", "FROM ('2024-01-01 0:0+02') TO ('2024-02-01 0:0+02')"),
        "FROM ('2024-02-01 0:0+02') TO (MAXVALUE)",
        *("2024-01-01 0:0+02", "2024-01-31 23:59:59.5+02", "2024-02-01 0:0+02"),
    ),
    "timestamp": (
        *("RANGE", "FROM ('2024-01-01') TO ('2024-02-01')", "FROM ('2024-02-01') TO (MAXVALUE)"),
        *("2024-01-01 0:0:0.25", "2024-01-31 23:59:59", "2024-02-01"),
    ),
    "text": (
        "LIST",
        r"IN ('it''s, (a)\', '%')",
        "IN ('IT''S')",
        r"it''s, (a)\ "[:-1],
        "%",
        "IT''S",
    ),
}


def test_a_removed_partition_leaves_without_any_row_being_read(in_each):
    for type_, (method, gone, kept, *values) in BOUNDS.items():
        in_each.execute(
            f"CREATE TABLE by_{type_} (id int, k {type_}, PRIMARY KEY (id, k))"
            f" PARTITION BY {method} (k)",
            f"CREATE TABLE gone_{type_} PARTITION OF by_{type_} FOR VALUES {gone}",
            f"CREATE TABLE kept_{type_} PARTITION OF by_{type_} FOR VALUES {kept}",
            *(f"INSERT INTO by_{type_} VALUES ({n}, '{each}')" for n, each in enumerate(values)),
        )
    in_each.write({"on_rewrite": "stop"}).catch_up()
    in_each.execute("INSERT INTO sales VALUES (7, '2024-01-07')", "DROP TABLE january")
    in_each.execute(*(f"DROP TABLE gone_{type_}" for type_ in BOUNDS))
    assert in_each.catch_up() == []
    assert in_each.rows("sales", "id") == [("3",), ("4",)]
    assert {t: in_each.rows(f"by_{t}", "id") for t in BOUNDS} == {t: [("2",)] for t in BOUNDS}


def test_only_a_truncated_partition_is_read_and_no_vacuumed_one(copy):
    copy.execute("CREATE TABLE counts (id int PRIMARY KEY); INSERT INTO counts VALUES (20)")
    copy.execute("ALTER TABLE counts ADD n int DEFAULT 1")
    copy.catch_up()
    copy.execute("VACUUM FULL", "TRUNCATE january", "INSERT INTO sales VALUES (8, '2024-01-08')")
    assert copy.catch_up() == [8]
    copy.assert_equal()


def test_a_removed_default_partition_leaves_without_the_others_being_read(in_each):
    in_each.execute(
        "CREATE TABLE rest PARTITION OF sales DEFAULT; INSERT INTO sales VALUES (9, '2024-03-01')",
        "CREATE TABLE tags (id int, k text, PRIMARY KEY (id, k)) PARTITION BY LIST (k)",
        "CREATE TABLE ab PARTITION OF tags FOR VALUES IN ('a', 'b', NULL)",
        "CREATE TABLE others PARTITION OF tags DEFAULT",
        "INSERT INTO tags VALUES (11, 'a'), (12, 'A'), (13, 'c')",
    )
    in_each.catch_up()
    in_each.execute(
        "DROP TABLE rest, others",
        "CREATE TABLE c PARTITION OF tags FOR VALUES IN ('c'); INSERT INTO tags VALUES (14, 'c')",
    )
    assert in_each.catch_up() == [14]
    in_each.assert_equal()


def test_only_an_attached_hash_or_default_partition_is_sent(copy):
    copy.execute(
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id)",
        "CREATE TABLE even PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0)",
        "CREATE TABLE odd PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        "INSERT INTO parts SELECT generate_series(11, 20); ALTER TABLE parts DETACH PARTITION odd",
    )
    copy.write({"tables": ["public.sales", "public.parts"]}).catch_up()
    copy.execute(
        "ALTER TABLE parts ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        "CREATE TABLE rest (LIKE sales); INSERT INTO rest VALUES (9, '2030-01-01')",
        "ALTER TABLE sales ATTACH PARTITION rest DEFAULT",
    )
    assert copy.catch_up() == [9, *(n for (n,) in copy.database.execute("TABLE odd ORDER BY 1"))]
    copy.assert_equal()


@pytest.mark.parametrize("move", ["detach", "attach"])
def test_a_partition_that_postgresql_14_misroutes_leaves_no_trace(oldest_postgres, tmp_path, move):
    with fresh_database(oldest_postgres) as database:
        database.execute("""
            CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
            CREATE SCHEMA away; CREATE TABLE away.high (LIKE t INCLUDING ALL)
        """)
        copy = Copy(tmp_path, database, SqliteMirror(tmp_path / "mirror.db")).write()
        copy.catch_up()
        copy.execute("INSERT INTO t VALUES (1)", "INSERT INTO away.high VALUES (11)")
        if move == "detach":
            copy.execute("ALTER TABLE t DETACH PARTITION low", "INSERT INTO low VALUES (33)")
        else:
            copy.execute("ALTER TABLE t ATTACH PARTITION away.high FOR VALUES FROM (10) TO (20)")
        with copy.running():
            wait_until(lambda: ("11",) in copy.rows("t", "id") or move == "detach")
            copy.execute(f"INSERT INTO {'low' if move == 'detach' else 't'} VALUES (12)")
            expected = [] if move == "detach" else [("1",), ("11",), ("12",)]
            wait_until(lambda: copy.rows("t", "id") == expected)
        copy.catch_up()
        copy.assert_equal(["public"])
