"""Puts a spec's steps in order for one table, and lets each write its part of the function."""

from dataclasses import replace
from functools import reduce

from rowtailor.compiler.context import Context
from rowtailor.compiler.event_filter import DELETES, EventFilter
from rowtailor.compiler.flow import Flow, new_stage
from rowtailor.compiler.renames import Renames, renamed
from rowtailor.compiler.step import Hiding, Stage, Step
from rowtailor.connectors.lake.options import ParquetSinkOptions
from rowtailor.connectors.mirror.options import KeepsRows
from rowtailor.diagnostics import Code, SpecPath, to_path_text
from rowtailor.events.table import TableSchema, is_glob
from rowtailor.plan.plan import Plan, PlannedStep
from rowtailor.spec.load import needs_row_shape
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import deciding_rule, treatment_by
from rowtailor.steps.entry import Entry
from rowtailor.steps.imitation import Fillers, NullTransaction
from rowtailor.steps.java import is_reshaped, report_misplaced
from rowtailor.steps.keep import Keep
from rowtailor.steps.keys import Keys
from rowtailor.steps.shape import Shape

_ABOUT_KEYS = (Code.KEY_HIDDEN, Code.UNKNOWN_TABLE)


def compile_plan(
    spec: Spec,
    table: TableSchema,
    *,
    is_preview: bool = False,
    has_drifted: bool = False,
    reads_secrets: bool = True,
) -> Plan:
    """A plan for preview has taps between its steps, reads no secret and runs no custom code."""
    source_key = table.key.fields if table.key else {}
    if renames := _renames_that_the_spec_means(spec, table):
        table = renamed(table, renames)
    keys_entry = next((pattern for pattern in spec.keys if table.matches(pattern)), None)
    has_outbox = any(s.stage is Stage.OUTBOX and s.applies_to(table) for s in spec.transforms)
    if has_outbox and not isinstance(spec.sink, KeepsRows):
        keys_entry = None  # Its messages have a key of their own.
    steps = _steps_in_order(spec, table, keys_entry, renames)
    context = Context(
        pipeline=spec.pipeline_facts,
        config=spec.config,
        key_columns=None if keys_entry is None else tuple(spec.keys[keys_entry]),
        is_for_mirror=isinstance(spec.sink, KeepsRows),
        sink_converts=isinstance(spec.sink, KeepsRows | ParquetSinkOptions),
        has_secrets=reads_secrets and not is_preview,
        has_drifted=has_drifted,
        lets_drift_pass=has_drifted and spec.on_drift == "warn",
        is_reshaped=is_reshaped(spec.transforms, table),
        database=getattr(spec.source, "database", None),
    )
    if keys_entry is not None or any(step.stage is Stage.ROUTE for _, step in steps):
        context = replace(context, has_deletes=_delivers_deletes(steps, context))
    if context.is_for_mirror and table.key is None and keys_entry is None:
        context = replace(context, splits_updates=_keeps_current_rows(steps, context))
    flow = Flow(new_stage(0), table, context, has_taps=is_preview)

    report_misplaced(flow, spec.steps())
    planned: list[PlannedStep] = []
    for path, step in steps:
        flow.path = path
        if _has_its_place(flow, step, planned, has_outbox):
            start = len(flow.stages) - 1, flow.code.next_line_number
            flow.code.comment(f"{to_path_text(path)}: {step.type_name()}")
            if step.stage is Stage.ROUTE:
                _compile_without_removed_columns(flow, step, spec)
            else:
                step.compile(flow)
            planned.append(PlannedStep(path, step, flow.output, dict(flow.columns), start))
            flow.tap()
    flow.code.line("return batch")

    if keys_entry is None:
        _refuse_key_left_out(flow, [name for name in source_key if renames.get(name, name) is None])
    if not table.name and table.destination == spec.name:
        _require_no_table_names(flow, spec)
    # A partial schema has only the key, so diagnostics about other columns would be wrong.
    said = (each for each in flow.diagnostics if not table.is_partial or each.code in _ABOUT_KEYS)
    diagnostics = dict.fromkeys(map(spec.locate, said))
    metadata_read = frozenset(flow.metadata_read) if flow.shape == "row" else None
    if metadata_read is None and context.is_for_mirror and not flow.custom_steps:
        # A mirror stores the images, and reads only `source` of the rest of an envelope.
        metadata_read = frozenset({*flow.metadata_read, "source"})
    if spec.sink.metadata_read and (flow.shape == "row" or not flow.custom_steps):
        metadata_read = spec.sink.metadata_read | flow.metadata_read
    sent = spec.source.lets_through() if spec.source else EventFilter()
    return Plan(
        table=table,
        steps=tuple(planned),
        diagnostics=tuple(diagnostics),
        stages=flow.stages,
        metadata_read=metadata_read,
        origins_judged=frozenset(flow.origins_judged),
        origins_named=frozenset(flow.origins_named),
        custom_steps=flow.custom_steps,
        context=context,
        source_event_filter=sent,
        renames=renames,
    )


def _renames_that_the_spec_means(spec: Spec, table: TableSchema) -> Renames:
    """The renames to apply to an older event: those whose new name the spec uses."""
    later = table.later_column_names
    if not later:
        return {}
    as_today = renamed(table, _without_clashes(later, table))
    named = compile_plan(spec, as_today, is_preview=True).origins_named
    rules, hiding = spec.columns.rules_of(table), spec.hiding_in(table)

    def is_meant(old: str, new: str) -> bool:
        if rule := deciding_rule(rules, new):
            return new in named or rule != deciding_rule(rules, old)
        return new in named or (hiding(new) > hiding(old) and not treatment_by(rules, new))

    meant = {old: new for old, new in later.items() if new is None or is_meant(old, new)}
    return _without_clashes(meant, table)


def _without_clashes(renames: Renames, table: TableSchema) -> Renames:
    """Also rename or drop each column whose old name is now another column's new name."""
    renames, columns = dict(renames), {*table.row.fields, *table.omitted}
    while taken := columns.intersection(renames.values()) - renames.keys():
        renames |= {name: table.later_column_names.get(name) for name in taken}
    return renames


def _steps_in_order(
    spec: Spec, table: TableSchema, keys_entry: str | None, renames: Renames
) -> list[tuple[SpecPath, Step]]:
    steps = [(path, step) for path, step in spec.steps() if step.applies_to(table)]
    steps.append((("keys", keys_entry) if keys_entry else ("source", "tables"), Keys()))
    reads_rows = keys_entry is not None or any(step.reads_rows(table) for _, step in steps)
    steps.append((("source",), Entry(parses_documents=reads_rows, renames=dict(renames))))
    habits = () if isinstance(spec.sink, KeepsRows) else spec.like_debezium
    if "null_transaction" in habits:
        steps.append((("like_debezium", habits.index("null_transaction")), NullTransaction()))
    fills = {
        "fills_deletes": "filled_deletes" in habits,
        "fills_defaults": "null_as_default" in habits,
    }
    if any(fills.values()):
        steps.append((("like_debezium",), Fillers(**fills)))
    return sorted(steps, key=lambda entry: entry[1].stage)


def _keeps_current_rows(steps: list[tuple[SpecPath, Step]], context: Context) -> bool:
    """Whether the steps choose rows, and not changes. Otherwise half of an update could pass."""
    passing = reduce(EventFilter.then, (step.lets_through({}, context) for _, step in steps))
    return passing.follows_rows


def _delivers_deletes(steps: list[tuple[SpecPath, Step]], context: Context) -> bool:
    kinds = reduce(EventFilter.then, (step.lets_through({}, context) for _, step in steps)).kinds
    may_leave = any(isinstance(step, Keep) and step.on_leave == "delete" for _, step in steps)
    return bool(kinds & DELETES) or (may_leave and "update" in kinds)


def _compile_without_removed_columns(flow: Flow, step: Step, spec: Spec) -> None:
    """A route runs before the field changes, but must not show what those above it remove."""
    above = spec.model_copy(update={"transforms": spec.transforms[: int(flow.path[1])]})
    hiding, columns = above.hiding_in(flow.table), flow.columns
    removed = [name for name in columns if hiding(name) is Hiding.REMOVED]
    flow.columns = {name: column for name, column in columns.items() if name not in removed}
    flow.gone |= dict.fromkeys(removed, "removed by a step that is listed before this one")
    step.compile(flow)
    flow.columns, flow.gone = columns, {n: how for n, how in flow.gone.items() if n not in removed}


def _has_its_place(flow: Flow, step: Step, earlier: list[PlannedStep], has_outbox: bool) -> bool:
    is_second_outbox = step.stage is Stage.OUTBOX and earlier[-1].step.stage is Stage.OUTBOX
    if has_outbox and (step.stage is Stage.ROUTE or is_second_outbox):
        # A Route for all tables is meant for the others.
        named = (each for each in step.table_patterns if not is_glob(each))
        if is_second_outbox or any(map(flow.table.matches, named)):
            message = f"{flow.subject} is an outbox, whose Outbox step chooses the destination."
            flow.report(Code.BAD_ROUTE, message, "Set that step's `to`, or change `tables` here.")
        return False
    if step.stage is Stage.FIELDS and flow.shape != "row":
        events = f"the events of {flow.subject}"
        flow.diagnostics.append(needs_row_shape(flow.path, step.type_name(), events))
        return False
    if isinstance(step, Shape) and isinstance(earlier[-1].step, Shape):
        message = f"{flow.subject} is already shaped by {to_path_text(earlier[-1].path)}."
        flow.report(Code.SHAPED_TWICE, message, "Give each Shape step its own `tables`.")
        return False
    return True


def _refuse_key_left_out(flow: Flow, names: list[str]) -> None:
    flow.path = ("columns",)
    for name in names:
        flow.report(
            Code.KEY_HIDDEN,
            f'"{name}" is the key of older events of {flow.subject}, and may be hidden.',
            f"Mask {flow.subject}.{name} with `hash` until they are through, or choose `keys`.",
        )


def _require_no_table_names(flow: Flow, spec: Spec) -> None:
    """Refuse table patterns for events that name no table, since a mask would miss its column."""
    patterns = {path: step.table_patterns for path, step in spec.steps()}
    for path, tables in (*patterns.items(), (("keys",), list(spec.keys))):
        if any(pattern.strip("*.") for pattern in tables):
            flow.path = path
            flow.report(
                Code.UNKNOWN_TABLE,
                "These events do not say which table they are from, and this goes by table.",
                'Give each line a `destination`, or name the table as "*".',
            )
