"""Schema changes that break a step, judged against the last schema that worked."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rowtailor.capture.state import PipelineState
from rowtailor.compiler.step import Transform
from rowtailor.diagnostics import Code, Diagnostic, SpecPath
from rowtailor.events.codecs import codec_for
from rowtailor.events.event import Event
from rowtailor.events.table import TableSchema
from rowtailor.events.types import FieldType
from rowtailor.formats.schema_file import to_schema_file
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.hiding.history import column_types_of, name_of
from rowtailor.plan.hiding.moves import moves_by_place
from rowtailor.plan.plan import Plan
from rowtailor.plan.renames import likely_rename
from rowtailor.spec.model import Spec

log = logging.getLogger(__name__)

Stream = tuple[str, str, bool]

WAYS_OUT = "Mend the spec or the table. To go on regardless, write `on_drift: warn`."
BREAKING = (Code.MISSING_COLUMN, Code.RULE_NEVER_MATCHES)


def find_drift(spec: Spec, worked: TableSchema, current: TableSchema) -> list[Diagnostic]:
    """What a table's new schema breaks or would show, as far as the two schemas alone tell."""
    found = moves_by_place(spec, name_of(worked), column_types_of(worked), current)
    moves = [move.diagnostic for move in found]
    said = {move.path[:2] for move in moves}
    return [*moves, *(d for d in _broken_steps(spec, worked, current) if d.path[:2] not in said)]


def _broken_steps(spec: Spec, worked: TableSchema, current: TableSchema) -> list[Diagnostic]:
    """What a table's new schema breaks, beyond what was already wrong with its old one."""
    plan = compile_plan(spec, current, is_preview=True)
    # A field that the spec removes may be dropped. `plan.hiding` checks whether it was renamed.
    problems = [
        each
        for each in plan.diagnostics
        if each.is_error or (each.code in BREAKING and "field_pointers" not in each.path)
    ]
    lost = list(_lost_labels(plan, worked))
    if not problems:
        return lost
    known = {
        _identity(each)
        for table in {worked, worked.as_streamed()}
        for each in compile_plan(spec, table, is_preview=True).diagnostics
    }
    new = (_with_rename(d, worked, current) for d in problems if _identity(d) not in known)
    return [*new, *lost]


def _lost_labels(plan: Plan, worked: TableSchema) -> Iterator[Diagnostic]:
    """The steps that compare an enum's column with a label which it no longer has."""
    for column, type_ in plan.table.row.fields.items():
        was, now = (_labels_of(each) for each in (worked.row.fields.get(column, type_), type_))
        for label in sorted(was - now) if now and column in plan.origins_named else ():
            quoted = re.compile(rf"""["']{re.escape(label)}\\?["']""")
            for each in (each for each in plan.steps if isinstance(each.step, Transform)):
                if quoted.search(each.step.model_dump_json(include={"rules", "when", "fields"})):
                    message = f'"{column}" of {worked.name} no longer has the label "{label}".'
                    fix = f"Its labels are now {', '.join(sorted(now))}."
                    yield Diagnostic(Code.RULE_NEVER_MATCHES, each.path, message, fix)


def _labels_of(type_: FieldType) -> set[str]:
    return set(filter(None, type_.parameters.get("allowed", "").split(",")))


def to_stop(broken: Diagnostic) -> Diagnostic:
    """Turn a drift warning into the error that a run raises when it meets the new schema."""
    message = f"{broken.message} The table has changed, and a run stops at its next event."
    return replace(broken, code=Code.SCHEMA_DRIFT, message=message, fix=f"{broken.fix} {WAYS_OUT}")


def _identity(diagnostic: Diagnostic) -> tuple[Code, SpecPath, str | None]:
    return diagnostic.code, diagnostic.path, diagnostic.missing


def _with_rename(diagnostic: Diagnostic, old: TableSchema, new: TableSchema) -> Diagnostic:
    name = diagnostic.missing and likely_rename(diagnostic.missing, old, new)
    if not name:
        return diagnostic
    fix = f'It was probably renamed to "{name}". Use that name in the spec.'
    return replace(diagnostic, fix=fix)


class DriftWatch:
    """Keeps each table's last schema that worked, in the pipeline's state if there is one."""

    def __init__(self, spec: Spec, state: PipelineState | None) -> None:
        self._spec, self._state = spec, state
        stored = state.read_schemas(spec.name) if state else None
        self._worked = _by_stream(stored or [])
        self._catalog: dict[Stream, TableSchema] = {}
        self._is_saved = True

    @property
    def worked(self) -> list[TableSchema]:
        return list(self._worked.values())

    def broken_by(self, catalog: Sequence[TableSchema]) -> list[Diagnostic]:
        """The warnings about these tables that their last working schemas did not get."""
        delivered = filter(self._spec.delivers, catalog)
        return [each for table in delivered for each in self._drift_of(table) if not each.is_error]

    def _drift_of(self, table: TableSchema) -> list[Diagnostic]:
        old = self._worked.get(_stream_of(table))
        return _broken_steps(self._spec, old, table) if old and not _is_alike(old, table) else []

    def start_from(self, catalog: Sequence[TableSchema]) -> None:
        """Take the catalog's schemas as working, except those that break a step."""
        self._catalog = _by_stream(catalog)
        trusted = _by_stream(table for table in catalog if not self._drift_of(table))
        kept = (t for s, t in self._worked.items() if t.is_transformed or s in self._catalog)
        self._worked = _by_stream(kept) | trusted
        self._is_saved = False
        self.save()

    def judge(self, table: TableSchema) -> list[Diagnostic]:
        """Give the steps that this schema breaks. If there are none, remember it as working."""
        stream = _stream_of(table)
        worked = self._worked.get(stream)
        if table.is_partial or (worked and _is_alike(worked, table)):
            return []
        if worked:
            if broken := _broken_steps(self._spec, worked, table):
                return broken
            _log_retyped(worked, table)
            table = self._completed(table, worked)
        self._worked[stream], self._is_saved = table, False
        return []

    def _completed(self, table: TableSchema, earlier: TableSchema) -> TableSchema:
        """An event's schema with what only the catalog knew, such as the excluded columns."""
        excludes = self._spec.columns.excludes
        unseen = {n: type_ for n, type_ in earlier.row.fields.items() if excludes(table.name, n)}
        return replace(table.with_columns({**table.row.fields, **unseen}), caveats=earlier.caveats)

    def is_over(self, event: Event, broken: Sequence[Diagnostic]) -> bool:
        """Whether the event predates the catalog, in which the table fits the spec again."""
        stream = _stream_of(event.table)
        catalog = self._catalog.get(stream)
        lsn = ((event.value or {}).get("source") or {}).get("lsn") if catalog else None
        if catalog is None or lsn is None or lsn >= (catalog.as_of_lsn or 0):
            return False
        lasting = set(map(_identity, _broken_steps(self._spec, self._worked[stream], catalog)))
        return not any(_identity(each) in lasting for each in broken)

    def save(self) -> None:
        if self._state is not None and not self._is_saved:
            self._state.save_schemas(to_schema_file(map(self._to_store, self._worked.values())))
            self._is_saved = True

    def _to_store(self, table: TableSchema) -> TableSchema:
        """Remove hidden columns' defaults, since a default is the value of all older rows."""
        hiding, columns = self._spec.hiding_in(table), table.row.fields.items()
        return table.with_columns(
            {n: replace(t, default=None) if t.default and hiding(n) else t for n, t in columns}
        )


def _by_stream(tables: Iterable[TableSchema]) -> dict[Stream, TableSchema]:
    return {_stream_of(table): table for table in tables}


def _stream_of(table: TableSchema) -> Stream:
    """Identify a schema history. Java steps' output is in no catalog, so it has its own."""
    return table.destination, table.name, table.is_transformed


def _is_alike(old: TableSchema, new: TableSchema) -> bool:
    """Whether steps find the same columns in both. A catalog has those that events omit."""
    outlines = [
        {
            name: (t.wire, t.name, t.parameters.get("allowed"))  # A rule may name an enum's label.
            for name, t in table.row.fields.items()
            if name not in new.omitted
        }
        for table in (old, new)
    ]
    return outlines[0] == outlines[1]


def _log_retyped(old: TableSchema, new: TableSchema) -> None:
    """Warn of columns whose type changed, since a template may now mean something else."""
    for name, type_ in new.row.fields.items():
        kinds = codec_for(old.row.fields.get(name, type_)).kind, codec_for(type_).kind
        if kinds[0] != kinds[1] and "any" not in kinds:
            log.warning('"%s" of %s has changed from %s to %s values.', name, new.name, *kinds)
