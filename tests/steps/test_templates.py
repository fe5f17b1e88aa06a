"""Templates in a spec: true values in, typed values out, and nothing made of what was not sent."""

from decimal import Decimal

import pytest
from hypothesis import given, settings

from rowtailor.diagnostics import EventError, SpecError
from rowtailor.events.codecs import codec_for, decoder_for
from rowtailor.events.scalars import to_json
from rowtailor.events.types import ANY
from rowtailor.events.unavailable import MARKER
from rowtailor.plan.plan import StepFailure
from tests.compiler.grammar import FORMS, OWN_FORMS, expressions
from tests.steps.orders import COLUMNS, KEY_ONLY, ORDER, add, codes, plan_for, remove, run, table

DOMAIN = "{{ record.email.split('@')[1] }}"
FULL = table(identity=frozenset(COLUMNS))


def in_sandbox(template):
    return "{% set unused = 1 %}" + template


both_ways = pytest.mark.parametrize("way", [str, in_sandbox])

RESULTS = [
    (DOMAIN, "example.org", "text"),
    ("{{ record.email.split('#')[1] }}", None, "text"),
    ("{{ record.total }}", "ELM=", "decimal"),
    ("{{ record.total > 42.7 }}", True, "boolean"),
    ("{{ record.total == 42.75 and record.weight in [3.1415] }}", True, "boolean"),
    ("{{ record.ratio == 0.1 }}", True, "boolean"),
    ("{{ record.total * record.qty }}", "128.25", "decimal"),
    ("{{ record.total * 1.2 }}", "51.300", "decimal"),
    ("{{ (record.total / 2) | round(1) }}", "21.4", "decimal"),
    ("{{ record.total + 10 ** 30 }}", Decimal("1000000000000000000000000000042.75"), "any"),
    ("{{ record.total or 0 }}", "ELM=", "decimal"),
    ("{{ record.qty + 1 }}", 4, "integer"),
    ("{{ record.qty / 2 }}", 1.5, "float"),
    ("{{ record.due.year }}", 2025, "integer"),
    ("{{ record.due + duration('P1M') }}", 20187, "date"),
    ("{{ format_datetime(record.due, '%Y%m%d') }}", "20250309", "text"),
    ("{{ record.meta.seen }}", 5, "any"),
    ("{{ record.addr.zip }}", "0150", "text"),
    ("{{ record.tags[1:] }}", ["b"], "list"),
    ("{{ record.tags | length }}", 2, "integer"),
    ("{{ record.get('note', 'x') }}", None, "text"),
    ("{{ record.note | upper }}", None, "text"),
    ("{{ record.note | hash }}", None, "text"),
    ("{{ record.id }}:{{ record.note }}:{{ record.total }}", "7::42.75", "text"),
    ("'{{ record.id }}'", "7", "text"),
    ("{% if record.qty > 2 %}1{% else %}0{% endif %}", "1", "text"),
    ("{{ [record.due, record.total] }}", ["2025-03-09", Decimal("42.75")], "any"),
    ("{{ {'total': record.total} | tojson }}", '{"total": 42.75}', "text"),
    ("{{ record[config.column] }}", Decimal("42.75"), "any"),
    ("{{ op }} {{ source.table }} {{ pipeline.name }}", "c orders shop", "text"),
    ("{{ source.lsn }}", 42, "integer"),
    ("{{ config.code }}", "007", "text"),
    ("{{ before.qty }}", None, "integer"),
    ("{{ before is none }}", True, "boolean"),
]


@pytest.mark.parametrize(("template", "expected", "kind"), RESULTS)
def test_a_result_is_encoded_in_the_type_that_the_plan_predicts(template, expected, kind):
    plan = plan_for(add(template), config={"column": "total", "code": "007"})
    result = run(plan)["out"]
    assert (result, type(result)) == (expected, type(expected))
    assert codec_for(plan.output.row.fields["out"]).kind == kind
    assert codes(plan) == []


@both_ways
@pytest.mark.parametrize(
    "text", ["4711", "12E3", "1_000", "1.10", "00", "0x1F", "None", "1,2", "55J", "007"]
)
def test_a_copied_text_stays_that_text(way, text):
    assert run(plan_for(add(way("{{ record.email }}"))), email=text)["out"] == text


def true_result(template, op, changes):
    plan = plan_for(add(template))
    try:
        cell = run(plan, op, KEY_ONLY if op == "d" else None, **changes)["out"]
    except EventError:
        return "an error"
    return to_json(decoder_for(plan.output.row.fields["out"])(cell))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@settings(max_examples=200)
@given(expressions(FORMS + OWN_FORMS, [f"record.{name}" for name in COLUMNS] + ["before.qty"]))
def test_a_predicted_type_holds_the_value_that_the_sandbox_gives(expression):
    template = f"{{{{ {expression} if op }}}}"
    for change in ("c", {}), ("u", {"note": MARKER, "qty": None}), ("d", {}):
        assert true_result(template, *change) == true_result(in_sandbox(template), *change)


def test_templates_see_true_values_and_results_follow_the_value_formats():
    steps = add("{{ record.total * 2 }}"), add("{{ record.due + duration('P1D') }}", "next")
    row = run(plan_for(*steps, values={"decimals": "number", "timestamps": "iso"}))
    assert (row["out"], row["next"]) == (Decimal("85.50"), "2025-03-10Z")


@pytest.mark.parametrize("constant", [42, True, None, "42", "[1]", [1, {"a": "007"}]])
def test_a_constant_keeps_its_yaml_type(constant):
    result = run(plan_for(add(constant)))["out"]
    assert (result, type(result)) == (constant, type(constant))


@pytest.mark.parametrize(
    ("value", "value_type", "expected"),
    [
        ("{{ record.total }}", "string", "42.75"),
        ("{{ record.total }}", "number", Decimal("42.75")),
        ("{{ record.addr.zip }}", "integer", 150),
        ("{{ record.note }}", "integer", None),
        ("{{ record.qty > 1 }}", "integer", 1),
        (12, "string", "12"),
    ],
)
def test_value_type_converts(value, value_type, expected):
    result = run(plan_for(add(value, value_type=value_type)))["out"]
    assert (result, type(result)) == (expected, type(expected))


@both_ways
def test_what_is_computed_from_an_unchanged_large_value_is_unavailable(way):
    plan = plan_for(add(way("{{ record.note | hash }}")), add(way("{{ record.out[:4] }}"), "short"))
    row = run(plan, "u", note=MARKER)
    assert (row["out"], row["short"]) == (MARKER, MARKER)


@both_ways
def test_an_unavailable_value_that_is_not_reached_does_no_harm(way):
    plan = plan_for(add(way("{{ record.email or record.note }}")))
    assert run(plan, "u", note=MARKER)["out"] == ORDER["email"]


@both_ways
@pytest.mark.parametrize("on", [table(), table(identity=None)], ids=["known", "saved"])
@pytest.mark.parametrize("template", [DOMAIN, "{{ record.email }}", "{{ record | tojson }}"])
def test_a_key_only_delete_gives_null_for_what_it_does_not_carry(way, on, template):
    plan = plan_for(add(way(template)), add(way("{{ record.id + 1 }}"), "next"), on=on)
    row = run(plan, "d", before=KEY_ONLY)
    assert (row["out"], row["next"]) == (None, 8)


@both_ways
def test_before_has_the_columns_own_names_and_is_unavailable_where_not_sent(way):
    rename = {"type": "RenameFields", "fields": {"qty": "count"}}
    step = add(way("{{ record.count - before.qty }}"))
    assert run(plan_for(rename, step, on=FULL), "u", before=ORDER, qty=5)["out"] == 2
    assert run(plan_for(rename, step, on=FULL), "d", before=ORDER)["out"] == 0
    assert run(plan_for(rename, step), "u", qty=5)["out"] == MARKER


@both_ways
def test_a_template_reads_only_the_columns_that_it_names(way):
    plan = plan_for(add(way("{{ record.qty + 1 }}")), remove("total"))
    assert run(plan, total="not base64")["out"] == 4
    assert plan.steps[-1].columns["out"].origins == {"qty"}


def test_a_result_too_large_for_its_type_names_the_way_out():
    with pytest.raises(EventError, match=r"(?s)int64.*value_type"):
        run(plan_for(add("{{ record.id * record.id }}")), id=2**40)
    assert (
        run(plan_for(add("{{ record.id * record.id }}", value_type="number")), id=2**40)["out"]
        == 2**80
    )


def test_going_through_a_null_stops_the_run_and_shows_the_guard():
    with pytest.raises(EventError) as failure:
        run(plan_for(add("{{ record.note.split('@')[1] }}")))
    for part in ("public.orders", "LSN", "transforms[1] (AddFields)", "null", "else none"):
        assert part in str(failure.value)
    assert run(plan_for(add("{{ record.note.split('@')[1] if record.note }}")))["out"] is None


@pytest.mark.parametrize(
    "template", ["{{ record.tags.append(1) }}", "{{ config.list.pop() ~ op }}"]
)
def test_a_template_cannot_change_what_it_reads(template):
    with pytest.raises(EventError, match="only read"):
        run(plan_for(add(template), config={"list": [1]}))


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (add("{{ recrod.id }}"), 'Did you mean "record"'),
        (add("{{ stream_slice.a }}"), 'no variable "stream_slice"'),
        (add("{{ 1 if op else op | uper }}"), 'Did you mean "upper"'),
        (add("{{ record.id "), "unexpected end"),
        (add("many", value_type="integer"), "cannot convert"),
        (add(1, condition="record.qty > 1"), "gives text"),
        (add(1, condition="{{ record.qty }} > 1"), "gives text"),
        ({"type": "KeysReplace", "old": "{{ record.id }}", "new": ""}, 'no variable "record"'),
    ],
)
def test_a_mistake_fails_at_load_with_its_line(step, said):
    with pytest.raises(SpecError, match=said) as failure:
        plan_for(step)
    assert failure.value.diagnostics[0].line > 7


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (add("{{ record.emial }}"), "missing-column"),
        (add("{{ config.shpo }}"), "undefined-value"),
        (add("{{ config.shop + 1 }}"), "template-fails"),
        (add('{"id": {{ record.id }}}'), "text-spells-json"),
    ],
)
def test_the_plan_reports_what_will_go_wrong(step, code):
    assert codes(plan_for(step, config={"shop": "north"})) == [code]


def test_reading_a_removed_column_warns_and_names_the_removing_step():
    (warning,) = plan_for(remove("meta"), add("{{ record.meta.seen }}")).diagnostics
    assert "removed by transforms[1]" in warning.message


def test_events_without_a_schema_work_and_text_stays_text():
    untyped = table(dict.fromkeys(ORDER, ANY), identity=None)
    row = run(
        plan_for(add("{{ record.addr.zip }}"), add("{{ record.qty * 2 }}", "two"), on=untyped)
    )
    assert (row["out"], row["two"]) == ("0150", 6)


def test_generated_code_shows_no_config_value():
    plan = plan_for(add("{{ config.key }}"), config={"key": "hunter2"})
    assert run(plan)["out"] == "hunter2"
    assert "hunter2" not in plan.source


def keep(**options):
    return {"type": "Keep", **options}


@pytest.mark.parametrize("spelt", [lambda t: keep(when=t), lambda t: keep(rules=[{"when": t}])])
def test_when_keeps_what_holds_and_fails_what_it_cannot_judge(spelt):
    step = spelt("{{ record.total * record.qty > 100 and record.note != 'test' }}")
    plan = plan_for(step)
    assert run(plan)
    assert run(plan, qty=1) is None
    with pytest.raises(StepFailure, match="was not sent"):
        run(plan, "u", note=MARKER)
    assert run(plan, "d", before=KEY_ONLY)
    assert set(codes(plan)) == {"rule-blind-on-delete"}
    assert run(plan_for(step, on=FULL), "d", before=ORDER | {"qty": 1}) is None


def test_when_is_one_more_rule():
    options = {"rules": [{"column": "qty", "is": 9}], "when": "{{ record.id == 7 }}"}
    assert run(plan_for(keep(**options))) is None
    assert run(plan_for(keep(**options, match="any")))


def test_when_judges_a_saved_delete_only_if_it_needs_no_column():
    saved = table(identity=None)
    assert run(plan_for(keep(when="{{ op != 'd' }}"), on=saved), "d", before=KEY_ONLY) is None
    assert run(plan_for(keep(when="{{ record.id != 7 }}"), on=saved), "d", before=KEY_ONLY)


def test_a_row_that_leaves_a_when_is_deleted_unless_it_was_outside():
    plan = plan_for(keep(when="{{ record.qty > 2 }}", on_leave="delete"), add("{{ op }}"), on=FULL)
    assert run(plan, "u", before=ORDER, qty=1)["out"] == "d"
    assert run(plan, "u", before=ORDER | {"qty": 0}, qty=1) is None


@pytest.mark.parametrize("template", ["{{ record.note > 1 }}", "{{ record.meta.gone.deeper }}"])
def test_a_condition_that_fails_is_neither_true_nor_false(template):
    with pytest.raises(EventError, match="Keep"):
        run(plan_for(keep(when=template)))
