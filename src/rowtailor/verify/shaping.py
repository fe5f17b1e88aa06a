"""What the mirror should hold of a table's rows, and which of that can be computed again."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from rowtailor.compiler.event_filter import LEAVING, TOMBSTONES
from rowtailor.compiler.lineage import ORIGIN
from rowtailor.compiler.step import Stage
from rowtailor.compiler.varying import is_varying, varies
from rowtailor.connectors.mirror.types import to_column_type
from rowtailor.events.arrays import Array, StructArray, null_rows, to_struct, to_values
from rowtailor.events.batch import RecordBatch, join
from rowtailor.events.event import INSERT, SNAPSHOT, TRUNCATE
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.execution import Execution
from rowtailor.plan.plan import Plan
from rowtailor.spec.model import Spec

_CLOCK_TICK_S = 1


class UnknownChanges(Exception):
    """It cannot be told which rows some changes are about. They may be about any."""


class Shaping:
    def __init__(self, spec: Spec, table: TableSchema, in_catalog: TableSchema) -> None:
        self._spec, self.plan = spec, compile_plan(spec, table)
        self._traced = traced = compile_plan(spec, table, is_preview=True)
        # No step changes the key, and a filter may be unable to judge an update.
        self._compile_keys = cache(
            partial(compile_plan, spec.model_copy(update={"transforms": []}))
        )
        self._compile = cache(partial(compile_plan, spec))
        event_filter = traced.event_filter_of_steps
        kinds = event_filter.kinds
        self.has_filter = bool(event_filter.clauses)
        self.has_varying_filter = any(map(varies, event_filter.inputs))
        """Whether it depends on the time or the event which rows are delivered."""
        has_deletes = bool(kinds & {"delete", TOMBSTONES})
        self.delivers_removals = has_deletes and {LEAVING, "truncate"} <= kinds
        self.dropped_writes = {"insert", "update"}.difference(kinds)
        self.delivers_snapshots = "snapshot" in kinds
        self.left_out = dict(self._unrepeatable(in_catalog))
        """The fields that are not compared, each with the reason."""

    def shape(self, records: RecordBatch) -> tuple[list[RecordBatch], RecordBatch]:
        """Also gives the records on which a step fails."""
        if not self.delivers_snapshots:
            records = replace(records, ops=[INSERT] * len(records))
        return _run(self.plan, records)

    def copied_column(self, field: str) -> str | None:
        """The source's column, if a field or a key column holds its values unchanged."""
        plan, table = self._traced, self._traced.table
        is_key = plan.output.key is not None and field in plan.output.key.fields
        step = next(s for s in plan.steps if s.step.stage is Stage.KEY) if is_key else None
        column = (step or plan.steps[-1]).columns.get(field)
        match column and column.derivation:
            case ((kind, str(name)),) if column and kind == ORIGIN:
                types = {to_column_type(t, None) for t in (column.type, table.row.fields[name])}
                is_shown = not self._spec.columns.hiding_in(table)(name)
                return name if len(types) == 1 and is_shown else None
        return None

    @property
    def traces_all_changes(self) -> bool:
        return all(each.step.has_full_lineage for each in self._traced.steps)

    def columns_behind(self, fields: Iterable[str]) -> set[str]:
        """The source's columns that these fields are made from, and those that steps name."""
        plan = self._traced
        origins = (plan.output.origins.get(field, ()) for field in fields)
        return set(plan.origins_judged).union(plan.origins_named, *origins)

    def is_hidden(self, column: str) -> bool:
        return bool(self._spec.columns.hiding_in(self.plan.table)(column))

    # Changes from the log

    def keys_of(self, changes: RecordBatch) -> list[RecordBatch]:
        """Records that have the delivered key of each change."""
        return _shape_changes(self._compile_keys(changes.table), changes)

    def images_of(self, changes: RecordBatch) -> Iterator[RecordBatch]:
        """The rows before and after the changes, as they are delivered."""
        if TRUNCATE in changes.ops:
            raise UnknownChanges
        op, count = SNAPSHOT if self.delivers_snapshots else INSERT, len(changes)
        for image in (changes.before, changes.after):
            rows = replace(changes, ops=[op] * count, before=StructArray(count), after=image)
            if rows := rows.without(set(null_rows(image))):
                yield from _shape_changes(self._compile(changes.table), rows)

    # Values that cannot be repeated

    def learn_from(self, records: RecordBatch, *, may_wait: bool) -> None:
        """Shape rows twice, as two events, and leave out the fields that come out differently.

        That is the only way to tell for the user's code, and for rows with undeclared fields.
        """
        if not (self.plan.custom_steps or self.plan.output.row.is_open):
            return
        first = _by_number(self.shape(records)[0])
        if may_wait and self.plan.custom_steps:
            time.sleep(_CLOCK_TICK_S)
        later = replace(records, ops=[INSERT] * len(records), metadata=_later(records.metadata))
        for number, row in _by_number(self.shape(later)[0]).items():
            other = first.get(number, row)
            for name in (*row, *other):
                if repr(row.get(name)) != repr(other.get(name)):
                    self.left_out.setdefault(name, "it changes from one run to the next")

    def _unrepeatable(self, in_catalog: TableSchema) -> Iterator[tuple[str, str]]:
        plan = self._traced
        unsent = {n for n, caveat in in_catalog.caveats.items() if caveat != "nested"}
        # After a step that declares no fields, one is known only by the name that it had before.
        for step in plan.steps if plan.output.row.is_open else plan.steps[-1:]:
            for name, column in step.columns.items():
                if is_varying(column, plan.context):
                    yield name, "it depends on the time or on the event"
                elif column.origins & unsent:
                    yield name, "the source's changes do not carry its true value"


def metadata_read(spec: Spec, table: TableSchema) -> frozenset[str] | None:
    return compile_plan(spec, table, is_preview=True).metadata_read


def _run(plan: Plan, records: RecordBatch) -> tuple[list[RecordBatch], RecordBatch]:
    shaped, failures = Execution(lambda each: (plan, each, None), may_skip=True).run([records])
    if failures and not failures[-1].is_skippable:
        raise failures[-1]
    failed = join([each.record for each in failures]) if failures else records.take(())
    return list(filter(None, shaped)), failed


def _shape_changes(plan: Plan, changes: RecordBatch) -> list[RecordBatch]:
    if plan.errors or TRUNCATE in changes.ops:
        raise UnknownChanges
    shaped, failures = _run(plan, changes)
    if failures:
        raise UnknownChanges
    return shaped


def _by_number(shaped: Sequence[RecordBatch]) -> dict[int, dict[str, Any]]:
    return {
        number: row
        for each in shaped
        for number, row in zip(each.numbers, to_values(each.rows or each.after), strict=True)
    }


def _later(metadata: StructArray) -> StructArray:
    """The metadata of another event, with later times and positions."""

    def shifted(array: Array) -> Array:
        if isinstance(array, StructArray):
            return _later(array)
        return [each + 10**9 if type(each) is int else each for each in to_values(array)]

    return to_struct(metadata).map_groups(
        lambda _, fields: {n: shifted(a) for n, a in fields.items()}
    )
