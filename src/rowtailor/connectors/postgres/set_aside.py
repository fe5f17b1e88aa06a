"""Sets aside the tables that cannot be captured, so that the others go on."""

from collections.abc import Iterator, Mapping, Sequence

from rowtailor.capture.checks import source_problem
from rowtailor.capture.source import Pipeline
from rowtailor.capture.state import PipelineState
from rowtailor.connectors.postgres import catalog
from rowtailor.connectors.postgres.catalog import Table
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.connectors.postgres.watch import CatalogWatch, read_picture
from rowtailor.diagnostics import Code, Diagnostic, SpecError, did_you_mean
from rowtailor.events.table import TableSchema, has_wildcard

SetAside = dict[str, Diagnostic]
"""The problem of each table, or of each name in the spec, that is set aside."""


def unmatched_patterns(
    options: PostgresOptions, known: catalog.TableNames
) -> Iterator[tuple[str, Diagnostic]]:
    names = {name for _, name, _ in known}
    for index, pattern in enumerate(options.tables):
        if pattern not in names and not catalog.select_tables(known, [pattern]):
            message = f'"{pattern}" matches no table in the database {options.database}.'
            fix = did_you_mean(pattern, names, "Write schema.table. Views cannot be captured.")
            yield pattern, source_problem(Code.NO_SUCH_TABLE, message, fix, "tables", index)


def select_tables(
    options: PostgresOptions, state: PipelineState, known: catalog.TableNames
) -> list[int]:
    """For a command that runs no checks. A listed table that a run has set aside is no error."""
    picture = read_picture(state)
    matched = picture.patterns if picture else ()
    if errors := [d for pattern, d in unmatched_patterns(options, known) if pattern not in matched]:
        raise SpecError(errors)
    return list(catalog.select_tables(known, options.tables, options.exclude_tables).values())


def missing_tables(
    options: PostgresOptions, watch: CatalogWatch, known: catalog.TableNames
) -> tuple[SetAside, list[Diagnostic]]:
    """The listed tables that are gone, and the errors for patterns that have never matched."""
    gone, errors = {}, []
    for pattern, problem in unmatched_patterns(options, known):
        if watch.last is None or pattern not in watch.last.patterns:
            errors.append(problem)
        elif not has_wildcard(pattern):
            message = f"{pattern} was dropped or renamed."
            fix = "Make it again, or change `source.tables`."
            gone[pattern] = source_problem(problem.code, message, fix, *problem.path[1:])
    return gone, errors


def uncapturable_tables(
    options: PostgresOptions,
    watch: CatalogWatch,
    tables: Sequence[Table],
    problems: Mapping[int, Sequence[Diagnostic]],
) -> SetAside:
    """A table that the spec lists by name is an error, unless the pipeline has run with it."""
    listed = [pattern for pattern in options.tables if not has_wildcard(pattern)]
    found, last = {}, watch.last
    for table in tables:
        errors = [each for each in problems[table.oid] if each.is_error]
        is_listed = bool(errors) and catalog.is_selected(table.name, listed)
        if last and table.oid in last.catalog.tables:
            # Its changes are lost while it is unpublished. They are not while the run is stopped.
            fatal = (Code.MISSING_PRIVILEGE, *[Code.PUBLICATION] * is_listed)
            errors = [each for each in errors if each.code not in fatal]
        elif is_listed and not (last and catalog.is_selected(table.name, last.patterns)):
            errors = []
        elif last is None:  # What `keys` or `tables` can settle is settled before the first run.
            errors = [each for each in errors if each.code is not Code.SINK_MISFIT]
        if errors:
            found[table.name] = errors[0]
    # A new pipeline that would capture nothing is told why.
    return {} if last is None and len(found) == len(tables) else found


def misfit_tables(
    options: PostgresOptions,
    pipeline: Pipeline,
    watch: CatalogWatch,
    schemas: Mapping[int, TableSchema],
) -> SetAside:
    """The tables that a glob has come to match, and that the spec or the sink cannot take."""
    if (last := watch.last) is None and not watch.suspected:
        return {}
    sent = dict(zip(schemas, options.as_sent([*schemas.values()], pipeline.values), strict=True))
    taken = [table for oid, table in sent.items() if watch.was_captured(oid)]
    globs, found = list(filter(has_wildcard, last.patterns if last else ())), {}
    for oid, table in ((n, table) for n, table in sent.items() if not watch.was_captured(n)):
        is_new = last is not None and catalog.is_selected(table.name, globs, last.excluded)
        was_suspected = oid in watch.suspected
        if (is_new or was_suspected) and (leak := pipeline.leak_in(table, taken, was_suspected)):
            found[table.name] = leak
            watch.suspected.add(oid)
        elif is_new and (problem := pipeline.problem_with(table, taken)):
            found[table.name] = problem
        else:
            taken.append(table)
    return found


def to_warning(name: str, problem: Diagnostic) -> Diagnostic:
    message = f"{problem.message} So {name} is set aside, and the other tables go on."
    fix = problem.fix
    if problem.code is not Code.NO_SUCH_TABLE:
        fix += f" Or list {name} under `source.exclude_tables`."
    return Diagnostic(Code.TABLE_SET_ASIDE, problem.path, message, fix)
