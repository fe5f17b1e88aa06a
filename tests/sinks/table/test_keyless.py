"""A table without a key follows updates and deletes, and each of them is applied once."""

import random
import shutil
import time

import pytest

from rowtailor.runtime.dead_letters.commands import replay_dead_letters
from rowtailor.spec.load import validate_spec
from tests.sinks.table.events import Table
from tests.support.pipeline import wait_until
from tests.support.saved import INT, TEXT

LOG = Table("public.log", key=(), n=INT, rowid=TEXT)
OPEN = {"type": "Keep", "rules": [{"column": "state", "is": "open"}]}
STAMPED = [
    {"type": "Shape", "metadata": ["op", "lsn"]},
    {"type": "AddFields", "fields": [{"path": ["at"], "value": "{{ now_utc() }}"}]},
    {"type": "RemoveFields", "field_pointers": [["state"]]},
]


def change(old, new=None):
    return LOG._record("u" if new else "d", LOG._row(old), new and LOG._row(new))


def rows_of(mirror, columns):
    return sorted(
        (tuple(row.values()) for row in mirror.query(f"SELECT {columns} FROM log")), key=repr
    )


def test_each_change_takes_one_of_the_equal_rows_even_if_it_comes_again(saved):
    saved.run([LOG.insert(1, text) for text in ("a", "a", "a", "a", "A", "a ", None, None)])
    saved.run(change((1, "a")), change((1, "a"), (2, "b")), change((1, None)))
    saved.run(change((2, "b"), (3, "c")), change((3, "c"), (2, "b")), change((1, "a"), (1, "a")))
    wanted = [(1, "A"), (1, "a "), (1, "a"), (1, "a"), (1, None), (2, "b")]
    assert rows_of(saved.target, "*") == wanted
    assert rows_of(saved.run_again(), "*") == wanted


def test_a_delete_that_finds_no_row_takes_no_later_one(saved, caplog):
    saved.run(LOG.insert(1, "a"), change((2, "b")), LOG.insert(2, "b"), change((3, "c"), (3, "c")))
    assert rows_of(saved.target, "*") == [(1, "a"), (2, "b"), (3, "c")]
    assert "did not lead to an equal row" in caplog.text


def test_a_replay_adds_no_row_for_a_field_that_changes_with_the_time(saved):
    saved.sections = {"transforms": STAMPED[:2]}
    saved.run(LOG.insert(1, "a"), LOG.insert(1, "a"))
    saved.run(change((1, "a"), (2, "b")))
    assert rows_of(saved.run_again(), "n, __op") == [(1, "c"), (2, "u")]


def test_a_spec_that_drops_deletes_keeps_the_history(saved):
    saved.sections = {"transforms": [{"type": "Keep", "operations": ["insert", "update"]}]}
    saved.run(LOG.insert(1, "a"), change((1, "a"), (2, "b")), change((2, "b")))
    assert rows_of(saved.target, "*") == [(1, "a"), (2, "b")]


@pytest.mark.extended
@pytest.mark.parametrize("transforms", [[], [OPEN, *STAMPED]], ids=["plain", "shaped"])
def test_random_changes_to_duplicates(copy, transforms, caplog):
    source, draw = copy.database, random.Random(7)
    source.execute("""
        CREATE TABLE log (n int, state text, email text, price numeric, cost numeric(30, 2),
            ratio real, doc json, tags text[], code char(3), span interval, at_zone timetz,
            place point, seen timestamptz, data bytea, during int4range, large text);
        ALTER TABLE log REPLICA IDENTITY FULL, ALTER large SET STORAGE EXTERNAL
    """)
    insert = """
        INSERT INTO log SELECT n % 3, CASE WHEN n % 4 = 0 THEN 'shut' ELSE 'open' END, 'a@b', 1.50,
            1234567890123456789012.01, 0.1, '{"a":  1}', '{a,NULL}', 'x', '1 day', '12:00+01',
            '(1,2)', '2024-02-29 13:14:15.1+05', '\\x00', '[1,5)', repeat('l', 9000 * (n % 2))
        FROM generate_series(1, 24) n
    """
    some = "WHERE ctid IN (SELECT ctid FROM log ORDER BY md5(ctid::text || '{}') LIMIT 3)"
    changes = [
        *("UPDATE log SET n = (n + 1) % 3", "UPDATE log SET email = NULL", "DELETE FROM log"),
        "UPDATE log SET state = CASE state WHEN 'open' THEN 'shut' ELSE 'open' END",
    ]
    masks = {"mask": {"public.log.email": "hash"}, "salt": "pepper"}
    copy.write(transforms=transforms, columns=masks)
    source.execute(insert)
    copy.catch_up()
    for step in range(3):
        script = [f"{draw.choice(changes)} {some.format(draw.random())}" for _ in range(12)]
        script[5:5] = [["SELECT"], ["TRUNCATE log", insert], [insert]][step]
        source.execute("; ".join(script))
        copy.catch_up()
        kept = "SELECT n FROM log WHERE state = 'open' OR %s ORDER BY n"
        assert rows_of(copy.mirror, "n") == source.execute(kept, [not transforms])
    assert copy.findings() == {}
    assert "did not lead" not in caplog.text


@pytest.mark.extended
def test_changes_that_the_source_sends_again_are_applied_once(copy):
    source = copy.database
    source.execute("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    source.execute("INSERT INTO log SELECT 1 FROM generate_series(1, 5)")
    copy.catch_up()
    source.execute("SELECT pg_copy_logical_replication_slot('rowtailor_shop', 'earlier')")
    shutil.copytree(copy.state, saved := copy.state.with_name("earlier"))
    one = "WHERE ctid = (SELECT min(ctid) FROM log WHERE n = 1)"
    source.execute(f"DELETE FROM log {one}; UPDATE log SET n = 2 {one}; INSERT INTO log VALUES (2)")
    assert copy.catch_up() > 0

    # As after a kill between the mirror's commit and the storing of the position.
    source.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    source.execute("SELECT pg_copy_logical_replication_slot('earlier', 'rowtailor_shop')")
    shutil.rmtree(copy.state)
    saved.rename(copy.state)
    assert copy.catch_up() > 0
    assert rows_of(copy.mirror, "n") == [(1,), (1,), (1,), (2,), (2,)]


@pytest.mark.extended
def test_postgresql_finds_the_rows_by_an_index(in_postgres):
    source, query = in_postgres.database, in_postgres.mirror.query
    source.execute("CREATE TABLE log AS SELECT n, n::text AS t FROM generate_series(1, 2000) n")
    source.execute("ALTER TABLE log REPLICA IDENTITY FULL")
    in_postgres.catch_up()
    source.execute("DELETE FROM log WHERE n % 20 = 0")
    in_postgres.catch_up()
    (counts,) = query(
        "SELECT seq_tup_read, n_tup_del FROM pg_stat_user_tables WHERE relname = 'log'"
    )
    assert counts["n_tup_del"] == 100
    assert counts["seq_tup_read"] < 3 * 2000


@pytest.mark.proof
def test_kills_leave_each_row_as_often_as_the_source_has_it(sqlite_copy):
    source, draw = sqlite_copy.database, random.Random(7)
    source.execute("CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL")
    sqlite_copy.catch_up()
    for _ in range(6):
        with source.connect() as connection:
            with connection.cursor().copy("COPY log FROM STDIN") as rows:  # They share positions.
                rows.write("1\n2\n1\n" * 2000)
            connection.execute("UPDATE log SET n = (n + 1) % 4 WHERE random() < 0.1")
            connection.execute("DELETE FROM log WHERE random() < 0.2")
        before = sqlite_copy.mirror.query("SELECT count(*) FROM log")
        with sqlite_copy.running():
            wait_until(lambda b=before: sqlite_copy.mirror.query("SELECT count(*) FROM log") != b)
            time.sleep(draw.random() / 3)
    sqlite_copy.catch_up()
    assert rows_of(sqlite_copy.mirror, "n") == source.execute("SELECT n FROM log ORDER BY n")


@pytest.mark.extended
def test_rows_are_still_found_after_migrations_and_a_new_mask(copy):
    source = copy.database
    source.execute("""
        CREATE TABLE log (n int, email text, memo text); ALTER TABLE log REPLICA IDENTITY FULL;
        INSERT INTO log SELECT n % 2, 'a@b', 'm' FROM generate_series(1, 8) n
    """)
    delete = "DELETE FROM log WHERE ctid = (SELECT min(ctid) FROM log)"
    copy.catch_up()
    source.execute(delete)
    copy.catch_up()
    source.execute(f"""
        {delete}; ALTER TABLE log ADD code char(3) DEFAULT 'x', ADD price numeric DEFAULT 1.50;
        {delete}; ALTER TABLE log RENAME n TO m; ALTER TABLE log DROP memo; {delete}
    """)
    copy.catch_up()
    copy.write(columns={"mask": {"public.log.email": "hash"}, "salt": "pepper"})
    source.execute(f"{delete}; ALTER TABLE log ALTER m TYPE bigint; UPDATE log SET m = m + 1")
    copy.catch_up()
    assert rows_of(copy.mirror, "m") == source.execute("SELECT m FROM log ORDER BY m")
    assert copy.findings() == {}


@pytest.mark.parametrize("refused", [["INSERT"], ["DELETE"], ["INSERT", "DELETE"]])
def test_an_update_that_is_refused_is_applied_once_by_its_replay(in_sqlite, refused):
    in_sqlite.sections = {"on_error": "dead_letter"}
    query = in_sqlite.run(LOG.insert(1, "a"), LOG.insert(1, "a")).query
    for op in refused:
        query(f"CREATE TRIGGER no_{op} BEFORE {op} ON log BEGIN SELECT RAISE(ABORT, 'no'); END")
    in_sqlite.run(change((1, "a"), (2, "b")))
    for op in refused:
        query(f"DROP TRIGGER no_{op}")
    replay_dead_letters(validate_spec(in_sqlite.spec), in_sqlite.folder / "state", None)
    assert rows_of(in_sqlite.target, "*") == [(1, "a"), (2, "b")]


def refuse_b(record, **_):
    if record["rowid"] == "b":
        raise ValueError


def test_an_update_on_which_a_step_fails_waits_whole(in_sqlite):
    step = {"type": "Python", "call": f"{__name__}:refuse_b", "output": {}}
    in_sqlite.sections = {"on_error": "dead_letter", "transforms": [{"type": "Shape"}, step]}
    in_sqlite.run(LOG.insert(1, "a"), LOG.insert(1, "a"), change((1, "a"), (2, "b")))
    assert rows_of(in_sqlite.target, "*") == [(1, "a"), (1, "a")]
    in_sqlite.sections = {}
    replay_dead_letters(validate_spec(in_sqlite.spec), in_sqlite.folder / "state", None)
    assert rows_of(in_sqlite.target, "*") == [(1, "a"), (2, "b")]
