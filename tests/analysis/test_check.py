"""What `check` says, and what it keeps quiet about. The password's variable is never set."""

import json
import socket

import pytest

from rowtailor.analysis.check import check_spec, to_report
from rowtailor.analysis.schemas import discover_schemas, load_schemas
from rowtailor.formats.schema_file import to_schema_file
from tests.analysis.shop import ORDERS, on_rows, spec_of, spec_text, table, write_schemas
from tests.support.pipeline import rowtailor
from tests.support.saved import CORPUS, INT, MONEY, TEXT
from tools.diagnostic_reference import PAGE, render


@pytest.fixture
def check(tmp_path):
    def diagnose(text, *tables, **source):
        diagnostics = check_spec(spec_of(text, **source), write_schemas(tmp_path, *tables))
        assert all(each.line and each.fix for each in diagnostics)
        return to_report(diagnostics)["diagnostics"]

    return diagnose


def places(diagnostics):
    return [f"{each['code']} {each['path']}" for each in diagnostics]


def keep(rule, tables="orders"):
    return f"transforms: [{{type: Keep, tables: '{tables}', rules: [{rule}]}}]"


def rename(fields, tables="*"):
    return f"{{type: RenameFields, tables: '{tables}', fields: {{{fields}}}}}"


def add(path, value="1"):
    return f"{{type: AddFields, tables: orders, fields: [{{path: {path}, value: {value}}}]}}"


REMOVE_EMAIL = "{type: RemoveFields, field_pointers: [[email]]}"
SOUND = {
    "nothing": "",
    "a column of only some tables": on_rows(rename("email: contact")),
    "a rule on only some tables": keep("{column: status, is: paid}", "public.*"),
    "a glob of only some tables": "columns: {exclude: ['*.*.legs']}\nkeys: {'*': [id, email]}",
    "a swap": on_rows(rename("email: status, status: email")),
    "a freed name": on_rows(REMOVE_EMAIL, add("email")),
    "a salt that is not read": "columns: {mask: {orders.email: hash}, salt: {env: NOT_SET}}",
    "a short decimal as a number": "values: {decimals: number}",
}
FAULTY = [
    (on_rows(add("email")), "field-clash transforms[1].fields[0].path"),
    (on_rows(rename("email: __deleted")), "field-clash transforms[1].fields.email"),
    (on_rows(add("'meta.x'"), "{type: Flatten}"), "field-clash transforms[2]"),
    (
        "transforms: [{type: Shape, tables: orders}, {type: Flatten}]",
        "needs-row-shape transforms[1]",
    ),
    ("keys: {pets: [pet_name]}", "key-not-in-deletes keys.pets"),
    ("keys: {orders: [email, nope]}", "missing-column keys.orders[1]"),
    ("columns: {exclude: [orders.id]}", "key-hidden columns.exclude[0]"),
    ("columns: {exclude: ['*.*.emial']}", "hides-nothing columns.exclude[0]"),
    (on_rows(rename("email: to", "pets")), "missing-column transforms[1].fields.email"),
    (
        on_rows(rename("emial: to"), add("x", "'{{ record.to }}'")),
        "missing-column transforms[1].fields.emial",
    ),
    (on_rows(REMOVE_EMAIL, rename("email: to")), "missing-column transforms[2].fields.email"),
    (
        "columns: {exclude: [orders.email]}\n" + keep("{column: email, is: a}"),
        "rule-without-column transforms[0].rules[0]",
    ),
    (
        "columns: {mask: {orders.email: redact}}\n" + keep("{column: email, is: a}"),
        "masked-column transforms[0].rules[0]",
    ),
    (
        keep("{when: \"{{ record.stauts != 'x' }}\"}"),
        "rule-without-column transforms[0].rules[0].when",
    ),
    (keep("{column: total, is: cheap}"), "rule-never-matches transforms[0].rules[0]"),
    (keep("{column: legs, is: 4}", "pets"), "rule-blind-on-delete transforms[0].rules[0]"),
    (keep("{column: legs, is: 4}", "pest"), "hides-nothing transforms[0]"),
    (on_rows(rename("legs: feet", "pest")), "unused-pattern transforms[1]"),
    (on_rows("{type: Python, call: 'absent:step'}", rename("a: b")), "custom-step transforms[1]"),
]


@pytest.mark.parametrize("text", SOUND.values(), ids=SOUND)
def test_a_sound_spec_gets_nothing(check, text):
    assert check(text) == []


@pytest.mark.parametrize(("text", "expected"), FAULTY, ids=[each[1] for each in FAULTY])
def test_one_mistake_gets_one_diagnostic(check, text, expected):
    assert places(check(text)) == [expected]


def test_a_column_that_no_table_has_is_said_once_with_the_nearest_name(check):
    (found,) = check(on_rows(rename("emial: contact")))
    assert found["message"] == 'None of the 2 tables that this applies to has a column "emial".'
    assert found["fix"] == 'Did you mean "email"?'


@pytest.mark.parametrize("tables", ["orders", "*"])
def test_a_misspelt_rule_is_an_error_with_the_nearest_name(check, tables):
    (found,) = check(keep("{column: stauts, is: paid}", tables))
    assert (found["severity"], found["code"]) == ("error", "rule-without-column")
    assert found["fix"] == 'Did you mean "status"?'


def test_a_rule_is_only_warned_of_where_another_table_may_have_its_column(check):
    named = "transforms: [{type: Keep, tables: [orders, pets], rules: [{column: status, is: a}]}]"
    kafka = "{type: kafka, brokers: '127.0.0.1:1', topics: '*'}"
    for found in (check(named), check(keep("{column: region, is: a}", "o*"), source=kafka)):
        assert places(found) == ["missing-column transforms[0].rules[0]"]


def test_keys_do_not_see_added_fields_and_a_removal_is_named(check):
    seen = add("seen", "'{{ record.meta.x }}'")
    (found,) = check(f"keys: {{orders: [seen]}}\n{on_rows(seen)}")
    assert (found["severity"], found["path"]) == ("warning", "keys.orders[0]")
    assert "before fields are added" in found["fix"]
    (found,) = check(on_rows("{type: RemoveFields, field_pointers: [[meta]]}", seen))
    assert "removed by transforms[1]" in found["message"]


def test_long_decimals_lose_precision_as_numbers(check):
    long = MONEY | {"parameters": {"scale": "2", "connect.decimal.precision": "16"}}
    found = check("values: {decimals: number}", table("sums", long=long, cash=MONEY))
    assert places(found) == ["loses-precision values.decimals"] * 2


def test_a_misstated_column_is_a_warning_until_it_is_left_out(check):
    odd = table(
        "odd", caveats={"spans": "dropped", "twice": "snapshot_only"}, spans=None, twice=INT
    )
    assert places(check("", odd)) == ["column-misstated source.tables"] * 2
    assert check("columns: {exclude: [odd.spans, odd.twice]}", odd) == []


def test_a_table_without_an_identity_gets_no_knock_on_diagnostics(check):
    found = check(keep("{column: note, is: a}", "log"), table("log", [], note=TEXT))
    assert places(found) == ["no-replica-identity source.tables"]


def test_a_snapshot_alone_has_no_deletes_to_warn_of(check):
    source = "{type: postgres, database: d, user: u, tables: pets, snapshot: only}"
    assert check("keys: {pets: [pet_name]}", source=source) == []


def test_a_table_that_the_file_lacks_is_an_error(check):
    source = "{type: postgres, database: d, user: u, tables: [public.order]}"
    (found,) = check(on_rows(rename("a: b", "order")), source=source)
    assert (found["code"], found["fix"]) == ("no-such-table", 'Did you mean "public.orders"?')


@pytest.mark.parametrize(
    ("kind", "refused"),
    [
        ("mysql", ""),
        ("sqlserver", ""),
        ("oracle", "timestamps"),
        ("cockroachdb", "decimals timestamps"),
        ("vitess", "decimals timestamps"),
        ("spanner", "decimals timestamps binary keys"),
        ("mongodb", "decimals timestamps binary keys"),
    ],
)
def test_each_kind_of_source_has_its_limits(check, kind, refused):
    source = f"{{type: {kind}, host: db, port: 1, database: d, user: u, tables: [pets]}}"
    text = "values: {decimals: number, timestamps: iso, binary: hex}\nkeys: {pets: [pet_name]}\n"
    unproven = [] if kind in ("mysql", "mongodb", "vitess") else ["unproven-source"]
    found = check(text + keep("{column: legs, is: 4}", "pets"), source=source)
    found = [each for each in found if each["code"] not in unproven]
    assert [each["path"].rpartition(".")[2] for each in found] == refused.split()
    assert {each["code"] for each in found} <= {"unsupported"}
    found = check("transforms: [{type: Keep, operations: [insert]}]", source=source)
    assert [each["code"] for each in found] == unproven


def test_mistakes_and_an_unreachable_database_come_as_json(tmp_path):
    def codes(text):
        (tmp_path / "shop.yaml").write_text(text)
        result = rowtailor("check", tmp_path / "shop.yaml", "--json")
        assert (result.returncode, result.stderr) == (1, "")
        return places(json.loads(result.stdout)["diagnostics"])

    assert codes("name: shop\nconfig: {a: '${B}'}") == ["variable config.a"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        source = (
            f"{{type: postgres, host: 127.0.0.1, port: {port}, database: d, user: u, tables: t}}"
        )
        assert codes(spec_text("", source)) == ["unreadable-source source"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[", "is not a schema file"),
        ('{"version": 2, "tables": 7}', "from a newer Rowtailor"),
        (json.dumps({"version": 1, "tables": [table("t", a={"type": "int9"})]}), "int9"),
        (json.dumps({"version": 1, "tables": [table("t", a={"kind": "int8"})]}), "lacks 'type'"),
    ],
)
def test_a_bad_schema_file_is_explained(tmp_path, content, said):
    (tmp_path / "bad.json").write_text(content)
    (found,) = check_spec(spec_of(""), tmp_path / "bad.json")
    assert found.is_error
    assert said in found.message


def test_a_schema_file_serves_a_spec_of_another_name(tmp_path):
    spec = spec_of("").model_copy(update={"name": "depot"})
    (orders,) = load_schemas(spec, write_schemas(tmp_path, ORDERS))
    assert (orders.destination, orders.key.name) == (
        "depot.public.orders",
        "depot.public.orders.Key",
    )


@pytest.mark.parametrize("name", ["postgres_default", "mysql_no_schemas", "mongodb_default"])
def test_schemas_of_saved_events_survive_the_file(tmp_path, name):
    spec = spec_of("", f"{{type: file, paths: ['{CORPUS / name}.jsonl']}}")
    discovered = discover_schemas(spec)
    (tmp_path / "schemas.json").write_bytes(to_schema_file(discovered))
    again = load_schemas(spec, tmp_path / "schemas.json")
    parts = [
        [(t.destination, t.key, t.value, t.identity) for t in ts] for ts in (discovered, again)
    ]
    assert parts[0] == parts[1] != []


def test_the_reference_is_fresh():
    assert PAGE.read_text("utf-8") == render(), "Run: python -m tools.diagnostic_reference"
