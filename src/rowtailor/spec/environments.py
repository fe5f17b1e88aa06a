"""`environments`: an overlay for each deployment of a spec, laid over the rest of it."""

from typing import Any

from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath, did_you_mean
from rowtailor.spec.document import SourceMap
from rowtailor.spec.variables import Reader, to_variable

_NOT_IN_AN_OVERLAY = ("version", "environment", "environments")
_REPLACES = {"sink": "sinks", "sinks": "sink"}


def overlays_of(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The well-formed ones. The spec's model reports the others."""
    listed = data.get("environments")
    pairs = listed.items() if isinstance(listed, dict) else ()
    return {name: each or {} for name, each in pairs if isinstance(each, dict | None)}


def require_overlay(overlay: dict[str, Any] | None) -> dict[str, Any] | None:
    if key := next((key for key in _NOT_IN_AN_OVERLAY if key in (overlay or ())), None):
        raise ValueError(f"An environment cannot set `{key}`.", "Take it out.")
    return overlay


def choose_environment(
    data: dict[str, Any], asked: str | None, source_map: SourceMap, read: Reader | None
) -> str | None:
    """The one that was asked for, or else the one that the spec's `environment` names."""
    written, listed = data.get("environment"), data.get("environments")
    if read and (variable := to_variable(written, source_map.folder)):
        written = None if asked else variable.read(("environment",))
    name = written if asked is None else asked
    if not isinstance(name, str):
        return None
    # A mistyped name would otherwise start a new slot and a new snapshot.
    known = listed if isinstance(listed, dict) and listed else [written]
    if name not in known:
        fix = did_you_mean(name, overlays_of(data), f"Add `{name}: {{}}` under `environments`.")
        message = f'The spec has no environment "{name}".'
        raise SpecError([Diagnostic(Code.INVALID_VALUE, ("environments",), message, fix)])
    return name


def in_environment(data: dict[str, Any], name: str, source_map: SourceMap) -> dict[str, Any]:
    """The spec's data with an overlay applied. `source_map` then gives the overlay's lines."""
    overlay = overlays_of(data).get(name, {})
    base = {key: part for key, part in data.items() if not overlay.get(_REPLACES.get(key, ""))}
    lines, prefix = source_map.lines, ("environments", name)
    moved: dict[SpecPath, int] = {
        path[2:]: line for path, line in lines.items() if path[:2] == prefix and path[2:]
    }
    lines.update(moved)
    return {**_merge(base, overlay, source_map), "environment": name}


def _merge(base: Any, overlay: Any, source_map: SourceMap) -> Any:
    if not isinstance(base, dict) or not isinstance(overlay, dict):
        return overlay
    # A variable is a single value, and the options of one type mean nothing to another.
    is_variable = any(to_variable(each, source_map.folder) for each in (base, overlay))
    if is_variable or overlay.get("type", base.get("type")) != base.get("type"):
        return overlay
    merged = base | {key: _merge(base.get(key), part, source_map) for key, part in overlay.items()}
    return {key: part for key, part in merged.items() if overlay.get(key, True) is not None}
