"""`rowtailor test`."""

import pytest

from rowtailor.analysis.examples import run_examples
from rowtailor.diagnostics import RowtailorError, SpecError
from rowtailor.spec.load import parse_spec
from tests.support.pipeline import rowtailor
from tests.support.shop import COLUMNS, ORDERS, table_of, write_schemas


def problems(spec, given, expect, tables=None):
    test = f"{{name: t, table: public.orders, key: id, given: {given}, expect: {expect}}}"
    outcomes = run_examples(parse_spec(f"name: shop\n{spec}\ntests: [{test}]"), tables)
    return outcomes[0].problem


def test_with_schemas_values_are_read_by_type_and_delivered_in_the_specs_format(tmp_path):
    spec = tmp_path / "shop.yaml"
    spec.write_text("""
        name: shop
        values: {decimals: text}
        tests:
          - name: typed
            table: orders
            given: {snapshot: {id: 1, status: 007, total: 1.5, day: 1970-01-03, doc: {a: 1}}}
            expect:
              destination: shop.public.orders
              value:
                op: r
                after:
                  {id: 1, email: null, status: "007", total: "1.50", day: 2, doc: '{"a":1}', raw: ~}
    """)
    result = rowtailor("test", spec, "--schemas", write_schemas(tmp_path / "s.json", ORDERS))
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_operation_gives_what_the_database_would_send():
    given = "[{update: {id: 2}, before: {id: 1}}, {truncate: true}]"
    expect = """[{key: {id: 1}, value: {op: d}}, {key: {id: 1}, value: null},
        {key: {id: 2}, value: {op: c, after: {id: 2}}}, {key: null, value: {op: t}}]"""
    assert problems("", given, expect) is None


def test_a_delete_carries_only_the_replica_identity():
    spec = "transforms: [{type: Keep, rules: {column: status, is: paid}}]"
    delete = "{delete: {id: 1, status: draft}}"
    assert problems(spec, delete, "[]", [ORDERS]) is None
    assert '"op": "d"' in problems(spec, delete, "[]", [table_of(COLUMNS, identity=["id"])])


@pytest.mark.parametrize(
    "expect",
    [
        "[]",
        "[{value: {id: 1, n: 1}}, {}]",
        "{value: {id: 1}}",
        "{value: {id: 1, n: true}}",
        "{value: {id: 1, n: '1'}}",
        "{value: null}",
        "{key: {id: 2}}",
        "{destination: elsewhere}",
    ],
)
def test_any_difference_fails(expect):
    spec, given = "transforms: [{type: Shape, deletes: drop}]", "{insert: {id: 1, n: 1}}"
    assert problems(spec, given, "{value: {n: 1, id: 1}}") is None
    assert problems(spec, given, expect).startswith("--- expected\n+++ delivered")


def test_a_mistake_in_a_test_or_a_step_is_its_failure():
    assert 'Did you mean "email"?' in problems("", "{insert: {emial: a}}", "[]", [ORDERS])
    assert "does not fit" in problems("", "{insert: {total: much}}", "[]", [ORDERS])
    assert "captures no table" in problems("", "{insert: {id: 1}}", "[]", [])
    java = "transforms: [{type: Java, class: acme.Shout}]"
    assert "needs Debezium's engine" in problems(java, "{insert: {id: 1}}", "[]")
    with pytest.raises(SpecError, match="one operation"):
        problems("", "{insert: {id: 1}, delete: {id: 1}}", "[]")


def test_a_spec_with_no_tests_does_not_pass():
    with pytest.raises(RowtailorError, match="no `tests`"):
        run_examples(parse_spec("name: shop"))
