"""Puts a spec's steps in order for one table, and lets each write its part of the function."""

from rowtailor.codegen.writer import Writer
from rowtailor.diagnostics import Code, SpecPath, to_path_text
from rowtailor.events.table import TableSchema
from rowtailor.plan.plan import Plan, PlannedStep
from rowtailor.spec import Spec
from rowtailor.spec.load import needs_row_shape
from rowtailor.steps.entry import Entry
from rowtailor.steps.flow import Context, Flow
from rowtailor.steps.java import report_misplaced
from rowtailor.steps.keys import Keys
from rowtailor.steps.passage import Passage
from rowtailor.steps.shape import Shape
from rowtailor.steps.step import Stage, Step


def compile_plan(
    spec: Spec,
    table: TableSchema,
    *,
    is_preview: bool = False,
    has_drifted: bool = False,
    reads_secrets: bool = True,
) -> Plan:
    """A plan for preview has taps between its steps, reads no secret and runs no custom code."""
    keys_entry = next((pattern for pattern in spec.keys if table.matches(pattern)), None)
    context = Context(
        pipeline=spec.pipeline_facts,
        config=spec.config,
        key_columns=None if keys_entry is None else tuple(spec.keys[keys_entry]),
        has_secrets=reads_secrets and not is_preview,
        has_drifted=has_drifted,
    )
    code = Writer("shape", "events", "emit", "output", "tap")
    code.enter("for event in events")
    flow = Flow(code, table, context, has_taps=is_preview)

    report_misplaced(flow, spec.steps())
    planned: list[PlannedStep] = []
    for path, step in _steps_in_order(spec, table, keys_entry):
        flow.path = path
        if _has_its_place(flow, step, planned):
            first_line = code.next_line_number
            code.comment(f"{to_path_text(path)}: {step.type_name()}")
            takes_bundles = step.takes_bundles(flow)
            step.compile(flow)
            planned.append(
                PlannedStep(path, step, flow.output, dict(flow.columns), first_line, takes_bundles)
            )
            flow.tap(_value_of(flow))
    code.comment("deliver")
    flow.emit(_value_of(flow))

    if not table.name:
        _require_no_table_names(flow, spec)
    # What is said about the columns of a partial schema would be wrong.
    diagnostics = () if table.is_partial else dict.fromkeys(map(spec.locate, flow.diagnostics))
    metadata_read = frozenset(flow.metadata_read) if flow.shape == "row" else None
    sent = spec.source.lets_through() if spec.source else Passage()
    read = metadata_read, frozenset(flow.origins_read), frozenset(flow.origins_judged)
    return Plan(table, tuple(planned), tuple(diagnostics), code, *read, context, sent)


def _steps_in_order(
    spec: Spec, table: TableSchema, keys_entry: str | None
) -> list[tuple[SpecPath, Step]]:
    steps = [(path, step) for path, step in spec.steps() if step.applies_to(table)]
    steps.append((("keys", keys_entry) if keys_entry else ("source", "tables"), Keys()))
    reads_rows = keys_entry is not None or any(step.reads_rows(table) for _, step in steps)
    steps.append((("source",), Entry(parses_documents=reads_rows)))
    return sorted(steps, key=lambda entry: entry[1].stage)


def _has_its_place(flow: Flow, step: Step, earlier: list[PlannedStep]) -> bool:
    if step.stage is Stage.FIELDS and flow.shape != "row":
        events = f"the events of {flow.subject}"
        flow.diagnostics.append(needs_row_shape(flow.path, step.type_name(), events))
        return False
    if isinstance(step, Shape) and isinstance(earlier[-1].step, Shape):
        message = f"{flow.subject} is already shaped by {to_path_text(earlier[-1].path)}."
        flow.report(Code.SHAPED_TWICE, message, "Give each Shape step its own `tables`.")
        return False
    return True


def _value_of(flow: Flow) -> str:
    """An expression for the event's value as it would be delivered now."""
    if flow.shape == "row":
        return "row"
    if flow.table.shape == "row":
        return "({'__op': op} if op == 't' else before if after is None else after)"
    return "value"


def _require_no_table_names(flow: Flow, spec: Spec) -> None:
    """A mask that silently matched nothing would leak its column."""
    patterns = {path: step.table_patterns for path, step in spec.steps()}
    for path, tables in (*patterns.items(), (("keys",), list(spec.keys))):
        if any(pattern.strip("*.") for pattern in tables):
            flow.path = path
            flow.report(
                Code.UNKNOWN_TABLE,
                "These events do not say which table they are from, and this goes by table.",
                'Give each line a `destination`, or name the table as "*".',
            )
