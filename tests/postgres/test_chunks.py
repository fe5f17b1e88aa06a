"""Snapshots in chunks: they resume, block nobody, and follow keys and DDL."""

import threading
import time
from collections import Counter
from contextlib import closing

import pytest

from rowtailor.capture import pace, reads, snapshots
from rowtailor.connectors.postgres.native import chunk_query, recent, session_pool
from rowtailor.connectors.postgres.state import PostgresState
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.resnapshot import request_resnapshot
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.verify.run import verify_tables
from tests.hiding.search import SECRET, files_with_secret
from tests.postgres.chunked import Stepped, absent_standby
from tests.sinks.table.mirrors import SqliteMirror
from tests.support.database import fresh_database
from tests.support.pipeline import wait_until

ITEMS = "public.items"
HELD = """
    SELECT pid FROM pg_locks WHERE relation = 'items'::regclass
    UNION SELECT pid FROM pg_stat_activity
    WHERE application_name ~ '^rowtailor [0-9a-f]+$' AND backend_type = 'client backend'
        AND state <> 'idle'
"""
LARGE = "repeat('x', 3000)"
on_both_engines = pytest.mark.parametrize("stepped", ["native", "debezium"], indirect=True)


@pytest.fixture
def items(database):
    database.execute(f"""
        CREATE TABLE items (id int PRIMARY KEY, version int, body text);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
        INSERT INTO items SELECT n, 0, {LARGE} FROM generate_series(1, 30) n;
        CREATE TABLE others (id int PRIMARY KEY)
    """)


def read_some(stepped, rows=10):
    stepped.step_until(lambda: len(stepped.read("items")) >= rows)


def ids(events):
    return [event.key["id"] for event in events]


def stages(events):
    return [event.value["source"]["snapshot"] for event in events]


def test_a_stopped_snapshot_goes_on_after_its_last_chunk(stepped, database, items):
    database.execute("ANALYZE items")
    read_some(stepped)
    stepped.close()
    assert stepped.connector().snapshot_progress()[0] == (ITEMS, 10, 30, False)
    assert not stepped.connector().status()["snapshot_done"]
    stepped.catch_up()
    assert ids(stepped.events) == list(range(1, 31))
    assert stages(stepped.events) == ["first", *["true"] * 28, "last"]
    assert stepped.copy.begun[ITEMS] == 1
    assert stepped.connector().status()["snapshot_done"]


@pytest.mark.parametrize(("salt", "rows_read"), [("first", 30), ("second", 40)])
def test_a_hashed_key_is_not_stored_as_a_snapshots_progress(stepped, database, salt, rows_read):
    database.execute(f"""
        CREATE TABLE items AS SELECT '{SECRET}' || n AS id FROM generate_series(10, 39) n;
        ALTER TABLE items ADD PRIMARY KEY (id)
    """)
    read_some(stepped.write(columns={"mask": {"items.id": "hash"}, "salt": "first"}))
    stepped.close()
    assert files_with_secret(stepped.folder) == []
    stepped.write(columns={"mask": {"items.id": "hash"}, "salt": salt}).catch_up()
    assert len(stepped.read("items")) == rows_read

    request_resnapshot(stepped.spec, stepped.folder, ITEMS, where=f"id = '{SECRET}12'")
    assert files_with_secret(stepped.folder) == []
    assert len(stepped.catch_up()) == 1


@pytest.mark.parametrize(
    ("when", "snapshots"),
    [
        ("op != 'r'", 0),
        ("before is not none", 0),
        ("source.snapshot == 'false'", 0),
        ("source.table == 'items' and record.id > 2", 1),
    ],
)
def test_a_snapshot_whose_rows_a_filter_can_single_out_sweeps_nothing(
    stepped, items, when, snapshots
):
    keep = {"type": "Keep", "tables": [ITEMS], "when": f"{{{{ {when} }}}}"}
    stepped.write(transforms=[keep]).catch_up()
    assert stepped.copy.begun[ITEMS] == snapshots


def test_a_lone_last_row_after_a_restart_is_not_taken_for_the_whole_table(stepped, database, items):
    database.execute("DELETE FROM items WHERE id > 11")
    read_some(stepped)
    events = stepped.catch_up()
    assert (ids(events), stages(events)) == ([11, 11], ["true", "last"])


def test_the_end_is_marked_even_if_the_unread_rows_are_gone(stepped, database, items):
    read_some(stepped)
    stepped.close()
    database.execute("DELETE FROM items WHERE id > 10")
    stepped.catch_up()
    assert stages(stepped.read("items"))[-1] == "last"


@pytest.mark.parametrize("has_key", [True, False])
def test_nothing_is_held_while_the_sink_is_away(stepped, database, items, monkeypatch, has_key):
    monkeypatch.setattr(chunk_query, "MOST_BYTES", 10_000)
    if not has_key:
        database.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL")
    read_some(stepped, 5)
    wait_until(lambda: not database.execute(HELD), 10)
    stepped.step_until(lambda: len(stepped.read("items")) == 30)
    stepped.assert_equal("items")


@on_both_engines
def test_a_later_snapshot_waits_for_no_transaction_and_holds_up_no_change(stepped, database, items):
    stepped.catch_up()
    with database.connect() as other, other.transaction():
        other.execute("UPDATE items SET version = 1 WHERE id = 2")
        stepped.state.request_snapshot(ITEMS)
        read_some(stepped, 35)
        database.execute("INSERT INTO others VALUES (1)")
        assert database.execute("SELECT count(*) FROM pg_replication_slots") == [(1,)]
        read_some(stepped, 60)
    assert [event.op for event in stepped.events[30:]].index("c") <= 15
    stepped.catch_up()
    stepped.assert_equal("items")
    assert stepped.state.snapshot_requests() == []


@pytest.fixture
def small_tables(database, monkeypatch):
    monkeypatch.setattr(session_pool, "MOST_SESSIONS", 3)
    for n in range(12):
        database.execute(f"""
            CREATE TABLE t{n:02} (id int PRIMARY KEY, version int);
            INSERT INTO t{n:02} VALUES (1, 0), (2, 0)
        """)
    return [f"public.t{n:02}" for n in range(12) for _ in range(2)]


def test_small_tables_are_read_at_once_and_sent_in_order(
    stepped, database, small_tables, monkeypatch
):
    together, read = threading.Barrier(3), chunk_query.ChunkQuery._read

    def read_together(query):
        if query.target.table.name in small_tables[:6]:
            together.wait(20)
        read(query)

    monkeypatch.setattr(chunk_query.ChunkQuery, "_read", read_together)
    events = stepped.catch_up()
    assert [event.table.name for event in events] == small_tables
    between = ["last_in_data_collection", "first_in_data_collection"] * 11
    assert stages(events) == ["first", *between, "last"]


@pytest.mark.parametrize("stale_s", [0, 60])
def test_a_table_that_was_read_ahead_has_the_changes_before_its_turn(
    stepped, database, small_tables, monkeypatch, stale_s
):
    monkeypatch.setattr(reads, "_STALE_S", stale_s)
    database.execute("ANALYZE; ALTER TABLE t00 SET (autovacuum_enabled = off)")
    database.execute("INSERT INTO t00 SELECT generate_series(3, 40), 0")  # It seems to be small.
    stepped.step_until(lambda: stepped.events)
    database.execute("UPDATE t03 SET version = 1; DELETE FROM t04 WHERE id = 1; TRUNCATE t05")
    stepped.step_until(lambda: not stepped.connector().snapshot_progress())
    for table in ("t00", "t03", "t04", "t05", "t11"):
        stepped.assert_equal(table)


def test_one_connection_for_chunks_is_enough(stepped, database, small_tables):
    role = f"{database.name}_reader"
    database.execute(f"""
        CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'secret' CONNECTION LIMIT 2;
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}
    """)
    stepped.write({"user": role, "password": "secret", "snapshot": "only"})
    batches = list(iter(stepped.step, None))
    assert not any(batch.is_rewound for batch in batches)
    assert [event.table.name for event in stepped.events] == small_tables


def test_a_locked_table_holds_up_no_other(stepped, database, items):
    database.execute("INSERT INTO others VALUES (1)")
    read_some(stepped, 5)
    with database.connect() as other, other.transaction():
        other.execute("LOCK items")
        database.execute("INSERT INTO others VALUES (2)")
        stepped.step_until(lambda: len(stepped.read("others")) == 2)
    stepped.catch_up()
    assert ids(stepped.read("items")) == list(range(1, 31))
    assert stages(stepped.read("others"))[-1] == "last_in_data_collection"


def test_a_table_without_a_key_starts_over_if_a_lock_ends_its_read(stepped, database):
    database.execute(f"""
        CREATE TABLE items (id int, body text);
        ALTER TABLE items ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
        INSERT INTO items SELECT n, repeat('x', 1000) FROM generate_series(1, 40) n;
        INSERT INTO items VALUES (0, {LARGE})
    """)
    stepped.catch_up()
    with database.connect() as other, other.transaction():
        other.execute("REINDEX TABLE items")  # Only reading a large value has to wait for it.
        stepped.state.request_snapshot(ITEMS)
        read_some(stepped, 42)
        stepped.step_for(0.3)
    stepped.step_until(lambda: not stepped.connector().snapshot_progress())
    stepped.assert_equal("items")


@pytest.fixture
def keyless(database, items):
    database.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL")


def ops(stepped, table):
    return "".join(e.op for e in stepped.events if e.value and e.table.name == f"public.{table}")


@pytest.mark.parametrize("is_first", [True, False])
def test_only_its_own_changes_wait_for_a_table_without_a_key(stepped, database, keyless, is_first):
    stepped.write({"snapshot_rows_per_second": 15})
    if not is_first:
        stepped.write({"snapshot": "never", "snapshot_rows_per_second": 15}).catch_up()
        stepped.state.request_snapshot(ITEMS)
    read_some(stepped, 1)
    database.execute("""
        INSERT INTO items VALUES (31, 0, ''); UPDATE items SET version = 1 WHERE id > 29;
        INSERT INTO others VALUES (1); DELETE FROM items WHERE id = 1
    """)
    stepped.step_until(lambda: ops(stepped, "others"))
    assert len(stepped.read("items")) < 30
    assert ops(stepped, "items").replace("r", "") == "c"
    stepped.step_until(lambda: not stepped.connector().snapshot_progress())
    assert ops(stepped, "items").endswith("ruud")
    stepped.assert_equal("items")


@pytest.mark.parametrize("is_first", [True, False])
def test_a_stop_while_changes_are_held_loses_nothing(stepped, database, keyless, is_first):
    if not is_first:
        stepped.catch_up()
        stepped.events.clear()
        stepped.state.request_snapshot(ITEMS)
    read_some(stepped.write({"snapshot_rows_per_second": 15}), 1)
    database.execute("UPDATE items SET version = 1 WHERE id = 30; INSERT INTO others VALUES (1)")
    stepped.step_until(lambda: "c" in ops(stepped, "others"))
    stepped.events.clear()
    stepped.write().catch_up()
    stepped.assert_equal("items")
    # The position has moved on only where no consumer has followed the table so far.
    assert (ops(stepped, "items").count("u"), ops(stepped, "others").count("c")) == (
        (0, 0) if is_first else (1, 1)
    )


@pytest.mark.parametrize("has_key", [True, False])
def test_a_mirror_behind_a_filter_that_leaves_only_the_last_row_keeps_the_streamed_ones(
    stepped, database, items, request, tmp_path, has_key
):
    if not has_key:
        request.getfixturevalue("keyless")
    events, mirror = tmp_path / "events.jsonl", SqliteMirror(tmp_path / "mirror.db")
    keep = {"type": "Keep", "tables": [ITEMS], "when": "{{ record.id >= 30 }}"}
    sink = {"type": "file", "path": str(events), "schemas": True}
    stepped.write({"snapshot_rows_per_second": 30}, transforms=[keep], sink=sink)

    def insert_once(batch):
        if any(each.table == ITEMS and each.rows == 5 for each in batch.snapshot_progress):
            database.execute("INSERT INTO items VALUES (31, 0, '')")

    run_pipeline(stepped.spec, tmp_path / "up", until_caught_up=True, on_delivered=insert_once)
    source = {"type": "file", "paths": [str(events)]}
    spec = validate_spec({"name": "shop", "source": source, "sink": mirror.sink})
    run_pipeline(spec, tmp_path / "down", until_caught_up=True)
    assert [row[0] for row in mirror.tuples()] == [30, 31]


def test_a_write_from_before_its_table_was_published_is_not_lost(stepped, database, items):
    stepped.write({"tables": "others"}).catch_up()
    with database.connect() as other, other.transaction():
        other.execute("UPDATE items SET version = 1")
        database.execute("INSERT INTO others VALUES (1)")
        stepped.write().step_until(lambda: stepped.events)
        stepped.step_for(0.3)
    stepped.catch_up()
    stepped.assert_equal("items")


@on_both_engines
def test_a_delivered_commit_that_queries_do_not_see_is_not_undone(stepped, database, items):
    with absent_standby(database) as commit_unseen:
        read_some(stepped, 5)
        commit_unseen("UPDATE items SET version = 1 WHERE id > 20; DELETE FROM items WHERE id = 25")
        read_some(stepped, 29)
        stepped.close()
        stepped.state.request_snapshot(ITEMS)
        stepped.step_for(0.5)
    stepped.catch_up()
    stepped.assert_equal("items")
    assert stepped.copy.begun[ITEMS] == 2


COLUMNS = "id int NOT NULL, version int, secret text"
TABLES = {
    "generated": f"({COLUMNS}, same int GENERATED ALWAYS AS (id) STORED, PRIMARY KEY (id))",
    "partitioned": f"""({COLUMNS}, PRIMARY KEY (id)) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (20);
        CREATE TABLE high PARTITION OF items DEFAULT""",
    "other identity": f"""({COLUMNS}, code serial UNIQUE, PRIMARY KEY (id));
        ALTER TABLE items REPLICA IDENTITY USING INDEX items_code_key""",
    "deferrable": f"""({COLUMNS}, PRIMARY KEY (id) DEFERRABLE);
        ALTER TABLE items REPLICA IDENTITY FULL""",
    "listed": f"""({COLUMNS}, unlisted int, PRIMARY KEY (id));
        CREATE PUBLICATION part FOR TABLE items (id, version, secret) WHERE (id > 0)""",
    "keyless": f"({COLUMNS}); ALTER TABLE items REPLICA IDENTITY FULL",
}


@pytest.mark.parametrize(
    ("server", "kind"),
    [
        *(("postgres", kind) for kind in TABLES),
        ("oldest_postgres", "partitioned"),
        ("newest_postgres", "generated"),
    ],
)
def test_every_kind_of_table_is_patched(request, tmp_path, caplog, kind, server):
    caplog.set_level("INFO")
    with (
        fresh_database(request.getfixturevalue(server)) as database,
        absent_standby(database) as commit_unseen,
        closing(Stepped(tmp_path, database)) as stepped,
    ):
        database.execute(f"CREATE TABLE items {TABLES[kind]}")
        database.execute("INSERT INTO items SELECT generate_series(1, 30), 0, 'a'")
        keys = {"public.items": ["code"]} if kind == "other identity" else {}
        source = {"publication": "part"} if kind == "listed" else {}
        stepped.write(source, keys=keys, columns={"exclude": ["public.items.secret"]})
        stepped.step_until(lambda: stepped.connector().snapshot_progress())
        commit_unseen("UPDATE items SET version = 1, secret = 'b' WHERE id % 2 = 0")
        read_some(stepped, 30)
    rows = [event.value["after"] for event in stepped.read("items")]
    assert {row["id"]: row["version"] for row in rows} == {n: 1 - n % 2 for n in range(1, 31)}
    assert caplog.text.count("Taking a snapshot") == 1


def test_a_row_that_queries_do_not_see_is_awaited_with_pauses(
    stepped, database, items, monkeypatch
):
    monkeypatch.setattr(chunk_query, "RETRY_S", 60)
    stepped.catch_up()
    stepped.step_for(0.1)
    with absent_standby(database) as commit_unseen:
        stepped.state.request_snapshot(ITEMS, keys=[["31"]])
        stepped.step_until(lambda: stepped.connector().snapshot_progress())
        commit_unseen("INSERT INTO items VALUES (31, 0, '')")
        chunks = sum(bool(stepped.step().snapshot_progress) for _ in range(30))
    assert chunks == 0


@pytest.mark.parametrize(("most_keys", "most_changes"), [(100, 100), (2, 100), (100, 0)])
def test_a_row_that_moves_behind_the_chunks_keeps_its_large_value(
    stepped, database, items, monkeypatch, most_keys, most_changes
):
    monkeypatch.setattr(snapshots, "MOST_KEYS", most_keys)
    monkeypatch.setattr(recent, "MOST_KEY_CHANGES", most_changes)
    read_some(stepped)
    database.execute(
        "UPDATE items SET id = -id WHERE id IN (12, 28); UPDATE items SET id = 99 WHERE id = 29"
    )
    stepped.step_until(lambda: any(event.op == "c" for event in stepped.events))
    stepped.close()
    database.execute("UPDATE items SET id = -1 WHERE id = -28")
    stepped.catch_up()
    stepped.assert_equal("items")


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ('text COLLATE "und-x-icu"', "chr(64 + n + n % 2 * 32) || E'\\\\''%\\n'"),
        ("hidden.citext", "chr(64 + n + n % 2 * 32)"),
        ("char(4)", "n"),
        ("float8", "CASE n WHEN 1 THEN 'NaN' ELSE n / 7.0::float8 END"),
        ("numeric", "n / 7.0"),
        ("timestamptz", "to_timestamp(n / 7.0)"),
        ("bytea", "int4send(n * 23)"),
        ("int[]", "ARRAY[n % 3, n]"),
        ("inet", "'10.0.0.' || n * 9"),
        ("hidden.pair", "ROW(nullif(n % 3, 0), n || ' )')"),
    ],
)
def test_the_server_orders_every_kind_of_key(stepped, database, type_, value):
    database.execute(f"""
        CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;
        CREATE TYPE hidden.pair AS (a int, b text);
        CREATE TABLE items (id {type_} PRIMARY KEY, n int);
        INSERT INTO items SELECT ({value})::{type_}, n FROM generate_series(1, 23) n
    """)
    stepped.write(values={"decimals": "text"})
    read_some(stepped)
    stepped.catch_up()
    read = [event.value["after"]["n"] for event in stepped.events]
    assert read == [n for (n,) in database.execute("SELECT n FROM items ORDER BY id")]


OTHER_IDENTITY = (
    "PRIMARY KEY (id), ADD CONSTRAINT code UNIQUE (version);"
    " ALTER TABLE items REPLICA IDENTITY USING INDEX code"
)


def rekey(database, ddl):
    database.execute(f"""
        UPDATE items SET version = id;
        ALTER TABLE items DROP CONSTRAINT items_pkey, ALTER version SET NOT NULL, ADD {ddl}
    """)


@pytest.mark.parametrize(
    "ddl",
    [
        "PRIMARY KEY (id) DEFERRABLE, REPLICA IDENTITY FULL",
        "PRIMARY KEY (id) INCLUDE (version)",
        "CONSTRAINT code UNIQUE (id) INCLUDE (version);"
        " ALTER TABLE items REPLICA IDENTITY USING INDEX code",
        "CHECK (true), REPLICA IDENTITY FULL; CREATE UNIQUE INDEX ON items (id DESC)",
        "UNIQUE (version), REPLICA IDENTITY FULL; CREATE UNIQUE INDEX a ON items (id) WHERE id > 0",
        OTHER_IDENTITY,
    ],
)
def test_every_kind_of_index_orders_chunks(stepped, database, items, ddl):
    rekey(database, ddl)
    read_some(stepped.write(keys={ITEMS: ["version" if ddl == OTHER_IDENTITY else "id"]}))
    stepped.catch_up()
    assert [event.value["after"]["id"] for event in stepped.events] == list(range(1, 31))


def test_a_row_is_followed_by_a_replica_identity_that_is_not_its_key(stepped, database, items):
    rekey(database, OTHER_IDENTITY)
    read_some(stepped.write(keys={ITEMS: ["version"]}))
    database.execute("UPDATE items SET version = -version WHERE id IN (12, 28)")
    stepped.catch_up()
    stepped.assert_equal("items")
    assert stepped.copy.begun[ITEMS] == 1


@pytest.mark.parametrize(
    "hiding", [{"exclude": ["items.code"]}, {"mask": {"items.code": "redact"}}]
)
def test_a_hidden_column_does_not_order_chunks(stepped, database, items, hiding):
    database.execute(f"""
        ALTER TABLE items ADD code text NOT NULL UNIQUE DEFAULT '{SECRET}' || gen_random_uuid();
        ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL;
        CREATE UNIQUE INDEX a_partial_key ON items (id) WHERE id > 0
    """)
    read_some(stepped.write(columns=hiding))
    assert files_with_secret(stepped.folder) == []


def test_a_hidden_primary_key_does_not_order_chunks(stepped, database, items):
    database.execute(f"""
        UPDATE items SET version = id;
        ALTER TABLE items ALTER id TYPE text USING '{SECRET}' || id, REPLICA IDENTITY FULL
    """)
    read_some(stepped.write(columns={"mask": {"items.id": "redact"}}, keys={ITEMS: ["version"]}))
    assert files_with_secret(stepped.folder) == []


def test_rows_that_pass_through_each_others_deferrable_keys_are_patched(stepped, database, items):
    rekey(database, "PRIMARY KEY (id) DEFERRABLE, REPLICA IDENTITY FULL")
    stepped.copy.apply = lambda batch: None  # A consumer that writes by key cannot follow this.
    with absent_standby(database) as commit_unseen:
        stepped.step_until(lambda: stepped.connector().snapshot_progress())
        commit_unseen("UPDATE items SET id = id % 30 + 1")
        stepped.step_until(lambda: len({e.key["id"] for e in stepped.read("items")}) == 30)
    rows = {(e.key["id"], e.value["after"]["version"]) for e in stepped.read("items")}
    assert rows == {(n % 30 + 1, n) for n in range(1, 31)}


@pytest.mark.parametrize(
    ("ddl", "begins"),
    [
        ("VACUUM FULL items", 1),
        ("ALTER TABLE items RENAME version TO edition", 1),
        ("TRUNCATE items; INSERT INTO items VALUES (3, 1, 'a'), (20, 1, 'b'), (40, 1, 'c')", 1),
        ("ALTER TABLE items ALTER id TYPE bigint USING 31 - id", 2),
        ("ALTER TABLE items ALTER id TYPE int USING -id", 2),
        ("ALTER TABLE items ALTER body TYPE text USING id::text", 2),
        (
            "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT 0",
            2,
        ),
        ("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (version, id)", 2),
    ],
)
def test_ddl_between_chunks(stepped, database, items, ddl, begins):
    read_some(stepped)
    database.execute(ddl)
    stepped.step_until(lambda: stepped.connector().snapshot_progress() == [])
    stepped.assert_equal("items")
    assert stepped.copy.begun[ITEMS] == begins


def test_an_enum_key_whose_labels_change_between_chunks(stepped, database):
    labels = ", ".join(f"'l{n}'" for n in range(20))
    database.execute(f"""
        CREATE TYPE label AS ENUM ({labels});
        CREATE TABLE items AS SELECT unnest(enum_range(NULL::label)) AS id;
        ALTER TABLE items ADD PRIMARY KEY (id)
    """)
    read_some(stepped, 5)
    database.execute("ALTER TYPE label RENAME VALUE 'l19' TO 'last'")
    stepped.step_until(lambda: stepped.connector().snapshot_progress() == [])
    stepped.assert_equal("items", "id::text")


def test_a_snapshot_of_one_partition_never_passes_for_the_whole_table(stepped, database):
    labels = ", ".join(f"'l{n}'" for n in range(20))
    database.execute(f"""
        CREATE TYPE label AS ENUM ({labels});
        CREATE TABLE items (part int, id label, PRIMARY KEY (part, id)) PARTITION BY RANGE (part);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)
    """)
    stepped.write(sink={"type": "table", "url": "sqlite:///unused.db"}).catch_up()
    database.execute("TRUNCATE low; INSERT INTO low SELECT 1, unnest(enum_range(NULL::label))")
    begun = []

    def has_begun(times):
        begun.extend(stepped.step().snapshots_begun)
        return len(begun) >= times

    wait_until(lambda: has_begun(1), step_s=0)
    database.execute("ALTER TYPE label RENAME VALUE 'l19' TO 'last'")
    wait_until(lambda: has_begun(2), step_s=0)
    assert begun[0].snapshot_scope
    state = stepped.state.load(PostgresState)
    assert [bool(each.where) for each in state.snapshots] == [bool(begun[1].snapshot_scope)]


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE items RENAME body TO note",
        "ALTER TABLE items RENAME body TO note; ALTER TABLE items ADD body text",
        "ALTER TABLE items RENAME name TO x; ALTER TABLE items RENAME body TO name;"
        " ALTER TABLE items RENAME x TO body",
    ],
)
def test_a_column_that_is_renamed_between_chunks_stays_hidden(stepped, database, items, ddl):
    database.execute("ALTER TABLE items ADD name text")
    stepped.write(columns={"exclude": ["public.items.body"]})
    read_some(stepped)
    database.execute(ddl)
    with pytest.raises(RowtailorError, match="body"):
        read_some(stepped, 30)
    assert "xxx" not in repr([event.value for event in stepped.events])


def test_chunks_follow_the_publication(stepped, database, items, monkeypatch):
    monkeypatch.setattr(chunk_query, "MOST_SCANNED", 4)
    database.execute("CREATE PUBLICATION part FOR TABLE items (id, version) WHERE (id % 9 < 3)")
    stepped.write({"tables": "items", "publication": "part"}).catch_up()
    assert ids(stepped.events) == [1, 2, 9, 10, 11, 18, 19, 20, 27, 28, 29]
    assert stages(stepped.events) == ["first", *["true"] * 9, "last"]
    assert {tuple(event.value["after"]) for event in stepped.events} == {("id", "version")}


def test_no_row_is_marked_first_after_an_empty_chunk(stepped, database, items, monkeypatch):
    monkeypatch.setattr(chunk_query, "MOST_SCANNED", 4)
    database.execute("CREATE PUBLICATION part FOR TABLE items WHERE (id > 27)")
    stepped.write({"tables": "items", "publication": "part"}).catch_up()
    assert stages(stepped.events) == ["true", "true", "last"]


def test_a_chunk_ends_at_its_limit_of_bytes(stepped, database, monkeypatch):
    monkeypatch.setattr(pace, "MOST_ROWS", 1000)
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, body text);
        INSERT INTO items SELECT n, repeat('x', 1000000) FROM generate_series(1, 40) n
    """)
    sizes = [0]
    while len(stepped.events) < 40:
        batch = stepped.step()
        sizes[-1] += batch.size
        sizes += [0] * (batch.position is not None)
    assert ids(stepped.events) == list(range(1, 41))
    assert max(sizes) <= 12


def test_the_rate_is_limited(stepped, items):
    stepped.write({"snapshot_rows_per_second": 20})
    read_some(stepped, 1)
    started_at = time.monotonic()
    read_some(stepped, 30)
    assert time.monotonic() - started_at > 1  # A lower bound, which a slow machine keeps too.


@on_both_engines
def test_some_rows_are_sent_again_without_a_sweep(stepped, items, monkeypatch):
    monkeypatch.setattr(chunk_query, "MOST_SCANNED", 8)
    stepped.write({"snapshot": "never"}).catch_up()
    where = "id % 10 = 0 AND body LIKE 'x%' -- a comment"
    stepped.connector().check_where(ITEMS, where)
    stepped.state.request_snapshot(ITEMS, where=where)
    stepped.state.request_snapshot(ITEMS, keys=[["3"], ["77"]])
    stepped.state.request_snapshot(ITEMS, keys=[[str(n)] for n in range(11, 19)])
    events = stepped.catch_up()
    assert sorted(ids(events)) == [3, *range(10, 19), 20, 30]
    assert set(stages(events)) == {"incremental"}
    assert (stepped.copy.begun, stepped.state.snapshot_requests()) == (Counter(), [])


def test_repairs_by_a_condition_are_loaded_one_at_a_time(stepped, items):
    stepped.write({"snapshot": "never"}).catch_up()
    for n in range(1, 9):
        stepped.state.request_snapshot(ITEMS, where=f"id = {n}", is_repair=True)
    while len(stepped.events) < 8:
        position = stepped.step().position
        assert position is None or len(position.snapshots) <= 1
    assert sorted(ids(stepped.events)) == list(range(1, 9))


def test_switching_to_never_gives_up_a_first_snapshot(stepped, database, items, tmp_path):
    mirror, folder = SqliteMirror(tmp_path / "mirror.db"), stepped.folder
    mirror.query("CREATE TABLE items (id INTEGER PRIMARY KEY, version INTEGER, body TEXT)")
    mirror.query("INSERT INTO items VALUES (99, 0, '')")
    stepped.write(sink=mirror.sink | {"adopt": True})
    run_pipeline(stepped.spec, folder, should_stop=lambda: len(mirror.tuples()) > 1)
    rows = mirror.tuples()
    stepped.write({"snapshot": "never"}, sink=mirror.sink)
    run_pipeline(stepped.spec, folder, until_caught_up=True)
    assert stepped.connector().status()["snapshot_done"]
    assert not (folder / "progress.json").exists()
    assert mirror.tuples() == rows
    (report,) = verify_tables(stepped.spec, folder, [ITEMS])
    assert (report.pending, report.missing, report.extra) == (0, 31 - len(rows), 1)


def test_the_keys_of_a_large_repair_are_loaded_one_request_at_a_time(stepped):
    state, keys = stepped.state, [(str(n),) for n in range(12_000)]
    state.request_snapshot(ITEMS, keys=keys)
    loaded = []
    while requests := state.snapshot_requests():
        (request,) = requests
        loaded += request.keys
        state.forget_requests(requests)
    assert sorted(loaded) == sorted(keys)
    state.request_snapshot(ITEMS, keys=keys)
    state.clear()
    assert state.snapshot_requests() == []


@pytest.mark.parametrize(
    "where",
    ["", "nonsense = 1", "id", "true) OR (true", "true; DELETE FROM items", "true /*", "id = $1"],
)
def test_a_condition_is_one_expression(stepped, items, where):
    with pytest.raises(RowtailorError, match="refuses that condition"):
        stepped.connector().check_where(ITEMS, where)


def test_a_request_that_fails_later_is_dropped(stepped, database, items, caplog):
    database.execute("CREATE SEQUENCE counter")
    stepped.catch_up()
    for where in ("1 / (id - 2) > 0", "nextval('counter') > 0", "true) OR (true"):
        stepped.state.request_snapshot(ITEMS, where=where)
    stepped.state.request_snapshot(ITEMS, keys=[["secret"]])
    database.execute("INSERT INTO others VALUES (1)")
    assert [event.op for event in stepped.catch_up()] == ["c"]
    assert caplog.text.count("is dropped") == 4
    assert "secret" not in caplog.text
    assert database.execute("SELECT is_called FROM counter") == [(False,)]


@pytest.mark.proof
@pytest.mark.parametrize("engine", ["native"])
def test_two_thousand_tables_with_seven_indexes_each(pipeline, database):
    with database.connect() as session:
        for n in range(2000):
            uniques = "".join(f", c{each} int UNIQUE" for each in range(6))
            session.execute(
                f"CREATE TABLE t{n} (id int PRIMARY KEY{uniques}); INSERT INTO t{n} VALUES (1)"
            )
    assert len(pipeline.catch_up()) == 2000


def test_a_run_until_caught_up_does_not_end_inside_a_transaction(stepped, database, items):
    database.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL")
    stepped.write({"snapshot": "never", "snapshot_rows_per_second": 5}).catch_up()
    stepped.state.request_snapshot(ITEMS)
    wait_until(lambda: stepped.step(until_caught_up=True) and stepped.read("items"), step_s=0)
    database.execute("""
        INSERT INTO others SELECT generate_series(1, 5000);
        UPDATE items SET version = 1;
        INSERT INTO others SELECT generate_series(5001, 15000)
    """)
    wait_until(lambda: stepped.step() is None, 40, step_s=0)
    assert stepped.connector().snapshot_progress() == []
    assert sum(event.op == "c" for event in stepped.events) == 15000
