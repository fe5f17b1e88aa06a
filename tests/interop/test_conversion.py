"""Export and import: nothing is changed on the way, and whatever is left out is named."""

import json
import re

import javaproperties
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowtailor.analysis.review import review
from rowtailor.diagnostics import RowtailorError, to_path_text
from rowtailor.events.patterns import to_globs, to_regex
from rowtailor.interop.exporting import BLOCKING_PREFIX, export_spec
from rowtailor.interop.importing import import_config
from rowtailor.spec.load import parse_spec
from tests.support.pipeline import ROW, rowtailor
from tests.support.saved import read_corpus
from tests.support.shop import LINES, ORDERS, spec_of, tables_for, write_spec

CONNECT = "org.apache.kafka.connect.transforms."
TARGETS = ("server", "connect")
CONNECTOR = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "topic.prefix": "shop",
    "database.dbname": "shop",
    "database.user": "cdc",
}


def maybe(**parts):
    return st.fixed_dictionaries({}, optional=parts)


def one_of(*choices):
    return st.sampled_from(choices)


TABLES = one_of("*", "orders", "public.orders", "public.Order Lines", ["public.o*", "Ord?r*"])
TEXTS = st.text("ab $\\=:#é\n'\"", min_size=1, max_size=6)
FIELD_STEPS = st.lists(
    st.tuples(
        st.one_of(
            one_of(
                {"type": "RenameFields", "fields": {"email": "to é", "status": "email"}},
                {"type": "RemoveFields", "field_pointers": [["raw"], ["doc"]]},
                {"type": "Flatten", "delimiter": "_"},
                {"type": "AddFields", "fields": {"path": "p", "value": "{{ pipeline.name }}"}},
            ),
            TEXTS.map(lambda text: {"type": "AddFields", "fields": {"path": "t", "value": text}}),
        ),
        TABLES,
    ).map(lambda pair: pair[0] | {"tables": pair[1]}),
    max_size=4,
)
SHAPES = maybe(
    deletes=one_of("flag", "flag_and_tombstone", "tombstone", "drop"),
    metadata=one_of(["op"], ["table", "source.ts_ms", "db:database"]),
).map(lambda options: [ROW | options])
ROUTER = {"type": "Java", "class": CONNECT + "RegexRouter", "options": {"regex": r"(.*)\$$"}}
ROUTE = {"type": "Route", "pattern": r"(.*)\.orders", "to": "{{ groups[1] }}.sales"}
OWN_CLASS = {"type": "Java", "class": "acme.Shout", "options": {"token": {"env": "TOKEN"}}}
OPERATIONS = st.lists(one_of("update", "delete", "snapshot", "truncate"), unique=True)
STEPS = st.tuples(
    st.lists(
        OPERATIONS.map(lambda kept: {"type": "Keep", "operations": ["insert", *kept]}), max_size=2
    ),
    one_of([], [], [OWN_CLASS], [OWN_CLASS | {"tables": "orders"}]),
    st.just([]) | st.tuples(SHAPES, FIELD_STEPS).map(lambda parts: parts[0] + parts[1]),
    one_of([], [ROUTER], [ROUTE]),
).map(lambda parts: [step for part in parts for step in part])
SPECS = maybe(
    name=one_of("shop", "my.shop-2"),
    source=maybe(
        tables=TABLES,
        snapshot=one_of("initial", "never"),
        exclude_tables=one_of("public.tmp_*", ["a", "b.c"]),
        messages=st.booleans(),
        password=st.just({"env": "PASSWORD"}),
    ),
    columns=maybe(
        exclude=one_of("orders.raw", "*.*.do*", "public.Order Lines.email"),
        mask=one_of({"orders.status": "redact"}, {"*.*.email": "hash"}),
    ).map(lambda columns: columns | {"salt": {"env": "SALT"}}),
    values=maybe(
        decimals=one_of("number", "text"),
        timestamps=one_of("iso", "connect"),
        intervals=one_of("micros"),
        binary=one_of("hex"),
    ),
    keys=one_of({"orders": ["day", "id"]}, {"public.orders": "day", "public.*": "id"}),
    transforms=STEPS,
    sink=st.just({"type": "stdout", "schemas": True}),
)


@settings(max_examples=80)
@given(SPECS, one_of(*TARGETS))
def test_export_then_import_gives_no_review_changes(options, target):
    spec = spec_of(**options)
    exported = export_spec(spec, target)
    assert {each.path[0] for each in exported.diagnostics if each.is_error} <= {"columns"}
    back = parse_spec(import_config(exported.text.replace(BLOCKING_PREFIX, "")).text)
    tables = (ORDERS, LINES)
    assert review(spec, tables_for(spec, tables), back, tables_for(back, tables)) == []
    assert back.source.password == spec.source.password


def test_the_connection_comes_back_as_it_was(tmp_path):
    source = {
        "host": "db",
        "port": 6,
        "slot": "mine",
        "publication": "pub",
        "snapshot": "only",
        "password": {"file": str(tmp_path / "password")},
        "tls": {"mode": "verify_ca", "ca": str(tmp_path / "ca.pem")},
        "advanced": {"hstore.handling.mode": "map"},
    }
    spec = spec_of(source=source)
    imported = import_config(export_spec(spec, "connect").text)
    assert not imported.has_gaps
    assert parse_spec(imported.text).source == spec.source


def gaps(converted):
    return [to_path_text(each.path) for each in converted.diagnostics if each.is_error]


@pytest.mark.parametrize(
    "step",
    [
        {"type": "Keep", "rules": {"column": "id", "is": 1}},
        {"type": "Keep", "operations": "insert", "tables": "orders"},
        {"type": "AddFields", "fields": {"path": "a", "value": 1}},
        {"type": "AddFields", "fields": {"path": "a", "value": "{{ record.email }}"}},
        {"type": "AddFields", "fields": {"path": ["a", "b"], "value": "x"}},
        {"type": "RemoveFields", "field_pointers": [["tmp_*"]]},
        {"type": "RenameFields", "fields": {"email": "a,b"}},
        {"type": "KeysToLower"},
        {"type": "Python", "call": "mine:step"},
    ],
)
def test_export_names_a_step_that_has_no_equivalent(step):
    exported = export_spec(spec_of(transforms=[ROW, step]))
    assert [gap[:13] for gap in gaps(exported)] == ["transforms[1]"]
    assert exported.text.startswith("# LEFT OUT transforms[1]")


@pytest.mark.parametrize("target", TARGETS)
def test_export_holds_no_secret(target, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush1")
    columns = {"mask": {"orders.email": "hash"}, "salt": "hush2"}
    source = {"password": "hush3", "advanced": {"driver.sslpassword": "hush4"}}
    spec = spec_of(source=source, columns=columns, transforms=[OWN_CLASS])
    exported = export_spec(spec, target)
    assert "hush" not in exported.text + str(exported.diagnostics)
    assert "TOKEN}" in exported.text
    assert "DATABASE_PASSWORD}" in exported.text


def test_export_leaves_out_the_excluded_tables():
    spec = spec_of(source={"tables": ["public.*", "orders"], "exclude_tables": ["*.tmp_*"]})
    listed = json.loads(export_spec(spec, "connect").text)["config"]["table.include.list"]
    names = ["public.a", "public.tmp_a", "sales.orders", "sales.a"]
    assert [n for n in names if any(re.fullmatch(r, n) for r in listed.split(","))] == names[::2]


def test_export_keeps_a_java_step_where_it_is_listed():
    def order(*steps):
        text = export_spec(spec_of(transforms=steps), "connect").text
        return json.loads(text)["config"]["transforms"].split(",")[1:]

    assert order(ROW, OWN_CLASS) == ["extractnewrecordstate2", "shout3"]
    assert order(ROUTER, OWN_CLASS) == ["regexrouter2", "shout3"]
    assert order(ROUTER, ROW) == ["extractnewrecordstate2", "regexrouter3"]


def imported(**properties):
    return import_config(json.dumps({"name": "c", "config": CONNECTOR | properties}))


def test_import_copies_no_secret():
    server = {f"debezium.source.{name}": text for name, text in CONNECTOR.items()} | {
        "debezium.source.database.password": "${DB_PASSWORD:hush1}",
        "debezium.source.database.hostname": "${DB_HOST:db}",
        "debezium.source.column.mask.hash.SHA-1.with.salt.hush2": "public.orders.email",
        "debezium.sink.http.url": "https://me:hush3@example.com",
        "debezium.transforms": "tokenize",
        "debezium.transforms.tokenize.type": "acme.Shout",
        "debezium.transforms.tokenize.api.key": "hush4",
    }
    connect = imported(**{"database.password": "hush5", "driver.sslpassword": "hush6"})
    for converted in (connect, from_server := import_config(javaproperties.dumps(server))):
        assert "hush" not in converted.text + str(converted.diagnostics)
    spec = parse_spec(from_server.text)
    assert (spec.source.host, spec.source.password.env) == ("db", "DB_PASSWORD")
    assert spec.columns.mask == {"public.orders.email": "hash"}
    assert spec.transforms[-1].class_ == "acme.Shout"
    assert parse_spec(connect.text).source.password.env == "DATABASE_PASSWORD"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("table.include.list", r"public.orders,public.log_\d+"),
        ("column.include.list", "public.orders.id"),
        ("column.mask.with.4.chars", "public.orders.email"),
        ("time.precision.mode", "nanoseconds"),
        ("snapshot.mode", "always"),
        ("value.converter", "io.confluent.connect.avro.AvroConverter"),
        ("value.converter", "io.debezium.converters.CloudEventsConverter"),
        ("provide.transaction.metadata", "true"),
        ("topic.naming.strategy", "acme.Topics"),
        ("decimal.handling.mode", "${env:DECIMALS}"),
        ("database.initial.statements", "SET a = '${b}'"),
    ],
)
def test_import_names_a_property_that_has_no_equivalent(name, text):
    converted = imported(**{name: text})
    assert gaps(converted) == [name]
    assert converted.text.startswith(f"# LEFT OUT {name}")
    parse_spec(converted.text)


@pytest.mark.parametrize("tables", [r".*\.orders", "sales.orders", "sales.orders,public.orders"])
def test_import_keeps_tables_within_the_listed_schemas(tables):
    converted = imported(**{"schema.include.list": "sales", "table.include.list": tables})
    assert parse_spec(converted.text).source.tables == ["sales.orders"]


def test_import_does_not_take_a_postgres_database_for_a_schema():
    converted = imported(**{"database.include.list": "shop", "table.include.list": "public.a"})
    assert parse_spec(converted.text).source.tables == ["public.a"]
    assert "shop.*" not in converted.text
    assert "database.include.list" in converted.text


def chain(*transforms):
    properties = {"transforms": ",".join(f"t{n}" for n in range(len(transforms)))}
    for number, options in enumerate(transforms):
        properties |= {f"transforms.t{number}.{name}": text for name, text in options.items()}
    return imported(**properties, **{"skipped.operations": "none"})


def test_our_steps_take_over_after_the_last_transform_that_needs_java():
    unwrap = {"type": "io.debezium.transforms.ExtractNewRecordState"}
    route, own = {"type": CONNECT + "RegexRouter"}, {"type": "acme.Shout"}
    replace = {"type": CONNECT + "ReplaceField$Value", "exclude": "a", "renames": "b:a"}

    def steps(*transforms):
        return [step.type_name() for step in parse_spec(chain(*transforms).text).transforms]

    assert steps(unwrap, route, replace) == ["Shape", "Java", "RemoveFields", "RenameFields"]
    assert steps(own, unwrap) == ["Java", "Shape"]
    assert steps(unwrap, route, own) == ["Java"] * 3
    assert steps(replace) == ["Java"] * 2


def test_every_recorded_chain_imports_or_says_why_not():
    cases = {each["case"]: chain(*each["transforms"]) for each in read_corpus("smt/results.jsonl")}
    # The first has `${` in a value, and the last fails in Debezium too.
    refused = {case for case, converted in cases.items() if converted.has_gaps}
    assert refused == {"insert", "unwrap add.fields twice"}
    assert all(parse_spec(cases[case].text).transforms for case in cases.keys() - refused)


@pytest.mark.parametrize(
    ("regex", "dots", "globs"),
    [
        ("public.orders", 1, ["public.orders"]),
        (r"^public\.(orders|audit_.*)$", 1, ["public.orders", "public.audit_*"]),
        ("public.*", 1, ["public.*"]),
        (r".*\.email", 2, ["*.*.email"]),
        ("public.users.*", 2, ["public.users.*"]),
        ("public.(?!x).*", 1, None),
        ("public.logs?", 1, None),
        ("orders", 1, None),
    ],
)
def test_a_regex_becomes_globs_only_where_they_say_the_same(regex, dots, globs):
    assert to_globs(regex, dots) == globs


@given(st.text("ab_-é ,:$(|\\*?", min_size=1, max_size=8), st.booleans())
def test_a_glob_survives_being_a_regex(glob, is_topic):
    regex = to_regex(f"s.{glob}", is_topic=is_topic)
    assert not set(regex) & set(",:$")
    assert to_globs(regex, 1) == [f"s.{glob}"]


@pytest.mark.parametrize("text", ["", "{", "[]", '{"config": 1}', "a=\\u12", "connector.class=x.Y"])
def test_what_is_no_configuration_is_refused(text):
    with pytest.raises(RowtailorError):
        import_config(text)


def test_json_that_python_cannot_hold_is_refused():
    for text in ("[" * 100_000, f"[{'1' * 5000}]"):
        with pytest.raises(RowtailorError, match="not one connector"):
            import_config(text)


def test_a_lossy_export_fails_unless_that_is_allowed(tmp_path):
    spec = write_spec(tmp_path / "shop.yaml", transforms=[ROW, {"type": "KeysToLower"}])
    lossy = rowtailor("export", spec, "--to", "connect")
    assert lossy.returncode == 1
    assert "shop.yaml:1: error[no-equivalent]: transforms[1]" in lossy.stderr
    allowed = rowtailor("export", spec, "--to", "connect", "--allow-gaps")
    assert (allowed.returncode, allowed.stdout) == (0, lossy.stdout)
    assert (
        json.loads(allowed.stdout)["config"]["value.converter.replace.null.with.default"] == "false"
    )
