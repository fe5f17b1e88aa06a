"""Python literals that are spelt in a template's own text. Data is never read this way."""

import ast
import math
import re
import warnings
from typing import Any

_EXPRESSION = re.compile(r"\{\{-?\s*(.*?)\s*-?\}\}", re.DOTALL)
_STATEMENT = re.compile(r"\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""")
_SLOT = re.compile(r"_slot(\d+)_")


def is_template(value: object) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def parse_literal(text: str) -> Any:
    """The JSON value that a text spells in Python, from end to end, or else the text itself."""
    node = _parse(text)
    if node is None or ast.get_source_segment(text.strip(), node) != text.strip():
        return text
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return text
    return value if _is_json(value) else text


def parse_text_literal(text: str) -> str:
    """Where text is wanted, only quotes around the whole are read, and dropped."""
    value = parse_literal(text)
    return value if isinstance(value, str) else text


def _parse(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of odd escapes.
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def _is_json(value: Any) -> bool:
    match value:
        case list():
            return all(map(_is_json, value))
        case dict():
            return all(map(_is_json, [*value, *value.values()]))
        case float():
            return math.isfinite(value)
    return value is None or isinstance(value, str | int)


def rewrite_as_expression(source: str) -> str | None:
    """For a list or object spelt as text around expressions, the template that builds it."""
    expressions: list[str] = []

    def to_slot(found: re.Match[str]) -> str:
        expressions.append(found[1] if re.fullmatch(r"[\w.\[\]']+", found[1]) else f"({found[1]})")
        return f"_slot{len(expressions) - 1}_"

    skeleton = _EXPRESSION.sub(to_slot, _STATEMENT.sub(" ", source)).strip()
    if not expressions or not isinstance(_parse(skeleton), ast.List | ast.Dict):
        return None
    if _STATEMENT.search(source):
        return "{{ record.tags | map(attribute='name') | list }}, or the like"
    unquoted = re.sub(r"\bnull\b", "none", _QUOTED.sub(_unquote_slots, skeleton))
    return "{{ " + _SLOT.sub(lambda slot: expressions[int(slot[1])], unquoted) + " }}"


def _unquote_slots(quoted: re.Match[str]) -> str:
    parts = filter(None, re.split(r"(_slot\d+_)", quoted[2]))
    pieces = [part if _SLOT.fullmatch(part) else quoted[1] + part + quoted[1] for part in parts]
    return " ~ ".join(pieces) or quoted[0]
