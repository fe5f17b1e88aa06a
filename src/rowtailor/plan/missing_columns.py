"""Columns that a step names and a table lacks, judged over all of the step's tables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.diagnostics import Code, Diagnostic, SpecPath
from rowtailor.events.table import TableSchema, is_glob
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import split_column_name

_IDLE = {
    "rules": (Code.RULE_WITHOUT_COLUMN, "The rule would not judge any row."),
    "when": (Code.RULE_WITHOUT_COLUMN, "The condition would not judge any row."),
    "field_pointers": (Code.HIDES_NOTHING, "The step would remove nothing."),
}


def patterns_at(spec: Spec, path: SpecPath) -> list[str]:
    """The table names and globs by which the part of the spec at this place applies."""
    match path:
        case ("transforms", int(index), *_):
            return spec.transforms[index].tables
        case ("keys", str(pattern), *_):
            return [pattern]
        case ("columns", "include", int(index)):
            return [split_column_name(spec.columns.include[index])[0]]
    return ["*"]


def is_named(spec: Spec, path: SpecPath, table: TableSchema) -> bool:
    """Whether the part of the spec at this place means this very table, and not just any."""
    return any(table.matches(each) for each in patterns_at(spec, path) if not is_glob(each))


def missing_columns(spec: Spec, plans: Sequence[Plan]) -> Iterator[Diagnostic]:
    """Report missing columns. A step for many tables needs its column in only one of them, unless a
    template reads the column."""
    lacking: dict[tuple[SpecPath, str], list[Diagnostic]] = defaultdict(list)
    named: list[Diagnostic] = []
    for plan in plans:
        for diagnostic in plan.diagnostics:
            if diagnostic.missing is not None:
                lacking[diagnostic.path, diagnostic.missing].append(diagnostic)
                named += [diagnostic] if is_named(spec, diagnostic.path, plan.table) else []
    yield from named
    said = {(each.path, each.missing) for each in named}
    for (path, column), diagnostics in lacking.items():
        count = sum(_applies(spec, path, plan) for plan in plans)
        best = max(diagnostics, key=lambda each: each.fix.startswith("Did you mean"))
        if (path, column) in said or (len(diagnostics) < count and not best.is_needed):
            continue
        if len(diagnostics) == 1:
            yield best
        elif len(diagnostics) == count:
            message = f'None of the {count:,} tables that this applies to has a column "{column}".'
            yield replace(best, message=message)
        else:
            yield replace(
                best, message=f"{best.message} In all, {len(diagnostics):,} tables lack it."
            )


def has_catalog(spec: Spec) -> bool:
    """Whether the source can tell all of its tables. Kafka and files show those seen so far."""
    return not isinstance(spec.source, KafkaSourceOptions | FileSourceOptions)


def is_catalog(spec: Spec, tables: Sequence[object]) -> bool:
    """Whether these are all of the source's tables. An unreachable source gives none."""
    return bool(tables) and has_catalog(spec)


def refuse_idle_steps(
    spec: Spec,
    plans: Sequence[Plan],
    diagnostics: Sequence[Diagnostic],
    hidden_before: Collection[str],
) -> list[Diagnostic]:
    """Make an error of each rule or removal whose column no table has: it holds nothing back."""
    lacking = Counter(
        path
        for plan in plans
        for path in {each.path for each in plan.diagnostics if is_withholding_nothing(each)}
    )
    idle = {
        path
        for path, count in lacking.items()
        if count == sum(_applies(spec, path, plan) for plan in plans)
    }

    def judged(each: Diagnostic) -> Diagnostic:
        was_removed = "field_pointers" in each.path and each.missing in hidden_before
        if each.path not in idle or not is_withholding_nothing(each) or was_removed:
            return each
        code, effect = _IDLE[str(each.path[2])]
        return replace(each, code=code, message=f"{each.message} {effect}")

    return list(map(judged, diagnostics))


def is_withholding_nothing(diagnostic: Diagnostic) -> bool:
    """Whether a diagnostic is about a missing column of a Keep rule or of RemoveFields."""
    match diagnostic.code, diagnostic.path:
        case Code.MISSING_COLUMN, ("transforms", _, "rules", _):
            return True
        case Code.MISSING_COLUMN, ("transforms", *_, "when"):
            return diagnostic.is_needed  # Otherwise the template asks whether it is there.
        case Code.MISSING_COLUMN, ("transforms", _, "field_pointers", _):
            return diagnostic.missing is not None  # Otherwise an earlier step has removed it.
    return False


def _applies(spec: Spec, path: SpecPath, plan: Plan) -> bool:
    has_step = any(path[: len(step.path)] == step.path for step in plan.steps)
    return has_step and any(map(plan.table.matches, patterns_at(spec, path)))
