"""Connection tests, checks and previews for the wizard. They read no row and save nothing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, pairwise
from typing import Any

from rowtailor.analysis.check import check_schemas, merge, to_diagnostics
from rowtailor.analysis.preview import Preview, preview_table
from rowtailor.analysis.sample_events import Operation
from rowtailor.analysis.schemas import captured_by, discover_schemas
from rowtailor.connectors.registry import load_connector
from rowtailor.console.core.access import Actor, Role, action
from rowtailor.console.core.admission import admit, find_violations, read_spec
from rowtailor.console.core.console import Catalog, Console, Instance
from rowtailor.console.core.drafts import get_draft
from rowtailor.console.core.errors import NotFound, Problem, to_problems
from rowtailor.console.core.schema_files import load_uploaded_tables
from rowtailor.console.core.source_types import has_catalog, lacks_discovery
from rowtailor.console.core.spec_text import rewrite, to_data
from rowtailor.diagnostics import Code, Diagnostic, RowtailorError, SpecPath, did_you_mean
from rowtailor.events.table import TableSchema
from rowtailor.plan.compile import compile_plan
from rowtailor.plan.preflight import check_tables
from rowtailor.spec.model import Spec
from rowtailor.spec.pipeline import pipeline_of

_CATALOG_TTL_S = 60
_MAX_CATALOGS = 32
_TABLES_PER_STEP = 50
UNSEEN_TABLES = Diagnostic(
    Code.UNSEEN_TABLES,
    ("source", "tables"),
    "This database cannot be asked ahead, so neither the connection nor a step is checked.",
    "Upload a schema file in the Tables step. Or deploy it with care, and look at its Events.",
)
UPLOADED_TABLES = Diagnostic(
    Code.UNSEEN_TABLES,
    ("source", "tables"),
    "The steps are checked against the uploaded schema file, and the connection is not checked.",
    "If the tables have changed since, upload a new file in the Tables step.",
)


@dataclass(frozen=True, slots=True)
class TableInfo:
    name: str
    columns: dict[str, str]
    """Each column's type, as the database calls it."""
    key: list[str]
    can_be_captured: bool
    """False where it has neither a primary key nor another replica identity."""
    is_open: bool
    """Whether its rows may have fields besides `columns`, as MongoDB's documents do."""


@dataclass(frozen=True, slots=True)
class ConnectionTest:
    tables: list[TableInfo]
    problems: list[Problem]


@dataclass(frozen=True, slots=True)
class CheckResult:
    tables: list[TableInfo]
    """The tables that the spec captures."""
    problems: list[Problem]
    fields: list[list[str]]
    """For each of `transforms`, the row's fields as they reach it."""
    sink_fields: dict[str, list[list[str]]] = field(default_factory=dict)
    """The same for each of `sinks` that has steps of its own."""


@action(Role.EDITOR)
def test_connection(actor: Actor, pipeline: str, text: str) -> ConnectionTest:
    """Connect as the spec's `source` says, and list all tables. The rest is ignored."""
    get_draft(actor, pipeline)
    try:
        instance, spec = read_spec(actor.console, pipeline, _with_every_table(text))
        spec = admit(actor.console, instance, spec).with_secrets()
        source, settings = pipeline_of(spec, actor.console.state(instance))
        tables, found = load_connector(source, settings).inspect_all()
    except RowtailorError as error:
        return ConnectionTest([], to_problems(to_diagnostics(error)))
    actor.console.catalogs.clear()
    # What is wrong with a table matters only once it is chosen.
    about_server = [each for each in found if each.code is Code.SERVER_SETTING]
    if lacks_discovery(source):
        about_server.append(UNSEEN_TABLES)
    return ConnectionTest([*map(_describe, tables)], to_problems(about_server))


@action(Role.EDITOR)
def check_text(actor: Actor, pipeline: str, text: str) -> CheckResult:
    """Find the problems in a spec and its steps. The catalog is cached for up to a minute."""
    get_draft(actor, pipeline)
    found: list[Diagnostic] = []
    try:
        instance, spec = read_spec(actor.console, pipeline, text)
        found += find_violations(actor.console, instance, spec, actor.role)
        discovered = _read_catalog(actor.console, instance, spec)
    except RowtailorError as error:
        return CheckResult([], to_problems([*found, *to_diagnostics(error)]), [])
    sinks = spec.for_each_sink()
    if lacks_discovery(spec.source) and not discovered:
        found = merge([check_tables(each, [], found) for each in sinks])
        return CheckResult([], to_problems([UNSEEN_TABLES, *found]), [])
    tables = captured_by(spec, discovered)
    problems = to_problems([*found, *merge([check_schemas(each, discovered) for each in sinks])])
    sink_fields = {
        str(each.sink_name): _fields_by_step(each, captured_by(each, discovered))
        for each in sinks
        if "transforms" in each.source_map.sinks_own
    }
    fields = _fields_by_step(spec.model_copy(update={"sinks": {}}), tables)
    return CheckResult([*map(_describe, tables)], problems, fields, sink_fields)


@action(Role.EDITOR)
def preview_text(
    actor: Actor,
    pipeline: str,
    text: str,
    table: str,
    op: Operation = "insert",
    values: dict[str, str] | None = None,
    sink: str | None = None,
) -> Preview:
    """A sample event after every step, for `sink` or else the first one.

    `values` replace those of the sample row.
    """
    get_draft(actor, pipeline)
    instance, spec = read_spec(actor.console, pipeline, text)
    discovered = _read_catalog(actor.console, instance, spec)
    spec = spec.narrowed_to(sink).for_each_sink()[0]
    for schema in captured_by(spec, [each for each in discovered if each.name == table]):
        if not spec.delivers(schema):
            fix = "Choose another table or sink, or add it to the sink's tables."
            raise NotFound(f"{table} does not go to the sink {spec.sink_name}.", fix)
        return preview_table(spec, schema, op, values)
    fix = did_you_mean(table, (each.name for each in discovered), "Choose one that it does.")
    raise NotFound(f'The spec captures no table "{table}".', fix)


def _fields_by_step(spec: Spec, tables: Sequence[TableSchema]) -> list[list[str]]:
    """For each of `transforms`, the fields that reach it in the first tables it applies to."""
    plan_of = cache(lambda table: compile_plan(spec, table, is_preview=True))
    by_step = []
    for index, step in enumerate(spec.transforms):
        names: dict[str, object] = {}
        for table in islice(filter(step.applies_to, tables), _TABLES_PER_STEP):
            for before, planned in pairwise(plan_of(table).steps):
                if planned.path == ("transforms", index):
                    names.update(before.columns)
        by_step.append(list(names))
    return by_step


def _with_every_table(text: str) -> str:
    data = to_data(text)
    changes: dict[SpecPath, Any] = {
        (key,): None for key in data.keys() - {"name", "environment", "source"}
    }
    if isinstance(data.get("source"), dict) and has_catalog(data["source"].get("type")):
        changes |= {("source", "tables"): ["*"], ("source", "exclude_tables"): None}
    return rewrite(text, changes)


def _read_catalog(console: Console, instance: Instance, spec: Spec) -> list[TableSchema]:
    source_only = Spec(name=spec.name, environment=spec.environment, source=spec.source)
    source_only._source_map = spec.source_map
    # A schema file needs no connection, and so none that the policy allows.
    admitted = None if lacks_discovery(spec.source) else admit(console, instance, source_only)
    key = f"{instance} {spec.source!r}"
    known = console.catalogs.get(key)
    if known is None or time.monotonic() - known.read_at_s > _CATALOG_TTL_S:
        if len(console.catalogs) >= _MAX_CATALOGS:
            console.catalogs.clear()
        if admitted is None:
            tables = load_uploaded_tables(console, instance.pipeline)
        else:
            tables = discover_schemas(admitted.with_secrets())
        known = Catalog(tables, time.monotonic())
        console.catalogs[key] = known
    return known.tables


def _describe(table: TableSchema) -> TableInfo:
    columns = table.database_types or {name: t.wire for name, t in table.row.fields.items()}
    key = list(table.key.fields if table.key else ())
    can_be_captured = table.identity != frozenset()
    return TableInfo(table.name, dict(columns), key, can_be_captured, table.row.is_open)
