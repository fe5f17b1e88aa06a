"""The engine is set up to tell the truth about values."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from rowtailor.demo.postgres import throwaway_postgres
from tests.support import debian
from tests.support.pipeline import ROW, values

CORPUS = Path(__file__).parents[1] / "corpus"
UNAVAILABLE = "__debezium_unavailable_value"


@pytest.mark.parametrize("engine", ["debezium"])
def test_live_rows_equal_those_that_debeziums_own_converter_wrote(newest_pipeline):
    database = newest_pipeline.database
    database.execute((CORPUS / "postgres_setup.sql").read_text())
    tables = ("numbers", "texts", "bits", "times", "arrays", "spatial", "toasted", "typed_key")
    advanced = {"interval.handling.mode": "numeric"}
    newest_pipeline.write([f"lab.{table}" for table in tables], {"advanced": advanced}).catch_up()
    database.execute((CORPUS / "postgres_changes.sql").read_text())
    newest_pipeline.catch_up()

    def summary(destination, key, envelope):
        row = envelope and (envelope["op"], envelope["after"])
        return json.dumps([destination.rpartition(".")[2], key, row])

    recorded = map(json.loads, (CORPUS / "postgres_default.jsonl").read_text().splitlines())
    expected = [
        summary(each["destination"], each["key"]["payload"], (each["value"] or {}).get("payload"))
        for each in recorded
        if each["destination"].rpartition(".")[2] in tables
    ]
    events = newest_pipeline.events()
    assert len(expected) > 40
    assert sorted(summary(e["destination"], e["key"], e["value"]) for e in events) == sorted(
        expected
    )


def test_values_that_debezium_would_null_or_stop_on_arrive(newest_pipeline):
    database = newest_pipeline.database
    database.execute("""
        CREATE EXTENSION vector; CREATE EXTENSION postgis;
        CREATE TABLE big (
            id int PRIMARY KEY, grid numeric[], wait interval,
            embedding vector, route geometry, readings float8[], flags varbit
        );
        INSERT INTO big (id, embedding, route, readings, flags)
        SELECT 1, array_agg(random())::vector, st_makeline(st_makepoint(random(), random())),
               array_agg(random()), ('x' || string_agg(md5(n::text), ''))::varbit
        FROM generate_series(1, 2000) n
    """)
    transforms = [ROW | {"deletes": "drop"}]
    newest_pipeline.write("big", {"snapshot": "never"}, transforms=transforms).catch_up()
    database.execute("UPDATE big SET grid = '{{1.5, NULL}, {2, 3}}', wait = '1 month'")
    newest_pipeline.write(
        "big", transforms=transforms, values={"decimals": "text", "binary": "hex"}
    )
    assert values(newest_pipeline.catch_up()) == [
        {"id": 1, "grid": [["1.5", None], ["2", "3"]], "wait": "P0Y1M0DT0H0M0S"}
        | dict.fromkeys(("embedding", "route", "readings"), UNAVAILABLE)
        | {"flags": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}
    ]


def test_a_value_that_cannot_be_converted_stops_the_run_until_the_spec_is_mended(
    pipeline, database
):
    database.execute("CREATE TABLE fees (id int PRIMARY KEY, fee numeric)")
    pipeline.catch_up()
    database.execute("INSERT INTO fees VALUES (1, 'NaN')")
    assert "public.fees.fee" in pipeline.failure()
    assert pipeline.events() == []
    (event,) = pipeline.write(columns={"exclude": "public.fees.fee"}).catch_up()
    assert event["value"]["after"] == {"id": 1}


@pytest.fixture(scope="module")
def postgres(postgres):
    """The session's programs, in a server that has two more locales."""
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        debian.install("locales")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for locale in ("de_DE", "ja_JP"):
            command = ["localedef", "-i", locale, "-f", "UTF-8", folder / f"{locale}.UTF-8"]
            subprocess.run(command, check=True, umask=0o022)
        for program in ("initdb", "postgres"):
            script = f'#!/bin/sh\nLOCPATH={folder} exec "{postgres.bin_dir / program}" "$@"\n'
            (folder / program).write_text(script)
            (folder / program).chmod(0o755)
        with throwaway_postgres({"fsync": "off"}, bin_dir=folder) as server:
            yield server


def test_values_do_not_depend_on_how_the_database_spells_them(pipeline, database):
    database.execute(f"""
        ALTER DATABASE {database.name} SET lc_monetary = 'de_DE.UTF-8';
        ALTER DATABASE {database.name} SET bytea_output = escape;
        ALTER DATABASE {database.name} SET IntervalStyle = sql_standard;
        ALTER DATABASE {database.name} SET extra_float_digits = 0;
        CREATE TABLE fees (id int PRIMARY KEY, fee money, seal bytea, wait interval, share float8)
    """)
    insert = "INSERT INTO fees VALUES (%s, -1234.5, 'ab', '1 year 2 days', 0.1::float8 + 0.2)"
    database.execute(insert, [1])
    assert database.execute("SELECT fee::text FROM fees") == [("-1.234,50 €",)]
    pipeline.write(values={"decimals": "text"}, transforms=[ROW | {"deletes": "drop"}]).catch_up()
    database.execute(insert, [2])
    pipeline.catch_up()
    row = {"fee": "-1234.50", "seal": "YWI=", "wait": "P1Y0M2DT0H0M0S", "share": 0.1 + 0.2}
    assert values(pipeline.events()) == [{"id": 1, **row}, {"id": 2, **row}]


@pytest.mark.parametrize("engine", ["native"])
def test_a_currency_without_cents_is_right_or_refused(pipeline, database):
    database.execute(f"ALTER DATABASE {database.name} SET lc_monetary = 'ja_JP.UTF-8'")
    database.execute("CREATE TABLE fees (id int PRIMARY KEY, fee money)")
    database.execute("INSERT INTO fees VALUES (1, 1234)")
    assert "public.fees.fee" in pipeline.write(source={"engine": "debezium"}).failure()
    pipeline.write(values={"decimals": "text"}).catch_up()
    database.execute("UPDATE fees SET fee = -5")
    pipeline.catch_up()
    assert [each["after"]["fee"] for each in values(pipeline.events())] == ["1234.00", "-5.00"]


def test_generated_columns_never_make_the_applications_updates_fail(newest_pipeline):
    database = newest_pipeline.database
    database.execute("""
        CREATE TABLE stored (n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
        CREATE TABLE computed (n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
        ALTER TABLE stored REPLICA IDENTITY FULL; ALTER TABLE computed REPLICA IDENTITY FULL;
        INSERT INTO stored VALUES (1)
    """)
    newest_pipeline.write(["public.stored", "public.computed"])
    assert "public.computed has a virtual column" in newest_pipeline.failure()
    newest_pipeline.write("public.*").catch_up()  # A glob's table is set aside, and not published.
    database.execute("UPDATE stored SET n = 2; UPDATE computed SET n = 2")
    assert values(newest_pipeline.catch_up())[0]["after"] == {"n": 2, "twice": 4}
