"""`rowtailor.testing`, and what typed events tell of types, key changes and snapshots."""

import json
import pickle
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Optional
from uuid import UUID

import pyarrow as pa
import pytest

import rowtailor
from rowtailor.diagnostics import RowtailorError
from rowtailor.models import UNAVAILABLE, ColumnType, DebeziumEventModel
from rowtailor.testing import Table, run, shape
from tests.support.pipeline import rowtailor as command

SHOP = {"name": "shop"}
ORDERS = Table("orders", {"id": int, "total": Decimal, "note": str | None}, key="id")
VALUES = {
    bool: True,
    int: 2**62,
    float: 0.1,
    str: "__debezium_unavailable_value",
    bytes: b"\0\xff",
    Decimal: Decimal("12345678901234567890.10"),
    date: date(2024, 2, 29),
    datetime: datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
    time: time(23, 59, 59, 999_999),
    timedelta: timedelta(-1, 2, 3),
    UUID: UUID(int=7),
    dict: {"a": [1, None]},
    list[date]: [date.min, None],
}
calls = []


class Recorder:
    def write(self, events):
        calls.append([(each.payload.op, each.key_dict) for each in events])
        self.arrow = events.to_arrow()

    def begin_snapshot(self, destination):
        calls.append(f"begin {destination}")

    def end_snapshot(self, destination):
        calls.append(f"end {destination}, {self.arrow[destination].num_rows} rows")


@pytest.mark.parametrize("values", [{}, {"decimals": "text", "timestamps": "iso"}])
@pytest.mark.parametrize("transforms", [[], [{"type": "Shape", "deletes": "drop"}]])
def test_every_type_comes_back_as_it_was_given(values, transforms):
    table = Table("t", {f"c{n}": type_ for n, type_ in enumerate(VALUES)})
    row = {f"c{n}": value for n, value in enumerate(VALUES.values())}
    (event,) = shape(SHOP | {"values": values, "transforms": transforms}, [table.insert(row)])
    assert repr(event.payload.after) == repr(row)
    assert event.column_types["c12"] == ColumnType("list", True, items=ColumnType("date", True))


def test_changes_carry_what_a_database_would_send():
    changes = [
        ORDERS.update({"id": 1, "note": UNAVAILABLE}, before={"total": Decimal(1)}),
        ORDERS.update({"id": 2, "note": UNAVAILABLE}, before={"id": 1}),
        ORDERS.delete({"id": 2, "note": "not sent"}),
        ORDERS.truncate(),
    ]
    update, left, moved, delete, truncate = shape(SHOP, changes)
    assert (update.payload.before, update.old_key, update.new_key) == (None, None, None)
    assert (left.new_key, pickle.loads(pickle.dumps(moved)).old_key) == ({"id": 2}, {"id": 1})
    assert moved.payload.after["note"] is UNAVAILABLE
    assert delete.payload.before == {"id": 2, "total": None, "note": None}
    assert (truncate.payload.op, truncate.key) == ("t", None)


def test_a_class_hears_of_snapshots():
    calls.clear()
    spec = SHOP | {"sink": {"type": "python", "call": f"{__name__}:Recorder"}}
    run(spec, [ORDERS.insert({"id": 9}), ORDERS.snapshot([{"id": 1}, {"id": 2}])])
    assert calls == [
        [("c", {"id": 9})],
        "begin shop.public.orders",
        [("r", {"id": 1}), ("r", {"id": 2})],
        "end shop.public.orders, 2 rows",
    ]


def test_steps_and_masks_run_into_each_sink(tmp_path):
    mirror = {"type": "table", "url": f"sqlite:///{tmp_path}/copy.db"}
    log = {"type": "file", "path": str(tmp_path / "log.jsonl"), "tables": ["other"]}
    spec = SHOP | {"columns": {"exclude": ["orders.note"]}, "sinks": {"copy": mirror, "log": log}}
    run(spec, [ORDERS.insert({"id": 9}), ORDERS.snapshot([{"id": 1, "note": "hidden"}])])
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("SELECT * FROM orders").fetchall() == [(1, None)]
    assert not any(each.read_text() for each in tmp_path.glob("*.jsonl"))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: ORDERS.insert({"id": 1, "totl": 2}), 'Did you mean "total"'),
        (lambda: ORDERS.insert({"id": "one"}), 'orders: field "id"'),
        (lambda: ORDERS.delete({"note": "a"}), 'lacks its key "id"'),
        (lambda: Table("t", {"a": complex}), "list\\[int\\]"),
        (lambda: Table("t", {"a": int}, key="b"), 'no column "b"'),
    ],
)
def test_a_mistake_is_named(make, said):
    with pytest.raises(RowtailorError, match=said):
        shape(SHOP, [make()])


def test_a_record_of_debezium_tells_its_old_key():
    class Record:
        header = b'{"id": 1}'
        key, partition = lambda _: '{"id": 2}', lambda _: None
        destination, value = lambda _: "a.b.c", lambda _: '{"op": "c", "after": {"id": 2}}'

        def headers(self):
            return [("__debezium.oldkey", self.header)]

    assert DebeziumEventModel.from_json_record(Record()).old_key == {"id": 1}
    Record.header = b"Struct{id=1}"
    assert DebeziumEventModel.from_json_record(Record()).key_dict == {"id": 2}


@pytest.mark.extended
def test_a_stream_tells_the_same_of_a_real_table(tmp_path, database):
    database.execute("""
        CREATE TABLE orders (id int PRIMARY KEY, total numeric(9, 2));
        CREATE TABLE empty (id int PRIMARY KEY);
        INSERT INTO orders VALUES (1, 2.5);
    """)
    spec = tmp_path / "shop.yaml"
    spec.write_text(json.dumps(SHOP | {"source": {**database.source, "tables": "public.*"}}))
    batches = list(rowtailor.stream(spec, until_caught_up=True, snapshots=True))
    for told in ("snapshots_begun", "snapshots_ended"):
        names = [name for batch in batches for name in getattr(batch, told)]
        assert sorted(names) == ["shop.public.empty", "shop.public.orders"]

    database.execute("UPDATE orders SET id = 2")
    (batch,) = rowtailor.stream(spec, until_caught_up=True)
    with pytest.raises(RowtailorError, match="snapshots=True"):
        assert batch.snapshots_ended
    rows = batch.to_arrow()["shop.public.orders"]
    assert rows.schema.field("total").type == pa.decimal128(9, 2)
    assert rows.select(["_op", "id"]).to_pydict() == {"_op": ["d", "c"], "id": [1, 2]}
    assert batch[1].column_types["total"] == ColumnType("decimal", True, 9, 2)

    (tmp_path / "schemas.json").write_text(command("discover", spec).stdout)
    orders = Table.load(tmp_path / "schemas.json", "orders")
    made = shape(spec, [orders.update({"id": 2, "total": Decimal("2.5")}, before={"id": 1})])
    for real, fake in zip(batch, made, strict=True):
        for name in ("key", "old_key", "new_key", "column_types"):
            assert getattr(real, name) == getattr(fake, name)
        assert repr(real.payload.current_row) == repr(fake.payload.current_row)


def keep_arrow(events):
    calls.append(events.to_arrow()["shop.public.t"])


def test_arrow_tables_are_in_order_across_batches_and_outlast_a_change_of_type():
    types = {int: 1, Optional[str]: "a", list[int]: [2]}  # noqa: UP045
    changes = [Table("t", {"v": type_}).insert({"v": value}) for type_, value in types.items()]
    calls.clear()
    for _ in range(2):
        run(SHOP | {"sink": {"type": "python", "call": f"{__name__}:keep_arrow"}}, changes)
    rows = pa.concat_tables(calls).to_pydict()
    calls.clear()
    assert rows["v"] == ["1", "a", "[2]"] * 2
    assert rows["_sequence"] == sorted(set(rows["_sequence"]))
