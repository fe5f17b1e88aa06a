"""A spec's steps as a chain of Kafka Connect transforms."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from rowtailor.compiler.context import Context
from rowtailor.compiler.equivalent import BY_TOPIC, NoEquivalent, Predicate, Smt
from rowtailor.compiler.step import Stage, Transform
from rowtailor.connectors.mongodb.options import MongoDbOptions
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import SpecPath
from rowtailor.events.patterns import to_regex, to_table_regex
from rowtailor.interop import config
from rowtailor.interop.config import Notes, may_overlap
from rowtailor.interop.export_columns import EVERY_TABLE, can_mask_field, masked
from rowtailor.spec.model import Spec
from rowtailor.steps.add_fields import AddFields
from rowtailor.steps.columns.rules import split_column_name
from rowtailor.steps.custom import CustomStep
from rowtailor.steps.java import Java
from rowtailor.steps.keep import Keep
from rowtailor.steps.merge import Merge

_KEEP_RUNNING = "Keep this pipeline on Rowtailor, or do without."
_ROUTER_IS_FIRST = "Debezium's outbox router runs first, so this would be given its messages."


class _Late(IntEnum):
    """Steps find their tables by topic, so routers go after all stages where they can."""

    JAVA = max(Stage) + 1
    MERGE = JAVA + 1
    ROUTE = JAVA + 2


class _Link(NamedTuple):
    rank: int
    path: SpecPath
    smt: Smt
    tables: list[str]


def to_transforms(spec: Spec, notes: Notes) -> Iterator[Smt]:
    is_postgres = isinstance(spec.source, PostgresOptions)
    if is_postgres and "null_transaction" not in spec.like_debezium:
        yield config.without_transaction_records(spec.name)
    routed: list[str] = []
    for _, path, smt, tables in sorted(_links(spec, notes), key=lambda link: link.rank):
        is_for_all = tables in EVERY_TABLE
        if not is_for_all and (smt.predicate or may_overlap(tables, routed)):
            message = (
                "Debezium finds a step's tables by one predicate, on a topic not yet rerouted."
            )
            gap = notes.leak if _may_hide_from(spec, path) else notes.gap
            gap((*path, "tables"), message, "Write this transform's predicate by hand.")
        if smt.predicate and is_postgres:
            fix = "Check that it passes them on as they are."
            notes.note(path, "Its predicate may let Debezium's heartbeats reach it.", fix)
        elif not (smt.predicate or is_for_all):
            smt = replace(smt, predicate=_on_tables(spec, tables))
        elif is_postgres and not smt.predicate:
            smt = replace(smt, predicate=config.on_all_tables(spec.name))
        routed += tables if smt.is_router else ()
        yield smt


def _links(spec: Spec, notes: Notes) -> Iterator[_Link]:
    context = Context(spec.pipeline_facts, spec.config)
    steps = [(path, step) for path, step in spec.steps() if isinstance(step, Transform)]
    outboxes = [table for _, step in steps if step.stage is Stage.OUTBOX for table in step.tables]
    for path, step in steps:
        gap = notes.leak if _may_hide_from(spec, path) else notes.gap
        if isinstance(spec.source, MongoDbOptions) and not isinstance(step, Java | Keep):
            fix = "Write Java steps, starting with ExtractNewDocumentState."
            gap(path, "Debezium's transforms for rows do not read documents.", fix)
            continue
        try:
            equivalent = step.to_debezium(context)
        except NoEquivalent as missing:
            gap(path, f"Debezium has nothing for {missing}.", _KEEP_RUNNING)
            continue
        if equivalent.lacks:
            gap(path, f"Debezium has nothing for {equivalent.lacks}.", _KEEP_RUNNING)
        if equivalent.difference:
            notes.note(path, equivalent.difference, "See docs/debezium.md.")
        is_for_rows = step.stage in (Stage.MERGE, Stage.ROUTE, Stage.FIELDS)
        if is_for_rows and may_overlap(step.tables, outboxes):
            gap((*path, "tables"), _ROUTER_IS_FIRST, "Give it `tables` that leave the outbox out.")
        rank = _rank_of(path, step, steps)
        if isinstance(step, Merge) and (step.keep_schema_name or _is_in_the_way(step, spec)):
            rank = _Late.MERGE
        yield from (_Link(rank, path, smt, step.tables) for smt in equivalent.transforms)
    for pattern in masked(spec, "redact"):
        if can_mask_field(spec, pattern):
            table, column = split_column_name(pattern)
            if may_overlap([table], outboxes):
                notes.leak(("columns", "mask"), _ROUTER_IS_FIRST, "Exclude the column instead.")
            mask = Smt(config.MASK_FIELD, {"fields": column})
            yield _Link(Stage.SHAPE, ("columns", "mask"), mask, [table])


def _is_in_the_way(merge: Merge, spec: Spec) -> bool:
    """The router names only an envelope's schema, so it goes first unless that hides a topic."""
    masks = [[split_column_name(pattern)[0]] for pattern in masked(spec, "redact")]
    later = [each.tables for each in spec.transforms if each.stage >= Stage.SHAPE]
    return any(
        each not in EVERY_TABLE and may_overlap(each, merge.tables) for each in masks + later
    )


def _rank_of(path: SpecPath, step: Transform, steps: list[tuple[SpecPath, Transform]]) -> int:
    if step.stage is Stage.ROUTE:
        return _Late.ROUTE
    if step.stage is Stage.OUTBOX:
        return Stage.MERGE  # It needs the envelope.
    if not isinstance(step, Java):
        return step.stage
    fixed = [place for place, each in steps if isinstance(each, Java) and not each.fits_anywhere]
    if path in fixed:
        # Unlike Rowtailor, Debezium can run a Java step after the steps listed before it.
        return max(earlier.stage for place, earlier in steps if place <= path)
    has_early_router = any(each.stage in (Stage.MERGE, Stage.OUTBOX) for _, each in steps)
    return step.stage if has_early_router or any(path < each for each in fixed) else _Late.JAVA


def _may_hide_from(spec: Spec, path: SpecPath) -> bool:
    """Whether dropping this step may expose data, even by breaking a later step that hides it."""
    if path[0] == "columns":
        return True
    step, *later = spec.transforms[int(path[1]) :]
    overwrites = isinstance(step, AddFields) and any(field.overwrite for field in step.fields)
    is_own_code = isinstance(step, Java | CustomStep)
    removals = [each for each in later if each.withholds and each.stage is Stage.FIELDS]
    return step.withholds or overwrites or is_own_code or bool(removals)


def _on_tables(spec: Spec, tables: Iterable[str]) -> Predicate:
    choices = "|".join(to_table_regex(table, is_topic=True) for table in tables)
    return Predicate(BY_TOPIC, {"pattern": f"{to_regex(spec.name)}\\.({choices})"})
