"""Tables whose names give one destination."""

import sqlite3
from contextlib import closing

import pytest

from tests.hiding.search import errors_of, run


@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_they_are_refused_unless_a_mirror_keeps_them_apart(pipeline, database):
    database.execute("""
        CREATE TABLE 注文 (id int PRIMARY KEY, item text); INSERT INTO 注文 VALUES (1, 'tea');
        CREATE TABLE 顧客 (id int PRIMARY KEY, name text); INSERT INTO 顧客 VALUES (1, 'Kim')
    """)
    assert errors_of(pipeline.write()) == ["destination-clash"]
    assert "both have the destination shop.public.__" in run(pipeline)

    assert run(pipeline.write(sink={"type": "table", "url": "sqlite:///m.db"})) is None
    database.execute("""
        INSERT INTO 注文 VALUES (2, 'rice'); INSERT INTO 顧客 VALUES (2, 'Bo');
        DELETE FROM 注文 WHERE id = 1; TRUNCATE 顧客; INSERT INTO 顧客 VALUES (3, 'Al')
    """)
    assert run(pipeline) is None
    with closing(sqlite3.connect(pipeline.folder / "m.db")) as mirror:
        assert mirror.execute("SELECT * FROM 注文").fetchall() == [(2, "rice")]
        assert mirror.execute("SELECT * FROM 顧客").fetchall() == [(3, "Al")]
