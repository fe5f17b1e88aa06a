"""A spec as text: read as plain data, changed with its comments kept, and its problems."""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from rowtailor.console.core.access import require_storable
from rowtailor.diagnostics import Code, Diagnostic, Severity, SpecError, SpecPath
from rowtailor.options import Unquoted
from rowtailor.spec.document import MAX_SPEC_BYTES, TOO_MANY_BYTES, Document, Places

_KEPT_AS_TYPED = (":int", ":float", ":bool", ":timestamp", ":value")


@dataclass(frozen=True, slots=True)
class Problem:
    """A diagnostic, in the form that is stored and sent."""

    code: str
    severity: Severity
    path: SpecPath
    """Its place in the spec, such as `("transforms", 2, "fields")`."""
    message: str
    fix: str
    line: int | None = None


def to_problems(diagnostics: Iterable[Diagnostic]) -> list[Problem]:
    return [
        Problem(each.code.label, each.code.severity, each.path, each.message, each.fix, each.line)
        for each in dict.fromkeys(diagnostics)
    ]


def to_error(problems: Iterable[Problem]) -> SpecError:
    codes = {code.label: code for code in Code}
    return SpecError(
        [Diagnostic(codes[p.code], p.path, p.message, p.fix, line=p.line) for p in problems]
    )


def read_document(text: str, places: Places) -> dict[str, Any]:
    """Read YAML that need not be a whole spec yet, and note its lines in `places`."""
    if len(text.encode()) > MAX_SPEC_BYTES:
        raise SpecError([TOO_MANY_BYTES])
    document = Document(text, places)
    if document.diagnostics:
        raise SpecError(document.diagnostics)
    if not isinstance(document.data, dict):
        fix = "Write keys and values, such as `name: shop`."
        raise SpecError([Diagnostic(Code.SYNTAX, (), "This is not a spec.", fix, line=1)])
    require_storable({"text": document.data})
    return document.data


def to_data(text: str) -> dict[str, Any]:
    """The spec as plain data, for forms. `007` and `1.10` are `Unquoted`, which `rewrite` keeps."""
    data: dict[str, Any] = _to_plain(read_document(text, Places()))
    return data


def rewrite(text: str, changes: Mapping[SpecPath, Any]) -> str:
    """Set each place to its value, or remove it for None. Comments and order are kept.

    A function in place of a value changes the list that is there.
    """
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Reader, _Writer
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    if text:
        read_document(text, Places())
    root = yaml.load(text) or {}
    for path, value in changes.items():
        _set(root, path, value)
    written = io.StringIO()
    yaml.dump(root, written)
    return written.getvalue()


class _Reader(RoundTripConstructor):
    """Leaves numbers and dates as they were typed. YAML would round some, and refuse others."""

    def construct_non_recursive_object(self, node: Any, tag: str | None = None) -> Any:
        if isinstance(node, ScalarNode) and str(node.tag).endswith(_KEPT_AS_TYPED):
            return Unquoted(node.value)
        return super().construct_non_recursive_object(node, tag)


class _Writer(RoundTripRepresenter):
    def represent_data(self, data: Any) -> Any:
        if not isinstance(data, Unquoted):
            return super().represent_data(data)
        tag = self.dumper.resolver.resolve(ScalarNode, data, (True, False))
        return ScalarNode(tag, str(data))


def _set(parent: Any, path: SpecPath, value: Any) -> None:
    key, rest = path[0], path[1:]
    if rest:
        if isinstance(parent, dict) and not isinstance(parent.get(key), dict | list):
            if value is None:
                return
            parent[key] = {}
        _set(parent[key], rest, value)
    elif callable(value):
        value(parent[key])
    elif value is not None:
        parent[key] = value
    elif isinstance(key, int) or key in parent:
        del parent[key]


def _to_plain(data: Any) -> Any:
    match data:
        case dict():
            return {key: _to_plain(part) for key, part in data.items()}
        case list():
            return [_to_plain(part) for part in data]
        case Unquoted(yaml_value=int(value)) if str(value).lower() == data.lower():
            return value
    return data
