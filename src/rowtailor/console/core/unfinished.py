"""What can be said of a spec while it is being written."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import Any

from rowtailor.compiler.step import Stage
from rowtailor.console.core.texts import Problem, read_document, rewrite, to_data, to_problems
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath
from rowtailor.events.table import TableSchema
from rowtailor.plan import Plan, compile_plan
from rowtailor.spec import Spec, validate_spec
from rowtailor.spec.document import Places
from rowtailor.steps import TRANSFORMS

_ESSENTIAL = ("name", "environment", "source")
_FIELD_STEPS = [step.type_name() for step in TRANSFORMS if step.stage is Stage.FIELDS]
_TABLES_PER_STEP = 50


def without_unfinished(text: str) -> tuple[str, list[Problem]]:
    """The spec less the parts that cannot be read yet, and why each was left out.

    A step is replaced by one that does nothing, so that the others keep their places.
    """
    places = Places()
    try:
        validate_spec(read_document(text, places), places)
    except SpecError as error:
        changes = dict(_stand_ins(to_data(text), error.diagnostics))
        return rewrite(text, changes), to_problems(error.diagnostics)
    return text, []


def _stand_ins(data: dict[str, Any], found: Sequence[Diagnostic]) -> Iterator[tuple[SpecPath, Any]]:
    for part in dict.fromkeys(each.path[:2] for each in found):
        own = [each for each in found if each.path[:2] == part]
        match part:
            case ("transforms", int(index)):
                yield part, _idle_step(data["transforms"][index], own)
            case (section, *_) if section not in _ESSENTIAL:
                yield (section,), None


def _idle_step(step: Any, found: Sequence[Diagnostic]) -> dict[str, Any]:
    if not isinstance(step, dict):
        return {"type": "Keep"}
    has_tables = "tables" in step and all(each.path[2:3] != ("tables",) for each in found)
    tables = {"tables": step["tables"]} if has_tables else {}
    if step.get("type") == "Shape":
        return {"type": "Shape", **tables}
    if step.get("type") in _FIELD_STEPS and all(e.code is not Code.NEEDS_ROW_SHAPE for e in found):
        return {"type": "RemoveFields", "field_pointers": [], **tables}
    return {"type": "Keep", **tables}


def fields_by_step(spec: Spec, tables: Sequence[TableSchema]) -> list[list[str]]:
    """For each of `transforms`, the fields that reach it, in the first tables that it is for."""

    @cache
    def plan_of(table: TableSchema) -> Plan:
        return compile_plan(spec, table, is_preview=True)

    return [
        list(
            dict.fromkeys(
                name
                for table in islice(filter(step.applies_to, tables), _TABLES_PER_STEP)
                for before, planned in pairwise(plan_of(table).steps)
                if planned.path == ("transforms", index)
                for name in before.columns
            )
        )
        for index, step in enumerate(spec.transforms)
    ]
