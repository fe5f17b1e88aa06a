"""Random template expressions."""

from hypothesis import strategies as st

SIGNS = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "and", "or"]
FILTERS = ["upper", "lower", "trim", "length", "int", "float", "list", "first", "abs"]
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in SIGNS),
    *("({} not in {})", "({} < {} <= {})", "(not {})", "(-{})", "({} ** 2)"),
    *("({} if {} else {})", "({} if {})", "[{}, {}]", "({},)", "{{'a': {} }}"),
    *("({}).a", "({})[0]", "({})[{}]", "({})[1:]", "({}).get('a')", "({}).get('z', {})"),
    *("({}).split('b')", "({}).upper()", "({}).count({})", "({}).real"),
    *(f"({{}} | {name})" for name in FILTERS),
    *("({} | default({}))", "({} | join('-'))", "({} | replace('a', new='c'))"),
    *("({} | map('int') | list)", "({} | sort(reverse=true))"),
    *(f"({{}} is {name})" for name in ("none", "defined", "string", "in [1]", "divisibleby 2")),
]
OWN_FORMS = ["({} | string)", "({} | hash)", "({} | tojson)", "max({}, {})", "({}).items"]
CONSTANTS = ["0", "2", "1.5", "'ab'", "'12'", "''", "none", "true"]


def filled(forms, parts):
    return st.builds(str.format, st.sampled_from(forms), parts, parts, parts)


def expressions(forms, variables):
    atoms = st.sampled_from([*variables, *CONSTANTS])
    return filled(forms, atoms | filled(forms, atoms))
