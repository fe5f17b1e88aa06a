"""Makes a spec that is still being edited usable for a preview or a check."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rowtailor.compiler.step import Stage
from rowtailor.console.core.errors import Problem, to_problems
from rowtailor.console.core.sink_paths import as_if_one_sink, scope_of
from rowtailor.console.core.spec_limits import validate_for_console
from rowtailor.console.core.spec_text import read_document, rewrite, to_data
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.spec.document import SourceMap
from rowtailor.spec.registry import TRANSFORMS

_MOST_ROUNDS = 4
_ESSENTIAL = ("name", "environment", "source")
_FIELD_STEPS = [step.type_name() for step in TRANSFORMS if step.stage is Stage.FIELDS]


def without_invalid_parts(text: str) -> tuple[str, list[Problem]]:
    """The spec without its invalid parts, and the problems that made them invalid.

    An invalid step is replaced by one that does nothing, so that the others keep their indexes.
    """
    problems: list[Problem] = []
    # Some problems show only once others are out of the way.
    for _ in range(_MOST_ROUNDS):
        source_map = SourceMap()
        try:
            validate_for_console(read_document(text, source_map), source_map)
            break
        except SpecError as error:
            known = {each.path for each in problems}
            found = [each for each in to_problems(error.diagnostics) if each.path not in known]
            # After a rewrite, the lines are no longer those that the user sees.
            problems += [replace(each, line=None) for each in found] if problems else found
            if not (changes := dict(_replacements(to_data(text), error.diagnostics))):
                break
            text = rewrite(text, changes)
    return text, problems


def _replacements(
    data: dict[str, Any], diagnostics: Sequence[Diagnostic]
) -> Iterator[tuple[SpecPath, Any]]:
    found = [replace(each, path=each.written_path) for each in diagnostics]
    parts = dict.fromkeys(_part_of(each.path) for each in found)
    # A sink's steps wait for the next round if the sink itself is replaced.
    for part in (each for each in parts if not (each[2:] and each[:2] in parts)):
        own = [replace(e, path=as_if_one_sink(e.path)) for e in found if _part_of(e.path) == part]
        match part:
            case (*_, "transforms", int(index)):
                steps = (data["sinks"][part[1]] if part[0] == "sinks" else data)["transforms"]
                yield part, _no_op_step(steps[index] if isinstance(steps, list) else steps, own)
            case ("sinks", name) if isinstance(sink := data["sinks"][name], dict):
                stand_in = {"type": "stdout", **scope_of(sink)}
                yield part, None if sink == stand_in else stand_in
            case (section, *_) if section not in _ESSENTIAL:
                yield part, None


def _part_of(path: SpecPath) -> SpecPath:
    """The step, sink or section that is replaced as a whole."""
    match path:
        case ("transforms", int(), *_):
            return path[:2]
        case ("sinks", _, "transforms", int(), *_):
            return path[:4]
        case ("sinks", _, "transforms" | "values" | "tables", *_):
            return path[:3]
        case ("sinks", _, *_):
            return path[:2]
    return path[:1]


def _no_op_step(step: Any, found: Sequence[Diagnostic]) -> dict[str, Any]:
    if not isinstance(step, dict):
        return {"type": "Keep"}
    has_tables = "tables" in step and all(each.path[2:3] != ("tables",) for each in found)
    tables = {"tables": step["tables"]} if has_tables else {}
    if step.get("type") == "Shape":
        return {"type": "Shape", **tables}
    if step.get("type") in _FIELD_STEPS and all(e.code is not Code.NEEDS_ROW_SHAPE for e in found):
        return {"type": "RemoveFields", "field_pointers": [], **tables}
    return {"type": "Keep", **tables}
