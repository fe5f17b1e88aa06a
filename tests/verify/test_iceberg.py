"""`verify` on Iceberg tables, which another writer has spoiled."""

import json
import shutil

import pyarrow as pa
import pytest

from rowtailor.capture.state_store import DirectoryStore, Fence, LockLost
from rowtailor.diagnostics import RowtailorError
from rowtailor.runtime.run import run_pipeline
from rowtailor.spec.load import parse_spec
from rowtailor.verify.removal import Remover
from rowtailor.verify.run import verify_tables
from tests.sinks.test_iceberg import Lake
from tests.sinks.test_parquet import COLUMNS

pytestmark = pytest.mark.extended


class Copy(Lake):
    def __init__(self, folder, database, **rest):
        super().__init__(folder / "lake")
        source = {**database.source, "tables": "public.*"}
        spec = {"name": "shop", "source": source, "sink": self.sink, **rest}
        self.spec = parse_spec(json.dumps(spec), folder=folder)

    def run(self):
        run_pipeline(self.spec, until_caught_up=True)

    def verify(self, **options):
        (self.report,) = verify_tables(self.spec, **options)
        return tuple(getattr(self.report, n) for n in ("missing", "extra", "different", "pending"))

    def rewrite(self, change):
        with self.catalog() as catalog:
            table = catalog.load_table("public.t")
            rows = table.scan().to_arrow()
            table.overwrite(pa.Table.from_pylist(change(rows.to_pylist()), rows.schema))


@pytest.mark.parametrize(
    ("key", "value"),
    [("int", "n"), ("date", "'2024-01-01'::date + n"), ("numeric(9,2)", "n"), ("text", "n")],
)
def test_differences_are_found_and_repaired(tmp_path, database, key, value):
    database.execute(f"""
        CREATE TABLE t (id {key} PRIMARY KEY, n int, email text);
        INSERT INTO t SELECT {value}, n, 'a@b' FROM generate_series(1, 9) n;
    """)
    lake = Copy(tmp_path, database, columns={"mask": {"public.t.email": "redact"}})
    lake.run()
    database.execute("DELETE FROM t WHERE n = 9")
    assert lake.verify() == (0, 0, 0, 1)
    gone = lake.table("t").scan("n = 9").to_arrow().to_pylist()
    lake.run()
    assert (lake.verify(), lake.report.rows) == ((0, 0, 0, 0), 8)

    def spoil(rows):
        rows[0]["n"], rows[1]["n"] = rows[1]["n"], rows[0]["n"]
        return [*rows[:-1], rows[2], *gone]

    lake.rewrite(spoil)
    assert lake.verify(repairs=True) == (1, 1, 3, 0)
    assert lake.report.columns == {"n": 2}
    lake.run()
    assert lake.verify() == (0, 0, 0, 0)
    assert lake.query("t", "n") == [(n,) for n in range(1, 9)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_every_type_equals_itself_with_and_without_a_key(tmp_path, database, key):
    values = {type_: each[0] for type_, each in COLUMNS.items()}
    values |= {"float8": "'NaN'", "timestamp[]": "'{infinity}'", "point": "'(1,2)'"}
    values |= {"DATE": "'0044-03-15 BC'", "timestamptz(0)": "'infinity'", "time(6)": "'24:00'"}
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(values))
    database.execute(f"""
        CREATE TABLE t (id int {key}, {columns});
        ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES (1, {", ".join(values.values())});
        INSERT INTO t VALUES (2), (3);
    """)
    lake = Copy(tmp_path, database)
    lake.run()
    database.execute("UPDATE t SET id = 4 WHERE id = 1; ALTER TABLE t ADD late int")
    lake.run()
    assert (lake.verify(), lake.report.rows) == ((0, 0, 0, 0), 3)
    with lake.catalog() as catalog:
        catalog.load_table("public.t").delete("id = 3")
    assert lake.verify(repairs=True) == (1, 0, 0, 0)
    lake.run()
    assert lake.verify() == (0, 0, 0, 0)


def test_a_lake_that_is_not_there_is_named_and_not_made(tmp_path, database):
    database.execute("CREATE TABLE t (id int PRIMARY KEY)")
    lake = Copy(tmp_path, database)
    lake.run()
    shutil.rmtree(lake.folder)
    with pytest.raises(RowtailorError, match="no Iceberg catalog"):
        lake.verify()
    assert not lake.folder.exists()


def test_an_earlier_holder_removes_no_row(tmp_path, database, monkeypatch):
    database.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    lake = Copy(tmp_path, database)
    lake.run()
    lake.rewrite(lambda rows: [*rows, {"id": 2}])
    assert lake.verify(repairs=True) == (0, 1, 0, 0)

    def require():
        raise LockLost("Another process has taken over.")

    monkeypatch.setattr(DirectoryStore, "fence", Fence(1, require))
    with pytest.raises(LockLost):
        Remover(lake.spec, None).finish()
    assert lake.query("t", "id") == [(1,), (2,)]
