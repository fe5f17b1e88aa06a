"""Java's regular expressions and replacements, as routers take them, to templates and back."""

import re
import warnings
from itertools import combinations

from jinja2 import nodes

from rowtailor.compiler.context import Context
from rowtailor.compiler.destinations import EXPRESSION
from rowtailor.compiler.equivalent import NoEquivalent
from rowtailor.compiler.templates.normal_form import constant_text
from rowtailor.compiler.templates.sandbox import STRICT
from rowtailor.compiler.templates.template import parse_template
from rowtailor.events.patterns import to_regex

GROUP = "{{{{ groups[{}] }}}}"
_PART = re.compile(r"\$\{(\w+)\}|\$(\d)|\\?([\w.-])", re.ASCII)
_NAMED_GROUP = re.compile(r"(?<!\\)\(\?P?<(?=\w)")
_MEANS_OTHERWISE = re.compile(r"\\[vZ]|&&")
_LAZY = re.compile(r"(?<!\\)[*+?}]\?")
_REPLACING = "{{{{ destination | regex_replace({!r}, {!r}) }}}}"


def from_java_regex(regex: str) -> re.Pattern[str] | None:
    """None unless Python reads the expression as a router would."""
    # A router tests the whole name, but then replaces the first match, which may be shorter.
    choices = (re.split(r"(?<!\\)\|", each) for each in re.split(r"(?<!\\)[()]", regex))
    has_prefix = any(b.startswith(a) for each in choices for a, b in combinations(each, 2))
    may_stop_early = (has_prefix or _LAZY.search(regex)) and not regex.endswith("$")
    if may_stop_early or _MEANS_OTHERWISE.search(regex):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            return re.compile(_NAMED_GROUP.sub("(?P<", regex), re.ASCII)
    except (re.error, Warning, RecursionError, OverflowError, ValueError):
        return None


def from_java_replacement(text: str, regex: re.Pattern[str], group: str = GROUP) -> str | None:
    """The replacement, with each group's number filled into `group`. None if it is not plain."""
    if _PART.sub("", text) or not text or (regex.groups > 9 and re.search(r"\$\d\d", text)):
        return None
    pieces = []
    for name, digit, letter in _PART.findall(text):
        number = regex.groupindex.get(name, -1) if name else int(digit or 0)
        if not 0 <= number <= regex.groups:
            return None
        pieces.append(letter or group.format(number))
    return "".join(pieces)


def to_replacing_template(regex: str, replacement: str) -> str | None:
    """A template for the destination as a router would replace it, or leave it."""
    pattern = from_java_regex(regex)
    text = pattern and from_java_replacement(replacement, pattern, "\\g<{}>")
    if pattern is None or text is None or regex.startswith("(?i)"):
        return None
    return _REPLACING.format(f"^(?:{pattern.pattern})$", text)


def to_java(source: str, pattern: str | None, context: Context) -> tuple[str, str]:
    """The expression and the replacement that make a template's text of a topic."""
    match parse_template(source, STRICT).expression:
        case nodes.Filter(
            node=nodes.Name(name="destination"),
            name="regex_replace",
            args=[nodes.Const(value=str(regex)), nodes.Const(value=str(text))],
        ) if regex.startswith("^(?:") and regex.endswith(")$"):
            return _to_java_regex(regex[4:-2]), re.sub(r"\\g?<?(\d)>?", r"$\1", text)
    groups = {"destination": 0}
    if pattern is not None:
        groups |= {f"groups[{number}]": number for number in range(10)}
    elif "source" in parse_template(source, STRICT).variables:
        pattern = rf"{to_regex(str(context.pipeline['name']))}\.([^.]+)\.(.+)"
        groups |= {"source.schema": 1, "source.table": 2, "source.collection": 2}
    return _to_java_regex(pattern or ".*"), to_replacement(source, context, groups)


def to_replacement(source: str, context: Context, groups: dict[str, int]) -> str:
    """`groups` has the group's number for each expression that the template may have."""
    replacement = ""
    for piece in filter(None, EXPRESSION.split(source)):
        if (expression := piece[2:-2].strip()) in groups and piece.startswith("{{"):
            replacement += f"${groups[expression]}"
            continue
        text = None if "{%" in source or piece.count("{") > 2 else constant_text(piece, context)
        if text is None:
            raise NoEquivalent(f"the template {source}: a router only rearranges a topic's name")
        # Java would take a digit after `$1` for more of the group's number.
        replacement += ("\\" if replacement and text[:1].isdigit() else "") + text
    return replacement


def _to_java_regex(regex: str) -> str:
    return _NAMED_GROUP.sub("(?<", regex)
