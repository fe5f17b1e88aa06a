"""Rows that travel together arrive exactly as they would one by one."""

from tests.support.jdk import ensure_jdk
from tests.support.pipeline import ROW
from tests.support.twins import expect_the_same, twins

TABLE = """
    CREATE TABLE things (
        id int PRIMARY KEY, name text, size enum('s', 'l') DEFAULT 'l', price decimal(9, 2),
        spot point, made datetime(6), facts json)
"""
ROWS = """
    INSERT INTO things
    WITH RECURSIVE numbers (n) AS (SELECT {0} UNION SELECT n + 1 FROM numbers WHERE n < {0} + 899)
    SELECT n, if(n MOD 3, concat('é"', n), NULL), if(n MOD 2, 's', NULL), n / 4,
        if(n MOD 5, point(n, 1), NULL), '2026-01-01' + INTERVAL n SECOND, json_array(n)
    FROM numbers
"""


def test_whole_batches_give_the_same_lines_as_single_rows(tmp_path, db):
    ensure_jdk()
    db.execute(TABLE)
    spec = {"values": {"decimals": "text"}, "transforms": [ROW | {"metadata": ["op", "row"]}]}
    with twins(tmp_path, db, tables="things", **spec) as both:
        for each in both:
            each.catch_up()
        db.execute(ROWS.format(1))
        db.execute("UPDATE things SET name = 'new' WHERE id > 850")
        expect_the_same(both)
