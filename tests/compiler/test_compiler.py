"""Compiled templates mean what they mean in the sandbox, and are as closed."""

from copy import deepcopy
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2.sandbox import SandboxedEnvironment

from rowtailor.compiler.templates.compiler import compile_template
from rowtailor.compiler.templates.results import to_value
from rowtailor.compiler.templates.sandbox import PLAIN, STRICT
from rowtailor.compiler.templates.template import parse_template
from rowtailor.compiler.writer import Writer
from rowtailor.diagnostics import EventError
from rowtailor.transformations import AddedFieldDefinition, AddFields, TransformationError
from tests.compiler.grammar import FORMS, OWN_FORMS, expressions, filled

# Python remarks on nonsense such as `none[1:]`, which random templates are full of.
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")

ATOMS = ["record.a", "record.b", "record.c", "record['a']", "record.gone", "record.get('b', 1)"]
SCALARS = st.sampled_from([None, True, 0, 3, -2, 2.5, Decimal("1.5"), "", "ab", " 12 ", "{{ 1 }}"])
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.fixed_dictionaries({"a": SCALARS})
RECORDS = st.lists(st.fixed_dictionaries(dict.fromkeys("abc", VALUES)), min_size=4, max_size=4)


TEMPLATES = filled(
    [
        *("{{{{ {} }}}}", " {{{{ {} }}}}\n ", "a{{{{ {} }}}}", "{{{{ {} }}}} {{{{ {} }}}}"),
        "{{% if {} %}} {{{{ {} }}}} {{% elif {} %}}1{{% endif %}}",
        "<{{% if {} %}}{{% if {} %}}x{{% endif %}}{{% else %}}{{{{ {} }}}}{{% endif %}}>",
    ],
    expressions(FORMS + OWN_FORMS, ATOMS),
)


class RecordScope:
    def __init__(self, code, sandbox):
        self.getitem = code.bind(sandbox.getitem)

    def variable(self, name):
        return name

    def column(self, row, name):
        return f"{self.getitem}({row}, {name!r})"


def compiled(template):
    code = Writer("evaluate", "record")
    code.line(f"return {compile_template(template, code, RecordScope(code, template.sandbox))}")
    assert "render" not in code.source
    return code.load()


def sandboxed(template):
    def evaluate(record):
        readers = {
            reader: lambda name=name: template.sandbox.getitem(record, name)
            for (_, name), reader in template.readers.items()
        }
        return template.render({"record": record, **readers})

    return evaluate


def outcome(evaluate, record):
    try:
        return repr(to_value(evaluate(deepcopy(record)), undefined="undefined"))
    except Exception:
        return "an error"


@pytest.mark.parametrize("sandbox", [PLAIN, STRICT], ids=["plain", "spec"])
@settings(max_examples=400)
@given(TEMPLATES, RECORDS)
def test_compiled_code_agrees_with_the_sandbox(sandbox, source, records):
    template = parse_template(source, sandbox)
    fast, slow = compiled(template), sandboxed(template)
    for record in records:
        assert outcome(fast, record) == outcome(slow, record)


@settings(max_examples=400)
@given(expressions(FORMS, ATOMS), RECORDS)
def test_compiled_code_agrees_with_jinja_as_it_ships(source, records):
    ours = compiled(parse_template(f"{{{{ {source} }}}}", PLAIN))
    # Jinja's optimizer hides some errors in constant parts.
    jinjas = SandboxedEnvironment(optimized=False).compile_expression(source, False)
    for record in records:
        assert outcome(ours, record) == outcome(lambda record: jinjas(record=record), record)


def result(source, **record):
    return AddFields([AddedFieldDefinition(["out"], source)]).transform(record)["out"]


both_ways = pytest.mark.parametrize(
    "prefix", ["", "{% set unused = 1 %}"], ids=["compiled", "sandbox"]
)


@both_ways
@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__.__mro__",
        "record['__class__']['__base__']",
        "record.__class__()",
        "(record | attr('__class__')).__name__",
        "now_utc.__globals__['re']",
        "dict.mro()",
        "'{0.__class__.__name__}'.format(record)",
        "([1] | map('int')).gi_frame.f_globals",
        "[record] | map(attribute='__class__.__name__') | list",
    ],
)
def test_private_attributes_are_out_of_reach(prefix, expression):
    with pytest.raises(EventError, match="private"):
        result(f"{prefix}{{{{ {expression} }}}}")


@pytest.mark.parametrize(
    "source",
    [
        *("{{ open('x') }}", "{{ __import__('os') }}", "{{ row }}", "{{ lipsum() }}", "{{ self }}"),
        *("{% import 'os' as os %}", "{% include 'x' %}", "{% extends 'x' %}", "{{ _output(1) }}"),
        "{{ " + "[" * 500 + "]" * 500 + " }}",
    ],
    ids=lambda source: source[:24],
)
def test_files_imports_and_the_codes_own_names_are_refused_at_load(source):
    with pytest.raises(TransformationError):
        AddFields([AddedFieldDefinition(["out"], source)])


@both_ways
@pytest.mark.parametrize(
    "expression",
    [
        "'x' * 10 ** 9",
        "10 ** 9 * [0]",
        "[[0] * 2000] * 2000",
        "9 ** (9 ** 9)",
        "2 ** 9000 * 2 ** 9000",
    ],
)
def test_what_operators_build_is_limited(prefix, expression):
    with pytest.raises(EventError, match="would build"):
        result(f"{prefix}{{{{ {expression} }}}}")


@given(st.text())
def test_any_name_or_text_stays_text_in_the_code(text):
    literal = "'" + "".join(f"\\U{ord(character):08x}" for character in text) + "'"
    step = AddFields([AddedFieldDefinition([text], f"{{{{ record[{literal}] ~ {literal} }}}}")])
    assert step.transform({text: "a"}) == {text: "a" + text}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}{{ twice(record.n) }}", "44"),
        ("{% set text %}{{ record.n }}{% endset %}{{ text }}", "4"),
        ("a{% filter upper %}b{{ record.n }}{% endfilter %}c", "aB4c"),
        ("{% set ns = namespace(t=0) %}"
         "{% for x in [1, 2] %}{% set ns.t = ns.t + x %}{% endfor %}{{ ns.t }}", 3),
        ("{% if record.n %}{% set x = 1 %}{% endif %}{{ x }}", 1),
        ("{{ max(*[1, record.n]) }}", 4),
        ("{{ " + " + ".join(["record.n"] * 40) + " }}", 160),
    ],
)  # fmt: skip
def test_what_the_compiler_does_not_cover_still_runs(source, expected):
    assert result(source, n=4) == expected
