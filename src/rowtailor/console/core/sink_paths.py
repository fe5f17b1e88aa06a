"""Where a spec's sinks are: under `sink`, or each under its name in `sinks`."""

from typing import Any

from rowtailor.diagnostics import SpecPath
from rowtailor.spec.sinks import SinkScope

SCOPE_KEYS = frozenset(SinkScope.model_fields)
"""The keys of an entry of `sinks` that say what it gets, and not where that goes."""


def sinks_in(data: dict[str, Any]) -> dict[SpecPath, dict[str, Any]]:
    """Each sink by its path. The spec may be invalid."""
    named = data["sinks"].items() if isinstance(data.get("sinks"), dict) else ()
    found: dict[SpecPath, Any] = {("sink",): data.get("sink")}
    found |= {("sinks", name): sink for name, sink in named}
    return {path: sink for path, sink in found.items() if isinstance(sink, dict)}


def scope_of(sink: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in sink.items() if key in SCOPE_KEYS}


def section_of(path: SpecPath) -> SpecPath:
    """The path of the source, sink or other section that an option is in."""
    return path[:2] if path[:1] == ("sinks",) else path[:1]


def as_if_one_sink(path: SpecPath) -> SpecPath:
    """The path that an option would have if its sink were the spec's only one."""
    match path:
        case ("sinks", _, "transforms" | "values", *_):
            return path[2:]
        case ("sinks", _, *rest):
            return ("sink", *rest)
    return path
