"""Many new rows go into PostgreSQL by COPY, and arrive as they would one by one."""

import pytest

from rowtailor.connectors.postgres.pipeline_mode import PipelinedConnection
from rowtailor.diagnostics import Outage
from rowtailor.events.batch import Batch
from rowtailor.events.protocols import Refusal
from rowtailor.testing.contract import Delivering
from rowtailor.testing.contract.suites import AWKWARD_TEXTS
from tests.sinks.table.mirrors import PostgresMirror

MANY = 600
TEXTS = [*AWKWARD_TEXTS, "null", "\\.", "a\n\\.\nb", "]\n[", "],[", "\\u0000", "\x01\x1f", "\\"]


@pytest.fixture
def mirror(database):
    return PostgresMirror(database)


@pytest.fixture
def copies(monkeypatch):
    send_copy, sent = PipelinedConnection.send_copy, []

    def noted(self, sql, data):
        sent.append(sql)
        send_copy(self, sql, data)

    monkeypatch.setattr(PipelinedConnection, "send_copy", noted)
    return sent


def chunk(table, start=0):
    return [table.snapshot(id_, "read") for id_ in range(start, start + MANY)]


def test_text_stays_text_in_two_tables_of_one_batch(mirror, copies):
    pipeline, rows = Delivering(mirror.sink), list(enumerate(TEXTS * 40))
    tables = pipeline.table(), pipeline.table('a "note"', ("id", "it's"))
    pipeline.write([table.snapshot(*row) for table in tables for row in rows])
    assert mirror.tuples() == mirror.tuples('a "note"') == rows
    assert len(copies) == 2


def test_rows_that_are_there_are_overwritten_and_copy_is_tried_less(mirror, copies):
    pipeline, starts = Delivering(mirror.sink), range(0, 12 * MANY, MANY)
    items = pipeline.table()
    streamed = [items.insert(start + 7, "streamed") for start in starts]
    pipeline.write(streamed, *(chunk(items, start) for start in starts))
    assert mirror.tuples() == [(id_, "read") for id_ in range(12 * MANY)]
    assert len(copies) == 2


@pytest.mark.parametrize("label", ["far too long", "\0", "\ud800"], ids=["long", "nul", "half"])
def test_the_rows_before_a_refused_one_are_written(mirror, label):
    mirror.query("CREATE TABLE items (id int PRIMARY KEY, label varchar(5))")
    pipeline = Delivering(mirror.sink)
    events = chunk(items := pipeline.table())
    events[550] = items.snapshot(550, label)
    with pipeline.open() as sink, pytest.raises(Refusal) as refusal:
        sink.write(events)
    assert refusal.value.event is events[550]
    assert len(mirror.tuples()) == 550


def test_an_expected_batch_is_written_only_if_it_comes(mirror):
    pipeline = Delivering(mirror.sink)
    items = pipeline.table()
    first, second, third, never = (Batch.from_events(chunk(items, n * MANY)) for n in range(4))
    bad = Batch.from_events([*chunk(items, 4 * MANY), items.insert(-1, "\0")])
    with pipeline.open() as flushing:
        for batch, expected in ((first, second), (second, never), (third, bad)):
            flushing.sink.write(batch)
            flushing.sink.expect(expected)
            flushing.sink.flush()
    assert mirror.tuples() == [(id_, "read") for id_ in range(3 * MANY)]


def test_a_user_under_a_policy_needs_no_copy(mirror, database, copies):
    user = f"{database.name}_writer"
    database.execute(f"""
        CREATE ROLE {user} LOGIN PASSWORD 'open'; GRANT CREATE ON SCHEMA public TO {user};
        CREATE TABLE items (id int PRIMARY KEY, label text); GRANT ALL ON items TO {user};
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY anyone ON items USING (true)
    """)
    url = mirror.sink["url"].replace(f"//{database.server.user}@", f"//{user}@")
    pipeline = Delivering(mirror.sink | {"url": url, "password": "open", "adopt": True})
    pipeline.write(chunk(pipeline.table()))
    assert (len(mirror.tuples()), copies) == (MANY, [])


def test_a_copy_that_is_cut_off_is_an_outage_and_can_be_made_again(mirror):
    pipeline = Delivering(mirror.sink)
    items = pipeline.table()
    pipeline.write([items.insert(-1, "a")])
    mirror.query("""
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';
        CREATE TRIGGER hang_up BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION hang_up()
    """)
    with pipeline.open() as sink:
        with pytest.raises(Outage):
            sink.write(chunk(items))
        mirror.query("DROP TRIGGER hang_up ON items")
        sink.write(chunk(items))
    assert len(mirror.tuples()) == MANY + 1


def test_a_write_does_not_wait_for_its_copy_so_the_next_batch_can_be_read(mirror, database, copies):
    pipeline = Delivering(mirror.sink)
    items = pipeline.table()
    with pipeline.open() as flushing, database.connect() as other:
        flushing.sink.resume(None, lambda table, keys: False)
        flushing.write([items.insert(-1, "a")])
        mirror.query("""
            CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = '20s' AS
                'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
            CREATE TRIGGER held AFTER INSERT ON items EXECUTE FUNCTION held()
        """)
        other.execute("SELECT pg_advisory_lock(7)")
        flushing.sink.write(Batch.from_events(chunk(items)))
        assert (len(mirror.tuples()), len(copies)) == (1, 1)
        other.execute("SELECT pg_advisory_unlock(7)")
        flushing.sink.flush()
    assert len(mirror.tuples()) == MANY + 1
