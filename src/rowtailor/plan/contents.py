"""Digests of what a spec makes of a table's rows. Where two differ, stored rows are out of date.

Mirrors store them, so a change to their form would make every mirror read its tables again.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from rowtailor.compiler.lineage import ORIGIN
from rowtailor.compiler.step import Stage, Transform
from rowtailor.connectors.sink import Contents
from rowtailor.diagnostics import Code
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec

_MASKS = ("hash", "redact")


def contents_of(spec: Spec, plan: Plan) -> Contents:
    """Takes a plan for preview. A column counts by its id, so that renaming it changes nothing."""
    table, columns = plan.table, plan.steps[-1].columns

    def id_of(name: str) -> str:
        return table.column_ids[name][0].rpartition(".")[2] if name in table.column_ids else name

    derivations = {name: column.derivation for name, column in columns.items()}
    key = plan.output.key.fields if plan.output.key else ()
    derivations |= {name: ((ORIGIN, name),) for name in key}
    conditions = [
        [getattr(each, "normal_form", None) or str(each) for each in clause]
        for clause in plan.event_filter_of_steps.clauses
    ]
    is_custom = any(each.code is Code.CUSTOM_STEP for each in plan.diagnostics)
    is_opaque = is_custom or plan.output.is_document
    steps = [
        each.step.model_dump_json(exclude={"tables", "folder"}, exclude_defaults=True)
        for each in plan.steps
        if is_opaque and isinstance(each.step, Transform) and each.step.stage is not Stage.KEEP
    ]
    judged = sorted(map(id_of, plan.origins_judged))
    return Contents(
        fields={name: _digest(each, id_of) for name, each in derivations.items()},
        rows=_digest((conditions, judged, steps, steps and repr(spec.config)), id_of),
        copies={
            name: each[0][1]
            for name, each in derivations.items()
            if each and each[0][0] == ORIGIN and not _without_masks(each)[1:]
        },
        is_opaque=is_opaque,
    )


def _without_masks(derivation: Any) -> list[Any]:
    """A mirror follows masks by rules of its own, which keep the salt out of it."""
    return [p for p in derivation if not (isinstance(p, tuple) and p[:1] and p[0] in _MASKS)]


def _digest(form: object, id_of: Callable[[str], str]) -> str:
    def spell(part: Any) -> object:
        if not isinstance(part, tuple | list):
            return part if isinstance(part, str) else repr(part)
        if len(part) == 2 and part[0] == ORIGIN and isinstance(part[1], str):
            return [ORIGIN, id_of(part[1])]
        return list(map(spell, _without_masks(part)))

    return sha256(repr(spell(form)).encode()).hexdigest()[:12]
