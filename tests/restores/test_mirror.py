"""A mirror that has lost rows is filled again, or its pipeline stops."""

import json

import pytest

from rowtailor import stream
from rowtailor.connectors.mirror.sink import TableSink
from rowtailor.connectors.mirror.writer import TableWriter
from rowtailor.diagnostics import Outage, RowtailorError
from rowtailor.runtime import refill
from rowtailor.runtime.dead_letters.commands import replay_dead_letters, request_replay
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.sinks.table.mirrors import FileMirror, SqliteMirror
from tests.support.pipeline import rowtailor

OWN_TABLES = ("_rowtailor_tables", "_rowtailor_marks")


@pytest.fixture(autouse=True)
def tables(database):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, n int);
        CREATE TABLE notes (id int PRIMARY KEY, n int);
        INSERT INTO items SELECT n, n FROM generate_series(1, 20) n;
        INSERT INTO notes VALUES (1, 1)
    """)


def assert_equal(copy):
    for name in ("items", "notes"):
        assert copy.mirror.tuples(name) == copy.database.execute(f"TABLE {name} ORDER BY 1")


def back_up(copy, names=("items", "notes", *OWN_TABLES)):
    """Gives a function that puts the mirror back as it is now."""
    copy.plant(*(f"CREATE TABLE old{name} AS SELECT * FROM {name}" for name in names))
    statements = ("DELETE FROM {0}", "INSERT INTO {0} SELECT * FROM old{0}")
    return lambda: copy.plant(*(each.format(name) for name in names for each in statements))


def delete_mirror(copy):
    if isinstance(copy.mirror, FileMirror):
        for file in copy.mirror.path.parent.glob(f"{copy.mirror.path.name}*"):
            file.unlink()
    else:
        copy.plant(*(f"DROP TABLE {name}" for name in ("items", "notes", *OWN_TABLES)))


def change(copy):
    copy.database.execute("""
        DELETE FROM items WHERE id = (SELECT min(id) FROM items); UPDATE notes SET n = n + 1;
        INSERT INTO items SELECT max(id) + 1, 0 FROM items
    """)


LOSSES = {
    "emptied": lambda copy: copy.plant("DELETE FROM items"),
    "dropped": lambda copy: copy.plant("DROP TABLE items"),
    "deleted": delete_mirror,
}


def test_each_loss_while_stopped_is_mended_and_nothing_else_is_read_again(copy):
    copy.catch_up()
    restore = back_up(copy)
    for lose in (lambda _: restore(), lambda _: restore(), *LOSSES.values()):
        change(copy)
        assert copy.catch_up() == 4
        lose(copy)
        copy.catch_up()
        assert_equal(copy)
    copy.plant("DELETE FROM notes")
    assert copy.catch_up() == 1
    assert copy.catch_up() == 0


@pytest.mark.parametrize("is_written_to", [True, False])
def test_each_loss_while_running_is_mended(copy, monkeypatch, is_written_to):
    monkeypatch.setattr(refill, "POLL_INTERVAL_S", 0.3)
    monkeypatch.setattr("rowtailor.runtime.retry.FIRST_RETRY_S", 0.01)
    copy.catch_up()
    restore = back_up(copy)
    change(copy)
    losses, is_filled = [*LOSSES.values(), lambda _: restore()], False

    def on_delivered(batch):
        nonlocal is_filled
        is_filled |= any(p.is_done for p in batch.snapshot_progress if p.table == "public.items")
        is_first = len(losses) > len(LOSSES) and batch.size
        if losses and (is_first or (is_filled and not batch.records)):
            is_filled = False
            losses.pop()(copy)
            if is_written_to:
                change(copy)

    def should_stop():
        return is_filled and not losses

    run_pipeline(load_spec(copy.file), on_delivered=on_delivered, should_stop=should_stop)
    copy.catch_up()
    assert_equal(copy)


def test_a_table_that_is_restored_alone_is_read_again(copy):
    copy.catch_up()
    restore = back_up(copy, ["items"])
    for statement in (
        "UPDATE items SET n = 0 WHERE id = 3",
        "DELETE FROM items WHERE id = 4",
        "INSERT INTO items SELECT n, n FROM generate_series(101, 300) n",
    ):
        copy.database.execute(statement)
        copy.catch_up()
        assert copy.catch_up() == 0
        restore()
        assert copy.catch_up() == len(copy.mirror.tuples("items"))
        assert_equal(copy)


@pytest.mark.parametrize("mirror", ["sqlite", "postgresql"], indirect=True)
def test_rows_that_change_again_are_no_restore(copy, monkeypatch):
    copy.catch_up()
    for statement, count in (
        ("UPDATE items SET n = 0 WHERE id < 4; DELETE FROM items WHERE id = 4", 5),
        ("UPDATE items SET n = 1 WHERE id < 3", 2),
        ("INSERT INTO items SELECT 4, 4 UNION SELECT n, n FROM generate_series(101, 300) n", 201),
        ("ALTER TABLE items ADD m int DEFAULT 1; UPDATE items SET n = 1 WHERE id = 5", 1),
        ("TRUNCATE items; INSERT INTO items VALUES (9, 9)", 2),
    ):
        copy.database.execute(statement)
        assert copy.catch_up() == count
        assert copy.catch_up() == 0
    # As after a kill, no new digests are taken.
    monkeypatch.setattr(TableSink, "_store_recent_rows", lambda *_: None)
    copy.database.execute("UPDATE items SET n = 2")
    assert [copy.catch_up(), copy.catch_up()] == [1, 0]


def test_a_waiting_repair_does_not_hide_a_restore(in_sqlite):
    copy = in_sqlite
    copy.catch_up()
    restore = back_up(copy, ["items"])
    copy.database.execute("UPDATE items SET n = 0 WHERE id < 4")
    copy.catch_up()
    restore()
    pipeline_of(load_spec(copy.file))[1].state.request_snapshot("public.items", keys=[["1"]])
    for _ in range(2):
        copy.catch_up()
    assert_equal(copy)


def test_a_table_that_is_restored_alone_under_a_run_is_read_again(in_sqlite, monkeypatch):
    monkeypatch.setattr(refill, "POLL_INTERVAL_S", 0.1)
    copy, is_read = in_sqlite, []
    copy.catch_up()
    restores = [back_up(copy, ["items"])]
    change(copy)
    copy.catch_up()

    def on_delivered(batch):
        is_read.extend(each for each in batch.snapshot_progress if each.is_done)
        if restores:
            restores.pop()()
            change(copy)

    run_pipeline(load_spec(copy.file), on_delivered=on_delivered, should_stop=lambda: is_read)
    copy.catch_up()
    assert_equal(copy)


@pytest.mark.parametrize("mirror", ["sqlite", "mysql"], indirect=True)
def test_a_crash_after_a_rename_does_not_hide_that_the_table_was_emptied(copy, monkeypatch):
    def crash(*_):
        raise RowtailorError("It has crashed.")

    copy.catch_up()
    copy.plant("DELETE FROM notes")
    copy.database.execute("ALTER TABLE notes RENAME TO memos")
    for place in ("connectors.mirror.renames.move_mark", "runtime.refill.Refills._mend"):
        with monkeypatch.context() as patch, pytest.raises(RowtailorError, match="crashed"):
            patch.setattr(f"rowtailor.{place}", crash)
            copy.catch_up()
    copy.catch_up()
    assert copy.mirror.tuples("memos") == [(1, 1)]


@pytest.mark.parametrize("is_running", [True, False])
def test_a_backup_from_before_a_replay_is_behind(in_sqlite, is_running):
    copy = in_sqlite.write(on_error="dead_letter")
    copy.catch_up()
    copy.plant("CREATE UNIQUE INDEX one_n ON notes (n)")
    copy.database.execute("INSERT INTO notes VALUES (2, 1)")
    copy.catch_up()
    copy.plant("DROP INDEX one_n")
    spec, backup = load_spec(copy.file), []

    def on_delivered(batch):
        if not (backup or batch.records or batch.position):
            backup.append(back_up(copy))
            request_replay(spec, None, None)

    def is_replayed():
        return len(copy.mirror.tuples("notes")) == 2

    if is_running:
        run_pipeline(spec, on_delivered=on_delivered, should_stop=is_replayed)
    else:
        backup.append(back_up(copy))
        replay_dead_letters(spec, None, None)
    assert is_replayed()
    backup[0]()
    copy.catch_up()
    assert_equal(copy)


def test_a_table_that_the_source_empties_is_no_loss(copy):
    copy.catch_up()
    for statement in ("DELETE FROM notes", "INSERT INTO notes VALUES (2, 2)", "TRUNCATE notes"):
        copy.database.execute(statement)
        assert copy.catch_up() <= 2
        assert copy.catch_up() == 0


def test_a_mirror_that_was_left_for_another_sink_is_filled_again(in_sqlite, tmp_path):
    copy, first = in_sqlite, in_sqlite.mirror
    copy.catch_up()
    for other in (SqliteMirror(tmp_path / "other.db").sink, {"type": "file", "path": "out"}):
        change(copy)
        copy.write(sink=other).catch_up()
        copy.write(sink=first.sink).catch_up()
        assert_equal(copy)


@pytest.mark.parametrize(
    "spec",
    [
        {"source": {"snapshot": "never"}},
        {"transforms": [{"type": "Keep", "operations": ["snapshot", "insert", "update"]}]},
    ],
)
def test_where_a_snapshot_is_not_wanted_the_run_stops_until_one_is_asked_for(in_sqlite, spec):
    copy = in_sqlite
    copy.catch_up()
    restore = back_up(copy.write(**spec))
    change(copy)
    copy.catch_up()
    restore()
    for _ in range(2):
        with pytest.raises(RowtailorError, match="it was restored") as stop:
            copy.catch_up()
    assert "resnapshot SPEC public.items public.notes" in stop.value.fix
    assert rowtailor("resnapshot", copy.file, "public.items", "public.notes").returncode == 0
    copy.catch_up()
    assert_equal(copy)


def test_a_mirror_of_a_snapshot_alone_is_filled_again(in_sqlite):
    copy = in_sqlite.write({"snapshot": "only"})
    copy.catch_up()
    delete_mirror(copy)
    copy.catch_up()
    assert_equal(copy)


def test_an_archive_of_partitions_is_not_replaced_unasked(in_sqlite):
    copy = in_sqlite.write({"removed_partitions": "keep", "tables": "public.t"})
    copy.database.execute("""
        CREATE TABLE t (id int) PARTITION BY LIST (id); ALTER TABLE t REPLICA IDENTITY FULL;
        CREATE TABLE low PARTITION OF t FOR VALUES IN (1); ALTER TABLE low REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1)
    """)
    copy.catch_up()
    copy.database.execute("DROP TABLE low")
    copy.plant("DELETE FROM _rowtailor_marks")  # As in a backup from before the count.
    with pytest.raises(RowtailorError, match="it was restored"):
        copy.catch_up()
    assert copy.mirror.tuples("t") == [(1,)]


def test_a_repair_that_removes_the_last_row_is_no_loss(in_sqlite):
    copy = in_sqlite
    copy.catch_up()
    copy.write({"snapshot": "never"}).plant("INSERT INTO notes VALUES (2, 2)")
    copy.database.execute("DELETE FROM notes")
    copy.catch_up()
    copy.verify(repairs=True)
    for _ in range(2):
        copy.catch_up()
    assert_equal(copy)


def test_a_mirror_of_saved_events_stops_the_run_until_a_reset(in_sqlite, tmp_path):
    copy = in_sqlite
    copy.write(sink={"type": "file", "path": "events", "schemas": True}).catch_up()
    assert rowtailor("reset", copy.file, "--yes").returncode == 0
    spec = {"name": "shop", "source": {"type": "file", "paths": "events"}, "sink": copy.mirror.sink}
    copy.file.write_text(json.dumps(spec))
    copy.catch_up()
    for lose in LOSSES.values():
        lose(copy)
        with pytest.raises(RowtailorError, match="mirror") as stop:
            copy.catch_up()
        assert "rowtailor reset" in stop.value.fix
        assert rowtailor("reset", copy.file, "--yes").returncode == 0
        copy.catch_up()
        assert copy.catch_up() == 0
        assert_equal(copy)


@pytest.mark.parametrize(
    ("type_", "value", "spec", "rows_read"),
    [
        ("uuid", "gen_random_uuid()", {}, 1),
        ("bytea", "uuid_send(gen_random_uuid())", {}, 1),
        ("int[]", "ARRAY[n]", {}, 2),
        ("text", "random()", {"columns": {"mask": {"docs.id": "hash"}, "salt": "pepper"}}, 2),
        ("text", r"'it''s \' || random()", {"keys": {"public.docs": ["id"]}}, 1),
    ],
)
def test_a_row_that_comes_back_into_a_filter_gets_its_large_values(
    in_sqlite, type_, value, spec, rows_read
):
    copy, database = in_sqlite, in_sqlite.database
    database.execute(f"""
        CREATE TABLE docs (day date, id {type_}, is_open bool, body text, PRIMARY KEY (id, day));
        ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
        INSERT INTO docs SELECT '2026-01-02', {value}, n = 1, repeat('x', 9000)
        FROM generate_series(1, 2) n
    """)
    keep = {"type": "Keep", "tables": "public.docs", "rules": [{"column": "is_open", "is": True}]}
    copy.write(transforms=[keep], **spec).catch_up()
    database.execute("UPDATE docs SET is_open = true WHERE NOT is_open")
    assert copy.catch_up() == 1 + rows_read
    assert copy.mirror.query("SELECT body FROM docs") == [{"body": "x" * 9000}] * 2


def test_the_rows_that_a_publication_without_deletes_leaves_are_not_swept(in_sqlite):
    copy = in_sqlite.write({"publication": "appends"})
    copy.database.execute("CREATE PUBLICATION appends FOR ALL TABLES WITH (publish = 'insert')")
    copy.catch_up()
    restore = back_up(copy)
    change(copy)
    copy.catch_up()
    restore()
    with pytest.raises(RowtailorError, match="it was restored"):
        copy.catch_up()
    assert len(copy.mirror.tuples()) == 20


def test_a_stream_of_a_mirror_s_spec_stops_at_a_gap(in_sqlite):
    in_sqlite.catch_up()
    in_sqlite.database.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    with pytest.raises(RowtailorError, match="was dropped"), stream(in_sqlite.file) as events:
        next(iter(events))


def test_a_backup_from_before_a_migration_is_migrated_before_it_is_written(in_sqlite, monkeypatch):
    monkeypatch.setattr("rowtailor.runtime.retry.FIRST_RETRY_S", 0.01)
    copy, mirror = in_sqlite, in_sqlite.mirror
    copy.catch_up()
    backup, has_restored = mirror.path.read_bytes(), []
    copy.database.execute("ALTER TABLE items ADD more int; ALTER TABLE notes RENAME n TO m")
    change_items = "UPDATE items SET more = coalesce(more, 0) + 1"
    copy.database.execute(change_items)
    copy.catch_up()
    copy.database.execute(change_items)
    write = TableWriter.prepare

    def restore_once(writer, *arguments, **options):
        if not has_restored:
            writer.structure.database.close()
            has_restored.append(mirror.path.write_bytes(backup))
            raise Outage("The mirror is being restored.")
        return write(writer, *arguments, **options)

    monkeypatch.setattr(TableWriter, "prepare", restore_once)
    copy.catch_up()
    copy.catch_up()
    assert has_restored
    assert_equal(copy)
