"""What changes rows without events is noticed, and the tables that cannot be captured are named."""

import time

import pytest

from rowtailor.capture.loop import POLL_INTERVAL_S
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.monitor import Monitor
from rowtailor.runtime.resnapshot import request_resnapshot
from tests.support.pipeline import ROW, wait_until

REWRITE = "ALTER TABLE items ALTER price TYPE bigint USING price * 100"
UNPUBLISHED_WRITE = (
    "ALTER PUBLICATION rowtailor_shop DROP TABLE items",
    "UPDATE items SET price = 0",
    "ALTER PUBLICATION rowtailor_shop ADD TABLE items",
)


@pytest.fixture(autouse=True)
def items(database):
    database.execute(
        "CREATE TYPE status AS ENUM ('open', 'paid');"
        "CREATE TABLE items (id int PRIMARY KEY, name text, price int, status status);"
        "INSERT INTO items VALUES (1, 'cup', 12, 'paid'), (2, 'pot', 30, 'open');"
        "CREATE TABLE others (id int PRIMARY KEY); INSERT INTO others VALUES (7)"
    )


def test_a_log_gets_the_rows_of_only_the_table_that_changed_without_events(log):
    log.catch_up()
    for statements in (
        [REWRITE],
        ["ALTER TABLE items ADD tier text DEFAULT 'basic'"],
        ["ALTER TYPE status RENAME VALUE 'open' TO 'due'"],
        UNPUBLISHED_WRITE,
    ):
        log.execute(*statements)
        assert log.catch_up() == [1, 2], statements


def test_ddl_that_changes_no_value_reads_nothing(log):
    log.catch_up()
    log.execute("ALTER TABLE items ADD tier int DEFAULT 1")
    log.catch_up()
    log.execute(
        *("VACUUM FULL", "CLUSTER items USING items_pkey", "TRUNCATE others"),
        "ALTER TYPE status ADD VALUE 'lost'; INSERT INTO others VALUES (8)",
        "ALTER TABLE items ALTER name TYPE varchar, ALTER price SET NOT NULL",
        "CREATE INDEX ON items (name); GRANT SELECT ON items TO PUBLIC",
    )
    assert log.catch_up() == []
    log.execute("ALTER TABLE items ADD more text; ALTER TABLE items RENAME name TO title")
    assert log.catch_up() == []


@pytest.mark.parametrize("remake", [[], ["CREATE PUBLICATION rowtailor_shop FOR TABLE items"]])
@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_writes_without_the_publication_are_not_lost(copy, remake, engine):
    copy.write({"engine": engine}).catch_up()
    copy.execute("DROP PUBLICATION rowtailor_shop", "DELETE FROM items WHERE id = 1", *remake)
    copy.catch_up()
    copy.assert_equal()


@pytest.mark.parametrize("pause_s", [0, 0.05, 0.5])
def test_writes_under_another_name_are_not_lost(copy, pause_s):
    copy.write({"tables": ["public.items", "public.others"]}).catch_up()
    with copy.running():
        copy.execute("ALTER TABLE items RENAME TO away", "DELETE FROM away WHERE id = 1")
        time.sleep(pause_s)
        copy.execute("UPDATE away SET price = 1", "ALTER TABLE away RENAME TO items")
    copy.catch_up()
    copy.assert_equal()


@pytest.mark.parametrize(
    ("source", "statements"),
    [({"on_rewrite": "stop"}, [REWRITE]), ({"snapshot": "never"}, UNPUBLISHED_WRITE)],
)
def test_a_run_that_may_not_read_stays_stopped_until_it_is_asked_to(copy, source, statements):
    copy.write(source).catch_up()
    copy.execute(*statements)
    for _ in range(2):
        with pytest.raises(RowtailorError, match=r"(?s)public\.items .*rowtailor resnapshot"):
            copy.catch_up()
    copy.resnapshot("public.items")
    assert copy.catch_up() == [1, 2]
    assert copy.catch_up() == []


def test_a_mirror_gets_another_key_only_at_the_chosen_moment(copy):
    copy.write({"on_rewrite": "stop"}).catch_up()
    copy.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id, name)")
    copy.execute("UPDATE items SET price = 1")
    with pytest.raises(RowtailorError, match="is keyed by id, name"):
        copy.catch_up()
    copy.resnapshot("public.items")
    copy.catch_up()
    copy.assert_equal()


def test_debezium_sends_nothing_when_all_tables_are_set_aside(log):
    log.execute("CREATE PUBLICATION shop FOR ALL TABLES")
    log.write({"tables": "public.others", "publication": "shop", "engine": "debezium"}).catch_up()
    log.execute("DROP TABLE others", "UPDATE items SET price = 1")
    log.catch_up()
    assert (log.events, list(log.set_aside)) == ([], ["public.others"])


def test_a_rename_in_a_publication_for_all_tables_reads_nothing(copy):
    copy.execute("CREATE PUBLICATION shop FOR ALL TABLES")
    copy.write({"publication": "shop"}).catch_up()
    copy.execute("ALTER TABLE items RENAME TO goods", "UPDATE goods SET price = 1")
    copy.execute("CREATE SCHEMA away", "ALTER TABLE goods SET SCHEMA away")
    copy.execute("UPDATE away.goods SET price = 2", "ALTER TABLE away.goods SET SCHEMA public")
    assert copy.catch_up() == []
    copy.assert_equal()


def test_a_copy_of_hidden_values_stays_set_aside_when_the_slot_is_lost(copy):
    copy.write(columns={"exclude": "public.items.name"}).catch_up()
    copy.execute("CREATE TABLE twin (LIKE items INCLUDING ALL); INSERT INTO twin TABLE items")
    copy.catch_up()
    copy.execute("DROP TABLE items")
    copy.catch_up()
    copy.execute("SELECT pg_drop_replication_slot('rowtailor_shop')")
    copy.catch_up()
    assert list(copy.set_aside) == ["public.twin"]


def test_on_rewrite_warn_goes_on_without_reading(log, caplog):
    log.write({"on_rewrite": "warn"}).catch_up()
    log.execute(REWRITE)
    assert log.catch_up() == []
    assert "public.items has another type" in caplog.text


def test_a_new_table_loses_no_row_without_snapshots(log):
    log.write({"tables": "public.i*", "snapshot": "never"}).catch_up()
    log.execute("CREATE TABLE invoices (id int PRIMARY KEY); INSERT INTO invoices VALUES (5)")
    assert log.write({"snapshot": "never"}).catch_up() == [5]


def test_a_rule_whose_label_is_renamed_stops_the_run(copy):
    copy.write(
        transforms=[
            {"type": "Keep", "tables": "items", "rules": [{"column": "status", "is": "paid"}]}
        ]
    )
    copy.catch_up()
    copy.execute("ALTER TYPE status RENAME VALUE 'paid' TO 'settled'")
    for _ in range(2):
        with pytest.raises(RowtailorError, match="is broken by a change"):
            copy.catch_up()
    assert copy.rows("items", "id") == [("1",)]


def test_a_value_keeps_its_form_after_its_type_is_dropped(log):
    log.execute("CREATE DOMAIN amount AS numeric(6, 2)")
    log.execute("ALTER TABLE items ADD cost amount, ADD states status[]")
    log.write(values={"decimals": "number"}).catch_up()
    insert = "INSERT INTO items (id, cost, states) VALUES ({}, 2.50, '{{open,paid}}')"
    log.execute(insert.format(3))
    log.catch_up()
    expected = log.events[0].value["after"] | {"id": 4}
    log.execute(insert.format(4), "DROP DOMAIN amount CASCADE", "DROP TYPE status CASCADE")
    log.catch_up()
    assert log.events[0].value["after"] == expected


def test_one_table_does_not_take_down_the_others(copy):
    copy.write({"tables": ["public.others", "public.i*"], "exclude_tables": "*.i_*"}).catch_up()
    monitor = Monitor("shop", None)
    with copy.running(watchers=[monitor]):
        copy.execute("CREATE TABLE imports AS SELECT 1 AS id", "CREATE TABLE i_tmp AS SELECT 1")
        copy.execute("DROP TABLE others", "DELETE FROM items")
        wait_until(lambda: len(copy.set_aside) == 2 and not copy.rows("items", "id"), 20)
        assert "replica identity" in copy.set_aside["public.imports"]
        assert "dropped" in copy.set_aside["public.others"]
        gauge = b'rowtailor_table_set_aside{table="public.imports"} 1'
        wait_until(lambda: gauge in monitor.answer("/metrics")[2], 20)
        copy.execute(
            "ALTER TABLE imports ADD PRIMARY KEY (id)", "CREATE TABLE others (id int PRIMARY KEY)"
        )
        wait_until(lambda: b"rowtailor_tables_set_aside 0" in monitor.answer("/metrics")[2], 20)
    copy.execute("DROP TABLE i_tmp")
    copy.catch_up()
    assert copy.set_aside == {}
    copy.assert_equal()


def test_a_partition_without_a_replica_identity_does_not_keep_failing_the_application(log):
    log.execute(
        "CREATE TABLE lines (n int) PARTITION BY LIST (n); ALTER TABLE lines REPLICA IDENTITY FULL",
        "CREATE TABLE one PARTITION OF lines FOR VALUES IN (1)",
        "ALTER TABLE one REPLICA IDENTITY FULL",
    )
    log.write({"tables": "public.lines"}).catch_up()
    with log.running():
        log.execute("CREATE TABLE two PARTITION OF lines DEFAULT; INSERT INTO lines VALUES (2)")
        wait_until(lambda: log.set_aside, 20)
        assert "ALTER TABLE two REPLICA IDENTITY FULL" in log.set_aside["public.lines"]
        log.execute("DELETE FROM lines")


def test_a_mirror_does_not_pass_over_child_tables_in_silence(copy):
    copy.execute("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (items)")
    with pytest.raises(RowtailorError, match=r"List public\.child"):
        copy.write({"tables": "public.items"}).catch_up()
    assert copy.write({"tables": "public.items", "exclude_tables": "public.child"}).catch_up() == [
        1,
        2,
    ]


def test_merged_child_tables_hold_what_their_parent_shows(copy):
    copy.execute(
        "CREATE TABLE items_1 (PRIMARY KEY (id)) INHERITS (items); INSERT INTO items_1 VALUES (1)",
        "CREATE TABLE items_1a (PRIMARY KEY (id)) INHERITS (items_1)",
    )
    with pytest.raises(RowtailorError, match=r"List public\.items_1, public\.items_1a .* Merge"):
        copy.write({"tables": "public.items"}).catch_up()
    merge = {"type": "Merge", "tables": ["items*"], "into": "whole", "value": "{{ source.table }}"}
    copy.write({"tables": "public.items*"}, transforms=[merge]).catch_up()
    copy.execute(
        "CREATE TABLE items_2 (PRIMARY KEY (id)) INHERITS (items); INSERT INTO items_2 VALUES (7)",
        "INSERT INTO items_1a VALUES (8); TRUNCATE items_1a; DROP TABLE items_1a",
    )
    copy.catch_up()
    assert copy.rows("whole", "id") == [("1",), ("1",), ("2",), ("7",)]


@pytest.mark.parametrize("more_tables", [0, 40])
def test_an_idle_source_gets_at_most_50_queries_a_minute(copy, postgres, more_tables):
    """The server logs each statement. Polls are quicker here, so they are the clock."""

    def statements():
        lines = postgres.log.read_text().split("LOG:  ")
        return [each for each in lines if each.startswith(("statement:", "execute "))]

    def polls():
        return [n for n, each in enumerate(statements()) if "pg_snapshot_xmin" in each]

    copy.execute(*(f"CREATE TABLE t{n} (id int PRIMARY KEY)" for n in range(more_tables)))
    copy.catch_up()
    copy.execute(f"ALTER DATABASE {copy.database.name} SET log_statement = 'all'")
    earlier, polls_a_minute = len(polls()), 60 // POLL_INTERVAL_S
    with copy.running():
        wait_until(lambda: len(polls()) > earlier + 4 + polls_a_minute, 30)
        starts = polls()
    assert polls_a_minute <= starts[-1] - starts[-1 - polls_a_minute] <= 50


@pytest.mark.parametrize("engine", ["native", "debezium"])
def test_a_label_that_came_and_went_between_two_runs_leaves_no_rows(copy, engine):
    copy.write({"engine": engine}).catch_up()
    copy.execute("ALTER TYPE status ADD VALUE 'lots'", "UPDATE items SET status = 'lots'")
    copy.execute("ALTER TYPE status RENAME VALUE 'lots' TO 'lost'")
    copy.catch_up()
    copy.assert_equal()
    copy.execute("ALTER TYPE status ADD VALUE 'found'", "UPDATE items SET status = 'found'")
    assert copy.catch_up() == []


def test_a_log_hears_of_a_label_that_came_and_went_between_two_polls(log, monkeypatch):
    monkeypatch.setattr("rowtailor.capture.loop.POLL_INTERVAL_S", 600)
    log.catch_up()
    with log.running():
        log.execute("ALTER TYPE status ADD VALUE 'lots'", "UPDATE items SET status = 'lots'")
        wait_until(lambda: "lots" in (log.folder / "o").read_text(), 20)
    log.execute("ALTER TYPE status RENAME VALUE 'lots' TO 'lost'")
    assert log.catch_up() == [1, 2]


def test_a_write_that_outlasts_its_time_out_of_the_publication_is_not_lost(copy):
    copy.catch_up()
    with copy.database.connect(autocommit=False) as late:
        copy.execute(UNPUBLISHED_WRITE[0])
        late.execute("UPDATE items SET price = 99 WHERE id = 1")
        copy.execute(UNPUBLISHED_WRITE[2])
        with copy.running():
            time.sleep(0.5)
            late.commit()
            wait_until(lambda: copy.rows("items", "price") == [("30",), ("99",)], 20)


@pytest.mark.parametrize(
    "change", ["DROP TABLE items", "ALTER TABLE items REPLICA IDENTITY NOTHING"]
)
def test_the_steps_of_a_table_that_is_set_aside_stop_no_other(copy, change):
    rule = {"column": "price", "at_least": 1}
    removal = {"type": "RemoveFields", "tables": "public.items", "field_pointers": [["status"]]}
    steps = [{"type": "Keep", "tables": "public.items", "rules": [rule]}, ROW, removal]
    source, columns = (
        {"tables": ["public.items", "public.others"]},
        {"exclude": "public.items.name"},
    )
    copy.write(source, transforms=steps, columns=columns).catch_up()
    copy.execute("INSERT INTO items VALUES (3, 'pan', 5)", change, "INSERT INTO others VALUES (8)")
    for _ in range(2):
        copy.catch_up()
    assert copy.rows("others", "id") == [("7",), ("8",)]
    assert copy.rows("items", "id") == [("1",), ("2",), ("3",)]


def test_a_new_table_that_the_mirror_cannot_take_is_set_aside(copy):
    copy.write({"tables": "*.*"}).catch_up()
    copy.execute(
        "CREATE SCHEMA a; CREATE TABLE a.items (id int PRIMARY KEY)",
        "INSERT INTO a.items VALUES (9)",
        'CREATE TABLE twins (id int PRIMARY KEY, a int, "A" int); DELETE FROM others',
    )
    copy.catch_up()
    assert sorted(copy.set_aside) == ["a.items", "public.twins"]
    copy.assert_equal()
    copy.execute("ALTER TABLE a.items RENAME TO goods")
    assert copy.catch_up() == [9]


@pytest.mark.parametrize("where", [None, "id = 2"])
def test_a_request_for_a_snapshot_follows_its_table_s_renames(copy, where):
    copy.write(columns={"salt": "pepper"}).catch_up()
    copy.execute("ALTER TABLE items RENAME TO goods")
    request_resnapshot(copy.spec, copy.folder, "public.goods", where=where)
    copy.execute("ALTER TABLE goods RENAME TO wares", "ALTER TABLE others RENAME TO goods")
    assert copy.catch_up() == ([2] if where else [1, 2])


def test_a_new_table_that_the_mirror_does_not_own_is_set_aside(in_each):
    in_each.catch_up()
    for statement in ("CREATE TABLE theirs (id int PRIMARY KEY)", "INSERT INTO theirs VALUES (1)"):
        in_each.mirror.query(statement)
    in_each.execute("CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (5)")
    in_each.execute("DELETE FROM others")
    in_each.catch_up()
    assert "adopt: true" in in_each.set_aside["public.theirs"]
    assert (in_each.rows("theirs", "id"), in_each.rows("others", "id")) == ([("1",)], [])
    in_each.mirror.query("DROP TABLE theirs")
    assert in_each.catch_up() == [5]


@pytest.mark.parametrize("publication", [{}, {"publication": "everything"}])
def test_a_copy_of_a_hidden_column_stays_set_aside_until_it_is_hidden_too(log, publication):
    log.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    log.write(publication, columns={"exclude": "public.items.name"}).catch_up()
    for statement in (
        "CREATE TABLE twin (LIKE items INCLUDING ALL); INSERT INTO twin TABLE items",
        "ALTER TABLE twin RENAME name TO title",
        "DROP TABLE items",
        "ALTER TABLE twin RENAME TO spare; ALTER TABLE spare RENAME TO twin",
    ):
        log.execute(statement, "UPDATE twin SET price = 1", "UPDATE others SET id = id")
        log.catch_up()
        assert [each.key["id"] for each in log.events] == [7], statement
        assert "Hide public.twin." in log.set_aside["public.twin"]
    hidden = ["public.items.name", "public.twin.title"]
    assert log.write(publication, columns={"exclude": hidden}).catch_up() == [1, 2]
    assert "cup" not in (log.folder / "o").read_text()


@pytest.mark.parametrize("mirror", ["sqlite", "postgresql"], indirect=True)
def test_a_mirror_gets_only_the_rows_that_differ_after_a_rewrite(in_each):
    rewrite = "ALTER TABLE counts ALTER n TYPE int USING CASE WHEN id {} THEN -n ELSE n END"
    in_each.execute("CREATE TABLE counts (id int PRIMARY KEY, n int)")
    in_each.execute("INSERT INTO counts SELECT n, n FROM generate_series(1, 50) n")
    in_each.catch_up()
    for statements, rows_read in (
        (["ALTER TABLE counts ADD m int", "VACUUM FULL counts"], []),
        ([rewrite.format("= 0")], []),
        ([rewrite.format("IN (3, 4)")], [3, 4]),
        ([rewrite.format("> 9")], list(range(1, 51))),
        (["ALTER TABLE counts ADD o int DEFAULT 7", "VACUUM FULL counts"], list(range(1, 51))),
    ):
        in_each.execute(*statements, "UPDATE counts SET m = 1 WHERE id = 20")
        assert in_each.catch_up() == rows_read, statements
        in_each.assert_equal()
