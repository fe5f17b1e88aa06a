"""Makes a spec that is still being edited usable for a preview or a check."""

from collections.abc import Iterator, Sequence
from typing import Any

from rowtailor.compiler.step import Stage
from rowtailor.console.core.errors import Problem, to_problems
from rowtailor.console.core.spec_text import read_document, rewrite, to_data
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.spec.document import SourceMap
from rowtailor.spec.load import validate_spec
from rowtailor.spec.registry import TRANSFORMS

_ESSENTIAL = ("name", "environment", "source")
_FIELD_STEPS = [step.type_name() for step in TRANSFORMS if step.stage is Stage.FIELDS]


def without_invalid_parts(text: str) -> tuple[str, list[Problem]]:
    """The spec without its invalid parts, and the problems that made them invalid.

    An invalid step is replaced by one that does nothing, so that the others keep their indexes.
    """
    source_map = SourceMap()
    try:
        validate_spec(read_document(text, source_map), source_map)
    except SpecError as error:
        changes = dict(_replacements(to_data(text), error.diagnostics))
        return rewrite(text, changes), to_problems(error.diagnostics)
    return text, []


def _replacements(
    data: dict[str, Any], found: Sequence[Diagnostic]
) -> Iterator[tuple[SpecPath, Any]]:
    for part in dict.fromkeys(each.path[:2] for each in found):
        own = [each for each in found if each.path[:2] == part]
        match part:
            case ("transforms", int(index)):
                yield part, _no_op_step(data["transforms"][index], own)
            case (section, *_) if section not in _ESSENTIAL:
                yield (section,), None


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
