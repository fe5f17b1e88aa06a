"""Kills, signals, outages and failures: what was not delivered comes again."""

import fcntl
import json
import resource
import signal
import subprocess
import threading

from tests.support.pipeline import ROW, ROWTAILOR, changes, mirror, values, wait_until

ROWS = 50_000


def create_items(database):
    database.execute("CREATE TABLE items (id int PRIMARY KEY, label text)")


def copy_items(database):
    with (
        database.connect() as connection,
        connection.cursor().copy("COPY items FROM STDIN") as copy,
    ):
        copy.write("".join(f"{id_}\titem\n" for id_ in range(ROWS)))


def kill_after_some_events(pipeline, process):
    wait_until(lambda: pipeline.size > 2_000_000)
    process.kill()
    process.wait()
    assert 0 < len(pipeline.events()) < ROWS


def test_a_kill_during_the_snapshot_loses_no_row_and_leaves_no_stale_one(pipeline, database):
    create_items(database)
    copy_items(database)
    kill_after_some_events(pipeline, pipeline.start())
    database.execute("DELETE FROM items WHERE id = 0")
    pipeline.catch_up()
    assert mirror(pipeline.events()).keys() == set(range(1, ROWS))


def test_a_kill_inside_a_bulk_load_loses_no_row(pipeline, database):
    create_items(database)
    process = pipeline.start_streaming()
    copy_items(database)
    kill_after_some_events(pipeline, process)
    pipeline.catch_up()
    assert mirror(pipeline.events()).keys() == set(range(ROWS))


def test_a_kill_inside_a_key_change_loses_neither_half(pipeline, database, engine):
    create_items(database)
    database.execute("INSERT INTO items VALUES (1, 'one')")
    pipeline.catch_up()
    database.execute("UPDATE items SET id = 2, label = repeat('x', 10000)")

    # Into a pipe that has room for the delete and its tombstone, but not for the insert: the
    # process is killed between them. Debezium is made to put them in batches of their own.
    source = {"advanced": {"max.batch.size": 1}} if engine == "debezium" else {}
    pipeline.write(source=source, sink={"type": "stdout"})
    process = subprocess.Popen([ROWTAILOR, "run", pipeline.file], stdout=subprocess.PIPE, bufsize=0)
    pipeline.processes.append(process)
    fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    seen = [json.loads(process.stdout.readline()) for _ in range(2)]
    process.stdout.read(1)
    process.kill()
    process.wait()
    assert changes(seen) == [("d", {"id": 1}), (None, {"id": 1})]
    assert changes(pipeline.write().catch_up()) == [*changes(seen), ("c", {"id": 2})]


def test_a_signal_finishes_the_batch_and_the_next_run_repeats_nothing(pipeline, database):
    create_items(database)
    pipeline.catch_up()
    database.execute(f"""DO $$ BEGIN FOR n IN 0..{ROWS // 50 - 1} LOOP
        INSERT INTO items SELECT generate_series(n * 50, n * 50 + 49), 'item'; COMMIT;
    END LOOP; END $$""")
    process = pipeline.start()
    wait_until(lambda: pipeline.size)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
    assert 0 < len(pipeline.events()) < ROWS
    pipeline.catch_up()
    assert [event["key"]["id"] for event in pipeline.events()] == list(range(ROWS))


def test_a_signal_during_the_snapshot_ends_cleanly(pipeline, database):
    create_items(database)
    copy_items(database)
    process = pipeline.start()
    wait_until(lambda: pipeline.size)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    pipeline.catch_up()
    assert len(mirror(pipeline.events())) == ROWS


def test_a_snapshot_and_the_stream_leave_no_gap(pipeline, database):
    """With the first snapshot, with that of an added table, and with one that is asked for."""
    database.execute("""
        CREATE TABLE first (n int PRIMARY KEY); CREATE TABLE added (n int PRIMARY KEY);
        INSERT INTO first VALUES (0); INSERT INTO added VALUES (0)
    """)
    is_done, count = threading.Event(), 1

    def write():
        nonlocal count
        with database.connect() as connection:
            while not is_done.wait(0.001):
                connection.execute(f"INSERT INTO first VALUES ({count})")
                connection.execute(f"INSERT INTO added VALUES ({count})")
                count += 1

    (writer := threading.Thread(target=write)).start()
    try:
        pipeline.write("first").catch_up()
        pipeline.write(["first", "added"]).catch_up()
        marks = [len(pipeline.events())]
        assert pipeline.command("resnapshot", "public.first").returncode == 0
        pipeline.catch_up()
    finally:
        is_done.set()
        writer.join()
    pipeline.catch_up()

    def since_snapshot(events, table):
        rows = [e for e in events if e["destination"].endswith(table)]
        ops = [row["value"]["op"] for row in rows]
        numbers = [row["key"]["n"] for row in rows[ops.index("r") :]]
        return sorted(set(numbers))

    events = pipeline.events()
    before = since_snapshot(events[: marks[0]], "first")
    assert before == list(range(len(before)))
    assert since_snapshot(events, "added") == list(range(count))
    assert since_snapshot(events[marks[0] :], "first") == list(range(count))
    inserted = [
        n["n"] for op, n in changes(e for e in events if "first" in e["destination"]) if op == "c"
    ]
    assert inserted == list(range(inserted[0], count))
    assert database.execute("SELECT count(*) FROM pg_replication_slots WHERE temporary") == [(0,)]


def test_a_lost_connection_is_retried_visibly(pipeline, database, pets):
    process = pipeline.start_streaming()
    database.server.stop()
    wait_until(lambda: "Retrying in 2 s" in pipeline.log)
    database.server.start()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    wait_until(lambda: len(pipeline.events()) == 2)

    database.execute("SELECT pg_terminate_backend(%s)", [pipeline.slot("active_pid")])
    database.execute("INSERT INTO pets VALUES (3, 'Ada')")
    wait_until(lambda: len(pipeline.events()) == 3 or process.poll() is not None)
    assert process.poll() is None, pipeline.log
    assert changes(pipeline.events()) == [("r", {"id": 1}), ("c", {"id": 2}), ("c", {"id": 3})]


def test_a_full_disk_is_one_message_and_loses_nothing(pipeline, database):
    create_items(database)
    pipeline.catch_up()
    database.execute("INSERT INTO items SELECT generate_series(1, 9000), 'item'")
    full = pipeline.write(sink={"type": "file", "path": "/dev/full"}).failure()
    assert "No space left on device" in full

    def allow_a_part_of_a_batch():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, 4_000_000))

    assert "Make room" in pipeline.write().failure(preexec_fn=allow_a_part_of_a_batch)
    assert pipeline.output.read_bytes().endswith(b"}\n")
    pipeline.catch_up()
    assert len(mirror(pipeline.events())) == 9000


def test_an_event_that_a_step_cannot_handle_is_named_and_comes_again(pipeline, database, pets):
    pipeline.write(transforms=[ROW]).catch_up()
    database.execute("INSERT INTO pets VALUES (2, 'Tom')")
    database.execute("ALTER TABLE pets ADD __deleted text; INSERT INTO pets VALUES (3, 'Secret')")
    database.execute("ALTER TABLE pets DROP __deleted")
    for _ in range(2):
        message = pipeline.failure()
        assert "public.pets at LSN 0/" in message
        assert "transforms[0] (Shape)" in message
        assert "Secret" not in message
        assert [row["id"] for row in values(pipeline.events())] == [1, 2]
    assert changes(pipeline.write().catch_up()) == [("c", {"id": 3})]


def test_the_slot_advances_while_nothing_is_delivered(pipeline, database, pets):
    """Idle tables, a filter that drops all, and writes to another database."""
    database.execute("CREATE TABLE busy (n int)")
    keep = {"type": "Keep", "operations": ["truncate"]}
    pipeline.write("public.pets", transforms=[keep]).start_streaming()
    with database.server.connect() as elsewhere:
        for write in (
            lambda: database.execute("INSERT INTO busy SELECT generate_series(1, 10000)"),
            lambda: database.execute("INSERT INTO pets VALUES (2, 'Tom')"),
            lambda: elsewhere.execute("CREATE TABLE busy (n int); DROP TABLE busy"),
        ):
            write()
            ((written,),) = database.execute("SELECT pg_current_wal_lsn()")
            wait_until(lambda lsn=written: pipeline.slot(f"confirmed_flush_lsn >= '{lsn}'"))
    assert pipeline.events() == []


def test_one_process_per_state_directory(pipeline, pets):
    pipeline.start_streaming()
    assert "Another Rowtailor process" in pipeline.failure()
    assert "Another Rowtailor process" in pipeline.command("reset", "--yes").stderr
    assert "being read" in pipeline.command("status").stdout
