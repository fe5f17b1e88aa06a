"""The sink's options, what `check` says of them, and connections that fail."""

import re
import subprocess
import sys

import pytest

from rowtailor.compiler.event_filter import ALL_KINDS, LEAVING, EventFilter
from rowtailor.connectors.sink import Delivery
from rowtailor.diagnostics import Outage, RowtailorError, SpecError
from rowtailor.events.protocols import Refusal
from rowtailor.spec.load import validate_spec
from rowtailor.testing.contract import Delivering
from tests.sinks.table.events import VISITS, Table, to_events
from tests.sinks.table.mirrors import DuckDbMirror, MySqlMirror, PostgresMirror
from tests.support.pipeline import wait_until
from tests.support.saved import MONEY, TEXT, column


def options(**sink):
    return validate_spec({"name": "shop", "sink": {"type": "table", **sink}}).sink


def write_a_row(sink):
    pipeline = Delivering(sink)
    pipeline.write([pipeline.table().insert(1, "a")])


def final_failure(sink):
    with pytest.raises(RowtailorError) as failure:
        write_a_row(sink)
    assert not isinstance(failure.value, Outage | Refusal)
    return str(failure.value)


@pytest.mark.parametrize(
    ("sink", "cause"),
    [
        ({}, "names no database"),
        ({"url": "oracle://u:hunter2@localhost/db"}, "must start with sqlite://"),
        ({"url": "sqlite://mirror.db"}, "names no file"),
        ({"url": "sqlite:///:memory:"}, "names no file"),
        ({"url": "postgresql://u:hunter2@localhost"}, "names no database"),
        ({"url": "mysql://u:hunter2@db..test/shop"}, "host name is empty"),
        ({"url": "duckdb:///m.db", "password": "hunter2"}, "means nothing to duckdb"),
        ({"url": "sqlite:///m.db", "schemas": True}, "Take `schemas` out"),
    ],
)
def test_mistakes_are_named(sink, cause):
    with pytest.raises(SpecError) as failure:
        options(**sink)
    assert cause in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_a_url_keeps_its_password_to_itself():
    sink = options(url="postgresql+psycopg://me:hunter%402@localhost/db")
    assert (sink.dialect, sink.port, sink.password.reveal(())) == ("postgresql", 5432, "hunter@2")
    assert "hunter" not in repr(sink)


def test_a_url_may_be_a_secret(mysql_database, monkeypatch):
    monkeypatch.setenv("MIRROR_URL", mysql_database.url)
    write_a_row({"type": "table", "url": {"env": "MIRROR_URL"}})
    assert mysql_database.execute("SELECT * FROM items") == [(1, "a")]


def checked(*tables, kinds=ALL_KINDS, url="sqlite:///m.db", **sink):
    records = [table.insert(*[None] * len(table.columns)) for table in tables]
    deliveries = [Delivery(event.table, EventFilter(kinds)) for event in to_events(records)]
    return [
        f"{each.code.label}: {each.message}" for each in options(url=url, **sink).check(deliveries)
    ]


def test_check_finds_names_that_clash_or_do_not_fit():
    twins = (Table(), Table("archive.items"))
    assert checked(*twins) == [
        'sink-name-clash: public.items and archive.items would both be the table "items" in the'
        " mirror."
    ]
    assert checked(*twins, names={"archive.items": "old"}) == []
    assert "unused-pattern" in checked(Table(), names={"public.itmes": "old"})[0]
    assert "ignores case" in checked(Table(a=TEXT, A=TEXT))[0]
    assert checked(Table(a=TEXT, A=TEXT), url="postgres://localhost/db") == []
    assert "63 bytes" in checked(Table(**{"é" * 32: TEXT}), url="postgres://localhost/db")[0]
    assert "reserved" in checked(Table("public._rowtailor_marks"))[0]
    assert "reserved" in checked(Table(xmin=TEXT), url="postgres://localhost/db")[0]
    wide = Table(**{f"c{number}": TEXT for number in range(1600)})
    assert "1,601 columns" in checked(wide, url="postgres://localhost/db")[0]
    assert checked(wide) == []


def test_check_says_where_the_mirror_will_differ():
    assert checked(VISITS) == []
    assert "leaves the old one" in checked(VISITS, kinds=ALL_KINDS - {"delete"})[0]
    assert "stops matching" in checked(Table(), kinds=ALL_KINDS - {LEAVING})[0]
    assert "Truncates" in checked(Table(), kinds=ALL_KINDS - {"truncate"})[0]
    assert checked(Table(), kinds=ALL_KINDS - {"delete"}) == []
    free = column("struct", "io.debezium.data.VariableScaleDecimal")
    (note,) = checked(Table(fee=MONEY, rate=free), url="duckdb:///m.db")
    assert "every value of rate in" in note


@pytest.mark.parametrize("server", ["database", "mysql_database"])
def test_a_login_that_is_refused_is_no_outage(request, server):
    mirror = PostgresMirror if server == "database" else MySqlMirror
    sink = mirror(request.getfixturevalue(server)).sink
    message = final_failure(sink | {"password": "hunter2"})
    assert "`sink.password`" in message
    assert "hunter2" not in message
    assert re.search("[`.]tls", final_failure(sink | {"tls": {"mode": "verify_full"}}))


def test_mysql_s_certificate_is_checked(mysql_database):
    tls = {"mode": "verify_ca", "ca": str(mysql_database.server.data / "ca.pem")}
    write_a_row(MySqlMirror(mysql_database).sink | {"tls": tls})
    assert mysql_database.execute("SELECT * FROM items") == [(1, "a")]


@pytest.mark.parametrize("name", ["notes", "notes.csv"])
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb"])
def test_a_file_of_another_kind_is_left_alone(tmp_path, dialect, name):
    (tmp_path / name).write_text("notes\n" * 5000)
    assert "Name a" in final_failure({"type": "table", "url": f"{dialect}:///{tmp_path}/{name}"})
    assert (tmp_path / name).read_text() == "notes\n" * 5000


def test_a_missing_driver_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "rowtailor.connectors.duckdb.mirror", raising=False)
    assert "'.[duckdb]'" in final_failure(DuckDbMirror(tmp_path / "m.db").sink)


def test_an_idle_pipeline_lets_go_of_duckdb_s_file(tmp_path):
    def is_readable():
        sink.write([])
        script = f"import duckdb; duckdb.connect({str(mirror.path)!r}, read_only=True)"
        return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0

    mirror = DuckDbMirror(tmp_path / "m.db")
    pipeline = Delivering(mirror.sink)
    with pipeline.open() as sink:
        sink.write([pipeline.table().insert(1, "a")])
        wait_until(is_readable)


def test_a_refusal_does_not_quote_the_row(saved):
    saved.target.query("CREATE TABLE items (id int PRIMARY KEY, n int CHECK (n < 5))")
    with pytest.raises(Refusal) as failure:
        saved.run(Table(n=TEXT).insert(1, "private"))
    assert "private" not in f"{failure.value} {failure.value.__cause__}"
