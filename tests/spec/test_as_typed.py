"""Specs as people type them."""

import json

import pytest

from rowtailor.console.core.spec_options import addresses_of
from rowtailor.diagnostics import SpecError
from rowtailor.spec.load import parse_spec
from rowtailor.spec.pipeline import pipeline_of
from tests.support.pipeline import rowtailor
from tests.support.saved import INT, MONEY, TEXT, Table, column, rows


def spec_with(url, type_="postgres", more=""):
    return parse_spec(f"name: shop\nsource: {{type: {type_}, tables: a, url: {url}, {more}}}")


def parts_of(source):
    password = source.password and source.password.reveal(())
    return source.host, source.port, source.database, source.user, password


@pytest.mark.parametrize(
    ("type_", "url", "parts"),
    [
        ("postgres", "postgres://cdc@db/shop", ("db", 5432, "shop", "cdc", None)),
        ("postgres", "postgresql+psycopg://a:b@c@[::1]:6/d", ("::1", 6, "d", "a", "b@c")),
        ("postgres", "postgresql://A:p%2F%23@h/gr%C3%B6ße", ("h", 5432, "größe", "A", "p/#")),
        ("postgres", "jdbc:postgresql://h/d?user=a&password=1+1", ("h", 5432, "d", "a", "1+1")),
        ("mysql", "mysql://cdc:007@db/shop?charset=utf8mb4", ("db", 3306, "shop", "cdc", "007")),
        ("mongodb", "mongodb://cdc:x@db:1/shop?retryWrites=true", ("db", 1, "shop", "cdc", "x")),
        ("oracle", "oracle://cdc:x@db:2/shop", ("db", 2, "shop", "cdc", "x")),
    ],
)
def test_a_url_stands_for_its_parts_wherever_it_is_kept(monkeypatch, type_, url, parts):
    monkeypatch.setenv("DATABASE_URL", url)
    for written in (json.dumps(url), "{env: DATABASE_URL}"):
        assert parts_of(pipeline_of(spec_with(written, type_))[0]) == parts


def test_a_url_may_set_tls_and_leave_its_password_to_a_secret(monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    url = '"postgres://cdc@db/shop?sslmode=verify-ca&sslrootcert=ca.pem"'
    source = spec_with(url, more="password: {env: PASSWORD}").source
    assert (source.tls.mode, source.tls.ca.name) == ("verify_ca", "ca.pem")
    assert source.password.reveal(()) == "hunter2"
    assert "hunter2" not in repr(spec_with("'postgres://cdc:hunter2@db/shop'"))


@pytest.mark.parametrize(
    "written",
    [
        "url: 'postgres://a@db1:5432,[::1]:5433/d?target_session_attrs=read-write'",
        "url: 'postgres://a@db1,[::1]:5433/d'",
        "user: a, database: d, host: 'db1, [::1]:5433'",
        "user: a, database: d, host: 'db1,::1', port: '5432,5433'",
        "user: a, database: d, host: [db1, '::1'], port: [5432, 5433]",
    ],
)
def test_a_list_of_hosts_is_taken_as_libpq_takes_it(written):
    spec = parse_spec(f"name: shop\nsource: {{type: postgres, tables: t, {written}}}")
    assert spec.source.addresses == [("db1", 5432), ("::1", 5433)]
    assert addresses_of(spec.source) == ("db1:5432", "::1:5433")


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("host: 'db1,,db2'", "a list of them"),
        ("host: 'db1,db2:99999'", "a list of them"),
        ("host: 'db1,db2:x'", "a list of them"),
        ("host: 'db1,/tmp'", "Unix sockets"),
        ("host: [db1, db2], port: [1, 2, 3]", "3 ports for 2 hosts"),
    ],
)
def test_a_bad_list_of_hosts_is_explained(written, cause):
    source = f"{{type: postgres, tables: t, user: a, database: d, {written}}}"
    with pytest.raises(SpecError) as failure:
        parse_spec(f"name: shop\nsource: {source}")
    assert cause in "".join(each.message + each.fix for each in failure.value.diagnostics)


@pytest.mark.parametrize(
    ("url", "more", "cause"),
    [
        ("mysql://a:hunter2@h/d", "", "must start with postgresql://"),
        ("postgres://a:hunter2#@h/d", "", "Percent-encode"),
        ("postgres://a:hunter2/@h/d", "", "Percent-encode"),
        ("postgres://a:1?hunter2=@h/d", "", "Percent-encode"),
        ("postgres://a:hunter2@h1;h2/d", "", "one server"),
        ("postgres://a:hunter2@h/d?options=x", "", "parameter 1"),
        ("postgres://a:hunter2@h/d", "host: other", "`host` is given here and in `url`"),
        ("postgres://a:hunter2@h", "", "`database`"),
    ],
)
def test_a_bad_url_is_explained_and_never_shown(monkeypatch, url, more, cause):
    monkeypatch.setenv("DATABASE_URL", url)
    for written in (json.dumps(url), "{env: DATABASE_URL}"):
        with pytest.raises(SpecError) as failure:
            pipeline_of(spec_with(written, more=more))
        assert cause in str(failure.value)
        assert "hunter2" not in str(failure.value)
        assert failure.value.diagnostics[0].line == 2


def test_a_url_is_read_only_to_connect(database, tmp_path):
    database.execute("CREATE TABLE items (id int PRIMARY KEY)")
    server, spec = database.server, tmp_path / "shop.yaml"
    spec.write_text("name: shop\nsource: {type: postgres, tables: items, url: {file: url.txt}}")
    assert rowtailor("apply", spec, input="").returncode == 0
    assert "secret-unreadable" in rowtailor("check", spec).stderr
    url = f"postgres://{server.user}:{server.password}@{server.host}:{server.port}/{database.name}"
    (tmp_path / "url.txt").write_text(f"{url}\r\n")
    assert rowtailor("check", spec).stderr == "No problems found.\n"


@pytest.mark.parametrize(
    ("type_", "typed", "matching", "other"),
    [
        (TEXT, "no", "no", "false"),
        (column("boolean"), "no", False, True),
        (TEXT, "007", "007", "7"),
        (INT, "007", 7, 0),
        (INT, "010", 10, 8),
        (TEXT, "1.10", "1.10", "1.1"),
        (MONEY, "1.10", "bg==", "Cw=="),
        (TEXT, "1e3", "1e3", "1000.0"),
        (TEXT, "True", "True", "true"),
        (TEXT, "12:30", "12:30", "750"),
        (column("int64"), "9007199254740993", 2**53 + 1, 2**53),
        (TEXT, "2026-01-01", "2026-01-01", "2026-01-01 00:00:00"),
        (column("int32", "io.debezium.time.Date"), "2026-01-01", 20454, 20455),
    ],
)
def test_a_rules_value_is_read_by_the_columns_type(type_, typed, matching, other):
    items = Table(Größe=type_)
    records = [items.insert(id=1, Größe=matching), items.insert(id=2, Größe=other)]
    for rule in (f"is: {typed}", f"is_one_of: {typed}", f"is: '{typed}'"):
        keep = f"transforms: {{type: Keep, tables: items, rules: {{column: Größe, {rule}}}}}"
        assert [row["id"] for row in rows(keep, *records)] == [1]


@pytest.mark.parametrize(("rule", "kept"), [("greater_than: 1", 2), ("is: NaN", 1)])
def test_nan_can_be_found_and_stops_no_comparison(rule, kept):
    items = Table(fee=column("string", "rowtailor.DecimalText"))
    records = [items.insert(id=1, fee="NAN"), items.insert(id=2, fee="1.10")]
    keep = f"transforms: {{type: Keep, rules: {{column: fee, {rule}}}}}"
    assert [row["id"] for row in rows(keep, *records)] == [kept]


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        ("name:\xa0shop\nkeys: {}\n", "takes for a letter", 1),
        ("name: shop\nvalues:\n\xa0\xa0decimals: text\n", "takes for a letter", 3),
        ("```yaml\nname: shop\n```\n", "Markdown", 1),
        ("name: shop\nconfig:\n  a: {{ record.id }} x\n", "without quotes", 3),
        ("name: shop\nconfig:\n  a: 1\n\tb: 2\n", "tab", 4),
        ("name: shop\ntransforms:\n  type: Shape\n  as: rwo\n", 'mean "row"', 4),
        ("name: größe\n", "ASCII", 1),
    ],
)
def test_what_cannot_be_read_has_its_cause_named(text, cause, line):
    with pytest.raises(SpecError) as failure:
        parse_spec(text)
    assert cause in str(failure.value)
    assert [each.line for each in failure.value.diagnostics] == [line]
