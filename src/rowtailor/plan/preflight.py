"""Finds every problem in a spec and its tables' schemas, and reports each once."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from rowtailor.capture.limits import LIMITS, Limits
from rowtailor.capture.state import PipelineState
from rowtailor.connectors.file.source import FileSourceOptions
from rowtailor.connectors.kafka.sink.clashes import to_loop_problem
from rowtailor.connectors.kafka.sink.options import KafkaSinkOptions
from rowtailor.connectors.kafka.source.options import KafkaSourceOptions
from rowtailor.connectors.sink import Delivery
from rowtailor.diagnostics import Code, Diagnostic, SpecError, SpecPath, did_you_mean
from rowtailor.events.scalars import is_unsigned_bigint
from rowtailor.events.table import Caveat, TableSchema, is_table_match
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.destinations import Destinations
from rowtailor.plan.drift import BREAKING, DriftWatch, to_stop
from rowtailor.plan.hiding.watch import HidingWatch, LookAhead
from rowtailor.plan.missing_columns import is_catalog, missing_columns, refuse_idle_steps
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import split_column_name
from rowtailor.steps.java import engine_steps

_CAVEATS: dict[Caveat, str] = {
    "dropped": "is left out of every event, since the engine cannot read its type",
    "raw_bytes": "arrives as the bytes of its text form, since the engine does not know its type",
    "nested": "arrives as nested lists, though its schema says that it is a flat one",
    "misread": "cannot be converted by the engine, which stops at its first value",
    "snapshot_only": "is generated, so it is in a snapshot and missing from every later change",
    "unsent": "is in a snapshot, but PostgreSQL does not stream it, so changes have it unavailable",
}
_ABOUT_DELETES = (
    Code.KEY_NOT_IN_DELETES,
    Code.ROUTE_NOT_IN_DELETES,
    Code.RULE_BLIND_ON_DELETE,
    Code.RETURNS_WITHOUT_TOAST,
)
ABOUT_HIDING = (Code.HIDES_NOTHING, Code.HIDDEN_COLUMN_MOVED, Code.RULE_WITHOUT_COLUMN)
_MISSES = (Code.MISSING_COLUMN, Code.UNUSED_PATTERN, Code.SCHEMA_DRIFT)
_SEVERITIES = ("error", "warning", "unknown")


def check_tables(
    spec: Spec,
    tables: Sequence[TableSchema],
    found: Sequence[Diagnostic] = (),
    state: PipelineState | None = None,
    look_ahead: LookAhead | None = None,
) -> list[Diagnostic]:
    """Check a spec against its tables. `found` is what the source said. No secret is read.

    With the state of a pipeline that has run, it also finds what has changed since.
    """
    plans = [compile_plan(spec, table, is_preview=True) for table in tables]
    drift = DriftWatch(spec, state).broken_by(tables)
    found = [*found, *check_sink_tables(spec, tables, state)]
    is_whole = is_catalog(spec, tables) and all(d.code is not Code.NO_SUCH_TABLE for d in found)
    hiding = HidingWatch(spec, state, look_ahead or tuple)
    errors = hiding.check(tables, is_catalog=is_whole) or hiding.check_unread_log(tables)
    if not errors and look_ahead and isinstance(spec.source, FileSourceOptions):
        errors = hiding.check_saved() if spec.columns.table_patterns or spec.transforms else []
    found = [*found, *errors]
    drift = drift if spec.on_drift == "warn" else list(map(to_stop, drift))
    return summarise(spec, plans, found, drift, hiding.hidden_before())


def summarise(
    spec: Spec,
    plans: Sequence[Plan],
    found: Sequence[Diagnostic],
    drift: Sequence[Diagnostic],
    hidden_before: Collection[str],
) -> list[Diagnostic]:
    """The diagnostics of all plans, less repeats and those that follow from another.

    `drift` is what a table's change has broken. It is said in place of what the plans say of that.
    `hidden_before` are the columns that earlier runs have hidden, and that may be gone by now.
    """
    codes = {diagnostic.code for diagnostic in found}
    unsupported = list(check_limits(spec))
    diagnostics = [*found, *unsupported, *missing_columns(spec, plans)]
    if plans and Code.NO_SUCH_TABLE not in codes:
        diagnostics += _unused_patterns(spec, [plan.table for plan in plans])
    diagnostics += _excluded_in_another_case(spec, [plan.table.name for plan in plans])
    delivered = [plan for plan in plans if spec.delivers(plan.table)]
    sound = [Delivery(plan.output, plan.event_filter) for plan in delivered if not plan.errors]
    diagnostics += spec.sink.check(sound)
    destinations = Destinations(spec.sink)
    diagnostics += (clash for plan in delivered for clash in destinations.clashes_of(plan))
    diagnostics += _kafka_loop(spec, [delivery.table for delivery in sound])
    for plan in delivered:
        is_refused = Code.NO_REPLICA_IDENTITY in codes and not plan.table.identity
        diagnostics += _caveats(spec, plan)
        diagnostics += _wrapped_integers(plan.output)
        diagnostics += (
            each
            for each in plan.diagnostics
            if each.missing is None and not (is_refused and each.code in _ABOUT_DELETES)
        )
    drifted = {(each.path, each.missing) for each in drift}
    diagnostics = [
        each
        for each in diagnostics
        if each.code not in BREAKING or (each.path, each.missing) not in drifted
    ]
    if Code.NO_SUCH_TABLE not in codes and is_catalog(spec, plans):
        diagnostics = refuse_idle_steps(spec, plans, diagnostics, hidden_before)
    distinct = {
        (each.code, each.path, each.message, each.fix): spec.locate(each)
        for each in _without_knock_ons([*diagnostics, *drift])
        if each in unsupported or not any(_is_inside(each, other) for other in unsupported)
    }
    return sorted(
        distinct.values(), key=lambda each: (_SEVERITIES.index(each.code.severity), each.line or 0)
    )


def _excluded_in_another_case(spec: Spec, names: Sequence[str]) -> Iterator[Diagnostic]:
    """Debezium's lists match in any case, so an imported one would let such a table through."""
    listed = getattr(spec.source, "tables", ())
    for index, pattern in enumerate(getattr(spec.source, "exclude_tables", ())):
        for name in (each for each in names if each not in listed):
            if is_table_match(name.lower(), pattern.lower()) and not is_table_match(name, pattern):
                message = f'"{pattern}" misses {name} only by letter case.'
                fix = f"Write {name} here, or list it in `source.tables`."
                path = ("source", "exclude_tables", index)
                yield Diagnostic(Code.HIDES_NOTHING, path, message, fix)


def check_sink_tables(
    spec: Spec, tables: Sequence[TableSchema], state: PipelineState | None
) -> Iterator[Diagnostic]:
    """A typo would starve a sink in silence. Once it has run, a table may have been dropped."""
    has_run = state is not None and state.read_schemas(spec.name) is not None
    names = [table.name for table in tables]
    for index, pattern in enumerate(spec.sink_tables or () if tables else ()):
        if not any(table.matches(pattern) for table in tables):
            is_certain = is_catalog(spec, tables) and not has_run
            code = Code.NO_SUCH_TABLE if is_certain else Code.UNUSED_PATTERN
            message = f'"{pattern}" matches none of the captured tables.'
            fix = did_you_mean(pattern, names, "Correct the name, or add it to `source.tables`.")
            yield Diagnostic(code, ("sink", "tables", index), message, fix)


def problem_with(
    spec: Spec, table: TableSchema, others: Sequence[TableSchema]
) -> Diagnostic | None:
    """The first error that one more table would bring. `leak_in` judges its hiding."""
    bare = table.name.rpartition(".")[2].lower()
    namesakes = [each for each in others if each.name.lower().endswith(f".{bare}")]
    namesakes = list(filter(spec.delivers, namesakes))
    plans = [compile_plan(spec, each, is_preview=True) for each in (*namesakes, table)]
    deliveries = [Delivery(plan.output, plan.event_filter) for plan in plans if not plan.errors]
    found = [*plans[-1].errors, *spec.sink.check(deliveries)]
    if plans[-1].output.routing:
        found += [*map(Destinations(spec.sink).clashes_of, plans)][-1]
    return next((each for each in found if each.is_error and each.code not in ABOUT_HIDING), None)


def _without_knock_ons(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Drop each missing column or table that an error about hiding already covers."""
    shown = {each.path for each in diagnostics if each.code in ABOUT_HIDING}
    outer = {path[:end] for path in shown for end in range(1, len(path) + 1)}
    return [each for each in diagnostics if each.code not in _MISSES or each.path not in outer]


def check_secrets(spec: Spec) -> Sequence[Diagnostic]:
    """Check the secrets that the steps use. The source checks its own when it connects."""
    try:
        if spec.columns.salt is not None and "hash" in spec.columns.mask.values():
            spec.columns.salt.reveal(("columns", "salt"))
    except SpecError as error:
        return error.diagnostics
    return ()


def check_limits(spec: Spec) -> Iterator[Diagnostic]:
    if getattr(spec.source, "engine", None) == "native":
        advanced = [("source", "advanced")] if getattr(spec.source, "advanced", None) else []
        for path in (*advanced, *(each.path for each in engine_steps(spec.steps()))):
            message = "This needs Debezium, and the spec says `engine: native`."
            yield Diagnostic(Code.UNSUPPORTED, path, message, "Leave `engine` out, or remove this.")
    if limits := LIMITS.get(getattr(spec.source, "type", "")):
        for path, message, fix in _beyond(spec, limits):
            yield Diagnostic(Code.UNSUPPORTED, path, f"{limits.title} {message}.", fix)
        yield from limits.warnings()


def _beyond(spec: Spec, limits: Limits) -> Iterator[tuple[SpecPath, str, str]]:
    for name, choices in limits.formats.items():
        chosen = getattr(spec.values, name)
        if name in spec.values.model_fields_set and chosen not in choices:
            fix = f"Leave `{name}` out, or choose {' or '.join(choices)}."
            yield ("values", name), f"cannot send {name} as {chosen}", fix
    if spec.keys and not limits.can_choose_keys:
        yield ("keys",), "does not let the message key be chosen", "Leave `keys` out."


def _kafka_loop(spec: Spec, tables: Sequence[TableSchema]) -> Iterator[Diagnostic]:
    source, sink = spec.source, spec.sink
    if (
        isinstance(source, KafkaSourceOptions)
        and isinstance(sink, KafkaSinkOptions)
        and sink.shares_a_broker_with(source)
    ):
        topics = (sink.topic_of(table.destination, table) for table in tables)
        if topic := next(filter(source.reads, topics), None):
            yield Diagnostic(Code.SINK_MISFIT, ("sink", "topic"), *to_loop_problem(topic))


def _is_inside(diagnostic: Diagnostic, other: Diagnostic) -> bool:
    return diagnostic.path[: len(other.path)] == other.path


def _unused_patterns(spec: Spec, tables: Sequence[TableSchema]) -> Iterable[Diagnostic]:
    # In `users.profile.ssn`, the table is `users` if that has documents.
    documents = (table for table in tables if table.is_document)
    used = {rule.pattern for table in documents for rule in spec.columns.rules_of(table)}
    nested = {split_column_name(pattern)[0] for pattern in used}
    patterns = [(path, step.table_patterns) for path, step in spec.steps()]
    patterns += [(("keys", pattern), [pattern]) for pattern in spec.keys]
    captured = {table.name for table in tables} | nested
    for path, names in patterns:
        for name in dict.fromkeys(names):
            if name not in captured and not any(table.matches(name) for table in tables):
                message = f'"{name}" matches none of the captured tables.'
                fix = did_you_mean(name, captured, "Correct the name.")
                yield Diagnostic(Code.UNUSED_PATTERN, path, message, fix)


def _caveats(spec: Spec, plan: Plan) -> Iterator[Diagnostic]:
    table = plan.table
    for name, caveat in table.caveats.items():
        is_delivered = any(name in column.origins for column in plan.steps[-1].columns.values())
        is_unknown = plan.output.row.is_open or name not in table.row.fields
        if (is_delivered or is_unknown) and not spec.columns.excludes(table.name, name):
            column = f'"{name}" of {table.name} ({table.database_types.get(name, "?")})'
            fix = f"If consumers can do without it, list {table.name}.{name} in `columns.exclude`."
            message = f"{column} {_CAVEATS[caveat]}."
            yield Diagnostic(Code.COLUMN_MISSTATED, ("source", "tables"), message, fix)


def _wrapped_integers(output: TableSchema) -> Iterator[Diagnostic]:
    for name, type_ in output.row.fields.items():
        if is_unsigned_bigint(type_):
            yield Diagnostic(
                Code.COLUMN_MISSTATED,
                ("source",),
                f'"{name}" of {output.name} is an unsigned BIGINT, sent as a signed one. Readers'
                " that do not know see its largest values as negative.",
                "Set bigint.unsigned.handling.mode=precise on the connector.",
            )
