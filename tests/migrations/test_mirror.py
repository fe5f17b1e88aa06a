"""A mirror follows its source's tables and columns by identity."""

import re

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.pipeline import sink_context_of
from tests.support.pipeline import ROW, wait_until


@pytest.fixture(autouse=True)
def items(database):
    database.execute(
        "CREATE TABLE items (id int PRIMARY KEY, name text, memo text, price int);"
        "INSERT INTO items VALUES (1, 'cup', 'old', 12), (2, 'pot', 'older', 30)"
    )


def test_renames_and_constants_need_no_row_to_be_read(in_each):
    in_each.catch_up()
    in_each.execute(
        "INSERT INTO items VALUES (3, 'pan', 'm', 1)",
        "ALTER TABLE items ADD tier text NOT NULL DEFAULT 'it''s', ADD day date DEFAULT now()",
        "ALTER TABLE items ALTER tier DROP DEFAULT, ADD tags int[] DEFAULT '{1,2}', ADD bare int",
        "ALTER TABLE items RENAME name TO spare; ALTER TABLE items RENAME memo TO name",
        'ALTER TABLE items RENAME spare TO memo; ALTER TABLE items RENAME id TO "Number"',
        'UPDATE items SET "Number" = 9, day = NULL WHERE price = 30',
        'ALTER TABLE items RENAME "Number" TO id; ALTER TABLE items RENAME TO goods',
        "UPDATE goods SET price = 5 WHERE id = 3",
    )
    assert in_each.catch_up() == []
    in_each.assert_equal()
    in_each.execute("ALTER TABLE goods RENAME id TO code")
    in_each.catch_up()
    in_each.assert_equal()
    assert len(in_each.mirror.tuples("goods")[0]) == 8
    with pytest.raises(Exception, match="items"):
        in_each.rows("items", "id")


def test_what_is_dropped_stays_and_lends_nothing(in_each):
    in_each.catch_up()
    in_each.execute("INSERT INTO items VALUES (3, 'pan', 'last')", "ALTER TABLE items DROP memo")
    in_each.catch_up()
    in_each.execute("ALTER TABLE items ADD memo text")
    assert in_each.catch_up() == []
    in_each.assert_equal()
    assert in_each.rows("items", "memo__old") == [("last",), ("old",), ("older",)]
    in_each.execute("DROP TABLE items", "CREATE TABLE items (id int PRIMARY KEY, name text)")
    in_each.execute("INSERT INTO items VALUES (1)")
    in_each.catch_up()
    assert in_each.mirror.tuples("items") == [(1, None)]
    assert len(in_each.mirror.tuples("items__old")) == 3


@pytest.mark.parametrize(
    "change",
    [
        "ALTER price TYPE bigint USING price * 100",
        "ALTER price TYPE date USING date '2024-01-01' + price",
        "ALTER id TYPE text USING 'no' || id",
        "DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id, name)",
    ],
    ids=["values", "type", "key-type", "key"],
)
def test_a_table_whose_values_or_types_changed_is_read_again(in_each, change):
    in_each.catch_up()
    in_each.execute("INSERT INTO items VALUES (3, 'pan', 'm', 1)", "DELETE FROM items WHERE id = 1")
    in_each.execute(f"ALTER TABLE items {change}")
    assert len(in_each.catch_up()) == 2
    in_each.assert_equal()
    assert in_each.catch_up() == []


def test_a_crash_between_any_two_statements_is_made_good(in_each, monkeypatch):
    class Crash(BaseException):
        pass

    def run(self, sql):
        rows = real_run(self, sql)
        sql = re.sub(r"'\d{16}'", "count", sql)  # Each attempt counts further transactions.
        if sql.startswith(("ALTER", "UPDATE", "CREATE TABLE")) and sql not in done:
            done.add(sql)
            raise Crash
        return rows

    in_each.execute("CREATE TABLE twin (id int PRIMARY KEY); INSERT INTO twin VALUES (7)")
    in_each.catch_up()
    in_each.execute(
        "ALTER TABLE items RENAME name TO spare; ALTER TABLE items RENAME memo TO name",
        "ALTER TABLE items RENAME spare TO memo; ALTER TABLE items ADD tier int DEFAULT 4",
        "ALTER TABLE items RENAME TO spare; ALTER TABLE twin RENAME TO items",
        "ALTER TABLE spare RENAME TO twin; ALTER TABLE items ALTER id TYPE text",
    )
    database = type(in_each.spec.sink.open(sink_context_of(in_each.spec))._database)
    real_run, done, crashes = database.run, set(), 0
    monkeypatch.setattr(database, "run", run)
    while crashes < 40:
        try:
            read = in_each.catch_up()
            break
        except Crash:
            crashes += 1
    assert 8 <= crashes < 40
    assert read == ["7"]
    in_each.assert_equal()


def test_a_running_mirror_follows_although_no_row_changes(copy):
    copy.catch_up()
    with copy.running():
        for price in (1200, 120000):
            copy.execute("ALTER TABLE items ALTER price TYPE bigint USING price * 100")
            wait_until(lambda p=price: copy.mirror.tuples()[0][3] == p, 20)
        for type_ in ("text", "boolean USING true"):
            copy.execute(f"ALTER TABLE items ALTER price TYPE {type_}")
            wait_until(lambda t=type_: copy.mirror.tuples()[0][3] == ("120000", 1)[t != "text"], 20)


def test_the_default_of_a_hidden_column_stays_hidden(copy):
    columns = {"exclude": ["*.secret_*"], "mask": {"*.masked_*": "hash"}, "salt": "pepper"}
    copy.execute("ALTER TABLE items ADD secret_a text, ADD masked_a text")
    copy.write(columns=columns).catch_up()
    copy.execute("ALTER TABLE items ADD secret_b text DEFAULT 'needle'")
    assert copy.catch_up() == []
    copy.execute("ALTER TABLE items ADD masked_b text DEFAULT 'needle'")
    copy.execute("ALTER TABLE items ADD later text DEFAULT 'needle'")
    assert copy.catch_up() == [1, 2]
    assert {len(each) for (each,) in copy.rows("items", "masked_b")} == {64}
    columns["exclude"].append("public.items.later")
    copy.write(columns=columns).catch_up()
    assert not [f for f in copy.folder.rglob("*") if f.is_file() and b"needle" in f.read_bytes()]


def test_a_column_that_was_moved_aside_is_hidden_with_its_name(copy):
    copy.catch_up()
    copy.execute("ALTER TABLE items DROP memo, ADD memo text", "ALTER TABLE items RENAME TO goods")
    copy.catch_up()
    copy.write(columns={"exclude": ["public.goods.memo"]}).catch_up()
    assert copy.rows("goods", "memo__old") == [(None,), (None,)]


def test_fields_follow_their_columns_through_steps(copy):
    added = {
        "type": "AddFields",
        "fields": [{"path": ["loud"], "value": "{{ record.memo | upper }}"}],
    }
    steps = [ROW, {"type": "RenameFields", "fields": {"price": "cost"}}, added]
    copy.write(transforms=steps).catch_up()
    copy.execute(
        "UPDATE items SET name = 'mug' WHERE id = 1", "ALTER TABLE items RENAME name TO title"
    )
    assert copy.catch_up() == []
    assert copy.rows("items", "title", "cost", "loud") == [
        ("mug", "12", "OLD"),
        ("pot", "30", "OLDER"),
    ]
    copy.execute("ALTER TABLE items DROP memo, ADD memo text DEFAULT 'new'")
    copy.catch_up()
    assert copy.rows("items", "memo", "loud") == [("new", "NEW")] * 2


def test_a_change_of_the_spec_is_applied_to_the_rows_that_are_there(copy):
    def write(least, name, *steps):
        keep = {"type": "Keep", "rules": [{"column": "price", "at_least": least}]}
        renaming = {"type": "RenameFields", "fields": {"name": name}}
        return copy.write(transforms=[keep, ROW, renaming, *steps])

    write(20, "title").catch_up()
    assert write(20, "label").catch_up() == []
    assert copy.mirror.query("SELECT * FROM items") == [
        {"id": 2, "label": "pot", "memo": "older", "price": 30}
    ]
    assert write(10, "label").catch_up() == [1, 2]
    for factor in (2, 3):
        field = {"path": ["more"], "value": f"{{{{ record.price * {factor} }}}}"}
        write(10, "label", {"type": "AddFields", "fields": [field]}).catch_up()
        assert copy.rows("items", "more") == [(str(12 * factor),), (str(30 * factor),)]
    write(20, "label").catch_up()
    assert copy.rows("items", "id", "more") == [("2", None)]
    assert copy.catch_up() == []


def test_a_generated_column_that_is_not_streamed_is_left_out(copy):
    copy.execute("ALTER TABLE items ADD twice int GENERATED ALWAYS AS (price * 2) STORED")
    copy.catch_up()
    copy.execute("UPDATE items SET price = 1")
    copy.catch_up()
    assert copy.mirror.tuples()[0] == (1, "cup", "old", 1)
    copy.execute("ALTER TABLE items ALTER twice DROP EXPRESSION")
    copy.catch_up()
    copy.assert_equal()


def test_a_mirror_that_keeps_deleted_rows_keeps_them_through_a_rewrite(copy):
    copy.write(transforms=[{**ROW, "deletes": "drop"}]).catch_up()
    copy.execute("DELETE FROM items WHERE id = 1")
    copy.execute("ALTER TABLE items ALTER price TYPE bigint USING price * 100")
    copy.catch_up()
    assert copy.rows("items", "id", "price") == [("1", "12"), ("2", "3000")]
    copy.execute("ALTER TABLE items ALTER price TYPE text")
    with pytest.raises(RowtailorError, match="without losing data"):
        copy.catch_up()
    assert copy.rows("items", "id", "price") == [("1", "12"), ("2", "3000")]


def test_an_upgrade_reads_and_deletes_nothing(copy):
    copy.catch_up()
    (copy.folder / "catalog.json").unlink()
    copy.mirror.query("UPDATE _rowtailor_tables SET layout = json_remove(layout, '$.identity')")
    copy.mirror.query("INSERT INTO items (id) VALUES (99)")
    copy.execute("ALTER TABLE items ADD tier int DEFAULT 3")
    assert copy.catch_up() == []
    assert copy.rows("items", "id", "tier") == [("1", "3"), ("2", "3"), ("99", "3")]


@pytest.mark.parametrize("identity", ["FULL", "DEFAULT"])
def test_the_delete_of_a_duplicate_leaves_the_original(copy, identity):
    copy.execute(f"ALTER TABLE items REPLICA IDENTITY {identity}")
    copy.catch_up()
    copy.execute(
        "ALTER TABLE items DROP CONSTRAINT items_pkey; INSERT INTO items VALUES (1, 'twin')",
        "ALTER TABLE items REPLICA IDENTITY FULL; DELETE FROM items WHERE name = 'twin'",
        f"ALTER TABLE items ADD PRIMARY KEY (id), REPLICA IDENTITY {identity}",
    )
    copy.catch_up()
    copy.assert_equal()


def test_a_key_that_is_only_rebuilt_stops_no_run(copy):
    copy.execute(
        "CREATE TABLE codes (id varchar(5) PRIMARY KEY, n int UNIQUE)",
        "ALTER TABLE codes REPLICA IDENTITY FULL; INSERT INTO codes VALUES ('a', 1)",
    )
    copy.write({"on_rewrite": "stop"}).catch_up()
    for statement in (
        "REINDEX TABLE CONCURRENTLY codes",
        "ALTER TABLE codes ALTER id TYPE varchar(9)",
        "ALTER TABLE codes DROP CONSTRAINT codes_n_key, ADD UNIQUE (n)",
        "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id)",
    ):
        copy.execute(statement)
        assert copy.catch_up() == []


@pytest.mark.parametrize("mirror", ["postgresql"], indirect=True)
@pytest.mark.parametrize("type_", ["bigint", "text"])
def test_a_view_in_the_way_of_a_type_is_named_and_keeps_its_values(in_each, type_):
    in_each.catch_up()
    in_each.mirror.query("CREATE VIEW prices AS SELECT price FROM items")
    in_each.execute(f"ALTER TABLE items ALTER price TYPE {type_}")
    with pytest.raises(RowtailorError, match=r'"price" of public\.items .* uses it: prices'):
        in_each.catch_up()
    assert in_each.mirror.tuples("prices") == [(12,), (30,)]
    in_each.mirror.query("DROP VIEW prices")
    in_each.catch_up()
    in_each.assert_equal()
