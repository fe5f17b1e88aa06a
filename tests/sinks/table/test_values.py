"""Every kind of value, from a real PostgreSQL and from recorded events, exactly in each mirror."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rowtailor.connectors.postgres.mirror_values import to_array_text
from rowtailor.events.protocols import Refusal
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import validate_spec
from tests.sinks.table.events import Saved, Table
from tests.sinks.table.mirrors import PostgresMirror
from tests.support.database import fresh_database
from tests.support.saved import INT, TEXT, column, read_corpus

# A type, and its values as SQL literals.
EXACT_IN_POSTGRES = {
    "smallint": ["-32768"],
    "integer": ["2147483647"],
    "bigint": ["-9223372036854775808", "9007199254740993"],
    "numeric(38,10)": ["1234567890123456789012345678.0123456789", "-0.0000000001", "0"],
    "numeric": ["3.14159265358979323846264338327950288", "1e40"],
    "real": ["0.1", "NaN", "-3.4028235e38"],
    "double precision": ["5e-324", "-Infinity", "-0"],
    "boolean": ["true", "false"],
    "text": ["naïve 🦊 \\ \\N \t\r\n", "", "\\."],
    "bytea": ["\\x00ff5c", "\\x"],
    "uuid": ["0b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b05"],
    "json": ['{"b": 1,  "a": 1.10, "b": "\\u0000"}'],
    "jsonb": ['{"big": 12345678901234567890.123456789}', "null"],
    "date": ["infinity", "0044-03-15 BC", "0001-12-31 BC", "0099-01-01", "12345-06-07"],
    "time without time zone": ["24:00:00", "00:00:00.000001"],
    "time with time zone": ["13:14:15.123456+00"],
    "timestamp without time zone": ["-infinity", "0044-03-15 12:00 BC", "1969-12-31 23:59:59.5"],
    "timestamp with time zone": ["infinity", "12345-06-07 08:09+02", "2024-02-29 13:14:15.1+05"],
    "interval": ["1 year 2 months -3 days 04:05:06.789012", "-00:00:00.000001"],
    "integer[]": ["{1,NULL,-3}", "{}"],
    "text[]": ['{"a,b",NULL,"NULL","\\\\ \\" {"}'],
    "numeric(6,2)[]": ["{1.50,NULL}"],
    "bytea[]": ['{"\\\\x00ff"}'],
    "jsonb[]": ['{"[1, 2]","{\\"k\\": 1.10}"}'],
    "timestamp with time zone[]": ['{"2024-02-29 13:14:15.123456+02"}'],
}
_TYPES = """
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = 'everything'::regclass AND attnum > 0 ORDER BY attnum
"""


@pytest.mark.parametrize("fewest_copied", [1, 500])
def test_a_postgresql_mirror_has_its_source_s_types_and_values(
    postgres, database, tmp_path, monkeypatch, fewest_copied
):
    monkeypatch.setattr("rowtailor.connectors.mirror.sink._FEWEST_PLAIN_INSERTS", fewest_copied)
    monkeypatch.setattr("rowtailor.connectors.postgres.mirror._FEWEST_COPIED", fewest_copied)

    def insert_all(first_id):
        cells = [(type_, cell) for type_, cells in EXACT_IN_POSTGRES.items() for cell in cells]
        for id_, (type_, cell) in enumerate(cells, first_id):
            database.execute(f'INSERT INTO everything (id, "{type_}") VALUES (%s, %s)', [id_, cell])

    columns = ", ".join(f'"{type_}" {type_}' for type_ in EXACT_IN_POSTGRES)
    database.execute(f"CREATE TABLE everything (id integer PRIMARY KEY, {columns})")
    with fresh_database(postgres) as copy:
        source = database.source | {"tables": ["public.everything"]}
        spec = validate_spec({"name": "exact", "source": source, "sink": PostgresMirror(copy).sink})
        for first_id in (0, 100):  # In the snapshot, and then in the stream.
            insert_all(first_id)
            run_pipeline(spec, tmp_path, until_caught_up=True)
        for query in (_TYPES, "SELECT e::text FROM everything e ORDER BY id"):
            assert copy.execute(query) == database.execute(query)


def prices_after_a_nan(database, folder, sink, key="PRIMARY KEY", **sections):
    """Gives the way to run a pipeline whose stream has three rows, the second with a NaN."""
    database.execute(f"CREATE TABLE items (id int {key}, price numeric(12, 2))")
    database.execute("ALTER TABLE items REPLICA IDENTITY FULL")
    source = database.source | {"tables": ["public.items"]}

    def run(**more):
        spec = validate_spec({"name": "nan", "source": source, "sink": sink} | sections | more)
        run_pipeline(spec, folder / "state", until_caught_up=True)

    run()
    database.execute("INSERT INTO items VALUES (1, 1.5), (2, 'NaN'), (3, -1)")
    return run


PRICES = "SELECT id, price::text FROM items ORDER BY id"


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize("transforms", [[], [{"type": "Shape"}]])
def test_a_decimal_nan_reaches_postgresql(postgres, database, tmp_path, key, transforms):
    with fresh_database(postgres) as copy:
        sink = PostgresMirror(copy).sink
        prices_after_a_nan(database, tmp_path, sink, key, transforms=transforms)()
        assert copy.execute(PRICES) == [(1, "1.50"), (2, "NaN"), (3, "-1.00")]


def test_a_nan_does_not_keep_another_row_from_becoming_a_dead_letter(postgres, database, tmp_path):
    with fresh_database(postgres) as copy:
        sink = PostgresMirror(copy).sink
        run = prices_after_a_nan(database, tmp_path, sink, on_error="dead_letter")
        copy.execute("ALTER TABLE items ADD CHECK (id <> 1)")
        run()
        assert copy.execute(PRICES) == [(2, "NaN"), (3, "-1.00")]


@pytest.mark.parametrize("transforms", [[], [{"type": "Shape"}]])
def test_a_decimal_nan_reaches_sqlite(database, tmp_path, sqlite, transforms):
    prices_after_a_nan(database, tmp_path, sqlite.sink, transforms=transforms)()
    assert sqlite.tuples() == [(1, 1.5), (2, "NaN"), (3, -1)]


def test_a_step_s_result_is_stored_rather_than_the_source_s_text(postgres, database, tmp_path):
    database.execute("""
        CREATE TABLE items (id int PRIMARY KEY, a int, b date, c date);
        INSERT INTO items VALUES (1, 7, '1970-01-03', '2024-02-29')
    """)
    transforms = [
        {"type": "Shape"},
        {"type": "RenameFields", "fields": {"a": "b", "b": "a"}},
        {"type": "CastFields", "fields": {"c": "string"}},
    ]
    with fresh_database(postgres) as copy:
        source, sink = database.source | {"tables": ["public.items"]}, PostgresMirror(copy).sink
        spec = {"name": "steps", "source": source, "sink": sink, "transforms": transforms}
        run_pipeline(validate_spec(spec), tmp_path, until_caught_up=True)
        assert copy.execute("SELECT a::text, b, c FROM items") == [("1970-01-03", 7, "2024-02-29")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.none() | st.text(list('\\"\n\r\t\b\f\1\x1f\x7f][{},.nu0l é')), min_size=1))
def test_an_array_parameter_carries_any_text(database, texts):
    rows = database.execute("SELECT unnest(%s::text[])", [to_array_text(texts).decode()])
    assert [text for (text,) in rows] == texts


def test_postgresql_refuses_a_nul(database, tmp_path):
    with pytest.raises(Refusal, match="NUL"):
        Saved(tmp_path, PostgresMirror(database)).run(Table(t=TEXT).insert(1, "a\0"))


def recorded(corpus, *tables):
    return [
        record
        for record in read_corpus(f"{corpus}.jsonl")
        if record["destination"].rpartition(".")[2] in tables
    ]


def text_of(mirror, table, name, id_=1):
    text = "char" if mirror.dialect == "mysql" else "text"
    return mirror.query(f"SELECT CAST({name} AS {text}) AS v FROM {table} WHERE id = {id_}")[0]["v"]


def test_numbers_keep_every_digit(saved):
    mirror = saved.run(recorded("postgres_default", "numbers"))
    names = ("i8", "n38_10", "n38_0", "n_free", "n_negscale")
    assert [text_of(mirror, "numbers", name) for name in names] == [
        "9223372036854775807",
        "1234567890123456789012345678.0123456789",
        "9" * 38,
        "3.14159265358979323846264338327950288",
        "1234500",
    ]
    assert mirror.query("SELECT f8 FROM numbers WHERE id = 2") == [{"f8": 5e-324}]


def test_texts_bytes_json_and_arrays_arrive_whole(saved):
    mirror = saved.run(recorded("postgres_default", "texts", "arrays"))
    (row,) = mirror.query("SELECT t, bin, u FROM texts WHERE id = 1")
    assert row["t"] == 'naïve 日本語 🦊 "q" \\ tab\t nl\n'
    assert row["bin"] == bytes.fromhex("00ff10deadbeef")
    assert str(row["u"]) == "0b9f1c3e-5a7d-4e21-9c44-7f6a2d8e1b05"
    assert "12345678901234567890.123456789" in text_of(mirror, "texts", "jb")
    (row,) = mirror.query("SELECT txts, nums FROM arrays WHERE id = 1")
    if mirror.dialect in ("sqlite", "mysql"):
        row = {name: json.loads(text, parse_float=Decimal) for name, text in row.items()}
    assert row == {
        "txts": ["a,b", None, "NULL", "🦊"],
        "nums": [Decimal("1.50"), Decimal("-2.25"), None],
    }


def test_every_kind_of_unavailable_value_stays_and_moves(saved):
    inserted, *changes = recorded("postgres_default", "toasted")
    ((_, _, *large),) = saved.run(inserted).tuples("toasted")
    assert saved.run(changes).tuples("toasted") == [(2, 1, *large)]


def test_times_keep_their_microseconds_and_their_wall_clock(saved):
    mirror = saved.run(recorded("postgres_default", "times"))
    assert [text_of(mirror, "times", name, 2) for name in ("d", "t6", "ts6")] == [
        *("1969-12-31", "00:00:00.000001", "1969-12-31 23:59:59.999999")
    ]
    assert text_of(mirror, "times", "tstz").startswith("2024-02-29 07:44:15.123456")


def test_infinities_and_far_years_are_kept_or_refused_with_a_fix(saved):
    records = recorded("postgres_default", "times_special")
    if saved.target.dialect == "mysql":
        with pytest.raises(
            Refusal, match=r'(?s)"d".*years 0 to 9999.*a text column takes any value'
        ):
            saved.run(records)
        for name in ("d", "ts3", "ts6", "tstz"):
            saved.target.query(f"ALTER TABLE times_special MODIFY {name} text")
        records = []
    mirror = saved.run(records)
    texts = [text_of(mirror, "times_special", "ts6", id_) for id_ in (1, 2, 3, 4)]
    assert texts[:2] == ["infinity", "-infinity"]
    assert texts[2].startswith("-0043-03-15") or (texts[2][:4], "BC" in texts[2]) == ("0044", True)
    assert texts[3].removeprefix("+") == "12345-06-07 08:09:10"


def test_an_array_with_more_dimensions_than_its_schema_says(saved):
    record = Table(grid=column("array", items=INT)).insert(1, [[1, 2], [3, None]])
    saved.add(record)
    if saved.target.dialect == "duckdb":
        with pytest.raises(Refusal, match="more dimensions"):
            saved.run()
        saved.target.query("ALTER TABLE items ALTER grid TYPE text")
    ((_, grid),) = saved.run().tuples()
    assert grid in ([[1, 2], [3, None]], "[[1,2],[3,null]]")


def test_mysql_s_own_types(saved):
    unsigned = column("int64", parameters={"__debezium.source.column.type": "BIGINT UNSIGNED"})
    records = recorded("mysql_default", "durations", "numbers", "texts")
    mirror = saved.run(records, Table(serial_no=unsigned).insert(1, -2))
    assert text_of(mirror, "items", "serial_no") == "18446744073709551614"
    digits = "12345678901234567890123456789012345.123456789012345678901234567890"
    assert text_of(mirror, "numbers", "d65_30") == digits
    assert text_of(mirror, "texts", "s") == "red,blue"
    (row,) = mirror.query("SELECT t0 FROM durations WHERE id = 2")
    assert row["t0"] in ("-838:59:59", -timedelta(hours=838, minutes=59, seconds=59))


def test_nanoseconds_are_never_rounded(saved):
    nanos = column("int64", "io.debezium.time.NanoTimestamp")
    table = Table(fine=nanos, zoned=column("string", "io.debezium.time.ZonedTimestamp"))
    with pytest.raises(Refusal, match=r'"zoned": it has nanoseconds'):
        saved.run(table.insert(1, 1, None), table.insert(2, 1, "2024-02-29T00:00:00.000000001Z"))
    assert saved.target.tuples() == [(1, "1970-01-01T00:00:00.000000001Z", None)]
