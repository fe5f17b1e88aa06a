"""What `rowtailor verify` prints, and how it exits."""

import json

import pytest

from rowtailor.diagnostics import RowtailorError
from rowtailor.spec.load import load_spec
from rowtailor.verify.run import verify_tables
from tests.support.pipeline import rowtailor, wait_until


@pytest.mark.extended
def test_json_has_the_counts_and_a_difference_exits_with_1(in_sqlite, items):
    copy = in_sqlite
    copy.database.execute("CREATE TABLE pets (id int PRIMARY KEY)")
    copy.catch_up()
    copy.plant("DELETE FROM items WHERE id < 3")
    done = rowtailor("verify", copy.file, "--json")
    names = ("table", "rows", "missing", "extra", "different")
    tables = [tuple(table[name] for name in names) for table in json.loads(done.stdout)["tables"]]
    assert tables == [("public.items", 50, 2, 0, 0), ("public.pets", 0, 0, 0, 0)]
    assert done.returncode == 1
    done = rowtailor("verify", copy.file, "p*")
    assert (done.returncode, done.stdout) == (0, "public.pets: 0 rows, equal\n")


@pytest.mark.extended
def test_a_copy_whose_snapshot_has_not_finished_does_not_pass(in_sqlite, items):
    copy = in_sqlite.write(source={"snapshot_rows_per_second": 1})
    with copy.running():
        wait_until(lambda: '"after"' in (copy.state / "state.json").read_text())
    done = rowtailor("verify", copy.file, "--json")
    (table,) = json.loads(done.stdout)["tables"]
    assert (done.returncode, table["missing"], table["in_snapshot"]) == (1, 0, True)


def test_what_cannot_be_verified_is_refused_with_the_reason(in_sqlite, items):
    copy = in_sqlite
    with pytest.raises(RowtailorError, match="has not started yet"):
        copy.verify()
    copy.catch_up()
    with pytest.raises(RowtailorError, match="its state is not in"):
        list(verify_tables(load_spec(copy.file), copy.file.parent, repairs=True))
    with pytest.raises(RowtailorError, match=r'Did you mean "public\.items"'):
        copy.verify("public.itmes")
    with pytest.raises(RowtailorError, match="The file sink cannot be read back"):
        copy.write(sink={"type": "file", "path": "out.jsonl"}).verify()
    with pytest.raises(RowtailorError, match="cannot read a source of type oracle"):
        copy.write({"type": "oracle"}).verify()


def test_a_snapshot_without_a_stream_is_verified(in_sqlite, items):
    copy = in_sqlite
    copy.write({"snapshot": "only"}).catch_up()
    assert copy.findings() == {}
    copy.database.execute("DELETE FROM items WHERE id = 1")
    assert copy.findings() == {("items", "extra"): 1}
    with pytest.raises(RowtailorError, match="rowtailor reset"):
        copy.verify(repairs=True)
