"""Reads a spec's YAML as plain data, and edits it without losing its comments."""

import io
from collections.abc import Mapping
from difflib import unified_diff
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from rowtailor.console.core.access import require_storable
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.options import Unquoted
from rowtailor.spec.document import MAX_SPEC_BYTES, TOO_MANY_BYTES, Document, SourceMap

_KEPT_AS_TYPED = (":int", ":float", ":bool", ":timestamp", ":value")


def read_document(text: str, source_map: SourceMap) -> dict[str, Any]:
    """Parse YAML that may not be a valid spec yet, and record its line numbers in `source_map`."""
    if len(text.encode()) > MAX_SPEC_BYTES:
        raise SpecError([TOO_MANY_BYTES])
    document = Document(text, source_map)
    if document.diagnostics:
        raise SpecError(document.diagnostics)
    if not isinstance(document.data, dict):
        fix = "Write keys and values, such as `name: shop`."
        raise SpecError([Diagnostic(Code.SYNTAX, (), "This is not a spec.", fix, line=1)])
    require_storable({"text": document.data})
    return document.data


def to_data(text: str) -> dict[str, Any]:
    """The spec as plain data, for forms. `007` and `1.10` are `Unquoted`, which `rewrite` keeps."""
    data: dict[str, Any] = _to_plain(read_document(text, SourceMap()))
    return data


def rewrite(text: str, changes: Mapping[SpecPath, Any]) -> str:
    """Set each path to its value, or remove it if that is None. Comments and order are kept.

    If a value is a function, it is called to change the list at that path in place.
    """
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Reader, _Writer
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    if text:
        read_document(text, SourceMap())
    root = yaml.load(text) or {}
    for path, value in changes.items():
        _set(root, path, value)
    written = io.StringIO()
    yaml.dump(root, written)
    return written.getvalue()


class _Reader(RoundTripConstructor):
    """Keeps numbers and dates as typed, because the parser would round some and reject others."""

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


def to_diff(old: str, new: str) -> str:
    return "\n".join(unified_diff(old.splitlines(), new.splitlines(), "old", "new", lineterm=""))


def _set(parent: Any, path: SpecPath, value: Any) -> None:
    key, rest = path[0], path[1:]
    wants_list = isinstance(rest[0], int) if rest else callable(value)
    if wants_list and isinstance(parent, dict) and not isinstance(parent.get(key), list | None):
        parent[key] = [parent[key]]  # In a spec, one value may stand for a list.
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
