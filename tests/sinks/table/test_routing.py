"""Mirrors of tables that are merged, routed by their rows, or an outbox."""

import json

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from rowtailor.verify.run import verify_tables
from tests.migrations.copies import Copy

MERGE = {"type": "Merge", "tables": "tenant_*.invoices", "into": "invoices", "field": "tenant"}
BY_REGION = {"type": "Route", "tables": "orders", "to": "orders.{{ record.region }}"}
TENANTS = {"tables": "tenant_*.invoices"}
ORDERS = """
    CREATE TABLE orders (id int {key}, region text, note text);
    ALTER TABLE orders REPLICA IDENTITY FULL;
    INSERT INTO orders VALUES (1, 'eu', 'a'), (2, 'eu', 'b'), (3, 'us', 'c')
"""


def tenant(name, key="PRIMARY KEY"):
    return f"""
        CREATE SCHEMA tenant_{name};
        CREATE TABLE tenant_{name}.invoices (id int {key}, note text);
        ALTER TABLE tenant_{name}.invoices REPLICA IDENTITY FULL;
        INSERT INTO tenant_{name}.invoices VALUES (1, '{name}1'), (2, '{name}2')
    """


@pytest.fixture
def copy(tmp_path, database, target):
    """The mirror shares no database with the source."""
    if target.dialect == "postgresql":
        target.sink = target.sink | {"schema": "mirror"}
        database.execute(f"ALTER DATABASE {database.name} SET search_path = public, mirror")
    return Copy(tmp_path, database, target)


@pytest.fixture
def small(tmp_path, database, sqlite):
    return Copy(tmp_path, database, sqlite)


def assert_merged(copy, *columns):
    columns = columns or ("id", "note")
    schemas = copy.database.execute("SELECT nspname FROM pg_namespace WHERE nspname ~ '^tenant_'")
    selects = (f"SELECT '{s}', {', '.join(columns)} FROM {s}.invoices" for (s,) in schemas)
    rows = copy.database.execute(" UNION ALL ".join(selects))
    texts = [tuple(each if each is None else str(each) for each in row) for row in rows]
    assert copy.rows("invoices", "tenant", *columns) == sorted(texts, key=repr)


def assert_routed(copy, *regions):
    for region in regions:
        rows = copy.database.execute(
            "SELECT id::text, note FROM orders WHERE region = %s", [region]
        )
        assert copy.rows(f"orders_{region}", "id", "note") == sorted(rows, key=repr), region


@pytest.mark.extended
def test_a_tenants_truncate_or_snapshot_touches_only_its_rows(copy):
    copy.execute(tenant("a"), tenant("b"))
    copy.write(TENANTS, transforms=[MERGE]).catch_up()
    copy.execute(
        "UPDATE tenant_b.invoices SET id = 5 WHERE id = 1",
        "TRUNCATE tenant_a.invoices; INSERT INTO tenant_a.invoices VALUES (7, 'a7')",
        tenant("c"),
    )
    copy.catch_up()
    assert_merged(copy)

    for name in "abc":
        copy.mirror.query(f"INSERT INTO invoices (tenant, id) VALUES ('tenant_{name}', 9)")
    copy.resnapshot("tenant_a.invoices", "tenant_c.invoices")
    assert copy.catch_up() == [1, 2, 7]
    assert [row for row in copy.rows("invoices", "tenant", "id") if "9" in row] == [
        ("tenant_b", "9")
    ]


@pytest.mark.extended
def test_a_row_moves_between_the_mirrors_tables(copy):
    copy.execute(ORDERS.format(key="PRIMARY KEY"))
    copy.write(transforms=[BY_REGION]).catch_up()
    copy.execute("UPDATE orders SET region = 'us' WHERE id = 1; DELETE FROM orders WHERE id = 3")
    copy.catch_up()
    assert_routed(copy, "eu", "us")
    copy.execute(
        "INSERT INTO orders VALUES (4, 'in', 'd'); TRUNCATE orders;"
        " INSERT INTO orders VALUES (5, 'eu', 'e')"
    )
    copy.catch_up()
    assert_routed(copy, "eu", "us", "in")

    for region in ("eu", "us"):
        copy.mirror.query(f"INSERT INTO orders_{region} (id) VALUES (9)")
    copy.resnapshot("public.orders")
    assert copy.catch_up() == [5]
    assert_routed(copy, "eu", "us", "in")


def test_tables_without_a_key_are_merged_and_routed_as_rows(small):
    small.execute(tenant("a", key=""), tenant("b", key=""), ORDERS.format(key=""))
    source = {"tables": ["tenant_*.invoices", "public.orders"]}
    small.write(source, transforms=[{"type": "Shape"}, MERGE, BY_REGION]).catch_up()
    small.execute(
        "INSERT INTO tenant_a.invoices VALUES (3, 'x');"
        " INSERT INTO tenant_b.invoices VALUES (3, 'x');"
        " DELETE FROM tenant_a.invoices WHERE id = 3; UPDATE tenant_b.invoices SET note = 'y'",
        "TRUNCATE tenant_a.invoices; INSERT INTO tenant_a.invoices VALUES (4, 'z')",
        "UPDATE orders SET region = 'us' WHERE id = 1; UPDATE orders SET note = 'n'",
    )
    for _ in range(2):
        small.catch_up()
        assert_merged(small)
        assert_routed(small, "eu", "us")
        small.resnapshot("tenant_b.invoices", "public.orders")


def test_a_merged_table_follows_one_tenants_migrations(small):
    small.execute(tenant("a"), tenant("b"))
    small.write(TENANTS, transforms=[MERGE]).catch_up()
    small.execute("ALTER TABLE tenant_a.invoices ADD memo text")
    assert small.catch_up() == []
    small.execute("ALTER TABLE tenant_a.invoices ADD tier text NOT NULL DEFAULT 'basic'")
    assert small.catch_up() == [1, 2]
    assert {*small.rows("invoices", "tenant", "tier")} == {
        ("tenant_a", "basic"),
        ("tenant_b", None),
    }

    small.execute(*(f"ALTER TABLE tenant_{each}.invoices RENAME note TO body" for each in "ab"))
    small.execute(
        "UPDATE tenant_b.invoices SET body = 'x'", "ALTER SCHEMA tenant_b RENAME TO tenant_z"
    )
    small.catch_up()
    assert_merged(small, "id", "body")
    assert small.catch_up() == []


def test_a_changed_spec_or_a_lost_table_is_filled_again(small):
    small.execute(tenant("a"), tenant("b"), ORDERS.format(key="PRIMARY KEY"))
    source = {"tables": ["tenant_a.invoices", "public.orders"]}
    small.write(source, sink=small.mirror.sink | {"names": {"tenant_a.invoices": "a"}}).catch_up()
    source = {"tables": ["tenant_*.invoices", "public.orders"]}
    small.write(source, transforms=[MERGE, BY_REGION]).catch_up()
    assert_merged(small)
    assert_routed(small, "eu", "us")

    small.mirror.query("DELETE FROM invoices")
    small.mirror.query("DROP TABLE orders_us")
    small.catch_up()
    assert_merged(small)
    assert_routed(small, "eu", "us")

    masks = {"mask": {"*.*.note": "redact"}}
    small.write(source, transforms=[MERGE, BY_REGION], columns=masks).catch_up()
    assert {*small.rows("invoices", "note"), *small.rows("orders_us", "note")} == {("",)}
    small.execute("DELETE FROM orders WHERE id = 2")
    small.write(source, transforms=[MERGE, BY_REGION]).catch_up()
    assert_merged(small)
    assert_routed(small, "eu", "us")

    small.write(source, transforms=[MERGE]).catch_up()
    assert small.rows("orders", "id") == [("1",), ("3",)]


def test_verify_compares_a_renamed_table_and_says_what_it_cannot(small):
    small.execute(tenant("a"), ORDERS.format(key="PRIMARY KEY"))
    source = {"tables": ["tenant_*.invoices", "public.orders"]}
    small.write(source, transforms=[MERGE, BY_REGION | {"to": "all.orders"}]).catch_up()
    small.mirror.query("DELETE FROM all_orders WHERE id = 1")
    (report,) = verify_tables(small.spec, small.folder, ["orders"])
    assert (report.rows, report.missing) == (3, 1)
    with pytest.raises(RowtailorError, match=r"cannot compare .*, since it is merged"):
        list(verify_tables(small.spec, small.folder, ["invoices"]))


def test_a_mirror_keeps_an_outboxs_messages(small):
    small.execute(
        "CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text,"
        " aggregateid text, payload text)"
    )
    small.write(transforms=[{"type": "Outbox"}]).catch_up()
    small.execute("INSERT INTO outbox VALUES (1, 'order', '7', 'hi'); DELETE FROM outbox")
    small.catch_up()
    small.resnapshot("public.outbox")
    small.catch_up()
    assert small.rows("outbox_event_order", "id", "payload") == [("1", "hi")]


def test_a_saved_snapshot_of_one_tenant_replaces_only_its_rows(tmp_path, sqlite):
    def snapshot(schema, *ids):
        marks = ["first_in_data_collection", *["true"] * (len(ids) - 2), "last_in_data_collection"]
        for id_, mark in zip(ids, marks, strict=True):
            source = {"connector": "postgresql", "schema": schema, "table": "invoices"}
            value = {"after": {"id": id_}, "op": "r", "source": source | {"snapshot": mark}}
            yield {"destination": f"shop.{schema}.invoices", "key": {"id": id_}, "value": value}

    records = [
        *snapshot("tenant_a", 1, 2, 3),
        *snapshot("tenant_b", 1, 2),
        *snapshot("tenant_a", 3, 4),
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    source = {"type": "file", "paths": str(tmp_path / "in.jsonl")}
    spec = {"name": "shop", "source": source, "transforms": [MERGE], "sink": sqlite.sink}
    run_pipeline(validate_spec(spec), tmp_path / "state", until_caught_up=True)
    rows = [("tenant_a", 3), ("tenant_a", 4), ("tenant_b", 1), ("tenant_b", 2)]
    assert sorted(sqlite.tuples("invoices")) == rows
