"""An option that takes any YAML value, as the text of one field."""

import json
from contextlib import suppress
from typing import Any

from rowtailor.console.core.spec_text import to_data
from rowtailor.diagnostics import SpecError
from rowtailor.options import Unquoted

_NULL = Unquoted("null")


def parse_value(typed: str) -> Any:
    """A number, `true`, `null`, a quoted text, a list or a mapping. Anything else is text."""
    if typed == _NULL:
        return _NULL
    if typed and typed == typed.strip() and not typed.startswith(("{{", "{%")):
        with suppress(SpecError):
            value = to_data(f"value: {typed}")["value"]
            is_bracketed = typed[0] + typed[-1] in ("[]", "{}", '""', "''")
            is_scalar = isinstance(value, int | Unquoted) and str(value).lower() == typed.lower()
            if is_bracketed or is_scalar:
                return value
    return typed


def to_typed(value: Any) -> str:
    """What `parse_value` reads as this value."""
    if type(value) is str and value and type(read := parse_value(value)) is str and read == value:
        return value
    return _to_flow(value)


def _to_flow(value: Any) -> str:
    match value:
        case list():
            return f"[{', '.join(map(_to_flow, value))}]"
        case dict():
            return "{" + ", ".join(f"{_to_flow(k)}: {_to_flow(v)}" for k, v in value.items()) + "}"
        case Unquoted():
            return str(value)
        case str() if value.isidentifier() and type(parse_value(value)) is str:
            return value if value.lower() != _NULL else json.dumps(value)
    return json.dumps(value, ensure_ascii=False)
