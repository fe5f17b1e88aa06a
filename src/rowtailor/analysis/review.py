"""What a change to a spec, or to its tables, does to consumers. It compares plans, never YAML."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from rowtailor.analysis.changes import Change, Kind
from rowtailor.analysis.review_fields import Finding, compare_fields, to_type_text, with_origins
from rowtailor.analysis.review_kafka import compare_formats, compare_subjects
from rowtailor.analysis.review_reads import describe_read
from rowtailor.analysis.schemas import load_schemas
from rowtailor.compiler.equivalent import NoEquivalent
from rowtailor.compiler.event_filter import LEAVING, TOMBSTONES, EventFilter
from rowtailor.compiler.lineage import Column
from rowtailor.compiler.step import Stage, Transform
from rowtailor.compiler.templates.normal_form import normal_form_of
from rowtailor.diagnostics import Code, to_path_text
from rowtailor.events.table import TableSchema
from rowtailor.events.types import ANY
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.drift import find_drift
from rowtailor.plan.plan import Plan
from rowtailor.plan.renames import likely_rename
from rowtailor.spec.model import Spec
from rowtailor.spec.sinks import to_digest
from rowtailor.steps.java import Java

_EVENTS = {
    "snapshot": "Snapshot rows",
    "insert": "Inserts",
    "update": "Updates",
    "delete": "Deletes",
    TOMBSTONES: "Tombstones (null values)",
    LEAVING: "Deletes for rows that stop matching",
    "truncate": "Truncates",
}
# Raw properties that change events, as opposed to how fast they come.
_SHAPING_PROPERTIES = (
    *("*.handling.mode", "column.*", "datatype.*", "include.*", "converters", "topic.*"),
    *("snapshot.select.*", "skip.*", "money.*", "post.processors"),
)


def review_specs(
    old: Spec, new: Spec, old_schemas: Path | None = None, new_schemas: Path | None = None
) -> list[Change]:
    """Without a schema file, a spec's tables are discovered from its source."""
    return review_sinks(
        old,
        lambda spec: load_schemas(spec, old_schemas),
        new,
        lambda spec: load_schemas(spec, new_schemas),
    )


def review_sinks(
    old: Spec,
    old_tables: Callable[[Spec], Sequence[TableSchema]],
    new: Spec,
    new_tables: Callable[[Spec], Sequence[TableSchema]],
) -> list[Change]:
    """Sink by sink. Each function gives the tables that one sink's spec captures."""
    changes: list[Change] = []
    for was, now in _pair_sinks(old, new):
        if was and now:
            found = review(was, old_tables(was), now, new_tables(now))
        elif now:
            found = review(now, [], now, new_tables(now))
            found.append(Change(Kind.SNAPSHOT, None, None, "It is new, and gets its own snapshot."))
        else:
            found = [Change(Kind.BREAKING, None, None, "It gets no more events.")]
        name = next((each.sink_name for each in (now, was) if each and each.sink_name), None)
        changes += (replace(each, sink=name) for each in found)
    return sorted(changes, key=lambda change: change.kind.rank)


def _pair_sinks(old: Spec, new: Spec) -> Iterator[tuple[Spec | None, Spec | None]]:
    """As in a run, a sink is known by its name, or else by its options."""
    before = {each.sink_name: each for each in old.for_each_sink()}
    after = {each.sink_name: each for each in new.for_each_sink()}
    gone = {to_digest(each.sink): each for name, each in before.items() if name not in after}
    for name, each in after.items():
        yield before.get(name) or gone.pop(to_digest(each.sink), None), each
    yield from ((each, None) for each in gone.values())


def review(
    old: Spec, old_tables: Sequence[TableSchema], new: Spec, new_tables: Sequence[TableSchema]
) -> list[Change]:
    """The changes, most severe first. Each spec comes with the tables that it captures."""
    before = {table.name: _Output(old, table) for table in old_tables if old.delivers(table)}
    after = {table.name: _Output(new, table) for table in new_tables if new.delivers(table)}
    changes = [Change(kind, None, field, text) for kind, field, text in _compare_settings(old, new)]
    for name in {**before, **after}:
        if name not in after:
            found: list[Finding] = [(Kind.BREAKING, None, "Its events are no longer delivered.")]
        elif name not in before:
            delivered = f"Its events are new, at {after[name].plan.output.destination}."
            found = [*_plan_errors(after[name]), (Kind.ADDITIVE, None, delivered)]
        else:
            found = list(_compare_table(before[name], after[name]))
        changes += (Change(kind, name, field, text) for kind, field, text in found)
    return sorted(dict.fromkeys(changes), key=lambda change: change.kind.rank)


class _OpaqueStep(NamedTuple):
    step: str
    form: object
    """An input or a setting that determines the step's result."""


@dataclass(frozen=True)
class _Output:
    """What a spec delivers for one table."""

    spec: Spec
    table: TableSchema

    @cached_property
    def plan(self) -> Plan:
        return compile_plan(self.spec, self.table, is_preview=True)

    @property
    def key(self) -> dict[str, Column]:
        """The key is made of the table's columns, as masks and formats leave them."""
        columns = next(each for each in self.plan.steps if each.step.stage is Stage.VALUES).columns
        key = self.plan.output.key
        named = {name: columns.get(name, Column(ANY)) for name in (key.fields if key else ())}
        return {name: replace(each, type=each.type.to_optional()) for name, each in named.items()}

    @property
    def route(self) -> object:
        """How its rows choose their destinations, in a form that can be compared."""
        for step in self.plan.steps:
            if (routing := step.output.routing) and routing.form:
                return normal_form_of(routing.form, {}, self.plan.context)
        return None

    @cached_property
    def opaque(self) -> list[_OpaqueStep]:
        """The steps whose result cannot be seen in a schema, such as custom code."""
        custom = {each.path for each in self.plan.diagnostics if each.code is Code.CUSTOM_STEP}
        opaque = []
        for earlier, each in pairwise(self.plan.steps):
            step = each.step
            if each.path in custom and (not isinstance(step, Java) or step.sees_rows):
                given = {
                    n: (c.derivation, to_type_text(c.type)) for n, c in earlier.columns.items()
                }
                opaque.append(_OpaqueStep(str(each), given))
            is_blind = each.output.row.is_open and step.stage is Stage.FIELDS
            if isinstance(step, Transform) and (is_blind or each.path in custom):
                opaque += (_OpaqueStep(str(each), form) for form in self._forms_of(step))
        return opaque

    def _forms_of(self, step: Transform) -> Sequence[object]:
        """The step's Debezium equivalent if it has one, so that two spellings compare equal."""
        try:
            equivalent = step.to_debezium(self.plan.context)
        except NoEquivalent:
            return [(step.model_dump(exclude={"tables", "folder"}), self.spec.config)]
        jars = [Path(jar).name for jar in step.jars] if isinstance(step, Java) else []
        return [*equivalent.transforms, *jars]


def _compare_settings(old: Spec, new: Spec) -> Iterator[Finding]:
    if old.sink.schemas != new.sink.schemas:
        how = "now" if new.sink.schemas else "no longer"
        yield Kind.BREAKING, None, f"Keys and values are {how} wrapped with their schemas."
    yield from compare_formats(old.sink, new.sink)
    had, has = (bool(spec.source and spec.source.messages) for spec in (old, new))
    if had != has:
        yield _presence("Logical messages", has)
    properties = [getattr(spec.source, "advanced", {}) for spec in (old, new)]
    for name in sorted({name for name, _ in properties[0].items() ^ properties[1].items()}):
        if any(fnmatchcase(name, pattern) for pattern in _SHAPING_PROPERTIES):
            yield Kind.UNKNOWN, None, f"The raw property {name} changes, and events may with it."


def _presence(events: str, is_delivered: bool) -> Finding:
    if is_delivered:
        return Kind.ADDITIVE, None, f"{events} are now delivered."
    return Kind.BREAKING, None, f"{events} are no longer delivered."


def _plan_errors(output: _Output) -> Iterator[Finding]:
    for error in output.plan.errors:
        message = f"The pipeline stops: {to_path_text(error.path)}: {error.message}"
        yield Kind.BREAKING, None, message


def _compare_table(old: _Output, new: _Output) -> Iterator[Finding]:
    if not old.plan.errors:
        yield from _plan_errors(new)
    for broken in find_drift(new.spec, old.table, new.table):
        if broken.code is Code.HIDDEN_COLUMN_MOVED or not broken.is_error:
            message = f"{to_path_text(broken.path)} breaks: {broken.message} {broken.fix}"
            yield Kind.BREAKING, broken.missing, message
    renames = {
        name: likely_rename(name, old.table, new.table) or name
        for name in old.table.row.fields.keys() - new.table.row.fields.keys()
    }
    if read := describe_read(old.spec, old.table, new.spec, new.table, renames):
        yield Kind.SNAPSHOT, None, read
    was, now = old.plan.output, new.plan.output
    if was.destination != now.destination:
        message = f"The destination changes from {was.destination} to {now.destination}."
        yield Kind.BREAKING, None, message
    elif old.route != new.route:
        yield Kind.BREAKING, None, f"Rows choose among {now.destination} in another way."
    had, has = (each.routing and each.routing.tag for each in (was, now))
    if had and has and had.value != has.value:
        yield Kind.KEY_CHANGE, has.field, f'In the key, "{has.field}" gets another value.'
    # A Java step may itself take the envelope off.
    if was.shape != now.shape and not (_has_java(old) or _has_java(new)):
        yield Kind.BREAKING, None, f"The shape changes from {was.shape} to {now.shape}."
    yield from _compare_keys(_renamed(old.key, renames), new.key)
    yield from _compare_events(old.plan.event_filter, new.plan.event_filter)
    yield from _compare_before_images(old, new)
    if not (old.plan.errors or new.plan.errors):
        yield from compare_subjects(old.spec.sink, was, new.spec.sink, now)

    fields = _renamed(old.plan.steps[-1].columns, renames), new.plan.steps[-1].columns
    for finding in compare_fields(*fields, is_new_open=now.row.is_open):
        if finding[0] is not Kind.ADDITIVE or not was.row.is_open:
            yield finding
    yield from _compare_opaque(old.opaque, new.opaque)


def _compare_opaque(old: Sequence[_OpaqueStep], new: Sequence[_OpaqueStep]) -> Iterator[Finding]:
    for was, now in zip_longest(old, new):
        if not (was and now and was.form == now.form):
            message = f"{(now or was).step} or its input changes, and no schema shows its result."
            yield Kind.UNKNOWN, None, message
            return


def _has_java(output: _Output) -> bool:
    return any(
        each.step.stage is Stage.ENGINE and each.output.row.is_open for each in output.plan.steps
    )


def _renamed(columns: Mapping[str, Column], renames: Mapping[str, str]) -> dict[str, Column]:
    return {name: with_origins(column, renames) for name, column in columns.items()}


def _compare_keys(old: Mapping[str, Column], new: Mapping[str, Column]) -> Iterator[Finding]:
    if list(old) != list(new):
        was, now = (f"({', '.join(key)})" if key else "none" for key in (old, new))
        yield Kind.KEY_CHANGE, None, f"The key changes from {was} to {now}."
        return
    for kind, field, message in compare_fields(old, new, is_new_open=False):
        if kind is Kind.BREAKING:
            yield Kind.KEY_CHANGE, field, f"In the key, {message}"


def _compare_events(old: EventFilter, new: EventFilter) -> Iterator[Finding]:
    changed = old.kinds ^ new.kinds
    if not (old.clauses and new.clauses):
        changed -= {LEAVING}
    for kind, events in _EVENTS.items():
        if kind in changed:
            yield _presence(events, kind in new.kinds)
    if stricter := old.unproven(new):
        yield Kind.BREAKING, None, f"Fewer events: a row must now match {'; '.join(stricter)}."
    elif dropped := new.unproven(old):
        yield Kind.ADDITIVE, None, f"More events: a row need no longer match {'; '.join(dropped)}."


def _compare_before_images(old: _Output, new: _Output) -> Iterator[Finding]:
    was, now = old.table.identity, new.table.identity
    has_images = new.plan.output.shape == "envelope" or "delete" in new.plan.event_filter.kinds
    if was is None or now is None or not has_images:
        return
    lasting = old.table.row.fields.keys() & new.table.row.fields.keys()
    if lost := sorted((was - now) & lasting):
        yield Kind.BREAKING, None, f"The row before a change no longer carries {', '.join(lost)}."
    if gained := sorted((now - was) & lasting):
        yield Kind.ADDITIVE, None, f"The row before a change now carries {', '.join(gained)}."
