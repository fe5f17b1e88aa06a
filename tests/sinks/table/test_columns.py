"""Tables are made, added to and widened, and a change that would lose data stops the pipeline."""

import json
from decimal import Decimal

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.events.protocols import Refusal
from tests.sinks.table.events import LONG, Saved, Table
from tests.sinks.table.mirrors import PostgresMirror
from tests.support.saved import INT, TEXT, column


def decimal(digits, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(digits)}
    return column("bytes", "org.apache.kafka.connect.data.Decimal", parameters=parameters)


def exact(rows):
    return [tuple(Decimal(str(cell)) for cell in row) for row in rows]


def stops(saved, *records):
    with pytest.raises(RowtailorError) as failure:
        saved.run(*records)
    assert not isinstance(failure.value, Refusal)
    return str(failure.value)


def test_numbers_are_widened_and_never_narrowed(saved):
    narrow = Table(count=INT, price=decimal(4, 2), weight=INT, ratio=column("float"))
    wide = Table(
        id=LONG, count=LONG, price=decimal(22, 3), weight=decimal(5, 1), ratio=column("double")
    )
    saved.run(narrow.insert(1, 7, "ELM=", 2**31 - 1, 0.5))
    saved.run(wide.insert(2**40, 2**62, "f/////////8=", "Dw==", 0.1 + 0.2))
    mirror = saved.run(narrow.insert(3, 7, "ELM=", 1, 0.5), wide.delete(3))
    assert exact(mirror.tuples()) == exact(
        [(1, 7, "42.75", 2**31 - 1, 0.5), (2**40, 2**62, "9223372036854775.807", "1.5", 0.1 + 0.2)]
    )


@pytest.mark.parametrize("target", ["sqlite", "duckdb"], indirect=True)
def test_indexes_and_views_outlast_the_widening_of_a_column(saved):
    mirror = saved.run(Table(n=INT).insert(1, 7))
    mirror.query("CREATE INDEX by_n ON items (n)")
    mirror.query("CREATE VIEW numbers AS SELECT n FROM items")
    saved.run(Table(n=decimal(4, 2)).insert(2, "ELM="))
    assert sorted(exact(mirror.tuples("numbers"))) == exact([(7,), ("42.75",)])
    assert mirror.query("SELECT 1 FROM sqlite_master WHERE name = 'by_n'")


def test_a_table_may_have_the_name_that_an_upsert_gives_its_new_row(saved):
    table = Table("public.excluded", label=TEXT)
    saved.run(table.insert(1, "a"))
    assert saved.run(table.update(1, "b")).tuples("excluded") == [(1, "b")]


def test_a_new_column_has_its_default_in_the_old_rows(saved, caplog):
    made = column("int64", "io.debezium.time.MicroTimestamp", default=0)
    wider = Table(tier=TEXT | {"default": "it's 100%"}, n=INT | {"default": 0}, made=made)
    saved.run(Table().insert(1))
    assert saved.run(wider.insert(2, None, 5, None)).tuples() == [
        *((1, "it's 100%", 0, None), (2, None, 5, None))
    ]
    assert '"made" to the mirror of public.items, as null' in caplog.text


def test_a_default_that_sql_cannot_spell_is_left_out(saved, caplog):
    saved.run(Table().insert(1))
    wider = Table(tier=TEXT | {"default": "a\0b"})
    assert saved.run(wider.insert(2, "gold")).tuples() == [(1, None), (2, "gold")]
    assert '"tier" to the mirror of public.items, as null' in caplog.text


def test_a_dropped_column_keeps_its_values(saved):
    saved.run(Table(colour=TEXT).insert(1, "red"))
    renamed = Table(shade=TEXT | {"default": "grey"})
    assert saved.run(renamed.insert(2, "blue")).tuples() == [(1, "red", None), (2, None, "blue")]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (Table(code=INT), '"code" of public.items has changed from text to integer'),
        (Table(key=("id", "code"), code=INT), "keyed by id, code, and its mirror by id"),
    ],
)
def test_a_lossy_change_stops_with_a_fix_that_works(saved, changed, cause):
    message = stops(saved, Table(code=TEXT).insert(1, "007"), changed.insert(2, 8))
    assert cause in message
    assert "Drop or rename" in message
    assert "007" not in message
    assert saved.target.tuples() == [(1, "007")]
    saved.target.query("ALTER TABLE items RENAME TO items_before")
    assert saved.run().tuples() == [(2, 8)]


def test_a_cast_keeps_the_old_type(in_sqlite):
    in_sqlite.sections["transforms"] = [{"type": "Shape"}]
    stops(in_sqlite, Table(code=TEXT).insert(1, "007"), Table(code=INT).insert(2, 8))
    in_sqlite.sections["transforms"] += [{"type": "CastFields", "fields": {"code": "string"}}]
    assert in_sqlite.run().tuples() == [(1, "007"), (2, "8")]


def test_a_column_that_the_user_has_changed_is_left_to_the_user(tmp_path, database):
    saved = Saved(tmp_path, PostgresMirror(database))
    stops(saved, Table(code=TEXT).insert(1, "007"), Table(code=INT).insert(2, 8))
    database.execute("ALTER TABLE items ALTER code TYPE int USING code::int")
    assert saved.run().tuples() == [(1, 7), (2, 8)]


def test_a_table_that_the_user_made_is_used(saved):
    saved.target.query("CREATE TABLE items (mine int DEFAULT 5, id int PRIMARY KEY, label text)")
    table = Table(label=TEXT, n=INT)
    mirror = saved.run(table.insert(1, "a", 2), table.insert(2, "b", 2), table.delete(2))
    assert mirror.tuples() == [(5, 1, "a", 2)]


def test_a_table_that_the_user_made_needs_the_key(in_sqlite):
    in_sqlite.target.query("CREATE TABLE items (id int)")
    assert "its mirror by nothing" in stops(in_sqlite, Table().insert(1))


def test_events_without_schemas_get_types_from_their_values(saved):
    table = Table(has_schemas=False, late=None, number=None, big=None, mixed=None, flag=None)
    saved.run(table.insert(1, None, 1, 2**62, "seven", True))
    mirror = saved.run(table.insert(2, 5, 0.1 + 0.2, 2**70, {"a": [1]}, "no"))
    first, second = mirror.tuples()
    assert (first[:3], second[:3]) == ((1, None, 1), (2, 5, 0.1 + 0.2))
    assert [int(row[3]) for row in (first, second)] == [2**62, 2**70]
    parse = (lambda cell: cell) if mirror.dialect == "postgresql" else json.loads
    assert [parse(cell) for cell in (*first[4:], *second[4:])] == ["seven", True, {"a": [1]}, "no"]


def test_events_that_lose_their_schema_are_not_misread(in_sqlite):
    day = column("int32", "io.debezium.time.Date")
    in_sqlite.run(Table(due=day).insert(1, 20156))
    bare = Table(has_schemas=False, due=day)
    assert "from date to integer" in stops(in_sqlite, bare.insert(2, 20156))


def document(op, id_, text=None):
    source = {"connector": "mongodb", "db": "zoo", "collection": "items"}
    value = {"op": op, "before": None, "after": text, "source": source}
    return {"destination": "shop.zoo.items", "key": {"id": id_}, "value": value}


@pytest.mark.parametrize("transforms", [[], [{"type": "Shape"}]])
def test_each_field_of_a_document_is_a_column(saved, transforms):
    saved.sections["transforms"] = transforms
    one, two = (f'{{"$oid": "65aa0000000000000000000{n}"}}' for n in (1, 2))
    saved.run(document("c", one, f'{{"_id": {one}, "id": "mine", "legs": 4, "tail": "long"}}'))
    mirror = saved.run(
        document("c", two, f'{{"_id": {two}, "born": {{"$date": 0}}}}'),
        document("u", one, f'{{"_id": {one}, "id": "mine", "legs": {{"$numberLong": "3"}}}}'),
        document("u", one),
        document("d", two),
    )
    assert mirror.query("SELECT * FROM items") == [
        {"_id": "65aa00000000000000000001", "id": "mine", "legs": 3, "tail": None, "born": None}
    ]


def test_documents_may_have_ids_of_several_types(saved):
    for id_ in ("1", '"1"', '{"part": 1}', '"gone"'):
        saved.run(document("c", id_, f'{{"_id": {id_}, "legs": 4}}'))
    mirror = saved.run(document("u", "1", '{"_id": 1, "legs": 3}'), document("d", '"gone"'))
    assert sorted(row["legs"] for row in mirror.query("SELECT legs FROM items")) == [3, 4, 4]


def test_two_tables_with_one_name_stop_until_they_are_told_apart(in_sqlite):
    in_sqlite.run(Table().insert(1))
    assert "names: {shop.archive.Items: " in stops(in_sqlite, Table("archive.Items").insert(2))
    in_sqlite.target.sink["names"] = {"archive.Items": "old items"}
    mirror = in_sqlite.run()
    assert (mirror.tuples(), mirror.tuples("old items")) == ([(1,)], [(2,)])


def test_a_lone_tombstone_finds_a_table_whose_name_its_destination_lacks(in_sqlite):
    lines = Table("public.order lines")
    in_sqlite.run(lines.insert(1), lines.insert(2))
    assert in_sqlite.run(lines.delete(1)[1]).tuples("order lines") == [(2,)]


def test_a_field_may_not_take_the_place_of_the_key(in_sqlite):
    swap = {"type": "RenameFields", "fields": {"id": "n", "n": "id"}}
    in_sqlite.sections["transforms"] = [{"type": "Shape"}, swap]
    assert "is not the key column" in stops(in_sqlite, Table(n=INT).insert(1, 2))


def test_a_mirror_of_a_newer_format_is_left_alone(in_sqlite):
    in_sqlite.run(Table().insert(1)).query("UPDATE _rowtailor_tables SET format = 3")
    assert "newer Rowtailor" in stops(in_sqlite, Table().insert(2))
