"""What snapshots in chunks owe to Debezium's engine: its Java steps, and `advanced`."""

import pytest

from rowtailor.diagnostics import EventError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import load_spec
from tests.postgres.chunked import absent_standby
from tests.postgres.test_chunks import ITEMS, ids, items, read_some, stages  # noqa: F401
from tests.sinks.table.mirrors import SqliteMirror
from tests.verify.copies import Copy

pytestmark = [
    pytest.mark.usefixtures("items"),
    pytest.mark.parametrize("stepped", ["debezium"], indirect=True),
]
CONNECT = "org.apache.kafka.connect.transforms."
OVERRIDES = "snapshot.select.statement.overrides"


def java(class_name, **options):
    return {"type": "Java", "class": class_name, "options": options}


def with_statement(statement):
    return {"advanced": {OVERRIDES: ITEMS, f"{OVERRIDES}.{ITEMS}": statement}}


def test_a_snapshot_goes_on_from_one_engine_to_the_other(stepped):
    for rows, stepped.engine in ((10, "debezium"), (20, "native"), (30, "debezium")):
        read_some(stepped.write(), rows)
        stepped.close()
    assert ids(stepped.events) == list(range(1, 31))
    assert stages(stepped.events) == ["first", *["true"] * 28, "last"]


def test_a_table_that_is_locked_before_debezium_knows_it_holds_up_no_change(stepped, database):
    database.execute("ALTER TABLE items ALTER version SET DEFAULT 0")
    read_some(stepped, 30)
    with database.connect() as other, other.transaction():
        other.execute("LOCK items")
        stepped.state.request_snapshot(ITEMS)
        stepped.step_for(0.3)
        database.execute("INSERT INTO others VALUES (1)")
        stepped.step_until(lambda: stepped.events[-1].op == "c")
    read_some(stepped, 60)


def test_the_metrics_that_a_stopped_engine_left_do_not_hold_up_the_next(stepped, database):
    from jpype import JClass

    database.execute("DELETE FROM items")
    stepped.catch_up()
    database.execute("INSERT INTO others VALUES (1)")
    stepped.step_until(lambda: stepped.events)
    beans = JClass("java.lang.management.ManagementFactory").getPlatformMBeanServer()
    names = list(beans.queryNames(JClass("javax.management.ObjectName")("debezium.*:*"), None))
    stepped.close()
    assert names
    for name in names:
        beans.registerMBean(JClass("javax.management.timer.Timer")(), name)
    database.execute("INSERT INTO others VALUES (2)")
    stepped.step_until(lambda: len(stepped.events) == 2)


def test_java_steps_get_rows_patched_with_the_changes_that_they_dropped(stepped, database):
    only_snapshots = {"language": "jsr223.groovy", "condition": "value.op == 'r'"}
    steps = [
        java("io.debezium.transforms.Filter", **only_snapshots),
        java("io.debezium.transforms.ExtractNewRecordState"),
        java(CONNECT + "ReplaceField$Value", renames="version:edition"),
    ]
    stepped.copy.apply = lambda batch: None  # It takes only envelopes.
    with absent_standby(database) as commit_unseen:
        read_some(stepped.write(transforms=steps), 5)
        commit_unseen("UPDATE items SET version = 1 WHERE id > 20; DELETE FROM items WHERE id = 25")
        stepped.step_until(lambda: not stepped.connector().snapshot_progress())
    assert {event.key["id"]: event.value for event in stepped.events if event.value} == {
        n: {"id": n, "edition": int(n > 20), "body": "x" * 3000} for n in range(1, 31) if n != 25
    }


def test_rows_that_a_java_step_drops_count_as_progress(stepped):
    stepped.write(transforms=[java(CONNECT + "Filter")])
    counts = set()
    while (batch := stepped.step(until_caught_up=True)) is not None:
        counts |= {each.rows for each in batch.snapshot_progress if each.table == ITEMS}
    assert (stepped.events, sorted(counts)) == ([], list(range(0, 31, 5)))


def test_a_java_step_that_fails_on_a_snapshot_row_is_named(stepped):
    stepped.write(transforms=[java(CONNECT + "ExtractField$Value", field="none")])
    with pytest.raises(EventError, match=r"public.items at LSN \d+: transforms\[0\]"):
        stepped.catch_up()


def test_advanced_properties_change_a_snapshots_values_and_rows(stepped, database):
    source = with_statement('SELECT * FROM "public".Items WHERE id % 10 = 0 ORDER BY id DESC;')
    source["advanced"]["column.truncate.to.3.chars"] = "public.items.body"
    events = stepped.write(source).catch_up()
    database.execute("INSERT INTO items VALUES (31, 0, 'xxxx')")
    rows = [event.value["after"] for event in [*events, *stepped.catch_up()]]
    assert rows == [{"id": n, "version": 0, "body": "xxx"} for n in (10, 20, 30, 31)]


def test_a_snapshot_property_that_chunks_cannot_follow_is_reported(stepped):
    def codes(source):
        return [each.code.label for each in stepped.write(source).connector().inspect()[1]]

    for statement in (
        "SELECT id FROM items",
        "SELECT * FROM others",
        "SELECT * FROM items JOIN others USING (id)",
        "SELECT * FROM items ORDER BY id LIMIT 1",
        "SELECT * FROM items WHERE id > 1 ORDER BY id LIMIT 1",
        "SELECT * FROM items WHERE id > 1 UNION TABLE items",
    ):
        assert codes(with_statement(statement)) == ["unsupported"], statement
    assert codes(with_statement("select * from items")) == []
    assert codes({"advanced": {"snapshot.query.mode": "custom"}}) == ["unsupported"]
    assert codes({"advanced": {"snapshot.max.threads": 2}}) == ["source-note"]


def test_a_row_that_joins_a_keyless_snapshot_gets_no_invented_value(stepped, database):
    database.execute("""
        DROP TABLE items;
        CREATE TABLE items (id int, twice int NOT NULL GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE items REPLICA IDENTITY FULL; INSERT INTO items VALUES (1);
        CREATE PUBLICATION plain FOR TABLE items, others
    """)
    stepped.write({"publication": "plain"})
    stepped.copy.apply = lambda batch: None  # It takes only rows of one width.
    with absent_standby(database) as commit_unseen:
        stepped.step_until(lambda: stepped.connector().snapshot_progress())
        commit_unseen("INSERT INTO items VALUES (2)")
        read_some(stepped, 2)
    rows = [event.value["after"] for event in stepped.read("items")]
    assert rows == [{"id": 1, "twice": 2}, {"id": 2}]


def test_a_mirror_takes_chunks_with_a_column_that_the_changes_lack(stepped, database, tmp_path):
    database.execute("ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) STORED")
    copy = Copy(tmp_path, database, SqliteMirror(tmp_path / "mirror.db"))
    copy.write({"engine": "debezium"}, columns={"exclude": "items.body"})

    def update(batch):
        if batch.snapshot_progress:
            database.execute("UPDATE items SET version = version + 1 WHERE id = 1")

    run_pipeline(load_spec(copy.file), until_caught_up=True, on_delivered=update)
    copy.catch_up()
    assert sorted(copy.mirror.tuples()) == sorted(database.execute("SELECT id, version FROM items"))
