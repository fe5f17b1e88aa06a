"""Which tables are read again for a mirror, after a change to its spec or a migration."""

from collections.abc import Mapping
from dataclasses import replace

from rowtailor.connectors.mirror.migration import can_refill
from rowtailor.connectors.mirror.options import TableSinkOptions
from rowtailor.connectors.mirror.rows import Rows
from rowtailor.connectors.mirror.types import widest
from rowtailor.connectors.postgres.backlog import plain_type
from rowtailor.connectors.postgres.options import PostgresOptions
from rowtailor.diagnostics import RowtailorError, to_count
from rowtailor.events.table import TableSchema
from rowtailor.plan.deliveries import to_deliveries
from rowtailor.spec.model import Spec
from rowtailor.steps.columns.rules import treatment_by


def describe_read(
    old: Spec, old_table: TableSchema, new: Spec, new_table: TableSchema, renames: Mapping[str, str]
) -> str | None:
    """`renames` gives the new name of each of the table's columns that has lost its own."""
    are_mirrors = isinstance(old.sink, TableSinkOptions) and isinstance(new.sink, TableSinkOptions)
    if not (isinstance(source := new.source, PostgresOptions) and are_mirrors):
        return None
    numbers = {renames.get(name, name): (str(n),) for n, name in enumerate(old_table.row.fields)}
    old_ids = {name: numbers[renames.get(name, name)] for name in old_table.row.fields}
    tables = replace(old_table, column_ids=old_ids), replace(new_table, column_ids=numbers)
    cause = None
    if source.snapshot == "initial" and source.on_rewrite == "snapshot":
        cause = _retyped(old_table, new_table, renames)
    cause = cause or _outdated_in_mirror(old, new, *tables)
    rows = new_table.estimated_rows
    size = "" if rows is None else f", about {to_count(int(float(f'{rows:.2g}')), 'row')}"
    return cause and f"It will be read again{size}, since {cause}."


def _retyped(old: TableSchema, new: TableSchema, renames: Mapping[str, str]) -> str | None:
    for name, type_ in old.database_types.items():
        today = renames.get(name, name)
        if plain_type(type_) != plain_type(new.database_types.get(today, type_)):
            return f'"{today}" gets another type'
    return None


def _outdated_in_mirror(
    old: Spec, new: Spec, old_table: TableSchema, new_table: TableSchema
) -> str | None:
    deliveries = [*to_deliveries(old, [old_table]), *to_deliveries(new, [new_table])]
    if len(deliveries) < 2 or not can_refill(deliveries[1]):
        return None
    try:
        was, now = (Rows(each.table).to_table("") for each in deliveries)
    except RowtailorError:
        return None  # The pipeline stops, which the review says.
    before, after = (each.contents for each in deliveries)
    if before.rows != after.rows:
        return "its filters or custom steps change"
    if {before.fields[name] for name in was.key} != {after.fields[name] for name in now.key}:
        return "its key changes"
    earlier = {before.fields.get(name): name for name in was.columns if name not in now.columns}
    for name, type_ in now.columns.items():
        digest, origin = after.fields.get(name), after.copies.get(name)
        former = name if before.fields.get(name) == digest else earlier.get(digest)
        if former is None:
            # The mirror fills in a column that a migration adds.
            if origin is None or origin in new_table.column_ids:
                return f'the rows that are there lack the new values of "{name}"'
        elif _mask_of(old, old_table, before.copies.get(former)) != _mask_of(
            new, new_table, origin
        ):
            return f'"{name}" is masked in another way'
        elif former in was.columns and widest(was.columns[former], type_) is None:
            return f'"{name}" gets another type'
    return None


def _mask_of(spec: Spec, table: TableSchema, column: str | None) -> tuple[object, ...]:
    method = treatment_by(spec.columns.rules_of(table), column) if column else None
    return method, method == "hash" and spec.columns.salt
